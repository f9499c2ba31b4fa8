import json
import os
import signal

import psutil
import pytest

from orchestra import config
from orchestra.plan.build import read_defaults
from orchestra.workers import notify
from orchestra.workers.onboarding.doctor import Place, diagnose
from orchestra.workers.onboarding.init import propose
from orchestra.workers.process.daemon import PANE_HOST

from support import cli, git, make_repo, wait_until

VENV = "python3 -m venv .venv && .venv/bin/pip install -q"
REPORT = '--junitxml="$ORCHESTRA_JUNIT_FILE"'
PYTEST = f".venv/bin/python -m pytest -q {REPORT}"


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """Stand-ins: a claude that is logged out, and a codex that is logged in."""
    (folder := tmp_path / "agents").mkdir()
    for name, login in {"claude": """echo '{"loggedIn": false}'""", "codex": "true"}.items():
        (folder / name).write_text(f'#!/bin/sh\nif [ "$1" = --version ]; then echo 1.2.3; else {login}; fi\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CODEX_HOME", raising=False)


def findings(home, cwd):
    found = {one.name: one for one in diagnose(Place(home, cwd, os.environ))}
    assert all(one.fix for one in found.values() if one.status != "ok")
    return found


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        (
            {"pyproject.toml": "[project.optional-dependencies]\ndev = []", "tests/test_a.py": ""},
            f"{VENV} -e '.[dev]' pytest",
            PYTEST,
        ),
        ({"requirements.txt": ""}, f"{VENV} -r requirements.txt", None),
        (
            {"pyproject.toml": "", "uv.lock": 'name = "pytest"', "a_test.py": ""},
            "uv sync --frozen",
            f"uv run --frozen python -m pytest -q {REPORT}",
        ),
        (
            {"package.json": '\ufeff{"scripts": {"test": "jest"}}', "package-lock.json": "", "go.mod": ""},
            "npm ci && go mod download",
            "npm test && go test ./...",
        ),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            None,
        ),
        ({"Cargo.toml": "", "Makefile": "test:\n"}, "cargo fetch", "cargo test"),
        ({"Makefile": "check := 1\r\nall test: x\r\n", "package.json": "{broken"}, None, "make test"),
    ],
)
def test_the_proposal_follows_the_files(home, tmp_path, files, setup, check):
    repo = make_repo(tmp_path / "project", files)
    proposal = propose(home, repo, os.environ)
    proposal.path.write_text(proposal.text)
    defaults = read_defaults(repo)
    assert (defaults.setup, defaults.check, defaults.agent) == (setup, check, None)


@pytest.mark.parametrize(
    ("files", "keep", "inputs"),
    [
        ({"pyproject.toml": "", "uv.lock": ""}, [".venv"], ["pyproject.toml", "uv.lock"]),
        (
            {"requirements.txt": "-r deps/a.txt", "deps/a.txt": "-c b.txt\n-r a.txt", "deps/b.txt": ""},
            [".venv"],
            ["requirements.txt", "deps/a.txt", "deps/b.txt"],
        ),
        ({"setup.py": "", "fast.pyx": ""}, [".venv"], None),
        ({"package.json": "{}", "yarn.lock": ""}, ["node_modules"], ["package.json", "yarn.lock"]),
        ({"package.json": "{}", "a/package.json": "{}"}, ["**/node_modules"], ["**/package.json"]),
        ({"package.json": '{"scripts": {"prepare": "tsc"}}', "go.mod": ""}, ["node_modules"], None),
    ],
)
def test_a_setup_is_to_be_skipped_only_if_it_builds_no_sources(home, tmp_path, files, keep, inputs):
    values = propose(home, make_repo(tmp_path / "project", files), os.environ).values
    assert (values["keep"], values.get("setup_inputs")) == (keep, inputs)


def test_init_picks_an_agent_with_a_login_and_never_overwrites_unasked(agents, repo):
    (repo / ".env").write_text("A=1")
    (repo / "orchestra.toml").write_text("# mine")
    assert "--force" in cli("init", cwd=repo, expect=2, input="y\n").stderr
    assert (repo / "orchestra.toml").read_text() == "# mine"
    assert json.loads(cli("init", "--force", "--json", cwd=repo).stdout)["written"]
    assert (read_defaults(repo).agent, read_defaults(repo).copies) == ("codex", (".env",))


