import errno
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import select, text

from orchestra import InvalidInput, NewTask, Orchestra, StoreError
from orchestra.queue import claiming
from orchestra.store.schema.queue import tasks

OUTLIVE_THE_PARENT = """
import multiprocessing
from orchestra import Orchestra
fork = multiprocessing.get_context("fork")
turn = fork.Barrier(2)
orchestra = Orchestra.open()
queue = orchestra.queue("q")
queue.enqueue("parent")
def child():
    queue.enqueue("before it closed")
    turn.wait(), turn.wait()
    queue.enqueue("after it closed")
process = fork.Process(target=child)
process.start()
turn.wait(), orchestra.close(), turn.wait()
process.join()
"""

FORK_IN_A_TRANSACTION = """
import os
from orchestra import Orchestra, StoreError
def fork(tx):
    if not os.fork():
        try:
            Orchestra.open()
        except StoreError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
Orchestra.open().database.read(fork)
"""


def run(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_a_forked_childs_commits_survive_its_parents_closing(engine):
    run(OUTLIVE_THE_PARENT)
    with Orchestra.open() as orchestra:
        payloads = [task.payload for task in orchestra.queue("q").tasks()]
    assert payloads == ["parent", "before it closed", "after it closed"]


def test_a_child_forked_during_a_transaction_is_refused_the_file():
    assert "forked during a transaction" in run(FORK_IN_A_TRANSACTION)


def test_a_file_restored_from_a_dump_goes_back_to_wal(orchestra, home):
    with closing(sqlite3.connect(home.database)) as source:
        source.execute("VACUUM INTO 'restored.db'")
    with Orchestra.open("restored.db") as restored, closing(sqlite3.connect("restored.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        restored.queue("q").enqueue("x")
        connection.execute("SELECT * FROM orchestra_store").fetchall()
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_lock_that_fails_is_an_error_once_and_not_for_ever(orchestra, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOLCK, "No locks available")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No locks available"):
        patch.setattr("orchestra.locks.try_lock", refuse)
        orchestra.queue("q").enqueue("refused")
    orchestra.queue("q").enqueue("accepted")


def test_a_watch_can_be_closed_twice(engine, orchestra):
    with orchestra.database.watch() as watch:
        watch.close()


def test_a_transition_is_undone_with_its_transaction(engine, orchestra):
    queue = orchestra.queue("q")
    queue.enqueue("x")

    def claim_and_fail(tx):
        assert claiming.claim(tx, "q", "w")
        raise KeyError

    with pytest.raises(KeyError):
        orchestra.database.write(claim_and_fail)
    assert queue.claim("w")[0].task.claims == 1


def test_an_eager_claim_commits_with_or_without_a_sweep(engine, orchestra, clock):
    queue = orchestra.queue("q")
    task = queue.enqueue("x", lease=1)
    for attempt in (1, 2):
        assert orchestra.database.write_eagerly(claiming.claim, "q", "w")[0].claims == attempt
        assert len(orchestra.task(task).history) == attempt
        clock.advance(2)


def test_batches_give_every_row(engine, orchestra):
    orchestra.queue("q").enqueue_many([NewTask()] * 5)
    assert orchestra.database.read(lambda tx: [len(one) for one in tx.batches(select(tasks), 2)]) == [2, 2, 1]


@pytest.fixture
def postgres(cluster):
    with Orchestra.open(cluster.new_database()) as orchestra:
        orchestra.queue("q").enqueue("x")
        yield orchestra


@pytest.mark.parametrize(("worker", "lease_ms"), [("w", 2**63 - 1), ("nul\0", 1)])
def test_a_transition_that_postgres_refuses_leaves_the_connection_usable(postgres, worker, lease_ms):
    with pytest.raises(InvalidInput, match="cannot be stored"):
        postgres.database.write(claiming.claim, "q", worker, 1, lease_ms)
    assert postgres.queue("q").claim("w")[0].task.claims == 1


def test_a_failed_statement_never_passes_for_a_commit(postgres):
    def swallow(tx):
        with pytest.raises(Exception, match="division by zero"):
            tx.run(text("SELECT 1 / 0"))

    with pytest.raises(StoreError, match="nothing was committed"):
        postgres.database.write(swallow)


@pytest.mark.parametrize("how", ["write", "write_eagerly"])
@pytest.mark.parametrize("ending", ["crash", "termination"])
def test_a_transition_replaces_a_connection_that_the_server_ended(postgres, cluster, ending, how):
    (claim,) = postgres.queue("q").claim("w")
    claim.release()
    if ending == "crash":
        cluster.stop(), cluster.start()
    else:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        with Orchestra.open(postgres.home.database) as other:
            other.database.read(lambda tx: tx.run(text(f"SELECT pg_terminate_backend(pid, 60000) {others}")))
    assert getattr(postgres.database, how)(claiming.claim, "q", "w")[0].claims == 2
