"""Landing: replay the tasks' commits onto the branch, check the result, and only then fast-forward.

Git alone says what has landed. So a landing that was killed has no record to fix, and is just run again.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestra import events
from orchestra.errors import Conflict, GitError, InvalidInput, NotFound, listing
from orchestra.home import Home
from orchestra.locks import opened, try_flock
from orchestra.org import confinement
from orchestra.queue import branches, finished, goals, progress, queries
from orchestra.queue.finished import Repair
from orchestra.queue.goals import Goal
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.checks.checker import Checker, first_failing, is_shared
from orchestra.workers.checks.clean import clear_abandoned
from orchestra.workers.checks.combined import Check, checks_of, failures
from orchestra.workers.checks.runner import StepFailed
from orchestra.workers.git import Diffstat, Repository
from orchestra.workers.git.branches import delete_task_branches
from orchestra.workers.git.landing import Branch, Refused, undo_half_landing
from orchestra.workers.git.user_commits import Committer
from orchestra.workers.integrate import messages, replay
from orchestra.workers.integrate.choice import Choice, choose, reach
from orchestra.workers.integrate.goal_branch import GoalBranch, may_reopen, with_commits
from orchestra.workers.integrate.replay import Change, Replayed
from orchestra.workers.integrate.ticking import Ticks, list_to_tick
from orchestra.workers.process.logs import AttemptLog

log = logging.getLogger("orchestra.landing")

# How often a landing starts over because the goal changed, or with `repair` the branch moved, meanwhile.
_MOST_TRIES = 5
_OUTPUT_CHARACTERS = 3000
CHANGED_SINCE_SHOWN = "The goal's done tasks have changed since you looked. Look at them, and land again."


@dataclass(frozen=True)
class Request:
    # A goal's id, or a plain label that no plan was submitted under.
    goal_id: str
    cwd: Path
    env: Mapping[str, str]
    into: str | None = None
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    by_person: bool = True
    check: str | None = None
    squash: bool = False
    repair: bool = False
    accept_red: bool = False
    verify: bool = True
    dry_run: bool = False
    tick: bool = False
    # The `done_work` that a person was shown. No try lands once that has changed.
    shown: frozenset[tuple[str, str | None]] | None = None


@dataclass
class Landing:
    """What came of a request. With a `refusal`, or while it `is_repairing`, the branch has not moved."""

    choice: Choice
    branch: str
    previous: str
    commit: str | None = None
    # The tasks that the branch lacked, each with the commit that it has there, and those that it had.
    new: list[Task] = field(default_factory=list)
    already: list[Task] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    accepted_red: list[str] = field(default_factory=list)
    # The keys that were marked as done in the goal's task list.
    ticked: list[str] = field(default_factory=list)
    diffstat: Diffstat | None = None
    checkout: Path | None = None
    log: Path | None = None
    warnings: list[str] = field(default_factory=list)
    refusal: Refused | None = None
    output: str | None = None
    # The tasks that the refusal is about, each with what its agent would be told.
    culprits: list[tuple[Task, Repair]] = field(default_factory=list)
    # For a front with buttons: the refusal without the commands that it suggests, and those as words.
    problem: str | None = None
    fixes: list[str] = field(default_factory=list)
    # Workers have to finish first. The same request then goes on.
    is_repairing: bool = False


def land(database: Database, home: Home, request: Request) -> Landing:
    goal, choice = database.read(_choose, request)
    repository = _repository(goal, choice, request)
    with _turn(home, repository):
        clear_abandoned(home)
        undo_half_landing(repository)
        worth_another_try = ("goal-changed", "branch-moved") if request.repair else ("goal-changed",)
        for _ in range(_MOST_TRIES):
            landing = _Landing(database, home, request, repository).run()
            if not (landing.refusal and landing.refusal.code in worth_another_try):
                break
        if not request.dry_run:
            database.write(_record, request, landing)
        return landing


def done_work(tasks: Sequence[Task]) -> frozenset[tuple[str, str | None]]:
    """With the commits, since a task that is repaired keeps its id."""
    return frozenset((task.id, task.commit) for task in tasks if task.state == State.DONE)


def give_up(tx: Transaction, goal_id: str, error: str) -> None:
    """For a goal that was to land by itself, and cannot even try."""
    branches.change(tx, goal_id, land_when_done=False, landing_error=error)
    events.log(tx, "not-landed", goal=goal_id, detail=error)


def how_far(tx: Transaction, branch: branches.Branch) -> str:
    """It differs whenever there may be more to land."""
    done = sum(task.state == State.DONE for task in queries.of_goal(tx, branch.goal_id))
    return f"{branch.version} {done}"


def _choose(tx: Transaction, request: Request) -> tuple[Goal | None, Choice]:
    tasks = [
        queries.with_history(tx, task) if task.head else task for task in queries.of_goal(tx, request.goal_id)
    ]
    return goals.get(tx, request.goal_id), choose(tasks, request.only, request.skip, request.by_person)


class _Landing:
    """One try."""

    def __init__(self, database: Database, home: Home, request: Request, repository: Repository) -> None:
        self._database, self._home, self._request, self._repository = database, home, request, repository
        self._goal, choice = database.read(_choose, request)
        self._name = self._goal.name if self._goal else request.goal_id
        self._own = database.read(branches.get, request.goal_id)
        self._target = _target(repository, self._goal, request)
        base = self._own.base if self._own and self._own.integrates else self._goal and self._goal.base_commit
        self._base = base if base and repository.has(base) else None
        self._result = Landing(
            choice, self._target.name, self._target.tip or repository.resolve(self._base or "HEAD")
        )
        # Once a check has refused the landing: whether a commit fails it.
        self._is_broken: Callable[[str], bool] | None = None
        self._open_logs = contextlib.ExitStack()

    def run(self) -> Landing:
        result, request = self._result, self._request
        if request.shown not in (None, done_work(result.choice.tasks)):
            raise Conflict(CHANGED_SINCE_SHOWN)
        if request.repair and (request.only or request.skip or not self._is_on_base):
            raise InvalidInput(
                "--repair is for the whole goal of a plan, on its base branch. Leave out --only, --skip and "
                "--into. `orchestra drop` takes a task out for good."
            )
        if request.repair and not self._database.read(progress.measure, result.choice.tasks, None).settled:
            result.is_repairing = True
            return result
        try:
            with self._open_logs:
                self._deliver()
        except Refused as refusal:
            result.refusal, result.new = refusal, []
            if request.repair and not request.dry_run and result.culprits and not self._sent_back_too_often():
                result.is_repairing = self._database.write(self._hand_back)
        return result

    def _deliver(self) -> None:
        result, request, repository = self._result, self._request, self._repository
        chosen = result.choice.chosen
        task_list = self._database.read(list_to_tick, request.goal_id, request.tick)
        while (done := self._replay_and_check()) is None:
            pass  # More tasks are held back now.
        if not (done.applied or result.already) and result.choice.left_out:
            reasons = listing([f"{one.task.name} ({one.reason})" for one in result.choice.left_out])
            raise Refused("nothing-to-land", f"Nothing of {self._name} can land yet: {reasons}.")
        task_list = None if request.dry_run else task_list
        ticks = Ticks(task_list, self._target, result.choice, result.warnings, result.already)
        ticks.prepare(done.tip)
        if (done.applied or ticks.commit) and not request.dry_run:
            result.commit = self._commit_as_user(done, ticks)
            self._require_still_chosen(chosen)
            log.info("moving %s", result.branch)
            result.checkout = self._target.fast_forward(result.commit)
            if self._target.tip is None:
                result.warnings.append(f"There was no branch {result.branch}, so it was made.")
        ticks.write_in_place()
        ticks.remember(self._database, request.goal_id, self._is_on_base)
        result.ticked = ticks.keys
        base = self._base if done.applied and self._base != result.previous else None
        if base and repository.is_ancestor(result.previous, base):
            result.warnings.append(
                f"The tasks started from {base[:12]}, which {result.branch} lacks. "
                "Only their own changes land."
            )
        if not request.dry_run:
            self._tidy()

    def _require_still_chosen(self, chosen: Sequence[Task]) -> None:
        """During a long check, a task may be dropped or sent back."""
        _, fresh = self._database.read(_choose, self._request)
        before, now = ({(task.id, task.commit) for task in tasks} for tasks in (chosen, fresh.chosen))
        # With `repair` it is the goal's last landing, so it must also take what has become ready.
        if not before <= now or (self._request.repair and before != now):
            raise Refused("goal-changed", f"The tasks of {self._name} changed during the check. Land again.")

    def _replay_and_check(self) -> Replayed | None:
        """None if work that builds on unapproved work turned out to need it, and is held back too."""
        result, self._is_broken = self._result, None
        # A task that only tested its dependencies has no commit, but its check counts.
        tested = [task for task in result.choice.chosen if task.head]
        checks = checks_of(self._home, tested, self._repository.root, self._request.check)
        done, landed = self._replay(result.choice.chosen, bool(checks))
        result.already = [task for task in result.choice.chosen if task.id in landed]
        result.new = [replace(task, commit=change.commit) for change in done.applied for task in change.tasks]
        try:
            if done.conflicts:
                raise self._conflicts(done)
            if done.applied:
                result.commit, result.diffstat = (
                    done.tip,
                    self._repository.diffstat(result.previous, done.tip),
                )
                self._target.require_clear_way(done.tip)  # Now too, so that nobody waits for a check in vain.
                self._check(done, checks)
        except Refused:
            if not (needy := self._culprits_that_need_held_work(bool(checks))):
                raise
            held = dict.fromkeys(needy, "needs work that an approval holds back")
            result.choice, result.culprits, result.output = result.choice.without(held), [], None
            result.problem, result.fixes = None, []
            return None
        return done

    def _replay(self, tasks: Sequence[Task], is_checked: bool) -> tuple[Replayed, set[str]]:
        """With the ids of the tasks that the branch has already."""
        result, git = self._result, self._repository.git
        changes = replay.changes_of(git, tasks, self._database.read(branches.placed, self._request.goal_id))
        landed = replay.landed(git, changes, result.previous, self._goal.base_commit if self._goal else None)
        pending = [change for change in changes if change.task.id not in landed]
        done = replay.replay(git, pending, result.previous, result.choice.tasks, keep_additions=is_checked)
        return done, landed | {task.id for change in done.empty for task in change.tasks}

    def _culprits_that_need_held_work(self, is_checked: bool) -> set[str]:
        """Those that are fine once the work that waits for an approval is there too."""
        choice, culprits = self._result.choice, {task.id for task, _ in self._result.culprits}
        if not (culprits and choice.held):
            return set()
        whole, landed = self._replay([*choice.chosen, *choice.held], is_checked)
        if self._is_broken and self._is_broken(whole.tip):
            return set()
        return culprits & (landed | {task.id for change in whole.applied for task in change.tasks})

    def _conflicts(self, done: Replayed) -> Refused:
        result = self._result
        result.culprits = done.repairs
        found = listing([f"{change.task.name} (in {listing(paths)})" for change, paths in done.conflicts], 50)
        result.problem = f"These tasks conflict with {result.branch}, or with tasks before them: {found}."
        return Refused(
            "merge-conflict",
            f"{result.problem} {self._fix()}",
            sorted({path for _, paths in done.conflicts for path in paths}),
        )

    def _check(self, done: Replayed, checks: Sequence[Check]) -> None:
        result, env = self._result, self._request.env
        if not checks:
            return
        result.log = self._home.folder("landings") / f"{_digest(self._repository)}.log"
        red = []
        write = self._open_logs.enter_context(AttemptLog(result.log)).write
        for check, failed in failures(self._home, self._repository, done.tip, checks, env, write):
            checker = Checker(self._home, self._repository, check.task, check.spec, [check.line], env, write)
            if self._judge(checker, failed, done):
                red.append(check.line)
        result.accepted_red = list(dict.fromkeys(red))
        result.passed = list(dict.fromkeys(check.line for check in checks if check.line not in red))

    def _judge(self, checker: Checker, failed: StepFailed, done: Replayed) -> bool:
        """True for a red base that is accepted, and False for a flaky check. Any other failure refuses."""
        result, spec = self._result, checker.spec
        commits = [result.previous, *(change.commit for change in done.applied)]
        # A task's own check need not pass before the task is there.
        first = 0 if is_shared(spec) else self._place_of(checker.task, done.applied)
        where = f"{result.branch} without the goal's commits" if first == 0 else commits[first][:12]
        log.info("trying the failed %s on %s", failed.step, where)
        before = checker.failure(commits[first]) if first < len(commits) - 1 else failed
        is_as_base = first == 0 and failed.is_same_as(before)
        accepts = self._request.accept_red or spec.accept_red or (self._own and self._own.accept_red)
        if is_as_base and accepts and failed.may_be_accepted:
            return True
        if not is_as_base and not failed.ending.stopped and checker.failure(done.tip) is None:
            result.warnings.append(f"{failed} It passed when it was run again, so it is flaky.")
            return False
        result.output = failed.tail(_OUTPUT_CHARACTERS)
        said = f"{failed}{failed.named_tests}"
        if is_as_base:
            result.problem = f"{said} It fails in the same way on {result.branch} without the goal's commits."
            result.fixes = ["accept-red"] if failed.may_be_accepted else []
            raise Refused(
                f"{failed.step}-failed",
                f"{result.problem} "
                f"Fix {result.branch}{', or land with --accept-red' if failed.may_be_accepted else ''}.",
            )

        def is_broken(commit: str) -> bool:
            return bool((found := checker.failure(commit)) and not found.is_same_as(before))

        self._is_broken = is_broken
        if not (first and before):
            log.info("bisecting %d commits", len(commits) - first - 1)
            first += 1 + first_failing(commits[first + 1 :], is_broken)
        culprit = done.applied[first - 1]
        # The repair may have no sandbox, so it runs no check that a task in one could have written.
        is_trusted = not (checker.task.parent_id and confinement.of(checker.task).sandbox)
        reason = failed.report(f" on {result.branch} with this task's commit")
        repair = Repair(reason, also_check=spec.check if is_trusted else None)
        result.culprits = [(task, repair) for task in culprit.tasks]
        result.problem = f"{said} It begins to fail with the commit of the task {culprit.task.name}."
        raise Refused(f"{failed.step}-failed", f"{result.problem} {self._fix()}")

    def _place_of(self, task: Task, applied: Sequence[Change]) -> int:
        """How many of the commits it takes to have a task and its ancestors."""
        by_id = {one.id: one for one in self._result.choice.tasks}
        needed = reach([task.id], lambda one: by_id[one].depends_on if one in by_id else ())
        return max((at for at, change in enumerate(applied, 1) if change.task.id in needed), default=0)

    def _fix(self) -> str:
        names = ",".join(dict.fromkeys(task.name for task, _ in self._result.culprits))
        skip = f"--skip {names} lands the rest"
        repair = f"`orchestra land {self._request.goal_id} --repair`"
        self._result.fixes = ["skip"]
        if spent := self._sent_back_too_often():
            self._result.fixes = ["redo", "skip"]
            return (
                f"The task {spent.name} has been sent back too often. "
                f"`orchestra redo {spent.id8} -m FEEDBACK` tells it more, and {skip}."
            )
        if self._is_on_base:
            self._result.fixes = ["repair", "skip"]
        if self._is_on_base and not (self._request.only or self._request.skip):
            return f"{repair} has that repaired, and {skip}."
        if self._is_on_base:
            return f"It may need work that is left out. To land the whole goal: {repair}. Or {skip}."
        return f"It may need work that {self._result.branch} lacks. Land that first, or {skip}."

    def _commit_as_user(self, done: Replayed, ticks: Ticks) -> str:
        result, git = self._result, self._repository.git
        committer = Committer(self._repository, dict(self._request.env), self._request.verify)
        tip, commits = result.previous, {}
        git.preload([change.commit for change in done.applied])
        if squash := self._request.squash and done.applied:
            texts = [git.message(change.commit) for change in done.applied]
            message = messages.squashed(messages.common_subject(self._name, texts), texts)
            tip = committer.remake(ticks.commit or done.tip, tip, message, f"the goal {self._name}")
        for change in () if squash else replay.counted(done.applied, "committing"):
            tip = commits[change.commit] = committer.remake(
                change.commit, tip, None, f"the task {change.task.name}"
            )
        result.new = [replace(task, commit=commits.get(task.commit or "", tip)) for task in result.new]
        return tip if squash else ticks.commit_as_user(committer, tip)

    def _tidy(self) -> None:
        """Landed branches go. The work is on the user's branch by now, so a problem is only a warning."""
        result = self._result
        ids = {task.id for task in (*result.new, *result.already)}
        gone = [task for task in result.choice.chosen if task.id in ids and task.branch]
        try:
            delete_task_branches(
                self._repository.git, {task.branch or "": task.commit or "" for task in gone}
            )
            self._database.write(branches.forget_task_branches, [task.seq for task in gone])
            tasks, _ = self._database.read(with_commits, self._request.goal_id)
            is_whole = all(task.id in ids for task in tasks if task.commit)
            if self._goal and self._own and self._own.integrates and is_whole and self._is_on_base:
                GoalBranch(self._database, self._repository, self._goal).follow()
        except GitError as error:
            result.warnings.append(f"Some landed branches stay: {error}")

    def _sent_back_too_often(self) -> Task | None:
        base, culprits = self._own.base if self._own else None, self._result.culprits
        return next((task for task, _ in culprits if not may_reopen(self._repository, task, base)), None)

    def _hand_back(self, tx: Transaction) -> bool:
        culprits = self._result.culprits
        if not self._goal:
            return False
        branches.ensure(tx, self._goal)
        # A repair needs a branch to happen on.
        branches.set_integrating(tx, self._goal.id, True)
        return bool(finished.reopen(tx, self._goal.id, {task.seq: repair for task, repair in culprits}))

    @property
    def _is_on_base(self) -> bool:
        base = self._goal and self._goal.base_branch
        return bool(base) and self._target.name == (base or "").removeprefix("refs/heads/")


