"""Saving an attempt's work, clearing what dead workers left, and making the branches that they did not."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import GitError, OrchestraError
from orchestra.home import Home
from orchestra.queue import branches, expiry, goals, history, leases, queries
from orchestra.queue.history import Notes
from orchestra.queue.task import State, Task, attempt_ref
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.git import Repository
from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.integrate.goal_branch import GoalBranch
from orchestra.workers.integrate.messages import UNFINISHED


@dataclass(frozen=True, slots=True)
class Cleared:
    id8: str
    attempt: int
    saved_ref: str | None = None
    kept_tree: str | None = None
    problem: str | None = None


def attempts_root(home: Home, database: Database) -> Path:
    return home.folder("attempts", database.id[:8])


def save_work(folder: RunFolder, *, accepted: bool = False) -> Notes:
    """Put work that was not accepted under a ref. Where a ref cannot hold it all, the tree is kept."""
    if folder.checkout is None:
        return {}
    checkout = str(folder.checkout.repository.root)
    notes = Notes(checkout=checkout, saved_ref=None, kept_tree=None)
    if not accepted:  # An accepted commit may have been rebased, and its attempt has said onto what.
        notes["start_commit"] = folder.checkout.start
    ref = attempt_ref(folder.id8, folder.number, "saved")
    try:
        if folder.checkout.save(ref, f"{UNFINISHED}{folder.id8}, attempt {folder.number}", accepted):
            notes["saved_ref"] = ref
        unsaveable = folder.checkout.unsaveable()
        reason = unsaveable and f"No ref can hold the changes in: {', '.join(unsaveable)}"
    except GitError as error:
        reason = f"Saving failed: {error}"
    if reason:
        notes["kept_tree"] = str(folder.checkout.path)
        folder.mark_kept(reason)
    return notes


def clear_dead_attempts(database: Database, root: Path, *, kept_too: bool = False) -> list[Cleared]:
    cleared = []
    for folder in RunFolder.all_in(root):
        if (kept_too or not folder.is_kept) and (result := clear_if_dead(database, folder)):
            cleared.append(result)
    return cleared


def clear_if_dead(database: Database, folder: RunFolder) -> Cleared | None:
    try:
        if not folder.adopt():
            return None
        task = database.read(queries.by_id8, folder.id8)
        accepted = task is not None and task.state == State.DONE and task.claims == folder.number
        notes = save_work(folder, accepted=accepted)
        if task:
            # After the save, so that the attempt which follows finds the work.
            database.write(_close_attempt, task, folder.number, notes)
        if kept := notes.get("kept_tree"):
            return Cleared(folder.id8, folder.number, notes.get("saved_ref"), kept, folder.why_kept())
        problem = None
        if task and accepted and folder.checkout:
            problem = show_branches(database, folder.checkout.repository, task)
        folder.remove()
        return Cleared(folder.id8, folder.number, notes.get("saved_ref"), None, problem)
    except (GitError, OSError) as error:
        folder.mark_kept(str(error))
        return Cleared(folder.id8, folder.number, None, str(folder.path), str(error))
    finally:
        folder.unlock()


def end_earlier_attempts(root: Path, task: Task) -> None:
    """A lease can run out before anybody has cleared its attempt, whose processes must not meet the retry."""
    for folder in RunFolder.all_in(root, task.id8):
        if folder.number < task.claims:
            folder.end_processes()


def _close_attempt(tx: Transaction, task: Task, number: int, notes: Notes) -> None:
    history.note(tx, task.seq, number, **notes)
    if lease := leases.of_attempt(tx, task.seq, number):
        expiry.abandon(tx, lease)


def show_branches(database: Database, repository: Repository, task: Task) -> str | None:
    """After an ack, point the task's git branch and its goal's at their commits. Returns any problem."""
    problem, goal_id = point_branch(repository, task), task.goal_id
    if not goal_id:
        return problem
    goal, branch = database.read(lambda tx: (goals.get(tx, goal_id), branches.get(tx, goal_id)))
    return (GoalBranch(database, repository, goal).show() if goal and branch else None) or problem


def point_branch(repository: Repository, task: Task) -> str | None:
    """A branch is a convenience, so one that cannot be made gives a warning and no more."""
    try:
        if task.branch and task.commit:
            repository.point_branch(task.branch, task.commit)
    except GitError as error:
        return f"The commit {task.commit} of task {task.name} has no branch: {error}"
    return None


def finish_branches(database: Database, home: Home, done: Iterable[Task]) -> None:
    """A branch follows its ack by a moment. Whoever reports a task as done can make sure that it has."""
    untidy = {(one.id8, one.number) for one in RunFolder.all_in(attempts_root(home, database))}
    for task in done:
        if (task.id8, task.claims) in untidy:
            checkout = database.read(queries.with_history, task).history[-1].checkout
            if checkout and (repository := Repository.find_if_there(checkout)):
                point_branch(repository, task)


@dataclass(frozen=True, slots=True)
class Repair:
    branch: str
    problem: str | None


def repair_branches(database: Database) -> list[Repair]:
    """Make the missing branches of done tasks, except where the checkout has their commit already."""
    repairs = []
    for checkout, tasks in database.read(queries.with_branches).items():
        try:
            repository = Repository.find_if_there(checkout)
        except OrchestraError as error:
            repairs.append(Repair(checkout, str(error)))
            continue
        if repository:
            lost = _without_branches(repository.git, tasks)
            repairs += [Repair(task.branch or "", point_branch(repository, task)) for task in lost]
    return repairs


def _without_branches(git: Git, tasks: list[Task]) -> list[Task]:
    """In three git calls, however many old tasks there are."""
    heads = set(git.run("for-each-ref", "--format=%(refname)", "refs/heads/").split("\n"))
    missing = [task for task in tasks if f"refs/heads/{task.branch}" not in heads]
    if not (stored := git.sizes(list({task.commit for task in missing if task.commit}))):
        return []
    # HEAD names nothing on a branch that has no commit yet.
    outside = set(git.run("rev-list", "--ignore-missing", "--stdin", stdin=lines([*stored, "^HEAD"])).split())
    return [task for task in missing if task.commit in outside]
