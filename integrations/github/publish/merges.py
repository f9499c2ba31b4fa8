"""The merges that a sync makes itself, and their checks. The rules are those of a goal's branch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestra.errors import TIMEOUT, listing
from orchestra.integrations.github import untrusted
from orchestra.integrations.github.client import token
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.options import Spec
from orchestra.workers.checks.checker import failure_in
from orchestra.workers.checks.clean import clean_checkout
from orchestra.workers.checks.runner import DEFAULT_TIMEOUT, StepFailed
from orchestra.workers.git import merging
from orchestra.workers.git.command import printable
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.merging import Merged
from orchestra.workers.git.secrets import masked


def merge(checkout: Clone, spec: Spec, first: str, *others: str) -> Merged:
    """Lines that two sides added in one place are both kept only if a check will try the result."""
    conflicts: set[str] = set()
    for other in others:
        merged = merging.merge_trees(checkout.git, first, other, keep_additions=bool(spec.check))
        conflicts.update(merged.conflicts)
        first = with_identity(checkout.git).commit_tree(merged.tree, [first, other], "So far")
    return Merged(checkout.git.tree_id(first), sorted(conflicts))


def including(checkout: Clone, commit: str, squashed: Sequence[str]) -> str:
    """A stand-in for a commit that has the work of others without descending from them.

    Git would take that work for a change of both sides, and find conflicts wherever one has built on it.
    """
    if not squashed:
        return commit
    return with_identity(checkout.git).commit_tree(f"{commit}^{{tree}}", [commit, *squashed], "Stand-in")


def keep(checkout: Clone, id8: str, commit: str) -> str:
    """Under a ref that retention spares while that task's job is under way."""
    checkout.keep(f"refs/orchestra/github/{id8}{commit}", commit)
    return commit


def failure(repo: RepoSync, checkout: Clone, spec: Spec, commit: str) -> StepFailed | None:
    """In a clean checkout. Like a task's, a check that fails gets a second try."""
    if not spec.check:
        return None
    home, env = repo.context.config.home, token.without_tokens(repo.context.env)
    spec = replace(spec, directory=str(checkout.root))
    for _ in range(2):
        repo.confirm(2 * (spec.timeout or DEFAULT_TIMEOUT))
        with clean_checkout(home, checkout, commit, spec, env, lambda _: None) as runner:
            failed = failure_in(runner, [spec.check or ""], is_set_up=False)
        if failed is None or failed.ending.stopped == TIMEOUT:
            break
    return failed


def for_repair(
    checkout: Clone,
    spec: Spec,
    merged: Merged,
    failed: StepFailed | None,
    sides: Mapping[str, str],
    more: str = "",
) -> str:
    """What an agent is told of a merge that needs it. `sides` are its commits, by what to call them."""
    if failed:
        lines = [masked(failed.report(" on the merge"), spec.env)]
    else:
        lines = [f"The merge conflicts in {listing(merged.conflicts, merging.MAX_NAMED_PATHS)}."]
        lines += _without_markers(checkout, merged, sides)
    text = printable("\n".join([*lines, "", more])).strip()
    return untrusted.fenced("merge", untrusted.visible(untrusted.cut(text)))


def _without_markers(checkout: Clone, merged: Merged, sides: Mapping[str, str]) -> Iterator[str]:
    """Nothing in such a file shows that there is a conflict."""
    paths = merged.conflicts[: merging.MAX_NAMED_PATHS]
    marked = merging.with_markers(checkout.git, merged.tree, paths)
    for path in (path for path in paths if printable(path) not in marked):
        lacking = [name for name, one in sides.items() if not checkout.git.run("ls-tree", one, "--", path)]
        why = f"{lacking[0]} has deleted or moved it" if lacking else "it cannot be merged by lines"
        yield f"{path} has no markers, since {why}. It holds one side's version. Decide what becomes of it."
