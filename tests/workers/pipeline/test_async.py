import asyncio
import inspect
import threading

import anyio
import pytest

from orchestra import AsyncClaim, AsyncOrchestra, AsyncQueue, Claim, NewTask, Orchestra, Queue, StaleLease

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("sync", "twin"), [(Orchestra, AsyncOrchestra), (Queue, AsyncQueue), (Claim, AsyncClaim)]
)
def test_every_method_has_a_twin(sync, twin):
    methods = {name for name, _ in inspect.getmembers(sync, inspect.isroutine) if name[0] != "_"}
    assert methods <= set(dir(twin))


async def test_a_task_from_enqueue_to_ack(engine):
    async with AsyncOrchestra.open() as orchestra:
        queue = orchestra.queue("q")
        first = await queue.enqueue("a", priority=1)
        await queue.enqueue_many([NewTask("b", depends_on=[first])])
        (claim,) = await queue.claim("w")
        await claim.extend(60)
        await claim.ack("fine")
        with pytest.raises(StaleLease):
            await claim.nack()
        await queue.ack_many(await queue.claim("w", wait=30))
        assert (await orchestra.task(first.id)).result == "fine"
        assert (await queue.counts()).done == 2


async def test_waiting_claims_do_not_keep_out_an_enqueue():
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    orchestra = await AsyncOrchestra.open()
    queue = orchestra.queue("q")
    waiting = [asyncio.create_task(queue.claim("w", wait=3600)) for _ in range(3)]
    await anyio.wait_all_tasks_blocked()
    await queue.enqueue("a")
    done, idle = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
    assert [claim.task.payload for claim in done.pop().result()] == ["a"]
    for one in idle:
        one.cancel()
    await asyncio.wait(idle)
    await queue.enqueue("b")
    assert (await queue.counts()).queued == 1
    await orchestra.close()


@pytest.mark.parametrize("by", ["asyncio", "anyio"])
async def test_a_claim_cancelled_as_it_takes_a_task_gives_it_back(engine, monkeypatch, by):
    taken, cancelled, real = threading.Event(), threading.Event(), Queue.claim

    def claim_and_linger(*args, **options):
        claims = real(*args, **options)
        taken.set()
        cancelled.wait(60)
        return claims

    monkeypatch.setattr(Queue, "claim", claim_and_linger)
    async with AsyncOrchestra.open() as orchestra:
        queue, scope = orchestra.queue("q"), anyio.CancelScope()

        async def claim():
            with scope:
                await queue.claim("w", wait=60)

        claiming = asyncio.create_task(claim())
        task = await queue.enqueue("a")
        await anyio.to_thread.run_sync(taken.wait)
        (claiming if by == "asyncio" else scope).cancel()
        await anyio.wait_all_tasks_blocked()
        cancelled.set()
        await asyncio.wait([claiming])
        task = await orchestra.task(task)
        assert (task.state, task.attempts, task.claims) == ("queued", 0, 1)
