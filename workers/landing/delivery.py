"""Landing: merge in a scratch tree, check the combination, and only then fast-forward the branch.

Git alone says what has landed. So a landing that was killed has no record to mend, and is just run again.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.errors import InvalidInput, NotFound, listing
from orchestra.home import Home
from orchestra.locks import try_flock
from orchestra.plan.build import read_defaults
from orchestra.queue.goals import Goal
from orchestra.queue.task import Task
from orchestra.workers.checks.clean import clear_abandoned
from orchestra.workers.checks.combined import checks_of, run_checks
from orchestra.workers.checks.runner import StepFailed
from orchestra.workers.git import Diffstat, MergeConflict, Repository, merging
from orchestra.workers.git.landing import Branch, Refused, beyond
from orchestra.workers.git.merging import independent
from orchestra.workers.landing.choice import Choice
from orchestra.workers.runner.gc import point_branch
from orchestra.workers.runner.logs import AttemptLog

log = logging.getLogger("orchestra.landing")


@dataclass(frozen=True)
class Request:
    name: str
    # None for a plain label, which no plan was submitted under.
    goal: Goal | None
    # Its tasks have their history.
    choice: Choice
    cwd: Path
    env: Mapping[str, str]
    into: str | None = None
    check: str | None = None
    dry_run: bool = False


@dataclass
class Landing:
    """What came of a request. With a `refusal`, nothing changed."""

    branch: str
    previous: str
    commit: str | None = None
    # The tasks that the branch lacked, and those that it had.
    new: list[Task] = field(default_factory=list)
    already: list[Task] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    diffstat: Diffstat | None = None
    checkout: Path | None = None
    log: Path | None = None
    warnings: list[str] = field(default_factory=list)
    refusal: Refused | None = None
    output: str | None = None


def land(home: Home, request: Request) -> Landing:
    repository = _repository(request)
    with _turn(home, repository):
        clear_abandoned(home)
        branch = _target(repository, request)
        landing = Landing(branch.name, branch.tip or _start_of_new_branch(repository, request))
        try:
            _deliver(home, request, branch, landing)
        except Refused as refusal:
            landing.refusal = refusal
        return landing


def _deliver(home: Home, request: Request, branch: Branch, landing: Landing) -> None:
    repository = branch.repository
    _sort_out(repository, request, landing)
    if not landing.new:
        if request.choice.left_out and not landing.already:
            reasons = listing([f"{one.task.name} ({one.reason})" for one in request.choice.left_out])
            raise Refused("nothing-to-land", f"Nothing of {request.name} can land yet: {reasons}.")
        return
    if not request.dry_run:
        lost = _without_branch(repository, landing.new)
        landing.warnings += filter(None, (point_branch(repository, task) for task in lost))
    landing.commit = commit = _combine(home, repository, request.name, landing)
    landing.diffstat = repository.diffstat(landing.previous, commit)
    branch.require_clear_way(commit)  # Now too, so that nobody waits for a check in vain.
    _check(home, repository, request, landing, commit)
    if not request.dry_run:
        landing.checkout = branch.fast_forward(commit)
        if branch.tip is None:
            landing.warnings.append(f"There was no branch {branch.name}, so it was made.")


def _sort_out(repository: Repository, request: Request, landing: Landing) -> None:
    tasks = {task.commit: task for task in request.choice.chosen if task.commit}
    if absent := tasks.keys() - repository.git.sizes(list(tasks)).keys():
        raise NotFound(
            f"The commits of {listing([tasks[one].name for one in absent])} are not in {repository.root}. "
            "If their workers had --remote, run: git fetch REMOTE 'refs/orchestra/*:refs/orchestra/*'"
        )
    lacking = beyond(repository.git, landing.previous, list(tasks))
    for task in request.choice.chosen:
        if task.commit:
            (landing.new if task.commit in lacking else landing.already).append(task)
    if request.goal and (base := request.goal.base_commit) and base in lacking:
        count = len(beyond(repository.git, landing.previous, [base]))
        landing.warnings.append(
            f"The tasks started from {base[:12]}, which {landing.branch} lacks. "
            f"The commits up to it come along: {count}."
        )


def _without_branch(repository: Repository, tasks: Sequence[Task]) -> list[Task]:
    refs = set(repository.git.run("for-each-ref", "--format=%(refname)", "refs/heads/worker").split("\n"))
    return [task for task in tasks if f"refs/heads/{task.branch}" not in refs]


def _combine(home: Home, repository: Repository, name: str, landing: Landing) -> str:
    tasks = {task.commit: task for task in landing.new if task.commit}
    heads = independent(repository.git, list(tasks))
    if len(heads) == 1 and repository.is_ancestor(landing.previous, heads[0]):
        return heads[0]
    log.info("merging: %s", listing([tasks[head].name for head in heads]))
    commit = landing.previous
    for head in heads:
        try:
            commit = merging.merge(repository.git, [commit, head])
        except MergeConflict as clash:
            task = tasks[head]
            raise Refused(
                "merge-conflict",
                f"Task {task.name} conflicts with {landing.branch} in {listing(clash.paths)}. "
                f"Land the rest with --skip {task.name}, and merge this one yourself: git merge {head[:12]}",
                clash.paths,
            ) from clash
    return commit


def _check(home: Home, repository: Repository, request: Request, landing: Landing, commit: str) -> None:
    # A task that only tested its dependencies has no commit, but its check counts.
    tasks = [task for task in request.choice.chosen if task.head]
    if not (checks := checks_of(home, tasks, read_defaults(repository.root).spec(), request.check)):
        return
    landing.log = home.folder("landings") / f"{_digest(repository)}.log"
    try:
        with AttemptLog(landing.log) as output:
            run_checks(home, repository, commit, checks, request.env, output.write)
    except StepFailed as failed:
        landing.output = failed.tail(3000)
        raise Refused(
            f"{failed.step}-failed",
            f"{failed} It ran on {commit[:12]}, which is {landing.branch} with the goal's commits. "
            "Add a task that mends it, or land a part with --skip.",
        ) from failed
    landing.passed = list(dict.fromkeys(check.spec.check or "" for check in checks))


def _repository(request: Request) -> Repository:
    """The goal's own checkout, or on another machine the clone that the caller is in."""
    goal, tasks = request.goal, request.choice.chosen
    identity = goal.repository if goal else next((task.repository for task in tasks if task.commit), None)
    if identity is None:
        raise InvalidInput(f"The goal {request.name} made no commits in a git repository, so nothing lands.")
    checkouts = dict.fromkeys(task.history[-1].checkout or "" for task in tasks if task.commit)
    for place in filter(None, [*([goal.directory] if goal else checkouts), str(request.cwd)]):
        repository = Repository.find(place) if Path(place).is_dir() else None
        if repository and repository.has(identity):
            return repository
    raise NotFound(f"The repository of the goal {request.name} is not here. Land from a clone of it.")


def _target(repository: Repository, request: Request) -> Branch:
    if request.into is not None:
        return Branch.look_up(repository, request.into)
    base = request.goal.base_branch if request.goal else None
    if base and repository.ref(f"refs/heads/{base.removeprefix('refs/heads/')}"):
        return Branch.look_up(repository, base)
    why = f"began from {base}, which is no branch here" if base else "has no base branch"
    raise InvalidInput(f"The goal {request.name} {why}. Name one with --into BRANCH.")


def _start_of_new_branch(repository: Repository, request: Request) -> str:
    return repository.resolve((request.goal and request.goal.base_commit) or "HEAD")


@contextlib.contextmanager
def _turn(home: Home, repository: Repository) -> Iterator[None]:
    """One landing at a time in a repository, or each would move the branch from under the other."""
    lock = os.open(home.folder("landings") / f"{_digest(repository)}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not try_flock(lock):
            log.info("waiting for another landing in %s", repository.root)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def _digest(repository: Repository) -> str:
    return hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:12]
