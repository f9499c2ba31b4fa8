"""What an agent is given in a sandbox: its program, its key, and a copy of its login."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit

from orchestra import files
from orchestra.home import write_private
from orchestra.workers.agents import gemini
from orchestra.workers.agents.acp.adapter import AcpAgent
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.sandbox.refresh import TokenSync

_VARIABLES = {
    "claude": """ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_MODEL
        CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_MAX_RETRIES CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC
        DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING DISABLE_TELEMETRY""",
    "codex": "CODEX_API_KEY OPENAI_API_KEY OPENAI_BASE_URL",
    "gemini": "GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_CLOUD_PROJECT GOOGLE_GEMINI_BASE_URL",
}
_FILES = {
    "claude": (".credentials.json",),
    "codex": ("auth.json",),
    "gemini": (".gemini/oauth_creds.json", ".gemini/google_accounts.json"),
}
# The other settings may hold the tokens of the user's own MCP servers.
_CODEX_SETTINGS = ("model", "model_provider", "model_reasoning_effort", "analytics", "feedback", "features")
_GEMINI_SETTINGS = ("security", "model", "privacy", "general")


@dataclass(frozen=True)
class Login:
    # Writable, and shown to the agent alone: neither the setup nor the check sees it.
    folder: Path
    account: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Each by its name on PATH, as the file that the name leads to.
    programs: Mapping[str, Path] = field(default_factory=dict)
    tokens: TokenSync | None = None

    @property
    def installations(self) -> list[Path]:
        """A program from npm needs the packages beside it."""
        return [
            next((folder for folder in reversed(path.parents) if folder.name == "node_modules"), path)
            for path in self.programs.values()
        ]


def copy_credentials(agent: Agent, account: Path | None, folder: Path) -> Login:
    """From the worker's own environment, so that a task cannot choose what is shown to it."""
    found = {Path(name).name: shutil.which(name) for name in (agent.program, "node")}
    programs = {name: Path(path).resolve() for name, path in found.items() if path}
    (copy := folder / "account").mkdir(mode=0o700)
    if isinstance(agent, AcpAgent) and agent.login:
        agent = KNOWN[agent.login]
    if not isinstance(agent, KnownAgent):
        names = agent.preset.variables.split() if isinstance(agent, AcpAgent) else []
        return Login(folder, copy if agent.account_variable else None, _variables(names), programs)
    source, names = account or agent.account_in(os.environ), _VARIABLES[agent.name].split()
    texts = {name: files.read_text(source / name) for name in _FILES[agent.name] if (source / name).is_file()}
    if agent.name == "codex" and (path := source / "config.toml").is_file():
        settings = files.parse(files.read_text(path), str(path))
        kept = {key: settings[key] for key in _CODEX_SETTINGS if key in settings}
        if provider := settings.get("model_providers", {}).get(chosen := settings.get("model_provider")):
            kept["model_providers"] = {chosen: provider}
            names.append(provider.get("env_key", ""))
        texts[path.name] = tomlkit.dumps(kept)
    if agent.name == "gemini":
        settings = gemini.settings_of(source)
        kept = {key: settings[key] for key in _GEMINI_SETTINGS if key in settings}
        texts[".gemini/settings.json"] = json.dumps(kept)
    for name, text in texts.items():
        (copy / name).parent.mkdir(exist_ok=True)
        write_private(copy / name, text)
    return Login(folder, copy, _variables(names), programs, TokenSync(agent.name, source, copy))


def _variables(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
