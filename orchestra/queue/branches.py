"""A goal's branch: its tip, and the commit that each task has on it. Git's branch follows these rows."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from sqlalchemy import delete, func, null, select, update

from orchestra import events
from orchestra.queue import holds
from orchestra.queue.goals import Goal
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import branch_commits, branches, finished_work
from orchestra.store.schema.queue import IS_HELD, state_is, tasks
from orchestra.store.sql import among, constant, text


@dataclass(frozen=True, slots=True)
class Branch:
    goal_id: str
    base: str
    tip: str
    # False for a goal whose tasks are kept apart. Its tip then means nothing.
    integrates: bool
    version: int = 0
    is_stale: bool = False
    sandboxed: bool = False
    accept_red: bool = False
    land_when_done: bool = False
    checked_base: str | None = None
    base_failure: str | None = None
    landing_tried: str | None = None
    landing_error: str | None = None


@dataclass(frozen=True, slots=True)
class Placed:
    """A task's change, as the commit that it has on the branch."""

    task_seq: int
    parent: str
    commit: str


_GET = select(branches).where(branches.c.goal == text("goal_id"))
_OF_GOAL = branch_commits.c.goal == text("goal_id")
_PLACED = (
    select(*branch_commits.c["task", "parent", "commit_id"])
    .where(_OF_GOAL)
    .order_by(branch_commits.c.position)
)
_LAST_POSITION = select(func.max(branch_commits.c.position)).where(_OF_GOAL)
_HAS_COMMIT = select(branch_commits.c.task).where(_OF_GOAL, branch_commits.c.commit_id == text("wanted"))
_UNPLACE = delete(branch_commits).where(among(branch_commits.c.task, "seqs")).returning(branch_commits.c.goal)
_FORGET_WORK = delete(finished_work).where(among(finished_work.c.task, "seqs"))
_GOALS_OF = select(tasks.c.goal).where(among(tasks.c.seq, "seqs"), tasks.c.goal.is_not(None)).distinct()


def topic(goal_id: str) -> str:
    """The topic notified when the branch or its merge queue changes."""
    return f"branch:{goal_id}"


def red_base(goal_id: str) -> str:
    """The cause for which tasks are set aside while the shared check fails on the base."""
    return f"{holds.BASE_FAILING}{goal_id}"


def lock(tx: Transaction, goal_id: str) -> None:
    tx.lock(topic(goal_id))


def get(tx: Transaction, goal_id: str) -> Branch | None:
    return next(map(_to_branch, tx.rows(_GET, goal_id=goal_id)), None)


def require(tx: Transaction, goal_id: str) -> Branch:
    branch = get(tx, goal_id)
    assert branch, "A goal's branch is never deleted."
    return branch


def waiting_to_land(tx: Transaction) -> list[Branch]:
    return list(map(_to_branch, tx.rows(select(branches).where(branches.c.land_when_done == constant(1)))))


def with_red_base(tx: Transaction) -> list[Branch]:
    """Those of the goals in which some task waits for the base to be fixed."""
    waiting = select(tasks.c.goal).where(
        IS_HELD, state_is("queued"), tasks.c.hold == constant("base-failing")
    )
    return list(map(_to_branch, tx.rows(select(branches).where(branches.c.goal.in_(waiting)))))


def set_integrating(tx: Transaction, goal_id: str, integrates: bool) -> None:
    """The work that is done by now comes onto the branch with its next replay."""
    lock(tx, goal_id)
    if (branch := require(tx, goal_id)).integrates != integrates:
        _move(tx, branch, integrates=integrates, is_stale=True)


def accept_red(tx: Transaction, goal_id: str) -> None:
    lock(tx, goal_id)
    change(tx, goal_id, accept_red=True)
    holds.lift(tx, red_base(goal_id))


def forget_task_branches(tx: Transaction, seqs: Sequence[int]) -> None:
    """Those of tasks that have landed."""
    tx.run(update(tasks).where(among(tasks.c.seq, "seqs")).values(branch=null()), seqs=list(seqs))


def ensure(tx: Transaction, goal: Goal, integrates: bool = False) -> Branch | None:
    """The goal's branch, made now if it has none. A goal outside a repository has none."""
    if goal.base_commit is None:
        return None
    lock(tx, goal.id)
    if (branch := get(tx, goal.id)) is None:
        branch = Branch(goal.id, goal.base_commit, goal.base_commit, integrates)
        values = (int(value) if isinstance(value, bool) else value for value in astuple(branch))
        tx.insert(branches, dict(zip(branches.c.keys(), values, strict=True)))
    return branch


