"""Messages between panes, tasks and MCP clients."""

from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import Forbidden, InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Milliseconds,
    Natural,
    Positive,
    Reply,
    RequestId,
    tool,
)
from orchestra.org import inbox, notices, tokens
from orchestra.org.authority import ROOT, Right, id_in, outside_scope
from orchestra.store.engine import Transaction
from orchestra.workspace.chart import address

Signature = Annotated[str | None, Field(description="Only a label: readers also see who really sent it")]


def mailbox(call: Call, tx: Transaction, name: str | None, *, to_write: bool = False) -> str:
    """The subject that an address stands for, if the caller may use its inbox. One's own needs no scope."""
    chart, me = call.chart(tx), call.caller.subject
    if name is None or name == address(me):
        return me
    if to_write and (parent := chart.parent(me)) and name == address(parent):
        return parent
    if name == ROOT or id_in(name, "bridge") or id_in(name, "token"):
        if not (call.caller.authority.is_everywhere or chart.parent(name) == me):
            raise outside_scope(f"The inbox of {name}")
        limits.check_name("An address", name)
        if (token_id := id_in(name, "token")) and tokens.issuer(tx, token_id) is None:
            raise NotFound(f"There is no {name}. Its address ends in the tokenId that mint_token gave.")
        return name
    find_task = call.addressee if to_write else call.task
    if task_id := id_in(name, "task"):
        return f"task:{find_task(tx, task_id).id}"
    try:
        return call.pane(tx, name or "?", closed_too=not to_write).subject
    except NotFound as no_pane:
        try:
            return f"task:{find_task(tx, name or '?').id}"
        except NotFound:
            raise no_pane from None


def message_view(message: inbox.Message, longest: int | None = None) -> Reply:
    is_cut = longest is not None and len(message.body) > longest
    return {
        "seq": message.seq,
        "to": address(message.recipient),
        "from": message.label,
        "sender": address(message.sender),
        "body": message.body[:longest],
        "ts": round(message.at * 1000),
        **({"clipped": ["body"]} if is_cut else {}),
    }


def _send(call: Call, tx: Transaction, to: str, body: str, label: str | None, nudge: bool = True) -> Reply:
    signed = label or _own_label(call)
    (seq,) = inbox.send(tx, call.caller.subject, signed, [to], body, nudge)
    return {"to": address(to), "from": signed, "seq": seq}


def _own_label(call: Call) -> str:
    return address(call.caller.subject) if call.caller.pane_id or call.caller.task_id else "orchestrator"


@tool("org", Right.MESSAGE)
def send_message(
    call: Call, to: str, body: str, from_: Signature = None, nudge: bool = True, request_id: RequestId = None
) -> Reply:
    """Put a message in the inbox of a pane or a task. It stays until acknowledged."""
    return call.once(
        request_id, lambda tx: _send(call, tx, mailbox(call, tx, to, to_write=True), body, from_, nudge)
    )


@tool("org", Right.MESSAGE)
def send_to_parent(call: Call, body: str, from_: Signature = None, request_id: RequestId = None) -> Reply:
    """Send a message to your parent in the org chart. Any token may do this."""

    def find_parent(tx: Transaction) -> str | None:
        chart = call.chart(tx)
        # As in hyperpanes, a pane's id in `from` picks whose parent.
        child = chart.pane(from_)
        parent = chart.parent(child.subject if child else call.caller.subject)
        if child and parent and child.id != call.caller.pane_id:
            chart.find(call.caller, child.id)
            return mailbox(call, tx, address(parent), to_write=True)
        return parent

    parent = call.database.read(find_parent)
    if parent is None:
        return {
            "ok": False,
            "error": "You have no parent: a person started you. Set meta.parent, or use send_message.",
        }

    def send(tx: Transaction) -> Reply:
        reply, pane = _send(call, tx, parent, body, from_), call.chart(tx).pane(id_in(parent, "pane"))
        if pane and pane.closed_at is not None:
            reply["warning"] = "Your parent's pane was closed. The message is kept, but nobody may read it."
        return reply

    return call.once(request_id, send)


