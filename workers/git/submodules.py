"""Submodules in an attempt's tree.

Each is a clone that borrows the objects of the user's copy. A linked worktree would be cheaper, but a task's
`git submodule update` would then point the user's copy at the task's tree.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git import durability, remotes
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.config import identity
from orchestra.workers.git.diffs import staged_gitlinks
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.snapshot import ignore_patterns
from orchestra.workers.git.untrusted_files import delete, walk


@dataclass(frozen=True)
class State:
    """Enough about a submodule to tell later what the command did in it."""

    tips: list[str] = field(default_factory=list)
    dirt: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str  # From the top of the attempt's tree.
    commit: str
    parent: Git
    folder: Path
    user_copy: Path | None  # The git folder of the user's own copy.

    @property
    def git(self) -> Git:
        return Git.at(self.folder, self.folder / ".git")

    @property
    def is_checked_out(self) -> bool:
        return (self.folder / ".git").exists()

    def state(self) -> State:
        refs = self.git.run("show-ref", "--head", ok=(0, 1)).split("\n")[:-1]
        tips = {ref.split()[0] for ref in refs if " refs/remotes/" not in ref and " refs/tags/" not in ref}
        dirt = [
            f"{path} {_stamp(self.folder / path)}" for _, path in self.git.status("--ignore-submodules=dirty")
        ]
        return State(sorted(tips), dirt)


def check_out(repository: Repository, git: Git) -> None:
    for submodule in _walk(repository, git):
        try:
            _clone(repository, submodule)
        except GitError as error:
            raise GitError(
                f"Cannot check out the submodule {printable(submodule.path)}. "
                f"Run `git submodule update --init --recursive` in {repository.root}, or set "
                f"submodule.{printable(submodule.name)}.update to none to go without it. {error}"
            ) from error


def begin_work(repository: Repository, git: Git) -> dict[str, State]:
    """Hide the setup files in each submodule from its git, and record the submodule's state."""
    states = {}
    for submodule in _walk(repository, git):
        if submodule.is_checked_out:
            exclude = _git_dir(submodule.git) / "info/exclude"
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("ab") as file:
                file.write(os.fsencode("\n" + ignore_patterns(submodule.git, submodule.git.untracked())))
            states[submodule.path] = submodule.state()
    return states


def keep_commits(repository: Repository, git: Git, before: Mapping[str, State]) -> None:
    """Bring the commits made inside submodules to where they outlive the tree and dependents find them."""
    for submodule in _walk(repository, git):
        if not submodule.is_checked_out:
            continue
        for commit in set(submodule.state().tips).difference(before.get(submodule.path, State()).tips):
            store = submodule.user_copy or _make_spare_store(repository)
            remotes.download(
                _bare(store).with_settings("protocol.file.allow=always"), str(submodule.folder), commit
            )
            durability.keep(_bare(store), store, f"{durability.OUR_REFS}commits/{commit}", commit)


def unsaveable(
    repository: Repository, git: Git, gitlinks: Sequence[str], before: Mapping[str, State]
) -> list[str]:
    """Submodules with uncommitted work, and repositories that were added without becoming submodules."""
    submodules = {submodule.path: submodule for submodule in _walk(repository, git)}
    found = []
    for path in {*gitlinks, *submodules}:
        submodule, folder = submodules.get(path), git.directory / path
        if submodule and submodule.is_checked_out:
            if set(submodule.state().dirt).difference(before.get(path, State()).dirt):
                found.append(path)
        elif folder.is_dir() and not folder.is_symlink() and any(folder.iterdir()):
            found.append(path)
    return found


def stamps(folder: Path) -> State:
    """For a sandboxed tree, in whose submodules no git of ours may run. It differs once a file there does."""
    found = [
        (os.path.relpath(path, folder), status.st_size, status.st_mtime_ns)
        for path, status, _ in walk(folder)
        if not path.endswith(".git/index")
    ]
    return State(dirt=[hashlib.sha256(ascii(sorted(found)).encode()).hexdigest()] if found else [])


