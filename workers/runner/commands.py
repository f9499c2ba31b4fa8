"""A slot's means of running commands: its guardian and berth, and the life of each attempt's folder."""

import logging
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestra.errors import GitError, OrchestraError, SandboxUnavailable, StoreUnavailable
from orchestra.options import Spec
from orchestra.org import confinement, tokens
from orchestra.org.authority import Caller
from orchestra.queue import history, queries, questions
from orchestra.queue.queue import Queue
from orchestra.queue.task import Outcome, Task
from orchestra.workers.environment import inherited
from orchestra.workers.runner import gc
from orchestra.workers.runner.attempt import Attempt, Work, run_command
from orchestra.workers.runner.berth import Berth
from orchestra.workers.runner.casting import Casting
from orchestra.workers.runner.folder import AttemptFolder, attempts_root
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.job import Job, Verdict
from orchestra.workers.runner.options import CommandOptions
from orchestra.workers.runner.output import Output
from orchestra.workers.runner.task_files import write_inputs

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

log = logging.getLogger("orchestra.worker")

# A closing pane signals the runner and its guardians at once, and either may hear it first.
_SIGNAL_SKEW = 1.0
# A worker that was told to stop waits for this push.
_SHARE_SECONDS = 30.0


class Commands:
    def __init__(
        self,
        queue: Queue,
        options: CommandOptions,
        casting: Casting,
        caller: Caller,
        name: str,
        stopping: threading.Event,
    ) -> None:
        self._home, self._database = queue.home, queue.database
        self._options = options
        self._casting = casting
        self._caller = caller
        self._name = name
        self._stopping = stopping
        self._root = attempts_root(self._home, self._database)
        self._root_token = self._home.root_token()
        self._inherited = inherited(os.environ, self._home)
        self._berth = Berth(self._home)
        self._guardian = Guardian(self._database.write_lock)
        self._untidy: tuple[Task, AttemptFolder, Verdict] | None = None
        self._attempt: Attempt | None = None

    def close(self) -> None:
        self._guardian.close()
        self._berth.close()
        if self._untidy:
            self._untidy[1].let_go()

    def renewed(self, seconds_left: float) -> None:
        self._guardian.renew(seconds_left)

    def clear_after_dead_runners(self) -> None:
        for cleared in gc.clear_dead_attempts(self._database, self._root):
            saved = f" Its work is under {cleared.saved_ref}." if cleared.saved_ref else ""
            log.info("Cleared attempt %d of %s, whose runner died.%s", cleared.attempt, cleared.id8, saved)
            if cleared.problem:
                log.warning("%s %s", cleared.kept_tree or "", cleared.problem)

    def run(self, job: Job) -> Verdict:
        """When this returns, the attempt's processes are gone and its work is under a ref."""
        try:
            folder = AttemptFolder.create(self._root, job.task.id8, job.task.claims)
        except OSError as error:
            return Verdict(Outcome.SETUP_FAILED, f"Cannot make a folder in {self._root}: {error.strerror}.")
        spec, self._attempt = self._options.defaults, None
        try:
            spec, task = self._casting.spec(job.task), job.task
            if task.claims > 1:
                gc.end_earlier_attempts(self._root, task)
                task = self._database.read(queries.with_history, task)
                if any(attempt.outcome == Outcome.QUESTION for attempt in task.history[-2:]):
                    spec = replace(spec, on_retry="continue")
            verdict = self._guarded(job, task, spec, folder)
        except SandboxUnavailable:
            if folder.checkout is None:
                folder.remove()
            folder.let_go()
            raise
        except StoreUnavailable as error:
            log.warning("%s is put back: %s", job.task.name, error)
            verdict = Verdict(Outcome.DEFERRED)
        except (OrchestraError, OSError) as error:
            verdict = Verdict(Outcome.SETUP_FAILED, str(error))
        except Exception as error:
            # One task that nobody foresaw must not stop every worker that claims it.
            verdict = Verdict(Outcome.FAILED, f"Cannot run it: {error!r}\n{traceback.format_exc()}")
        if verdict.outcome == Outcome.RELEASED and not self._stopping.wait(_SIGNAL_SKEW):
            # Only the guardian was signalled. Giving the attempt back each time would have no ceiling.
            verdict = replace(verdict, outcome=Outcome.FAILED, error="Its guardian was told to stop.")
        if job.permit and verdict.outcome == Outcome.FAILED:
            # An agent's own failures have other names. This was the machinery's.
            verdict = replace(verdict, outcome=Outcome.CRASH)
        verdict.notes.update(folder.save(accepted=verdict.outcome == Outcome.DONE))
        if spec.on_retry == "continue":
            self._share_saved_work(folder, verdict.notes.get("saved_ref"))
        self._untidy = job.task, folder, verdict
        return verdict

    def tidy(self, accepted: bool) -> None:
        """After the settling: only an accepted commit gets a branch, and one that was refused is saved."""
        if self._untidy is None:
            return
        task, folder, verdict = self._untidy
        if verdict.code and not accepted:
            verdict.notes.update(folder.save())
            self._database.write(history.note, task.seq, task.claims, **verdict.notes)
        if verdict.code and accepted and (attempt := self._attempt) and attempt.repository:
            done = replace(task, commit=verdict.code.commit, branch=verdict.code.branch)
            for problem in (
                gc.point_branch(attempt.repository, done),
                attempt.branch and attempt.branch.show(),
            ):
                if problem:
                    log.warning("%s", problem)
        try:
            if kept := verdict.notes.get("kept_tree"):
                log.warning("The worktree of %s stays at %s. %s", task.name, kept, folder.why_kept())
            else:
                folder.remove()
        except (GitError, OSError) as error:
            log.warning("Cannot remove %s: %s. `orchestra gc` will try again.", folder.path, error)
        folder.let_go()
        self._untidy = None

    def _share_saved_work(self, folder: AttemptFolder, ref: str | None) -> None:
        """The next attempt may be another machine's."""
        if self._options.remote and folder.checkout and ref:
            try:
                folder.checkout.repository.push(self._options.remote, ref, ref, _SHARE_SECONDS)
            except OrchestraError as error:
                log.warning("The work under %s is on this machine only: %s", ref, error)

    def _guarded(self, job: Job, task: Task, spec: Spec, folder: AttemptFolder) -> Verdict:
        with folder.lock_processes() as lock:
            self._guardian.begin(job.deadline - time.monotonic(), lock)
        try:
            job.on_stop(self._guardian.stop)
            with ExitStack() as stack:
                output = stack.enter_context(closing(Output(self._home, job.task, self._name, self._options)))
                attempt = Attempt(
                    job=job,
                    spec=spec,
                    work=_work_of(job),
                    options=self._options,
                    home=self._home,
                    database=self._database,
                    guardian=self._guardian,
                    folder=folder,
                    output=output,
                    inherited=self._inherited,
                    variables=self._variables(task, spec, folder),
                    open_sandbox=lambda spec: stack.enter_context(self._sandbox(task, spec, folder)),
                )
                self._attempt = attempt
                verdict = attempt.run()
                if verdict.error:
                    # The rest quotes what the log has already.
                    is_quoting = job.permit or "\n$ " in verdict.error
                    output.say(verdict.error.partition("\n")[0] if is_quoting else verdict.error)
                return verdict
        finally:
            job.on_stop(None)
            self._guardian.finish()
            folder.end_processes()

    @contextmanager
    def _sandbox(self, task: Task, spec: Spec, folder: AttemptFolder) -> Iterator["Sandbox | None"]:
        if not spec.is_sandboxed:
            yield None
            return
        from orchestra.workers.sandbox.box import Sandbox

        with closing(Sandbox(self._home, folder.path, network=spec.network is not False)) as sandbox:
            self._database.write(confinement.confine, task, spec)
            sandbox.open_door(tokens.for_attempt(self._root_token, task, self._caller))
            yield sandbox

    def _variables(self, task: Task, spec: Spec, folder: AttemptFolder) -> dict[str, str]:
        parents = self._database.read(queries.parents, task) if task.depends_on else []
        asked = self._database.read(questions.of_task, task.seq) if task.claims > 1 else []
        variables = write_inputs(
            task,
            parents,
            folder.path,
            asked,
            # Many of an agent's attempts spend none, so it gets the number that `show` gives.
            ATTEMPT=str(task.attempts if spec.prompt is None else task.claims),
            TOKEN=tokens.for_attempt(self._root_token, task, self._caller),
            **({"WORKTREE": str(folder.path / "tree")} if spec.isolation == "worktree" else {}),
        )
        return variables | self._berth.variables(spec.directory or str(self._options.cwd))


def _work_of(job: Job) -> Work:
    if job.permit is None:
        return run_command
    from orchestra.workers.runner.agent_run import run_agent

    return run_agent
