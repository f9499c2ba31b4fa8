"""Our refs in users' repositories. Unless asked, only those go whose work a branch of the user's contains."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import null, select, union, update

from orchestra.queue import graph, queries
from orchestra.queue.branches import placed
from orchestra.queue.goals import get as get_goal
from orchestra.queue.rows import to_spec
from orchestra.queue.task import State, Task
from orchestra.queue.worker_registry import this_host
from orchestra.retention import BATCH
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import branches
from orchestra.store.schema.queue import IS_CURRENT, IS_LIVE, attempts, goals, tasks
from orchestra.store.sql import among, text
from orchestra.workers.git import Repository
from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.durability import OUR_REFS
from orchestra.workers.integrate import replay
from orchestra.workers.integrate.goal_branch import TIP_REFS, local_base
from orchestra.workers.plans import BASE_REFS

_OUR_BRANCHES = ("worker/", "goal/")
_ID8 = "([0-9a-f]{8})"
# An attempt's work or candidate, a goal's merge for its pull request, a fetched commit, or a replayed branch.
_AGING = re.compile(rf"{OUR_REFS}(?:{_ID8}/[0-9]+/\w+|github/{_ID8}[0-9a-f]+|(?:fetched|tips)/[0-9a-f]+)")
_TIPS = select(branches.c.tip).where(branches.c.tip != branches.c.base)
_PLACES = union(
    select(attempts.c.checkout).where(attempts.c.host == text("machine"), attempts.c.checkout.is_not(None)),
    select(goals.c.directory).where(goals.c.host == text("machine"), goals.c.repository.is_not(None)),
)
_NEEDED = select(tasks.c.id).where(
    IS_LIVE | tasks.c.seq.in_(select(graph.ancestors(select(tasks.c.seq).where(IS_LIVE).correlate(None))))
)
_WITH_BASE = select(*tasks.c["id", "state", "updated_at", "spec"]).where(
    IS_CURRENT, tasks.c.spec.contains('"base": ')
)
_UNSAVE = (
    update(attempts)
    .where(among(attempts.c.task, "seqs"), among(attempts.c.saved_ref, "refs"))
    .values(saved_ref=null())
)


@dataclass(frozen=True, slots=True)
class _Ref:
    name: str
    commit: str
    committed_at: int
    # Of its task or its GitHub job. A commit that was fetched by its id has none.
    id8: str | None


def places(tx: Transaction) -> list[Path]:
    """Where tasks have run on this machine."""
    return [Path(place) for place in tx.values(_PLACES, machine=this_host())]


def drop(
    database: Database, repository: Repository, age: float, awaited: Collection[str], unlanded: bool
) -> Iterator[str]:
    git = repository.git
    found = [
        _Ref(name, commit, date, match[1] or match[2])
        for name, commit, date in _listed(git)
        if (match := _AGING.fullmatch(name))
    ]
    spared = {task_id[:8] for task_id in awaited}
    for start in range(0, len(found), BATCH):
        old = database.read(_aged, found[start : start + BATCH], age, spared, unlanded)
        if old and not unlanded:
            lacking, spent = _not_on_a_branch(git, old), _superseded(database, repository, old)
            old = [ref for ref in old if ref.commit not in lacking or ref in spent]
        if old:
            # The row first, so that no history names a ref which is gone.
            database.write(_unsave, [ref.name for ref in old])
            yield from _delete(git, old)
    yield from _drop_bases(database, git, age, spared, unlanded)


def _superseded(database: Database, repository: Repository, refs: list[_Ref]) -> set[_Ref]:
    """Those of tasks that have landed as other commits, and goals' branches as they were before a replay."""

    def read(tx: Transaction) -> dict[str | None, list[Task]]:
        by_goal = defaultdict(list)
        for task in filter(None, (queries.by_id8(tx, id8) for id8 in {ref.id8 for ref in refs if ref.id8})):
            if task.commit:
                by_goal[task.goal_id].append(queries.with_history(tx, task))
        return by_goal

    landed: set[str] = set()
    for goal_id, done in database.read(read).items():
        goal = database.read(get_goal, goal_id) if goal_id else None
        changes = replay.changes_of(repository.git, done, database.read(placed, goal_id or ""))
        own = repository.current_branch()
        is_users = own and not own.startswith(_OUR_BRANCHES)
        targets = {
            local_base(repository, goal) if goal else None,
            repository.ref("HEAD") if is_users else None,
        }
        for target in filter(None, targets):
            landed |= replay.landed(repository.git, changes, target, goal.base_commit if goal else None)
    id8s, tips = {task_id[:8] for task_id in landed}, set(database.read(lambda tx: tx.values(_TIPS)))
    return {
        ref
        for ref in refs
        if (ref.id8 in id8s and not ref.name.endswith("/saved"))
        or (ref.name.startswith(TIP_REFS) and ref.commit not in tips)
    }


