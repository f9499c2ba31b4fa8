"""A task's work as commits, whatever its commands did to HEAD."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestra.errors import listing
from orchestra.workers.git import commit_rules, merging
from orchestra.workers.git.command import Git, lines, printable
from orchestra.workers.git.commit_rules import WorkRefused
from orchestra.workers.git.git_folders import KNOWN
from orchestra.workers.git.scrubbing import Scrubber
from orchestra.workers.git.task_git import Commits, TaskGit

# A trailer on a saved commit that a retry cannot start from. It names the commit to start from instead.
_RESUME = "Orchestra-Resume: "


def to_resume(git: Git, saved: str) -> str:
    last = git.message(saved).strip().rpartition("\n")[2]
    return git.commit_id(last.removeprefix(_RESUME) if last.startswith(_RESUME) else saved) or saved


@dataclass(frozen=True)
class Work:
    """Read after the task's commits were copied into our git folder."""

    git: Git
    user_git: Git
    # Copies a commit into the user's repository, where merges are made.
    export: Callable[[str], None]
    task: TaskGit
    commits: Commits
    scrubber: Scrubber
    start: str
    # The task's HEAD. None on a branch with no commit.
    head: str | None
    # Its files, scrubbed.
    tree: str

    @cached_property
    def is_on_start(self) -> bool:
        """Whether the change from `start` to its files is what the task meant to change."""
        return bool(self._head and self._builds_on_start(self._head))

    def result(self, message: str) -> str:
        """A commit that descends from `start`, or `start` itself if nothing changed."""
        commit = self._as_it_stands(message)
        if not self.is_on_start:
            commit = self.git.commit_tree(self._own_change(commit), [self.start], message)
        return self.start if self.git.tree_id(commit) == self.git.tree_id(self.start) else commit

    def within_rules(self, commit: str, allowed: Sequence[str], message: str) -> str:
        """Refuses a result that breaks the rules. One whose history alone does is made a single commit."""
        listed = [commit]
        if self.git.parents(commit) != [self.start] or commit == self._head:
            listed = self.git.run(
                "rev-list", "--boundary", commit, "--not", self.start, *self._others
            ).split()
        bases = list(dict.fromkeys([self.start, *(line[1:] for line in listed if line.startswith("-"))]))
        if broken := commit_rules.violations(self.git, bases if listed else [commit], commit, allowed):
            raise WorkRefused(
                f"Its work cannot be committed. {' '.join(broken)} Delete them, with `git rm` if they are "
                "committed. If they are meant, name them in the task's `allow_files`."
            )
        earlier = (one for one in listed if one != commit and not one.startswith("-"))
        if any(commit_rules.violations(self.git, bases, one, allowed) for one in earlier):
            return self.git.commit_tree(f"{commit}^{{tree}}", merging.independent(self.git, bases), message)
        return commit

    def saved(self, message: str) -> str:
        """A commit of the files that reaches every commit of the task's, in whatever state it was left."""
        if not self.task.unfinished:
            try:
                return self.with_abandoned_commits(self.result(message), message)
            except WorkRefused:
                pass
        earlier = (self._own.get(one, one) for one in (self.task.before_unfinished, self.head) if one)
        whole = filter(self._builds_on_start, earlier)
        return self.with_abandoned_commits(self._as_it_stands(message), message, next(whole, self.start))

    def with_abandoned_commits(self, commit: str, message: str, resume: str | None = None) -> str:
        """The commit, or one on top of it that also reaches the commits that the task left behind."""
        unreached = ("rev-list", "--parents", "--stdin", "--not", commit, self.scrubber.initial)
        listed = self._own and self.git.run(*unreached, *self._others, stdin=lines(self._own.values()))
        rows = [line.split() for line in (listed or "").splitlines()]
        reached = {parent for row in rows for parent in row[1:]}
        rest = [row[0] for row in rows if row[0] not in reached]
        rest += [one for one in self.git.sizes(self.task.being_merged) if one not in self._own]
        if not (rest or resume):
            return commit
        parents = list(dict.fromkeys([commit, *rest, *filter(None, [resume])]))
        return self.git.commit_tree(
            f"{commit}^{{tree}}", parents, f"{message}\n\n{_RESUME}{resume or commit}"
        )

    @property
    def _others(self) -> list[str]:
        """Revisions for the commits that are not the task's."""
        return [KNOWN, *self.commits.fetched]

    @cached_property
    def _own(self) -> dict[str, str]:
        return self.scrubber.history(self.commits.own, [self.scrubber.initial, *self._others])

    @property
    def _head(self) -> str | None:
        return self.head and self._own.get(self.head, self.head)

    def _as_it_stands(self, message: str) -> str:
        if self._head and self.git.tree_id(self._head) == self.tree:
            return self._head
        return self.git.commit_tree(self.tree, [self._head] if self._head else [], message)

    def _builds_on_start(self, commit: str) -> bool:
        """A newer commit of somebody else's may lie in between, if the task merged it or rebased onto it.

        After `git reset --soft main`, its next commit undoes all that `main` has and `start` lacks.
        """
        if not self.git.is_ancestor(self.start, commit):
            return False
        moves, jumps = self.task.moves, ("reset:", "checkout:")
        if not any(move.reason.startswith(jumps) for move in moves):
            return True
        base = self._base(commit)
        if base is None or self.git.is_ancestor(base, self.scrubber.initial):
            return True
        arrivals = (
            move
            for move in reversed(moves)
            if not (self.git.commit_id(move.old) and self.git.is_ancestor(base, move.old))
        )
        return not next(arrivals, moves[0]).reason.startswith(jumps)

    def _base(self, commit: str) -> str | None:
        """The newest of a commit and its first parents that is not the task's."""
        own = ("rev-list", "--first-parent", "--parents", commit, "--not", self.start, *self._others)
        oldest = self.git.run(*own).splitlines()[-1:]
        return next(iter(oldest[0].split()[1:]), None) if oldest else commit

    def _own_change(self, commit: str) -> str:
        """The tree of `start` with what the task changed, now that its HEAD is somewhere else.

        Its files as they are would undo whatever `start` has and that other place lacks.
        """
        if self.task.only_committed(self.scrubber.initial):
            return self.tree
        self.export(commit)
        merged = merging.apply_change(self.user_git, self._base(commit), commit, self.start)
        if merged.conflicts:
            raise WorkRefused(
                f"It moved HEAD away from the commit that it started on, {self.start[:12]}, and its change "
                f"conflicts with that commit in {listing(list(map(printable, merged.conflicts)))}. "
                "Work on top of the commit that is checked out, without a reset, checkout or rebase."
            )
        return merged.tree
