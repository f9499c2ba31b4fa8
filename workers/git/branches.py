"""The branch that shows a task's commit to a person."""

import hashlib
import re
import time
from urllib.parse import quote

from orchestra.errors import GitError
from orchestra.workers.git.command import Git

# The rules of `git check-ref-format`, for a name that has further parts on both sides.
FORBIDDEN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock/")
MAX_PART_BYTES = 200  # A part is a file's name, and the whole ref is part of a path.
MAX_QUEUE_BYTES = 500
TRIES = 4


def branch_name(queue: str, id8: str) -> str:
    """`worker/<queue>/<id8>` where git allows that, else `worker/<escaped queue>-<id8>`.

    The second form has one part fewer, so it is never the plain name of some other queue.
    """
    raw = queue.encode(errors="surrogatepass")
    fits = len(raw) <= MAX_QUEUE_BYTES and all(len(part) <= MAX_PART_BYTES for part in raw.split(b"/"))
    if fits and not FORBIDDEN.search(f"/{queue}/"):
        return f"worker/{queue}/{id8}"
    escaped = quote(raw, safe="").replace(".", "%2E").replace("~", "%7E")
    if len(escaped) > MAX_PART_BYTES:
        escaped = f"{escaped[:60]}+{hashlib.sha256(raw).hexdigest()}"
    return f"worker/{escaped}-{id8}"


def point_branch(git: Git, name: str, commit: str) -> None:
    for tries_left in reversed(range(TRIES)):
        current = git.commit_id(f"refs/heads/{name}")
        if current and git.is_ancestor(commit, current):
            return
        if current and not git.is_ancestor(current, commit):
            raise GitError(f"The branch {name} holds other commits, so it stays. Rename or delete it.")
        try:
            # Listing trips over a worktree that git is just making, and the update over a rival's update.
            if f"branch refs/heads/{name}" in git.run("worktree", "list", "--porcelain").split("\n"):
                break
            git.run("update-ref", "--no-deref", f"refs/heads/{name}", commit, current or "")
            return
        except GitError as error:
            if not tries_left:
                raise GitError(f"Cannot make the branch {name}. {error}") from error
            time.sleep(0.05)
    raise GitError(f"The branch {name} is checked out, so it stays. Switch that checkout to another branch.")
