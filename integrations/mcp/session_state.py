"""What a client has asked for that must outlast a server. The relay imports this: standard library only."""

from orchestra.lazy import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Message = dict[str, Any]

# In the `_meta` of a request that is sent again. The client may have missed changes, so it gets a notice.
RESUMED = "orchestra/resumed"
CHANNEL = "notifications/claude/channel"
LISTEN = "subscriptions/listen"

_STREAM = "io.modelcontextprotocol/subscriptionId"
_TOOLS_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
_REPLAY = "orchestra-relay-replay-"


class SessionState:
    def __init__(self) -> None:
        self._handshake: list[Message] = []
        self._subscriptions: dict[str | None, Message] = {}
        self._acknowledged: set[str] = set()
        # The relay's own lists of tools, by the id under which the server will answer the same request.
        self._early_lists: dict[str, list[Message]] = {}
        self._has_wrong_tools = False
        # The last event that the channel has covered.
        self.channel_cursor: int | None = None

    @property
    def awaits_notices(self) -> bool:
        return bool(self._subscriptions) or self.channel_cursor is not None

    def note_answered(self, request: "Message", result: "Message") -> None:
        if request["method"] == "tools/list":
            self._early_lists[request["id"]] = result["tools"]

    def note_sent(self, message: "Message") -> None:
        if message.get("method") == LISTEN:
            self._acknowledged.discard(repr(message.get("id")))
        elif message.get("method") == "initialize" and is_replayed(message.get("id")):
            self.note_granted(message)  # The relay has granted it, and this server may end before it does.

    def note_granted(self, request: "Message") -> None:
        method = request["method"]
        # Only a handshake that was granted: a client that tired of a slow start may have sent both kinds.
        if method == "initialize":
            self._handshake = [request, {"jsonrpc": "2.0", "method": "notifications/initialized"}]
        elif method == "resources/subscribe":
            self._subscriptions[request["params"]["uri"]] = request
        elif method == "resources/unsubscribe":
            self._subscriptions.pop(request["params"]["uri"], None)
        elif method == "resources/list" and self._handshake:
            self._subscriptions[None] = request

    def is_news(self, message: "Message") -> bool:
        """Whether to pass a server's message to the client. Replies to replayed requests are held back."""
        if message.get("method") == CHANNEL:
            self.channel_cursor = int(message["params"]["meta"]["seq"])
        elif message.get("method") == "notifications/subscriptions/acknowledged":
            stream = repr(message["params"]["_meta"][_STREAM])
            if stream in self._acknowledged:
                return False
            self._acknowledged.add(stream)
        elif (told := self._early_lists.pop(str(message.get("id")), None)) is not None:
            listed = message.get("result", {}).get("tools", ())
            self._has_wrong_tools = told != sorted(listed, key=lambda tool: tool["name"])
        return not is_replayed(message.get("id"))

    def corrections(self, pending: "Iterable[Message]") -> "list[Message]":
        """Notices that make a client list the tools again, once the server's have turned out to differ.

        That server may be of a later release, or have other settings or another version of a library.
        """
        if not self._has_wrong_tools:
            return []
        notices: list[Message] = [_TOOLS_CHANGED] if self._handshake else []
        notices += [
            _TOOLS_CHANGED | {"params": {"_meta": {_STREAM: one["id"]}}}
            for one in pending
            if one["method"] == LISTEN
            and repr(one["id"]) in self._acknowledged
            and one["params"]["notifications"].get("toolsListChanged")
        ]
        self._has_wrong_tools = not notices
        return notices

    def replay(self, listens: "list[Message]") -> "list[Message]":
        """What a new server must be told in order to go on with the session."""
        answered = [*self._handshake, *map(_resumed, self._subscriptions.values())]
        again = [replayed(one, n) if "id" in one else one for n, one in enumerate(answered)]
        return [*again, *map(_resumed, listens)]


def replayed(request: "Message", label: object) -> "Message":
    """A request whose client has its answer already, so that the server's reply is held back."""
    return request | {"id": f"{_REPLAY}{label}"}


def is_replayed(request_id: object) -> bool:
    return str(request_id).startswith(_REPLAY)


def _resumed(request: "Message") -> "Message":
    params = request.get("params") or {}
    if not isinstance(params, dict) or not isinstance(meta := params.get("_meta") or {}, dict):
        return request
    return request | {"params": params | {"_meta": meta | {RESUMED: True}}}
