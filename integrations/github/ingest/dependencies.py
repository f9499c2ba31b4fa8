"""The issues that an issue depends on, and so the branch that it starts from, or why it has to wait."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from orchestra.integrations.github import jobs, stacks, untrusted
from orchestra.integrations.github.client.errors import GitHubError
from orchestra.integrations.github.client.records import Issue, Pull
from orchestra.integrations.github.jobs import Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.integrations.github.status import BLOCKED, CYCLE

# Each may take a request.
MOST_DEPENDENCIES = 50
_NAME = r"[\w-]+/\.?[\w-][\w.-]*"
_REFERENCE = rf"(?:({_NAME})?#|GH-|https?://[^\s/]+/({_NAME})/(?:issues|pull)/)(\d{{1,9}})\b"
# Also in a list, with or without boxes to tick, and with a remark in brackets.
_BETWEEN = r"(?:[\s,:&*_+<>-]|\b(?:and|issues?|prs?|pull requests?)\b|\[[ x]\]|\([^()#\n]{0,60}\)){0,40}"
_DEPENDS = re.compile(
    r"(?i)(?<!\bnot )(?<!\bno longer )(?<![a-z])(?:depend(?:s|ent)[ -](?:up)?on|blocked[ -]by)"
    rf"(?:{_BETWEEN}{_REFERENCE})+"
)
_LINK = re.compile(r"\[[^\[\]\n]*\]\((https?://[^\s()]+)\)")
_QUOTED = re.compile(r"(?ms)^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)|`[^`\n]*`|^ {0,3}>[^\n]*")
_WAY_OUT = "To go on without it, remove the dependency."


class Reference(NamedTuple):
    # Empty for the issue's own.
    repository: str
    number: int

    def __str__(self) -> str:
        # The other repository may be private, and this is posted.
        return "an issue of another repository" if self.repository else f"#{self.number}"


class Start(NamedTuple):
    branch: str
    # Work that builds on a sandbox's runs in one too.
    options: str = "{}"


class Wait(NamedTuple):
    reason: str
    detail: str


def named_in(body: str, own: str) -> list[Reference]:
    """`own` is the repository that the text is from. Code and quotations do not count."""
    text = _QUOTED.sub("\N{HORIZONTAL ELLIPSIS}", _LINK.sub(r"\1", untrusted.as_rendered(body)))
    found = (one for phrase in _DEPENDS.finditer(text) for one in re.findall(_REFERENCE, phrase[0], re.I))
    return [_reference(short or in_url, int(number), own) for short, in_url, number in found]


def _reference(repository: str, number: int, own: str) -> Reference:
    return Reference("" if repository.casefold() == own.casefold() else repository, number)


class Dependencies:
    """For one ingest."""

    def __init__(self, repo: RepoSync, labelled: Sequence[Issue], known: Sequence[Job]) -> None:
        self._repo, self._known = repo, known
        self._labelled = {Reference("", issue.number): issue for issue in labelled}
        # The newest of each issue. A pull request of ours stands for the job that opened it.
        self._jobs = {Reference("", job.number): job for job in known if job.kind == Kind.ISSUE}
        self._jobs |= {Reference("", job.pull_number): job for job in known if job.pull_number}
        self._references: dict[Issue, list[Reference]] = {}
        self._seen = dict(self._labelled)

    def start_of(self, issue: Issue) -> Start | Wait:
        repo, itself = self._repo, Reference("", issue.number)
        if len(self._of(issue)) > MOST_DEPENDENCIES:
            return Wait(BLOCKED, f"It has over {MOST_DEPENDENCIES} dependencies. Remove some.")
        if cycle := self._path(issue, itself, set()):
            chain = ", which depends on ".join(map(str, cycle))
            return Wait(CYCLE, f"Its dependencies form a cycle: {itself} depends on {chain}. Remove one.")
        # By each branch that holds work which it needs and the base lacks, a job that is on it.
        branches: dict[str, Job] = {}
        merged: list[Pull] = []
        for reference in self._of(issue):
            job = self._jobs.get(reference)
            if job is None or job.pull_number is None:
                if why := self._why_unfinished(reference, job):
                    # Anyone can name a private repository here, and must learn nothing of it.
                    why = "is unfinished or cannot be read." if reference.repository else why
                    return Wait(BLOCKED, f"It depends on {reference}, which {why}")
                continue
            target = stacks.target_of(repo, job.branch)
            if target.closed:
                why = f"pull request #{target.closed.number} was closed without being merged"
                return Wait(BLOCKED, f"It depends on {reference}, but {why}. {_WAY_OUT}")
            merged += target.merged[-1:]
            if stacks.is_ours(repo, target.branch):
                branches[target.branch] = job
        if not branches:
            return Start(repo.settings.base)
        for branch in branches:
            if branches.keys() <= set(stacks.below(repo, branch)) and self._contains(branch, merged):
                return Start(branch, jobs.confined_as(job for job in self._known if job.branch == branch))
        pulls = " and ".join(f"#{job.pull_number}" for job in branches.values())
        return Wait(BLOCKED, f"No one branch has all the work that it depends on. Merge {pulls} first.")

    def _of(self, issue: Issue) -> list[Reference]:
        # Not by number, because the body may have changed between two reads.
        key = issue.model_copy(update={"pull_request": None})
        if key not in self._references:
            own = self._repo.api.repository.full_name
            blockers = {
                _reference(one.repository, one.number, own): one for one in self._repo.api.blockers(issue)
            }
            self._seen |= blockers
            self._references[key] = list(dict.fromkeys([*named_in(issue.body, own), *blockers]))
        return self._references[key]

    def _path(self, issue: Issue, goal: Reference, visited: set[Reference]) -> list[Reference]:
        """From an issue to `goal`, through issues that wait for their own dependencies."""
        for reference in self._of(issue):
            if reference == goal:
                return [goal]
            job = self._jobs.get(reference)
            is_waiting = reference in self._labelled and not (job and (job.is_under_way or job.pull_number))
            if is_waiting and reference not in visited:
                visited.add(reference)
                if rest := self._path(self._labelled[reference], goal, visited):
                    return [reference, *rest]
        return []

    def _why_unfinished(self, reference: Reference, job: Job | None) -> str | None:
        """For an issue that has no pull request of ours. None if somebody has finished it."""
        try:
            issue = self._seen.get(reference) or self._repo.api.issue(reference.number, reference.repository)
        except GitHubError as error:
            if error.status not in (301, 403, 404, 410):
                raise
            return f"cannot be read. {_WAY_OUT}"
        if issue.state != "open":
            if issue.pull_request is not None:
                return None if issue.pull_request.get("merged_at") else f"was closed unmerged. {_WAY_OUT}"
            is_dropped = issue.state_reason in ("not_planned", "duplicate")
            return f"was closed without being done. {_WAY_OUT}" if is_dropped else None
        if reference not in self._labelled:
            return "Orchestra is not working on. It starts once that is finished."
        if job and not job.is_under_way:
            return "ended without a pull request. Apply the label there again, or close it as completed."
        return "has no pull request yet."

    def _contains(self, branch: str, merged: Sequence[Pull]) -> bool:
        checkout = self._repo.checkout
        if not (merged and checkout) or self._repo.dry_run:
            return True
        tip = self._repo.branch_tip(branch)
        return all(checkout.is_ancestor(checkout.fetched(pull.merge_commit_sha), tip) for pull in merged)
