"""Putting tasks' changes on another commit, one commit each. Following a base and landing both do that."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestra.errors import NotFound, listing
from orchestra.queue.branches import Placed
from orchestra.queue.finished import Repair
from orchestra.queue.task import Task
from orchestra.workers.git import merging
from orchestra.workers.git.command import Git, lines, printable
from orchestra.workers.git.config import with_identity
from orchestra.workers.integrate import messages
from orchestra.workers.integrate.choice import children_of, reach

log = logging.getLogger("orchestra.landing")

_PROGRESS_SECONDS = 1.5
# By a commit and the one that it was put on, what it became.
Made = dict[tuple[str, str], str]


@dataclass(frozen=True)
class Change:
    """The difference between two commits."""

    # More than one where a task resolved a conflict between its dependencies, which cannot land apart.
    tasks: tuple[Task, ...]
    parent: str
    commit: str
    # It is one commit with its final message already.
    is_composed: bool

    @property
    def task(self) -> Task:
        return self.tasks[-1]

    def message(self, git: Git) -> str:
        if self.is_composed:
            return git.message(self.commit)
        composed = [
            messages.compose(task, messages.own(git, _start(task), task.commit or ""), task.result)
            for task in self.tasks
        ]
        return messages.squashed(composed[-1].partition("\n")[0], composed)


@dataclass
class Replayed:
    tip: str
    # Each as it is now, oldest first.
    applied: list[Change] = field(default_factory=list)
    # Those that change nothing there.
    empty: list[Change] = field(default_factory=list)
    # Each with its paths. Their descendants were not tried.
    conflicts: list[tuple[Change, list[str]]] = field(default_factory=list)

    @property
    def repairs(self) -> list[tuple[Task, Repair]]:
        """The tasks that conflict, each with what its agent is told."""
        return [
            (task, Repair(conflict_reason(paths), paths))
            for change, paths in self.conflicts
            for task in change.tasks
        ]


def conflict_reason(paths: list[str]) -> str:
    return f"Its work conflicts with the goal's branch in {listing(paths, 50)}."


def changes_of(git: Git, tasks: Sequence[Task], placed: Sequence[Placed]) -> list[Change]:
    """Those of some done tasks, which have their history: in the order of the branch, and else by age."""
    by_seq = {task.seq: task for task in tasks if task.commit}
    present = git.sizes([one.commit for one in placed])
    on_branch: dict[tuple[str, str], list[Task]] = {}
    for one in placed:
        if one.task_seq in by_seq:
            task = by_seq.pop(one.task_seq)
            # Once it has landed, retention may have let a replayed commit go.
            key = (one.parent, one.commit) if one.commit in present else (_start(task), task.commit or "")
            on_branch.setdefault(key, []).append(task)
    changes = [Change(tuple(group), *key, is_composed=True) for key, group in on_branch.items()]
    apart = [Change((task,), _start(task), task.commit or "", False) for _, task in sorted(by_seq.items())]
    return changes + _joined_where_resolved(git, apart)


def _start(task: Task) -> str:
    return task.history[-1].start_commit or f"{task.commit}^"


def _joined_where_resolved(git: Git, changes: list[Change]) -> list[Change]:
    """A task that began on conflict markers becomes one change with all that it builds on."""
    commits = {change.commit for change in changes}
    for change in [one for one in reversed(changes) if one.task.depends_on and one.parent not in commits]:
        base = change.task.spec and change.task.spec.base
        if not (base and change in changes and git.commit_id(base) and git.commit_id(change.commit)):
            continue
        if merging.conflicts_kept(git, change.parent, [base]):
            inside = set(git.run("rev-list", change.commit, f"^{base}").split())
            group = [one for one in changes if one.commit in inside]
            tasks = tuple(task for one in group for task in one.tasks)
            joined = Change(tasks, group[0].parent, change.commit, False)
            changes = [
                joined if one is group[0] else one for one in changes if one is group[0] or one not in group
            ]
    return changes


def replay(
    git: Git,
    changes: Sequence[Change],
    onto: str,
    graph: Iterable[Task],
    keep_additions: bool,
    made: Made | None = None,
) -> Replayed:
    """It goes on past a conflict, so that all of them are found. `graph` has every task of the goal.

    `made` carries the commits of one try over to the next.
    """
    _require(git, changes)
    made = {} if made is None else made
    done, children = Replayed(onto), children_of(graph)
    committer, tree = with_identity(git), git.tree_id(onto)
    waiting: set[str] = set()
    git.preload([change.commit for change in changes])
    for change in counted(changes, "replaying"):
        if change.task.id in waiting:
            continue
        is_in_place = change.parent == done.tip and change.is_composed
        if commit := change.commit if is_in_place else made.get((change.commit, done.tip)):
            done.applied.append(Change(change.tasks, done.tip, commit, is_composed=True))
            done.tip, tree = commit, ""
            continue
        merged = merging.apply_change(git, change.parent, change.commit, done.tip, keep_additions)
        if merged.conflicts:
            done.conflicts.append((change, list(map(printable, merged.conflicts))))
            waiting |= reach([task.id for task in change.tasks], children.__getitem__)
        elif merged.tree == (tree or git.tree_id(done.tip)):
            done.empty.append(change)
        else:
            commit = committer.commit_tree(merged.tree, [done.tip], change.message(git))
            made[change.commit, done.tip] = commit
            done.applied.append(Change(change.tasks, done.tip, commit, is_composed=True))
            done.tip, tree = commit, merged.tree
    return done


def counted(changes: Sequence[Change], doing: str) -> Iterator[Change]:
    """Each in turn. If that takes a while, it says how far it has come."""
    last_said = time.monotonic()
    for number, change in enumerate(changes, 1):
        if time.monotonic() - last_said > _PROGRESS_SECONDS:
            log.info("%s %d of %d commits", doing, number, len(changes))
            last_said = time.monotonic()
        yield change


def _require(git: Git, changes: Sequence[Change]) -> None:
    present = git.sizes([change.commit for change in changes])
    if absent := [change.task.name for change in changes if change.commit not in present]:
        raise NotFound(
            f"The commits of {listing(absent)} are not in {git.directory}. If their workers had --remote, "
            "run: git fetch REMOTE 'refs/orchestra/*:refs/orchestra/*'"
        )


def landed(git: Git, changes: Sequence[Change], target: str, since: str | None) -> set[str]:
    """The ids of the tasks whose work the target has taken, also if it was reworded, rebased or squashed.

    Only its commits after `since` are looked at. Work that a later commit reverted has landed all the same.
    """
    present = git.sizes([change.commit for change in changes])
    parents = [change.parent for change in changes if change.commit in present]
    if not (since and git.commit_id(since)):
        since = git.line("merge-base", "--octopus", *parents[:1000], ok=(0, 1)) if parents else None
    listed = git.run(
        "rev-list", "--no-commit-header", "--format=%H%n%B%x00", target, *[f"^{since}"] * bool(since), "--"
    )
    commits = dict(entry.strip().partition("\n")[::2] for entry in listed.split("\0")[:-1])
    found = {task_id for message in commits.values() for task_id in messages.task_ids(message)}
    found |= {
        task.id
        for change in changes
        for task in change.tasks
        if {change.commit, task.commit} & commits.keys()
    }
    rest = [change for change in changes if change.task.id not in found and change.commit in present]
    unnamed = [commit for commit, message in commits.items() if not messages.task_ids(message)]
    if rest and unnamed:
        found |= {task.id for change in _same_change(git, rest, changes, unnamed) for task in change.tasks}
    return found & {task.id for change in changes for task in change.tasks}


def _same_change(
    git: Git, rest: Sequence[Change], changes: Sequence[Change], commits: list[str]
) -> list[Change]:
    """Those of the rest that one of the commits makes, by itself or with more."""
    ours = _paths(git, {change.commit: change.parent for change in rest})
    theirs = _paths(git, dict.fromkeys(commits, ""))
    by_commit = {change.commit: change for change in changes}
    found: dict[str, Change] = {}
    for change in reversed(rest):
        chain = [change]
        while chain[-1].parent in by_commit and len(chain) <= len(changes):
            chain.append(by_commit[chain[-1].parent])
        own = ours.get(change.commit)
        # All of its paths, or every task that edits the changelog would be tried on every commit that does.
        for commit in (one for one, paths in theirs.items() if own and own <= paths):
            if change.commit in found:
                break
            # Alone, a change is hidden by a later one to the same lines that was squashed with it.
            for part in (chain, chain[:1]) if chain[1:] else (chain,):
                has = partial(_has_change, git, part[-1].parent, change.commit)
                # Not if its parent has it too, as with a change that undoes one which has yet to land.
                if has(commit) and not ((parent := git.commit_id(f"{commit}^")) and has(parent)):
                    found |= {one.commit: one for one in part}
                    break
    return list(found.values())


def _has_change(git: Git, old: str, new: str, commit: str) -> bool:
    merged = merging.apply_change(git, old, new, commit)
    return not merged.conflicts and merged.tree == git.tree_id(commit)


def _paths(git: Git, commits: Mapping[str, str]) -> dict[str, set[str]]:
    """What each commit changes from the parent given, or else from its own."""
    asked = lines(f"{commit} {parent}".strip() for commit, parent in commits.items())
    records = iter(git.records("diff-tree", "--stdin", "-r", "-z", "--raw", "--root", stdin=asked))
    found: dict[str, set[str]] = {}
    paths: set[str] = set()
    for record in records:
        if record.startswith(":"):
            paths.add(next(records))
        else:
            paths = found.setdefault(record, set())
    return found
