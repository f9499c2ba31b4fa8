"""Draining a PostgreSQL queue from one process, on a cluster of our own with every commit synced."""

import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from benchmarks import ours
from benchmarks.measure import PAYLOAD, Skipped, medians, require_modules, timed
from benchmarks.table import Row, compared

SINGLY, IN_BATCHES = 1_500, 10_000


def rows() -> Iterator[Row]:
    require_modules("psycopg", "pgqueuer", "asyncpg", "uvloop", "procrastinate")
    from tests.cluster import BINARIES, Cluster

    if BINARIES is None:
        raise Skipped("no PostgreSQL server; set POSTGRES_BIN")
    with Cluster.start_new("-c fsync=on") as cluster:
        on_new = partial(partial, _on_new_database, cluster.url("postgres"))
        [one], [pgqueuer], [procrastinate], [batched], [pgqueuer_batched] = medians(
            on_new(_orchestra, SINGLY, 1),
            on_new(_pgqueuer, SINGLY, 1),
            on_new(_procrastinate, SINGLY),
            on_new(_orchestra, IN_BATCHES, 100),
            on_new(_pgqueuer, IN_BATCHES, 100),
        )
    yield compared("PostgreSQL, one at a time", "/s", one, "pgqueuer", pgqueuer, at_least=1.5)
    yield compared("PostgreSQL, one at a time", "/s", one, "procrastinate", procrastinate, at_least=1.5)
    yield compared("PostgreSQL, batches of 100", "/s", batched, "pgqueuer", pgqueuer_batched, at_least=1.25)


def _on_new_database(server: str, trial: Callable[..., float], *arguments: int) -> float:
    import psycopg

    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("CREATE DATABASE bench")
        try:
            return trial(f"{server.rpartition('/')[0]}/bench", *arguments)
        finally:
            connection.execute("DROP DATABASE bench WITH (FORCE)")


def _orchestra(url: str, count: int, batch: int) -> float:
    return ours.drain(ours.filled(count, "full", url), batch)


def _pgqueuer(url: str, count: int, batch: int) -> float:
    """The two queries that its worker makes, on asyncpg and uvloop as it recommends."""
    import asyncpg
    import uvloop
    from pgqueuer import AsyncpgDriver, Queries
    from pgqueuer.ports.repository import EntrypointExecutionParameter

    async def drain() -> float:
        queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
        await queries.install()
        await queries.enqueue(["bench"] * count, [PAYLOAD.encode()] * count, [0] * count)
        entrypoints = {"bench": EntrypointExecutionParameter(concurrency_limit=0)}
        manager, done = uuid.uuid4(), 0
        with timed() as watch:
            while jobs := await queries.dequeue(batch, entrypoints, manager, None, timedelta(seconds=30)):
                await queries.log_jobs([(job, "successful", None) for job in jobs])
                done += len(jobs)
        assert done == count
        return count / watch.seconds

    return float(uvloop.run(drain()))


def _procrastinate(url: str, count: int) -> float:
    """The two queries that its worker makes."""
    import uvloop
    from procrastinate import App, PsycopgConnector
    from procrastinate.jobs import Status

    app = App(connector=PsycopgConnector(conninfo=url, min_size=1, max_size=1))
    task = app.task(name="bench")(lambda payload: None)

    async def drain() -> float:
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            await task.batch_defer_async(*[{"payload": PAYLOAD}] * count)
            worker, done = await app.job_manager.register_worker(), 0
            with timed() as watch:
                while job := await app.job_manager.fetch_job(None, worker):
                    await app.job_manager.finish_job(job, Status.SUCCEEDED, delete_job=False)
                    done += 1
        assert done == count
        return count / watch.seconds

    return float(uvloop.run(drain()))
