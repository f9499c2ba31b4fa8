"""A goal's branch in one clone: keeping it on top of its base, and showing it as a branch of git's."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import GitError, OrchestraError
from orchestra.locks import opened, wait_for_flock
from orchestra.org import confinement
from orchestra.queue import branches, finished, goals, queries
from orchestra.queue.branches import Branch, Placed
from orchestra.queue.goals import Goal
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.git import Repository, merging, remotes
from orchestra.workers.git.branches import FORBIDDEN, goal_branch_name, move_own_branch
from orchestra.workers.integrate import replay

log = logging.getLogger("orchestra.worker")

TIP_REFS = "refs/orchestra/tips/"
# Between tries. A remote that blinks should not cost a finished attempt.
PUSH_PAUSES = (1, 5)
_TURN_SECONDS = 20.0
MOST_REOPENINGS = 3


def share(repository: Repository, remote: str | None, commit: str, ref: str) -> None:
    """Make a commit safe under a ref, here and on the remote."""
    repository.keep(ref, commit)
    if remote:
        push(repository, remote, commit, ref)


def push(repository: Repository, remote: str, commit: str, ref: str) -> None:
    for pause in PUSH_PAUSES:
        try:
            return repository.push(remote, commit, ref)
        except GitError as error:
            log.warning("Will push %s again: %s", ref, error)
            time.sleep(pause)
    return repository.push(remote, commit, ref)


def may_reopen(repository: Repository, task: Task, base: str | None) -> bool:
    """For a task with its history. One that has been sent back this often on one base needs a person.

    Earlier bases do not count: what a new commit there breaks cannot come back by itself.
    """

    def is_on_base(start: str | None) -> bool:
        is_known = base and start and repository.has(base) and repository.has(start)
        return not is_known or repository.is_ancestor(base or "", start or "")

    starts = [one.start_commit for one in task.history if one.outcome == Outcome.DONE]
    return len(starts) <= MOST_REOPENINGS or sum(map(is_on_base, starts)) <= MOST_REOPENINGS


def local_base(repository: Repository, goal: Goal) -> str | None:
    """Where its base branch is now. None if the base is a tag or a commit, or if the branch is gone."""
    name = goal.base_branch or ""
    if FORBIDDEN.search(name):  # Such as `main~2`, which git would look up all the same.
        return None
    is_full = name.startswith(("refs/heads/", "refs/remotes/"))
    refs = [name] if is_full else [f"refs/heads/{name}", f"refs/remotes/{name}"] if name else []
    return next(filter(None, map(repository.ref, refs)), None)


@dataclass(frozen=True)
class GoalBranch:
    database: Database
    repository: Repository
    goal: Goal
    remote: str | None = None

    def follow(self) -> Branch:
        """The branch on the newest commit of its base, and without the tasks that were taken off it."""
        made: replay.Made = {}
        with contextlib.ExitStack() as stack:
            has_waited = False
            while True:
                branch = self.database.read(branches.require, self.goal.id)
                base = self._newest_base(branch)
                if base == branch.base and not branch.is_stale:
                    self.fetch(branch.tip)
                    return branch
                if not has_waited:
                    stack.enter_context(_turn_to_replay(self.repository))
                    has_waited = True
                elif self._replay(branch, base, made):
                    self.show()

    def fetch(self, commit: str) -> None:
        if self.repository.has(commit):
            if self.remote:
                self.repository.complete(self.remote, commit)
        elif self.remote:
            self.repository.fetch(self.remote, commit)
        else:
            raise GitError(
                f"The commit {commit[:12]} of the goal's branch is not in {self.repository.root}. "
                "Workers in different clones need --remote."
            )

    def start_of(self, head: str, tip: str) -> str:
        """What a task's own change is measured from: the tip, with any newer base that the task merged."""
        git = self.repository.git
        base = local_base(self.repository, self.goal)
        taken = base and git.line("merge-base", head, base, ok=(0, 1))
        if not taken or git.is_ancestor(taken, tip):
            return tip
        self.follow()
        return merging.merge(git, [tip, taken], keep_conflicts=True)

    def show(self) -> str | None:
        """Point git's branch at the tip. It is a convenience, so a problem is returned and not raised."""
        shown = None
        try:
            # Another worker may move the tip, and show it, between our reading and our writing.
            while shown != (branch := self.database.read(branches.require, self.goal.id)).version:
                if not self.repository.has(branch.tip):
                    break
                tip = None if branch.tip == branch.base else branch.tip
                move_own_branch(self.repository.git, goal_branch_name(self.goal.id), tip)
                shown = branch.version
        except GitError as error:
            return f"The goal {self.goal.id} has no branch in git: {error}"
        return None

    def _newest_base(self, branch: Branch) -> str:
        if self.remote is None:
            is_its_own = self.repository.root == Path(self.goal.directory)
            return (local_base(self.repository, self.goal) if is_its_own else None) or branch.base
        if not self.goal.base_branch:
            return branch.base
        name = self.goal.base_branch.removeprefix("refs/heads/").removeprefix(f"{self.remote}/")
        commit = remotes.look_up(self.repository.git, self.remote, f"refs/heads/{name}", remotes.TIMEOUT)
        if commit in (None, branch.base):
            return branch.base
        assert commit
        self.fetch(commit)
        self.fetch(branch.base)
        # The goal may have begun on commits that the remote's branch has yet to get.
        return branch.base if self.repository.is_ancestor(commit, branch.base) else commit

    def _replay(self, branch: Branch, base: str, made: replay.Made) -> bool:
        """False if someone else changed the branch meanwhile."""
        git = self.repository.git
        tasks, placed = self.database.read(with_commits, self.goal.id)
        if self.remote:
            self.fetch(branch.tip)
        self.fetch(base)
        changes = replay.changes_of(git, [task for task in tasks if task.state == State.DONE], placed)
        landed = replay.landed(git, changes, base, self.goal.base_commit)
        pending = [change for change in changes if change.task.id not in landed]
        for change in pending if self.remote else ():
            self.fetch(change.commit)
        is_checked = any(task.history[-1].passed_check for change in pending for task in change.tasks)
        done = replay.replay(git, pending, base, tasks, keep_additions=is_checked, made=made)
        share(self.repository, self.remote, done.tip, TIP_REFS + done.tip)

        kept = [change for change in changes if change.task.id in landed] + done.empty + done.applied
        commits = [Placed(task.seq, change.parent, change.commit) for change in kept for task in change.tasks]
        sandboxed = any(confinement.of(task).sandbox for change in done.applied for task in change.tasks)
        repairs = {task.seq: repair for task, repair in done.repairs}

        def store(tx: Transaction) -> bool:
            branches.lock(tx, self.goal.id)
            if branches.require(tx, self.goal.id).version != branch.version:
                return False
            # First, while it still knows where their commits are.
            finished.reopen(tx, self.goal.id, repairs)
            branches.replace(tx, branches.require(tx, self.goal.id), base, done.tip, commits, sandboxed)
            return True

        return self.database.write(store)


