"""Running a slot's attempts, with its supervisor and its resources, and the life of each attempt's folder."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from orchestra.errors import GitError, OrchestraError, SandboxUnavailable
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.queue import history
from orchestra.queue.claimed import AttemptResult, ClaimedTask
from orchestra.queue.queue import Queue
from orchestra.queue.task import Outcome, Task
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.process.environment import inherited
from orchestra.workers.process.slot_resources import SlotResources
from orchestra.workers.process.supervisor import Supervisor
from orchestra.workers.worker import recovery
from orchestra.workers.worker.attempt import run_attempt
from orchestra.workers.worker.options import CommandOptions
from orchestra.workers.worker.output import Output
from orchestra.workers.worker.recovery import attempts_root
from orchestra.workers.worker.steps.state import AttemptState, Work
from orchestra.workers.worker.task_options import TaskOptions
from orchestra.workers.worker.work.command import run_command

log = logging.getLogger("orchestra.worker")

# A worker that was told to stop waits for this push.
_SHARE_SECONDS = 30.0


class Executor:
    def __init__(
        self,
        queue: Queue,
        options: CommandOptions,
        task_options: TaskOptions,
        caller: Caller,
        name: str,
        stopping: threading.Event,
    ) -> None:
        self._home, self._database = queue.home, queue.database
        self._options = options
        self._task_options = task_options
        self._caller = caller
        self._name = name
        self._stopping = stopping
        self._root = attempts_root(self._home, self._database)
        self._root_token = self._home.root_token()
        self._inherited = inherited(os.environ, self._home)
        self._resources = SlotResources(self._home)
        self._supervisor = Supervisor(self._database.write_lock)
        self._untidy: tuple[AttemptState, AttemptResult] | None = None

    def close(self) -> None:
        self._supervisor.close()
        self._resources.close()
        if self._untidy:
            self._untidy[0].folder.unlock()

    def renewed(self, seconds_left: float) -> None:
        self._supervisor.renew(seconds_left)

    def recover_dead_attempts(self) -> None:
        for cleared in recovery.clear_dead_attempts(self._database, self._root):
            saved = f" Its work is under {cleared.saved_ref}." if cleared.saved_ref else ""
            log.info("Cleared attempt %d of %s, whose worker died.%s", cleared.attempt, cleared.id8, saved)
            if cleared.problem:
                log.warning("%s %s", cleared.kept_tree or "", cleared.problem)

    def run(self, claimed: ClaimedTask) -> AttemptResult:
        """When this returns, the attempt's processes are gone and its work is under a ref."""
        task = claimed.task
        with ExitStack() as stack:
            try:
                output = stack.enter_context(closing(Output(self._home, task, self._name, self._options)))
                folder = RunFolder.create(self._root, task.id8, task.claims)
            except OSError as error:
                place = error.filename or self._root
                return AttemptResult(Outcome.SETUP_FAILED, f"Cannot make {place}: {error.strerror}.")
            attempt = AttemptState(
                claimed=claimed,
                options=self._options,
                home=self._home,
                database=self._database,
                supervisor=self._supervisor,
                resources=self._resources,
                folder=folder,
                output=output,
                inherited=self._inherited,
                token=tokens.for_attempt(self._root_token, task, self._caller),
            )
            try:
                result = run_attempt(attempt, _work_of(claimed), self._task_options, self._stopping)
            except SandboxUnavailable:
                if folder.checkout is None:
                    folder.remove()
                folder.unlock()
                raise
            if result.error:
                # The rest quotes what the log has already.
                is_quoting = claimed.grant or "\n$ " in result.error
                output.say(result.error.partition("\n")[0] if is_quoting else result.error)
        result.notes.update(recovery.save_work(folder, accepted=result.outcome == Outcome.DONE))
        if attempt.spec.on_retry == "continue":
            self._share_saved_work(folder, result.notes.get("saved_ref"))
        self._untidy = attempt, result
        return result

    def tidy(self, accepted: bool) -> Callable[[], None] | None:
        """Once the result is recorded: a refused commit is saved, and an accepted one gets a branch.

        Returns what is left to do for an accepted one, for which the next attempt need not wait.
        """
        if self._untidy is None:
            return None
        attempt, result = self._untidy
        task, folder, repository = attempt.task, attempt.folder, attempt.repository
        if result.code and not accepted:
            result.notes.update(recovery.save_work(folder))
            self._database.write(history.note, task.seq, task.claims, **result.notes)
        self._untidy, kept = None, result.notes.get("kept_tree")
        if not (result.code and accepted and repository):
            _remove(folder, task, kept)
            return None
        if folder.checkout and not kept:
            folder.checkout.passes_environment = not (attempt.runner and attempt.runner.has_failed)
            with suppress(GitError):  # `_remove` tries again, and says why it fails.
                folder.checkout.release()
        done = replace(task, commit=result.code.commit, branch=result.code.branch)

        def show_and_remove() -> None:
            # In this order, since a folder that is left tells `gc` to make the branches.
            if problem := recovery.show_branches(self._database, repository, done):
                log.warning("%s", problem)
            _remove(folder, task, kept)

        return show_and_remove

    def _share_saved_work(self, folder: RunFolder, ref: str | None) -> None:
        """The next attempt may be another machine's."""
        if self._options.remote and folder.checkout and ref:
            try:
                folder.checkout.repository.push(self._options.remote, ref, ref, _SHARE_SECONDS)
            except OrchestraError as error:
                log.warning("The work under %s is on this machine only: %s", ref, error)


def _remove(folder: RunFolder, task: Task, kept_tree: str | None) -> None:
    try:
        if kept_tree:
            log.warning("The worktree of %s stays at %s. %s", task.name, kept_tree, folder.why_kept())
        else:
            folder.remove()
    except (GitError, OSError) as error:
        log.warning("Cannot remove %s: %s. `orchestra gc` will try again.", folder.path, error)
    folder.unlock()


def _work_of(claimed: ClaimedTask) -> Work:
    if claimed.grant is None:
        return run_command
    from orchestra.workers.worker.work.agent import run_agent

    return run_agent
