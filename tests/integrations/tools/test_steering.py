"""What a manager may do to tasks that have run."""

import pytest

from orchestra.integrations.tools.core.identity import McpClient
from orchestra.integrations.tools.tasks import control
from orchestra.workers import Worker

BOSS = McpClient("boss", tools=("manager",))
GATE = {"key": "gate", "approval": "Good?", "after": ["a", "b"]}


@pytest.fixture
def boss(call, monkeypatch):
    monkeypatch.setattr(control, "resume_workers", lambda *_, **__: {})
    return lambda tool, /, **arguments: call(tool, client=BOSS, **arguments)


@pytest.fixture
def work(orchestra):
    return lambda: Worker(orchestra.queue(next(iter(orchestra.queues()))), retry_delay=0).run()


def plan(*tasks):
    tables = [{"key": task} if isinstance(task, str) else task for task in tasks]
    work = [{} if "approval" in one else {"run": f"echo x >> {one['key']}.txt"} for one in tables]
    return {"name": "g", "task": [does | one for does, one in zip(work, tables, strict=True)]}


def test_a_manager_redoes_and_drops_its_own_tasks(boss, work, orchestra, repo):
    boss("submit_plan", plan=plan("a", "b", {"key": "c", "after": "a"}, {"key": "d", "after": "a"}))
    work()
    first = orchestra.task("a")
    assert boss("drop_task", taskId="d")["ok"]
    assert boss("redo_task", taskId="a", feedback="Again.")["descendants"] == 1
    assert (orchestra.task("a").id != first.id, orchestra.task("a").spec.feedback) == (True, "Again.")
    assert orchestra.task("d").waiting == "dropped"
    assert boss("drop_task", taskId="b")["ok"]
    work()
    assert boss("land_goal", goalId="g")["state"] == "landed"
    assert sorted(path.name for path in repo.glob("*.txt")) == ["a.txt", "c.txt"]


@pytest.mark.parametrize(("tool", "more"), [("drop_task", {}), ("redo_task", {"feedback": "No."})])
def test_nobody_elses_task_is_touched(tool, more, boss, call, orchestra):
    boss("submit_plan", plan=plan("a"))
    call("submit_plan", plan=plan("a", "b", {"key": "c", "after": "a"}))
    assert "someone else created b." in boss(tool, taskId="b", **more)["error"]
    assert "created c, which comes after a" in boss(tool, taskId="a", **more)["error"]
    assert {orchestra.task(key).state for key in "abc"} == {"queued"}


def test_neither_gets_past_an_approval(boss, call, work, orchestra, repo):
    def is_held():
        work()
        return boss("land_goal", goalId="g").get("code") == "nothing-to-land"

    boss("submit_plan", plan=plan("a", "b", GATE))
    assert is_held()
    assert boss("drop_task", taskId="gate")["code"] == "forbidden"
    call("reject_task", taskId="gate")
    assert boss("redo_task", taskId="gate", feedback="Yes.")["code"] == "forbidden"
    call("retry_task", taskId="gate")
    call("approve_task", taskId="gate")
    assert boss("redo_task", taskId="a", feedback="Something else.")["ok"]
    assert (is_held(), orchestra.task("gate").waiting) == (True, "approval")
    assert boss("drop_task", taskId="a")["ok"]
    assert is_held()
    assert boss("redo_task", taskId="b", feedback="With the approval gone.")["ok"]
    assert is_held()
    assert not list(repo.glob("*.txt"))
