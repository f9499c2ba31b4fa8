"""Which tasks a sandboxed task can read."""

import json

import pytest

from orchestra import NewTask, Spec
from orchestra.org import confinement, tokens
from orchestra.org.authority import Caller

from support import cli
from worker_process import drain

SECRET = "neighbours-own"


@pytest.fixture
def start(orchestra, queue, home):
    """Claims the next task as a sandboxed worker would, and gives its token."""

    def start():
        (claim,) = queue.claim("w", lease=600)
        orchestra.database.write(confinement.confine, claim.task, Spec(sandbox=True))
        task = orchestra.task(claim.task)
        return tokens.for_attempt(home.root_token(), task, Caller())

    return start


def test_it_reads_itself_its_ancestors_and_its_subtasks_and_no_neighbour(
    engine, orchestra, queue, call, start
):
    def neighbour(key):
        spec = Spec(run=SECRET, env={"KEY": SECRET})
        new = NewTask(SECRET, title=SECRET, key=key, goal="g", spec=spec, max_attempts=1)
        return queue.enqueue_many([new])[0]

    grandparent = queue.enqueue("grandparent", goal="g")
    queue.claim("w")[0].ack()
    parent = queue.enqueue("parent", goal="g", depends_on=[grandparent])
    queue.claim("w")[0].ack()
    failed = neighbour("failed")
    queue.claim("w")[0].nack(SECRET)
    running = neighbour(f"{SECRET}-1")
    start()
    queue.enqueue("own", goal="g", depends_on=[parent])
    token = start()
    child = call("enqueue_task", token=token, queue="q", payload="child")["id"]
    childs_token = start()
    call("enqueue_task", token=childs_token, queue="q", payload="grandchild")
    call("send_message", to=running.id, body=SECRET)

    def payloads(tool, token=token, **arguments):
        return [task["payload"] for task in call(tool, token=token, **arguments)["tasks"]]

    family = ["grandparent", "parent", "own", "child", "grandchild"]
    assert payloads("list_tasks", queue="q") == payloads("browse_tasks") == family
    assert payloads("list_tasks", queue="q", after=parent.seq, limit=1) == ["own"]
    assert payloads("list_tasks", queue="q", state="done") == family[:2]
    assert payloads("list_tasks", token=childs_token, queue="q") == family[2:]
    assert payloads("browse_tasks", name="g") == payloads("wait_tasks", goalId="g", timeoutMs=0) == family[:3]
    assert all(call("get_task", token=token, taskId=one)["task"] for one in (grandparent.id, child))
    status = call("get_status", token=token)
    assert [task["payload"] for task in status["running"]] == ["own", "child"]
    assert SECRET not in json.dumps([status, call("explain_task", token=token, taskId=f"{SECRET[1:]}-1")])
    for other in (failed.id, running.id):
        for tool, arguments in {
            **{tool: {"taskId": other} for tool in ("get_task", "explain_task", "read_task_log")},
            "wait_tasks": {"taskIds": [other], "timeoutMs": 0},
            "read_messages": {"paneId": other},
            "ack_messages": {"paneId": f"task:{other}", "upTo": 9},
            "enqueue_task": {"queue": "q", "payload": "", "dependsOn": [other]},
        }.items():
            assert "out of reach" in call(tool, token=token, **arguments)["error"], tool
    assert call("send_message", token=token, to=running.id, body="Hello.")["ok"]


def test_a_subtasks_key_does_not_fetch_a_neighbour(programs, orchestra, call, repo):
    plan = json.dumps({"plan": {"task": [{"key": "b", "run": "true"}]}})
    run = f"orchestra call submit_plan '{plan}' >\"$ORCHESTRA_RESULT_FILE\" 2>&1; true"
    tasks = [{"key": "a", "run": run}, {"key": "a.b", "run": "true", "title": SECRET}]
    goal = call("submit_plan", plan={"name": "g", "task": tasks})
    drain(orchestra.queue(goal["queue"]), cwd=repo, sandbox=True)
    said = orchestra.task("g/a").result
    assert "Choose other keys" in said and SECRET not in said


def test_the_values_of_env_are_masked_for_everyone(orchestra, queue, call, repo):
    task = queue.enqueue(spec=Spec(run='test "${#KEY}" = 14', env={"KEY": SECRET}))
    drain(queue, cwd=repo)
    shown = call("get_task", taskId=task.id)["task"]
    assert (shown["state"], shown["spec"]["env"]) == ("done", {"KEY": "***"})
    printed = [cli(*flags, "show", task.id).stdout for flags in ([], ["--json"])]
    assert SECRET not in json.dumps([shown, printed, call("list_events"), call("page_tasks")])
