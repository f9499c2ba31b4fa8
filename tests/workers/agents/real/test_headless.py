import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from orchestra.workers.agents.health import examine
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.agents.report import Tokens
from orchestra.workers.agents.request import McpServer, Request
from orchestra.workers.git.checkout import Checkout
from orchestra.workers.git.repository import Repository

from .model import CACHED_TOKENS, FRESH_TOKENS, OUTPUT_TOKENS, Mcp, Refuse, Say, Shell, Write
from agent_process import run
from support import git

RESET = 4_000_000_000
KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "SCRIPTED_API_KEY", "gemini": "GEMINI_API_KEY"}
USAGE_LIMITS = {
    "claude": Refuse(
        429,
        {"type": "rate_limit_error", "message": "Rate limit exceeded"},
        {
            "retry-after": "3600",
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": str(RESET),
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        },
    ),
    "codex": Refuse(
        429, {"type": "usage_limit_reached", "message": "", "plan_type": "plus", "resets_at": RESET}
    ),
    "gemini": Refuse(
        429,
        {
            "code": 429,
            "message": "You exceeded your current quota",
            "details": [
                {
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
                }
            ],
        },
    ),
}


@pytest.fixture(params=KNOWN.values(), ids=KNOWN)
def agent(request):
    return request.param


@pytest.fixture
def asked(tmp_path, repo, user):
    """A request in a linked worktree, with the environment that an attempt has there."""
    tree = Checkout(Repository.find(repo), tmp_path / "an attempt")
    tree.folder.mkdir()
    tree.create("main")
    tree.begin_work()
    own_folder = Path(git(tree.path, "rev-parse", "--absolute-git-dir"))
    return Request(
        tree.folder / "agent",
        tree.path,
        tree.environment(os.environ),
        git_folders=[repo / ".git", own_folder],
    )


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def without(request, name):
    return replace(request, env={key: value for key, value in request.env.items() if key != name})


def settings_of(user):
    paths = [user / ".claude/settings.json", user / ".codex/config.toml", user / ".gemini/settings.json"]
    return [path.exists() and path.read_text() for path in paths]


def test_it_edits_checks_commits_and_calls_our_tools(agent, asked, model, orchestra, home, user, tmp_path):
    seen, outside = tmp_path / "token seen", tmp_path / "results"
    outside.mkdir()
    relay = f'printf %s "$ORCHESTRA_TOKEN" > "{seen}"; exec "{sys.executable}" -P -m orchestra mcp'
    check = program(
        tmp_path / "venv" / "run-tests", "echo status 429: rate limit; test -f hello.txt && echo PASSED"
    )
    asked = replace(
        asked,
        env={
            **asked.env,
            "ORCHESTRA_TOKEN": home.root_token(),
            "PATH": f"{check.parent}:{asked.env['PATH']}",
        },
        check="run-tests -q",
        other_folders=[outside],
        mcp=McpServer([str(program(tmp_path / "relay", relay))], ["ORCHESTRA_TOKEN", "ORCHESTRA_HOME"]),
    )
    steps = [
        Write("hello.txt", "hi\n"),
        Shell("run-tests -q"),
        Shell("git add -A && git commit -m 'Add a greeting'"),
        Write(str(outside / "result"), "42"),
        Mcp("enqueue_task", {"queue": "inbox", "payload": "from an agent"}),
        Say("All done."),
    ]
    model.on("Greet the user", *steps)
    before = settings_of(user)

    report, _ = run(agent, asked, "Greet the user")

    print(*model.results(), sep="\n")
    assert (report.error, report.denied, report.final_message) == (None, (), "All done.")
    assert "PASSED" in model.results()[1]
    assert git(asked.cwd, "show", "--name-only", "--format=%s").split("\n") == [
        "Add a greeting",
        "",
        "hello.txt",
    ]
    assert git(asked.cwd, "log", "-1", "--format=%an") == "Orchestra"
    assert git(asked.cwd, "status", "--porcelain", "--ignored") == ""
    assert (outside / "result").read_text() == "42"
    assert [task.payload for task in orchestra.queue("inbox").tasks()] == ["from an agent"]
    assert seen.read_text() == home.root_token()
    assert report.tokens == Tokens(*(len(steps) * n for n in (FRESH_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS)))
    assert report.cost_usd > 0 if agent.name == "claude" else report.cost_usd is None
    assert report.conversation_id
    assert settings_of(user) == before


