"""What a task's commit may not hold, unless its option `allow_files` names it."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence

from orchestra import limits
from orchestra.errors import GitError, listing
from orchestra.workers.git import copying
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.diffs import ABSENT, SYMLINK, Change, changes


class WorkRefused(GitError):
    """The task's files or commits cannot be taken as they are. The message is for whoever made them."""


def violations(git: Git, bases: Sequence[str], tree: str, allowed: Sequence[str]) -> list[str]:
    """What is wrong with a tree. A file that one of the bases has as it is here is not the task's."""
    first, *others = (changes(git, base, tree) for base in bases)
    own = set.intersection(*({change.path for change in one} for one in (first, *others)))
    found = [
        change
        for change in first
        if change.path in own and not any(copying.covers(glob, change.path) for glob in allowed)
    ]
    return [*_large(git, found), *_many(found), *_links(git, found)]


def _large(git: Git, found: Sequence[Change]) -> list[str]:
    files = [change for change in found if change.new.startswith("100")]
    sizes = git.sizes([one.split()[1] for change in files for one in (change.old, change.new)])
    large = [
        f"{printable(change.path)} ({size / 2**20:,.0f} MiB)"
        for change in files
        # One that was large before is the user's own choice.
        if (size := sizes.get(change.new.split()[1], 0))
        > limits.COMMITTED_FILE_BYTES
        >= sizes.get(change.old.split()[1], 0)
    ]
    most = limits.COMMITTED_FILE_BYTES >> 20
    return [f"Files over {most} MiB: {listing(large)}."] if large else []


def _many(found: Sequence[Change]) -> list[str]:
    added = [change.path for change in found if change.old.startswith(ABSENT)]
    # Moving files adds none.
    if len(added) - sum(change.new.startswith(ABSENT) for change in found) <= limits.COMMITTED_NEW_FILES:
        return []
    folders = Counter(
        f"{folder}/" if slash else "./" for folder, slash, _ in (p.partition("/") for p in added)
    )
    where = listing([f"{printable(folder)} ({count:,})" for folder, count in folders.most_common()], 5)
    return [f"{len(added):,} new files, which is over the limit of {limits.COMMITTED_NEW_FILES:,}: {where}."]


def _links(git: Git, found: Sequence[Change]) -> list[str]:
    links = {change.path: change.new.split()[1] for change in found if change.new.startswith(SYMLINK)}
    targets = {blob: os.fsdecode(target) for blob, target in git.blobs(list(links.values())).items()}
    outside = [
        printable(f"{path} -> {targets[blob]}")
        for path, blob in links.items()
        if posixpath.normpath(posixpath.join(posixpath.dirname(path), targets[blob])).split("/")[0]
        in ("", "..")
    ]
    return [f"Symlinks that lead out of the repository: {listing(outside)}."] if outside else []
