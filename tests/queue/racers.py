"""Processes that race on the database of ORCHESTRA_DB. Run as `racers.py SCENARIO`; prints what each saw."""

import json
import multiprocessing
import sys

from orchestra import NewTask, Orchestra

ROUNDS = 40


def add_while_acking(orchestra, number, together):
    """Two processes each ack a parent, while the others add tasks that depend on both."""
    parents, children = orchestra.queue("parents"), orchestra.queue("children")
    for turn in range(ROUNDS):
        if number == 0:
            pair = parents.enqueue_many([NewTask(goal=f"g{turn}")] * 2)
            children.enqueue(depends_on=pair)
        together.wait()
        pair = orchestra.goal(f"g{turn}")
        claims = parents.claim("w", wait=60) if number < 2 else []
        together.wait()
        if claims:
            claims[0].ack()
        else:
            children.enqueue(depends_on=pair if number % 2 else pair[::-1])


def same_dedupe_keys(orchestra, number, together):
    answers = []
    for turn in range(ROUNDS):
        batch = [NewTask(dedupe_key=f"{turn}{side}") for side in ("ab" if number % 2 else "ba")]
        together.wait()
        answers += orchestra.queue("build").enqueue_many(batch)
    return [(task.dedupe_key, task.id, task.deduplicated) for task in answers]


def drain_under_a_reader(orchestra, number, together):
    """One process follows the events, while the others add, claim and ack."""
    queue = orchestra.queue("build")
    together.wait()
    if number == 0:
        seen = [0]
        while True:
            is_over = together.n_waiting == together.parties - 1
            events = orchestra.events(after=seen[-1], limit=50)
            seen += [event.seq for event in events]
            if is_over and not events:
                break
    else:
        seen = []
        for turn in range(ROUNDS):
            queue.enqueue_many([NewTask()] * 3)
            claims = queue.claim("w", count=1 + turn % 3)
            assert len(claims) <= 1 + turn % 3
            queue.ack_many(claims)
            seen += [(claim.task.id, claim.fencing_token) for claim in claims]
    together.wait()
    return seen


def claim_what_fell_due(orchestra, number, together):
    """All want to sweep the same delay. There is enough for all, so none may get nothing."""
    queue, counts = orchestra.queue("build"), []
    for _ in range(ROUNDS):
        if number == 0:
            queue.enqueue_many([NewTask(delay=0.001), *[NewTask()] * together.parties])
        together.wait()
        counts.append(len(queue.claim("w", lease=3600)))
        together.wait()
    return counts


def run(scenario, number, together, results):
    try:
        with Orchestra.open(durability="normal") as orchestra:
            results.put((number, scenario(orchestra, number, together)))
    except BaseException:
        together.abort()
        results.put((number, None))
        raise


if __name__ == "__main__":
    # Forked, so that the imports are paid for once.
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(5, timeout=120), context.Queue()
    racers = [
        context.Process(target=run, args=[globals()[sys.argv[1]], number, together, results])
        for number in range(together.parties)
    ]
    for racer in racers:
        racer.start()
    print(json.dumps([seen for _, seen in sorted(results.get() for _ in racers)]))
    for racer in racers:
        racer.join()
    sys.exit(any(racer.exitcode for racer in racers))