def _record(tx: Transaction, request: Request, landing: Landing) -> None:
    tasks = queries.of_goal(tx, request.goal_id)
    about = {"queue": tasks[0].queue if tasks else None, "goal": request.goal_id}
    error = str(landing.refusal) if landing.refusal and landing.refusal.code != "nothing-to-land" else None
    if landing.new:
        events.log(tx, "landed", **about, detail=f"{landing.commit} on {landing.branch}")
    if landing.is_repairing or (branch := branches.get(tx, request.goal_id)) is None:
        return
    if error and branch.land_when_done:
        events.log(tx, "not-landed", **about, detail=error)
    has_more = any(task.state.is_live and task.waiting != Waiting.DEPENDENCY_FAILED for task in tasks)
    values = {"landing_tried": how_far(tx, branch), "landing_error": error}
    branches.change(tx, branch.goal_id, land_when_done=branch.land_when_done and has_more, **values)


def _repository(goal: Goal | None, choice: Choice, request: Request) -> Repository:
    """The goal's own checkout, or on another machine the clone that the caller is in."""
    tasks = [task for task in choice.chosen if task.commit]
    identity = goal.repository if goal else next((task.repository for task in tasks), None)
    name = goal.name if goal else request.goal_id
    if identity is None:
        raise InvalidInput(f"The goal {name} made no commits in a git repository, so nothing lands.")
    checkouts = dict.fromkeys(task.history[-1].checkout or "" for task in tasks)
    for place in filter(None, [*([goal.directory] if goal else checkouts), str(request.cwd)]):
        repository = Repository.find_if_there(place)
        if repository and any(map(repository.has, [identity, *(task.commit or "" for task in tasks[:1])])):
            return repository
    raise NotFound(f"The repository of the goal {name} is not here. Land from a clone of it.")


def _target(repository: Repository, goal: Goal | None, request: Request) -> Branch:
    if request.into is not None:
        return Branch.look_up(repository, request.into)
    base = goal.base_branch if goal else None
    if base and repository.ref(f"refs/heads/{base.removeprefix('refs/heads/')}"):
        return Branch.look_up(repository, base)
    why = f"began from {base}, which is no branch here" if base else "has no base branch"
    raise InvalidInput(
        f"The goal {goal.name if goal else request.goal_id} {why}. Name one with --into BRANCH."
    )


@contextlib.contextmanager
def _turn(home: Home, repository: Repository) -> Iterator[None]:
    """One landing at a time in a repository, or each would move the branch from under the other."""
    with opened(home.folder("landings") / f"{_digest(repository)}.lock", create=True) as lock:
        if not try_flock(lock):
            log.info("waiting for another landing in %s", repository.root)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _digest(repository: Repository) -> str:
    return hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:12]
