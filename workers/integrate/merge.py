"""One task's way through the merge queue: rebase onto the candidate ahead, check, wait for its turn."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from orchestra.errors import TIMEOUT, Stopped, StoreError
from orchestra.queue import branches, finished, graph, merge_queue, queries
from orchestra.queue.branches import Branch
from orchestra.queue.claimed import AttemptResult, ClaimedTask, OnBranch
from orchestra.queue.finished import Finished, Repair
from orchestra.queue.leases import Code
from orchestra.queue.merge_queue import MergeQueue, Stage
from orchestra.queue.receipt import ACCEPTED_RED, FLAKY
from orchestra.queue.task import Outcome, Task, attempt_ref
from orchestra.store.engine import Transaction
from orchestra.workers.checks.checker import Checker, failure_in, first_failing, is_shared
from orchestra.workers.checks.failures import Failure
from orchestra.workers.checks.runner import CheckoutRunner, StepFailed
from orchestra.workers.git import branch_name, merging
from orchestra.workers.git.command import printable
from orchestra.workers.git.config import with_identity
from orchestra.workers.integrate.goal_branch import GoalBranch, may_reopen, push
from orchestra.workers.integrate.replay import conflict_reason

T = TypeVar("T")
# The reason for ending a check whose candidate has fallen out of the queue.
_OUTDATED = "outdated"


@dataclass
class Merger:
    """It raises Stopped when its task is stopped."""

    claimed: ClaimedTask
    branch: GoalBranch
    # With the task's own options.
    checker: Checker
    _note: str | None = field(default=None, init=False)

    def try_base_first(self, branch: Branch) -> bool:
        """So that a red base is reported at the start. False if it is not this task's turn to try it."""
        if is_first := self._is_shared and self.claimed.write(branches.take_first_base_check, self._goal_id):
            self._base_failure(branch)
        return is_first

    def wait_for_paths(self, paths: frozenset[str]) -> None:
        """Before a repair starts: until no candidate that changes a reserved path is in the queue."""
        self._wait(lambda queue: all(paths.isdisjoint(entry.paths) for entry in queue.chain) or None)

    def merge(self, work: Finished, runner: CheckoutRunner | None) -> AttemptResult:
        """`runner` is that of the checkout in which the work was done, if the check may use it."""
        while True:
            queue = self._wait(lambda queue: queue)
            if queue.branch.is_stale:
                self.branch.follow()
            elif queue.repair_holding(work.paths, self.claimed.task.seq):
                return self._result(Outcome.WAITED, "Another task's repair has reserved the same files.")
            elif result := self._try(work, queue, runner):
                return result
            # Its files may have changed in a check, and its processes have ended.
            runner = runner if runner and runner.supervisor.is_in_attempt else None

    def _try(self, work: Finished, queue: MergeQueue, runner: CheckoutRunner | None) -> AttemptResult | None:
        """Rebase, join, check and wait, once. None means try again, because the work ahead has changed."""
        repository, task, spec = self.branch.repository, self.claimed.task, self.checker.spec
        git, is_empty = repository.git, work.commit == work.start
        parent = queue.end
        if is_empty:  # It has nothing to add, so it is checked on accepted work alone.
            parent = work.start if runner else queue.branch.tip
        self.branch.fetch(parent)
        may_keep_both = bool(spec.prompt and self.checker.lines)
        merged = merging.apply_change(git, work.start, work.commit, parent, may_keep_both)
        is_empty = is_empty or merged.tree == git.tree_id(parent)
        if (merged.conflicts or is_empty) and not self._leave_and_await_acceptance(parent):
            if runner and is_empty:
                runner.supervisor.finish()
            return None
        if merged.conflicts:
            paths = list(map(printable, merged.conflicts))
            return self._repair(Repair(conflict_reason(paths), merged.conflicts))
        candidate = self._make_candidate(work, parent, None if is_empty else merged.tree)
        joining = (task, self.claimed.lease, parent, candidate, work.paths, spec.is_sandboxed)
        if not (is_empty or self.claimed.write(merge_queue.join, *joining)):
            return None

        checker = replace(
            self.checker, spec=replace(spec, sandbox=spec.sandbox or queue.is_sandboxed or None)
        )
        try:
            with self._stopped_if_outdated(None if is_empty else candidate, checker) as watched:
                failed = self._check(watched, candidate, runner, work)
        except Stopped as stopped:
            if stopped.reason != _OUTDATED:
                raise
            return None
        if failed:
            return (
                self._blame(checker, failed, work, parent)
                if self._leave_and_await_acceptance(parent)
                else None
            )
        if not (is_empty or self._wait_for_turn(parent, candidate)):
            return None
        identity = self.branch.goal.repository or ""
        own = (None, None) if is_empty else (candidate, branch_name(task.queue, task.id8))
        result = replace(
            self._result(Outcome.DONE, None, parent),
            result=work.result,
            code=Code(identity, candidate, *own),
        )
        if spec.check:
            result.notes.update({"passed_check": spec.check, "check_note": self._note})
        return result

    def _make_candidate(self, work: Finished, parent: str, tree: str | None) -> str:
        """The work as a commit on the parent, kept under a ref. With no tree, that is the parent itself."""
        repository, task, git = self.branch.repository, self.claimed.task, self.branch.repository.git
        candidate = work.commit if tree else parent
        if tree and parent != work.start:
            candidate = with_identity(git).commit_tree(tree, [parent], git.message(work.commit))
        repository.keep(attempt_ref(task.id8, task.claims, "head"), candidate)
        if self.branch.remote:
            push(repository, self.branch.remote, candidate, attempt_ref(task.id8, task.claims, candidate))
        return candidate

    def _check(
        self, checker: Checker, commit: str, runner: CheckoutRunner | None, work: Finished
    ) -> StepFailed | None:
        """In the task's own checkout if that holds this very commit, and otherwise in a clean one."""
        self._note, failed, is_in_place = None, None, commit == work.commit
        if runner:
            try:
                if is_in_place:
                    checker.on_stop(runner.supervisor.stop)
                    failed = failure_in(runner, checker.lines)
            finally:  # A service of its setup may hold a port that the next setup needs.
                runner.supervisor.finish()
        if not (runner and is_in_place):
            failed = checker.failure(commit, is_fresh=work.repairs > 0)
        elif failed is None and checker.lines:
            checker.note_pass(commit, is_fresh=False)
        if failed is None:
            return None
        if self._is_red_that_is_accepted(checker, failed):
            self._note = ACCEPTED_RED
            return None
        # Never in the same checkout, where a check that fixes what it finds would pass on other files.
        if failed.ending.stopped != TIMEOUT and checker.failure(commit, remembered=False) is None:
            self._note = FLAKY
            return None
        return failed

    def _is_red_that_is_accepted(self, checker: Checker, failed: StepFailed) -> bool:
        branch = self.claimed.read(branches.require, self._goal_id)
        if not ((branch.accept_red or checker.spec.accept_red) and failed.may_be_accepted):
            return False
        if failed.line != checker.spec.check:  # The one that it broke, and was sent back for.
            return failed.is_same_as(replace(checker, lines=[failed.line]).failure(branch.base))
        if not self._is_shared:
            return False
        known = branch.base_failure if branch.checked_base == branch.base else None
        if known and failed.failure.adds_nothing_to(Failure.from_json(known)):
            return True
        return failed.is_same_as(self._base_failure(branch, checker))

    def _blame(
        self, checker: Checker, failed: StepFailed, work: Finished, parent: str
    ) -> AttemptResult | None:
        """For a failure on top of accepted work alone. None if it is to be checked again."""
        before = None
        if self._is_shared and (failed.step == "setup" or failed.line == checker.spec.check):
            shared = replace(checker, lines=checker.lines[:1])
            branch = self.claimed.read(branches.require, self._goal_id)
            is_on_base = parent == branch.base
            before = self._base_failure(branch) if is_on_base else shared.failure(parent)
            if failed.is_same_as(before):
                # Meanwhile the user may have fixed the base, or landed the task that broke the check.
                branch, git = self.branch.follow(), self.branch.repository.git
                if not (git.is_ancestor(branch.base, parent) and git.is_ancestor(parent, branch.tip)):
                    return None
                on_base = before if is_on_base else self._base_failure(branch)
                if failed.is_same_as(on_base):
                    if self._is_red_that_is_accepted(checker, failed):  # Since its check ran.
                        return None
                    return self._result(
                        Outcome.BASE_FAILING, failed.report(", as it does on the base"), parent
                    )
                if self._send_back_culprit(shared, branch, parent, on_base):
                    return None
        if parent != work.start:
            # Work that was on the branch has passed there, perhaps on sandboxed work that is gone by now.
            made_in = self.claimed.read(queries.with_history, self.claimed.task).history[work.attempt - 1]
            alone = None if made_in.outcome == Outcome.DONE else checker.failure(work.commit)
            if alone is None or alone.is_same_as(before):
                return self._repair(Repair(failed.report(" together with what is on the goal's branch now")))
        outcome = Outcome.TIMEOUT if failed.ending.stopped == TIMEOUT else Outcome.CHECK_FAILED
        result = self._result(outcome, failed.report())
        result.notes["exit_code"] = failed.ending.exit_code
        return result

    def _send_back_culprit(
        self, checker: Checker, branch: Branch, broken: str, on_base: StepFailed | None
    ) -> bool:
        git, task = self.branch.repository.git, self.claimed.task
        commits = git.run("rev-list", "--reverse", "--first-parent", broken, f"^{branch.base}").split()
        found: dict[str, StepFailed] = {}

        def fails(commit: str) -> bool:
            if (failed := checker.failure(commit)) and not failed.is_same_as(on_base):
                found[commit] = failed
            return commit in found

        if not commits or (
            (culprit := commits[first_failing(commits, fails)]) not in found and not fails(culprit)
        ):
            return False
        repair = Repair(found[culprit].report(" since this task's commit"), also_check=checker.spec.check)

        def authors(tx: Transaction) -> list[Task]:
            seqs = [one.task_seq for one in branches.placed(tx, self._goal_id) if one.commit == culprit]
            return [queries.with_history(tx, one) for one in queries.by_seqs(tx, seqs)]

        def send_back(tx: Transaction) -> bool:
            branches.lock(tx, self._goal_id)
            culprits = authors(tx)
            seqs = [one.seq for one in culprits]
            # A dependency may have added the failing test on purpose, for this task to make it pass.
            # A dependency that once passed this check did not break it on purpose. A newer base did that.
            has_passed = all(one.history[-1].passed_check == checker.spec.check for one in culprits)
            if not has_passed and task.seq in graph.below(tx, seqs):
                return False
            finished.reopen(tx, self._goal_id, dict.fromkeys(seqs, repair))
            return True

        may = all(may_reopen(self.branch.repository, one, branch.base) for one in self.claimed.read(authors))
        return may and self.claimed.write(send_back)

    def _base_failure(self, branch: Branch, checker: Checker | None = None) -> StepFailed | None:
        checker = checker or self.checker
        failed = replace(checker, lines=checker.lines[:1]).failure(branch.base)
        summary = f"{failed}{failed.named_tests}" if failed else ""
        self.claimed.write(
            branches.note_base, self._goal_id, branch.base, failed and failed.failure.to_json(), summary
        )
        return failed

    def _leave_and_await_acceptance(self, commit: str) -> bool:
        """Leave the chain, and wait until the commit is on the branch, or will never be."""

        def look(tx: Transaction) -> bool | None:
            queue = merge_queue.read(tx, self._goal_id)
            if branches.holds_commit(tx, queue.branch, commit):
                return not queue.branch.is_stale
            return None if queue.has(commit) else False

        self.claimed.write(merge_queue.step_aside, self.claimed.task, self.claimed.lease)
        return self._until(look)

    def _wait_for_turn(self, parent: str, candidate: str) -> bool:
        def look(queue: MergeQueue) -> bool | None:
            return False if not queue.has(candidate) else queue.branch.tip == parent or None

        if (turn := look(self._wait(lambda queue: queue))) is not None:
            return turn
        self.claimed.write(merge_queue.set_stage, self.claimed.task, self.claimed.lease, Stage.QUEUED)
        return self._wait(look)

    @contextlib.contextmanager
    def _stopped_if_outdated(self, candidate: str | None, checker: Checker) -> Iterator[Checker]:
        """A checker that is ended early if an entry ahead fails, since its result would not count."""
        database, is_over = self.branch.database, threading.Event()
        running: list[Callable[[str], None] | None] = [None]

        def on_stop(stop: Callable[[str], None] | None) -> None:
            running[0] = stop
            self.claimed.on_stop(stop)

        def watch_queue() -> None:
            while not is_over.is_set():
                with contextlib.suppress(StoreError):
                    is_outdated = candidate and not database.read(merge_queue.read, self._goal_id).has(
                        candidate
                    )
                    if is_outdated and (stop := running[0]):
                        stop(_OUTDATED)
                watch.wait(1)

        with database.watch(branches.topic(self._goal_id)) as watch:
            (thread := threading.Thread(target=watch_queue, daemon=True)).start()
            try:
                yield replace(checker, on_stop=on_stop)
            finally:
                is_over.set()
                watch.wake()
                thread.join()

    def _wait(self, look: Callable[[MergeQueue], T | None]) -> T:
        return self._until(lambda tx: look(merge_queue.read(tx, self._goal_id)))

    def _until(self, look: Callable[[Transaction], T | None]) -> T:
        """The first answer that is not None."""
        with self.branch.database.watch(branches.topic(self._goal_id)) as watch:
            while not self.claimed.stopped:
                if (found := self.claimed.read(look)) is not None:
                    return found
                # A lease that runs out sends no notification.
                watch.wait(0.5)
        raise Stopped(self.claimed.stopped)

    def _repair(self, repair: Repair) -> AttemptResult:
        return replace(self._result(Outcome.NEEDS_REPAIR, repair.reason), repair=repair)

    def _result(self, outcome: Outcome, error: str | None, parent: str = "") -> AttemptResult:
        return AttemptResult(outcome, error, on_branch=OnBranch(parent, self.checker.spec.is_sandboxed))

    @property
    def _is_shared(self) -> bool:
        return bool(self.checker.spec.check) and is_shared(self.checker.spec)

    @property
    def _goal_id(self) -> str:
        return self.branch.goal.id
