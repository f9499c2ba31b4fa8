"""Behind the real PgBouncer."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import func, select, table

from orchestra import Orchestra
from orchestra.queue import graph
from orchestra.workers import Worker

from cluster import PASSWORD
from support import wait_until

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
IS_REQUIRED = bool(os.environ.get("REQUIRE_POSTGRES"))
SESSION_STATE = """
    SELECT name || '=' || setting FROM pg_settings WHERE source = 'session' AND name != 'application_name'
    UNION ALL SELECT statement FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
"""


@pytest.fixture
def pooler(cluster):
    """Starts one before a new database, and gives its URL."""
    if not PGBOUNCER:
        (pytest.fail if IS_REQUIRED else pytest.skip)("pgbouncer is not installed")

    def start(mode, size, round_robin=0):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        folder.chmod(0o755)
        (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            f"pool_mode = {mode}\ndefault_pool_size = {size}\nserver_round_robin = {round_robin}\n"
        )
        user = ["--user=nobody"] if os.geteuid() == 0 else []
        process = stack.enter_context(subprocess.Popen([PGBOUNCER, "--quiet", *user, folder / "ini"]))
        stack.callback(process.kill)
        wait_until(lambda: is_listening(port))
        return cluster.new_database().replace(f":{cluster.port}/", f":{port}/")

    with contextlib.ExitStack() as stack:
        yield start


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def state_of_each_session(url, size):
    """As other programs find them. Each holds its transaction open, so that the next gets another."""
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(psycopg.connect(url)) for _ in range(size)]
        return [[row for (row,) in other.execute(SESSION_STATE)] for other in others]


@pytest.mark.parametrize(("size", "round_robin"), [(1, 0), (2, 1), (3, 0)])
def test_in_transaction_mode_work_is_done_and_nothing_passes_to_other_programs(pooler, size, round_robin):
    url = pooler("transaction", size, round_robin)
    before = state_of_each_session(url, size)
    with Orchestra.open(url, durability="normal") as orchestra, orchestra.database.watch():
        queue, database, done = orchestra.queue("q"), orchestra.database, []
        for number in range(20):
            queue.enqueue(str(number))
        Worker(queue, lambda task: done.append(task.payload), count=3).run()
        assert sorted(map(int, done)) == list(range(20)) and queue.counts().done == 20
        setting = select(func.current_setting("synchronous_commit"))
        for run in (database.read, database.write, database.write_eagerly):
            assert run(lambda tx: tx.value(setting)) == "off"
        wait_until(lambda: not database.engine._listener._thread.is_alive())
        assert state_of_each_session(url, size) == before


def test_in_session_mode_waiters_are_woken_and_statements_stay_prepared(pooler):
    with (
        Orchestra.open(pooler("session", 5)) as orchestra,
        orchestra.database.watch(graph.topic("q")) as watch,
    ):
        wait_until(watch.wait)  # It has begun to listen.
        orchestra.queue("q").enqueue("")
        wait_until(watch.wait)
        orchestra.queue("q").claim("w")[0].ack()
        prepared = select(func.count()).select_from(table("pg_prepared_statements"))
        assert orchestra.database.read(lambda tx: tx.value(prepared))
