"""Shares of a budget, and what is charged while an agent runs."""

import json
import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra import InvalidInput, machine
from orchestra.errors import StoreUnavailable
from orchestra.queue import budgets, expiry, graph, leases, reservations
from orchestra.store.database import Database
from orchestra.testing import agent as stand_in
from orchestra.workers.process.daemon import python_module

from support import wait_until


def shares(orchestra, scope="day"):
    return [share.usd for share in orchestra.database.write(reservations.funds, [scope]).shares[scope]]


def cli(*words, cwd):
    return subprocess.run(["orchestra", *words], cwd=cwd, capture_output=True, text=True)


def test_each_claim_takes_a_share_and_leaves_some_for_the_next(engine, bench, orchestra):
    orchestra.set_budget("day", usd=10)
    for _ in range(30):
        bench.add("")
        assert bench.claim()
    held = shares(orchestra)
    assert len(held) == 30 and min(held) > 0 and sum(held) <= 10


def test_claims_at_the_same_moment_never_reserve_the_same_money(engine, bench, orchestra):
    orchestra.set_budget("day", usd=3)
    for _ in range(16):
        bench.add("")
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: bench.claim(price=1), range(16)))
    assert len(list(filter(None, jobs))) == 3 and shares(orchestra) == [1, 1, 1]


@pytest.mark.parametrize("ending", ["done", "crash", "cancel", "abandon", "release", "expire"])
def test_a_share_comes_back_however_its_lease_ends(engine, clock, bench, orchestra, ending):
    orchestra.set_budget("day", usd=1)
    first, second = bench.add(""), bench.add("")
    job = bench.claim(price=1)
    assert shares(orchestra) == [1] and not bench.claim()
    assert "reserved for running agents" in orchestra.why(second).reason
    assert orchestra.database.read(graph.can_go_on, "q") and not bench.call("get_status")["needsYou"]
    {
        "done": lambda: bench.finish(job, usd=0.25),
        "crash": lambda: bench.finish(job, "crash"),
        "cancel": lambda: orchestra.cancel(first),
        "abandon": lambda: orchestra.database.write(expiry.abandon, job.lease),
        "release": lambda: orchestra.database.write(leases.release, job.lease),
        "expire": lambda: clock.advance(first.lease + 1),
    }[ending]()
    assert shares(orchestra) == []
    clock.advance(1)
    assert bench.claim()


def test_what_a_run_uses_after_midnight_counts_on_the_new_day(engine, clock, bench, orchestra):
    task = bench.add("")
    job = bench.claim()
    orchestra.database.write(budgets.charge, task.seq, 1, job.grant.payers, 1, 10)
    clock.advance(86_400)
    bench.finish(job, usd=3, tokens=15)
    assert orchestra.budget("day") == budgets.Budget("day", usd=2, tokens=5)
    assert orchestra.budget(f"task:{task.id}").usd == 3


def test_an_estimate_that_was_too_high_holds_nothing_back(engine, bench, orchestra):
    bench.add("", goal="g")
    orchestra.set_budget("goal:g", usd=1)
    waiting, job = bench.add("", goal="g"), bench.claim()
    orchestra.database.write(budgets.charge, job.task.seq, 1, job.grant.payers, 2, 10, True)
    assert not bench.claim() and orchestra.budget("goal:g").estimated_runs == 1
    bench.finish(job, usd=0.5)
    assert bench.claim().task.id == waiting.id and orchestra.budget("goal:g").estimated_runs == 0


def test_agents_side_by_side_keep_to_one_budget(engine, bench, orchestra):
    script = "write a a; " + "cost 1; sleep 0.5; " * 9
    bench.submit(*({"key": key, "prompt": f"[[agent: {script}]]"} for key in "abc"), budget_usd=10)
    bench.drain(count=3)
    assert 10 < orchestra.budget("goal:goal").usd <= 13
    assert [bench.state_and_attempts(key) for key in "abc"] == [("budget", 0)] * 3


