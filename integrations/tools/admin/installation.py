"""Tools for the user's settings, and for backing up and copying the database."""

import time
from contextlib import closing
from typing import Any

from orchestra import config, migrations
from orchestra.errors import Conflict
from orchestra.home import absolute_address
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org.authority import Right
from orchestra.queue import worker_registry
from orchestra.store.copy import back_up, copy_store
from orchestra.store.database import Database


@tool(None, Right.READ)
def get_config(call: Call, key: str | None = None) -> Reply:
    """A setting, a section, or all of them."""
    call.caller.require_unscoped("Reading the settings")
    return {"key": key, "value": config.get_value(call.home, key), "file": str(call.home.settings_file)}


@tool(None, Right.WRITE)
def set_config(call: Call, key: str, value: Any = None) -> Reply:
    """Change a setting, or without a value restore its default."""
    call.caller.require_person("Changing the settings")
    config.set_value(call.home, key, value)
    return {"key": key, "value": value, "file": str(call.home.settings_file)}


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
    if busy := [entry for entry in call.database.read(worker_registry.entries) if entry.alive]:
        raise Conflict(
            f"The worker {busy[0].name} (pid {busy[0].pid} on {busy[0].host}) is running. "
            "What it finishes from now on would run again from the copy. Stop the workers first."
        )
    with closing(Database(absolute_address(to if "://" in to else str(call.path("to", to))))) as target:
        return {"to": target.engine.label, "rows": copy_store(call.database, target)}
