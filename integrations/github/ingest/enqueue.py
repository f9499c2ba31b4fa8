"""Queueing a job's task, and cancelling it. The job and its task change in one transaction."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestra import config
from orchestra.integrations.github import jobs, templates
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.options import Spec, agent_names
from orchestra.plan.build import MAX_ATTEMPTS
from orchestra.plan.project import Project, find_defaults
from orchestra.queue import budgets, control, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, NewTask, State
from orchestra.store.engine import Transaction
from orchestra.workers.agents.registry import agent_named
from orchestra.workers.plans import keep_base

PRIORITY = 50
LONGEST_TITLE = 80
_BRANCH_WORDS = {Kind.ISSUE: "issue", Kind.CI: "ci"}


def defaults(repo: RepoSync) -> Project:
    if repo.checkout is None:
        return Project(repo.directory, Spec(), budgets.Limit())
    return find_defaults(repo.directory, repo.checkout.root)


def apply_budget(repo: RepoSync) -> None:
    """The setting applies only when it changes, so a budget that was raised by hand is kept."""
    limit = budgets.Limit(usd=repo.settings.daily_budget_usd)
    if limit and not repo.dry_run:
        repo.database.write(budgets.set_from_plan, f"queue:{repo.settings.queue}", limit)


def has_room(repo: RepoSync, subject: str, taken: int) -> bool:
    """Whether a source that has queued `taken` tasks in this ingest may queue another."""
    if taken >= repo.settings.limit:
        repo.skip(subject, "limit", f"The limit for one ingest is {repo.settings.limit}.")
    elif repo.is_full:
        repo.skip(subject, "max-open-prs", f"{len(repo.open_pulls)} of our pull requests are open.")
    else:
        return True
    return False


def task_spec(repo: RepoSync, job: Job) -> Spec:
    """Today's settings, over those that the work which the job builds on was checked and confined with."""
    own = defaults(repo)
    spec = Spec(
        agent=repo.settings.agent,
        check=repo.settings.check,
        isolation="worktree",
        base=job.base,
        hide_github_token=True,
        sandbox=repo.settings.sandbox or None,
        # The file's budget is for one goal, and an issue has only this task.
        budget_usd=own.budget.usd,
        budget_tokens=own.budget.tokens,
    )
    return replace(spec.over(own.spec()).over(Spec.from_json(job.options)), tty=None)


def starting_at(repo: RepoSync, spec: Spec, start: str) -> Spec:
    checkout = repo.checkout
    assert checkout
    keep_base(checkout, start)
    return replace(spec, base=start, directory=str(checkout.root), repository=checkout.identity(start))


def next_follow_up(first: Job, pull: Pull, earlier: Sequence[Job], kind: Kind, **fields: Any) -> Job:
    """Both kinds share their keys, so that an ingest and a sync cannot both add one from the same head."""
    known = {
        "key": f"follow-up:{pull.number}:{len(earlier) + 1}",
        "kind": kind,
        "number": pull.number,
        "generation": len(earlier) + 1,
        "title": f"{'Update' if kind == Kind.UPDATE else 'Follow up on'} pull request {pull.number}",
        "url": pull.html_url,
        "brief": first.brief,
        "branch": pull.branch,
        "options": jobs.confined_as(earlier, first.options),
    }
    return Job.model_validate(known | fields)


def queue_follow_up(repo: RepoSync, job: Job, **options: Any) -> None:
    source = {"kind": f"github_{job.kind}", "number": job.number, "url": job.url}
    queue_job(repo, job, f"gh-follow-up:{repo.name}#{job.number}@{job.generation}", source, **options)


def queue_job(
    repo: RepoSync, job: Job, dedupe_key: str, source: Mapping[str, object], **options: Any
) -> None:
    """`options` are those of a `Spec`."""
    own = defaults(repo)
    for agent in () if repo.settings.agent else agent_names(own.spec().agent):
        agent_named(agent, config.load(repo.context.config.home))
    if repo.dry_run:
        return repo.note(job.subject, "queue", job.title)
    repo.require_enabled()
    spec, template = task_spec(repo, job), ""
    if checkout := repo.checkout:
        start = checkout.fetched(job.start) if job.start else repo.branch_tip(job.base)
        job, spec = job.model_copy(update={"start": start}), starting_at(repo, spec, start)
        template = "" if job.is_follow_up else checkout.pull_request_template(start)
    prompt = templates.prompt(job, template)
    new = NewTask(
        json.dumps({"prompt": prompt, "base": job.base, "source": {**source, "repo": repo.name}}),
        title=templates.task_title(job, repo.name),
        kind=job.kind.value,
        priority=PRIORITY,
        max_attempts=own.max_attempts or MAX_ATTEMPTS,
        dedupe_key=dedupe_key,
        spec=replace(spec, prompt=prompt, run=None, **options),
    )

    def store(tx: Transaction) -> str | None:
        jobs.lock(tx, repo.key)
        if jobs.get(tx, repo.key, job.key):
            return None
        [task] = enqueue(tx, repo.settings.queue, [new], Creator())
        if task.deduplicated:
            return None
        branch = job.branch or f"{repo.settings.prefix}/{_BRANCH_WORDS[job.kind]}-{job.number}-{task.id8}"
        jobs.add(
            tx, repo.key, job.model_copy(update={"task_id": task.id, "queue": task.queue, "branch": branch})
        )
        return task.id8

    if id8 := repo.write(store):
        return repo.note(job.subject, "queue", f"{job.title} (task {id8})")
    return repo.skip(job.subject, "already-queued")


def withdraw(repo: RepoSync, job: Job, why: str) -> Job:
    """Its worker saves the work of a task that is cancelled. Nothing of it is published."""

    def cancel(tx: Transaction) -> Job:
        control.cancel_live(tx, [task.seq for task in queries.by_ids(tx, job.tasks)], why)
        return jobs.change(tx, repo.key, job.key, changes)

    state = State.CANCELLED if job.state.is_live else job.state
    changes = {"ending": Ending.WITHDRAWN, "state": state, "waiting": ""}
    if job.pull_number:  # Only a redo is given up. The pull request was published.
        changes |= {"ending": Ending.PR_EXISTS, "state": State.DONE}
    repo.note(job.subject, "cancel", why)
    return job.model_copy(update=changes) if repo.dry_run else repo.write(cancel)