def _drop_bases(database: Database, git: Git, age: float, spared: set[str], unlanded: bool) -> Iterator[str]:
    """After the tasks' own refs have aged, so that one which is left stands for work that has not landed."""
    listed = _listed(git)
    if not (bases := [_Ref(*one, None) for one in listed if one[0].startswith(BASE_REFS)]):
        return
    with_work = {match[1] for name, _, _ in listed if (match := _AGING.fullmatch(name))}
    old, unknown = database.read(_aged_bases, bases, age, spared | with_work, unlanded)
    lacking = _not_on_a_branch(git, unknown) if unknown and not unlanded else set()
    old += [ref for ref in unknown if ref.commit not in lacking]
    if old:
        yield from _delete(git, old)


def _aged_bases(
    tx: Transaction, bases: list[_Ref], age: float, spared: set[str], unlanded: bool
) -> tuple[list[_Ref], list[_Ref]]:
    """Those that their tasks are done with, and the old ones that no task of this database names."""
    spared = spared | {task_id[:8] for task_id in tx.values(_NEEDED)}
    cutoff = tx.now() / 1000 - age
    named, needed = set(), set()
    for task_id, state, updated_at, spec in tx.rows(_WITH_BASE):
        named.add(base := to_spec(spec).base)
        if task_id[:8] in spared or updated_at / 1000 >= cutoff or not (unlanded or state == State.DONE):
            needed.add(base)
    return (
        [ref for ref in bases if ref.commit in named and ref.commit not in needed],
        [ref for ref in bases if ref.commit not in named and ref.committed_at < cutoff],
    )


def _listed(git: Git) -> list[tuple[str, str, int]]:
    """Each ref's name, commit and date."""
    listed = git.run("for-each-ref", "--format=%(refname) %(objectname) %(committerdate:unix)", OUR_REFS)
    rows = (line.split(" ") for line in listed.split("\n")[:-1])
    return [(name, commit, int(date or 0)) for name, commit, date in rows]


def _aged(tx: Transaction, refs: list[_Ref], age: float, spared: set[str], unlanded: bool) -> list[_Ref]:
    """A failed task may be retried from its saved work, so it keeps its refs unless the user asks."""
    spared = spared | {task_id[:8] for task_id in tx.values(_NEEDED)}
    cutoff = tx.now() / 1000 - age
    needed_tips = set(tx.values(_TIPS.where(branches.c.goal.in_(select(tasks.c.goal).where(IS_LIVE)))))

    def has_aged(ref: _Ref) -> bool:
        if ref.commit in needed_tips:
            return False
        task = queries.by_id8(tx, ref.id8) if ref.id8 else None
        if task is None:
            return ref.committed_at < cutoff
        return task.updated_at < cutoff and (unlanded or task.state == State.DONE)

    return [ref for ref in refs if ref.id8 not in spared and has_aged(ref)]


def _not_on_a_branch(git: Git, refs: list[_Ref]) -> set[str]:
    """The branches under worker/ and goal/ are ours, and say nothing about what the user has taken."""
    heads = git.run("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/").split("\n")[:-1]
    theirs = [
        f"^{line.split(' ')[1]}"
        for line in heads
        if not line.removeprefix("refs/heads/").startswith(_OUR_BRANCHES)
    ]
    revisions = lines([*(ref.commit for ref in refs), *theirs])
    return set(
        git.with_variables(GIT_NO_REPLACE_OBJECTS="1").run("rev-list", "--stdin", stdin=revisions).split()
    )


def _unsave(tx: Transaction, names: list[str]) -> None:
    seqs = [task.seq for name in names if (task := queries.by_id8(tx, name.split("/")[2]))]
    tx.run(_UNSAVE, seqs=seqs, refs=names)


def _delete(git: Git, refs: list[_Ref]) -> list[str]:
    orders = lines(f"delete {ref.name} {ref.commit}" for ref in refs)
    git.run("update-ref", "--no-deref", "--stdin", stdin=orders)
    return [ref.name for ref in refs]
