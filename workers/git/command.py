"""The one place that runs git, with everything switched off that could prompt, linger or run user code."""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestra.errors import GitError, InvalidInput

# Git 2.54 began to run hooks that are named in the config. Only later versions can disable them by event.
CONFIG_HOOKS_SINCE = (2, 54)
_HOOK_EVENTS = """commit-msg post-checkout post-commit post-index-change post-merge pre-commit pre-push
    prepare-commit-msg reference-transaction"""
SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",  # Not "false", which git 2.34 would run as a program.
    "core.fsync=pack,reference",
    "core.fsyncMethod=fsync",
    "core.filesRefLockTimeout=2000",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "gc.auto=0",
    # For hooks that are named in the config. These are the events that our commands have.
    *(f"hook.{event}.enabled=false" for event in _HOOK_EVENTS.split()),
    "i18n.commitEncoding=UTF-8",
    "index.sparse=false",
    "maintenance.auto=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
)

VARIABLES = {
    "GCM_INTERACTIVE": "never",
    "GIT_ASKPASS": "",
    "GIT_DIFF_OPTS": "",
    "GIT_GLOB_PATHSPECS": "0",
    "GIT_ICASE_PATHSPECS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NOGLOB_PATHSPECS": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    "ORCHESTRA_FALSE": "false",  # For --config-env.
    "SSH_ASKPASS_REQUIRE": "never",
}

# A worker started from a hook or an alias inherits these, and they would aim git at the user's checkout.
LOCATION_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)

URL_SECRETS = re.compile(r"(?<=://)\S+(?=@)|[^\s'/:]+:[^\s/]+(?=@)|(?<=\?)[^\s'=]+=[^\s']*")


class Commit(NamedTuple):
    tree: str
    parents: list[str]
    message: str
    # Empty for one that was made here and not read since.
    headers: str = ""


# The commits that were made or read last. They never change, and are the same in any repository.
_commits: dict[str, Commit] = {}
_MOST_COMMITS = 10_000


