"""Whatever a test starts here, an `orchestra` command too, finds the real CLIs, and they talk to `model`."""

import json
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from .model import Model

# Only run.py sets this.
collect_ignore_glob = [] if "ISOLATED_AGENTS" in os.environ else ["test_*.py"]

KEY = "made-up-key-for-the-scripted-model"
CODEX_SETTINGS = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.daemon_auto_start = false
features.daemon_updates = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-flash"},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


@pytest.fixture
def model():
    with Model() as running:
        yield running
        running.shutdown()


@pytest.fixture(autouse=True)
def user(home, model, monkeypatch):
    """The test's HOME, as that of someone who has all three CLIs and has used each before."""
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    if "ISOLATED_AGENTS" not in os.environ or interfaces != ["lo"]:
        pytest.exit("The real agent CLIs only run in isolation. Use `make test-agents`.", 2)
    folder = Path(os.environ["HOME"])
    first_run = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    for name, text in {
        ".claude.json": json.dumps(first_run),
        ".codex/config.toml": CODEX_SETTINGS.format(url=model.url),
        ".gemini/settings.json": json.dumps(GEMINI_SETTINGS),
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    # Codex's sandbox opens TMPDIR, which must not take in the test's repositories.
    (folder / "tmp").mkdir()
    tempfile.gettempdir()  # Python keeps its first answer, which must outlast this test.
    quiet = [f"DISABLE_{what}" for what in ("TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING")]
    for name, value in {
        "PATH": f"{os.environ['ISOLATED_AGENTS']}:{os.environ['PATH']}",
        "SHELL": "/bin/bash",
        "TMPDIR": str(folder / "tmp"),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], model.url),
        **dict.fromkeys(["ANTHROPIC_API_KEY", "SCRIPTED_API_KEY", "GEMINI_API_KEY"], KEY),
        **dict.fromkeys([*quiet, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], "1"),
    }.items():
        monkeypatch.setenv(name, value)
    return folder