def test_a_run_may_use_what_an_idle_one_has_reserved(bench, orchestra, tmp_path):
    orchestra.set_budget("day", usd=10)
    idle = bench.add(f"write {tmp_path}/began x; wait-for {tmp_path}/spent; write a a; cost 0.1")
    busy = bench.add(f"wait-for {tmp_path}/began; cost 5; cost 4.9; write b b; write {tmp_path}/spent x")
    bench.drain(count=2)
    assert (bench.outcomes(idle), bench.outcomes(busy)) == (["done"], ["done"])


@pytest.mark.parametrize("agent", ["stand-in", "claude"])
def test_a_raise_reaches_an_agent_whose_limit_is_a_flag(bench, orchestra, tmp_path, monkeypatch, agent):
    stand_in.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    script = f"cost 0.6; wait-for {tmp_path}/raised; cost 0.6; write a a; cost 0.6"
    task = bench.add(script, agent=agent, budget_usd=1)
    with bench.working() as running:
        wait_until(lambda: orchestra.budget(f"task:{task.id}").usd == 0.6)
        orchestra.set_budget(f"task:{task.id}", usd=5)
        (tmp_path / "raised").touch()
        running.result(60)
    assert (bench.outcomes(task), orchestra.receipt(task).cost_usd) == (["done"], 1.8)


@pytest.mark.parametrize("scope", ["day", "queue:q", "goal:g"])
def test_lowering_a_limit_stops_a_run(bench, orchestra, scope):
    task = bench.add("cost 0.6; sleep 600", goal="g")
    orchestra.set_budget(scope, usd=5)
    with bench.working():
        wait_until(lambda: orchestra.budget(scope).usd == 0.6)
        orchestra.set_budget(scope, usd=0.5)
        wait_until(lambda: bench.state_and_attempts(task) == ("budget", 0))
    assert bench.outcomes(task) == ["budget"]


def test_no_agent_starts_on_a_budget_that_was_spent_during_its_setup(bench, orchestra, tmp_path):
    task = bench.add("cost 1", setup=f"touch {tmp_path}/in; until test -e {tmp_path}/go; do sleep 0.05; done")
    with bench.working() as running:
        wait_until((tmp_path / "in").exists)
        orchestra.set_budget(f"task:{task.id}", usd=0)
        (tmp_path / "go").touch()
        running.result(60)
    assert (bench.outcomes(task), orchestra.budget("day").runs) == (["budget"], 0)


def test_without_its_database_a_run_keeps_to_its_share(bench, orchestra, monkeypatch):
    def write(self, work, *args, **more):
        if work.__name__ in ("_record", "close"):
            raise StoreUnavailable("It is away.")
        return real(self, work, *args, **more)

    real = Database.write
    monkeypatch.setattr(Database, "write", write)
    script = "on-attempt 1 cost 2; on-attempt 1 cost 1; on-attempt 1 sleep 600; write a a"
    task = bench.add(script, budget_usd=10)
    bench.drain()
    assert bench.outcomes(task) == ["budget", "done"]
    assert orchestra.task(task).history[0].cost_usd == 3


def test_a_run_that_crashes_is_charged(bench, orchestra):
    task = bench.add("on-attempt 1 cost 0.7; on-attempt 1 crash; write a a")
    bench.drain()
    assert bench.outcomes(task) == ["crash", "done"]
    assert (orchestra.budget("day").usd, orchestra.budget("day").unpriced_runs) == (0.71, 0)


@pytest.mark.parametrize("agent", ["stand-in", "mine"])
def test_a_run_that_loses_its_worker_is_charged(engine, bench, orchestra, repo, agent):
    bench.set("agents.mine", {"command": ["sleep", "600"], "usd_per_run": 0.7})
    task = bench.add("cost 0.7; sleep 600", agent=agent, budget_usd=0.7)
    with subprocess.Popen([*python_module("orchestra"), "worker", "-q", "q"], cwd=repo) as worker:
        try:
            wait_until(lambda: orchestra.budget("day").usd == 0.7)
        finally:
            worker.kill()
    bench.drain()
    assert (bench.outcomes(task), bench.state_and_attempts(task)) == (["expired"], ("budget", 0))
    assert orchestra.budget("day").usd == 0.7


