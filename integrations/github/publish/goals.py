"""A pull request for a goal that was run locally. It is published as any other job is."""

import hashlib
import re
from pathlib import Path

from orchestra.errors import Conflict, InvalidInput
from orchestra.integrations.github import jobs, sync, task_state, untrusted
from orchestra.integrations.github.client import token
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.jobs import Job, Kind
from orchestra.integrations.github.publish.pull_request import publish
from orchestra.integrations.github.repo_sync import Context, RepoSync
from orchestra.queue import branches, budget_scopes, goals, names, queries
from orchestra.queue.goals import Goal
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.workers.checks.combined import checks_of, failures
from orchestra.workers.git.merging import independent, merge
from orchestra.workers.integrate.goal_branch import refresh
from orchestra.workers.process.logs import AttemptLog


def open_pull(context: Context, name: str, repo_name: str | None = None) -> list[sync.SyncResult]:
    problem = refresh(context.database, context.database.read(names.require_goal, name, str(context.cwd)))
    goal, tasks = context.database.read(_finished, name, str(context.cwd))
    config = context.config
    listed = config.listed(repo_name) if repo_name else config.listed_for(Path(goal.directory), context.env)
    if not config.read().repos[listed].pr.enabled:
        raise InvalidInput(f"Pull requests are off for {listed}. Set pr.enabled in {config.path}.")
    heads = sorted({task.head for task in tasks if task.head and task.repository == goal.repository})
    branch = context.database.read(branches.get, goal.id)
    if branch and branch.integrates:
        if branch.is_stale:
            raise Conflict(problem or f"The branch of {goal.id} is out of date. Try again.")
        # The tasks' own commits may be from before a replay, and hold work that was dropped since.
        heads = [branch.tip]
    if not any(task.commit for task in tasks):
        raise Conflict(f"The goal {goal.name} changed nothing, so there is nothing to open.")

    def work(repo: RepoSync) -> None:
        with repo.leased():
            job = _job(repo, goal, tasks, heads)
            if job.ending:
                repo.note(
                    job.subject, job.ending, job.pull_url or (job.verdict.summary if job.verdict else "")
                )
            else:
                publish(repo, job)

    return sync.for_each_repo(context, listed, work, publishes=True)


def _finished(tx: Transaction, name: str, cwd: str) -> tuple[Goal, list[Task]]:
    goal = goals.get(tx, names.require_goal(tx, name, cwd))
    if goal is None or goal.repository is None:
        raise InvalidInput(f"The goal {name!r} was not run from a plan in a git repository.")
    tasks = [
        queries.with_history(tx, task)
        for task in queries.of_goal(tx, goal.id)
        if task.waiting != Waiting.DROPPED
    ]
    for task in tasks:
        if task.state != State.DONE:
            raise Conflict(f"The goal {goal.name} is not done: {task.name} is {task.state}. Finish it first.")
    return goal, tasks


def _job(repo: RepoSync, goal: Goal, tasks: list[Task], heads: list[str]) -> Job:
    """The same commits give the same job, and so the same branch and pull request."""
    digest = hashlib.sha256(" ".join([goal.id, *heads]).encode()).hexdigest()
    if known := repo.database.read(jobs.get, repo.key, f"goal:{digest}"):
        return known
    checkout = repo.checkout
    assert checkout
    slug = re.sub(r"[^A-Za-z0-9]+", "-", goal.name).strip("-")[:40]
    asked = (f"{task.name}: {task.spec and (task.spec.prompt or task.spec.run or '')}" for task in tasks)
    receipts = [f"\n{task.name}\n{task_state.receipt(task)}" for task in tasks]
    job = Job(
        key=f"goal:{digest}",
        kind=Kind.GOAL,
        title=untrusted.title(goal.name, enqueue.LONGEST_TITLE),
        brief=untrusted.fenced("goal", untrusted.cut("\n\n".join(asked), 4 * untrusted.LONGEST_TEXT)),
        base=repo.settings.base,
        branch=f"{repo.settings.prefix}/goal-{slug}-{digest[:8]}",
        payers=(
            f"goal:{goal.id}",
            f"queue:{goal.queue}",
            *repo.database.read(budget_scopes.inherited, tasks[0].id),
        ),
        task_id=digest[:32],
        state=State.DONE,
        options=task_state.options(tasks),
        summary="\n".join(f"- {task.name}: {said}" for task in tasks if (said := _first_line(task))),
    )
    if repo.dry_run:
        return job
    if goal.base_branch and checkout.tip(f"refs/heads/{goal.base_branch}"):
        job = job.model_copy(update={"base": goal.base_branch})
    leaves = independent(checkout.git, [_fetch_from_goal(checkout, goal, head) for head in heads])
    is_checked = len(leaves) == 1 and leaves[0] in (task.head for task in tasks)
    commit = leaves[0] if is_checked else _checked_merge(repo, checkout, tasks, leaves, digest)
    checkout.keep(f"refs/orchestra/github/{digest[:32]}", commit)
    job = job.model_copy(update={"commit": commit, "receipt": "\n".join(receipts)})
    repo.write(jobs.add_new, repo.key, job)
    return job


def _first_line(task: Task) -> str:
    """Of an agent's summary. A command's result is data, which may not be for the public."""
    return task_state.summary(task).partition("\n")[0][:200] if task.spec and task.spec.prompt else ""


def _fetch_from_goal(checkout: Clone, goal: Goal, commit: str) -> str:
    """The goal may have run in another clone than the one in the settings."""
    return commit if checkout.has(commit) else checkout.fetch(goal.directory, commit)


def _checked_merge(repo: RepoSync, checkout: Clone, tasks: list[Task], leaves: list[str], digest: str) -> str:
    """Merge the tasks' commits and run their checks on the result, which no task has checked."""
    home = repo.context.config.home
    commit = merge(checkout.git, leaves)
    if checks := checks_of(home, [task for task in tasks if task.head], checkout.root):
        log = home.folder("landings") / f"github-{digest[:12]}.log"
        env = token.without_tokens(repo.context.env)
        with AttemptLog(log) as output:
            for _, failed in failures(home, checkout, commit, checks, env, output.write):
                raise Conflict(f"{failed} It ran on the merge of the goal's tasks. Its log: {log}")
    return commit
