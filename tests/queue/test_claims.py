"""Order, delays, leases, the fence, and how a claim ends."""

import pytest

from orchestra import Counts, InvalidInput, NewTask, Orchestra, StaleLease
from orchestra.queue import leases


def payloads(claims):
    return [claim.task.payload for claim in claims]


def assert_stale(orchestra, claim):
    before = orchestra.queue("build").tasks(), orchestra.events()
    for settle in (claim.ack, claim.nack, claim.release, lambda: claim.extend(5)):
        with pytest.raises(StaleLease):
            settle()
    assert (orchestra.queue("build").tasks(), orchestra.events()) == before


def test_order_is_priority_then_time_of_availability_then_age(queue, clock):
    queue.enqueue("low", priority=-1)
    queue.enqueue("later", delay=1)
    queue.enqueue_many([NewTask("first"), NewTask("second"), NewTask("high", priority=7)])
    queue.enqueue("highest", priority=9, delay=2)
    clock.advance(2)
    assert payloads(queue.claim("w")) == ["highest"]
    assert payloads(queue.claim("w", count=3)) == ["high", "first", "second"]
    assert payloads(queue.claim("w", count=100)) == ["later", "low"]
    assert queue.claim("w") == []


def test_a_delay_ends_on_the_millisecond_and_queues_do_not_mix(queue, clock, orchestra):
    task = queue.enqueue(delay=10)
    assert (task.waiting, task.available_at) == ("delay", clock.now + 10)
    clock.advance(9.999)
    assert queue.claim("w") == []
    clock.advance(0.001)
    assert orchestra.task(task).waiting is None
    assert orchestra.queue("Build").claim("w") == []
    assert queue.claim("w")[0].task.id == task.id


def test_only_the_claim_shows_its_token(queue, clock, orchestra):
    queue.enqueue(lease=12, dedupe_key="k")
    [claim] = queue.claim("w")
    task = claim.task
    assert (task.state, task.claimed_by, task.attempts) == ("claimed", "w", 1)
    assert (task.fencing_token, task.visibility_deadline) == (claim.fencing_token, clock.now + 12)
    seen = [orchestra.task(task), *queue.tasks(), queue.enqueue(dedupe_key="k")]
    assert [one.fencing_token for one in seen] == [None] * 3


def test_an_expired_lease_is_taken_over_and_its_holder_fenced_out(queue, clock, orchestra):
    queue.enqueue()
    [first] = queue.claim("a", lease=5)
    clock.advance(4)
    assert first.extend(3) == clock.now + 3
    clock.advance(2.999)
    assert queue.claim("b") == []
    clock.advance(0.001)
    [second] = queue.claim("b")
    assert second.fencing_token > first.fencing_token
    assert_stale(orchestra, first)
    second.ack("b's")
    assert_stale(orchestra, first)
    done = orchestra.task(first.task)
    assert (done.result, done.attempts) == ("b's", 2)
    assert [(one.worker, one.outcome) for one in done.history] == [("a", "expired"), ("b", "done")]


def test_a_lease_that_nobody_took_over_still_holds(queue, clock):
    queue.enqueue_many([NewTask(), NewTask()])
    renewed, acked = queue.claim("w", count=2)
    clock.advance(3600)
    renewed.extend(30)
    assert acked.ack() == "done"
    assert queue.claim("other") == []


def test_a_swept_lease_is_stale_even_before_the_next_claim(queue, clock, orchestra):
    queue.enqueue()
    [claim] = queue.claim("w")
    queue.enqueue("urgent", priority=1)
    clock.advance(30)
    assert payloads(queue.claim("other")) == ["urgent"]
    assert_stale(orchestra, claim)


def test_tokens_and_ids_never_come_back_after_a_purge_and_a_reopen(queue, clock, orchestra):
    queue.enqueue_many([NewTask()] * 20)
    old = queue.claim("w", count=20)
    queue.ack_many(old)
    assert queue.purge() == 20
    with Orchestra.open(clock=clock) as reopened:
        reopened.queue("build").enqueue_many([NewTask()] * 20)
        new = reopened.queue("build").claim("w", count=20)
    assert min(one.fencing_token for one in new) > max(one.fencing_token for one in old)
    for name in (lambda c: c.fencing_token, lambda c: c.task.seq, lambda c: c.task.id8):
        assert len(set(map(name, old + new))) == 40
    assert_stale(orchestra, old[0])
    assert_stale(orchestra, old[-1])


