"""The steps of an attempt that change its checkout: making it, the setup, the work and the commit."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra import compat
from orchestra.errors import TIMEOUT
from orchestra.home import checkout_around
from orchestra.org import confinement
from orchestra.queue import finished, queries
from orchestra.queue.finished import Finished
from orchestra.queue.task import Outcome, attempt_ref
from orchestra.workers.checks import recorded
from orchestra.workers.checks.keeping import new_checkout
from orchestra.workers.checks.runner import CheckoutRunner, StepFailed
from orchestra.workers.checks.task_env import read_result
from orchestra.workers.git import Checkout, merging
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.diffs import changes
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.secrets import Secrets, masked
from orchestra.workers.git.work import to_resume
from orchestra.workers.integrate import messages
from orchestra.workers.integrate.goal_branch import GoalBranch, share
from orchestra.workers.worker.steps import earlier_work
from orchestra.workers.worker.steps.state import AttemptState, Ended, Work

if TYPE_CHECKING:
    from orchestra.workers.sandbox.sandbox import Sandbox

_QUOTED_MESSAGE = 12_000


def check_out(attempt: AttemptState) -> CheckoutRunner:
    """Make the checkout and its sandbox, and copy files into it. Returns what runs commands there."""
    spec, folder, checkout = attempt.spec, attempt.folder, None
    sandbox = _open_sandbox(attempt) if spec.is_sandboxed else None
    recorded.record(attempt.database, attempt.home, attempt.task, spec)
    if attempt.repository:
        # What has to be repaired may have passed only thanks to a kept folder.
        is_fresh = attempt.repair is not None
        place = _place_of_conversation(attempt)
        checkout = new_checkout(attempt.home, attempt.repository, folder, spec, attempt.task, is_fresh, place)
        checkout.create(attempt.resume or attempt.start)
        worktree = compat.with_old_names({"ORCHESTRA_WORKTREE": str(checkout.path)})
        attempt.variables = {**attempt.variables, **worktree}
    attempt.runner = runner = CheckoutRunner(
        spec,
        attempt.supervisor,
        checkout.path if checkout else _folder_of_user(attempt),
        checkout,
        sandbox,
        attempt.output.write,
        attempt.inherited,
        attempt.variables,
        folder.path,
    )
    runner.copy()
    return runner


def _place_of_conversation(attempt: AttemptState) -> Path | None:
    if attempt.claimed.grant is None or attempt.spec.is_sandboxed:
        return None
    from orchestra.workers.worker.work.conversation import earlier_conversation

    earlier = earlier_conversation(attempt, attempt.claimed.grant.account.agent)
    return earlier.folder if earlier else None


def _open_sandbox(attempt: AttemptState) -> "Sandbox":
    from orchestra.workers.sandbox.sandbox import Sandbox

    sandbox = Sandbox(attempt.home, attempt.folder.path, network=attempt.spec.network is not False)
    attempt.cleanup.enter_context(closing(sandbox))
    attempt.database.write(confinement.confine, attempt.task, attempt.spec)
    sandbox.open_proxy(attempt.token)
    return sandbox


def _folder_of_user(attempt: AttemptState) -> Path:
    spec, options = attempt.spec, attempt.options
    submitted_in = Path(spec.directory or options.cwd)
    root = options.cwd if options.remote or not submitted_in.is_dir() else submitted_in
    # A project's `cwd` is relative to the root, and the worker may be further down.
    return (checkout_around(root) or root) if spec.project else root


def set_up(attempt: AttemptState, runner: CheckoutRunner) -> None:
    try:
        runner.setup()
        attempt.is_set_up = True
    except StepFailed as failed:
        result = attempt.result_of(failed, Outcome.SETUP_FAILED)
        if not attempt.is_agents or failed.ending.stopped not in (None, TIMEOUT):
            raise Ended(result.outcome, result.error) from None
        if not (attempt.conflicts or attempt.repair):
            raise Ended(Outcome.SETUP_FAILED, f"Its setup did not pass. {result.error}") from None
        attempt.output.say("The setup failed, perhaps on a conflict. The agent starts all the same.")
    if runner.checkout:
        runner.checkout.begin_work(is_as_created=not (attempt.spec.copy or attempt.spec.setup))


def do_work(attempt: AttemptState, runner: CheckoutRunner, work: Work) -> None:
    attempt.failing_as = Outcome.FAILED
    said = work(attempt, runner)
    attempt.result = masked(read_result(str(runner.result_file), said or "ok"), attempt.spec.env)
    # The result goes into the database and into the commit's message.
    if runner.checkout and attempt.spec.copy and (manifest := Manifest.read(attempt.folder.path)):
        secrets = Secrets(runner.checkout.repository.git, manifest.start, manifest.secrets)
        attempt.result = secrets.removed_from(attempt.result.encode()).decode(errors="ignore")


def commit(attempt: AttemptState, checkout: Checkout | None) -> None:
    """Import the work into the user's repository, and keep it under a ref."""
    if checkout is None:
        return
    task, spec, repository = attempt.task, attempt.spec, checkout.repository
    attempt.head = checkout.commit(messages.plain(task, spec.prompt), spec.allow_files or ())
    if checkout.left_out:
        attempt.output.say(f"Left out, as copies of a secret file: {', '.join(checkout.left_out)}")
    if attempt.conflicts and (left := merging.with_markers(repository.git, attempt.head, attempt.conflicts)):
        raise Ended(Outcome.CONFLICT, f"Conflict markers are left in: {', '.join(left)}")
    if spec.expect_change and not (attempt.conflicts or attempt.repair):
        _require_change(attempt, checkout)
    if attempt.branch:
        _record_finished(attempt, attempt.branch)
    else:
        # Before the check, during which the user may prune what no ref holds.
        repository.keep(attempt_ref(task.id8, task.claims, "head"), attempt.head)


