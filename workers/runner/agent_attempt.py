"""One attempt by an agent. It goes as a command's does, and tells the agent's failures from all others."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from orchestra import config, limits
from orchestra.errors import OrchestraError
from orchestra.queue import base_checks, goals, queries
from orchestra.queue.task import Outcome
from orchestra.workers.git import Worktree
from orchestra.workers.runner.agent_run import AgentRun
from orchestra.workers.runner.attempt import CommandAttempt, Ended
from orchestra.workers.runner.endings import describe_exit
from orchestra.workers.runner.findings import Finding
from orchestra.workers.runner.guardian.protocol import TIMEOUT, Ending
from orchestra.workers.runner.job import Verdict, verdict_on_stop
from orchestra.workers.runner.options import shell
from orchestra.workers.runner.prompt import Brief
from orchestra.workers.runner.task_files import read_result

_KEPT_OUTPUT = 1 << 20
_QUOTED_OUTPUT = 12_000


class _Tail(bytearray):
    """The end of a command's output."""

    def add(self, data: bytes) -> None:
        self.extend(data)
        del self[:-_KEPT_OUTPUT]

    @property
    def text(self) -> str:
        return self.decode(errors="replace")


@dataclass(kw_only=True)
class AgentAttempt(CommandAttempt):
    settings: config.Settings
    _final_message: str = ""

    resolves_conflicts = True

    def _setup(self) -> None:
        try:
            super()._setup()
        except Ended as ended:
            if ended.verdict.outcome not in (Outcome.SETUP_FAILED, Outcome.TIMEOUT):
                raise
            if not self._conflicts:
                error = f"Its setup did not pass. {ended.verdict.error}"
                raise Ended(Verdict(Outcome.SETUP_FAILED, error)) from None
            self.output.say("The setup failed, perhaps on a conflict. The agent starts all the same.")

    def _command(self) -> None:
        assert self.job.permit
        run = AgentRun(
            self.job,
            self.job.permit,
            self.spec,
            self.settings,
            self.database,
            self.guardian,
            self.output,
            self.sandbox,
        )
        cwd = self._root / (self.spec.cwd or "")
        ending, report = run.run(str(self._brief()), self.folder.path, cwd, self.env, self.folder.worktree)
        self._failing_as, self._final_message = Outcome.CRASH, report.final_message
        self.notes["exit_code"] = ending.exit_code
        self.notes["model"] = report.model
        self.notes["conversation_id"] = report.conversation_id
        self.notes["denied"] = "\n".join(report.denied) or None
        if ending.stopped:
            raise Ended(verdict_on_stop(ending.stopped, self.spec.timeout))
        if ending.error:
            fix = "Install it, or name another with `agent`. `orchestra doctor` shows which there are."
            raise Ended(
                Verdict(Outcome.SETUP_FAILED, f"The agent did not start. {ending.error} {fix}", final=True)
            )
        self._end_if_asking()
        if trouble := report.trouble:
            raise Ended(Verdict(Outcome(trouble.kind), trouble.message, resets_at=trouble.resets_at))

    def _brief(self) -> Brief:
        task, worktree = self.job.task, self.folder.worktree
        goal = self.database.read(goals.get, task.goal_id) if task.goal_id else None
        return Brief(
            self.spec,
            task.title,
            goal.notes if goal else None,
            self.database.read(queries.parents, task),
            Path(self.env["ORCHESTRA_FEEDBACK_FILE"]).read_text("utf-8", "replace"),
            self._conflicts,
            is_resumed=bool(worktree and worktree.is_resumed),
        )

    @property
    def _conflicts(self) -> list[str]:
        return self.folder.worktree.conflicts if self.folder.worktree else []

    def _result(self) -> str:
        return read_result(self.env["ORCHESTRA_RESULT_FILE"], limits.storable(self._final_message) or "ok")

    def _require_change(self, worktree: Worktree, head: str) -> None:
        if left := worktree.markers_left(head):
            raise Ended(Verdict(Outcome.CONFLICT, f"Conflict markers are left in: {', '.join(left)}"))
        earlier_work = self.spec.redo_from[1] if self.spec.redo_from else None
        is_unchanged = head in (worktree.start, earlier_work) and not self._conflicts
        if (
            is_unchanged
            and self.spec.expect_change
            and not self._patiently(lambda: self.database.read(queries.has_subtasks, self.job.task))
        ):
            said = self._final_message[:_QUOTED_OUTPUT]
            raise Ended(Verdict(Outcome.NO_CHANGE, f"The agent changed nothing. It said: {said}"))

    def _run_check(self, check: str) -> None:
        tail = _Tail()

        def show(data: bytes) -> None:
            tail.add(data)
            self.output.write(data)

        ending = self._spawn(shell(check), self._root, self.env, show)
        if ending.stopped or ending.exit_code is None:
            self._judge("check", ending)
        if not ending.exit_code:
            return
        self.notes["exit_code"] = ending.exit_code
        base = self._base_finding(check)
        outcome, error = Outcome.CHECK_FAILED, f"The check {describe_exit(ending.exit_code)}"
        if base and Finding.of(ending.exit_code, tail.text, self._root).adds_nothing_to(base):
            outcome, error = Outcome.BASE_FAILING, f"{error}, as it does without this task's work"
        raise Ended(Verdict(outcome, f"{error}.\n$ {check}\n{tail.text[-_QUOTED_OUTPUT:]}".rstrip()))

    def _base_finding(self, check: str) -> Finding | None:
        """How the check goes where the attempt began. Asked only after a failure, so a mended base passes."""
        worktree, spec = self.folder.worktree, self.spec
        if not (worktree and worktree.start) or self._conflicts:
            return None
        key = [worktree.start, check, spec.setup, spec.cwd, spec.copy, sorted((spec.env or {}).items())]
        key += ["offline" if spec.network is False else "sandbox"] if self.sandbox else []
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        if known := self._patiently(lambda: self.database.read(base_checks.recall, digest)):
            return Finding.from_json(known)
        self.output.say(f"Trying the check on {worktree.start[:12]}, without this task's work.")
        try:
            found = self._try_base(self.folder.base_worktree(worktree), worktree.start, check)
        except (OrchestraError, OSError) as error:
            self.output.say(f"The check cannot be tried there: {error}")
            return None
        if found:
            self._patiently(lambda: self.database.write(base_checks.remember, digest, found.to_json()))
        return found

    def _try_base(self, base: Worktree, commit: str, check: str) -> Finding | None:
        base.create(commit, [])
        base.copy(self.spec.copy or ())
        env, tail, ending = {**self.env, "ORCHESTRA_WORKTREE": str(base.path)}, _Tail(), Ending(0)
        if self.spec.setup:
            ending = self._spawn(
                shell(self.spec.setup), base.path, env, lambda _: None, keep_children=True, tree=base
            )
        is_set_up = ending.exit_code == 0 and not ending.stopped
        if is_set_up:
            ending = self._spawn(shell(check), base.path, env, tail.add, tree=base)
        if ending.stopped not in (None, TIMEOUT):
            raise Ended(verdict_on_stop(ending.stopped))
        if not is_set_up or ending.stopped or ending.exit_code is None:
            return None
        return Finding.of(ending.exit_code, tail.text, base.path)
