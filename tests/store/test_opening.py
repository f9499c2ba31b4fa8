import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from orchestra import InvalidInput, NewTask, Orchestra, StoreError
from orchestra.home import Home
from orchestra.store.schema import all_tables, metadata

from support import cli, connect

DRAIN = """
import multiprocessing, os, sys
from orchestra import Orchestra

def drain(name):
    together.wait()
    with Orchestra.open() as orchestra:
        queue = orchestra.queue("q")
        for number in range(10):
            queue.enqueue(f"{name}-{number}")
        while claims := queue.claim(name):
            claims[0].ack()
            os.write(1, f"{claims[0].task.payload} ".encode())

# Forked after the imports, so that they are paid for once and hold nobody back.
import alembic.command, orchestra.store.postgres.engine
context = multiprocessing.get_context("fork")
together = context.Barrier(16)
processes = [context.Process(target=drain, args=[f"p{n}"]) for n in range(16)]
for process in processes:
    process.start()
for process in processes:
    process.join()
sys.exit(any(process.exitcode for process in processes))
"""


def test_sixteen_processes_open_a_new_database_at_once_and_drain_it(engine):
    done = subprocess.check_output([sys.executable, "-c", DRAIN], text=True).split()
    assert sorted(done) == sorted(f"p{n}-{number}" for n in range(16) for number in range(10))


def test_the_migrations_make_the_schema_that_queries_expect(engine, orchestra):
    all_tables()
    with connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "orchestra_alembic_version"})
        assert compare_metadata(context, metadata) == []


def test_our_tables_share_a_database_with_the_users_own(engine, home):
    home.folder()
    with connect() as connection:
        connection.exec_driver_sql("CREATE TABLE tasks (name TEXT)")
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES ('theirs')")
    with Orchestra.open() as orchestra, connect() as connection:
        orchestra.queue("q").enqueue("x")
        names = sqlalchemy.inspect(connection).get_table_names()
        assert {name for name in names if not name.startswith("orchestra_")} == {"tasks", "alembic_version"}
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [("theirs",)]


@pytest.mark.parametrize(
    ("vouched", "oldest_writer", "complaint"),
    [
        ("9999", "0.1.0", None),
        ("9999", "99.0.0", "Orchestra 99.0.0 or later"),
        ("0001", "0.1.0", "newer version"),
    ],
)
def test_a_newer_schema_opens_only_if_it_admits_this_release(
    engine, orchestra, vouched, oldest_writer, complaint
):
    task = orchestra.queue("q").enqueue("kept")
    with connect() as connection:
        connection.exec_driver_sql("UPDATE orchestra_alembic_version SET version_num = '9999'")
        connection.exec_driver_sql(
            f"UPDATE orchestra_store SET revision = '{vouched}', oldest_writer = '{oldest_writer}'"
        )
    if complaint:
        with pytest.raises(StoreError, match=complaint):
            Orchestra.open()
    else:
        Orchestra.open().close()
    assert orchestra.task(task.id).payload == "kept"


def test_an_older_schema_is_upgraded_with_its_tasks(engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("orchestra.migrations.HEAD", "0001")
        Orchestra.open().close()
    with connect() as connection:
        zeros = "priority, available_at, blockers, has_dependents, paused, claims, attempts"
        zeros += ", created_at, updated_at"
        connection.exec_driver_sql(
            f"INSERT INTO orchestra_tasks (id, queue, state, kind, title, payload, {zeros}, replaced, "
            "max_attempts, allowance, lease_ms) "
            f"VALUES ('old', 'q', 'queued', 'manual', 'Old', {'' if engine == 'postgres' else 'x'}'', "
            "0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 5, 1000)"
        )
        connection.exec_driver_sql("INSERT INTO orchestra_events (at, type) VALUES (0, 'enqueued')")
    with Orchestra.open() as orchestra:
        (claim,) = orchestra.queue("q").claim("w")
        claim.ack()
        assert (claim.task.title, orchestra.task("old").state) == ("Old", "done")


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("my notes\n" * 1000)
    assert "notes.db is corrupt" in cli("status", "--db", path, expect=1).stderr
    assert path.read_text() == "my notes\n" * 1000


def test_a_damaged_database_is_an_error_and_never_an_empty_list(tmp_path):
    path = tmp_path / "queue.db"
    with Orchestra.open(path) as orchestra:
        orchestra.queue("q").enqueue_many([NewTask("x" * 500)] * 500)
    with closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = 'orchestra_tasks'"
        ).fetchone()
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    with open(path, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with pytest.raises(StoreError, match="corrupt"), Orchestra.open(path) as orchestra:
        orchestra.queue("q").tasks()


FILL = """
import resource, signal
from orchestra import Orchestra, StoreError
with Orchestra.open() as orchestra:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, resource.RLIM_INFINITY))
    try:
        while True:
            print(orchestra.queue("q").enqueue("x" * 100_000).id)
    except StoreError as error:
        print(error)
"""


def test_a_full_disk_is_named_and_loses_nothing_that_was_accepted():
    done = subprocess.run([sys.executable, "-c", FILL], capture_output=True, text=True, check=True)
    *accepted, error = done.stdout.splitlines()
    assert "disk is full" in error
    assert accepted
    with Orchestra.open() as orchestra:
        assert [task.id for task in orchestra.queue("q").tasks()] == accepted
        orchestra.queue("q").enqueue("there is room again")


FREEZE = """
import os, signal
from orchestra import Orchestra
Orchestra.open().database.write(lambda tx: os.kill(os.getpid(), signal.SIGSTOP))
"""


def test_a_frozen_writer_gives_the_others_an_error_with_its_pid():
    with Orchestra.open(lock_timeout=0.3) as impatient, Orchestra.open() as patient:
        with subprocess.Popen([sys.executable, "-c", FREEZE]) as frozen:
            os.waitpid(frozen.pid, os.WUNTRACED)
            try:
                for _ in range(2):
                    with pytest.raises(StoreError, match=f"Process {frozen.pid} has held"):
                        impatient.queue("q").enqueue("refused")
                assert impatient.queue("q").counts().queued == 0
            finally:
                frozen.send_signal(signal.SIGKILL)
        patient.queue("q").enqueue("accepted")
        assert [task.payload for task in patient.queue("q").tasks()] == ["accepted"]


@pytest.mark.parametrize("address", [":memory:", "sqlite://", ".", "mysql://me:secret@127.0.0.1/db"])
def test_an_address_that_cannot_keep_tasks_is_refused(address):
    with pytest.raises(InvalidInput) as refused:
        Orchestra.open(address)
    assert "secret" not in str(refused.value)


def test_a_path_and_its_url_are_one_database(tmp_path):
    with Orchestra.open("a földer/q 100%.db") as by_path:
        task = by_path.queue("q").enqueue("x")
    with Orchestra.open(f"sqlite:///{tmp_path}/a földer/q 100%25.db") as by_url:
        assert by_url.task(task.id) == task


def test_the_home_is_for_its_owner_alone(orchestra, home):
    home.root_token()
    assert Path(Home().path).stat().st_mode & 0o777 == 0o700
    assert (home.path / "root.token").stat().st_mode & 0o777 == 0o600
