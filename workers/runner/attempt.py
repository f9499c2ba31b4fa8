"""One attempt at a task: check out, copy, setup, work, commit, and then the check or the merge queue."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestra.errors import OrchestraError, SandboxUnavailable, StoreUnavailable
from orchestra.home import Home, checkout_around
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.queue import base_checks, branches, finished, goals, leases, queries, questions
from orchestra.queue.finished import Finished, Repair
from orchestra.queue.goals import Goal
from orchestra.queue.history import Notes
from orchestra.queue.leases import Code
from orchestra.queue.receipt import ACCEPTED_RED, FLAKY, is_test
from orchestra.queue.task import Outcome, attempt_ref
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.checks import recorded
from orchestra.workers.checks.checker import Checker, failure_in, is_shared
from orchestra.workers.checks.endings import describe_exit
from orchestra.workers.checks.failures import Failure
from orchestra.workers.checks.runner import DEFAULT_TIMEOUT, Runner, StepFailed
from orchestra.workers.git import (
    Checkout,
    MergeConflict,
    Repository,
    Resume,
    WorkRefused,
    branch_name,
    merging,
)
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.entries import changes
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.secrets import Secrets
from orchestra.workers.git.work import to_resume
from orchestra.workers.integrate import messages
from orchestra.workers.integrate.goal_branch import GoalBranch, push, share
from orchestra.workers.integrate.merge import Merger
from orchestra.workers.runner import earlier_work, start
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import TIMEOUT
from orchestra.workers.runner.job import Job, OnBranch, Stopped, Verdict, verdict_on_stop
from orchestra.workers.runner.options import CommandOptions, shell
from orchestra.workers.runner.output import Output
from orchestra.workers.runner.task_files import read_result

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

PUT_BACK = 75
_QUOTED_MESSAGE = 12_000
_MOST_TESTS_NAMED = 50
_MOST_COMMITS_NAMED = 30
# The ways in which work itself fails.
_OWN_FAILURES = (
    *(Outcome.CHECK_FAILED, Outcome.TIMEOUT, Outcome.CONFLICT),
    *(Outcome.REFUSED, Outcome.AGENT_FAILED, Outcome.NO_CHANGE),
)


class Ended(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Work(Protocol):
    """A command or an agent. It returns its last message, or raises Ended."""

    def __call__(self, attempt: "Attempt", runner: Runner) -> str: ...


@dataclass
class Attempt:
    job: Job
    # Read from the database before the attempt starts, so nothing that it does can change its own check.
    spec: Spec
    work: Work
    options: CommandOptions
    home: Home
    database: Database
    guardian: Guardian
    folder: AttemptFolder
    output: Output
    inherited: Mapping[str, str]
    variables: Mapping[str, str]
    # Gives the sandbox that a spec asks for, which lasts as long as the attempt.
    open_sandbox: Callable[[Spec], "Sandbox | None"]
    notes: Notes = field(default_factory=lambda: Notes())
    # Once they are known.
    repository: Repository | None = None
    branch: GoalBranch | None = None
    # The paths that have conflict markers when the work begins.
    conflicts: list[str] = field(default_factory=list)
    # If this is a repair: why, and what has come onto the goal's branch since the work began.
    repair: Repair | None = None
    meanwhile: str = ""
    _failing_as: Outcome = Outcome.SETUP_FAILED
    _is_set_up: bool = True
    _sandbox: "Sandbox | None" = None

    @property
    def is_agents(self) -> bool:
        return self.spec.prompt is not None

    def run(self) -> Verdict:
        verdict = self._outcome()
        if verdict.error and self._sandbox and self._sandbox.excess:
            verdict = replace(verdict, error=f"{self._sandbox.excess} {verdict.error}")
        verdict = replace(verdict, notes=self.notes | verdict.notes)
        if self.branch is None:
            return verdict
        on_branch = verdict.on_branch or OnBranch()
        if verdict.outcome not in _OWN_FAILURES:
            return replace(verdict, on_branch=on_branch)
        if self.repair and self.is_agents:  # It counts towards the limit on repairs instead.
            repair = replace(self.repair, reason=verdict.error or self.repair.reason)
            return replace(verdict, outcome=Outcome.NEEDS_REPAIR, repair=repair, on_branch=on_branch)
        if self.repair:  # The command runs again, and must still pass what it broke.
            return replace(verdict, repair=self.repair, on_branch=on_branch)
        return replace(verdict, on_branch=on_branch._replace(keeps_work=False))

    def _outcome(self) -> Verdict:
        try:
            if self.spec.isolation != "worktree":
                return self._in_place()
            self.repository = start.find_repository(self.spec, self.options.cwd, self.options.remote)
            if goal := self.database.read(self._integrating_goal):
                self.branch = GoalBranch(self.database, self.repository, goal, self.options.remote)
                return self._on_branch(self.branch)
            return self._apart(self.repository)
        except Ended as ended:
            return ended.verdict
        except Stopped as stopped:
            return verdict_on_stop(stopped.reason, self.spec.timeout)
        except MergeConflict as conflict:
            error = f"The code of its dependencies has a conflict in: {', '.join(conflict.paths)}"
            return Verdict(Outcome.CONFLICT, error, final=True)
        except WorkRefused as refusal:
            return Verdict(Outcome.REFUSED, str(refusal))
        except (StoreUnavailable, SandboxUnavailable):
            raise
        except (OrchestraError, OSError) as error:
            if self.job.stopped:
                return verdict_on_stop(self.job.stopped)
            return Verdict(self._failing_as, str(error))

    # The three ways in which an attempt goes.

    def _in_place(self) -> Verdict:
        submitted_in = Path(self.spec.directory or self.options.cwd)
        root = self.options.cwd if self.options.remote or not submitted_in.is_dir() else submitted_in
        if self.spec.project:  # Its `cwd` is relative to the root, and the worker may be further down.
            root = checkout_around(root) or root
        runner = self._prepare(root, None)
        result = self._work(runner)
        self._check(runner, None)
        return Verdict(Outcome.DONE, result=result)

    def _apart(self, repository: Repository) -> Verdict:
        """From its base and its ancestors' commits."""
        task, remote, git = self.job.task, self.options.remote, repository.git
        base = start.base_commit(repository, self.spec, remote)
        identity = start.identity(repository, self.spec, base)
        ancestors = start.code_ancestors(self.database, task, repository, identity, base, remote)
        heads = [ancestor.head or "" for ancestor in ancestors]
        self._confine(
            any(
                confinement.of(one).sandbox and not git.is_ancestor(one.head or "", base) for one in ancestors
            )
        )
        earlier = self._earlier_work(repository)
        first = earlier.start if earlier else merging.merge(git, [base, *heads], self.is_agents)
        if self.is_agents and heads:
            self.conflicts = merging.conflicts_kept(git, first, [base, *heads])
        runner, checkout = self._check_out(repository, earlier or first)
        result = self._work(runner)
        head = self._commit(checkout, result)
        # Before the check, during which the user may prune what no ref holds.
        repository.keep(ref := attempt_ref(task.id8, task.claims, "head"), head)
        self._check(runner, head)
        if remote:
            push(repository, remote, head, ref)
        self._note_change(repository, first, head)
        own = (None, None) if head == first else (head, branch_name(task.queue, task.id8))
        return Verdict(Outcome.DONE, result=result, code=Code(identity, head, *own))

    def _on_branch(self, goal_branch: GoalBranch) -> Verdict:
        """From the tip of its goal's branch, and through that branch's merge queue."""
        repository, task, runner = goal_branch.repository, self.job.task, None
        work = self.database.read(finished.get, task.seq) if task.claims > 1 else None
        if work:
            goal_branch.fetch(work.commit)
            work = earlier_work.as_one_commit(repository, task, work)
        if work and not work.repair:
            goal_branch.follow()
            recorded.record(self.database, self.home, task, self.spec)
            self.output.say("Its work is finished already, and joins the merge queue again.")
        else:
            runner, work = self._finish_work(goal_branch, work)
        self._failing_as = Outcome.SETUP_FAILED
        verdict = self._merger(goal_branch, work).merge(work, runner if self._is_set_up else None)
        if verdict.code and verdict.on_branch:
            self._note_change(repository, verdict.on_branch.parent, verdict.code.head)
        elif runner is None and verdict.outcome in _OWN_FAILURES:
            repository.keep(ref := attempt_ref(task.id8, task.claims, "saved"), work.commit)
            self.notes.update(
                {"checkout": str(repository.root), "start_commit": work.start, "saved_ref": ref}
            )
        return verdict

    def _finish_work(self, goal_branch: GoalBranch, before: Finished | None) -> tuple[Runner, Finished]:
        """Do the work or its repair on the tip, and record it as one commit."""
        repository, task, git = goal_branch.repository, self.job.task, goal_branch.repository.git
        merger = self._merger(goal_branch, before)
        if before:
            self.repair = Repair(before.repair or "", before.paths, before.also_check)
            merger.wait_for_paths(frozenset(before.paths))
        merger.try_base_first(goal_branch.follow())
        self.job.on_stop(self.guardian.stop)
        branch = goal_branch.follow()
        # The replay may have sent one of its dependencies back for repair, and so taken its lease.
        self.job.patiently(lambda: self.database.write(leases.require, self.job.lease))
        self._confine(branch.sandboxed)
        runner, checkout = self._check_out(repository, self._carried_over(repository, branch.tip, before))
        result = self._work(runner)
        head = self._commit(checkout, result)
        begun = branch.tip
        if head != begun:
            if git.commit_id(f"{head}^") != begun or git.commit_id(f"{head}^2"):
                begun = goal_branch.start_of(head, begun)
            message = messages.compose(task, messages.own(git, begun, head), result)
            if before and self.is_agents and before.commit != before.start:
                message, result = git.message(before.commit), before.result or result
            head = with_identity(git).commit_tree(f"{head}^{{tree}}", [begun], message)
        share(repository, self.options.remote, head, attempt_ref(task.id8, task.claims, "work"))
        paths = tuple(change.path for change in changes(git, begun, head))
        work = Finished(task.claims, 0, begun, head, paths, result)
        work = replace(work, repairs=before.repairs, also_check=before.also_check) if before else work
        self.job.patiently(lambda: self.database.write(finished.record, self.job.lease, work))
        return runner, work

    # Their steps.

    def _integrating_goal(self, tx: Transaction) -> Goal | None:
        """A task that was only given a goal's id as its label does not integrate."""
        task = self.job.task
        branch = branches.get(tx, task.goal_id) if task.goal_id and self.spec.repository else None
        if branch and (branch.integrates or finished.get(tx, task.seq)):
            return goals.get(tx, branch.goal_id)
        return None

    def _confine(self, builds_on_sandboxed_work: bool) -> None:
        if builds_on_sandboxed_work and not self.spec.is_sandboxed:
            self.output.say("It builds on work from a sandbox that has not landed, so it runs in one too.")
            self.spec = replace(self.spec, sandbox=True)

    def _earlier_work(self, repository: Repository) -> Resume | None:
        if self.spec.on_retry != "continue":
            return None
        saved = earlier_work.saved_work(
            self.database, repository, self.options.remote, self.job.task, self.folder
        )
        return saved or earlier_work.sent_back(repository, self.spec)

    def _carried_over(self, repository: Repository, tip: str, before: Finished | None) -> Resume | str:
        """The tip, with the earlier work that is to be gone on from. A command's repair is a fresh run."""
        if before is None:
            earlier = self._earlier_work(repository)
        elif self.is_agents:
            place = (self.database, repository, self.options.remote, self.job.task, self.folder)
            earlier = earlier_work.saved_work(*place, after=before.attempt) or Resume(
                before.start, before.commit
            )
            self.meanwhile = self._came_first(repository, tip, before)
        else:
            earlier = None
        if earlier is None:
            return tip
        resume, conflicts = earlier_work.carry_over(repository, earlier, tip, bool(self.spec.check))
        if conflicts and not self.is_agents:
            return tip
        self.conflicts = conflicts
        return resume

    def _came_first(self, repository: Repository, tip: str, before: Finished) -> str:
        """The commits that the agent did not see. A replay gives new ids also to those that it saw."""
        history = self.database.read(queries.with_history, self.job.task).history
        seen = next((one.start_commit for one in history if one.number == before.attempt), None)
        since = seen if seen and repository.has(seen) else before.start
        shown = ("--no-commit-header", "--format=- %h %s", f"--max-count={_MOST_COMMITS_NAMED}")
        return repository.git.run("rev-list", *shown, "--cherry-pick", "--right-only", f"{since}...{tip}")

    def _check_out(self, repository: Repository, commit: Resume | str) -> tuple[Runner, Checkout]:
        checkout = Checkout(repository, self.folder.path, self.spec.is_sandboxed)
        return self._prepare(checkout.path, checkout, commit), checkout

    def _prepare(self, root: Path, checkout: Checkout | None, commit: Resume | str = "") -> Runner:
        """Make the checkout, copy, and run the setup."""
        sandbox = self._sandbox = self.open_sandbox(self.spec)
        recorded.record(self.database, self.home, self.job.task, self.spec)
        if checkout:
            self.folder.checkout = checkout
            checkout.create(commit)
        place = (self.spec, self.guardian, root, checkout, sandbox, self.output.write)
        runner = Runner(*place, self.inherited, self.variables, self.folder.path)
        runner.copy()
        self._setup(runner)
        if checkout:
            checkout.begin_work()
        return runner

    def _setup(self, runner: Runner) -> None:
        try:
            runner.setup()
        except StepFailed as failed:
            verdict = self._verdict_on(failed, Outcome.SETUP_FAILED)
            if not self.is_agents or failed.ending.stopped not in (None, TIMEOUT):
                raise Ended(verdict) from None
            if not (self.conflicts or self.repair):
                raise Ended(
                    Verdict(Outcome.SETUP_FAILED, f"Its setup did not pass. {verdict.error}")
                ) from None
            self.output.say("The setup failed, perhaps on a conflict. The agent starts all the same.")
            self._is_set_up = False

    def _work(self, runner: Runner) -> str:
        """Returns its result."""
        self._failing_as = Outcome.FAILED
        said = self.work(self, runner)
        result = read_result(str(runner.result_file), said or "ok")
        # The result goes into the database and into the commit's message.
        if runner.checkout and self.spec.copy and (manifest := Manifest.read(self.folder.path)):
            secrets = Secrets(runner.checkout.repository.git, manifest.start, manifest.secrets)
            result = secrets.removed_from(result.encode()).decode(errors="ignore")
        return result

    def _commit(self, checkout: Checkout, result: str) -> str:
        task, git = self.job.task, checkout.repository.git
        head = checkout.commit(messages.plain(task, self.spec.prompt), self.spec.allow_files or ())
        if checkout.left_out:
            self.output.say(f"Left out, as copies of a secret file: {', '.join(checkout.left_out)}")
        if self.conflicts and (left := merging.with_markers(git, head, self.conflicts)):
            raise Ended(Verdict(Outcome.CONFLICT, f"Conflict markers are left in: {', '.join(left)}"))
        if not self.spec.expect_change or self.conflicts or self.repair:
            return head
        if not self.is_agents and head == checkout.start:
            raise Ended(Verdict(Outcome.NO_CHANGE, "The command succeeded, but changed nothing."))
        if (
            self.is_agents
            and (head == checkout.start or self._is_as_sent_back(checkout, head))
            and not self.job.patiently(lambda: self.database.read(queries.has_subtasks, task))
        ):
            raise Ended(
                Verdict(Outcome.NO_CHANGE, f"The agent changed nothing. It said: {result[:_QUOTED_MESSAGE]}")
            )
        return head

    def _is_as_sent_back(self, checkout: Checkout, head: str) -> bool:
        git = checkout.repository.git
        if not (checkout.start and (earlier := earlier_work.sent_back(checkout.repository, self.spec))):
            return False
        same = merging.apply_change(git, earlier.start, to_resume(git, earlier.saved), checkout.start, True)
        return same.tree == git.tree_id(head)

    def _check(self, runner: Runner, head: str | None) -> None:
        """For a task that has no merge queue to go through."""
        if not self.spec.check:
            return
        self._failing_as = Outcome.CHECK_FAILED
        note = None
        if failed := failure_in(runner, [self.spec.check]):
            note = self._excuse(runner, head, failed)
        self.notes.update({"passed_check": self.spec.check, "check_note": note})
        self._failing_as = Outcome.FAILED

    def _excuse(self, runner: Runner, head: str | None, failed: StepFailed) -> str:
        """Why a failed check counts as passed. If it does not, this ends the attempt."""
        verdict = self._verdict_on(failed, Outcome.CHECK_FAILED)
        if not (failed.may_be_accepted and (self.is_agents or self.spec.accept_red)):
            raise Ended(verdict)
        checkout, is_as_base = runner.checkout, False
        if checkout and checkout.start and head:
            self.guardian.finish()  # A service of the setup's may hold a port that the next one needs.
            checker = self._checker(checkout.repository, [failed.line])
            is_as_base = (
                is_shared(self.spec)
                and not self.conflicts
                and self._fails_on(checker, checkout.start, failed)
            )
            if is_as_base and self.spec.accept_red:
                return ACCEPTED_RED
            if not is_as_base and checker.failure(head) is None:
                return FLAKY
        elif failure_in(runner, [failed.line]) is None:
            return FLAKY
        if is_as_base:
            raise Ended(Verdict(Outcome.BASE_FAILING, failed.report(", as it does without this task's work")))
        raise Ended(Verdict(Outcome.CHECK_FAILED, failed.report()))

    def _fails_on(self, checker: Checker, commit: str, failed: StepFailed) -> bool:
        """A start never changes, so the check is tried once on each, however many tasks begin there."""
        digest = f"start:{checker.digest(commit)}"
        if (known := self.job.patiently(lambda: self.database.read(base_checks.recall, digest))) is None:
            try:
                found = checker.failure(commit)
            except (OrchestraError, OSError) as error:
                self.output.say(f"The check cannot be tried without this task's work: {error}")
                return False
            if found and not found.may_be_accepted:
                return False
            known = found.failure.to_json() if found else ""
            self.job.patiently(lambda: self.database.write(base_checks.remember, digest, known))
        return bool(known) and failed.failure.adds_nothing_to(Failure.from_json(known))

    def _checker(self, repository: Repository, lines: list[str], cache: Database | None = None) -> Checker:
        task = self.job.task
        return Checker(
            *(self.home, repository, task, self.spec, lines, os.environ, self.output.write),
            parents=self.database.read(queries.parents, task) if task.depends_on else (),
            variables={"ATTEMPT": self.variables["ORCHESTRA_ATTEMPT"]},
            on_stop=self.job.on_stop,
            cache=cache,
        )

    def _merger(self, branch: GoalBranch, work: Finished | None) -> Merger:
        lines = dict.fromkeys(filter(None, (self.spec.check, work.also_check if work else None)))
        return Merger(self.job, branch, self._checker(branch.repository, list(lines), self.database))

    def _verdict_on(self, failed: StepFailed, outcome: Outcome) -> Verdict:
        if failed.ending.stopped:
            return verdict_on_stop(failed.ending.stopped, self.spec.timeout or DEFAULT_TIMEOUT)
        self.notes["exit_code"] = failed.ending.exit_code
        return Verdict(outcome, f"The {failed.step} {failed.how}.")

    def _note_change(self, repository: Repository, parent: str, head: str) -> None:
        self.notes.update({"checkout": str(repository.root), "start_commit": parent})
        if head != parent:
            stat = repository.diffstat(parent, head)
            tests = [" ".join(path.split("\n")) for path in stat.paths if is_test(path)]
            self.notes["edited_tests"] = "\n".join(tests[:_MOST_TESTS_NAMED]) or None
            self.notes.update(
                {"files": stat.files, "insertions": stat.insertions, "deletions": stat.deletions}
            )

    def end_if_asking(self) -> None:
        if asked := self.job.patiently(lambda: self.database.read(questions.unheard, self.job.task)):
            raise Ended(Verdict(Outcome.QUESTION, f"It asked: {asked.question}"))


def run_command(attempt: Attempt, runner: Runner) -> str:
    spec = attempt.spec
    argv = shell(spec.run) if spec.run else attempt.options.argv
    ending = runner.run(argv or [], attempt.output.write_command, timeout=spec.timeout, tty=bool(spec.tty))
    if ending.stopped:
        raise Stopped(ending.stopped)
    attempt.end_if_asking()
    if ending.error or ending.exit_code is None:
        raise Ended(Verdict(Outcome.FAILED, f"The command could not start: {ending.error}"))
    attempt.notes["exit_code"] = ending.exit_code
    if ending.exit_code == PUT_BACK:
        raise Ended(Verdict(Outcome.DEFERRED))
    if ending.exit_code:
        raise Ended(
            Verdict(Outcome.FAILED, f"The command {describe_exit(ending.exit_code, spec.is_sandboxed)}.")
        )
    return ""