@tool("org", Right.MESSAGE)
def broadcast_subtree(
    call: Call, body: str, root: str | None = None, from_: Signature = None, request_id: RequestId = None
) -> Reply:
    """Send a message to every pane under you, or under `root`, at any depth. Either all get it or none
    does."""
    if root is None and call.caller.is_person:
        return {"ok": False, "error": "You are not in a pane. Name the `root`."}

    def send(tx: Transaction) -> Reply:
        chart, top = call.chart(tx), mailbox(call, tx, root)
        under = chart.descendants(top)
        if not all(chart.reaches(call.caller, pane) for pane in under):
            raise outside_scope("A pane of that subtree")
        inbox.send(tx, call.caller.subject, from_ or address(top), [pane.subject for pane in under], body)
        return {"root": address(top), "recipients": [pane.id for pane in under], "count": len(under)}

    return call.once(request_id, send)


@tool("org", Right.READ)
def read_messages(
    call: Call,
    pane_id: str | None = None,
    after: Natural = 0,
    limit: Positive | None = None,
    wait_ms: Milliseconds = 0,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Read unacknowledged messages, oldest first: your own, or a pane's or task's. Waits up to waitMs for
    one."""
    reader = call.database.read(lambda tx: mailbox(call, tx, pane_id))
    notices.deliver_due(call.database)
    count = min(limit or inbox.CAPACITY, inbox.CAPACITY)
    # A cursor that this inbox never gave out would hide its mail.
    is_reset = after > call.database.read(inbox.backlog, reader).latest_seq
    after = 0 if is_reset else after

    def look(tx: Transaction) -> list[inbox.Message]:
        # The token may end during the wait.
        tokens.holder(tx, call.caller.token_id)
        return inbox.read(tx, reader, after, count + 1)

    found: list[inbox.Message] = []
    for _ in call.looks(inbox.topic(reader), wait_ms):
        if found := call.database.read(look):
            break
    backlog = call.database.read(inbox.backlog, reader)
    # The first is whole however long it is, or a reader might acknowledge what it has not seen.
    shown = views.fitting(map(message_view, found[:count]), max_chars) or [
        message_view(one) for one in found[:1]
    ]
    cursor = shown[-1]["seq"] if shown else after
    has_more = len(shown) < len(found)
    return {
        "paneId": address(reader),
        "messages": shown,
        "dropped": 0,
        # Readers pass this as `after`, so it never goes beyond mail that they were not shown.
        "latestSeq": cursor if found or backlog.count else backlog.latest_seq,
        **({"reset": True} if is_reset else {}),
        "unread": backlog.count,
        **({"more": "Pass latestSeq as `after` for the rest."} if has_more else {}),
    }


@tool("org", Right.MESSAGE)
def ack_messages(
    call: Call, up_to: Natural | None = None, seqs: list[Natural] | None = None, pane_id: str | None = None
) -> Reply:
    """Mark messages as handled: all up to a seq, or the seqs listed. Until then they count as unread."""
    if up_to is None and seqs is None:
        raise InvalidInput("ack_messages needs upTo or seqs, so that mail which you have not seen is kept.")

    def ack(tx: Transaction) -> Reply:
        reader = mailbox(call, tx, pane_id)
        has_root_token = not (call.caller.token_id or call.caller.task_id)
        if not (has_root_token or call.caller.subject in call.chart(tx).lineage(reader)):
            raise Forbidden(f"Only {address(reader)}, or someone above it, can acknowledge its mail.")
        acked = inbox.ack(tx, reader, up_to or 0, seqs or ())
        return {"paneId": address(reader), "acked": acked, "unread": inbox.backlog(tx, reader).count}

    return call.database.write(ack)
