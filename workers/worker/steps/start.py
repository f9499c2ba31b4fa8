"""The first steps of an attempt: its options and variables, and the commit that it starts from."""

import time
from dataclasses import replace

from orchestra.org import confinement
from orchestra.queue import branches, finished, goals, leases, queries, questions
from orchestra.queue.finished import Finished, Repair
from orchestra.queue.goals import Goal
from orchestra.queue.task import Outcome
from orchestra.store.engine import Transaction
from orchestra.workers.checks import recorded
from orchestra.workers.checks.task_env import write_inputs
from orchestra.workers.git import Repository, Resume, merging
from orchestra.workers.integrate.goal_branch import GoalBranch
from orchestra.workers.worker import recovery
from orchestra.workers.worker.steps import base, earlier_work
from orchestra.workers.worker.steps.state import AttemptState
from orchestra.workers.worker.steps.verify import merger_of
from orchestra.workers.worker.task_options import TaskOptions

_MOST_COMMITS_NAMED = 30


def begin(attempt: AttemptState, task_options: TaskOptions) -> None:
    """Resolve the task's options, put the supervisor in charge, and write the task's input files."""
    task, database, folder = attempt.task, attempt.database, attempt.folder
    attempt.spec = spec = task_options.spec(task)
    if task.claims > 1:
        recovery.end_earlier_attempts(folder.path.parent, task)
        task = database.read(queries.with_history, task)
        if any(earlier.outcome == Outcome.QUESTION for earlier in task.history[-2:]):
            attempt.spec = replace(spec, on_retry="continue")

    with folder.lock_processes() as lock:
        attempt.supervisor.begin(attempt.claimed.deadline - time.monotonic(), lock)
    attempt.cleanup.callback(folder.end_processes)
    attempt.cleanup.callback(attempt.supervisor.finish)
    attempt.cleanup.callback(attempt.claimed.on_stop, None)
    attempt.claimed.on_stop(attempt.supervisor.stop)

    attempt.variables = write_inputs(
        task,
        database.read(queries.parents, task) if task.depends_on else [],
        folder.path,
        database.read(questions.of_task, task.seq) if task.claims > 1 else [],
        # Many of an agent's attempts spend none, so it gets the number that `show` gives.
        ATTEMPT=str(task.claims if attempt.is_agents else task.attempts),
        TOKEN=attempt.token,
    ) | attempt.resources.variables(spec.directory or str(attempt.options.cwd))


def find_start(attempt: AttemptState) -> None:
    """The tip of the goal's branch, or else the task's base with the commits of its ancestors."""
    if attempt.spec.isolation != "worktree":
        return
    options = attempt.options
    attempt.repository = repository = base.find_repository(attempt.spec, options.cwd, options.remote)
    if goal := attempt.database.read(_integrating_goal, attempt):
        attempt.branch = GoalBranch(attempt.database, repository, goal, options.remote)
        _start_on_branch(attempt, attempt.branch)
    else:
        _start_on_base(attempt, repository)


def _integrating_goal(tx: Transaction, attempt: AttemptState) -> Goal | None:
    """A task that was only given a goal's id as its label does not integrate."""
    task = attempt.task
    branch = branches.get(tx, task.goal_id) if task.goal_id and attempt.spec.repository else None
    if branch and (branch.integrates or finished.get(tx, task.seq)):
        return goals.get(tx, branch.goal_id)
    return None


def _start_on_base(attempt: AttemptState, repository: Repository) -> None:
    remote, git = attempt.options.remote, repository.git
    commit = base.base_commit(repository, attempt.spec, remote)
    attempt.identity = identity = base.identity(repository, attempt.spec, commit)
    ancestors = base.code_ancestors(attempt.database, attempt.task, repository, identity, commit, remote)
    if any(confinement.of(one).sandbox and not git.is_ancestor(one.head or "", commit) for one in ancestors):
        _confine(attempt)
    heads = [commit, *(ancestor.head or "" for ancestor in ancestors)]
    attempt.resume = resume = _work_to_continue(attempt, repository)
    attempt.start = resume.start if resume else merging.merge(git, heads, attempt.is_agents)
    if attempt.is_agents:
        # The base itself may be a merge with conflicts, as when a pull request is brought up to date.
        attempt.conflicts = merging.conflicts_kept(
            git, attempt.start, heads if ancestors else [f"{commit}^@"]
        )


def _start_on_branch(attempt: AttemptState, goal_branch: GoalBranch) -> None:
    task, repository = attempt.task, goal_branch.repository
    if work := attempt.database.read(finished.get, task.seq) if task.claims > 1 else None:
        goal_branch.fetch(work.commit)
        attempt.finished = work = earlier_work.as_one_commit(repository, task, work)
    if work and not work.repair:
        goal_branch.follow()
        recorded.record(attempt.database, attempt.home, task, attempt.spec)
        attempt.output.say("Its work is finished already, and joins the merge queue again.")
        return
    merger = merger_of(attempt, goal_branch)
    if work:
        attempt.repair = Repair(work.repair or "", work.paths, work.also_check)
        merger.wait_for_paths(frozenset(work.paths))
    if merger.try_base_first(branch := goal_branch.follow()):
        attempt.claimed.on_stop(attempt.supervisor.stop)
        branch = goal_branch.follow()
    # The replay may have sent one of its dependencies back for repair, and so taken its lease.
    attempt.claimed.write(leases.require, attempt.claimed.lease)
    if branch.sandboxed:
        _confine(attempt)
    attempt.start = branch.tip
    earlier = _work_to_repair(attempt, repository, work) if work else _work_to_continue(attempt, repository)
    if earlier:
        resume, conflicts = earlier_work.carry_over(repository, earlier, branch.tip, bool(attempt.spec.check))
        if attempt.is_agents or not conflicts:
            attempt.resume, attempt.conflicts = resume, conflicts


def _confine(attempt: AttemptState) -> None:
    if not attempt.spec.is_sandboxed:
        attempt.output.say("It builds on work from a sandbox that has not landed, so it runs in one too.")
        attempt.spec = replace(attempt.spec, sandbox=True)


def _work_to_continue(attempt: AttemptState, repository: Repository) -> Resume | None:
    if attempt.spec.on_retry != "continue":
        return None
    return earlier_work.saved_work(attempt, repository) or earlier_work.sent_back(repository, attempt.spec)


def _work_to_repair(attempt: AttemptState, repository: Repository, work: Finished) -> Resume | None:
    """None for a command, whose repair is a fresh run."""
    if not attempt.is_agents:
        return None
    saved = earlier_work.saved_work(attempt, repository, after=work.attempt)
    history = attempt.database.read(queries.with_history, attempt.task).history
    seen = next((one.start_commit for one in history if one.number == work.attempt), None)
    since = seen if seen and repository.has(seen) else work.start
    # A replay gives new ids also to the commits that the agent has seen, so they are compared by change.
    attempt.meanwhile = repository.git.run(
        *("rev-list", "--no-commit-header", "--format=- %h %s", f"--max-count={_MOST_COMMITS_NAMED}"),
        *("--cherry-pick", "--right-only", f"{since}...{attempt.start}"),
    )
    return saved or Resume(work.start, work.commit)
