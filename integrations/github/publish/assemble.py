"""Makes the commit to push from those of a job's task and subtasks. A redo goes on its branch's tip.

A merge that conflicts, or fails the check, goes to an agent as one more subtask of the job.
"""

from dataclasses import replace

from orchestra.errors import listing
from orchestra.integrations.github import jobs, templates, untrusted
from orchestra.integrations.github.client.errors import Deferred
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.jobs import Assembled, Job, Kind, Repair
from orchestra.integrations.github.publish import merges
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.plan.build import MAX_ATTEMPTS
from orchestra.queue import enqueue as task_queue
from orchestra.queue.task import Creator, NewTask, attempt_ref
from orchestra.store.engine import Transaction
from orchestra.workers.checks.keeping import keeps_environment
from orchestra.workers.git import merging
from orchestra.workers.git.config import with_identity


def assemble(repo: RepoSync, checkout: Clone, job: Job) -> Job:
    """The job with its `assembled`, or without if it has no commit or waits for a repair."""
    # After a purge, only the ref of the attempt that was acked still names a commit.
    own = _resolved(checkout, job.commit or attempt_ref(job.id8, job.attempt, "head"))
    if own is None:
        return job
    parts = (_resolved(checkout, one) for one in job.subtasks.values() if one)
    git = checkout.git
    heads = merging.independent(git, [own, *filter(None, parts)])
    if job.assembled and (job.assembled.tasks, job.assembled.heads) == (job.tasks, tuple(heads)):
        return job
    spec, work, onto = enqueue.task_spec(repo, job), heads[0], None
    merged = merging.Merged(git.tree_id(work), [])
    sides = {f"the part {one[:12]}": one for one in heads}
    if heads[1:]:
        merged = merges.merge(checkout, spec, *heads)
        work = merging.commit_merge(git, merged, heads, "Merge the work of subtasks")
    commit = work
    if job.published:
        onto = checkout.fetch_branch(job.branch)
        if not (merged.conflicts or checkout.is_ancestor(onto, work)):
            sides = {"the pull request": onto, "the redo": work}
            stand_ins = (merges.including(checkout, one, [job.published]) for one in sides.values())
            merged = merges.merge(checkout, spec, *stand_ins)
            commit = merging.commit_merge(git, merged, [onto, work], "Merge the redo")
    # The task's own commit has passed the check, but perhaps only thanks to what an earlier task installed.
    is_checked = commit == own and not (job.queue and keeps_environment(spec))
    failed = None if is_checked or merged.conflicts else merges.failure(repo, checkout, spec, commit)
    if failed and spec.accept_red and failed.may_be_accepted and job.start:
        failed = None if failed.is_same_as(merges.failure(repo, checkout, spec, job.start)) else failed
    if merged.conflicts or failed:
        repair = Repair(
            tasks=job.tasks, work=None if work == commit else merges.keep(checkout, job.id8, work)
        )
        return _queue_repair(
            repo, job, repair, commit, merges.for_repair(checkout, spec, merged, failed, sides)
        )
    commit = merges.keep(checkout, job.id8, _as_published(checkout, job, own, commit, onto))
    if work not in (own, commit):
        merges.keep(checkout, job.id8, work)
    # The next redo replaces this work, and must not undo what a repair took in from the branch.
    work = next((one.work for task, one in job.repaired.items() if one.work and task in job.subtasks), work)
    assembled = Assembled(tasks=job.tasks, heads=tuple(heads), work=work, commit=commit, onto=onto)
    return repo.save(job, commit=own, assembled=assembled)


def _resolved(checkout: Clone, name: str) -> str | None:
    commit = (checkout.ref(name) or checkout.tip(name)) if name.startswith("refs/") else name
    return commit and checkout.fetched(commit)


def _as_published(checkout: Clone, job: Job, own: str, commit: str, onto: str | None) -> str:
    """With the same files, and a history in which no commit holds conflict markers."""
    git, tree = with_identity(checkout.git), f"{commit}^{{tree}}"
    if onto:
        if not git.run("rev-list", "--merges", commit, f"^{onto}"):
            return commit
        newest = git.line("rev-list", "--no-merges", "--max-count=1", commit, f"^{onto}", f"^{job.published}")
        return git.commit_tree(tree, [onto], git.message(newest or own))
    if job.kind == Kind.UPDATE:
        message = merge_subject(job)
        if job.conflicts:
            message += untrusted.defused(f"\n\nAn agent resolved the conflicts in {listing(job.conflicts)}.")
        return git.commit_tree(tree, job.parents, message) if job.task_id else commit
    if job.subtasks and job.start and merging.conflicts_kept(git, commit, [job.start]):
        return git.commit_tree(tree, [job.start], git.message(commit if own == job.start else own))
    return commit


def merge_subject(job: Job) -> str:
    return f"Merge {job.base} into {job.branch}"


def _queue_repair(repo: RepoSync, job: Job, repair: Repair, start: str, problem: str) -> Job:
    prompt = templates.with_warning(templates.COMBINE, job.brief, problem)
    spec = enqueue.starting_at(repo, enqueue.task_spec(repo, job), start)
    new = NewTask(
        title=f"Combine the work of task {job.id8}",
        kind=job.kind.value,
        priority=enqueue.PRIORITY,
        max_attempts=enqueue.defaults(repo).max_attempts or MAX_ATTEMPTS,
        dedupe_key=f"gh-repair:{job.task_id}:{start}",
        # The check fails on its start, and that must not excuse it.
        spec=replace(spec, prompt=prompt, run=None, own_check=True),
    )

    def store(tx: Transaction) -> str:
        if job.repairs >= repo.settings.follow_up.max:
            raise Deferred(
                f"Its parts do not fit together after {job.repairs} repairs, which is followUp.max."
            )
        payer = f"task:{job.task_id}"
        [task] = task_queue.enqueue(
            tx, job.queue or repo.settings.queue, [new], Creator(payer, payers=(payer,))
        )
        changes = {
            "repairs": job.repairs + 1,
            "repaired": job.repaired | {task.id: repair},
            "assembled": None,
        }
        jobs.change(tx, repo.key, job.key, changes)
        return task.id8

    repo.confirm()
    repo.note(job.subject, "queue", f"{new.title} (task {repo.write(store)})")
    return repo.refreshed(job.model_copy(update={"assembled": None}))
