"""A fake ACP agent, run by a worker: its permissions, its cost, its faults and its conversation."""

import json
import os
import sys
from pathlib import Path

import pytest

from orchestra.workers.agents.acp.events import AcpEvents

from support import cli, git, wait_until

FAKE = [sys.executable, str(Path(__file__).parents[2] / "fake_acp.py")]
TOKENS = {"totalTokens": 1250, "inputTokens": 1200, "cachedReadTokens": 200, "outputTokens": 50}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "conversations"


@pytest.fixture
def add(bench, state):
    bench.set("agents.fake.acp", [*FAKE, str(state)])

    def add(*turns, attempts=1, **spec):
        return bench.add(
            "", attempts=attempts, **{"prompt": f"[[acp: {json.dumps(turns)}]]", "agent": "fake", **spec}
        )

    return add


def test_it_works_within_its_permissions_and_has_our_tools(bench, add, orchestra, repo, tmp_path):
    steps = [
        *(["unknown"], ["write", "a.txt"], ["write", str(tmp_path / "outside")]),
        *(["run", "touch b.txt && git status"], ["run", "rm a.txt"], ["run", "git push"]),
        *(["call", "set_status", {"text": "Half way"}], ["cost", 0.25], ["say", "All done."]),
    ]
    task = add(steps, allow=["touch"], model="chosen")
    bench.drain()
    done, receipt = orchestra.task(task), orchestra.receipt(task)
    assert (done.state, done.result) == ("done", "All done."), done.error
    assert git(repo, "show", "--name-only", "--format=", done.commit).split() == ["a.txt", "b.txt"]
    assert receipt.denied == (f"edit {tmp_path / 'outside'}", "execute rm a.txt", "execute git push")
    assert (receipt.cost_usd, receipt.model, receipt.estimated_runs) == (0.25, "chosen", 0)
    log = Path(done.history[0].log).read_text()
    assert "> edit a.txt\n" in log and "> orchestra_set_status" in log and "Traceback" not in log


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (["hang"], "said nothing for 5 s"),
        (["stall", "execute"], "said nothing for 5 s"),
        (["print", "<html>"], "no ACP message"),
        (["exit"], "exited with 0"),
    ],
)
def test_a_fault_in_its_turn_is_a_crash_and_its_work_is_saved(bench, add, orchestra, repo, fault, said):
    bench.set("agents.fake.idle_timeout", 5 if "nothing" in said else 100)
    task = add([["write", "a.txt", "kept"], fault, ["hang"]])
    with bench.working(retry_delay=600):
        wait_until(lambda: any(bench.outcomes(task)))
    (attempt,) = orchestra.task(task).history
    assert (attempt.outcome, orchestra.task(task).attempts) == ("crash", 0) and said in attempt.error
    assert git(repo, "show", f"{attempt.saved_ref}:a.txt") == "kept"


def test_it_may_be_silent_while_its_command_runs(bench, add):
    bench.set("agents.fake.idle_timeout", 4)
    task = add([["run", "sleep 6"], ["write", "a"]], allow=["sleep"])
    bench.drain()
    assert bench.outcomes(task) == ["done"]


def test_it_gets_neither_files_nor_terminals_from_us(bench, add, orchestra, tmp_path):
    (own := tmp_path / "own").write_text("as it was")
    asked = {
        "fs/read_text_file": {"path": str(own)},
        "fs/write_text_file": {"path": str(own), "content": "changed"},
        "terminal/create": {"command": "rm", "args": [str(own)]},
    }
    task = add([["write", "a"], *(["borrow", *one] for one in asked.items())])
    bench.drain()
    assert (orchestra.task(task).result.split(), own.read_text()) == (["-32601"] * 3, "as it was")


def test_a_cancel_ends_it_and_a_budget_stops_it(bench, add, orchestra):
    spender = add([["cost", 0.4], ["cost", 1.5], ["hang"]], budget_usd=1)
    sleeper = add([["write", "a.txt"], ["cost", 0.1], ["hang"]])
    with bench.working() as running:
        wait_until(lambda: orchestra.receipt(sleeper).cost_usd)
        orchestra.cancel(sleeper)
        running.result()
    assert (bench.outcomes(spender), orchestra.receipt(spender).cost_usd) == (["budget"], 1.5)
    assert orchestra.task(sleeper).state == "cancelled" and orchestra.task(sleeper).history[0].saved_ref


def test_one_that_ends_its_turn_at_a_refusal_is_told_to_go_on(bench, add, orchestra):
    task = add([["usage", TOKENS], ["run", "rm README.md"]], [["write", "a"], ["usage", TOKENS]])
    bench.drain()
    assert (bench.outcomes(task), orchestra.receipt(task).tokens) == (["done"], 2500)


def test_its_limit_and_its_login_hand_the_task_on(bench, add, orchestra, state):
    bench.set("agents.out.acp", [*FAKE, str(state), "logged-out"])
    script = json.dumps([[["write", "half.txt"], ["error", -32003, "Quota exceeded"]]])
    prompt = f"[[acp: {script}]] [[agent: run cp half.txt whole.txt]]"
    task = add(prompt=prompt, agent=["out", "fake", "stand-in"], check="test -e whole.txt")
    bench.drain()
    assert bench.outcomes(task) == ["no-login", "usage-limit", "done"]


def test_a_fixed_price_is_charged_only_for_a_run_that_got_to_work(bench, add, orchestra, state):
    bench.set("agents.out", {"acp": [*FAKE, str(state), "logged-out"], "usd_per_run": 3})
    bench.set("agents.fake.usd_per_run", 1)
    script = json.dumps([[["write", "half.txt"], ["error", -32003, "Quota exceeded"]]])
    task = add(
        prompt=f"[[acp: {script}]] [[agent: cost 0.5]]", agent=["out", "fake", "stand-in"], budget_usd=4
    )
    bench.drain()
    costs = [(one.outcome, one.cost_usd) for one in orchestra.task(task).history]
    assert costs == [("no-login", 0), ("usage-limit", 1), ("done", 0.5)]


