import threading

import pytest
from sqlalchemy import select

from orchestra import NewTask, Orchestra
from orchestra.store.copy import back_up
from orchestra.store.schema import all_tables
from orchestra.workers import Worker

from support import cli, wait_until


def contents(orchestra):
    orchestra.events()
    return {
        table.name: sorted(orchestra.database.read(lambda tx, t=table: tx.rows(select(t))), key=repr)
        for table in all_tables()
    }


def fill(orchestra):
    """Some of everything, and then the newest task and the highest token are purged away."""
    queue, purged = orchestra.queue("q"), orchestra.queue("purged")
    first = queue.enqueue("bytes \0 and é", dedupe_key="k", goal="g")
    queue.enqueue("waits", depends_on=[first.id])
    queue.claim("w")[0].nack("not yet", delay=0)
    orchestra.queue("held").pause()
    last = purged.enqueue("gone")
    (claim,) = purged.claim("w")
    claim.ack()
    purged.purge()
    return last.seq, claim.fencing_token


def assert_goes_on(copy, last_seq, last_token):
    cursor = copy.events()[-1].seq
    queue = copy.queue("q")
    assert queue.enqueue("again", dedupe_key="k").deduplicated
    assert copy.queue("new").enqueue("x").seq > last_seq
    (claim,) = queue.claim("w", count=5)
    assert claim.fencing_token > last_token
    claim.ack()
    assert queue.claim("w")[0].task.payload == "waits"
    assert [event.type for event in copy.events(cursor)] == [
        "enqueued",
        "claimed",
        "acked",
        "unblocked",
        "claimed",
    ]


def test_copy_moves_a_sqlite_store_to_postgres_whole(orchestra, cluster):
    counters, url = fill(orchestra), cluster.new_database()
    assert "Copied 2 tasks" in cli("db", "copy", "--to", url).stdout
    assert "Name an empty database" in cli("db", "copy", "--to", url, expect=2).stderr
    with Orchestra.open(url) as copy:
        assert contents(copy) == contents(orchestra)
        assert_goes_on(copy, *counters)


def test_a_backup_opens_whole_and_is_never_overwritten(engine, orchestra, tmp_path):
    counters = fill(orchestra)
    cli("db", "backup", "back up.db")
    assert [path.name for path in tmp_path.glob("*back*")] == ["back up.db"]
    assert "exists" in cli("db", "backup", "back up.db", expect=2).stderr
    with Orchestra.open("back up.db") as backup:
        assert contents(backup) == contents(orchestra)
        assert_goes_on(backup, *counters)


@pytest.fixture
def busy(orchestra):
    queue = orchestra.queue("q")
    queue.enqueue_many([NewTask()] * 3)
    worker = Worker(queue, lambda task: queue.enqueue(depends_on=[task.id]).id, count=2)
    thread = threading.Thread(target=worker.run)
    thread.start()
    wait_until(lambda: queue.counts().done > 5)
    yield
    worker.stop()
    thread.join()


def test_a_backup_taken_while_workers_run_is_one_consistent_moment(engine, orchestra, busy, tmp_path):
    back_up(orchestra.database, tmp_path / "backup.db")
    with Orchestra.open("backup.db") as backup:
        last_states = {event.task_id: event.state for event in backup.events(limit=10**6)}
        assert last_states == {task.id: task.state for task in backup.queue("q").tasks()}


def test_copy_is_refused_while_workers_run(busy):
    assert "Stop the workers first" in cli("db", "copy", "--to", "other.db", expect=2).stderr
