"""Keeps our open pull requests mergeable: retargets them, and merges their base in where that is needed.

Conflicts are found with git, which uses no quota and is never "still being computed".
"""

from orchestra.integrations.github import jobs, stacks, task_state, templates
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.publish import merges
from orchestra.integrations.github.publish.assemble import merge_subject
from orchestra.integrations.github.publish.pull_request import publish
from orchestra.integrations.github.publish.status_comment import report_pull
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.queue.task import State
from orchestra.workers.git import merging
from orchestra.workers.git.command import printable

_MOST_COMMITS_NAMED = 30


def keep_mergeable(repo: RepoSync) -> None:
    """Oldest first, so that each pull request comes after the one that it builds on."""
    found = repo.jobs()
    firsts = [job for job in found if job.pull_number and job.pull_number in repo.open_pulls]
    if not (firsts and (checkout := repo.checkout)):
        return
    # GitHub's listing may lag behind a push.
    heads = checkout.branch_tips(f"{repo.settings.prefix}/")
    for first in firsts:
        pull = repo.open_pulls[first.pull_number or 0]
        earlier, job = jobs.follow_ups_of(found, pull.number), None
        with repo.noting_errors(f"PR #{pull.number}"), repo.publishing():
            target = _retarget(repo, first, pull)
            if repo.settings.pr.update and pull.branch in heads and not repo.dry_run:
                pull = pull.model_copy(update={"commit": heads[pull.branch]})
                earlier = [_cancel_if_outdated(repo, one, pull) for one in earlier]
                if not any(one.is_under_way for one in (first, *earlier)):
                    job = _update(repo, checkout, first, pull, earlier, target)
        if job:
            job = publish(repo, job) if job.state == State.DONE and not job.ending else job
            report_pull(repo, first, [*earlier, job])


def _cancel_if_outdated(repo: RepoSync, job: Job, pull: Pull) -> Job:
    """Its agent would be paid for a merge that cannot be pushed."""
    is_running = job.state.is_live and not (job.ending or job.published or job.assembled)
    if is_running and job.parents and job.parents[0] != pull.commit:
        return enqueue.withdraw(repo, job, "Somebody pushed to its branch.")
    return job


def _retarget(repo: RepoSync, first: Job, pull: Pull) -> stacks.Target:
    # From where it began, because GitHub retargets it by itself if the merged branch is deleted.
    target = stacks.target_of(repo, first.base)
    if pull.base == target.branch:
        return target
    if pull.base not in (one.branch for one in target.merged):  # A person chose another base.
        return stacks.Target(pull.base, target.merged)

    def step() -> str:
        if (now := repo.api.pull_from(pull.branch)) and (now.state, now.base) == ("open", pull.base):
            repo.api.retarget(pull.number, target.branch)
            repo.note(f"PR #{pull.number}", "retarget", target.branch)
        return target.branch

    if repo.dry_run:
        repo.note(f"PR #{pull.number}", "retarget", target.branch)
    else:
        repo.outbox.once(f"retarget:{pull.number}", target.branch, step, again=True)
    return target


def _update(
    repo: RepoSync, checkout: Clone, first: Job, pull: Pull, earlier: list[Job], target: stacks.Target
) -> Job | None:
    """The update that it needs, unless that has been tried."""
    if first.kind == Kind.GOAL and not first.payers:  # Nothing says whether its work needs a sandbox.
        return None
    first = repo.save(first, options=repo.database.read(task_state.options_of, first))
    job = enqueue.next_follow_up(first, pull, earlier, Kind.UPDATE, base=target.branch)
    if target.closed:
        why = f"It builds on pull request #{target.closed.number}, which was closed unmerged."
        repo.skip(job.subject, Ending.BASE_CLOSED, why)
        is_said = (last := _last_update(earlier)) and last.ending == Ending.BASE_CLOSED
        return None if is_said else _add(repo, job, ending=Ending.BASE_CLOSED)
    head, tip = parents = pull.commit, repo.branch_tip(target.branch)
    is_at_limit = jobs.runs_used(earlier, Kind.UPDATE, repo.settings.follow_up) >= repo.settings.follow_up.max
    again = (Ending.BRANCH_MOVED, Ending.WITHDRAWN, *[Ending.MAX_FOLLOW_UPS] * (not is_at_limit))
    if first.mergeable_at == parents:
        return _not_needed(repo, job, earlier)
    if any(one.parents == parents and one.ending not in again for one in earlier):
        return None
    squashed = _not_taken_in(checkout, checkout.fetched(head), target.merged)
    if squashed and not checkout.is_ancestor(checkout.fetched(squashed[-1].merge_commit_sha), tip):
        if target.branch == squashed[-1].base:  # It was merged after the tip was read.
            return None
        squashed = []
    job = job.model_copy(update={"parents": parents})
    # Commits that it has, and whose work the base has as other commits.
    replaced = [checkout.fetched(one.commit) for one in squashed]
    replaced += _rewritten(checkout, first, earlier, job) if target.pull else []
    if not (replaced or checkout.conflicts_on_github(head, tip)):
        repo.save(first, mergeable_at=parents)
        return _not_needed(repo, job, earlier)
    return _merge(repo, checkout, job, merges.including(checkout, tip, replaced), is_at_limit)


