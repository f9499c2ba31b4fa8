"""The user's git settings, and the copies of them that a checkout gets.

They are copied, and not included. An include would be read for another folder, so the user's `includeIf`
would stop matching, and a task could not change or remove what it names.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestra.workers.git.command import Git

Entry = tuple[str, str]

FALLBACK_IDENTITY = {"user.name": "Orchestra", "user.email": "orchestra@localhost"}
# These describe the user's own git folder, or lead into it.
_NOT_COPIED = re.compile(
    r"core\.(repositoryformatversion|bare|worktree|hookspath|fsmonitor)|lfs\.storage"
    r"|(extensions|include|includeif|hook)\..*"
)
# The only settings that a sandbox gets. None can hold a secret or start a program.
_HARMLESS = re.compile(
    r"(user|author|committer)\.(name|email)"
    r"|core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|sparsecheckout(cone)?)"
)
_FILTER = re.compile(r"filter\.(.+)\.(clean|smudge|process)")


@dataclass(frozen=True)
class UserConfig:
    git: Git
    # Each with its scope, in the order in which git reads them.
    entries: list[tuple[str, str, str]]

    @classmethod
    def read(cls, git: Git) -> Self:
        records = git.records("config", "-z", "--list", "--show-scope")
        parts = (record.partition("\n") for record in records[1::2])
        # A name with no value means true.
        pairs = [(name, value if has_value else "true") for name, has_value, value in parts]
        return cls(git, [(scope, *pair) for scope, pair in zip(records[::2], pairs, strict=True)])

    def get(self, name: str) -> str | None:
        return next((value for _, own, value in reversed(self.entries) if own == name), None)

    @property
    def identity(self) -> dict[str, str]:
        """The user's name and address, with ours for whichever is missing."""
        known = {"user.email": _variables(self.git).get("EMAIL"), "user.name": None}
        return {name: self.get(name) or known[name] or ours for name, ours in FALLBACK_IDENTITY.items()}

    @property
    def filters(self) -> set[str]:
        return {found[1] for _, name, value in self.entries if value and (found := _FILTER.fullmatch(name))}

    def without_hooks(self) -> dict[str, str]:
        """An empty event clears those before it, so a task can still set up a hook of the same name."""
        return {name: "" for _, name, _ in self.entries if re.fullmatch(r"hook\..+\.event", name)}

    def without_filters(self) -> list[Entry]:
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        return [(f"filter.{name}.{key}", value) for name in self.filters for key, value in off.items()]

    def sandbox_safe(self) -> list[Entry]:
        found = {name: value for _, name, value in self.entries if _HARMLESS.fullmatch(name)}
        return list((found | self.identity).items())

    def of_this_repository(self) -> list[Entry]:
        """What git would not read in another folder."""
        everywhere = self._everywhere()
        own = [
            (name, self._absolute(name, value))
            for scope, name, value in self.entries
            if scope in ("local", "worktree")
            or (
                scope != "command"
                and everywhere is not None
                and self._values(name) != everywhere._values(name)
            )
        ]
        return [(name, value) for name, value in own if not _NOT_COPIED.fullmatch(name)]

    def text_of(self, name: str, default: str) -> bytes:
        """The content of the user's global ignore or attributes file."""
        variables = _variables(self.git)
        folder = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME', '')}/.config"
        path = self.git.directory / os.path.expanduser(self.get(name) or f"{folder}/git/{default}")
        return path.read_bytes() + b"\n" if path.is_file() else b""

    def _everywhere(self) -> Self | None:
        """The settings outside any repository, if a conditional include may make them differ."""
        if not any(name.startswith("includeif.") for _, name, _ in self.entries):
            return None
        return self.read(self.git.with_variables(GIT_DIR=os.devnull))

    def _values(self, wanted: str) -> list[str]:
        return [
            value for scope, name, value in self.entries if name == wanted and scope in ("system", "global")
        ]

    def _absolute(self, name: str, value: str) -> str:
        is_url = re.fullmatch(r"(remote|submodule)\..+\.(push)?url", name)
        is_relative = is_url and ":" not in value and not value.startswith(("/", "~"))
        return os.path.normpath(self.git.directory / value) if is_relative else value


def write(path: Path, entries: Iterable[Entry]) -> None:
    lines, header = [], ""
    for name, value in entries:
        section, _, rest = name.partition(".")
        subsection, dot, key = rest.rpartition(".")
        if (wanted := f"[{section} {quoted(subsection)}]" if dot else f"[{section}]") != header:
            lines.append(header := wanted)
        lines.append(f"\t{key} = {quoted(value)}")
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))


def private_global(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which `git config --global` reads the user's settings, and writes to this file."""
    # Git expands ~ on each run, so a test suite that sets its own HOME still gets the settings there.
    usual = [f"{environment.get('XDG_CONFIG_HOME') or '~/.config'}/git/config", "~/.gitconfig"]
    files = [given] if (given := environment.get("GIT_CONFIG_GLOBAL")) else usual
    readable = [file for file in files if "HOME" in environment or not file.startswith("~")]
    identity = FALLBACK_IDENTITY | ({"user.email": environment["EMAIL"]} if environment.get("EMAIL") else {})
    write(path, [*identity.items(), *(("include.path", file) for file in readable)])
    return {**environment, "GIT_CONFIG_GLOBAL": str(path)}


def identity(git: Git) -> dict[str, str]:
    return UserConfig.read(git).identity


def with_identity(git: Git) -> Git:
    """Git that can commit. As settings, these still yield to GIT_AUTHOR_NAME, `author.name` and the like."""
    return git.with_settings(*(f"{name}={value}" for name, value in identity(git).items()))


def add_settings(environment: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """An environment with further git settings, after those that it already holds."""
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    result = {**environment, "GIT_CONFIG_COUNT": str(count + len(settings))}
    for number, (name, value) in enumerate(settings.items(), count):
        result[f"GIT_CONFIG_KEY_{number}"] = name
        result[f"GIT_CONFIG_VALUE_{number}"] = value
    return result


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _variables(git: Git) -> Mapping[str, str]:
    return os.environ if git.inherited is None else git.inherited
