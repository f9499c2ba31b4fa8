"""What a manager may do to tasks that have run."""

import json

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
    assert "a task that reverts it" in boss("drop_task", taskId="c")["error"]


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


def test_a_rerun_does_not_take_an_approval_away(boss, call, orchestra):
    boss("submit_plan", plan=plan("a", "b", GATE))
    for tasks in (["a"], ["a", {"key": "gate", "after": "a"}], ["a", GATE | {"after": "a"}]):
        assert "remove the approval gate" in boss("submit_plan", plan=plan(*tasks), rerun=["a"])["error"]
    assert boss("submit_plan", plan=plan("a", GATE), rerun=["a"])["added"] == 2
    assert call("submit_plan", plan=plan("a"), rerun=["a"])["added"] == 1


def test_a_plan_adds_to_its_goal_without_repeating_it(boss, orchestra):
    boss("submit_plan", plan=plan("a", "b") | {"budget_usd": 5})
    reply = boss("submit_plan", plan=plan({"key": "c", "after": "a"}))
    task = orchestra.task("c")
    assert (reply["goalId"], "warnings" in reply, task.depends_on) == (
        "g.1",
        False,
        (orchestra.task("a").id,),
    )
    assert reply["tasks"] == [{"id": task.id8, "key": "c", "state": "queued", "waiting": "dependencies"}]
    assert orchestra.budget("goal:g").limit_usd == 5
    assert "Did you mean 'a'" in boss("submit_plan", plan=plan({"key": "d", "after": "aa"}))["error"]
    assert "same `name`" in boss("submit_plan", plan=plan({"key": "d", "after": "a"}), fresh=True)["error"]
    assert boss("submit_plan", plan=plan("a", {"key": "d", "after": "c"}), rerun=["a"])["code"] == "conflict"


def test_a_manager_previews_a_list_cheaply_and_adds_to_its_goal(boss, repo):
    items = "".join(f"- t{n}: Do it\n" for n in range(40))
    (repo / "t.md").write_text(f"---\nagent: stand-in\ncheck: 'true'\n---\n{'Notes. ' * 300}\n\n{items}")
    for reply in (boss("submit_plan", path="t.md", dryRun=True), boss("submit_plan", path="t.md")):
        assert (len(reply["tasks"]), len(json.dumps(reply)) < 3500) == (40, True)
    for name, task in (("t", "a"), ("t.1", {"key": "b", "after": "t0"})):
        reply = boss("submit_plan", plan=plan(task) | {"name": name})
        assert (reply["goalId"], "Repeat `check`" in reply["warnings"][-1]) == ("t.1", True)


def test_a_manager_is_told_only_what_changed_and_others_all(boss, call, orchestra):
    cursor = boss("submit_plan", plan=plan("a", "b"))["cursor"]
    boss("cancel_task", taskId="b")
    wait = {"goalId": "g", "timeoutMs": 0}
    assert [task["key"] for task in boss("wait_tasks", **wait, after=cursor)["tasks"]] == ["b"]
    recovered = boss("wait_tasks", **wait)
    assert (len(recovered["tasks"]), recovered["counts"]) == (2, {"queued": 1, "cancelled": 1})
    assert recovered["needsYou"][0]["fix"] == f'spawn_workers(queue="{orchestra.task("a").queue}")'
    for client in (None, McpClient(), McpClient(tools=("manager", "queue"))):
        whole = call("wait_tasks", client=client, **wait, after=cursor)
        assert [(len(task["id"]), task["priority"]) for task in whole["tasks"]] == [(36, 0)] * 2


@pytest.mark.parametrize(
    ("tool", "arguments", "fix"),
    [
        ("read_task_log", {"taskId": "a"}, 'explain_task(taskId="'),
        ("redo_task", {"taskId": "a", "feedback": "No."}, "get_overview"),
        ("wait_tasks", {"goalId": "unheard-of"}, "get_overview"),
        ("wait_tasks", {}, "call wait_tasks again"),
        ("submit_plan", {"plan": plan({"key": "a", "run": "other"})}, 'Add rerun=["a"] to'),
        ("explain_task", {"taskId": "orchestra why it's"}, "get_overview"),
    ],
)
def test_a_managers_error_names_a_call(tool, arguments, fix, boss):
    boss("submit_plan", plan=plan("a"))
    error = boss(tool, **arguments)["error"]
    assert fix in error and "--" not in error
