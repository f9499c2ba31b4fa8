"""Limits, odd input and bad input."""

import math
from pathlib import Path
from types import MappingProxyType

import pytest

from orchestra import InvalidInput, NewTask, Spec

MIB = 1024 * 1024


def test_any_text_comes_back_as_it_went_in(queue, orchestra):
    odd = '\'; DROP TABLE x; -- %s %(now)s :now $1 \\ "{é,👩}" '
    named = orchestra.queue(odd)
    for payload in ("", "\0\r\n\ufeff" + odd, "é" * (MIB // 2)):
        named.enqueue(payload, title=odd, kind=odd, goal=odd, dedupe_key=odd)
        assert named.enqueue(dedupe_key=odd).deduplicated
        [claim] = named.claim(odd)
        claim.ack(odd)
        task = orchestra.task(claim.task)
        assert task.payload == payload
        assert {task.queue, task.title, task.kind, task.goal_id, task.claimed_by, task.result} == {odd}


def test_the_extremes_of_numbers_and_a_whole_spec_are_kept(queue, clock):
    century, most = 100 * 365 * 86400, 2**31 - 1
    spec = Spec(run="make", copy=(".env",), env=MappingProxyType({"A": "é"}), timeout=1.5, tty=False)
    queue.enqueue(priority=-most, max_attempts=most, lease=century, spec=spec)
    queue.enqueue(priority=True, delay=century)
    [claim] = queue.claim("w", count=most)
    assert (claim.task.spec, claim.task.visibility_deadline) == (spec, clock.now + century)


def test_a_bad_task_is_refused_by_name_with_its_whole_batch(queue, orchestra):
    parent = orchestra.queue("other").enqueue()
    bad = {
        "payload": [b"bytes", {"a": 1}, None, "\ud800", "x" * (MIB + 1)],
        "title": [None, "nul\0", "x" * 4001],
        "kind": [5],
        "priority": ["1", 1.5, 2**31],
        "max_attempts": [0, -1, None],
        "lease": [0, -1, math.nan, "30"],
        "delay": [-1, math.inf, None],
        "dedupe_key": [5, "nul\0", "x" * 1001],
        "goal": ["", "two\nlines"],
        "key": [" "],
        "depends_on": [parent.id, parent, None, [5], (one.id for one in [parent])],
        "spec": [
            *["make", {"run": "make"}, Spec(run=["make"]), Spec(run="nul\0"), Spec(copy=".env")],
            *[Spec(env={"N": 1}), Spec(timeout="5m"), Spec(isolation="tree"), Spec(cwd=Path("a"))],
        ],
    }
    for field, values in bad.items():
        for value in values:
            with pytest.raises(InvalidInput, match=field.replace("_", ".")):
                queue.enqueue_many([NewTask(), NewTask(**{field: value})])
    with pytest.raises(InvalidInput, match="limit of 1 MiB"):
        queue.enqueue("é" * (MIB // 2 + 1))
    assert queue.tasks() == queue.enqueue_many([]) == []


def test_a_bad_call_is_refused_and_the_claim_lives_on(queue, orchestra):
    queue.enqueue()
    [claim] = queue.claim("w")
    calls = [
        *[lambda name=name: orchestra.queue(name) for name in ("", "a\tb", "x" * 1001, None)],
        lambda: queue.enqueue_many(NewTask()),
        lambda: queue.enqueue_many(["payload"]),
        lambda: queue.claim(""),
        lambda: queue.claim("w", count=0),
        lambda: queue.claim("w", lease=0),
        lambda: queue.claim("w", wait=-1),
        lambda: queue.tasks("finished"),
        lambda: queue.tasks(limit=-1),
        lambda: queue.tasks(after=claim.task.id),
        lambda: queue.ack_many([claim.task]),
        lambda: orchestra.task(claim),
        lambda: claim.extend(0),
        lambda: claim.ack({"not": "text"}),
        lambda: claim.ack("x" * (MIB + 1)),
        lambda: claim.nack(delay=-1),
        lambda: claim.release(delay=math.nan),
    ]
    for call in calls:
        with pytest.raises(InvalidInput):
            call()
    assert claim.ack() == "done"


def test_output_that_cannot_be_stored_is_mended_rather_than_refused(queue, orchestra):
    task = queue.enqueue()
    queue.claim("w")[0].nack("\0" + "x" * 20_000, delay=0)
    queue.claim("w")[0].ack("a\0b\udcff")
    task = orchestra.task(task)
    assert (task.error, task.result) == ("\ufffd" + "x" * 15_999, "a\ufffdb?")
