"""One attempt at a command task: prepare, setup, command, commit, check."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.options import Spec
from orchestra.queue import questions
from orchestra.queue.history import Notes
from orchestra.queue.receipt import is_test
from orchestra.queue.task import Outcome
from orchestra.store.database import Database
from orchestra.workers.git import MergeConflict, Worktree
from orchestra.workers.runner.code import AttemptCode
from orchestra.workers.runner.endings import describe_exit
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import LEASE_LOST, Ending
from orchestra.workers.runner.guardian.streams import Sink
from orchestra.workers.runner.job import Job, Verdict, verdict_on_stop
from orchestra.workers.runner.options import CommandOptions, shell
from orchestra.workers.runner.output import Output
from orchestra.workers.runner.task_files import read_result

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")

PUT_BACK = 75
_MOST_TESTS_NAMED = 50


class Ended(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@dataclass
class CommandAttempt:
    job: Job
    # Read from the database before the attempt starts, so nothing that it does can change its own check.
    spec: Spec
    options: CommandOptions
    database: Database
    guardian: Guardian
    folder: AttemptFolder
    output: Output
    env: Mapping[str, str]
    sandbox: "Sandbox | None"
    notes: Notes = field(default_factory=lambda: Notes())
    _root: Path = Path()
    _failing_as: Outcome = Outcome.SETUP_FAILED

    resolves_conflicts: ClassVar[bool] = False

    def run(self) -> Verdict:
        try:
            return self._in_worktree() if self.spec.isolation == "worktree" else self._in_place()
        except Ended as ended:
            return ended.verdict
        except MergeConflict as conflict:
            error = f"The code of its dependencies has a conflict in: {', '.join(conflict.paths)}"
            return Verdict(Outcome.CONFLICT, error, final=True)
        except StoreUnavailable:
            raise
        except (OrchestraError, OSError) as error:
            if self.job.stopped:
                return verdict_on_stop(self.job.stopped)
            return Verdict(self._failing_as, str(error))

    def _in_place(self) -> Verdict:
        submitted_in = Path(self.spec.directory or self.options.cwd)
        self._root = self.options.cwd if self.options.remote or not submitted_in.is_dir() else submitted_in
        self._setup()
        self._command()
        result = self._result()
        self._check()
        return Verdict(Outcome.DONE, result=result)

    def _in_worktree(self) -> Verdict:
        code = AttemptCode(self.job.task, self.spec, self.options.cwd, self.options.remote)
        worktree = code.check_out(self.database, self.folder, self.resolves_conflicts)
        self._root = worktree.path
        self.env = worktree.environment(self.env)
        self._setup()
        worktree.begin_work()
        self._command()
        result = self._result()
        head = code.commit(worktree)
        self._require_change(worktree, head)
        self._check()
        self._note_change(worktree, head)
        return Verdict(Outcome.DONE, result=result, code=code.publish(worktree, head))

    def _setup(self) -> None:
        if self.spec.setup:
            self.output.say(f"setup: {self.spec.setup}")
            # What it starts, a database say, serves the command and the check.
            ending = self._spawn(
                shell(self.spec.setup), self._root, self.env, self.output.write, keep_children=True
            )
            self._judge("setup", ending)

    def _command(self) -> None:
        self._failing_as = Outcome.FAILED
        argv = shell(self.spec.run) if self.spec.run else self.options.argv
        ending = self._spawn(
            argv or [], self._root, self.env, self.output.write_command, tty=bool(self.spec.tty)
        )
        if not ending.stopped:
            self._end_if_asking()
        self._judge("command", ending)

    def _end_if_asking(self) -> None:
        if asked := self._patiently(lambda: self.database.read(questions.unheard, self.job.task)):
            raise Ended(Verdict(Outcome.QUESTION, f"It asked: {asked.question}"))

    def _patiently(self, ask: Callable[[], T]) -> T:
        """Once the work is done, a database that is away for less than the lease must not undo it."""
        while True:
            try:
                return ask()
            except StoreUnavailable as error:
                if self.job.stopped or time.monotonic() > self.job.deadline:
                    raise Ended(verdict_on_stop(self.job.stopped or LEASE_LOST)) from error
                log.warning("%s will try again: %s", self.job.task.name, error)
                time.sleep(1)

    def _result(self) -> str:
        return read_result(self.env["ORCHESTRA_RESULT_FILE"])

    def _require_change(self, worktree: Worktree, head: str) -> None:
        if self.spec.expect_change and head == worktree.start:
            raise Ended(Verdict(Outcome.NO_CHANGE, "The command succeeded, but changed nothing."))

    def _check(self) -> None:
        if self.spec.check:
            self._failing_as = Outcome.CHECK_FAILED
            self.output.say(f"check: {self.spec.check}")
            self._run_check(self.spec.check)
            self.notes["passed_check"] = self.spec.check
            self._failing_as = Outcome.FAILED

    def _run_check(self, check: str) -> None:
        self._judge("check", self._spawn(shell(check), self._root, self.env, self.output.write))

    def _note_change(self, worktree: Worktree, head: str) -> None:
        if worktree.start and head != worktree.start:
            stat = worktree.repository.diffstat(worktree.start, head)
            tests = [" ".join(path.split("\n")) for path in stat.paths if is_test(path)]
            self.notes["edited_tests"] = "\n".join(tests[:_MOST_TESTS_NAMED]) or None
            self.notes.update(
                {"files": stat.files, "insertions": stat.insertions, "deletions": stat.deletions}
            )

    def _spawn(
        self,
        argv: Sequence[str],
        root: Path,
        env: Mapping[str, str],
        output: Sink,
        *,
        tty: bool = False,
        keep_children: bool = False,
        tree: Worktree | None = None,
    ) -> Ending:
        cwd = root / (self.spec.cwd or "")
        env = {**env, "PWD": str(cwd)}
        if self.sandbox:
            argv, cwd, env = self.sandbox.enter(argv, cwd, env, tree or self.folder.worktree, tty=tty)
        return self.guardian.run(
            argv,
            cwd=cwd,
            env=env,
            output=output,
            timeout=self.spec.timeout,
            tty=tty,
            keep_children=keep_children,
        )

    def _judge(self, name: str, ending: Ending) -> None:
        if ending.stopped:
            raise Ended(verdict_on_stop(ending.stopped, self.spec.timeout))
        if ending.error or ending.exit_code is None:
            raise Ended(Verdict(self._failing_as, f"The {name} could not start: {ending.error}"))
        if name == "command" or ending.exit_code:
            self.notes["exit_code"] = ending.exit_code
        if name == "command" and ending.exit_code == PUT_BACK:
            raise Ended(Verdict(Outcome.DEFERRED))
        if ending.exit_code:
            how = describe_exit(ending.exit_code, self.spec.is_sandboxed)
            raise Ended(Verdict(self._failing_as, f"The {name} {how}."))
