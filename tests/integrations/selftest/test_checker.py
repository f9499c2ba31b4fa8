"""Each of the checker's counters fires when the evidence of a good run is spoiled in its way."""

import os
import subprocess
import sys
from dataclasses import replace

from orchestra.integrations.selftest.checker import Evidence, check
from orchestra.integrations.selftest.run import orphans
from orchestra.integrations.selftest.scratch import Entry, Scratch
from orchestra.integrations.selftest.workload import add_graph, new_task
from orchestra.workers import Worker


def test_every_kind_of_damage_is_found(tmp_path):
    scratch = Scratch.create(tmp_path)
    with scratch.open() as orchestra:
        queue = orchestra.queue(scratch.queue)
        graph = [
            new_task(scratch, "g-root", "flaky 0"),
            new_task(scratch, "g-idle", "nothing 0", ["g-root"]),
            new_task(scratch, "g-last", "commit 0", ["g-idle"]),
        ]
        add_graph(scratch, queue, graph)
        Worker(queue, retry_delay=0).run()
    good = Evidence.gather(scratch)
    assert not any(check(good).values())

    root, idle, last = good.tasks
    *before_ack, ack = good.events
    claim = before_ack[-1]
    root_file = f"g-root.{root.fencing_token}"

    def with_last(**changes):
        return {"tasks": [root, idle, replace(last, **changes)]}

    def without_refs(word):
        return {"refs": {ref: commit for ref, commit in good.refs.items() if word not in ref}}

    def without_file(commit, name):
        return {"files": {**good.files, commit: good.files[commit] - {name}}}

    damages = {
        "tasksLost": [
            {"tasks": []},
            {"tasks": [root, idle]},
            with_last(state="queued"),
            {"journal": good.journal[:-1]},
        ],
        "completedTwice": [
            {"events": [*good.events, ack]},
            {"events": [*good.events, replace(ack, type="reopened"), ack]},
            with_last(history=last.history * 2),
        ],
        "staleWritesAccepted": [
            {"journal": [*good.journal, Entry("accepted", "g-root", 1, ("ack",))]},
            {"events": [*before_ack, claim, ack]},
            {"events": [*before_ack, replace(ack, attempt=7)]},
            with_last(result="1"),
            {"refs": {**good.refs, f"refs/heads/{last.branch}": root.commit}},
        ],
        "startedEarly": [
            {"events": [claim, *before_ack[:-1], ack]},
            {"journal": sorted(good.journal, key=lambda entry: entry.name != "g-last")},
        ],
        "startedWithoutCode": [
            {"journal": [one._replace(rest=()) if one.name == "g-last" else one for one in good.journal]},
            without_file(last.commit, root_file),
        ],
        "workGone": [
            without_refs(root.history[0].saved_ref),
            without_refs(f"orchestra/{last.id8}"),
            without_refs(last.branch),
            without_file(root.commit, root_file),
            {"tasks": [replace(root, history=root.history[1:]), idle, last]},
        ],
    }
    assert damages.keys() == check(good).keys()
    for counter, kinds in damages.items():
        for number, damage in enumerate(kinds):
            assert check(replace(good, **damage))[counter], (counter, number)


def test_a_process_that_stays_is_an_orphan(tmp_path):
    scratch = Scratch.create(tmp_path)
    assert orphans(scratch, grace=0) == []
    environment = os.environ | scratch.home.environment()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as left:
        os.write(left.stdin.fileno(), b"up\n")
        left.stdout.readline()
        assert orphans(scratch, grace=0) == [f"Process {left.pid} (cat) outlived its worker."]


def test_a_process_that_fails_by_itself_fails_the_run():
    broken = (
        "from orchestra.workers.worker.worker import Worker; Worker.run = None\n"
        "from orchestra.__main__ import main; main()"
    )
    command = [sys.executable, "-c", broken, "selftest"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": os.getcwd()}, capture_output=True, text=True)
    assert done.returncode == 1 and "exited with 1" in done.stdout, done.stdout + done.stderr