def test_a_dollar_budget_over_an_agent_of_unknown_cost_is_refused(bench, orchestra, repo, tmp_path):
    bench.set("agents.mine.command", ["sh", "-c", "echo x > $ORCHESTRA_TASK_KEY"])
    tasks = "".join(f'[[task]]\nkey = "{key}"\nprompt = "Go"\n' for key in "abcd")
    (plan := tmp_path / "plan.toml").write_text(f'agent = "mine"\n{tasks}')
    refused = cli("run", plan, "--budget", "1", cwd=repo)
    assert refused.returncode == 2 and "agents.mine.usd_per_run" in refused.stderr

    orchestra.set_budget("day", usd=50)
    assert cli("run", plan, cwd=repo).returncode == 2
    with pytest.raises(InvalidInput, match=r"agents\.mine\.usd_per_run"):
        bench.worker(agent="mine")
    assert not bench.call("get_status")["goals"]
    late = bench.add("", agent="mine")
    bench.drain()
    assert bench.state_and_attempts(late) == ("failed", 0) and "usd_per_run" in orchestra.task(late).error
    assert orchestra.budget("day").runs == 0

    bench.set("agents.mine.usd_per_run", 0.5)
    ran = cli("run", plan, "--budget", "1", "-j", "4", cwd=repo)
    assert ran.returncode == 1 and "$1.00 (estimated)" in ran.stdout
    assert sorted(task.waiting or task.state for task in orchestra.goal("plan")) == 2 * ["budget"] + 2 * [
        "done"
    ]


def test_a_tasks_budget_is_refused_only_over_its_own_agent(bench):
    bench.set("agents.mine.command", ["true"])
    tasks = [{"key": "a", "prompt": "x", "budget_usd": 1}, {"key": "b", "prompt": "x", "agent": "mine"}]
    (warning,) = bench.submit(*tasks, budget_tokens=5)["warnings"]
    assert "mine reports no tokens" in warning


def test_an_agent_that_cannot_start_is_not_charged_its_price(bench, orchestra):
    bench.set("agents.mine", {"command": ["not-installed"], "usd_per_run": 2})
    task = bench.add("", agent="mine")
    bench.drain()
    assert (bench.outcomes(task), orchestra.budget("day").usd) == (["setup-failed"], 0)


@pytest.mark.parametrize(
    ("settings", "outcome", "usd"),
    [
        ({}, "setup-failed", None),
        ({"usd_per_run": 0.3}, "done", 0.3),
        ({"model": "own", "prices": {"own": {"input": 100, "output": 1000}}}, "done", 0.15),
    ],
)
def test_a_model_without_a_list_price(bench, orchestra, settings, outcome, usd):
    ending = {"type": "turn.completed", "usage": {"input_tokens": 1000, "output_tokens": 50}}
    command = ["sh", "-c", 'touch a; echo "$0"', json.dumps(ending)]
    bench.set("agents.mine", {"command": command, "stream": "codex", **settings})
    task = bench.add("", agent="mine", budget_usd=1)
    bench.drain()
    receipt = orchestra.receipt(task)
    assert (bench.outcomes(task), receipt.cost_usd, receipt.estimated_runs) == ([outcome], usd, bool(usd))
    assert usd or "agents.mine.usd_per_run" in orchestra.task(task).error


def test_without_a_limit_nothing_is_reserved(bench, orchestra):
    bench.add("")
    assert bench.left_for(bench.claim()).usd == math.inf
    orchestra.set_budget("day", usd=1)
    assert shares(orchestra) == []


def codex_like(tmp_path, *words):
    """A command that notes each of its runs, and reports tokens but no model."""
    ending = {"type": "turn.completed", "usage": {"input_tokens": 1000, "output_tokens": 50}}
    script = f'echo x >> {tmp_path}/runs; touch a; echo "$0"'
    return {"command": ["sh", "-c", script, json.dumps(ending), *words], "stream": "codex"}


def test_a_command_that_is_given_an_unpriced_model_is_refused(bench, tmp_path):
    bench.set("agents.mine", codex_like(tmp_path, "--model", "{model}"))
    plan = {"name": "g", "agent": "mine", "model": "my-model", "task": [{"key": "a", "prompt": "x"}]}
    assert "my-model has no known price" in str(bench.call("submit_plan", plan=plan, budgetUsd=2))
    assert not bench.call("get_status")["goals"]


