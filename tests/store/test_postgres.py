import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra import Orchestra, OrchestraError, StoreError
from orchestra.queue import claiming, graph
from orchestra.workers.process.daemon import SERVER

from cluster import PASSWORD
from support import cli, cli_json, connect, processes_marked, wait_until

pytestmark = pytest.mark.cold_daemons


@pytest.fixture
def url(cluster, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_DB", url := cluster.new_database())
    return url


def test_leases_follow_the_databases_clock_and_not_the_machines(url, monkeypatch):
    with Orchestra.open() as orchestra:
        queue = orchestra.queue("q")
        queue.enqueue("x", lease=600)
        (claim,) = queue.claim("first")
        true_time = time.time
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: true_time() + 86400)
            assert queue.claim("a machine whose clock is a day ahead") == []
        claim.ack()


def test_the_library_its_listener_and_the_server_ride_out_a_restart(url, cluster):
    cli("server", "start")
    with Orchestra.open() as orchestra, orchestra.database.watch(graph.topic("q")) as watch:
        queue = orchestra.queue("q")
        queue.enqueue("before")
        pid = SERVER.pid(orchestra.home)
        cluster.stop()
        try:
            with pytest.raises(StoreError, match="Cannot use postgresql://"):
                queue.counts()
            assert cli_json("status", expect=1)["code"] == "store-unavailable"
        finally:
            cluster.start()
        assert queue.counts().queued == 1
        assert cli_json("status")["queues"][0]["counts"]["queued"] == 1
        assert SERVER.pid(orchestra.home) == pid

        def hears_a_ring():
            while watch.wait(0.05):
                pass
            queue.enqueue("after")
            return watch.wait()

        wait_until(hears_a_ring)


def test_an_ack_whose_commit_fails_is_an_error(url):
    with Orchestra.open() as orchestra:
        task = orchestra.queue("q").enqueue("")
        (claim,) = orchestra.queue("q").claim("w")
        with connect() as connection:
            connection.exec_driver_sql(
                "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'late'; END $$;"
                "CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON orchestra_tasks"
                " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()"
            )
        with pytest.raises(StoreError, match="late") as failed:
            claim.ack()
        assert (type(failed.value), orchestra.task(task).state) == (StoreError, "claimed")


def test_an_ack_releases_a_first_dependent_that_was_added_as_it_began(url):
    with Orchestra.open() as orchestra, ThreadPoolExecutor() as pool:
        queue = orchestra.queue("q")
        parent = queue.enqueue("parent")
        (claim,) = queue.claim("w")
        with connect() as connection:
            queue.enqueue("child", depends_on=[parent], connection=connection)
            acking = pool.submit(claim.ack)
            wait_until(lambda: connection.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted").all())
        acking.result()
        assert [one.task.payload for one in queue.claim("w")] == ["child"]


def test_a_claim_passes_over_a_task_that_another_transaction_holds(url):
    with Orchestra.open() as orchestra:
        queue = orchestra.queue("q")
        queue.enqueue("first"), queue.enqueue("second")
        holding, finish = threading.Event(), threading.Event()

        def claim_slowly(tx):
            claiming.claim(tx, "q", "slow")
            holding.set()
            finish.wait()

        slow = threading.Thread(target=orchestra.database.write, args=[claim_slowly])
        slow.start()
        try:
            holding.wait()
            assert [claim.task.payload for claim in queue.claim("quick", count=5)] == ["second"]
        finally:
            finish.set()
            slow.join()


@pytest.mark.parametrize(
    "pattern",
    [
        "postgresql://tester:{password}-wrong@127.0.0.1:{port}/postgres",
        "postgres://tester:{password}@127.0.0.1:{port}/missing",
        "postgresql://tester@127.0.0.1:{port}/missing?password={password}",
        "postgresql://tester:a@{password}@127.0.0.1:{port}/postgres",
        "postgresql://tester:{password}@127.0.0.1:{port}x/postgres",
        "postgresql://tester:{password}@127.0.0.1:{port}/postgres?nonsense=1",
    ],
)
def test_no_error_shows_the_password(cluster, pattern):
    with pytest.raises(OrchestraError) as failed:
        Orchestra.open(pattern.format(password=PASSWORD, port=cluster.port))
    assert PASSWORD not in str(failed.value)
    assert failed.value.__cause__ is None


def test_the_password_is_in_no_command_line_log_or_reply(url, home, tmp_path):
    task = cli("enqueue", "q", "x").stdout.strip()
    cli("spawn", "-q", "q", "--", "sh", "-c", "touch started; sleep 60")
    wait_until((tmp_path / "started").exists)
    shown = [" ".join(process.cmdline()) for process in processes_marked(tmp_path)]
    shown += [
        cli("--json", *command).stdout
        for command in (["show", task], ["call", "list_panes"], ["db", "upgrade"])
    ]
    cli("server", "stop", "--all")
    shown += [path.read_text(errors="replace") for path in home.path.rglob("*") if path.is_file()]
    assert [text for text in shown if PASSWORD in text] == []