def change(tx: Transaction, goal_id: str, /, **values: str | int | None) -> None:
    stored = {name: int(value) if isinstance(value, bool) else value for name, value in values.items()}
    tx.run(update(branches).where(branches.c.goal == goal_id).values(stored))


def placed(tx: Transaction, goal_id: str) -> list[Placed]:
    """In the order of the branch. Those that have landed keep their place."""
    return [Placed(*row) for row in tx.rows(_PLACED, goal_id=goal_id)]


def holds_commit(tx: Transaction, branch: Branch, commit: str) -> bool:
    return commit in (branch.base, branch.tip) or bool(
        tx.value(_HAS_COMMIT, goal_id=branch.goal_id, wanted=commit)
    )


def advance(tx: Transaction, branch: Branch, new: Placed, sandboxed: bool) -> None:
    """Under the lock: put a task's commit on top."""
    _place(tx, branch.goal_id, [new], first=(tx.value(_LAST_POSITION, goal_id=branch.goal_id) or 0) + 1)
    _move(tx, branch, tip=new.commit, sandboxed=branch.sandboxed or sandboxed)


def replace(
    tx: Transaction, seen: Branch, base: str, tip: str, commits: Sequence[Placed], sandboxed: bool
) -> None:
    """Under the lock: put a replay in the place of the branch."""
    tx.run(delete(branch_commits).where(_OF_GOAL), goal_id=seen.goal_id)
    _place(tx, seen.goal_id, commits, first=1)
    _move(tx, seen, base=base, tip=tip, sandboxed=sandboxed, is_stale=False)
    events.log(tx, "replayed", goal=seen.goal_id, detail=f"{tip} on {base}")


def take_off(tx: Transaction, seqs: Iterable[int]) -> None:
    """Forget the work of tasks. Whoever next needs their goal's branch replays it without them."""
    seqs = list(seqs)
    # Before the tasks' rows are touched, which is the order in which an ack takes them.
    for goal_id in sorted(tx.values(_GOALS_OF, seqs=seqs)):
        lock(tx, goal_id)
    tx.run(_FORGET_WORK, seqs=seqs)
    for goal_id in set(tx.values(_UNPLACE, seqs=seqs)):
        mark_stale(tx, goal_id)


def mark_stale(tx: Transaction, goal_id: str) -> None:
    _move(tx, require(tx, goal_id), is_stale=True)


def note_base(tx: Transaction, goal_id: str, commit: str, failure: str | None, summary: str = "") -> None:
    """Record how the shared check went on the base. Only a change for the worse is announced."""
    lock(tx, goal_id)
    branch = require(tx, goal_id)
    change(tx, goal_id, checked_base=commit, base_failure=failure)
    if failure and not (branch.base_failure and branch.checked_base == commit):
        queue = tx.value(select(tasks.c.queue).where(tasks.c.goal == goal_id).limit(1))
        events.log(tx, "base-red", queue=queue, goal=goal_id, detail=summary)


def take_first_base_check(tx: Transaction, goal_id: str) -> bool:
    """True for the one caller that is to try the shared check on the base."""
    lock(tx, goal_id)
    branch = require(tx, goal_id)
    if branch.checked_base is None:
        change(tx, goal_id, checked_base=branch.base)
    return branch.checked_base is None


def _place(tx: Transaction, goal_id: str, commits: Sequence[Placed], first: int) -> None:
    rows = (
        {"task": one.task_seq, "goal": goal_id, "parent": one.parent, "commit_id": one.commit, "position": at}
        for at, one in enumerate(commits, first)
    )
    tx.insert(branch_commits, *rows)


def _move(tx: Transaction, branch: Branch, **values: str | bool) -> None:
    change(tx, branch.goal_id, version=branch.version + 1, **values)
    holds.lift(tx, red_base(branch.goal_id))
    tx.notify(topic(branch.goal_id))


def _to_branch(row: Sequence[object]) -> Branch:
    flags = ("integrates", "is_stale", "sandboxed", "accept_red", "land_when_done")
    values = (
        bool(value) if name in flags else value for name, value in zip(branches.c.keys(), row, strict=True)
    )
    return Branch(*values)  # type: ignore[arg-type]
