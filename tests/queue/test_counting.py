"""Counts are worked out from indexes, and must agree with the tasks themselves."""

from collections import Counter
from itertools import product

from sqlalchemy import bindparam, select, update

from orchestra import NewTask
from orchestra.queue import creators, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, State
from orchestra.store.schema.queue import tasks

COLUMNS = ("state", "due_at", "blockers", "hold", "held_by", "paused", "replaced")


def every_kind_of_row():
    values = (
        [one.value for one in State],
        [None, 1],
        [0, 1],
        [None, "approval"],
        [None, "day"],
        [0, 1],
        [0, 1],
    )
    for row in product(*values):
        state, due_at, blockers = row[:3]
        if state == "queued" or (due_at and not blockers if state == "claimed" else not due_at):
            yield dict(zip(COLUMNS, row, strict=True))


def fill(tx):
    change = update(tasks).where(tasks.c.seq == bindparam("task"))
    change = change.values(fencing_token=1, **{name: bindparam(name) for name in COLUMNS})
    rows = list(every_kind_of_row())
    for queue, goal, creator in (("a", "g", "me"), ("b", "g", "other"), ("b", None, "me")):
        added = enqueue(tx, queue, [NewTask(goal=goal)] * len(rows), Creator(creator))
        for task, row in zip(added, rows, strict=True):
            tx.run(change, task=task.seq, **row)
    (gone,) = enqueue(tx, "b", [NewTask(goal="all-replaced")], Creator("me"))
    tx.run(update(tasks).where(tasks.c.seq == gone.seq).values(state="done", replaced=1))
    return tx.rows(select(*tasks.c["seq", "queue", "goal", "creator", "state", "replaced"]).order_by("seq"))


def test_every_kind_of_task_is_counted_and_found_once(orchestra, engine):
    read, rows = orchestra.database.read, orchestra.database.write(fill)
    current = [row for row in rows if not row[5]]
    for queue in "ab":
        expected = Counter(row[4] for row in rows if row[1] == queue)
        assert dict(read(queries.counts, queue)) == dict(read(queries.all_counts)[queue]) == expected
    by_goal = {goal: dict(counts) for goal, counts in read(queries.goal_counts).items()}
    assert by_goal == {"g": Counter(row[4] for row in current if row[2] == "g")}
    tallies = read(creators.tallies_of, "me")
    mine = [row for row in current if row[3] == "me"]
    assert {one[:3]: one.size for one in tallies} == Counter((row[2], row[1], row[4]) for row in mine)
    assert (tallies[0].queue, tallies[-1].queue) == ("b", "a")
    shown = [row[0] for row in mine if row[4] != "done" or row in mine[-100:]]
    assert [task.seq for task in read(creators.current_tasks_of, "me")] == shown
    for queue, state in product(("b", None), State):
        found = [task.seq for task in read(queries.page, queue, state)]
        assert found == [row[0] for row in rows if row[4] == state and queue in (None, row[1])]
