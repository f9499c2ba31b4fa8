"""Refs that survive a power cut.

Git flushes no loose object by default, and no setting of ours reaches those that a task's own `git commit`
already wrote. So we flush the files ourselves, which also works the same on every version of git.
"""

import os
from collections import defaultdict, deque
from pathlib import Path

from orchestra.errors import InvalidInput
from orchestra.workers.git.command import Git, file_errors, is_known, is_object_id
from orchestra.workers.git.diffs import changes

OUR_REFS = "refs/orchestra/"
# For each repository, the commits that this process flushed last.
_flushed: defaultdict[Path, deque[str]] = defaultdict(lambda: deque(maxlen=8))


def keep(git: Git, common_dir: Path, ref: str, commit: str) -> None:
    """Flush a commit's objects, and only then point a ref at it and flush that."""
    if not ref.startswith(OUR_REFS):
        raise InvalidInput(f"Cannot keep a commit under {ref!r}. Give a ref under {OUR_REFS}.")
    with file_errors(f"flush {ref} to disk"):
        _flush_objects(git, common_dir / "objects", commit)
        git.run("update-ref", "--no-deref", "--end-of-options", ref, commit)
        if not flush(common_dir / ref):
            flush(common_dir / "packed-refs")
        for folder in Path(ref).parents:
            flush(common_dir / folder)
        flush(common_dir / "reftable")
    if is_object_id(commit):
        _flushed[common_dir / "objects"].append(commit)


def flush(path: Path) -> bool:
    """Write a file or a folder through to the disk. False if it is not there."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return True


def _flush_objects(git: Git, objects: Path, commit: str) -> None:
    if commit in (recent := list(_flushed[objects])):
        return
    # Git flushes packs itself.
    folders = {name[:2] for name in _new_objects(git, commit, recent) if flush(objects / name[:2] / name[2:])}
    for folder in (*folders, "pack", "."):
        flush(objects / folder)


def _new_objects(git: Git, commit: str, recent: list[str]) -> list[str]:
    """What our other refs reach was flushed when they were made.

    There may be thousands of those, so the `recent` commits stand in for them once there are any.
    """
    if is_known(commit) and len(parents := git.parents(commit)) == 1 and parents[0] in recent:
        # Listing by history would read every folder of the parent's tree.
        new = (change.new.split()[1] for change in changes(git, parents[0], commit, "-t"))
        return [commit, git.tree_id(commit), *new]
    # Without paranoia, one damaged ref of ours does not stop every later one.
    listed = git.with_variables(GIT_REF_PARANOIA="0").run(
        *("rev-list", "--objects", "--no-object-names", "--unpacked", "--ignore-missing"),
        *("--not", *(recent or [f"--glob={OUR_REFS}*"]), "--not", "--end-of-options", commit, "--"),
    )
    return listed.split()