def _merge(repo: RepoSync, checkout: Clone, job: Job, base: str, is_at_limit: bool) -> Job | None:
    """By itself if that is safe, or else by an agent. `base` is the base's tip, or a stand-in for it."""
    spec, (head, tip) = enqueue.task_spec(repo, job), job.parents
    merged = merges.merge(checkout, spec, head, base)
    start = merging.commit_merge(checkout.git, merged, job.parents, merge_subject(job))
    conflicts = tuple(map(printable, merged.conflicts[: merging.MAX_NAMED_PATHS]))
    job = job.model_copy(update={"start": merges.keep(checkout, "", start), "conflicts": conflicts})
    failed = None if merged.conflicts else merges.failure(repo, checkout, spec, start)
    if failed and failed.is_same_as(merges.failure(repo, checkout, spec, tip)):
        if not (spec.accept_red and failed.may_be_accepted):
            repo.skip(job.subject, Ending.BASE_FAILING, f"{failed} It does on {job.base} too.")
            return _add(repo, job, ending=Ending.BASE_FAILING)
        return _add(repo, job, commit=start, receipt="check: fails as it does on the base")
    if not (merged.conflicts or failed):
        return _add(
            repo,
            job,
            commit=start,
            receipt=f"check: {task_state.PASSED if spec.check else task_state.UNVERIFIED}",
        )
    if is_at_limit:
        repo.skip(job.subject, Ending.MAX_FOLLOW_UPS, templates.at_limit("updates"))
        return _add(repo, job, ending=Ending.MAX_FOLLOW_UPS)
    meanwhile = checkout.git.run(
        *("rev-list", "--no-commit-header", "--format=- %h %s", f"--max-count={_MOST_COMMITS_NAMED}"),
        *(tip, f"^{head}", "--"),
    )
    sides, gained = {"the pull request": head, "the base": tip}, f"What the base gained:\n{meanwhile}"
    problem = merges.for_repair(checkout, spec, merged, failed, sides, gained)
    # The check may fail on its start, and that must not excuse it.
    enqueue.queue_follow_up(
        repo, job.model_copy(update={"brief": f"{job.brief}\n\n{problem}"}), own_check=True
    )
    return repo.database.read(jobs.get, repo.key, job.key)


def _not_needed(repo: RepoSync, job: Job, earlier: list[Job]) -> Job | None:
    """Its comment may still say that it waits, or that an update failed."""
    last = _last_update(earlier)
    return _add(repo, job, ending=Ending.UP_TO_DATE, parents=()) if last and last.status != "done" else None


def _last_update(earlier: list[Job]) -> Job | None:
    return next((job for job in reversed(earlier) if job.kind == Kind.UPDATE), None)


def _rewritten(checkout: Clone, first: Job, earlier: list[Job], job: Job) -> list[str]:
    """The old tip of the branch that it builds on, if somebody has rebased that since."""
    head, tip = job.parents
    taken = [(first.base, first.start)]
    taken += [(one.base, one.parents[1]) for one in earlier if one.parents and one.ending == Ending.PUSHED]
    branch, old = taken[-1]
    if branch != job.base or not (old and checkout.has(old)):
        return []
    return [old] if checkout.is_ancestor(old, head) and not checkout.is_ancestor(old, tip) else []


def _not_taken_in(checkout: Clone, head: str, merged: list[Pull]) -> list[Pull]:
    """Of the merged pull requests that it builds on, those whose merge it does not descend from yet."""
    for index, pull in reversed(list(enumerate(merged))):
        if checkout.is_ancestor(checkout.fetched(pull.merge_commit_sha), head):
            return merged[index + 1 :]
    return merged


def _add(repo: RepoSync, job: Job, **fields: object) -> Job | None:
    """An update that has no task. None if a follow-up got there first."""
    job = job.model_copy(update={"state": State.DONE, **fields})
    return job if repo.write(jobs.add_new, repo.key, job) else None
