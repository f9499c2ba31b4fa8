"""Queueing a job's task, and cancelling it. The job and its task change in one transaction."""

import json
from collections.abc import Mapping
from dataclasses import replace

from orchestra import config
from orchestra.integrations.github import jobs, wording
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.site import Site
from orchestra.options import Spec
from orchestra.plan.build import MAX_ATTEMPTS
from orchestra.plan.project import Project, find_defaults
from orchestra.queue import budgets, control, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, NewTask, State
from orchestra.store.engine import Transaction
from orchestra.workers.plans import keep_base
from orchestra.workers.runner.casting import agent_named

PRIORITY = 50
LONGEST_TITLE = 80
_BRANCH_WORDS = {Kind.ISSUE: "issue", Kind.CI: "ci"}


def defaults(site: Site) -> Project:
    if site.checkout is None:
        return Project(site.directory, Spec(), budgets.Limit())
    return find_defaults(site.directory, site.checkout.root)


def apply_budget(site: Site) -> None:
    """A figure applies when it is new, so one that a person has since raised by hand stands."""
    limit = budgets.Limit(usd=site.settings.daily_budget_usd)
    if limit and not site.dry_run:
        site.database.write(budgets.set_from_plan, f"queue:{site.settings.queue}", limit)


def has_room(site: Site, subject: str, taken: int) -> bool:
    """Whether a source that has queued so many in this pass may queue another."""
    if taken >= site.settings.limit:
        site.skip(subject, "limit", f"One pass takes {site.settings.limit}.")
    elif site.is_full:
        site.skip(subject, "max-open-prs", f"{len(site.open_pulls)} of our pull requests are open.")
    else:
        return True
    return False


def admit(site: Site, job: Job, dedupe_key: str, source: Mapping[str, object]) -> None:
    own = defaults(site)
    if (agent := own.spec().agent) and not site.settings.agent:
        agent_named(agent, config.load(site.context.config.home))
    if site.dry_run:
        return site.note(job.subject, "queue", job.title)
    prompt, checkout = wording.prompt(job), site.checkout
    spec = Spec(
        prompt=prompt,
        agent=site.settings.agent,
        check=site.settings.check,
        isolation="worktree",
        base=job.base,
        hide_github_token=True,
        sandbox=site.settings.sandbox or None,
        # The file's budget is for one goal, and an issue has only this task.
        budget_usd=own.budget.usd,
        budget_tokens=own.budget.tokens,
    )
    if checkout:
        start = checkout.fetched(job.start) if job.start else checkout.fetch_branch(job.base)
        job = job.model_copy(update={"start": start})
        spec = replace(spec, base=start, directory=str(checkout.root), repository=checkout.identity(start))
    new = NewTask(
        json.dumps({"prompt": prompt, "base": job.base, "source": {**source, "repo": site.name}}),
        title=wording.task_title(job, site.name),
        kind=job.kind.value,
        priority=PRIORITY,
        max_attempts=own.max_attempts or MAX_ATTEMPTS,
        dedupe_key=dedupe_key,
        spec=replace(spec.over(own.spec()), tty=None),
    )

    def store(tx: Transaction) -> str | None:
        jobs.lock(tx, site.key)
        if jobs.get(tx, site.key, job.key):
            return None
        [task] = enqueue(tx, site.settings.queue, [new], Creator())
        if task.deduplicated:
            return None
        branch = job.branch or f"{site.settings.prefix}/{_BRANCH_WORDS[job.kind]}-{job.number}-{task.id8}"
        jobs.add(tx, site.key, job.model_copy(update={"task_id": task.id, "branch": branch}))
        return task.id8

    site.require_enabled()
    if checkout and spec.base:
        keep_base(checkout, spec.base)
    if id8 := site.database.write(store):
        return site.note(job.subject, "queue", f"{job.title} (task {id8})")
    return site.skip(job.subject, "already-queued")


def withdraw(site: Site, job: Job, why: str) -> Job:
    """Its runner saves the work of a task that is cancelled. Nothing of it is published."""

    def cancel(tx: Transaction) -> Job:
        control.cancel_live(tx, [task.seq for task in queries.by_ids(tx, [job.task_id])], why)
        return jobs.change(tx, site.key, job.key, changes)

    state = State.CANCELLED if job.state.is_live else job.state
    changes = {"ending": Ending.WITHDRAWN, "state": state, "waiting": ""}
    site.note(job.subject, "cancel", why)
    return job.model_copy(update=changes) if site.dry_run else site.database.write(cancel)
