"""A claim and its ack cost the same behind any backlog. Work is counted, not timed."""

from dataclasses import replace

from sqlalchemy import select, text

from orchestra import NewTask
from orchestra.queue import claiming, control, counting, creators, graph, leases, queries, search, versions
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, State
from orchestra.store.schema.queue import IN_QUEUE

DEPTH = 1000
_ROWS_READ = text(
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid))::bigint"
    " FROM pg_class WHERE relname LIKE :tables"
)


def cycle(tx):
    """All that a worker does for a task, and for a lease that has run out, from the enqueue on."""
    enqueue(tx, "build", [NewTask(dedupe_key="k")], Creator())
    [task] = claiming.claim(tx, "build", "w", lease_ms=0)
    [task] = claiming.claim(tx, "build", "w")
    lease = leases.Lease(task.seq, task.fencing_token)
    assert leases.renew(tx, [lease], 1000)
    assert claiming.seconds_until_due(tx, "build") == 1
    assert graph.can_go_on(tx, "build")
    leases.ack(tx, lease)
    assert not leases.ack_if_leaf(tx, "build", lease, None)
    control.set_paused(tx, control.Group("queue", "build"), True)
    assert claiming.claim(tx, "build", "w") == []
    control.set_paused(tx, control.Group("queue", "build"), False)


def steps_of_sqlite(tx, work=cycle):
    steps = []
    tx._connection.set_progress_handler(lambda: steps.append(1), 1)
    work(tx)
    tx._connection.set_progress_handler(None, 1)
    return len(steps)


def rows_read_by_postgres(tx, work=cycle):
    before = tx.value(_ROWS_READ, tables="orchestra%")
    work(tx)
    return tx.value(_ROWS_READ, tables="orchestra%") - before


def test_a_claim_does_not_wade_through_the_backlog(queue, orchestra, engine):
    def cost():
        # The least of a few: the first also loads the schema, or steps over dead index entries.
        measure = steps_of_sqlite if engine == "sqlite" else rows_read_by_postgres
        return min(orchestra.database.write(measure) for _ in range(4))

    shallow = cost()
    assert shallow > 0
    parent = orchestra.queue("other").enqueue()
    orchestra.database.write(control.set_paused, control.Group("goal", "held"), True)
    backlogs = {
        "done": NewTask(),
        "claimed": NewTask(priority=1),
        "blocked": NewTask(priority=1, depends_on=[parent]),
        "delayed": NewTask(priority=1, delay=60),
        "paused": NewTask(priority=1, goal="held"),
        "ready": NewTask(priority=-1),
    }
    for name, task in backlogs.items():
        queue.enqueue_many(replace(task, dedupe_key=f"{name}{n}") for n in range(DEPTH))
        claims = queue.claim("w", count=DEPTH) if name in ("done", "claimed") else []
        if name == "done":
            queue.ack_many(claims)
        assert cost() <= shallow * 1.2 + 10, name
        if engine == "postgres":  # As autovacuum does, whenever it likes.
            orchestra.database.write(lambda tx: tx.run(text("ANALYZE")))
            assert cost() <= shallow * 1.2 + 10, name


def cost_of(work, orchestra, engine):
    if engine == "postgres":
        orchestra.database.write(lambda tx: tx.run(text("ANALYZE")))
    measure = steps_of_sqlite if engine == "sqlite" else rows_read_by_postgres
    return min(orchestra.database.write(measure, work) for _ in range(3))


def look_for_unfinished(tx):
    assert len(queries.page(tx, "build", "queued", limit=10)) == len(queries.page(tx, None, "failed")) == 1
    assert queries.page(tx, "build", "claimed") == queries.page(tx, "build", "dead") == []
    assert versions.predecessor(tx, queries.page(tx, "build", "queued")[0]) is None
    assert len(queries.newest_failed(tx, 10)) == search.count(tx, search.Search(state=State.FAILED)) == 1
    assert len(creators.current_tasks_of(tx, "manager")) == 101
    assert len(tx.rows(select(counting.unfinished(("seq",), IN_QUEUE).subquery()), queue_name="build")) == 2
    assert graph.blocked_by_failure(tx) == set()


def test_finding_unfinished_tasks_does_not_wade_through_the_done_ones(queue, orchestra, engine):
    def add(count):
        orchestra.database.write(enqueue, "build", [NewTask(goal="g")] * count, Creator("manager"))

    add(200)
    failing, *others = queue.claim("w", count=199)
    failing.nack(requeue=False)
    queue.ack_many(others)
    few = cost_of(look_for_unfinished, orchestra, engine)
    add(DEPTH)
    queue.ack_many(queue.claim("w", count=DEPTH))
    assert cost_of(look_for_unfinished, orchestra, engine) <= few * 1.2 + 10


def test_a_first_page_does_not_wade_through_the_backlog(queue, orchestra, engine):
    def add(count):
        # The newest are the most urgent, so the first that the index of ready tasks has are not the oldest.
        return orchestra.database.write(enqueue, "build", [NewTask(priority=count)] * count, Creator())

    def first_pages(tx):
        for name in ("build", None):
            assert [task.seq for task in queries.page(tx, name, "queued", limit=3)] == oldest
            assert queries.page(tx, name, "claimed") == queries.page(tx, name, "failed") == []

    oldest = [task.seq for task in add(3)]
    add(counting.SHORT_BACKLOG)
    before = cost_of(first_pages, orchestra, engine)
    add(counting.SHORT_BACKLOG + 1)
    assert cost_of(first_pages, orchestra, engine) <= before * 1.1 + 10
