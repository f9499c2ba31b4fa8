"""Crashes, lost answers and rivals: each must end with one task, one pull request and one comment."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.integrations.github import jobs, outbox
from orchestra.integrations.github.client.transport import Transport
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.publish import assemble, merges, review
from orchestra.store.database import Database

from .world import replies, said
from support import git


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
        self._wrap(monkeypatch, review.Reviewer, "_run", lambda *args: "judge")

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


@pytest.mark.parametrize("effect", ["RETARGET", "add_new", "push", "ADD_COMMENT"])
def test_a_crash_while_a_stacked_pull_request_is_brought_up_to_date(world, monkeypatch, effect):
    first, second = world.draft({"a.txt": "a\n"}), world.draft({"a.txt": "b\n"}, "Depends on #1")
    before, fuse = world.hub.tip(second.head), Fuse(monkeypatch)
    world.hub.merge(first)
    pushes, writes = [], len(world.fake.writes)
    fuse.is_due = lambda happened: pushes.append(happened) or (happened == effect and not fuse.crashes)
    assert not fuse.survives(world, world.sync)
    world.sync()
    assert world.sync() == [] and pushes.count("push") == 1
    assert [line.split()[0] for line in world.fake.writes[writes:]] == ["PATCH", "POST"]
    assert git(world.bare, "rev-parse", f"{second.head}^@").split() == [before, first.merge_commit]
    assert second.base == "main" and world.hub.tip(second.head) in said(second)


@pytest.mark.parametrize("effect", ["push", "REPLY", "ADD_COMMENT"])
def test_a_crash_while_a_review_is_answered(world, monkeypatch, effect):
    world.configure(followUp={"enabled": True})
    pull = world.draft()
    world.hub.review(pull, "And a test.", on_a_line="Rename it.")
    world.ingest()
    commit, fuse = world.finish(), Fuse(monkeypatch)
    fuse.is_due = lambda happened: happened == effect and not fuse.crashes
    assert not fuse.survives(world, world.sync)
    world.sync()
    assert world.sync() == [] and "PR #2" not in world.ingest() and world.hub.tip(pull.head) == commit
    assert len(replies(pull)) == len(pull.line_comments) == 2 and commit in said(pull)


@pytest.mark.parametrize("kind", ["redo", "repair"])
def test_a_crash_after_pushing_a_commit_that_the_sync_made(world, monkeypatch, kind):
    pull = world.draft({"a.txt": "a\n"})
    if kind == "redo":
        world.push({"theirs.txt": "x"}, pull.head)
        world.call("redo_task", taskId=world.tasks[0].id, feedback="Not so.")
    else:
        world.push({"a.txt": "theirs\n"})
        world.sync()
    world.finish({"a.txt": "better\n"})
    before, fuse = world.hub.tip(pull.head), Fuse(monkeypatch)
    fuse.is_due = lambda happened: happened == "push"
    assert not fuse.survives(world, world.sync)
    assert "pushed" in world.sync() and world.sync() == [] and fuse.crashes == ["push"]
    assert git(world.bare, "rev-parse", f"{pull.head}^") == before
    assert world.file_on(pull.head, "a.txt") == "better"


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


def take_over(world, clock):
    clock.advance(3 * 3600)
    world.sync()


@pytest.mark.parametrize("on_a_line", [None, "Why a list?"])
def test_the_late_reply_of_a_sync_that_froze_is_deleted(world, clock, on_a_line):
    world.configure(followUp={"enabled": True}, pr={"review": False})
    pull = world.draft()
    world.hub.review(pull, "" if on_a_line else "Why?", on_a_line=on_a_line)
    world.ingest()
    world.finish({}, says="It is cheaper.")
    world.fake.fail("POST", None, then=lambda: take_over(world, clock))
    assert world.sync()[-1] == "wait" and len(replies(pull)) == 2
    assert world.sync() == ["delete"] and world.sync() == [] and len(replies(pull)) == 1


def test_a_sync_that_froze_in_a_check_stores_nothing(world, clock, monkeypatch):
    pull = world.draft({"a.txt": "a\n"})
    world.push({"theirs.txt": "x"}, pull.head)
    world.call("redo_task", taskId=world.tasks[0].id, feedback="Not so.")
    world.finish({"a.txt": "better\n"})

    def freeze(*_):
        monkeypatch.setattr(merges, "failure", lambda *_: None)
        take_over(world, clock)
        monkeypatch.setattr(assemble, "_as_published", lambda *_: world.commit(pull_head, {"late.txt": "x"}))

    pull_head = world.hub.tip(pull.head)
    monkeypatch.setattr(merges, "failure", freeze)
    assert world.sync() == ["wait"]
    [job] = world.orchestra.database.read(jobs.of_repo, f"{world.fake.url}#{world.hub.id}")
    assert job.pushed == world.hub.tip(pull.head) != pull_head


@pytest.mark.parametrize(("effect", "was_open"), [("push", False), ("OPEN_PULL", False), ("push", True)])
def test_a_redo_after_a_crash_goes_on_top_of_what_was_pushed(world, monkeypatch, effect, was_open):
    if was_open:
        world.draft({"zero.txt": "x"})
        world.call("redo_task", taskId=world.tasks[-1].id, feedback="Not so.")
        world.finish({"one.txt": "x"})
    else:
        world.finished_issue({"one.txt": "x"})
    fuse = Fuse(monkeypatch)
    fuse.is_due = lambda happened: happened == effect and not fuse.crashes
    assert not fuse.survives(world, world.sync)
    before = world.hub.tip(f"hp/{world.branches[0]}")
    world.call("redo_task", taskId=world.tasks[-1].id, feedback="Nor so.")
    world.finish({"two.txt": "x"})
    world.sync()
    [pull] = world.hub.pulls
    assert git(world.bare, "diff", "--name-only", "main", pull.head) == "two.txt"
    assert git(world.bare, "rev-parse", f"{pull.head}^@") == before and world.sync() == []
    assert pull.url in said(world.hub.issues[1]) and "1 file(s)" in pull.body
