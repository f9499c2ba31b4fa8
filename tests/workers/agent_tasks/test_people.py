"""Approvals, questions and subtasks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra import Conflict, Spec
from orchestra.integrations.tools.core.identity import McpClient

from support import cli, cli_json, git, wait_until

MANAGER = McpClient(name="manager")


def test_only_a_person_approves_and_only_in_turn(engine, bench, orchestra):
    first = bench.add("")
    gate = bench.queue.enqueue(spec=Spec(approval="Ship it?"), depends_on=[first])
    last = bench.add("", after=[gate])
    job = bench.claim()
    with pytest.raises(Conflict, match="dependencies"):
        orchestra.approve(gate)
    for tool in ("approve_task", "reject_task"):
        assert bench.call(tool, taskId=gate.id, token=bench.token_of(first))["code"] == "forbidden"
        assert bench.call(tool, taskId=gate.id, bridge=MANAGER)["code"] == "not-found"
    assert bench.call("get_status")["needsYou"] == []
    bench.finish(job)
    (need,) = bench.call("get_status")["needsYou"]
    assert (need["reason"], need["fix"]) == (
        "It waits for approval: Ship it?",
        f"orchestra approve {gate.id8}",
    )
    assert orchestra.why(last).fix == need["fix"]

    orchestra.reject(gate, "Not today")
    assert (
        bench.state_and_attempts(last) == ("dependency-failed", 0)
        and "Not today" in orchestra.why(last).reason
    )
    orchestra.retry(gate)
    assert not bench.claim() and bench.state_and_attempts(gate) == ("approval", 0)
    assert orchestra.approve(gate, "Go").result == "Approved: Go"
    assert bench.claim().task.id == last.id
    for task in (gate, last):
        with pytest.raises(Conflict):
            orchestra.approve(task)


def test_a_manager_answers_while_the_task_waits(engine, bench, orchestra):
    task_id = bench.call("enqueue_task", queue="q", payload="x", bridge=MANAGER)["id"]
    bench.claim()
    token = bench.token_of(task_id)
    bench.call("set_status", text="Reading", percent=10, token=token)
    assert bench.call("get_task", taskId=task_id)["task"]["progress"] == "10% Reading"
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(bench.call, "ask_question", question="Tabs?", waitMs=60_000, token=token)
        waited = bench.call("wait_tasks", taskIds=[task_id], after=0, timeoutMs=60_000, bridge=MANAGER)
        assert not waited["timedOut"] and waited["needsYou"][0]["reason"] == "It asks: Tabs?"
        assert "asks: Tabs?" in bench.call("read_messages", bridge=MANAGER)["messages"][0]["body"]
        assert bench.call("answer_question", taskId=task_id, answer="Yes", token=token)["code"] == "forbidden"
        bench.call("answer_question", taskId=task_id, answer="Spaces", bridge=MANAGER)
        assert asking.result()["answer"] == "Spaces"
    assert not bench.call("ask_question", question="Sure?", to="person", waitMs=0, token=token)["answered"]
    assert bench.call("answer_question", taskId=task_id, answer="Yes", bridge=MANAGER)["code"] == "forbidden"


def test_an_answer_that_comes_as_the_attempt_ends_is_not_waited_for(engine, bench, orchestra):
    task = bench.add("")
    job = bench.claim()
    bench.call("ask_question", question="Tabs?", waitMs=0, token=bench.token_of(task))
    orchestra.answer(task, "Spaces")
    bench.finish(job, "question")
    assert bench.state_and_attempts(task) == ("queued", 0)
    for number in range(9):
        job = bench.claim()
        bench.call("ask_question", question=f"And {number}?", waitMs=0, token=bench.token_of(task))
        if bench.finish(job, "question") == "queued":
            assert not bench.claim() and bench.state_and_attempts(task) == ("question", 0)
            orchestra.answer(task, "Yes")
    assert bench.state_and_attempts(task) == ("failed", 0)


def test_subtasks_join_the_goal_within_their_parents_limits(engine, bench, orchestra, repo, tmp_path):
    bench.set("limits.subtask_depth", 1)
    script = f"write parent p; run pwd > {tmp_path}/tree; wait-for {tmp_path}/go"
    bench.submit({"key": "top", "prompt": f"[[agent: {script}]]", "allow": ["echo"]})
    with bench.working() as running:
        tree = wait_until(lambda: (tmp_path / "tree").exists() and (tmp_path / "tree").read_text().strip())
        token = bench.token_of("top")

        def add(*tasks):
            return bench.call("submit_plan", plan={"task": list(tasks)}, token=token, at=tree)

        wider = [{"permissions": "full"}, {"allow": ["curl"]}, {"check": "echo a; rm b"}, {"env": {"A": "b"}}]
        for more in wider:
            assert add({"key": "x", "prompt": "x", **more})["code"] == "forbidden"
        tasks = [
            {"key": "side", "run": "echo hi"},
            {"key": "next", "prompt": "Go on.", "after": ["top", "side"]},
        ]
        assert [add(*tasks)["added"] for _ in range(2)] == [2, 0]
        (tmp_path / "go").touch()
        running.result(60)
    assert [task.state for task in orchestra.goal("goal")] == ["done"] * 3
    assert git(repo, "show", f"{orchestra.task('top.next').commit}:parent") == "p"
    assert orchestra.budget("task:top").runs == 2


def test_subtasks_have_a_depth_limit_and_keep_the_github_token_hidden(bench, orchestra):
    task_id = bench.add("", hide_github_token=True).id
    for _ in range(2):
        bench.claim()
        task_id = bench.call("enqueue_task", queue="q", payload="x", token=bench.token_of(task_id))["id"]
    assert bench.claim().task.spec.hide_github_token
    refused = bench.call("enqueue_task", queue="q", payload="x", token=bench.token_of(task_id))
    assert "limits.subtask_depth" in refused["error"]


def test_a_run_stops_for_people_and_gets_its_workers_back(orchestra, repo, tmp_path):
    ask = json.dumps({"question": "Which colour?", "waitMs": 0})
    script = (
        f"append a.txt line; on-attempt 1 call ask_question '{ask}'; save-prompt {tmp_path}/brief; cost 0.5"
    )
    tasks = [
        {"key": "paint", "prompt": f"[[agent: {script}]]", "check": "test -f a.txt"},
        {"key": "ship", "approval": "Ship it?", "after": ["paint"]},
        {"key": "note", "prompt": "Note it.", "after": ["ship"]},
    ]
    (repo / "plan.json").write_text(json.dumps({"agent": "stand-in", "task": tasks}))
    run = ("run", "plan.json", "-j", "1")
    stopped = cli(*run, "--budget", "1", cwd=repo, expect=1).stdout
    assert "paint: asks: Which colour?" in stopped and "orchestra answer" in stopped
    assert cli("status").stdout.startswith("Needs you\n  paint  It asks: Which colour?")

    assert "1 worker" in cli("answer", "paint", "Blue").stdout
    wait_until(lambda: orchestra.task("ship").waiting == "approval")
    assert "You asked: Which colour?\nThe answer: Blue" in (tmp_path / "brief").read_text()
    assert git(repo, "show", f"{orchestra.task('paint').commit}:a.txt") == "line\nline"
    cli("approve", "ship")
    wait_until(lambda: orchestra.task("note").waiting == "budget")
    assert cli_json("budget", "plan", "--usd", "2", cwd=repo)["budgets"][0]["limitUsd"] == 2
    wait_until(lambda: orchestra.task("note").state == "done")

    summary = " ".join(cli(*run, cwd=repo).stdout.split())
    assert "paint done 1 file +2 -0 verified $1.00" in summary and "+1 -0 unverified $0.01" in summary
    assert "Bill: $1.01 (limit $2.00), 3,150 tokens, 3 agent runs." in summary
    assert "evidence verified used $1.00, 2,100 tokens" in " ".join(cli("show", "paint").stdout.split())
