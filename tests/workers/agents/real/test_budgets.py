"""The real agents, run by a worker: priced, stopped by a budget, and able to check and commit."""

import json
import os
import shutil
from pathlib import Path

import pytest

from orchestra import InvalidInput, Spec, config
from orchestra.workers import Worker

from .model import CACHED_TOKENS, FRESH_TOKENS, OUTPUT_TOKENS, Say, Shell, Write
from support import git

MODELS = {"claude": "claude-opus-5-6", "codex": "gpt-5", "gemini": "gemini-2.5-flash"}
# Of one request, from each maker's dollars for a million fresh, cached and output tokens.
PRICES = {
    name: (FRESH_TOKENS * fresh + CACHED_TOKENS * cached + OUTPUT_TOKENS * output) / 1e6
    for name, (fresh, cached, output) in {
        "claude": (4, 0.2, 20),
        "codex": (1.25, 0.125, 10),
        "gemini": (0.3, 0.03, 2.5),
    }.items()
}
# No two alike, which Gemini CLI would take for a loop.
LONG_WORK = [Shell(f"sleep 2.{number}") for number in range(9)]
each_agent = pytest.mark.parametrize("agent", MODELS)


@pytest.fixture
def add(orchestra):
    def add(agent, **spec):
        spec = Spec(
            **{"prompt": "Work on", "agent": agent, "model": MODELS[agent], "allow": ["sleep"], **spec}
        )
        return orchestra.queue("q").enqueue(spec=spec, goal="g", max_attempts=1)

    return add


@pytest.fixture
def drain(orchestra, repo):
    return lambda **options: Worker(orchestra.queue("q"), cwd=repo, **options).run()


def outcomes(orchestra, task):
    return [attempt.outcome for attempt in orchestra.task(task).history]


@each_agent
@pytest.mark.parametrize("sandbox", [None, True])
def test_it_is_priced_and_stopped_by_a_dollar_budget(
    agent, sandbox, add, drain, model, orchestra, monkeypatch
):
    if sandbox:
        if not (bwrap := shutil.which("bwrap", path=os.defpath)):
            pytest.skip("bubblewrap is not installed")
        (folder := Path.home() / "bin").mkdir()
        (folder / "bwrap").symlink_to(bwrap)
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
    model.on("Work on", *LONG_WORK)
    task = add(agent, budget_usd=round(2.5 * PRICES[agent], 6), sandbox=sandbox)
    drain()
    receipt = orchestra.receipt(task)
    assert (outcomes(orchestra, task), orchestra.task(task).waiting) == (["budget"], "budget")
    assert len(model.requests) == 3
    assert receipt.cost_usd == pytest.approx(3 * PRICES[agent], abs=1e-6)
    assert (receipt.tokens, receipt.estimated_runs) == (3 * 1250, int(agent != "claude"))


@each_agent
def test_two_at_once_keep_to_one_budget(agent, add, drain, model, orchestra, home):
    # A dollar a request.
    config.set_value(
        home, f"agents.{agent}.prices", {MODELS[agent]: {"input": 1000, "cached": 0, "output": 0}}
    )
    model.on("Work on", *LONG_WORK)
    tasks = add(agent), add(agent)
    orchestra.set_budget("goal:g", usd=4.5)
    drain(count=2)
    assert 5 <= len(model.requests) <= 6
    assert orchestra.budget("goal:g").usd == len(model.requests)
    assert all(orchestra.receipt(task).cost_usd for task in tasks)


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_a_last_answer_that_passes_the_budget_still_counts(agent, add, drain, model, orchestra):
    model.on("Work on", Write("a.txt", "a"), Say("Done."))
    task = add(agent, budget_usd=round(1.5 * PRICES[agent], 6))
    drain()
    assert outcomes(orchestra, task) == ["done"]
    assert orchestra.receipt(task).cost_usd == pytest.approx(2 * PRICES[agent], abs=1e-6)


def test_claude_goes_on_in_its_conversation_after_a_raise(add, drain, model, orchestra):
    def raise_it(_):
        orchestra.set_budget(f"task:{task.id}", usd=1)
        return Shell("sleep 1")

    model.on("Work on", raise_it, *[Shell("sleep 1")] * 2, Write("a.txt", "a"), Say("Done."))
    task = add("claude", budget_usd=round(1.5 * PRICES["claude"], 6))
    drain()
    assert outcomes(orchestra, task) == ["done"]
    assert "has been raised" in json.dumps(model.requests[-1].body)
    assert orchestra.receipt(task).cost_usd == pytest.approx(len(model.requests) * PRICES["claude"])


def test_the_model_in_codexs_own_settings_needs_a_price(add, drain, model, orchestra, home, repo):
    orchestra.set_budget("day", usd=1)
    with pytest.raises(InvalidInput, match="its model scripted has no known price"):
        Worker(orchestra.queue("q"), cwd=repo, agent="codex")
    config.set_value(home, "agents.codex.prices", {"scripted": {"input": 10, "cached": 0, "output": 100}})
    model.on("Work on", Write("a.txt", "a"), Say("Done."))
    task = add("codex", model=None)
    drain()
    assert orchestra.receipt(task).cost_usd == 0.03


@each_agent
def test_it_runs_its_check_and_commits(agent, add, drain, model, orchestra, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "0" * 40)
    monkeypatch.setenv("PATH", f"{tmp_path / 'venv'}:{os.environ['PATH']}")
    (check := tmp_path / "venv/run-tests").parent.mkdir()
    check.write_text(
        """#!/usr/bin/python3
import os, socket, sys
server = socket.create_server(address := ("127.0.0.1", int(os.environ["ORCHESTRA_PORT"])))
socket.create_connection(address)
for word in sys.argv[1:]:
    if word.startswith("--junitxml="):
        open(word.partition("=")[2], "w").write("<testsuite/>")
print("PASSED", os.environ["DATABASE_URL"])
"""
    )
    check.chmod(0o755)
    line = 'run-tests -q --junitxml="$ORCHESTRA_JUNIT_FILE"'
    commit = Shell("git add -A && git commit -m 'By the agent'")
    model.on("Work on", Write("a.txt", "a"), Shell(line), Shell("run-tests -q one.py"), commit, Say("Done."))
    task = add(agent, check=line, env={"DATABASE_URL": "the-tasks"})
    drain()
    print(*model.results(), sep="\n")
    receipt = orchestra.receipt(task)
    assert (receipt.verified, receipt.denied) == (True, ())
    assert all("PASSED the-tasks" in result for result in model.results()[1:3])
    assert git(repo, "log", "-1", "--format=%s", receipt.commit) == "By the agent"


def test_codexs_commands_reach_no_other_port(add, drain, model):
    connect = f"import socket; socket.create_connection(('127.0.0.1', {model.server_port}))"
    model.on("Work on", Shell(f'python -c "{connect}"'), Say("Done."))
    add("codex", check="true")
    drain()
    assert "ConnectionRefusedError" in model.results()[0]


def test_claudes_default_folder_as_an_account_is_its_usual_login(add, drain, model, home, user):
    config.set_value(home, "agents.claude.accounts", ["~/.claude"])
    model.on("Work on", Say("Done."))
    add("claude")
    drain()
    # With the variable set, it would begin a second `.claude.json` there.
    assert model.requests and not (user / ".claude/.claude.json").exists()
