"""One attempt at a task: check out, copy, setup, work, commit, check, publish."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.home import Home, checkout_around
from orchestra.options import Spec
from orchestra.queue import base_checks, queries, questions
from orchestra.queue.history import Notes
from orchestra.queue.receipt import is_test
from orchestra.queue.task import Outcome
from orchestra.store.database import Database
from orchestra.workers.checks.endings import describe_exit
from orchestra.workers.checks.failures import Failure
from orchestra.workers.checks.runner import Runner, StepFailed
from orchestra.workers.git import Checkout, MergeConflict, WorkRefused, merging
from orchestra.workers.git.work import to_resume
from orchestra.workers.runner.code import AttemptCode
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import LEASE_LOST, TIMEOUT
from orchestra.workers.runner.job import Job, Verdict, verdict_on_stop
from orchestra.workers.runner.options import CommandOptions, shell
from orchestra.workers.runner.output import Output
from orchestra.workers.runner.task_files import read_result, write_inputs

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")
PUT_BACK = 75
QUOTED_OUTPUT = 12_000
_MOST_TESTS_NAMED = 50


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
    sandbox: "Sandbox | None"
    notes: Notes = field(default_factory=lambda: Notes())
    # The paths that have conflict markers when the work begins.
    conflicts: list[str] = field(default_factory=list)
    _failing_as: Outcome = Outcome.SETUP_FAILED

    @property
    def is_agents(self) -> bool:
        return self.job.permit is not None

    def run(self) -> Verdict:
        try:
            return self._in_checkout() if self.spec.isolation == "worktree" else self._in_place()
        except Ended as ended:
            return ended.verdict
        except MergeConflict as conflict:
            error = f"The code of its dependencies has a conflict in: {', '.join(conflict.paths)}"
            return Verdict(Outcome.CONFLICT, error, final=True)
        except WorkRefused as refusal:
            return Verdict(Outcome.REFUSED, str(refusal))
        except StoreUnavailable:
            raise
        except (OrchestraError, OSError) as error:
            if self.job.stopped:
                return verdict_on_stop(self.job.stopped)
            return Verdict(self._failing_as, str(error))

    def _in_place(self) -> Verdict:
        submitted_in = Path(self.spec.directory or self.options.cwd)
        root = self.options.cwd if self.options.remote or not submitted_in.is_dir() else submitted_in
        if self.spec.project:  # Its `cwd` is relative to the root, and the worker may be further down.
            root = checkout_around(root) or root
        runner = self._runner(root, None)
        self._setup(runner)
        result, _ = self._work(runner)
        self._check(runner)
        return Verdict(Outcome.DONE, result=result)

    def _in_checkout(self) -> Verdict:
        code = AttemptCode(self.job.task, self.spec, self.options.cwd, self.options.remote)
        checkout = code.check_out(self.database, self.folder, keep_conflicts=self.is_agents)
        self.conflicts = code.conflicts
        runner = self._runner(checkout.path, checkout)
        runner.copy()
        self._setup(runner)
        checkout.begin_work()
        result, said = self._work(runner)
        head = self._commit(code, checkout, said)
        self._check(runner)
        self._note_change(checkout, head)
        return Verdict(Outcome.DONE, result=result, code=code.publish(checkout, head))

    def _runner(self, root: Path, checkout: Checkout | None) -> Runner:
        return Runner(
            self.spec,
            self.guardian,
            root,
            checkout,
            self.sandbox,
            self.output.write,
            self.inherited,
            self.variables,
            self.folder.path,
        )

    def _setup(self, runner: Runner) -> None:
        try:
            runner.setup()
        except StepFailed as failed:
            verdict = self._verdict_on(failed, Outcome.SETUP_FAILED)
            if not self.is_agents or failed.ending.stopped not in (None, TIMEOUT):
                raise Ended(verdict) from None
            if not self.conflicts:
                raise Ended(
                    Verdict(Outcome.SETUP_FAILED, f"Its setup did not pass. {verdict.error}")
                ) from None
            self.output.say("The setup failed, perhaps on a conflict. The agent starts all the same.")

    def _work(self, runner: Runner) -> tuple[str, str]:
        """Its result, and its last message."""
        self._failing_as = Outcome.FAILED
        said = self.work(self, runner)
        return read_result(str(runner.result_file), said or "ok"), said

    def _commit(self, code: AttemptCode, checkout: Checkout, said: str) -> str:
        head, git = code.commit(checkout), checkout.repository.git
        if checkout.left_out:
            self.output.say(f"Left out, as copies of a secret file: {', '.join(checkout.left_out)}")
        if self.conflicts and (left := merging.with_markers(git, head, self.conflicts)):
            raise Ended(Verdict(Outcome.CONFLICT, f"Conflict markers are left in: {', '.join(left)}"))
        if not self.spec.expect_change or self.conflicts:
            return head
        if not self.is_agents and head == checkout.start:
            raise Ended(Verdict(Outcome.NO_CHANGE, "The command succeeded, but changed nothing."))
        sent_back = self.spec.redo_from and git.commit_id(self.spec.redo_from[1])
        is_as_before = sent_back and git.tree_id(to_resume(git, sent_back)) == git.tree_id(head)
        if (
            self.is_agents
            and (head == checkout.start or is_as_before)
            and not self.patiently(lambda: self.database.read(queries.has_subtasks, self.job.task))
        ):
            raise Ended(
                Verdict(Outcome.NO_CHANGE, f"The agent changed nothing. It said: {said[:QUOTED_OUTPUT]}")
            )
        return head

    def _check(self, runner: Runner) -> None:
        if not self.spec.check:
            return
        self._failing_as = Outcome.CHECK_FAILED
        try:
            runner.check(self.spec.check)
        except StepFailed as failed:
            verdict = self._verdict_on(failed, Outcome.CHECK_FAILED)
            if not self.is_agents or failed.ending.stopped or failed.ending.exit_code is None:
                raise Ended(verdict) from None
            outcome, error = Outcome.CHECK_FAILED, f"The check {failed.how}"
            base = self._base_finding(failed.line)
            if base and failed.failure.adds_nothing_to(base):
                outcome, error = Outcome.BASE_FAILING, f"{error}, as it does without this task's work"
            quoted = f"{error}.\n$ {failed.line}\n{failed.tail(QUOTED_OUTPUT)}".rstrip()
            raise Ended(Verdict(outcome, quoted)) from None
        self.notes["passed_check"] = self.spec.check
        self._failing_as = Outcome.FAILED

    def _base_finding(self, check: str) -> Failure | None:
        """How the check goes where the attempt began. Asked only after a failure, so a mended base passes."""
        from orchestra.workers.checks.clean import clean_checkout, set_up

        checkout, spec, task = self.folder.checkout, self.spec, self.job.task
        if not (checkout and checkout.start) or self.conflicts:
            return None
        key = [
            "failure",
            checkout.start,
            check,
            spec.setup,
            spec.cwd,
            spec.copy,
            sorted((spec.env or {}).items()),
        ]
        key += ["offline" if spec.network is False else "sandbox"] if self.sandbox else []
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        if known := self.patiently(lambda: self.database.read(base_checks.recall, digest)):
            return Failure.from_json(known)
        self.output.say(f"Trying the check on {checkout.start[:12]}, without this task's work.")
        self.guardian.finish()  # A service of the setup's may hold a port that the next one needs.
        found = Failure.of(0, "", checkout.path)
        try:
            with clean_checkout(
                *(self.home, checkout.repository, checkout.start, spec, os.environ, lambda _: None),
                lambda folder: write_inputs(task, [], folder.path),
                self.job.on_stop,
            ) as runner:
                runner.copy()
                set_up(runner)
                runner.check(check)
        except StepFailed as failed:
            if failed.ending.stopped not in (None, TIMEOUT):
                raise Ended(verdict_on_stop(failed.ending.stopped)) from None
            if failed.step == "setup" or failed.ending.stopped or failed.ending.exit_code is None:
                return None
            found = failed.failure
        except (OrchestraError, OSError) as error:
            self.output.say(f"The check cannot be tried there: {error}")
            return None
        self.patiently(lambda: self.database.write(base_checks.remember, digest, found.to_json()))
        return found

    def _verdict_on(self, failed: StepFailed, outcome: Outcome) -> Verdict:
        if failed.ending.stopped:
            return verdict_on_stop(failed.ending.stopped, self.spec.timeout)
        self.notes["exit_code"] = failed.ending.exit_code
        return Verdict(outcome, f"The {failed.step} {failed.how}.")

    def _note_change(self, checkout: Checkout, head: str) -> None:
        if checkout.start and head != checkout.start:
            stat = checkout.repository.diffstat(checkout.start, head)
            tests = [" ".join(path.split("\n")) for path in stat.paths if is_test(path)]
            self.notes["edited_tests"] = "\n".join(tests[:_MOST_TESTS_NAMED]) or None
            self.notes.update(
                {"files": stat.files, "insertions": stat.insertions, "deletions": stat.deletions}
            )

    def end_if_asking(self) -> None:
        if asked := self.patiently(lambda: self.database.read(questions.unheard, self.job.task)):
            raise Ended(Verdict(Outcome.QUESTION, f"It asked: {asked.question}"))

    def patiently(self, ask: Callable[[], T]) -> T:
        """Once the work is done, a database that is away for less than the lease must not undo it."""
        while True:
            try:
                return ask()
            except StoreUnavailable as error:
                if self.job.stopped or time.monotonic() > self.job.deadline:
                    raise Ended(verdict_on_stop(self.job.stopped or LEASE_LOST)) from error
                log.warning("%s will try again: %s", self.job.task.name, error)
                time.sleep(1)


def run_command(attempt: Attempt, runner: Runner) -> str:
    spec = attempt.spec
    argv = shell(spec.run) if spec.run else attempt.options.argv
    ending = runner.run(argv or [], attempt.output.write_command, tty=bool(spec.tty))
    if ending.stopped:
        raise Ended(verdict_on_stop(ending.stopped, spec.timeout))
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