def test_a_repeated_ack_keeps_the_first_result_and_counts_once(queue, orchestra):
    parents = queue.enqueue_many([NewTask(), NewTask()])
    child = queue.enqueue(depends_on=parents)
    [claim] = queue.claim("w")
    claim.ack("first")
    logged = orchestra.events()
    assert claim.ack("second") == "done"
    queue.ack_many([claim, claim], "third")
    assert orchestra.task(claim.task).result == "first"
    assert orchestra.task(child).waiting == "dependencies"
    assert orchestra.events() == logged
    with pytest.raises(StaleLease, match="is now done"):
        claim.nack()


def test_backoff_doubles_up_to_a_minute_and_the_last_failure_is_death(queue, clock, orchestra):
    queue.enqueue_many([NewTask(max_attempts=9)] * 6)
    for longest in (1, 2, 4, 8, 16, 32, 60, 60):
        assert [claim.nack("no") for claim in queue.claim("w", count=6)] == ["queued"] * 6
        delays = [round(task.available_at - clock.now, 3) for task in queue.tasks()]
        assert all(0.75 * longest <= delay <= longest for delay in delays)
        assert len(set(delays)) > 1
        assert queue.claim("w") == []
        clock.advance(longest)
    claims = queue.claim("w", count=6)
    assert [claim.nack("the end") for claim in claims] == ["dead"] * 6
    assert_stale(orchestra, claims[0])
    clock.advance(3600)
    assert queue.claim("w") == []
    assert {(task.attempts, task.error) for task in queue.tasks("dead")} == {(9, "the end")}


def test_a_nack_may_set_its_delay_or_be_final(queue, clock, orchestra):
    task = queue.enqueue("retried")
    queue.enqueue("waiting")
    clock.advance(1)
    queue.claim("w")[0].nack(delay=0)
    waiting, retried = queue.claim("w", count=2)
    assert payloads([waiting, retried]) == ["waiting", "retried"]
    retried.nack(delay=900)
    assert orchestra.task(task).available_at == clock.now + 900
    assert waiting.nack("hopeless", requeue=False) == "failed"
    assert queue.counts() == Counts(queued=1, failed=1)


def test_expiry_of_the_last_attempt_is_death(queue, clock, orchestra):
    task = queue.enqueue(max_attempts=1)
    queue.claim("w")
    clock.advance(30)
    assert queue.claim("w") == []
    dead = orchestra.task(task)
    assert dead.state == "dead" and "lease expired" in dead.error


def test_release_spends_no_attempt(queue, clock, orchestra):
    task = queue.enqueue(max_attempts=1)
    for _ in range(3):
        [claim] = queue.claim("w")
        assert claim.release(delay=5) == "queued"
        assert_stale(orchestra, claim)
        assert queue.claim("w") == []
        clock.advance(5)
    task = orchestra.task(task)
    assert (task.attempts, task.claimed_by) == (0, None)
    assert [(one.number, one.outcome) for one in task.history] == [(n, "released") for n in (1, 2, 3)]


def test_putting_back_has_a_ceiling_that_a_retry_renews(queue, orchestra):
    task = queue.enqueue(max_attempts=1)
    for _ in range(2):
        states = [orchestra.database.write(leases.defer, queue.claim("w")[0].lease, 0) for _ in range(21)]
        assert states == ["queued"] * 20 + ["failed"]
        orchestra.retry(task)


@pytest.mark.parametrize("count", [1, 2])
def test_ack_many_takes_claims_whose_own_handle_was_closed(queue, count):
    queue.enqueue_many([NewTask()] * count)
    with Orchestra.open() as other:
        claims = other.queue(queue.name).claim("w", count)
    queue.ack_many(claims)
    assert queue.counts().done == count


def test_ack_many_completes_the_live_claims_and_names_the_rest(queue, orchestra, tmp_path):
    queue.enqueue_many(NewTask(str(n)) for n in range(150))
    claims = queue.claim("w", count=100)
    assert payloads(claims) == [str(n) for n in range(100)]
    orchestra.cancel(claims[3].task)
    with pytest.raises(StaleLease) as stale:
        queue.ack_many(claims, "ok")
    assert stale.value.task_ids == (claims[3].task.id,)
    assert (queue.counts().done, queue.counts().queued) == (99, 50)
    queue.ack_many([])
    with Orchestra.open(tmp_path / "other.db") as other, pytest.raises(InvalidInput, match="same database"):
        other.queue("build").ack_many(claims)