def test_what_it_spent_before_it_crashed_in_a_resumed_conversation_is_charged(bench, add, orchestra):
    task = add([["write", "a"], ["cost", 1]], [["cost", 3], ["exit"]], attempts=2, check="test ! -e a")
    bench.drain()
    costs = [(one.outcome, one.cost_usd) for one in orchestra.task(task).history]
    assert costs == [("check-failed", 1), ("crash", 2), ("check-failed", 1)]


def test_it_is_priced_by_its_tokens_or_else_by_the_run(bench, add, orchestra):
    bench.set("agents.fake.prices", {"own": {"input": 1000, "cached": 100, "output": 2000}})
    bench.set("agents.fake.usd_per_run", 3)
    counted, silent = add([["write", "a"], ["usage", TOKENS]]), add([["write", "b"]])
    bench.drain()
    receipts = orchestra.receipt(counted), orchestra.receipt(silent)
    assert [(one.cost_usd, one.tokens, one.estimated_runs) for one in receipts] == [
        (1.12, 1250, 1),
        (3, None, 1),
    ]


def test_one_that_reports_nothing_runs_only_once_under_a_dollar_budget(bench, add, orchestra, state):
    tasks = [add([["write", "a"]], budget_usd=5) for _ in range(2)]
    bench.drain()
    assert all("agents.fake.usd_per_run" in orchestra.task(task).error for task in tasks)
    assert len(list(state.iterdir())) == 1


def test_a_retry_resumes_its_conversation_and_pays_only_for_the_new_part(bench, add, orchestra, state):
    first, second = [["write", "a"], ["cost", 1]], [["write", "b"], ["cost", 1.5], ["say", "Fixed."]]
    task = add(first, second, attempts=2, check="test -e b -o ! -e a")
    bench.drain()
    done = orchestra.task(task)
    assert [(one.outcome, one.cost_usd) for one in done.history] == [("check-failed", 1), ("done", 0.5)]
    assert done.result == "Fixed."
    assert "ended as check-failed" in (state / f"{done.history[0].conversation_id}-1").read_text()


def test_a_redo_gets_its_folder_back_after_another_task_has_used_the_files(bench, add, orchestra):
    task = add([["write", "a"], ["cost", 1]], [["write", "b"], ["cost", 1.5]])
    bench.add("write c c")
    bench.drain()
    again = orchestra.redo(task, "Once more.")
    bench.drain()
    first, second = (orchestra.task(one).history[0] for one in (task, again))
    assert (second.conversation_id, second.outcome, second.cost_usd) == (first.conversation_id, "done", 0.5)


def test_it_does_not_resume_in_another_folder(tmp_path):
    totals = json.dumps({"usd": 1, "tokens": [], "cwd": str(tmp_path / "a")})
    assert [AcpEvents().resume("id", totals, None, tmp_path / name) for name in "ab"] == [True, False]


def test_it_starts_anew_if_it_cannot_resume(bench, add, orchestra, state):
    bench.set("agents.fake.acp", [*FAKE, str(state), "forgets"])
    grow = "test -e a && touch b; touch a"
    task = add([["run", grow], ["cost", 1]], attempts=2, allow=[grow], check="test -e b -o ! -e a")
    bench.drain()
    history = orchestra.task(task).history
    assert [(one.outcome, one.cost_usd) for one in history] == [("check-failed", 1), ("done", 1)]
    assert "new attempt" not in (state / f"{history[1].conversation_id}-0").read_text()


def test_as_a_reviewer_it_gives_no_verdict_if_it_writes_without_asking(bench, add, orchestra):
    approval = json.dumps({"verdict": "approve", "risk": 0})
    script = json.dumps([[["write", "x", "x", False], ["say", approval]]])
    task = add(prompt=f"[[acp: {script}]]", agent="stand-in", review="fake")
    bench.drain()
    assert bench.outcomes(task) == ["no-verdict"] and "without asking" in orchestra.task(task).error


def test_a_missing_program_fails_the_task_at_once(bench, orchestra):
    task = bench.add("", agent="opencode")
    bench.drain()
    assert bench.outcomes(task) == ["setup-failed"] and "opencode is not on" in orchestra.task(task).error


def test_one_without_a_command_does_not_hide_the_others_from_doctor(bench, add, repo):
    bench.set("agents.bad.acp", [])
    checks = json.loads(cli("--json", "doctor", cwd=repo, expect=1).stdout)["checks"]
    found = {one["name"]: one["status"] for one in checks}
    assert (found["bad"], found["fake"]) == ("failed", "ok")


def test_a_known_one_on_the_path_is_found_and_greeted(bench, orchestra, repo, state, tmp_path, monkeypatch):
    (programs := tmp_path / "programs").mkdir()
    for name, line in {
        "qwen": f"exec {' '.join(FAKE)} {state}",
        "goose": "echo Unknown command; exit 2",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{line}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    proposed = json.loads(cli("--json", "init", cwd=repo).stdout)
    found = {agent["name"]: agent for agent in proposed["agents"]}
    assert (proposed["defaults"]["agent"], found["qwen"]["version"]) == ("qwen", "1.2.3")
    assert "does not speak ACP" in found["goose"]["fix"] and "Unknown command" in found["goose"]["fix"]
    assert any("agents.qwen.usd_per_run" in warning for warning in proposed["warnings"])
    assert "agents.qwen.usd_per_run" in cli("doctor", cwd=repo).stdout
