"""One attempt at a command task: prepare, setup, command, commit, check."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.queue.history import Notes
from orchestra.queue.spec import Spec
from orchestra.queue.task import Outcome
from orchestra.store.database import Database
from orchestra.workers.git import MergeConflict
from orchestra.workers.runner.briefing import read_result
from orchestra.workers.runner.code import AttemptCode
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.job import Job, Verdict, verdict_on_stop
from orchestra.workers.runner.options import CommandOptions, shell
from orchestra.workers.runner.output import Output

PUT_BACK = 75


class _Ended(Exception):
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
    notes: Notes = field(default_factory=lambda: Notes())
    _root: Path = Path()
    _failing_as: Outcome = Outcome.SETUP_FAILED

    def run(self) -> Verdict:
        try:
            return self._in_worktree() if self.spec.isolation == "worktree" else self._in_place()
        except _Ended as ended:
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
        result = read_result(self.folder.path)
        self._check()
        return Verdict(Outcome.DONE, result=result)

    def _in_worktree(self) -> Verdict:
        code = AttemptCode(self.job.task, self.spec, self.options.cwd, self.options.remote)
        worktree = code.check_out(self.database, self.folder)
        self._root = worktree.path
        self.env = worktree.environment(self.env)
        self._setup()
        worktree.begin_work()
        self._command()
        result = read_result(self.folder.path)
        head = code.commit(worktree)
        if self.spec.expect_change and head == worktree.start:
            return Verdict(Outcome.NO_CHANGE, "The command succeeded, but changed nothing.")
        self._check()
        return Verdict(Outcome.DONE, result=result, code=code.publish(worktree, head))

    def _setup(self) -> None:
        if self.spec.setup:
            self.output.say(f"setup: {self.spec.setup}")
            # What it starts, a database say, serves the command and the check.
            self._step("setup", shell(self.spec.setup), keep_children=True)

    def _command(self) -> None:
        self._failing_as = Outcome.FAILED
        argv = shell(self.spec.run) if self.spec.run else self.options.argv
        self._step("command", argv or [])

    def _check(self) -> None:
        if self.spec.check:
            self._failing_as = Outcome.CHECK_FAILED
            self.output.say(f"check: {self.spec.check}")
            self._step("check", shell(self.spec.check))
            self._failing_as = Outcome.FAILED

    def _step(self, name: str, argv: Sequence[str], keep_children: bool = False) -> None:
        cwd = self._root / (self.spec.cwd or "")
        ending = self.guardian.run(
            argv,
            cwd=cwd,
            env={**self.env, "PWD": str(cwd)},
            output=self.output.write,
            timeout=self.spec.timeout,
            tty=bool(self.spec.tty) and name == "command",
            keep_children=keep_children,
        )
        if ending.stopped:
            raise _Ended(verdict_on_stop(ending.stopped, self.spec.timeout))
        if ending.error or ending.exit_code is None:
            raise _Ended(Verdict(self._failing_as, f"The {name} could not start: {ending.error}"))
        if name == "command" or ending.exit_code:
            self.notes["exit_code"] = ending.exit_code
        if name == "command" and ending.exit_code == PUT_BACK:
            raise _Ended(Verdict(Outcome.DEFERRED))
        if ending.exit_code:
            raise _Ended(Verdict(self._failing_as, f"The {name} {_describe(ending.exit_code)}."))


def _describe(exit_code: int) -> str:
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with {exit_code}"