def _walk(repository: Repository, git: Git) -> Iterator[Submodule]:
    """Every submodule, each before its own. The caller may check one out before the walk looks inside."""

    def inside(parent: Git, user_git_dir: Path | None) -> Iterator[Submodule]:
        for name, (inner_path, commit) in _declared(parent).items():
            folder = parent.directory / inner_path
            path = str(folder.relative_to(git.directory))
            user_copy = _user_copy(repository.root / path, user_git_dir, name)
            submodule = Submodule(name, path, commit, parent, folder, user_copy)
            yield submodule
            if submodule.is_checked_out:
                yield from inside(submodule.git, user_copy)

    if (git.directory / ".gitmodules").is_file():
        yield from inside(git, _git_dir(repository.git))


def _declared(git: Git) -> dict[str, tuple[str, str]]:
    """The path and commit of each submodule that both `.gitmodules` and the index know, by name."""
    if not (git.directory / ".gitmodules").is_file():
        return {}
    commits = staged_gitlinks(git)
    return {
        key.removeprefix("submodule.").removesuffix(".path"): (path, commits[path])
        for key, path in git.config(r"^submodule\..*\.path$", "--file=.gitmodules").items()
        if path in commits and not (git.directory / path).is_symlink()
    }


def _user_copy(checkout: Path, parent_git_dir: Path | None, name: str) -> Path | None:
    if (checkout / ".git").exists():
        return _git_dir(Git.at(checkout, checkout / ".git"), "--git-common-dir")
    if parent_git_dir and not name.startswith("/") and ".." not in name.split("/"):
        stored = parent_git_dir / "modules" / name  # It stays there when another branch is checked out.
        if (stored / "HEAD").exists():
            return stored
    return None


def _clone(repository: Repository, submodule: Submodule) -> None:
    for store in (submodule.user_copy, _spare_store(repository)):
        if store and store.exists() and _bare(store).commit_id(submodule.commit):
            _clone_from(store, submodule)
            break
    else:
        # `--init` would write the user's config. Marking it active for this one call does not.
        submodule.parent.with_settings("submodule.active=.").run(
            *("submodule", "--quiet", "update", "--", str(submodule.folder)), timeout=remotes.TIMEOUT
        )
    if submodule.is_checked_out:
        for name, value in identity(submodule.parent).items():
            submodule.git.run("config", "--", name, value)


def _clone_from(store: Path, submodule: Submodule) -> None:
    local = "protocol.file.allow=always"
    options = ("--quiet", "--shared", "--no-checkout", "--origin=origin", "--template=")
    Git(submodule.folder).with_settings(local).run("clone", *options, "--", str(store), ".")
    if (store / "shallow").exists():  # Git does not share a shallow repository's objects.
        remotes.download(submodule.git.with_settings(local), str(store), submodule.commit)
    submodule.git.run("checkout", "--quiet", "--force", "--detach", submodule.commit)
    # A task's fetch or push should go where the user's would.
    if url := _bare(store).config(r"^remote\.origin\.url$").get("remote.origin.url"):
        submodule.git.run("config", "--", "remote.origin.url", url)
    else:
        submodule.git.run("config", "--remove-section", "remote.origin")


def _spare_store(repository: Repository) -> Path:
    """For commits made in submodules of which the user has no copy."""
    return repository.common_dir / "orchestra-submodules.git"


def _make_spare_store(repository: Repository) -> Path:
    store = _spare_store(repository)
    if not store.exists():
        draft = store.with_name(f"{store.name}.{os.urandom(6).hex()}")
        repository.git.run("init", "--quiet", "--bare", "--template=", str(draft))
        for path in (*draft.iterdir(), draft):
            durability.flush(path)
        try:
            draft.rename(store)
        except OSError:
            delete(draft)
            if not store.exists():  # Otherwise another attempt was first.
                raise
        durability.flush(store.parent)
    return store


def _bare(git_dir: Path) -> Git:
    # Its `core.worktree` may name a folder that is gone.
    return Git.at(git_dir, git_dir)


def _git_dir(git: Git, which: str = "--git-dir") -> Path:
    return Path(git.line("rev-parse", "--path-format=absolute", which))


def _stamp(path: Path) -> str:
    if not os.path.lexists(path):
        return "deleted"
    found = path.lstat()
    return f"{found.st_mode} {found.st_size} {found.st_mtime_ns}"
