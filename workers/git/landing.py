"""Moving a branch of the user's forward: the one place that writes to their checkout."""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from orchestra.errors import GitError, InvalidInput, listing
from orchestra.home import write_private
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.config import add_settings, with_identity
from orchestra.workers.git.diffs import ABSENT, GITLINK, Change, changes, staged_changes
from orchestra.workers.git.repository import Repository

LANDED_REF = "refs/orchestra/landed"
# In the git folder, while the files of a checkout are being moved.
_INTENT = "orchestra-landing.json"
_LOCK_SECONDS = 2.0
_UNDER_WAY = {"MERGE_HEAD": "a merge", "CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert"}
# These detach HEAD, and put the branch back where they think it belongs when they end.
_BORROWERS = {
    "rebase-merge/head-name": "a rebase",
    "rebase-apply/head-name": "a rebase",
    "BISECT_START": "a bisection",
}


class Refused(GitError):
    """The branch and its checkout are as they were."""

    def __init__(self, code: str, message: str, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code, self.paths = code, tuple(paths)


@dataclass(frozen=True)
class Branch:
    repository: Repository
    name: str
    # Where it was when we looked. None if it is yet to be made.
    tip: str | None

    @classmethod
    def look_up(cls, repository: Repository, name: str) -> "Branch":
        name = name.removeprefix("refs/heads/")
        is_valid = repository.git.line("check-ref-format", "--normalize", f"refs/heads/{name}", ok=(0, 1))
        if is_valid != f"refs/heads/{name}" or name == "HEAD" or name.startswith("-"):
            raise InvalidInput(f"{name!r} cannot be the name of a branch. Give one such as main.")
        return cls(repository, name, repository.ref(f"refs/heads/{name}"))

    def require_clear_way(self, commit: str) -> None:
        self._clear_way(commit)

    def fast_forward(self, commit: str) -> Path | None:
        """Returns the checkout that moved with it, if it has one."""
        self.repository.keep(LANDED_REF, commit)
        checkout, written = self._clear_way(commit)
        if checkout is None:
            update = ("update-ref", "--no-deref", "-m", "orchestra land", f"refs/heads/{self.name}")
            try:
                with_identity(self.repository.git).run(*update, commit, self.tip or "")
            except GitError:
                self._require_unmoved()
                raise
            return None
        # A strategy such as `ours` overrides --ff-only. Not by `-c`, which cuts a branch's name at a "=".
        plain = add_settings(os.environ, {f"branch.{self.name}.mergeOptions": "", "pull.twohead": "ort"})
        git = with_identity(Git(checkout, {"GIT_REFLOG_ACTION": "orchestra land"}, inherited=plain))
        intent = self.repository.common_dir / _INTENT
        # What is in the way by now is no edit of the user's, so a landing that is cut short can be undone.
        write_private(intent, json.dumps([str(checkout), self.name, self.tip, commit, written]))
        # One git moves the files and the branch. In its own session, it finishes even if we are killed.
        options = ("--no-squash", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
        try:
            git.feed("update-index", "--add", "-z", "--stdin", records=written)
            git.run("merge", "--quiet", "--ff-only", "--no-stat", *options, commit)
        except GitError:
            undo_half_landing(self.repository)
            self._require_unmoved()
            raise
        intent.unlink()
        return checkout

    def _clear_way(self, commit: str) -> tuple[Path | None, list[str]]:
        """Its checkout, and the files there that already are what the commit has."""
        checkout = self._checkout()
        written, in_the_way = _compare(Git(checkout), self.tip, commit) if checkout and self.tip else ([], [])
        self._require_unmoved()
        if in_the_way:
            raise Refused(
                "local-edits",
                f"Local edits in {checkout} are in the way: {listing(in_the_way)}. "
                "Commit, stash or move them, and land again.",
                in_the_way,
            )
        return checkout, written

    def _require_unmoved(self) -> None:
        if self.repository.ref(f"refs/heads/{self.name}") != self.tip:
            raise Refused(
                "branch-moved",
                f"The branch {self.name} moved meanwhile, so what was checked is out of date. Land again.",
            )

    def _checkout(self) -> Path | None:
        common = self.repository.common_dir
        for admin in (common, *common.glob("worktrees/*")):
            for name, what in _BORROWERS.items():
                file = admin / name
                held = os.fsdecode(file.read_bytes()).strip() if file.is_file() else ""
                if held.removeprefix("refs/heads/") == self.name:
                    raise _busy(f"The branch {self.name} is in the middle of {what}. Finish or abort it")
        found = []
        for entry in self.repository.git.run("worktree", "list", "--porcelain").split("\n\n"):
            first, *lines = entry.split("\n")
            if f"branch refs/heads/{self.name}" in lines and not any(x.startswith("prunable") for x in lines):
                found.append(Path(first.removeprefix("worktree ")))
        if len(found) > 1:
            places = listing([str(path) for path in found])
            raise _busy(f"The branch {self.name} is checked out in {places}. Switch all but one away")
        if not found:
            return None
        # For a submodule, git lists the folder of its objects in place of its checkout.
        checkout = self.repository.root if self.repository.current_branch() == self.name else found[0]
        admin = Path(Git(checkout).line("rev-parse", "--absolute-git-dir"))
        for name, what in _UNDER_WAY.items():
            if (admin / name).exists():
                raise _busy(f"{checkout} is in the middle of {what}. Finish or abort it")
        # A commit holds the index for a moment, and so does an editor's `git status`.
        deadline = time.monotonic() + _LOCK_SECONDS
        while (is_locked := (admin / "index.lock").exists()) and time.monotonic() < deadline:
            time.sleep(0.05)
        if is_locked:
            raise _busy(
                f"A git is at work in {checkout}, or was killed. If none runs, delete {admin}/index.lock"
            )
        return checkout


def undo_half_landing(repository: Repository) -> None:
    """Put a checkout back as it was, if a kill or a full disk stopped its files half way to a new commit."""
    intent = repository.common_dir / _INTENT
    if not intent.exists():
        return
    place, branch, old, new, written = json.loads(intent.read_bytes())
    if Path(place).is_dir():
        git = Git(Path(place))
        _wait_for_git(git.directory, new)
        admin = Path(git.line("rev-parse", "--absolute-git-dir"))
        locks = [admin / name for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")]
        locks.append(repository.common_dir / f"refs/heads/{branch}.lock")
        for lock in locks if not _gits_in(git.directory) else ():
            lock.unlink(missing_ok=True)
        if git.commit_id("HEAD") == old and git.commit_id(new):
            _put_back(git, old, [change for change in changes(git, old, new) if change.path not in written])
    intent.unlink()


def _put_back(git: Git, old: str, changed: Sequence[Change]) -> None:
    """Only files that are missing, or hold the start of what was being written. Others are the user's."""
    ours = []
    for change in changed:
        file = git.directory / change.path
        if GITLINK in (change.old[:6], change.new[:6]):
            continue
        if file.is_symlink() or file.is_file():
            if change.new.startswith(ABSENT):
                continue
            wanted = git.call("cat-file", "--filters", f"--path={change.path}", change.new.split()[1]).stdout
            if not wanted.startswith(
                os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
            ):
                continue
            file.unlink()
            with contextlib.suppress(OSError):  # Up to the first folder that is not empty.
                os.removedirs(file.parent)
        ours.append(change)
    git.feed("update-index", "-z", "--index-info", records=(f"{one.old}\t{one.path}" for one in ours))
    tracked = (one.path for one in ours if not one.old.startswith(ABSENT))
    git.feed("checkout-index", "--index", "--quiet", "-z", "--stdin", records=tracked)


def _gits_in(checkout: Path) -> list[psutil.Process]:
    found = psutil.process_iter(["name", "cwd", "cmdline"])
    return [one for one in found if one.info["name"] == "git" and one.info["cwd"] == str(checkout)]


def _wait_for_git(checkout: Path, commit: str) -> None:
    """The git of a landing outlives the process that started it."""
    while any(commit in (one.info["cmdline"] or ()) for one in _gits_in(checkout)):
        time.sleep(0.05)


def _busy(problem: str) -> Refused:
    return Refused("checkout-busy", f"{problem}, and land again.")


def _compare(git: Git, old: str, new: str) -> tuple[list[str], list[str]]:
    """Of the local edits that the change touches: those that equal it, and those that it would destroy.

    A landing whose git was killed leaves the first kind.
    """
    changed = {change.path: change for change in changes(git, old, new)}
    folders = {str(folder) for path in changed for folder in PurePosixPath(path).parents}
    edits = {path.removesuffix("/"): state for state, path in git.status("--ignore-submodules=all")}
    for path, change in changed.items():
        # Git does not list ignored files, and they are the user's too.
        is_new_file = change.old.startswith(ABSENT) and not (git.directory / path).is_dir()
        if is_new_file and os.path.lexists(git.directory / path):
            edits.setdefault(path, "??")
    staged = {change.path: change.new for change in staged_changes(git, old)}
    written, in_the_way = [], []
    for path, state in edits.items():
        if wanted := changed.get(path):
            if staged.get(path, wanted.new) != wanted.new or not _holds(git, path, wanted.new):
                in_the_way.append(printable(path))
            elif not wanted.new.startswith(ABSENT):
                written.append(path)
        elif (path in folders and not (git.directory / path).is_dir()) or (
            "D" not in state and any(_is_file(changed.get(str(up))) for up in PurePosixPath(path).parents)
        ):
            in_the_way.append(printable(path))
    return written, sorted(in_the_way)


def _is_file(change: Change | None) -> bool:
    return change is not None and not change.new.startswith((ABSENT, GITLINK))


def _holds(git: Git, path: str, entry: str) -> bool:
    file = git.directory / path
    if entry.startswith(ABSENT):
        return not os.path.lexists(file)
    is_plain = entry.startswith("100") and file.is_file() and not file.is_symlink()
    return is_plain and git.line("hash-object", "--", path) == entry.split()[1]
