import json

import pytest

from orchestra import NewTask
from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.views import as_json
from orchestra.workers import Worker


@pytest.fixture
def call(orchestra, home):
    services = Services(orchestra)

    def call(tool, /, **arguments):
        return json.loads(as_json(invoke(services, caller_context.of_this_process(home), tool, arguments)))

    return call


def claim(call, **arguments):
    (task,) = call("claim_task", queue="q", worker="w", **arguments)["tasks"]
    return {"taskId": task["id"], "fencingToken": task["fencingToken"]}


def test_a_task_has_hyperpanes_fields_and_defaults(engine, clock, call):
    added = call("enqueue_task", queue="q", payload="p")
    assert added.keys() == {"ok", "id", "seq"}
    (task,) = call("list_tasks", queue="q")["tasks"]
    now = task["createdAt"]
    assert task == {
        "id": added["id"],
        "seq": added["seq"],
        "queue": "q",
        "kind": "manual",
        "title": "",
        "state": "queued",
        "payload": "p",
        "priority": 0,
        "attempts": 0,
        "maxAttempts": 5,
        "availableAt": now,
        "createdAt": now,
        "updatedAt": now,
    }
    lease = claim(call)
    assert call("extend_task", **lease, extraMs=500) == {"ok": True, "visibilityDeadline": now + 30_500}
    assert "fencingToken" not in call("get_task", taskId=added["id"])["task"]
    assert call("ack_task", **lease, result="first") == {"ok": True, "state": "done"}
    assert call("ack_task", **lease, result="second") == {"ok": True, "state": "done"}
    assert call("get_task", taskId=added["id"])["task"]["result"] == "first"
    assert call("list_queues")["queues"][0]["counts"]["done"] == 1
    assert call("purge_queue", queue="q") == {"ok": True, "removed": 1}
    assert call("get_task", taskId=added["id"]) == {"ok": True, "task": None}


def test_nack_requeues_kills_or_fails_and_a_stale_token_changes_nothing(call):
    call("enqueue_task", queue="q", payload="", maxAttempts=2)
    first = claim(call)
    assert call("nack_task", **first, delayMs=0)["state"] == "queued"
    second = claim(call)
    assert call("ack_task", **first)["code"] == "stale-lease"
    assert call("nack_task", **second)["state"] == "dead"
    assert call("retry_task", taskId=first["taskId"])["state"] == "queued"
    assert call("nack_task", **claim(call), requeue=False)["state"] == "failed"


def test_duplicates_and_repeated_requests_add_nothing(engine, call):
    first = call("enqueue_task", queue="q", payload="", dedupeKey="k", requestId="r")
    assert call("enqueue_task", queue="q", payload="", requestId="r") == first
    assert call("enqueue_task", queue="q", payload="", dedupeKey="k") == first | {"deduplicated": True}
    assert call("list_tasks", queue="q")["counts"]["queued"] == 1
    plan = {"task": [{"key": "a", "run": "true"}]}
    assert call("submit_plan", plan=plan, requestId="r")["code"] == "conflict"
    submitted = call("submit_plan", plan=plan, fresh=True, requestId="s")
    assert call("submit_plan", plan=plan, fresh=True, requestId="s") == submitted


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"payload": "", "max_attempts": 2}, "unknown argument 'max_attempts'. Did you mean 'maxAttempts'?"),
        ({}, "the argument 'payload' is missing"),
        ({"payload": {"a": 1}}, "payload: Input should be a valid string"),
        ({"payload": "", "maxAttempts": 0}, "maxAttempts: Input should be greater than 0"),
        ({"payload": "", "priority": 10**30}, "whole number"),
        ({"payload": "", "dependsOn": ["nobody"]}, "There is no task 'nobody'"),
        ({"payload": "x" * (2**20 + 1)}, "1 MiB"),
    ],
)
def test_bad_arguments_are_refused(call, arguments, error):
    assert error in call("enqueue_task", queue="q", **arguments)["error"]
    assert call("list_queues")["queues"] == []


