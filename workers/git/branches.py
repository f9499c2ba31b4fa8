"""The branches that show a task's commit, and a goal's, to a person."""

import hashlib
import re
import time
from collections.abc import Mapping
from urllib.parse import quote

from orchestra.errors import GitError
from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.durability import OUR_REFS

# The rules of `git check-ref-format`, for a name that has further parts on both sides.
FORBIDDEN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock/")
MAX_PART_BYTES = 200  # A part is a file's name, and the whole ref is part of a path.
MAX_QUEUE_BYTES = 500
TRIES = 4


def branch_name(queue: str, id8: str) -> str:
    """`worker/<queue>/<id8>` where git allows that, else `worker/<escaped queue>-<id8>`.

    The second form has one part fewer, so it is never the plain name of some other queue.
    """
    return f"worker/{queue}/{id8}" if _is_plain(queue) else f"worker/{_escaped(queue)}-{id8}"


def goal_branch_name(goal_id: str) -> str:
    """An id ends in a number, so it never ends in a dot or in `.lock`."""
    return f"goal/{goal_id if _is_plain(goal_id) and '/' not in goal_id else _escaped(goal_id)}"


def _is_plain(name: str) -> bool:
    raw = name.encode(errors="surrogatepass")
    fits = len(raw) <= MAX_QUEUE_BYTES and all(len(part) <= MAX_PART_BYTES for part in raw.split(b"/"))
    return fits and not FORBIDDEN.search(f"/{name}/")


def _escaped(name: str) -> str:
    raw = name.encode(errors="surrogatepass")
    escaped = quote(raw, safe="").replace(".", "%2E").replace("~", "%7E")
    return escaped if len(escaped) <= MAX_PART_BYTES else f"{escaped[:60]}+{hashlib.sha256(raw).hexdigest()}"


def point_branch(git: Git, name: str, commit: str) -> None:
    """Make a branch contain a commit. One that a person has built on already stays."""
    move_own_branch(git, name, commit, may_be_ahead=True)


def move_own_branch(git: Git, name: str, commit: str | None, may_be_ahead: bool = False) -> None:
    """Put a branch of ours at a commit, or delete it. It stays if that would take commits from a person."""
    ref = f"refs/heads/{name}"
    for tries_left in reversed(range(TRIES)):
        current = git.commit_id(ref)
        if current == commit or (may_be_ahead and current and commit and git.is_ancestor(commit, current)):
            return
        is_forward = not current or (commit and git.is_ancestor(current, commit))
        if current and not is_forward and _not_ours(git, [current]):
            raise GitError(f"The branch {name} holds other commits, so it stays. Rename or delete it.")
        try:
            # Listing trips over a worktree that git is just making, and the update over a rival's update.
            if ref in _checked_out(git):
                break
            git.run("update-ref", "--no-deref", *((ref, commit) if commit else ("-d", ref)), current or "")
            return
        except GitError as error:
            if not tries_left:
                raise GitError(f"Cannot make the branch {name}. {error}") from error
            time.sleep(0.05)
    raise GitError(f"The branch {name} is checked out, so it stays. Switch that checkout to another branch.")


def delete_task_branches(git: Git, commits: Mapping[str, str]) -> None:
    """Each by its name, if it is still at the commit given and is not checked out."""
    listed = git.run("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/worker").splitlines()
    wanted = {f"refs/heads/{name} {commit}" for name, commit in commits.items()}.intersection(listed)
    if busy := _checked_out(git) if wanted else None:
        wanted = {line for line in wanted if line.partition(" ")[0] not in busy}
    if wanted:
        git.run("update-ref", "--no-deref", "--stdin", stdin=lines(f"delete {line}" for line in wanted))


def _checked_out(git: Git) -> set[str]:
    listed = git.run("worktree", "list", "--porcelain").split("\n")
    return {line.removeprefix("branch ") for line in listed if line.startswith("branch ")}


def _not_ours(git: Git, commits: list[str]) -> bool:
    return bool(git.run("rev-list", "--max-count=1", *commits, "--not", f"--glob={OUR_REFS}*"))
