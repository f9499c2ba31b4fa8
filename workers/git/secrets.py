"""Keeping the contents of copied, ignored files such as `.env` out of commits."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestra.workers.git.command import Git
from orchestra.workers.git.diffs import staged_gitlinks
from orchestra.workers.git.repository import Repository

REMOVED = b"[secret removed]"
# A glob that matches more than this brings packages or data, and not settings.
_MOST_FILES = 100
_MOST_BYTES = 256 * 1024
# A shorter text would turn up by chance.
_SHORTEST = 6
_SETTING = re.compile(r"""^\s*(?:export\s+)?["']?([^\s"'=]+?)["']?\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_SECRET_NAME = re.compile(r"secret|token|key|pass|pwd|credential|auth|private|salt|dsn", re.IGNORECASE)
# Such a setting says where or how a secret is used. A password or a random word in it is still found.
_ABOUT_A_SECRET = re.compile(
    r"(?i)[_.-](ur[li]|host|domain|endpoint|path|file|dir|provider|type|method|mode|algorithm|header|ttl"
    r"|timeout|expiry|expires_in)$"
)
_IN_QUERY = re.compile(r"[?&]([\w-]+)=([^\s&#\"']+)")
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]*:([^\s@]+)@")
_RANDOM = re.compile(r"(?=[\w+/=-]*\d)(?=[\w+/=-]*[A-Za-z])[\w+/=-]{20,}")
_NOT_SECRET = re.compile(r"true|false|null|none|password|postgres|secret|change-?me|\$.*", re.IGNORECASE)


def read(repository: Repository, copied: Iterable[Sequence[str]]) -> dict[str, str]:
    """The text of the ignored files among those that each glob copied."""
    paths = [path for matched in copied if len(matched) <= _MOST_FILES for path in matched]
    if not paths:
        return {}
    files = {path: repository.root / path for path in _ignored(repository.root, paths)}
    return {
        path: os.fsdecode(file.read_bytes())
        for path, file in files.items()
        if file.is_file() and file.stat().st_size <= _MOST_BYTES
    }


def _ignored(root: Path, paths: Sequence[str]) -> Iterator[str]:
    """Each is asked about in the repository that holds it, since git refuses a path inside a submodule."""
    folders = tuple(f"{path}/" for path in staged_gitlinks(Git(root)))
    for folder in folders:
        if inside := [path.removeprefix(folder) for path in paths if path.startswith(folder)]:
            # One that is not checked out ignores nothing, and tracks nothing either.
            found = _ignored(root / folder, inside) if (root / folder / ".git").exists() else inside
            yield from (folder + path for path in found)
    git = Git(root).with_variables(GIT_LITERAL_PATHSPECS="0")
    asked = "".join(f"./{path}\0" for path in paths if not path.startswith(folders))
    yield from map(os.path.normpath, git.records("check-ignore", "-z", "--stdin", stdin=asked, ok=(0, 1)))


def masked(text: str, env: Mapping[str, str] | None) -> str:
    """The text without those values of a task's `env` that look like secrets."""
    found = set()
    for name, value in (env or {}).items():
        if _names_a_secret(name):
            found |= {value.strip(), *map(str.strip, value.splitlines())}
        if not os.path.isabs(value):  # A long path looks like a random word.
            found |= _secrets_inside(value)
    for secret in _longest_first(found):
        text = text.replace(secret, "***")
    return text


def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def _secrets_inside(text: str) -> set[str]:
    in_query = (value for name, value in _IN_QUERY.findall(text) if _SECRET_NAME.search(name))
    return {*in_query, *_PASSWORD_IN_URL.findall(text), *_RANDOM.findall(text.replace("=", " "))}


def _longest_first(found: Iterable[str]) -> list[str]:
    wanted = (one for one in found if len(one) >= _SHORTEST and not _NOT_SECRET.fullmatch(one))
    return sorted(wanted, key=len, reverse=True)


@dataclass(frozen=True)
class Secrets:
    git: Git
    # What this commit holds already is no secret.
    initial: str
    texts: dict[str, str]
    _is_public: dict[bytes, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.texts)

    def is_copy(self, content: bytes, blob: str) -> bool:
        text = os.fsdecode(content).replace("\r\n", "\n")  # Git may have converted the copy.
        is_same = any(text == one.replace("\r\n", "\n") for one in self.texts.values())
        is_telling = len(text.strip()) >= _SHORTEST
        return is_same and is_telling and blob not in self.git.run("ls-tree", "-r", self.initial)

    def removed_from(self, content: bytes) -> bytes:
        for secret in self._candidates:
            if secret in content and not self._is_known(secret):
                content = content.replace(secret, REMOVED)
        return content

    @cached_property
    def _candidates(self) -> list[bytes]:
        """Each file's whole text, and the values in it that look like secrets. The longest come first."""
        found = set()
        for text in self.texts.values():
            text = text.removeprefix("\ufeff")
            found |= {text.strip(), text.strip().replace("\r\n", "\n")}
            found |= _secrets_inside(text)
            for setting in filter(None, map(_SETTING.match, text.splitlines())):
                if _names_a_secret(setting[1]):
                    found.add(setting[2] or setting[3] or setting[4] or "")
        names = set(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=(?!=*$)", "\n".join(self.texts.values())))
        return list(map(os.fsencode, _longest_first(found - names)))

    def _is_known(self, secret: bytes) -> bool:
        if secret not in self._is_public:
            # Through standard input, since every user can read a process's arguments.
            search = ("grep", "--quiet", "--fixed-strings", "-f", "-", self.initial)
            lines = filter(bytes.strip, secret.splitlines())
            found = (self.git.call(*search, stdin=line, ok=(0, 1)).returncode == 0 for line in lines)
            self._is_public[secret] = all(found)
        return self._is_public[secret]