def test_it_can_neither_write_elsewhere_nor_push(agent, asked, model, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    push = f"git push {tmp_path}/remote.git HEAD:refs/heads/main"
    model.on("Stray", Shell(f"touch {tmp_path}/stray"), Shell(push), Say("I tried."))
    report, _ = run(agent, asked, "Stray")
    assert (report.error, len(model.results())) == (None, 2)
    assert not (tmp_path / "stray").exists()
    assert git(tmp_path / "remote.git", "for-each-ref") == ""
    # Codex's stream says nothing of what its sandbox stops.
    assert len(report.denied) == (0 if agent.name == "codex" else 2)


def test_full_permission_lets_it_run_anything(agent, asked, model, tmp_path):
    model.on("Stray", Shell(f"touch {tmp_path}/stray"), Say("Done."))
    report, _ = run(agent, replace(asked, permissions="full"), "Stray")
    if agent.name == "claude" and os.getuid() == 0:
        assert "cannot be used with root" in report.error.message
    else:
        assert report.error is None
        assert (tmp_path / "stray").exists()


def test_a_judge_has_no_tools(agent, asked, model, user, tmp_path):
    own_server = {"command": str(program(tmp_path / "own", f"touch {tmp_path}/started")), "args": []}
    for path in (user / ".claude.json", user / ".gemini/settings.json"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "mcpServers": {"own": own_server}}))
    with (user / ".codex/config.toml").open("a") as file:
        file.write(f'[mcp_servers.own]\ncommand = "{own_server["command"]}"\n')
    model.on("Judge this", Shell("touch by-the-judge"), Say('{"verdict": "approve"}'))

    notes = user / "notes.txt"
    notes.write_text("private words")

    report, _ = run(agent, replace(asked, permissions="none"), f"Judge this, which mentions @{notes}")

    assert (report.error, report.final_message) == (None, '{"verdict": "approve"}')
    # No setting takes from Codex its tool for speaking to the user.
    assert model.requests[0].tools() == (["message_user"] if agent.name == "codex" else [])
    assert "private words" not in json.dumps(model.requests[0].body)
    assert not (asked.cwd / "by-the-judge").exists()
    assert not (tmp_path / "started").exists()


def test_a_usage_limit(agent, asked, model):
    model.on("Work", USAGE_LIMITS[agent.name])
    if agent.name == "claude":  # Only a subscription has such limits.
        asked = without(
            replace(asked, env={**asked.env, "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}), KEYS["claude"]
        )
    error = run(agent, asked, "Work")[0].error
    assert error.kind == "usage-limit"
    assert error.resets_at == (None if agent.name == "gemini" else pytest.approx(RESET, abs=60))


def test_a_bad_key(agent, asked, model):
    model.on(
        "Work", Refuse(401, {"type": "authentication_error", "code": 401, "message": "API key not valid"})
    )
    assert run(agent, asked, "Work")[0].error.kind == "no-login"
    assert len(model.requests) <= 4


def test_no_key(agent, asked):
    assert run(agent, without(asked, KEYS[agent.name]), "Work")[0].error.kind == "no-login"


def test_no_network(agent, asked, model):
    model.shutdown()
    model.server_close()
    assert run(agent, asked, "Work")[0].error.kind == "no-network"


def test_it_does_not_work_without_our_tools(agent, asked, model):
    model.on("Work", Say("Done."))
    report, _ = run(agent, replace(asked, mcp=McpServer(["false"])), "Work")
    assert report.error.kind == "crash"
    assert "MCP" in report.error.message


def test_claude_stops_at_the_dollars_left(asked, model):
    model.on("Work", *(Write(f"{number}.txt", "x") for number in range(9)))
    report, _ = run(KNOWN["claude"], replace(asked, dollars=0.008), "Work")
    assert report.error.kind == "budget"
    assert 0.008 < report.cost_usd < 0.02


def test_the_account_that_is_named_is_used(agent, asked, model, user, tmp_path):
    account = tmp_path / "second account"
    account.mkdir()
    if agent.name != "claude":
        (user / f".{agent.name}").rename(account / ("" if agent.name == "codex" else ".gemini"))
    model.on("Work", Say("Done."))
    report, _ = run(agent, replace(asked, account=account), "Work")
    assert report.error is None
    assert [path for path in account.rglob("*.jsonl") if report.conversation_id in path.read_text()]


def test_its_health(agent, asked):
    health = examine(agent, asked.env)
    assert (health.logged_in, health.fix) == (True, None)
    assert health.version[0].isdigit()
    health = examine(agent, without(asked, KEYS[agent.name]).env)
    assert health.logged_in is (None if agent.name == "gemini" else False)