@contextlib.contextmanager
def _turn_to_replay(repository: Repository) -> Iterator[None]:
    """Only so that the workers of a clone do not all make the same replay. One that froze is passed."""
    with opened(repository.common_dir) as lock:
        with contextlib.suppress(OSError):  # Some file systems lock no folder.
            wait_for_flock(lock, _TURN_SECONDS)
        yield


def with_commits(tx: Transaction, goal_id: str) -> tuple[list[Task], list[Placed]]:
    """A goal's tasks, those that have a commit with their history, and their places on its branch."""
    tasks = [queries.with_history(tx, task) if task.commit else task for task in queries.of_goal(tx, goal_id)]
    return tasks, branches.placed(tx, goal_id)


def refresh(database: Database, goal_id: str) -> str | None:
    """Replay a branch from which tasks were taken off, if its repository is here. Returns any problem."""
    goal, branch = database.read(lambda tx: (goals.get(tx, goal_id), branches.get(tx, goal_id)))
    if not (goal and branch and branch.integrates and branch.is_stale):
        return None
    try:
        if repository := Repository.find_if_there(goal.directory):
            GoalBranch(database, repository, goal).follow()
    except OrchestraError as error:
        return f"The goal's branch is replayed when it is next needed. It cannot be now: {error}"
    return None
