"""Answering a client's opening requests while the server starts.

The answers are the SDK's own, which `record_replies` wrote down. The server still gets every request.
The relay imports this: standard library only.
"""

import json
import os
from pathlib import Path

from orchestra import compat
from orchestra.errors import InvalidInput
from orchestra.home import Home
from orchestra.integrations import caller_context
from orchestra.lazy import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

    from orchestra.integrations.mcp.session_state import Message

RECORDING = Path(__file__).with_name("early_replies.json")
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"


class EarlyReplies:
    def __init__(self, options: "dict[str, Any]") -> None:
        recorded = json.loads(RECORDING.read_bytes())
        self._results: dict[str, dict[str, Message]] = recorded["results"]
        names = {name for choice in options["tools"] or [""] for name in recorded["offered"][choice].split()}
        if options["readOnly"]:
            names &= set(recorded["readOnly"].split())
        self._tools = [tool for tool in recorded["tools"] if tool["name"] in names]
        # The client's first request settles the version, and whether each request states it.
        self._version: str | None = None
        self._stated: str | None = None

    def result_for(self, request: "Message") -> "Message | None":
        """None for any request but the usual ones, which then waits for the server."""
        method, params = str(request["method"]), _table(request, "params")
        if self._version is None and method == "initialize":
            self._version = _handshake_version(params)
            return self._opening(method)
        if self._version is None:
            self._version = self._stated = _stated_version(params) or ""
        is_open = self._opening("initialize" if self._stated is None else "server/discover")
        if not is_open or _stated_version(params) != self._stated or params.keys() - {"_meta"}:
            return None
        if method == "tools/list":
            return self._results[self._version][method] | {"tools": self._tools}
        return self._opening(method) if method == "server/discover" else None

    def _opening(self, method: str) -> "Message | None":
        return self._results.get(self._version or "", {}).get(method)


def are_known(home: Home, options: "dict[str, Any]") -> bool:
    """Whether the recording holds for this caller. Only the server knows what another token may do.

    A channel covers the events since its client was greeted, so the server must do that greeting.
    """
    context = caller_context.of_this_process(home)
    has_own_identity = compat.read(os.environ, "ORCHESTRA_TOKEN") or compat.read(
        os.environ, "ORCHESTRA_PANE_ID"
    )
    return not (options["channel"] or has_own_identity or context.under or _may_forbid_writes(home))


def _may_forbid_writes(home: Home) -> bool:
    if not home.settings_file.exists():
        return False
    from orchestra import files

    try:
        settings = files.parse(files.read_text(home.settings_file), str(home.settings_file))
    except InvalidInput:
        return True
    return _table(settings, "control").get("writes", True) is not True


def _handshake_version(params: "Message") -> str:
    about = _table(params, "clientInfo")
    is_named = all(isinstance(about.get(key), str) for key in ("name", "version"))
    return (
        str(params.get("protocolVersion"))
        if is_named and isinstance(params.get("capabilities"), dict)
        else ""
    )


def _stated_version(params: "Message") -> str | None:
    meta = _table(params, "_meta")
    if VERSION_KEY not in meta:
        return None
    return str(meta[VERSION_KEY]) if isinstance(meta.get(CAPABILITIES_KEY), dict) else ""


def _table(message: "Message", key: str) -> "Message":
    found = message.get(key)
    return found if isinstance(found, dict) else {}
