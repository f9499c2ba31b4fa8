"""Many processes on one database."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from orchestra import NewTask
from orchestra.queue import graph

from support import wait_until


def race(scenario):
    script = Path(__file__).with_name("racers.py")
    done = subprocess.run([sys.executable, script, scenario], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_nothing_stays_blocked_when_dependents_are_added_as_both_parents_are_acked(engine, orchestra):
    race("add_while_acking")
    assert orchestra.queue("parents").counts().done == 80
    assert len(orchestra.queue("children").claim("w", count=1000)) == 160


def test_racing_dedupe_keys_make_one_task_each(engine, orchestra):
    answers = [answer for seen in race("same_dedupe_keys") for answer in seen]
    holders = {(task.dedupe_key, task.id): 1 for task in orchestra.queue("build").tasks()}
    assert len(holders) == 80
    assert {(key, task_id) for key, task_id, _ in answers} == holders.keys()
    assert Counter((key, task_id) for key, task_id, was_held in answers if not was_held) == holders


def test_no_task_is_claimed_twice_and_a_reader_skips_no_event(engine, orchestra):
    (_, *followed), *workers = race("drain_under_a_reader")
    assert followed == [event.seq for event in orchestra.events(limit=10_000)]
    ids, tokens = zip(*(claim for claims in workers for claim in claims), strict=True)
    assert len(ids) == len(set(ids)) == len(set(tokens)) == orchestra.queue("build").counts().done > 0
    assert len(followed) == 4 * 40 * 3 + 2 * len(ids)


def test_a_claim_finds_ready_work_while_others_sweep(engine, orchestra):
    assert race("claim_what_fell_due") == [[1] * 40] * 5


OTHER_PROCESS = """
import sys
from orchestra import Orchestra
with Orchestra.open() as orchestra:
    queue, other = orchestra.queue("build"), orchestra.queue("other")
    for line in sys.stdin:
        exec(line)
        print(flush=True)
"""


def test_a_blocked_claim_is_woken_by_the_doorbell_of_another_process(engine, orchestra, monkeypatch):
    queue, waits, watch = orchestra.queue("build"), SimpleQueue(), orchestra.database.watch

    def watch_without_its_poll(topic):
        made = watch(topic)
        wait = made.wait

        def wait_for_a_ring(_timeout):
            waits.put(topic)
            assert any(wait(1) for _ in range(30)), "no notification came"
            return True

        made.wait = wait_for_a_ring
        return made

    monkeypatch.setattr(orchestra.database, "watch", watch_without_its_poll)
    wakers = [
        ("pass", "queue.enqueue()"),
        ("queue.enqueue(depends_on=[other.enqueue()])", "other.claim('w')[0].ack()"),
        ("queue.enqueue(); [claim] = queue.claim('w')", "claim.release()"),
        ("queue.enqueue(); [claim] = queue.claim('w')", "claim.nack(delay=0)"),
        ("task = orchestra.cancel(queue.enqueue())", "orchestra.retry(task)"),
        ("queue.pause(); queue.enqueue()", "queue.resume()"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", OTHER_PROCESS], **pipes) as other,
        ThreadPoolExecutor() as pool,
    ):

        def tell(line):
            print(line, file=other.stdin, flush=True)
            assert other.stdout.readline()

        for prepare, wake in wakers:
            tell(prepare)
            blocked = pool.submit(queue.claim, "w", wait=120)
            waits.get(timeout=60)
            tell(wake)
            blocked.result()[0].ack()
            while not waits.empty():
                waits.get()


def test_an_ack_rings_its_queue(engine, orchestra):
    queue = orchestra.queue("build")
    queue.enqueue()
    (claim,) = queue.claim("w")
    with orchestra.database.watch(graph.topic("build")) as watch:
        # It hears nothing until its listener has connected.
        orchestra.database.write(lambda tx: tx.notify(graph.topic("build")))
        wait_until(watch.wait)
        wait_until(lambda: not watch.wait(0.05))
        claim.ack()
        assert wait_until(watch.wait)


def test_a_blocked_claim_ends_with_a_delay_a_lease_or_its_patience(engine, orchestra):
    queue = orchestra.queue("build")
    assert queue.claim("w", wait=0.05) == []
    assert queue.claim("w", wait=3600, give_up=lambda: True) == []
    [task] = queue.enqueue_many([NewTask(delay=0.1, lease=0.1)])
    first, second = queue.claim("a", wait=60) + queue.claim("b", wait=60)
    assert first.task.updated_at >= task.available_at
    assert second.task.updated_at >= first.task.visibility_deadline
