"""A review is charged, whatever becomes of it, and waits for its budget."""

import json
import shlex

import pytest

from orchestra import config
from orchestra.integrations.github import outbox
from orchestra.integrations.github.publish import review


def work_on_an_issue(world):
    """The stand-in agent's run costs a cent."""
    world.hub.open_issue()
    world.ingest()
    world.work()


def test_a_review_waits_for_its_budget_for_as_long_as_it_takes(world):
    config.set_value(world.orchestra.home, "agents.judge.usd_per_run", 0.5)
    work_on_an_issue(world)
    world.orchestra.set_budget("queue:gh", usd=0.01)
    for _ in range(outbox.IMMEDIATE_TRIES + 1):
        world.sync()
    assert world.reviews == [] and "orchestra budget --queue=gh" in world.status()["#1"]["detail"]
    world.orchestra.set_budget("queue:gh", usd=1)
    world.sync()
    spent = world.orchestra.budget("queue:gh")
    assert (len(world.hub.pulls), spent.usd, spent.runs, spent.estimated_runs) == (1, 0.51, 2, 1)
    assert world.orchestra.receipt(world.tasks[0]).cost_usd == 0.51


@pytest.mark.parametrize("settings", [{"usd_per_run": 0.3}, {"stream": "claude"}], ids=str)
def test_a_review_that_times_out_is_charged(world, monkeypatch, settings):
    for key, value in settings.items():
        config.set_value(world.orchestra.home, f"agents.judge.{key}", value)
    message = {"id": "1", "model": "claude-sonnet-4-5", "usage": {"input_tokens": 100_000}}
    world.judge_runs(f"echo {shlex.quote(json.dumps({'type': 'assistant', 'message': message}))}; sleep 600")
    monkeypatch.setattr(review, "SECONDS", 3)
    work_on_an_issue(world)
    world.sync(failing=True)
    assert "no answer" in world.status()["#1"]["detail"]
    assert world.orchestra.budget("day").usd == 0.31


def test_the_review_of_a_purged_task_is_charged(world):
    config.set_value(world.orchestra.home, "agents.judge.usd_per_run", 0.5)
    work_on_an_issue(world)
    world.queue.purge()
    world.sync()
    assert (len(world.reviews), world.orchestra.budget("queue:gh").usd) == (1, 0.51)


def test_a_judge_of_unknown_cost_is_refused_under_a_dollar_budget(world):
    work_on_an_issue(world)
    world.orchestra.set_budget("day", usd=5)
    world.sync(failing=True)
    assert world.reviews == [] and "agents.judge.usd_per_run" in world.status()["#1"]["detail"]
    world.configure(dailyBudgetUsd=5)
    assert "agents.judge.usd_per_run" in world.call("github_sync")["error"]


def test_the_review_of_a_goal_is_charged_to_that_goal(world):
    config.set_value(world.orchestra.home, "agents.judge.usd_per_run", 0.5)
    plan = {"name": "local", "task": [{"key": "a", "run": "touch a"}]}
    world.queue = world.orchestra.queue(world.call("submit_plan", cwd=world.clone, plan=plan)["queue"])
    world.work()
    world.notes("github_pr", goal="local")
    assert world.orchestra.budget("goal:local").usd == world.orchestra.budget("day").usd == 0.5
