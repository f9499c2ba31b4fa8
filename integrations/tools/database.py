"""The database as a whole."""

import time
from contextlib import closing

from orchestra import migrations
from orchestra.errors import Conflict
from orchestra.home import absolute_address
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import Reply, tool
from orchestra.org.authority import Right
from orchestra.queue import roster
from orchestra.store.copy import back_up, copy_store
from orchestra.store.database import Database


@tool(None, Right.READ)
def describe_database(call: Call) -> Reply:
    """Where the database is, and the schema revision that this release uses."""
    return {"database": call.database.engine.label, "revision": migrations.HEAD}


@tool(None, Right.WRITE)
def backup_database(call: Call, path: str | None = None) -> Reply:
    """Write a snapshot to a new SQLite file."""
    call.caller.require_unscoped("A backup")
    if path is None:
        path = str(call.home.folder("backups") / time.strftime("orchestra-%Y%m%d-%H%M%S.db"))
    target = call.path("path", path)
    return {"to": str(target), "rows": back_up(call.database, target)}


@tool(None, Right.WRITE)
def copy_database(call: Call, to: str) -> Reply:
    """Copy everything to an empty database."""
    call.caller.require_unscoped("Copying the database")
    if busy := [entry for entry in call.database.read(roster.entries) if entry.alive]:
        raise Conflict(
            f"The worker {busy[0].name} (pid {busy[0].pid} on {busy[0].host}) is running. "
            "What it finishes from now on would run again from the copy. Stop the workers first."
        )
    with closing(Database(absolute_address(to if "://" in to else str(call.path("to", to))))) as target:
        return {"to": target.engine.label, "rows": copy_store(call.database, target)}
