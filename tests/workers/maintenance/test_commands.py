import json
import os
import re
import subprocess
from types import SimpleNamespace

import pytest

from orchestra import config
from orchestra.integrations.cli.follow import follow
from orchestra.org.authority import ROOT
from orchestra.queue import creators

import warm
from support import cli, wait_until

PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def test_gc_applies_retention(home):
    (log := home.folder("logs") / "0-1.log").touch()
    os.utime(log, (0, 0))
    assert cli("gc", "--unlanded").stdout == "Removed old logs: 1.\n"


def test_status_and_a_wait_say_that_the_disk_is_low(orchestra, person):
    task = orchestra.queue("q").enqueue("")
    with subprocess.Popen(["orchestra", "worker", "-q", "q", "--min-free", "1000000T", "true"]) as worker:
        try:
            wait_until(lambda: person("get_status")["lowDisks"])
            assert "Claims paused\n  Low disk: under 1000000 TiB" in cli("status").stdout
            (need,) = person("wait_tasks", taskIds=[task.id], timeoutMs=0)["needsYou"]
            assert "Low disk" in need["reason"]
        finally:
            worker.terminate()


def test_a_piped_run_says_that_the_disk_is_low(orchestra, home, tmp_path):
    (tmp_path / "plan.toml").write_text('[[task]]\nkey = "a"\nrun = "true"\n')
    config.set_value(home, "disk.min_free", "1000000T")
    with subprocess.Popen([*warm.python_module("orchestra"), "run", "plan.toml"], **PIPED) as run:
        assert any(line.startswith("Low disk") for line in run.stdout)
        config.set_value(home, "disk.min_free", "0")
        assert "1 of 1 task done" in run.stdout.read()


def test_a_run_waits_on_after_its_goal_has_a_failure_in_another_queue(orchestra, person):
    goal = person("submit_plan", plan={"task": [{"key": "a", "run": "true"}]})
    person("enqueue_task", queue="other", payload="", goalId=goal["goalId"])
    orchestra.queue("other").claim("w")[0].nack(requeue=False)
    timed_out = []

    def call(tool, **arguments):
        reply = {} if tool == "staff_goal" else person(tool, **arguments)
        if tool == "wait_tasks":
            timed_out.append(reply["timedOut"])
            reply["settled"] = len(timed_out) == 2
        return reply

    follow(SimpleNamespace(as_json=True, call=call), goal)
    assert timed_out == [False, True]


@pytest.mark.parametrize(
    ("words", "limit"),
    [("enqueue q -", "1 MiB"), ("enqueue q --from /dev/stdin", "1 MiB"), ("pane send any -", "2 MiB")],
)
def test_endless_input_is_refused(words, limit):
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run([*warm.python_module("orchestra"), *words.split()], stdin=endless, **PIPED)
    assert (done.returncode, f"over the limit of {limit}" in done.stdout) == (2, True)


def test_why_names_an_ending_once(orchestra):
    orchestra.cancel(task := orchestra.queue("q").enqueue(""))
    assert cli("why", task.id).stdout == f"{task.id8} was cancelled.\nTry: orchestra retry {task.id8}\n"


def test_a_run_names_the_work_that_a_done_task_left_behind(repo):
    plan = {"task": [{"key": "a", "run": "rm .git && git init -q && touch work"}]}
    (repo.parent / "plan.json").write_text(json.dumps(plan))
    kept = re.search("a left work in: (.*)", cli("run", "../plan.json", cwd=repo).stdout)[1]
    assert os.path.exists(f"{kept}/work")


def test_a_search_refuses_a_regex_that_would_fill_the_memory(person):
    pane = person.open()
    reply = person.attempt("wait_for_pane", paneId=pane, forText="/(a{1000}){200}/", timeoutMs=1)
    assert "100,000 parts" in reply["error"]


def test_an_overview_counts_all_tasks_and_loads_only_the_current(engine, orchestra, person):
    stuck = person("enqueue_task", queue="stuck", payload="")["id"]
    person("submit_plan", plan={"task": [{"key": f"t{n}", "run": "true"} for n in range(150)]}, workers=0)
    queue = next(orchestra.queue(name) for name in orchestra.queues() if name != "stuck")
    queue.ack_many(queue.claim("w", count=150))
    overview = person("get_overview")
    assert (overview["counts"]["done"], overview["goals"][0]["counts"]) == (150, {"done": 150})
    assert [task["id"] for task in overview["tasks"]] == [stuck]
    assert len(orchestra.database.read(creators.current_tasks_of, ROOT)) == 101