def _require_change(attempt: AttemptState, checkout: Checkout) -> None:
    is_unchanged = attempt.head == checkout.start
    if not attempt.is_agents:
        if is_unchanged:
            raise Ended(Outcome.NO_CHANGE, "The command succeeded, but changed nothing.")
    elif (is_unchanged or _is_as_sent_back(attempt, checkout)) and not attempt.claimed.read(
        queries.has_subtasks, attempt.task
    ):
        said = attempt.result[:_QUOTED_MESSAGE]
        raise Ended(Outcome.NO_CHANGE, f"The agent changed nothing. It said: {said}")


def _is_as_sent_back(attempt: AttemptState, checkout: Checkout) -> bool:
    git = checkout.repository.git
    if not (checkout.start and (earlier := earlier_work.sent_back(checkout.repository, attempt.spec))):
        return False
    same = merging.apply_change(git, earlier.start, to_resume(git, earlier.saved), checkout.start, True)
    return same.tree == git.tree_id(attempt.head)


def _record_finished(attempt: AttemptState, goal_branch: GoalBranch) -> None:
    """Make one commit of the work, and store it, so that a later attempt need not do the work again."""
    task, repository, git = attempt.task, goal_branch.repository, goal_branch.repository.git
    start, head, result, before = attempt.start, attempt.head, attempt.result, attempt.finished
    if head != start:
        if git.parents(head) != [start]:
            start = goal_branch.start_of(head, start)
        message = messages.compose(task, messages.own(git, start, head), result)
        if before and attempt.is_agents and before.commit != before.start:
            message, result = git.message(before.commit), before.result or result
        head = with_identity(git).commit_tree(git.tree_id(head), [start], message)
    share(repository, attempt.options.remote, head, attempt_ref(task.id8, task.claims, "work"))
    work = Finished(task.claims, 0, start, head, tuple(one.path for one in changes(git, start, head)), result)
    attempt.finished = replace(work, repairs=before.repairs, also_check=before.also_check) if before else work
    attempt.claimed.write(finished.record, attempt.claimed.lease, attempt.finished)