def test_paging_reaches_every_task(call, orchestra):
    added = orchestra.queue("q").enqueue_many([NewTask("x" * 5000) for _ in range(60)])
    seen, after = [], 0
    while (page := call("list_tasks", queue="q", after=after))["tasks"]:
        assert len(as_json(page)) <= 10_000
        assert "limit" in page["more"]
        seen += [task["id"] for task in page["tasks"]]
        after = page["latestSeq"]
    assert seen == [task.id for task in added]
    assert call("list_tasks", queue="q", limit=1)["tasks"][0]["payload"] == "x" * 5000


@pytest.mark.parametrize("character", ["x", "\x01", "語"])
def test_replies_fit_whatever_tasks_hold(call, orchestra, character):
    keys = [f"{number}-{'k' * 900}" for number in range(12)]
    tasks = [{"key": key, "run": character * 20_000, "title": character * 1300} for key in keys]
    plan = {"name": "big", "task": [*tasks, {"key": "last", "run": "true", "after": keys}]}
    replies = [call("submit_plan", plan=plan, dryRun=True), call("submit_plan", plan=plan)]
    queue = replies[-1]["queue"]
    for claimed in orchestra.queue(queue).claim("w", count=12):
        claimed.nack(character * 15_000, requeue=False)
    replies += [
        call("wait_tasks", goalId="big"),
        call("list_tasks", queue=queue),
        call("get_task", taskId=keys[0]),
        call("explain_task", taskId="last"),
        call("retry_task", taskId=keys[0]),
        call("cancel_task", taskId=keys[0]),
    ]
    assert all(reply["ok"] for reply in replies)
    assert max(len(as_json(reply)) for reply in replies) <= 10_000


def test_a_long_log_and_a_long_diff_are_read_in_pieces(call, orchestra, repo):
    run = "seq 5000 | tee numbers; for n in $(seq 40); do echo > $n-" + "f" * 240 + "; done"
    reply = call("submit_plan", plan={"task": [{"key": "a", "run": run}]}, cwd=str(repo))
    Worker(orchestra.queue(reply["queue"])).run()
    for tool, field in (("read_task_log", "output"), ("read_task_diff", "diff")):
        whole, cursor = "", 0
        while (piece := call(tool, taskId="a", since=cursor))[field]:
            assert len(as_json(piece)) <= 10_000
            whole, cursor = whole + piece[field], piece["cursor"]
        assert len(whole) > 20_000
        assert whole == call(tool, taskId="a", since=0, maxChars=10**6)[field]


def test_waiting_ends_on_a_failure_once_and_says_what_is_needed(call):
    first = call("enqueue_task", queue="q", payload="", goalId="g")["id"]
    second = call("enqueue_task", queue="q", payload="", goalId="g")["id"]
    idle = call("wait_tasks", goalId="g", timeoutMs=0)
    assert idle["timedOut"]
    assert "No worker serves" in idle["needsYou"][0]["reason"]
    call("nack_task", **claim(call), requeue=False, error="broke")
    failed = call("wait_tasks", goalId="g", after=idle["cursor"])
    assert (failed["timedOut"], failed["settled"], failed["needsYou"][0]["taskId"]) == (False, False, first)
    assert call("wait_tasks", goalId="g", after=failed["cursor"], timeoutMs=0)["timedOut"]
    call("ack_task", **claim(call))
    assert call("wait_tasks", taskIds=[second], after=failed["cursor"])["settled"]


def test_pausing_a_mistyped_name_warns(call):
    call("enqueue_task", queue="build", payload="")
    assert "Did you mean 'build'?" in call("pause_queue", queue="biuld")["warning"]
    assert call("pause_queue", queue="build") == {"ok": True, "queue": "build", "paused": True}
    assert call("claim_task", queue="build", worker="w")["tasks"] == []
