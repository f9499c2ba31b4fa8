"""Who may use the page. A link works once, and becomes a session that outlives the server.

Each is a private file, named by the hash of its secret. It holds the directory and the environment
that `orchestra ui` was run with, which panes opened from the page get.
"""

import contextlib
import hashlib
import json
import secrets
import time
from pathlib import Path

from orchestra.errors import Unauthenticated
from orchestra.home import Home, write_private
from orchestra.integrations.caller_context import CallerContext

LINK_SECONDS = 10 * 60
SESSION_SECONDS = 30 * 86_400
_LASTS = {"link": LINK_SECONDS, "session": SESSION_SECONDS}


def new_link(home: Home, person: CallerContext) -> str:
    """The secret for a link."""
    for path in _all_files(home):
        if not _holds(path):
            path.unlink(missing_ok=True)
    secret = secrets.token_urlsafe(32)
    env = {name: value for name, value in person.env.items() if value != person.token}
    write_private(_file(home, "link", secret), json.dumps({"cwd": person.cwd, "env": env}))
    return secret


def redeem(home: Home, link: str) -> str:
    """Exchange a link for a new session's secret. If several use one link, the rename lets one succeed."""
    session, path = secrets.token_urlsafe(32), _file(home, "link", link)
    with contextlib.suppress(FileNotFoundError):
        if _holds(path):
            path.rename(_file(home, "session", session))
            return session
    raise Unauthenticated("This link has been used or has expired. Run `orchestra ui` for a new one.")


def check(home: Home, session: str) -> None:
    if not _holds(_file(home, "session", session)):
        raise Unauthenticated("This browser is not signed in. Run `orchestra ui` for a link.")


def person_behind(home: Home, session: str) -> CallerContext:
    check(home, session)
    return CallerContext(home.root_token(), **json.loads(_file(home, "session", session).read_text()))


def sign_out_all(home: Home) -> None:
    for path in _all_files(home):
        path.unlink(missing_ok=True)


def _file(home: Home, kind: str, secret: str) -> Path:
    # Sessions that were cookies were hashed without the kind. Other ports have seen those, so none may hold.
    digest = hashlib.sha256(f"{kind}:{secret}".encode(errors="replace")).hexdigest()
    return home.run_file(f"page-{digest}.{kind}")


def _all_files(home: Home) -> list[Path]:
    return [path for kind in _LASTS for path in home.run_file("page").parent.glob(f"page-*.{kind}")]


def _holds(path: Path) -> bool:
    try:
        return time.time() < path.stat().st_mtime + _LASTS[path.suffix[1:]]
    except FileNotFoundError:
        return False
