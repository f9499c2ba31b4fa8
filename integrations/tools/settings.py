"""The user's settings."""

from typing import Any

from orchestra import config
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import Reply, tool
from orchestra.org.authority import Right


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
