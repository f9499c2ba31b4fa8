"""Merging in the user's repository, with no checkout. So only their own attributes and drivers apply."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from orchestra.errors import GitError, listing
from orchestra.workers.git import additions
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.config import FALLBACK_IDENTITY, UserConfig, add_settings, with_identity

MAX_NAMED_PATHS = 50
_TRAILER = "Orchestra-Conflicts: "


@dataclass(frozen=True)
class Merged:
    # It has markers in the files that conflict.
    tree: str
    conflicts: list[str]


class MergeConflict(GitError):
    def __init__(self, message: str, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = tuple(paths)


def independent(git: Git, commits: Sequence[str]) -> list[str]:
    """Those of the commits that no other one contains, in the order given."""
    unique = list(dict.fromkeys(commits))
    if len(unique) == 1:
        return unique
    heads = set(git.run("merge-base", "--independent", *unique).split())
    return [commit for commit in unique if commit in heads]


def merge(git: Git, commits: Sequence[str], keep_conflicts: bool = False) -> str:
    """A commit that contains them all.

    With `keep_conflicts` a conflict is committed, markers and all, and the message names its paths.
    """
    head, *others = independent(git, commits)
    for commit in others:
        if not git.line("merge-base", head, commit, ok=(0, 1)):
            raise GitError(f"The commits {head[:12]} and {commit[:12]} have no history in common.")
        merged = merge_trees(git, head, commit)
        if merged.conflicts and not keep_conflicts:
            raise _conflict(commit, list(map(printable, merged.conflicts)))
        head = commit_merge(git, merged, [head, commit], f"Merge dependency {commit[:12]}")
    return head


def commit_merge(git: Git, merged: Merged, parents: Sequence[str], subject: str) -> str:
    """If it has conflicts, its message names their paths for `conflicts_kept`."""
    if merged.conflicts:
        subject += f", with conflicts\n\n{_TRAILER}{json.dumps(merged.conflicts)}"
    return with_identity(git).commit_tree(merged.tree, parents, subject)


def apply_change(git: Git, old: str | None, new: str, onto: str, keep_additions: bool = False) -> Merged:
    """Make the change from one commit to another on a third. With no `old`, all of `new` is the change."""
    if old == onto:
        return Merged(git.tree_id(new), [])
    # Git finds the common ancestor by itself, so both sides are put on top of the one that is meant.
    git = git.with_settings(*(f"{name}={value}" for name, value in FALLBACK_IDENTITY.items()))
    old = old or git.commit_tree(git.store(b"", "-t", "tree"), [], "Nothing")
    ours, theirs = (
        side if git.parents(side) == [old] else git.commit_tree(git.tree_id(side), [old], "Side")
        for side in (onto, new)
    )
    return merge_trees(git, ours, theirs, keep_additions)


def merge_trees(git: Git, ours: str, theirs: str, keep_additions: bool = False) -> Merged:
    tree, is_clean, records = (_merge_tree if _has_merge_tree() else _merge_recursive)(git, ours, theirs)
    stages: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for summary, _, path in (record.partition("\t") for record in records):
        mode, blob, stage = summary.split()
        stages[path][stage] = mode, blob
    if not (is_clean or stages):  # As when a folder was split in two.
        return Merged(tree, ["."])
    settled = {
        path: entry for path in stages if keep_additions and (entry := _keep_both(git, path, stages[path]))
    }
    return Merged(git.tree_with(tree, settled), sorted(stages.keys() - settled.keys()))


@cache
def _has_merge_tree() -> bool:
    return tuple(map(int, re.findall(r"\d+", Git(Path("/")).line("--version"))[:2])) >= (2, 38)


def _merge_tree(git: Git, ours: str, theirs: str) -> tuple[str, bool, list[str]]:
    done = git.call("merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs, ok=(0, 1))
    tree, *records = os.fsdecode(done.stdout).split("\0")[:-1]
    return tree, done.returncode == 0, records


def _merge_recursive(git: Git, ours: str, theirs: str) -> tuple[str, bool, list[str]]:
    """For git before 2.38. It writes the merged files to a folder, so no filter or driver may run there."""
    user = UserConfig.read(git)
    drivers = {name: "false" for _, name, _ in user.entries if re.fullmatch(r"merge\..+\.driver", name)}
    # It reads the attributes of `ours`, where a task may have chosen the one driver that needs no setting.
    differing = git.run("diff-tree", "-r", "-z", "--name-only", ours, theirs)
    if "union" not in git.records("check-attr", "-z", "--stdin", "merge", stdin=differing)[2::3]:
        drivers["merge.union.driver"] = "false"
    env = add_settings(git.inherited or os.environ, dict(user.without_filters()) | drivers)
    git_dir = git.line("rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory() as folder, git.scratch_index() as git:
        git = replace(git, directory=Path(folder), inherited=env).with_settings("core.sparseCheckout=false")
        git = git.with_variables(GIT_DIR=git_dir, GIT_WORK_TREE=folder)
        git.run("read-tree", ours)
        bases = git.run("merge-base", "--all", ours, theirs).split()
        done = git.call("merge-recursive", *bases, "--", ours, theirs, ok=(0, 1))
        records = git.records("ls-files", "-z", "--unmerged")
        paths = {record.partition("\t")[2] for record in records}
        git.feed("update-index", "--force-remove", "-z", "--stdin", records=paths)
        files = [path for path in paths if Path(folder, path).is_file() or Path(folder, path).is_symlink()]
        git.feed("update-index", "--add", "--replace", "-z", "--stdin", records=files)
        return git.line("write-tree"), done.returncode == 0, records


def _keep_both(git: Git, path: str, stages: dict[str, tuple[str, str]]) -> str | None:
    """The entry of a file to which both sides only added lines. Not one that both created."""
    if len(stages) < 3 or not all(mode.startswith("100") for mode, _ in stages.values()):
        return None
    driver = git.records("check-attr", "-z", "merge", "--", path)[2]
    if driver == "unspecified":
        driver = git.config(r"^merge\.default$").get("merge.default", "text")
    if driver not in ("set", "text"):
        return None
    blobs = git.blobs([blob for _, blob in stages.values()])
    if any(b"\0" in content for content in blobs.values()):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for stage, (_, blob) in stages.items():
            Path(folder, stage).write_bytes(blobs[blob])
        options = ("--stdout", "--diff3", f"--marker-size={additions.MARKER_SIZE}")
        merged = git.run("merge-file", *options, *(f"{folder}/{stage}" for stage in "213"), ok=range(128))
    if (text := additions.keep_both(merged)) is None:
        return None
    base_mode, our_mode, their_mode = (stages[stage][0] for stage in "123")
    return f"{their_mode if our_mode == base_mode else our_mode} {git.store(os.fsencode(text))}"


def conflicts_kept(git: Git, merged: str, commits: Sequence[str]) -> list[str]:
    """The paths that conflicted on the way from some commits to their merge."""
    known = [f"^{commit}" for commit in commits]
    lines = git.run("rev-list", "--merges", "--format=%B", merged, *known, "--").split("\n")
    lists = (json.loads(line.removeprefix(_TRAILER)) for line in lines if line.startswith(_TRAILER))
    return sorted({path for paths in lists for path in paths})


def with_markers(git: Git, commit: str, paths: Sequence[str]) -> list[str]:
    found = git.records("grep", "-lzE", "--no-color", "^(<{7,}|>{7,}) ", commit, "--", *paths, ok=(0, 1))
    return [printable(name.partition(":")[2]) for name in found]


def _conflict(commit: str, paths: Sequence[str]) -> MergeConflict:
    return MergeConflict(
        f"Merging the dependency {commit[:12]} conflicts in {listing(paths, MAX_NAMED_PATHS)}. "
        "Order the tasks that change these paths, so that one starts from the other's work.",
        paths,
    )
