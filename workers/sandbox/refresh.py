"""Keeping a login and its copy in a sandbox alike.

A refresh token works once. So a refresh on either side logs the other out, unless the new tokens reach it.
A task can forge its copy. So only tokens come back, and only into the login that it was given.
"""

import base64
import fcntl
import json
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from orchestra.home import write_private
from orchestra.locks import opened
from orchestra.workers.git import untrusted_files

# Each agent's file, and the fields in it that a refresh changes.
_REFRESHED = {
    "claude": (
        ".credentials.json",
        "claudeAiOauth.accessToken claudeAiOauth.refreshToken claudeAiOauth.expiresAt "
        "claudeAiOauth.refreshTokenExpiresAt",
    ),
    "codex": ("auth.json", "tokens.id_token tokens.access_token tokens.refresh_token last_refresh"),
    "gemini": (".gemini/oauth_creds.json", "id_token access_token refresh_token expiry_date"),
}
_FILE_BYTES = 1 << 20
_TOKEN = re.compile(r"[!-~]{1,16384}")

Tokens = dict[str, Any]


class TokenSync:
    def __init__(self, agent: str, account: Path, copy: Path) -> None:
        """Before anything runs in the sandbox."""
        name, fields = _REFRESHED[agent]
        self._fields = fields.split()
        self._own = (account / name).resolve()
        # From the folder above, which the task cannot replace with a symlink.
        self._folder, self._name = copy.parent, f"{copy.name}/{name}"
        self._agreed = self._tokens(_parse(self._read_copy))

    def exchange(self) -> None:
        """Pass on a refresh. If both sides have changed, the user's own login wins."""
        if not self._agreed or not self._own.exists():
            return
        with opened(self._own.parent) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Among the sandboxes that share this login.
            copied = self._tokens(_parse(self._read_copy))
            # A provider may leave out what has not changed.
            inside = {name: copied.get(name, old) for name, old in self._agreed.items()}
            login = _parse(self._own.read_bytes)
            if (own := self._tokens(login)) and own != self._agreed:
                untrusted_files.replace(self._folder, self._name, json.dumps(login).encode())
                self._agreed = own
            elif own and inside != own and all(_is_valid_refresh(own[name], inside[name]) for name in own):
                for name in own:
                    *sections, key = name.split(".")
                    reduce(_child, sections, login)[key] = inside[name]
                write_private(self._own, json.dumps(login, indent=2))
                self._agreed = inside

    def _read_copy(self) -> bytes:
        return untrusted_files.read(self._folder, self._name, _FILE_BYTES) or b""

    def _tokens(self, login: Any) -> Tokens:
        found = {name: reduce(_child, name.split("."), login) for name in self._fields}
        return {name: value for name, value in found.items() if value is not None}


def _parse(read: Callable[[], bytes]) -> Any:
    try:
        return json.loads(read())
    except (OSError, ValueError, RecursionError):  # It may be half written, or no plain file.
        return None


def _child(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _is_valid_refresh(old: Any, new: Any) -> bool:
    """An agent whose refresh fails blanks its tokens. That must not log the user out."""
    if isinstance(old, str):
        return isinstance(new, str) and bool(_TOKEN.fullmatch(new)) and _subject(new) == _subject(old)
    return type(new) in (int, float) and 0 < new < 2**53


def _subject(token: str) -> Any:
    """Whose token it says that it is, if it is a JWT."""
    claims = token.partition(".")[2].partition(".")[0]
    return _child(_parse(lambda: base64.urlsafe_b64decode(f"{claims}==")), "sub")
