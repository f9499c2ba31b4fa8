"""Crashes, lost answers and rivals: each must end with one task, one pull request and one comment."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.integrations.github import outbox
from orchestra.integrations.github.client.transport import Transport
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.publish import review
from orchestra.store.database import Database

from .world import said


class Crash(BaseException):
    pass


class Fuse:
    """Kills the sync just after a chosen effect. As after SIGKILL, no clean-up reaches the database."""

    def __init__(self, monkeypatch):
        self.is_due = lambda effect: False
        self.is_dead = False
        self.crashes = []
        self._wrap(monkeypatch, Database, "write", lambda _, work, *args, **more: work.__name__)
        self._wrap(monkeypatch, Transport, "write", lambda _, route, *args: route.name)
        self._wrap(monkeypatch, Clone, "push", lambda *args: "push")
        self._wrap(monkeypatch, review, "_run", lambda *args: "judge")

    def _wrap(self, monkeypatch, owner, name, effect_of):
        real = getattr(owner, name)

        def wrapped(*args, **more):
            if self.is_dead:
                raise Crash
            result = real(*args, **more)
            if self.is_due(effect := effect_of(*args, **more)):
                self.is_dead = True
                self.crashes.append(effect)
                raise Crash
            return result

        monkeypatch.setattr(owner, name, wrapped)

    def survives(self, world, step):
        try:
            step()
        except Crash:
            self.is_dead = False
            world.fake.clock.advance(3600)
            return False
        return True


def assert_once(world, issue):
    [task], [pull] = world.tasks, world.hub.pulls
    assert world.branches == [f"issue-1-{task.id8}"] and world.hub.tip(pull.head) == task.commit
    assert pull.url in said(issue) and issue.labels == ["agent-ready", "hp:done"]
    assert world.sync() == []


def journey(world):
    return [world.ingest, world.sync, world.finish, world.ingest, world.sync]


@pytest.mark.parametrize(
    "effect",
    [
        "store",
        "ADD_LABELS",
        "ADD_COMMENT",
        "ack",
        "judge",
        "push",
        "OPEN_PULL",
        "REMOVE_LABEL",
        "EDIT_COMMENT",
    ],
)
def test_a_crash_after_one_step(world, monkeypatch, effect):
    """`store` queues the task, and `ack` ends the agent's run."""
    issue, fuse = world.hub.open_issue(), Fuse(monkeypatch)
    fuse.is_due = lambda happened: happened == effect and not fuse.crashes
    for step in journey(world):
        if not fuse.survives(world, step) and step != world.finish:
            step()
    assert fuse.crashes == [effect]
    assert_once(world, issue)
    assert len(world.fake.writes) == 6


def test_a_crash_after_every_write_there_is(engine, world, monkeypatch):
    """Each pass dies at the first write of a kind that it has not died at yet, here or on GitHub."""
    issue, fuse = world.hub.open_issue(), Fuse(monkeypatch)
    died_at, real = set(), Database.write
    last = []

    def write(database, work, *args, **more):
        # The step that an entry is for, and whether it is the intent or the result.
        last[:] = [(args[0].partition(":")[0], bool(args[1].result)) if work.__name__ == "_store" else None]
        if work.__name__ == "change":
            last[:] = [tuple(args[2])]
        return real(database, work, *args, **more)

    def is_due(effect):
        point = (stage, effect, *last)
        return point not in died_at and not died_at.add(point)

    monkeypatch.setattr(Database, "write", write)
    for stage, step in enumerate(journey(world)):  # noqa: B007
        fuse.is_due = (lambda _: False) if step == world.finish else is_due
        while not fuse.survives(world, step):
            pass
    fuse.is_due = lambda _: False
    assert {"store", "_store", "_take", "change", "judge", "push", "OPEN_PULL", "ADD_COMMENT"} <= set(
        fuse.crashes
    )
    assert_once(world, issue)
    assert len(world.fake.writes) == 6


@pytest.mark.parametrize("status", [502, 0])
def test_a_write_that_took_effect_is_not_sent_again(world, status):
    issue = world.hub.open_issue()
    for pattern in ("POST .*/labels", "POST .*/comments", "POST .*/pulls", "PATCH", "DELETE"):
        world.fake.fail(pattern, status, after=True)
    world.ingest()
    world.sync(failing=True)
    world.sync()
    world.finish()
    assert world.sync(failing=True) == ["push", "error", "label", "error", "error"]
    world.sync()
    assert not any(fault.times for fault in world.fake.faults)
    assert sum(line.startswith("POST") and "labels" not in line for line in world.fake.writes) == 2
    assert_once(world, issue)


def test_rival_ingests_and_syncs(engine, world):
    issue = world.hub.open_issue()
    # Both ingests have decided to queue it before either does.
    both = threading.Barrier(2)
    world.fake.fail("graphql", None, times=2, then=lambda: both.wait(60))
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: world.ingest()["#1"], range(2))) == ["already-queued", "queue"]
    world.finish()
    rival = []
    world.fake.fail("POST .*/pulls", None, then=lambda: rival.extend(world.notes("github_sync")))
    world.sync()
    assert "Another sync" in rival[0]["detail"]
    assert_once(world, issue)


@pytest.mark.parametrize("frozen_at", ["POST .*/pulls", "POST .*/comments", "GET .*/issues/1/comments"])
def test_a_syncer_that_froze_past_its_lease(world, clock, frozen_at):
    """A request of its own that is already on its way lands after all of the rival's."""
    issue, _ = world.finished_issue()

    def rival():
        clock.advance(outbox.LEASE_SECONDS + 1)
        world.sync()

    world.fake.fail(frozen_at, None, then=rival, after=frozen_at.startswith("GET"))
    assert world.sync()[-1] == "wait"
    assert world.sync() == (["delete"] if frozen_at == "POST .*/comments" else [])
    assert_once(world, issue)
