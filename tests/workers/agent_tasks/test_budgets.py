import pytest

from orchestra import Budget, InvalidInput, NewTask, Receipt, Spec
from orchestra.queue import budgets, graph, reservations
from orchestra.workers.agents.registry import find_agent
from orchestra.workers.agents.request import Request
from orchestra.workers.agents.template import Template

from support import wait_until


def prompts(*keys):
    return [{"key": key, "prompt": "[[agent: append a a; cost 0.6]]"} for key in keys]


def test_a_goal_stops_at_its_budget_and_goes_on_when_that_is_raised(engine, bench, orchestra):
    tasks = [*prompts("a", "b", "c"), {"key": "free", "run": "true"}]
    bench.submit(*tasks, budget_usd=1)
    bench.drain()
    standings = [bench.state_and_attempts(key) for key in ("a", "b", "c", "free")]
    assert standings == [("done", 1), ("budget", 0), ("budget", 0), ("done", 1)]
    assert (bench.outcomes("b"), bench.outcomes("c")) == (["budget"], [])
    (need,) = bench.call("get_status")["needsYou"]
    assert need["reason"] == "The budget of the goal goal.1 is spent: $1.20 of $1.00."
    assert need["fix"] == "orchestra budget goal.1 --usd AMOUNT"

    minted = bench.call("mint_token", rights=["write"])["token"]
    assert bench.call("set_budget", scope="goal:goal", usd=9, token=minted)["code"] == "forbidden"
    bench.call("set_budget", scope="goal:goal", usd=9)
    bench.submit(*tasks, budget_usd=1)
    bench.drain()
    assert orchestra.receipt("b").cost_usd == 1.2
    assert bench.queue.purge() == 4
    assert orchestra.budget("goal:goal") == budgets.Budget("goal:goal.1", 9, None, 2.4, 4200, 4, 0)


@pytest.mark.parametrize("scope", ["day", "queue:q"])
def test_a_daily_budget_starts_anew(engine, clock, bench, orchestra, scope):
    orchestra.set_budget(scope, tokens=100)
    _, task = bench.add(""), bench.add("")
    bench.finish(bench.claim(), tokens=100)
    assert not bench.claim() and bench.state_and_attempts(task) == ("budget", 0)
    assert "100 of 100 tokens. It starts anew" in orchestra.why(task).reason
    assert orchestra.database.read(graph.can_go_on, "q")
    orchestra.queue("other").enqueue()
    assert bool(bench.claim(queue="other")) == (scope != "day")
    clock.advance(86_400)
    assert bench.left_for(bench.claim()).tokens == 100


def test_a_token_pays_for_all_that_comes_from_it(engine, bench, orchestra):
    minted = bench.call("mint_token", budgetUsd=1)
    below = bench.call("mint_token", token=minted["token"], queues=["q"], budgetUsd=50)["token"]
    bench.call("enqueue_task", token=below, queue="q", payload="parent")
    parent = bench.claim()
    assert bench.left_for(parent).usd == 1
    subtask = bench.call("enqueue_task", token=bench.token_of(parent.task), queue="q", payload="sub")["id"]
    bench.finish(parent, usd=1)
    assert bench.queue.purge() == 1
    unrelated = bench.add("")
    assert not bench.claim(worker_token=minted["tokenId"])
    assert bench.claim().task.id == unrelated.id
    assert orchestra.why(subtask).fix == f"orchestra budget --token={minted['tokenId']} --usd AMOUNT"
    orchestra.set_budget(f"token:{minted['tokenId']}", usd=2)
    assert bench.claim().task.id == subtask


def test_a_cancelled_attempt_counts_once_and_unknown_is_not_zero(engine, bench, orchestra):
    task, _ = bench.add("", budget_usd=1), bench.add("")
    job = bench.claim()
    for _ in range(2):
        orchestra.database.write(budgets.charge, task.seq, 1, job.grant.payers, None, 40)
    assert orchestra.budget("day") == budgets.Budget("day", tokens=40, runs=1, unpriced_runs=1)
    orchestra.cancel(task)
    assert bench.finish(job, usd=1.5, tokens=50) is None
    assert orchestra.budget("day") == budgets.Budget("day", usd=1.5, tokens=50, runs=1)
    orchestra.retry(task)
    assert bench.claim().task.id != task.id
    assert not bench.claim() and bench.state_and_attempts(task) == ("budget", 1)


def test_a_claim_never_wades_through_tasks_that_wait(bench, orchestra, monkeypatch):
    bench.queue.enqueue_many([NewTask(goal="poor") for _ in range(250)])
    orchestra.set_budget("goal:poor", usd=0)
    first, second = bench.add(""), bench.add("")
    assert not bench.claim() and bench.claim().task.id == first.id
    judged, read = [], reservations.funds
    monkeypatch.setattr(reservations, "funds", lambda *args: judged.append(args) or read(*args))
    assert bench.claim().task.id == second.id and len(judged) == 1


def test_max_agents_caps_a_machine_over_all_queues(engine, bench, orchestra):
    bench.add("")
    orchestra.queue("other").enqueue()
    job = bench.claim(max_agents=1)
    assert not bench.claim(queue="other", max_agents=1)
    bench.finish(job)
    assert bench.claim(queue="other", max_agents=1)


def test_a_worker_keeps_to_max_agents(bench, orchestra):
    bench.set("limits.max_agents", 1)
    tasks = [bench.add("write a a") for _ in range(2)]
    bench.drain(count=2)
    first, second = (orchestra.task(task).history[0] for task in tasks)
    assert first.ended_at <= second.started_at and second.outcome == "done"


def test_bad_budgets_and_agents_are_refused(bench, orchestra):
    for usd in (-1, float("nan"), float("inf"), "1"):
        with pytest.raises(InvalidInput):
            orchestra.set_budget("day", usd=usd)
        with pytest.raises(InvalidInput):
            bench.queue.enqueue(spec=Spec(prompt="x", budget_usd=usd))
    for task, complaint in [
        ({"prompt": "x", "run": "x"}, "both 'run' and 'prompt'"),
        ({"prompt": " "}, "nothing to do"),
        ({"prompt": "x", "agent": "codx"}, "Did you mean 'codex'"),
    ]:
        assert complaint in bench.call("submit_plan", plan={"task": [{"key": "a", **task}]})["error"]
    assert bench.submit(*prompts("a"), agent="codex", budget_usd=1)["warnings"] == []
    assert orchestra.task("a").spec.timeout is None
    spec = orchestra.task("a").spec.for_agent()
    assert (spec.timeout, spec.on_retry, spec.expect_change, spec.budget_usd) == (
        3600,
        "continue",
        True,
        None,
    )


def test_a_run_that_is_stopped_counts_what_it_had_spent(bench, orchestra, tmp_path):
    task = bench.add(f"cost 0.7; write {tmp_path}/began x; sleep 600", budget_usd=0.7)
    with bench.working():
        wait_until((tmp_path / "began").exists)
    assert (bench.outcomes(task), orchestra.receipt(task).cost_usd) == (["released"], 0.7)
    assert not bench.claim() and bench.state_and_attempts(task) == ("budget", 0)


def test_the_last_of_a_budget_does_not_round_to_nothing(tmp_path):
    agent = find_agent("own", {"own": Template(["own", "{dollars}"])})
    assert agent.invocation(Request(tmp_path, tmp_path, {}, dollars=0.00001)).argv[-1] == "0.0001"


def test_the_library_names_its_records(bench, orchestra):
    assert isinstance(orchestra.budget("day"), Budget)
    assert isinstance(orchestra.receipt(bench.add("")), Receipt)