def test_only_one_run_pays_to_find_that_a_model_has_no_price(engine, bench, orchestra, tmp_path):
    bench.set("agents.mine", codex_like(tmp_path))
    orchestra.set_budget("day", usd=2)
    tasks = [bench.add("", agent="mine", model="own") for _ in range(3)]
    bench.drain()
    orchestra.retry(tasks[0])
    bench.drain()
    assert all("own has no known price" in orchestra.task(task).error for task in tasks)
    assert (tmp_path / "runs").read_text() == "x\n"

    bench.set("agents.mine.prices", {"own": {"input": 1, "output": 1}})
    orchestra.retry(tasks[1])
    bench.drain()
    assert bench.outcomes(tasks[1]) == ["setup-failed", "done"]


def test_a_run_with_one_unpriced_request_is_still_stopped_for_its_priced_ones(bench, orchestra):
    def request(model):
        content = [{"type": "tool_use", "name": "Bash"}]
        message = {"id": model, "model": model, "usage": {"input_tokens": 2000}, "content": content}
        return json.dumps({"type": "assistant", "message": message})

    command = ["sh", "-c", 'echo "$0"; echo "$1"; sleep 20', request("unheard-of"), request("own")]
    prices = {"own": {"input": 1000, "output": 0}}
    bench.set("agents.mine", {"command": command, "stream": "claude", "usd_per_run": 0.1, "prices": prices})
    task = bench.add("", agent="mine", budget_usd=1)
    bench.drain()
    assert bench.outcomes(task) == ["budget"]


@pytest.mark.parametrize("scope", ["goal:g", "day"])
def test_a_run_whose_price_does_not_fit_does_not_start(bench, orchestra, scope):
    bench.set("agents.mine", {"command": ["touch", "a"], "usd_per_run": 5})
    task = bench.add("", agent="mine", goal="g")
    orchestra.set_budget(scope, usd=0.5)
    bench.drain()
    assert (bench.state_and_attempts(task), bench.outcomes(task)) == (("budget", 0), [])
    assert "$0.50 of $0.50 left" in orchestra.why(task).reason and "--usd" in orchestra.why(task).fix
    orchestra.set_budget(scope, usd=5)
    bench.drain()
    assert (bench.outcomes(task), orchestra.budget(scope).usd) == (["done"], 5)


def test_a_price_must_fit_beside_the_shares_of_others(bench, orchestra):
    orchestra.set_budget("day", usd=3)
    bench.add(""), bench.add("")
    assert bench.claim(price=2) and not bench.claim(price=2)


def test_a_run_keeps_its_share_and_its_place_just_after_the_machine_wakes(
    engine, clock, bench, orchestra, monkeypatch
):
    monkeypatch.setattr(machine, "clock_offset_ms", lambda: 0)
    orchestra.set_budget("day", usd=5)
    task = bench.add("")
    orchestra.queue("other").enqueue(spec=task.spec)
    assert bench.claim(price=1)
    clock.advance(3600)
    monkeypatch.setattr(machine, "clock_offset_ms", lambda: 3_600_000)
    assert shares(orchestra) == [1] and not bench.claim(queue="other", max_agents=1)
    clock.advance(task.lease + 1)
    assert shares(orchestra) == [] and bench.claim(queue="other", max_agents=1)


@pytest.mark.parametrize("own", [{}, {"budget_usd": 3}])
def test_giving_the_same_budget_again_keeps_a_raise(engine, bench, orchestra, own):
    def submit(**given):
        plan = {"name": "g", "agent": "stand-in", "task": [{"key": "a", "prompt": "x"}], **own}
        warnings = bench.call("submit_plan", plan=plan, **given)["warnings"]
        return orchestra.budget("goal:g").limit_usd, any("stays at $14.00" in one for one in warnings)

    assert submit(budgetUsd=6) == (6, False)
    orchestra.set_budget("goal:g", usd=14)
    assert [submit(budgetUsd=6), submit(), submit(budgetUsd=6)] == [(14, True), (14, False), (14, True)]
    assert submit(budgetUsd=7) == (7, False)
    orchestra.database.write(budgets.set_limit, "goal:g.1", budgets.Limit())
    assert submit(budgetUsd=7) == (7, False)