def test_doctor_tries_copy_setup_and_check_in_a_worktree(agents, home, repo):
    (repo / ".env").write_text("A=1")
    (repo / "orchestra.toml").write_text(
        'agent = "codex"\ncopy = [".env", "*.pem"]\nsetup = "touch made"\ncheck = "cat .env made"'
    )
    found = findings(home, repo)
    assert {name for name, one in found.items() if one.status != "ok"} == {"claude", "copy", "sandbox"}
    assert (found["claude"].status, found["copy"].detail) == ("warning", "Nothing matches *.pem.")
    assert found["check"].detail == "cat .env made" and not (repo / "made").exists()
    assert len(git(repo, "worktree", "list").splitlines()) == 1

    (repo / "orchestra.toml").write_text('check = "cat .env"')
    checks = json.loads(cli("doctor", "--json", cwd=repo, expect=1).stdout)["checks"]
    failed = {one["name"]: one for one in checks if one["status"] == "failed"}
    assert failed.keys() == {"claude", "check"} and "No such file" in failed["check"]["output"]


def test_doctor_reads_a_glob_as_copy_does(agents, home, repo):
    (repo / "key.pem").write_text("x")
    (repo / "orchestra.toml").write_text('agent = "codex"\ncopy = "**.pem"\ncheck = "cat key.pem"')
    found = findings(home, repo)
    assert [found[name].status for name in ("worktree", "copy", "check")] == ["ok"] * 3


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ('no-such-program "$ORCHESTRA_EVENT_MESSAGE"', "failed"),
        ("A='b c' echo 'x; y' 2>&1 | no-such-program", "failed"),
        ("echo 'open", "failed"),
        ("./missing.sh", "failed"),
        (["./missing.sh"], "failed"),
        ("no-such-program || echo", "warning"),
        ('touch ran; printf "%s" "$(date; true)" >> log 2>&1 # no-such; program', None),
        ("for one in a b; do echo $one; done", None),
        ("PATH=/opt/bin elsewhere", None),
        ("tell() { echo; }; tell", None),
        ('"$HOME/bin/tell" && cd /opt && ./tell', None),
        (["echo"], None),
    ],
)
def test_doctor_checks_the_notify_command_without_running_it(home, repo, command, status):
    config.set_value(home, "notify.command", command)
    found = findings(home, repo).get("notify.command")
    assert (found and found.status) == status and not (home.path / "ran").exists()


def test_doctor_fails_while_alerts_do_not_get_through(orchestra, home, repo, tmp_path):
    def alert():
        orchestra.queue("q").enqueue(max_attempts=1)
        cli("worker", "--queue=q", "--", "false", cwd=tmp_path)
        notify.send_due(orchestra.database, home)

    config.set_value(home, "notify.command", "false")
    alert()
    assert findings(home, repo)["alerts"].status == "failed"
    config.set_value(home, "notify.command", "true")
    alert()
    assert "alerts" not in findings(home, repo)


def test_doctor_goes_on_past_whatever_is_broken(home, repo):
    config.set_value(home, "notify.command", ["no-such-program"])
    assert findings(home, repo)["notify.command"].status == "failed"
    home.settings_file.write_text("agnet = 1")
    (home.path / "orchestra.db").write_text("not a database" * 100)
    (repo / "orchestra.toml").write_text("chek = 1")
    failed = {name for name, one in findings(home, repo).items() if one.status == "failed"}
    assert failed == {"settings", "database", "repository"}


def test_doctor_sees_a_frozen_daemon(home, tmp_path):
    PANE_HOST.connect(home).close()
    assert findings(home, tmp_path)["pane-host"].status == "ok"
    host = psutil.Process(PANE_HOST.pid(home))
    host.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: host.status() == psutil.STATUS_STOPPED)
        assert findings(home, tmp_path)["pane-host"].status == "failed"
    finally:
        host.resume()
