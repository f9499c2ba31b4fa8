"""Each change is reviewed before it is pushed. If the reviewer gives no verdict, the next sync asks again."""

import os
from pathlib import Path

from orchestra import config
from orchestra.config.sections import AgentEntry
from orchestra.errors import InvalidInput
from orchestra.integrations.github.client.errors import Deferred
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.jobs import Job, Verdict
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.queue import budget_scopes, budgets, queries
from orchestra.store.engine import Transaction
from orchestra.workers.agents.registry import agent_named, preferred_agents
from orchestra.workers.agents.report import AgentErrorKind
from orchestra.workers.git.command import printable
from orchestra.workers.process import environment
from orchestra.workers.worker.work import reviewer
from orchestra.workers.worker.work.reviewer import Reviewer, ReviewFailed, ReviewRefused

SECONDS = 240


def review(repo: RepoSync, checkout: Clone, job: Job, old: str, new: str) -> Verdict:
    """The verdict on each part of the change is kept for these two commits and the job's summary."""
    diff = checkout.diff(old, new)
    change = f"Commit messages:\n{printable(checkout.messages(new, old))}\nDiff:\n{diff}"
    if job.summary:
        change = f"The agent's message, which is published too:\n{job.summary}\n\n{change}"
    if reverted_lines := checkout.reverted_lines(old, new, diff):
        change += (
            f"\nAdded by one commit and removed by a later one, and so pushed as history:\n{reverted_lines}\n"
        )

    def ask_once(number: int, part: str, prompt: str) -> reviewer.Verdict:
        key = f"review:{old}..{new}:{number}"
        said = repo.outbox.once(key, part, lambda: _ask(repo, job, prompt).model_dump_json())
        return reviewer.Verdict.model_validate_json(said)

    verdict = reviewer.review(job.brief, change, checkout.diffstat(old, new).paths, ask_once)
    return Verdict(approved=verdict.approved, risk=verdict.risk, summary=verdict.summary)


def _ask(repo: RepoSync, job: Job, prompt: str) -> reviewer.Verdict:
    home, pr = repo.context.config.home, repo.settings.pr
    settings, env = config.load(home), environment.inherited(repo.context.env, home)
    names = preferred_agents(
        pr.judge or repo.settings.agent or enqueue.defaults(repo).spec().agent, settings, env
    )

    def paid_as_its_task(tx: Transaction) -> Reviewer:
        """Also once that task is purged."""
        task = next(iter(queries.by_ids(tx, [job.task_id])), None)
        without_task = dict.fromkeys([*(job.payers or (f"queue:{repo.settings.queue}",)), budgets.DAY])
        scopes = budget_scopes.of_task(tx, task) if task else list(without_task)
        return Reviewer(repo.database, settings, env, scopes, SECONDS, (task, task.claims) if task else None)

    def ask(name: str, folder: str) -> reviewer.Verdict:
        repo.confirm(SECONDS)
        chosen = (pr.judge_model or env.get("HP_REVIEW_MODEL")) if name == names[0] else None
        model = chosen or settings.agents.get(name, AgentEntry()).model
        account = Path(repo.context.cwd, os.path.expanduser(folder)) if folder else None
        try:
            return repo.database.read(paid_as_its_task).ask(
                agent_named(name, settings), model, account, prompt
            )
        except ReviewRefused as refused:
            if refused.cause and refused.cause.kind == AgentErrorKind.NO_PRICE:
                raise InvalidInput(str(refused)) from None
            raise Deferred(f"Its review waits for its budget. {refused}") from None

    *spares, last = [
        (name, folder)
        for name in names
        for folder in settings.agents.get(name, AgentEntry()).accounts or [""]
    ]
    for spare in spares:
        try:
            return ask(*spare)
        except ReviewFailed as error:
            repo.note(job.subject, "wait", f"{error} The next account takes over.")
    return ask(*last)
