"""Finding out whether a connection pooler stands before the server, without leaving a trace there."""

from collections.abc import Callable
from typing import Any

import psycopg

# A busy pool may pass one round by chance, but not this many.
_ROUNDS = 20


def backend(connection: psycopg.Connection[Any]) -> int:
    """The server's process that answers now."""
    ((pid,),) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    return int(pid)


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler greets its client with a pid that it has made up."""
    return backend(connection) != connection.info.backend_pid


def keeps_its_session(connection: psycopg.Connection[Any], other_backend: Callable[[], int]) -> bool:
    """In transaction mode, a client's backend changes, or another client is given it too."""
    if not is_pooled(connection):
        return True
    ours, others = set(), set()
    for _ in range(_ROUNDS):
        ours |= {backend(connection), backend(connection)}
        others.add(other_backend())
        if len(ours) > 1 or ours & others:
            return False
    return True