@dataclass(frozen=True)
class Git:
    """Git, aimed at one directory. Text goes in and out as `os.fsdecode` gives it, so any bytes survive."""

    directory: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()
    inherited: Mapping[str, str] | None = None  # In place of this process's environment.
    launcher: tuple[str, ...] = ()  # A command that starts git in a sandbox.
    default_timeout: float | None = None  # The timeout of a command that is given none.

    @classmethod
    def at(cls, tree: Path, git_dir: Path) -> "Git":
        """Git that cannot wander into an enclosing repository, whatever became of the tree's `.git`."""
        return cls(tree, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(tree)})

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    def with_settings(self, *settings: str) -> "Git":
        return replace(self, settings=(*self.settings, *settings))

    def run(
        self, *args: str, stdin: str = "", ok: Container[int] = (0,), timeout: float | None = None
    ) -> str:
        """The command's output. An exit status outside `ok` is a GitError."""
        return os.fsdecode(self.call(*args, stdin=os.fsencode(stdin), ok=ok, timeout=timeout).stdout)

    def line(self, *args: str, stdin: str = "", ok: Container[int] = (0,)) -> str:
        return self.run(*args, stdin=stdin, ok=ok).removesuffix("\n")

    def records(self, *args: str, stdin: str = "", ok: Container[int] = (0,)) -> list[str]:
        """The output of a command that was given `-z`."""
        return self.run(*args, stdin=stdin, ok=ok).split("\0")[:-1]

    def feed(self, *args: str, records: Iterable[str]) -> None:
        """Run a command that reads `-z` records, unless there are none."""
        if stdin := "".join(f"{record}\0" for record in records):
            self.run(*args, stdin=stdin)

    @property
    def version(self) -> tuple[int, ...]:
        """Major and minor, of the git on its PATH. Empty if there is none."""
        env = os.environ if self.inherited is None else self.inherited
        program = shutil.which("git", path=env.get("PATH", os.defpath))
        return _version_of(program, os.stat(program).st_mtime_ns) if program else ()

    def config_hooks(self) -> dict[str, set[str]]:
        """The names of the hooks in the config, with the events that each has been given."""
        found = defaultdict(set)
        for record in self.records("config", "-z", "--get-regexp", r"^hook\..+\.event$", ok=(0, 1)):
            key, _, event = record.partition("\n")
            found[key.removeprefix("hook.").removesuffix(".event")].add(event)
        return found

    def commit_id(self, revision: str) -> str | None:
        found = self.line(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", ok=(0, 1)
        )
        return found if is_object_id(found) else None

    def tree_id(self, commit: str) -> str:
        return self._commit(commit).tree

    def parents(self, commit: str) -> list[str]:
        """As the object names them, which a shallow clone may lack."""
        return self._commit(commit).parents

    def headers(self, commit: str) -> str:
        known = _commits.get(commit)
        return (known and known.headers) or self._read_commit(commit).headers

    def preload(self, commits: Sequence[str]) -> None:
        """Read many commits with one process, before they are asked about one by one."""
        for commit, content in self.blobs(commits[: _MOST_COMMITS // 2]).items():
            _remember(commit, _parse(os.fsdecode(content)))

    def _commit(self, commit: str) -> Commit:
        return _commits.get(commit) or self._read_commit(commit)

    def _read_commit(self, commit: str) -> Commit:
        return _remember(commit, _parse(self.run("cat-file", "commit", commit)))

    def is_ancestor(self, older: str, newer: str) -> bool:
        if (known := _commits.get(newer)) and older in (newer, *known.parents):
            return True
        args = ("merge-base", "--is-ancestor", "--end-of-options", older, newer)
        return self.call(*args, ok=(0, 1)).returncode == 0

    def config(self, pattern: str, *options: str) -> dict[str, str]:
        """The settings whose names match a regular expression."""
        found = self.records("config", "-z", *options, "--get-regexp", pattern, ok=(0, 1))
        return {name: value for name, _, value in (record.partition("\n") for record in found)}

    def untracked(self, *within: str) -> list[str]:
        """The untracked files that are not ignored. What git cannot look into ends in a slash."""
        done = self.call("ls-files", "-z", "--others", "--exclude-standard", "--", *within)
        unreadable = re.findall(r"could not open directory '(.*?/)': ", os.fsdecode(done.stderr))
        return os.fsdecode(done.stdout).split("\0")[:-1] + unreadable

    def status(self, *options: str) -> list[tuple[str, str]]:
        """Each edited or untracked path, after its two-letter state."""
        found = self.records("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", *options)
        return [(record[:2], record[3:]) for record in found]

    def blobs(self, ids: Sequence[str]) -> dict[str, bytes]:
        """The content of each, read by one process."""
        output = io.BytesIO(
            self.call("cat-file", "--batch", stdin=lines(ids).encode()).stdout if ids else b""
        )
        found = {}
        while header := output.readline().decode().split():
            if header[-1] == "missing":
                raise GitError(f"The object {header[0]} is missing from {printable(str(self.directory))}.")
            found[header[0]] = output.read(int(header[2]))
            output.readline()
        return found

    def sizes(self, ids: Sequence[str]) -> dict[str, int]:
        """Of those objects that exist."""
        found = self.run("cat-file", "--batch-check", stdin=lines(ids)).splitlines() if ids else []
        return {words[0]: int(words[2]) for words in map(str.split, found) if words[-1] != "missing"}

    def store(self, content: bytes, *options: str) -> str:
        """Write an object, by default a blob, and return its id."""
        return self.call("hash-object", "-w", "--stdin", *options, stdin=content).stdout.decode().strip()

    def commit_tree(self, tree: str, parents: Sequence[str], message: str) -> str:
        """This git must have an identity."""
        links = [word for parent in parents for word in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace").decode().strip() + "\n"
        commit = self.line("commit-tree", "--no-gpg-sign", *links, tree, stdin=text)
        _remember(commit, Commit(tree, list(dict.fromkeys(parents)), text))
        return commit

    def message(self, commit: str) -> str:
        return self._commit(commit).message

    @contextlib.contextmanager
    def scratch_index(self) -> Iterator["Git"]:
        """Git with an empty index that nobody else uses. In a private git folder, it goes with that."""
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.variables.get("GIT_DIR")) as folder:
            yield self.with_variables(GIT_INDEX_FILE=f"{folder}/index")

    def tree_with(self, tree: str, entries: Mapping[str, str]) -> str:
        """A tree with some paths set to other entries, each as `<mode> <object>`."""
        if not entries:
            return tree
        with self.scratch_index() as git:
            git.run("read-tree", tree)
            git.feed("update-index", "-z", "--index-info", records=(f"{e}\t{p}" for p, e in entries.items()))
            return git.line("write-tree")

    def call(
        self, *args: str, stdin: bytes = b"", ok: Container[int] = (0,), timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        timeout = timeout or self.default_timeout
        with self._start(args, piped=bool(stdin)) as process:
            try:
                output, complaint = process.communicate(stdin or None, timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                # Not chained: that exception quotes the arguments, and a URL may hold a password.
                fix = "" if self.launcher else " Check that the remote can be reached."
                raise GitError(f"git {args[0]} did not finish in {timeout:g} s.{fix}") from None
        if process.returncode not in ok:
            said = (complaint or output).decode(errors="replace").strip()
            reason = URL_SECRETS.sub("***", said)[-2000:] or f"exit status {process.returncode}"
            raise GitError(f"git {args[0]} failed in {printable(str(self.directory))}: {reason}")
        return subprocess.CompletedProcess(args, process.returncode, output, complaint)

    def _start(self, args: tuple[str, ...], piped: bool) -> subprocess.Popen[bytes]:
        if any("\0" in arg for arg in args):
            raise InvalidInput("A name given to git holds a NUL character. Remove it.")
        settings = [word for setting in (*SETTINGS, *self.settings) for word in ("-c", setting)]
        # In a sandbox, git reads no config that names a hook.
        if args[0] != "config" and not self.launcher and self.version == CONFIG_HOOKS_SINCE:
            # Not by `-c`, which cuts a name at a "=".
            settings += [f"--config-env=hook.{name}.enabled=ORCHESTRA_FALSE" for name in self.config_hooks()]
        inherited = without_location(os.environ if self.inherited is None else self.inherited)
        try:
            return subprocess.Popen(
                [*self.launcher, "git", *settings, *args],
                cwd=self.directory,
                env={**inherited, **VARIABLES, **self.variables},
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C at the worker's terminal must not kill a save.
            )
        except OSError as error:
            if isinstance(error, FileNotFoundError) and error.filename == "git":
                raise GitError("git is not on PATH. Install git 2.34 or newer.") from error
            raise GitError(
                f"Cannot run git in {printable(str(self.directory))}: {error.strerror}."
            ) from error


def is_known(commit: str) -> bool:
    """Whether this process has seen it to be the id of a commit."""
    return commit in _commits


def _parse(text: str) -> Commit:
    headers, _, message = text.partition("\n\n")
    tree, *parents = re.findall(r"(?m)^(?:tree|parent) (\w+)$", headers)
    return Commit(tree, parents, message, headers)


def _remember(name: str, commit: Commit) -> Commit:
    if len(_commits) > _MOST_COMMITS:
        _commits.clear()
    if all(map(is_object_id, (name, commit.tree, *commit.parents))):
        _commits[name] = commit
    return commit


@cache
def _version_of(program: str, _changed: int) -> tuple[int, ...]:
    try:
        said = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:  # The command itself will say why.
        return ()
    return tuple(map(int, re.findall(rb"\d+", said)[:2]))


def without_location(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in LOCATION_VARIABLES}


def lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def is_object_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text) is not None


def printable(text: str) -> str:
    """Text that JSON, a database and a terminal all accept: a byte that is not UTF-8 reads `\\xff`."""
    return os.fsencode(text).decode(errors="backslashreplace")


@contextlib.contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Report an OSError as a GitError, so that callers have one kind of failure to handle."""
    try:
        yield
    except OSError as error:
        raise GitError(printable(f"Cannot {action}: {error}")) from error
