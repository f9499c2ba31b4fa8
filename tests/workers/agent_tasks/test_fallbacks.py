"""Several agents in order of preference."""

import pytest

from orchestra.queue import accounts
from orchestra.queue.task import Outcome
from orchestra.testing.agent import TEMPLATE

from support import cli, git, wait_until

BOTH = ["first", "second"]


@pytest.fixture(autouse=True)
def agents(bench, tmp_path):
    for name in BOTH:
        entry = {"command": TEMPLATE, "stream": "claude", "account_variable": "CLAUDE_CONFIG_DIR"}
        bench.set(f"agents.{name}", {**entry, "accounts": [str(tmp_path / name)]})


@pytest.mark.parametrize("trouble", ["usage-limit", "no-login", "no-network"])
def test_the_second_finishes_what_the_first_began(engine, bench, orchestra, repo, trouble):
    script = f"on-account first write half.txt a; on-account first {trouble}; run cp half.txt whole.txt"
    bench.set("agents.second.model", "its-own")
    bench.submit({"key": "a", "prompt": f"[[agent: {script}]]"}, agent=BOTH, model="m", max_attempts=1)
    bench.drain(retry_delay=600)
    done = orchestra.task("a")
    assert (done.state, done.attempts, git(repo, "show", f"{done.commit}:whole.txt")) == ("done", 1, "a")
    assert orchestra.receipt("a").worked_by == (f"first (attempt 1, {trouble})", "second (attempt 2, done)")
    assert [attempt.model for attempt in done.history] == ["m", "its-own"]


def test_an_agent_that_stays_logged_out_does_not_fail_a_long_task(bench, orchestra, monkeypatch):
    monkeypatch.setitem(accounts.COOLS_FOR, "no-login", 0.001)
    passes_late = "; ".join(f"on-attempt {number} no-login" for number in (1, 2, 3, 4))
    task = bench.add(f"{passes_late}; write a.txt a", agent=BOTH, attempts=1)
    bench.drain()
    assert bench.outcomes(task) == [*["no-login"] * 4, "done"]


def test_after_a_crash_the_next_is_tried_for_that_task_alone(engine, bench, orchestra):
    crashing = bench.add("on-account first crash; write a a", agent=BOTH, attempts=1)
    later = bench.add("write b b", agent=BOTH, after=[crashing])
    bench.drain()
    assert orchestra.receipt(crashing).worked_by == ("first (attempt 1, crash)", "second (attempt 2, done)")
    assert orchestra.receipt(later).agent == "first"


def test_it_fails_if_all_are_logged_out(bench, orchestra):
    task = bench.add("no-login", agent=BOTH)
    bench.drain()
    assert (bench.outcomes(task), orchestra.task(task).state) == (["no-login"] * 3, "failed")


def test_it_waits_if_the_only_other_is_at_its_limit(bench, orchestra):
    orchestra.database.write(accounts.cool, accounts.Account("host", "third"), Outcome.NO_LOGIN)
    task = bench.add("on-account first usage-limit 600; no-login", agent=BOTH)
    with bench.working():
        wait_until(lambda: bench.state_and_attempts(task) == ("cooldown", 0))
    assert bench.outcomes(task) == ["usage-limit", "no-login"]
    said = cli("why", task.id).stdout
    assert "first" in said and "third" not in said


def test_a_worker_and_the_settings_take_several_and_skip_one_that_is_not_installed(bench, orchestra, repo):
    bench.set("agent", ["codex", "second"])
    by_settings, by_flags = bench.add("write a a", agent=None), orchestra.queue("r").enqueue("Do it")
    bench.drain()
    cli("spawn", "-q", "r", "--worktree", "--agent=gemini", "--agent=first", cwd=repo)
    wait_until(lambda: not orchestra.task(by_flags).state.is_live)
    assert [orchestra.receipt(task).agent for task in (by_settings, by_flags)] == ["second", "first"]
