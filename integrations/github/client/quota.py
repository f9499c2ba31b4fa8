"""Stays within GitHub's rate limits: a cache of replies by ETag, and a pause shared by all processes."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, select

from orchestra.store.engine import Transaction
from orchestra.store.schema.github import pauses, replies
from orchestra.store.sql import NOW, number, text

KEEP_MS = 7 * 86_400_000
FIRST_PAUSE_MS = 60_000
LONGEST_PAUSE_MS = 2 * 3_600_000


class Page(NamedTuple):
    etag: str
    link: str
    body: str


_PAGE = select(replies.c.etag, replies.c.link, replies.c.body).where(replies.c.key == text("wanted"))
_PAUSE = select(pauses.c.ends_at - NOW).where(pauses.c.api == text("url"), pauses.c.ends_at > NOW)
_FORGET = delete(replies).where(replies.c.key == text("wanted"))
_FORGET_OLD = delete(replies).where(replies.c.stored_at < NOW - number("age"))


def cached_page(tx: Transaction, key: str) -> Page | None:
    row = tx.row(_PAGE, wanted=key)
    return Page(*row) if row else None


def cache_page(tx: Transaction, key: str, page: Page) -> None:
    tx.lock("github-replies")
    tx.run(_FORGET, wanted=key)
    tx.insert(replies, {"key": key, "stored_at": tx.now(), **page._asdict()})


def forget_old(tx: Transaction) -> None:
    tx.lock("github-replies")
    tx.run(_FORGET_OLD, age=KEEP_MS)


def seconds_paused(tx: Transaction, api_url: str) -> float:
    return int(tx.value(_PAUSE, url=api_url) or 0) / 1000


def pause_for(tx: Transaction, api_url: str, headers: Mapping[str, str]) -> int:
    """How many ms to pause. If GitHub does not say, a pause soon after another is twice as long."""
    now, after, reset = tx.now(), headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        length = int(after) * 1000
    elif headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        length = int(reset) * 1000 - now
    else:
        last = tx.row(select(pauses.c.began_at, pauses.c.ends_at).where(pauses.c.api == api_url))
        is_recent = last and now - last[1] < 10 * FIRST_PAUSE_MS
        length = max(2 * (last[1] - last[0]) if last and is_recent else 0, FIRST_PAUSE_MS)
    return min(max(length, 1000), LONGEST_PAUSE_MS)


def pause(tx: Transaction, api_url: str, length_ms: int) -> None:
    tx.lock("github-pauses")
    if seconds_paused(tx, api_url) * 1000 < length_ms:
        tx.run(delete(pauses).where(pauses.c.api == api_url))
        tx.insert(pauses, {"api": api_url, "began_at": tx.now(), "ends_at": tx.now() + length_ms})
