import os
import time
from dataclasses import replace

import pytest

from orchestra.testing.agent import TEMPLATE, install
from orchestra.workers.agents.registry import KNOWN, find_agent
from orchestra.workers.agents.request import McpServer, Request
from orchestra.workers.agents.template import Template

from agent_process import run
from support import git

STAND_IN = find_agent("stand-in", {"stand-in": Template(TEMPLATE, "claude", "CLAUDE_CONFIG_DIR")})


@pytest.fixture
def asked(tmp_path):
    env = {**os.environ, "ORCHESTRA_ATTEMPT": "2", "ORCHESTRA_TASK_KEY": "api"}
    return Request(tmp_path / "scratch", tmp_path, env)


def test_it_follows_the_first_block_of_its_prompt(asked, repo):
    script = "write 'a b/é.txt' 'x; ]]'; commit Add it; cost 0.25; cost 0.5; ask rm -r .; say All done."
    report, _ = run(
        STAND_IN, replace(asked, cwd=repo), f"# [[agent: wri…\nDo [[agent: {script}]] [[agent: fail]]"
    )
    assert (report.error, report.final_message, report.cost_usd) == (None, "All done.", 0.75)
    assert report.denied == ("Bash rm -r .",)
    assert (git(repo, "log", "-1", "--format=%s"), git(repo, "show", "HEAD:a b/é.txt")) == ("Add it", "x; ]]")


def test_without_directives_it_still_changes_something(asked):
    assert run(STAND_IN, asked, "Add an endpoint")[0].error is None
    assert (asked.cwd / "api.txt").exists()


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("on-attempt 1 fail; on-task ui fail; on-account other fail; on-prompt 'no'such fail", None),
        ("on-attempt 2 on-task api on-prompt Work fail", "agent-failed"),
        ("dance", "agent-failed"),
        ("no-login", "no-login"),
        ("no-credit", "no-credit"),
        ("no-network", "no-network"),
        ("cost 2", "budget"),
        ("crash", "crash"),
    ],
)
def test_its_troubles(script, kind, asked):
    error = run(STAND_IN, replace(asked, dollars=1), f"Work [[agent: {script}]]")[0].error
    assert (error and error.kind) == kind


def test_it_takes_claudes_place_with_a_script(asked, tmp_path):
    (tmp_path / "script").write_text("# It's spent.\non-account first usage-limit 600\n")
    folder = install(tmp_path / "bin", tmp_path / "script").parent
    asked = replace(asked, env={**asked.env, "PATH": str(folder)}, account=tmp_path / "first")
    began = time.time()
    error = run(KNOWN["claude"], asked, "Work")[0].error
    assert error.kind == "usage-limit"
    assert began + 600 <= error.resets_at <= time.time() + 600


def test_it_calls_tools_through_the_relay(asked, orchestra):
    prompt = """[[agent: call enqueue_task '{"queue": "q", "payload": "hi"}'; call enqueue_task]]"""
    report, _ = run(STAND_IN, replace(asked, mcp=McpServer(["orchestra", "mcp"])), prompt)
    assert [task.payload for task in orchestra.queue("q").tasks()] == ["hi"]
    assert report.error.message.startswith("enqueue_task was refused")
