"""A pull request that builds on another targets that one's branch, until that one is merged."""

from typing import NamedTuple

from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.repo_sync import RepoSync


class Target(NamedTuple):
    branch: str
    # The pull requests on the way there, which are merged. The nearest is first.
    merged: list[Pull]
    # That of `branch`, if it is ours.
    pull: Pull | None = None

    @property
    def closed(self) -> Pull | None:
        """That pull request, if it was closed without being merged."""
        return self.pull if self.pull and self.pull.state != "open" else None


def is_ours(repo: RepoSync, branch: str) -> bool:
    return branch.startswith(f"{repo.settings.prefix}/")


def target_of(repo: RepoSync, branch: str) -> Target:
    """Where work that began on a branch has to go now."""
    merged: list[Pull] = []
    while is_ours(repo, branch) and (pull := repo.api.pull_from(branch)) and pull not in merged:
        if not pull.merged_at:
            return Target(branch, merged, pull)
        merged.append(pull)
        branch = pull.base
    return Target(branch, merged)


def below(repo: RepoSync, branch: str) -> list[str]:
    """A branch, and those that its open pull request builds on."""
    bases = {pull.branch: pull.base for pull in repo.open_pulls.values()}
    found = [branch]
    while found[-1] in bases:
        found.append(bases.pop(found[-1]))
    return found
