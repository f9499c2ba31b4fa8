"""A sandboxed attempt's tree. It has two git folders, and both borrow the objects of the user's.

The task's is the task's to spoil: no git of ours reads its config or its hooks. Its commits are copied from
it as objects, and hashed again. Ours lies out of the task's reach. Whatever of ours touches the tree runs
in a sandbox too, since a service that setup started could swap a folder for a symlink at any moment.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestra.errors import GitError, SandboxUnavailable
from orchestra.workers.git import admin, environment, remotes, snapshot
from orchestra.workers.git.command import Git, file_errors, is_object_id, without_location
from orchestra.workers.git.entries import staged_gitlinks
from orchestra.workers.git.submodules import State
from orchestra.workers.git.worktree import Worktree
from orchestra.workers.sandbox import bwrap, planted

_PATIENCE_SECONDS = 900.0
_REFS_BYTES = 64 << 20
_IDENTITY = ("GIT_AUTHOR_", "GIT_COMMITTER_")
_SHOWN_REFS = ("refs/heads", "refs/remotes", "refs/tags")
_SETTINGS = ("core.commitGraph=false", "core.multiPackIndex=false", "pack.writeReverseIndex=false")


class Clone(Worktree):
    is_clone = True

    @property
    def git_folders(self) -> tuple[Path, ...]:
        return (self._theirs,)

    @property
    def borrowed(self) -> list[Path]:
        """The folders of objects that the task's git reads."""
        return [self._admin / "objects", *_with_alternates(self.repository.common_dir / "objects")]

    def environment(self, base_env: Mapping[str, str]) -> dict[str, str]:
        self._require(self.start, "create")
        return without_location(base_env)

    @file_errors("remove the clone")
    def remove(self) -> None:
        super().remove()
        admin.delete(self._theirs)

    @property
    def _admin(self) -> Path:
        return self.folder / "runner.git"

    @property
    def _theirs(self) -> Path:
        return self.folder / "task.git"

    @property
    def _git(self) -> Git:
        try:
            readable, writable = [*self.borrowed[1:], self._theirs], [self.path, self._admin]
            sandbox = bwrap.system_only(readable=readable, writable=writable)
        except SandboxUnavailable as error:
            raise GitError(f"Cannot read {self.path}. {error}") from error
        names = {name: value for name, value in os.environ.items() if name.startswith(_IDENTITY)}
        git = Git.at(self.path, self._admin).with_settings(*_SETTINGS)
        return replace(git, inherited=names, launcher=sandbox, patience=_PATIENCE_SECONDS)

    def _register(self, commit: str) -> None:
        user = self.repository.git
        self.path.mkdir()
        self._make_git_folder(self._admin, commit, self.borrowed[1])
        self._make_git_folder(self._theirs, commit, self._admin / "objects")
        own_excludes = self.repository.common_dir / "info/exclude"
        ignored = os.fsdecode(own_excludes.read_bytes()) if own_excludes.is_file() else ""
        (self._admin / "info/exclude").write_bytes(os.fsencode(environment.user_excludes(user) + ignored))
        environment.write_task_config(self._theirs / "orchestra.config", self._theirs / "orchestra.excludes")
        with (self._theirs / "config").open("a") as config:
            config.write("[include]\npath = orchestra.config\n")
        refs = user.run("for-each-ref", "--format=%(objectname) %(refname)", *_SHOWN_REFS)
        (self._theirs / "packed-refs").write_bytes(os.fsencode(refs))

    def _make_git_folder(self, folder: Path, commit: str, lender: Path) -> None:
        for name in ("objects/info", "objects/pack", "refs", "info", "hooks"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text(f"{commit}\n")
        (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{lender}\n"))
        if (shallow := self.repository.common_dir / "shallow").exists():
            shutil.copy(shallow, folder)
        hashing = "sha256" if len(commit) == 64 else "sha1"
        text = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hashing}\n"
        (folder / "config").write_text(text)
        for name, value in environment.identity(self.repository.git).items():
            Git(self.folder).run("config", f"--file={folder}/config", "--", name, value)

    def _finish_checkout(self, commit: str) -> None:
        """Submodules stay empty: `.gitmodules` could name any repository that the user's keys can fetch."""
        self._export(commit)
        self._write_excludes()
        self._move_head(commit)

    def _move_head(self, commit: str) -> None:
        self._tidy()
        self._git.run("update-ref", "--no-deref", "HEAD", commit)
        self._git.run("reset", "--quiet", "--mixed")
        for name in admin.STALE_LOCKS:
            (self._theirs / name).unlink(missing_ok=True)
        if not os.path.lexists(self.path / ".git"):
            self._put(self.path / ".git", os.fsencode(f"gitdir: {self._theirs}\n"))
        self._put(self._theirs / "HEAD", f"{commit}\n".encode())
        self._hand_over_index()

    def _submodule_states(self) -> dict[str, State]:
        return {path: State(dirt=_stamps(self.path / path)) for path in staged_gitlinks(self._git)}

    def _write_excludes(self) -> None:
        text = (self._admin / "info/exclude").read_bytes() + b"\n"
        self._put(self._theirs / "orchestra.excludes", text + os.fsencode(self._manifest.leftovers.patterns))

    def _hide_edited_leftovers(self) -> None:
        super()._hide_edited_leftovers()
        self._hand_over_index()

    def _snapshot(self) -> snapshot.Snapshot:
        self._tidy()
        self._import_commits()
        self._import_index()
        return super()._snapshot()

    def _stranded(self, gitlinks: Sequence[str]) -> list[str]:
        before = self._manifest.submodules
        paths = [one for one in gitlinks if _stamps(self.path / one) != before.get(one, State()).dirt]
        # In a linked worktree these would live on in the user's repository.
        git, refs = self._git, self._their_refs()
        tips = {tip: name for name, tip in refs.items() if name.startswith(("refs/heads/", "refs/stash"))}
        found = git.run("cat-file", "--batch-check", stdin="".join(f"{tip}\n" for tip in tips)).splitlines()
        aside = [tips[line.split()[0]] for line in found if line.endswith(" missing")]
        return [*paths, *aside]

    def _commit_unfinished(self, message: str) -> str:
        if not self.path.is_dir():
            raise GitError(f"{self.path} is gone. The task's commits are still in {self._theirs}.")
        return super()._commit_unfinished(message)

    def _keep_submodule_commits(self) -> None:
        """That would take running git in them. `_stranded` names them instead."""

    def _commit_files(self, files: snapshot.Snapshot, message: str) -> str:
        commit = super()._commit_files(files, message)
        self._export(commit)
        return commit

    def _export(self, commit: str) -> None:
        if not self.repository.has(commit):
            git = self.repository.git.with_settings("protocol.file.allow=always", "fetch.fsckObjects=true")
            remotes.download(git, str(self._admin), commit)

    def _import_commits(self) -> None:
        git, initial = self._git, self._manifest.initial
        head = self._read("HEAD").strip()
        if head.startswith("ref:"):
            head = self._their_refs().get(head.removeprefix("ref:").strip(), "")
        head = head if is_object_id(head) else initial
        unfinished = [
            one for name in admin.UNFINISHED for one in self._read(name).split() if is_object_id(one)
        ]
        if wanted := [commit for commit in (head, *unfinished) if not git.commit_id(commit)]:
            self._copy_objects(wanted)
        git.run("update-ref", "--no-deref", "HEAD", head)
        if unfinished:
            (self._admin / "MERGE_HEAD").write_text("".join(f"{commit}\n" for commit in unfinished))

    def _copy_objects(self, commits: Sequence[str]) -> None:
        """Through a pack that we index ourselves, so that no object can pass under another's name."""
        git, draft = self._git, self._admin / f"incoming-{os.urandom(6).hex()}"
        reader = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=f"../{self._theirs.name}/objects")
        revisions = "".join(f"{line}\n" for line in (*commits, f"^{self._manifest.initial}"))
        name = reader.line("pack-objects", "--quiet", "--revs", str(draft), stdin=revisions)
        pack = Path(f"{draft}-{name}.pack").rename(self._admin / f"objects/pack/pack-{name}.pack")
        git.run("index-pack", "--strict", str(pack))

    def _import_index(self) -> None:
        """Which paths the task tracks. Their content is then read from the files."""
        git = self._git
        try:
            reader = git.with_variables(GIT_INDEX_FILE=str(self._theirs / "index"))
            theirs = set(reader.records("ls-files", "-z", "--stage", "-t"))
        except GitError:
            theirs = set()
        if not theirs:  # The commits and the files say all that a lost index would.
            git.run("read-tree", "--reset", "HEAD")
            return
        ours = set(git.records("ls-files", "-z", "--stage", "-t"))
        gone = {record.partition("\t")[2] for record in ours - theirs}
        new = sorted(record for record in theirs if record not in ours or record.partition("\t")[2] in gone)
        git.feed("update-index", "--force-remove", "-z", "--stdin", records=gone)
        git.feed("update-index", "-z", "--index-info", records=(record[2:] for record in new))
        sparse = (record.partition("\t")[2] for record in new if record.startswith("S"))
        git.feed("update-index", "--skip-worktree", "-z", "--stdin", records=sparse)

    def _their_refs(self) -> dict[str, str]:
        packed = (line.partition(" ") for line in self._read("packed-refs").split("\n"))
        refs = {name: commit for commit, _, name in packed}
        for path, _, _ in planted.files(self._theirs / "refs"):
            name = os.path.relpath(path, self._theirs)
            refs[name] = self._read(name).strip()
        return {name: commit for name, commit in refs.items() if is_object_id(commit)}

    def _read(self, name: str) -> str:
        return os.fsdecode(planted.read(self._theirs, name, _REFS_BYTES) or b"")

    def _tidy(self) -> None:
        planted.remove_pipes(self.path)
        planted.remove_pipes(self._theirs)
        for name in admin.STALE_LOCKS:
            (self._admin / name).unlink(missing_ok=True)

    def _hand_over_index(self) -> None:
        # With its time, by which git knows the entries that it cannot trust.
        draft = self.folder / "checkout.draft"
        shutil.copy2(self._admin / "index", draft)
        draft.replace(self._theirs / "index")

    def _put(self, path: Path, content: bytes) -> None:
        """By a rename, which replaces a symlink where a write would follow it."""
        draft = self.folder / "checkout.draft"
        draft.write_bytes(content)
        draft.replace(path)


def _with_alternates(objects: Path, depth: int = 5) -> list[Path]:
    listing = objects / "info/alternates"
    lines = os.fsdecode(listing.read_bytes()).splitlines() if depth and listing.is_file() else []
    lenders = (Path(os.path.normpath(objects / line)) for line in lines if line and not line.startswith("#"))
    return [objects, *(found for lender in lenders for found in _with_alternates(lender, depth - 1))]


def _stamps(folder: Path) -> list[str]:
    """What differs once a file in a submodule does, found without running git there. Empty if it is."""
    files = ((os.path.relpath(path, folder), status) for path, status, _ in planted.files(folder))
    found = [
        (path, status.st_size, status.st_mtime_ns)
        for path, status in files
        if not path.endswith(".git/index")
    ]
    return [hashlib.sha256(ascii(sorted(found)).encode()).hexdigest()] if found else []
