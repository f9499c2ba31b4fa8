"""Replies remembered by `requestId`, so that a call whose answer was lost can be made again."""

import json
from typing import Any

from sqlalchemy import delete, select

from orchestra import limits
from orchestra.errors import Conflict
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import requests
from orchestra.store.sql import text

_FIRST = select(requests.c.tool, requests.c.reply).where(
    requests.c.caller == text("subject"), requests.c.id == text("request_id")
)


def recall(tx: Transaction, subject: str, request_id: str, tool: str) -> dict[str, Any] | None:
    limits.check_text("The requestId", request_id)
    tx.lock(f"request:{subject}:{request_id}")
    row = tx.row(_FIRST, subject=subject, request_id=request_id)
    if row and row[0] != tool:
        raise Conflict(
            f"The requestId {request_id!r} was used for a call to {row[0]}. Give this one its own."
        )
    return dict(json.loads(row[1])) if row else None


def remember(tx: Transaction, subject: str, request_id: str, tool: str, reply: dict[str, Any]) -> None:
    row = {"caller": subject, "id": request_id, "tool": tool, "reply": json.dumps(reply)}
    tx.insert(requests, row | {"created_at": tx.now()})


def forget(tx: Transaction, subject: str, request_id: str) -> None:
    """For a call that failed after its reply was stored."""
    tx.run(delete(requests).where(requests.c.caller == subject, requests.c.id == request_id))
