"""How panes look in the page."""

import base64
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError, WithJsonSchema

from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.validation import describe
from orchestra.workspace import configs
from orchestra.workspace.configs import Channels, Config

_LOGO_BYTES = 512 * 1024
_IMAGE_STARTS = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"RIFF....WEBP"}

IsDefault = Annotated[bool, Field(description="What all panes inherit, in place of one pane")]
# Checked by the tool itself, so that a misspelt channel is compared with the channels.
Changes = Annotated[dict[str, Any], WithJsonSchema(Config.model_json_schema())]


@tool("workspace", Right.READ)
def get_pane_config(call: Call, pane_id: str | None = None, default: IsDefault = False) -> Reply:
    """Get how a pane looks in the page. `own` has the channels that it does not inherit."""
    _check_target(pane_id, default)
    return call.database.read(
        lambda tx: _view(tx, call, configs.DEFAULT if default else call.pane(tx, pane_id).id)
    )


@tool("workspace", Right.WRITE)
def set_pane_config(
    call: Call, config: Changes, pane_id: str | None = None, default: IsDefault = False
) -> Reply:
    """Change how a pane looks in the page. Levels go from 0 to 100, and 50 is neutral. Colours are
    #rrggbb. A channel that is left out stays, and null inherits again."""
    _check_target(pane_id, default)
    if default:
        call.caller.require_unscoped("Changing the default look")
    changes = _parse(call, config)

    def change(tx: Transaction) -> Reply:
        target = configs.DEFAULT if default else call.pane_to_change(tx, pane_id).id
        configs.change(tx, call.services.site, target, changes)
        return _view(tx, call, target)

    return call.database.write(change)


@tool(None, Right.READ)
def list_pane_configs(call: Call) -> Reply:
    """How each pane looks, by its id."""

    def look(tx: Transaction) -> Reply:
        stored = configs.stored(tx, call.services.site)
        return {pane.id: configs.effective(stored, pane.id) for pane in call.chart(tx).visible(call.caller)}

    return {"configs": call.database.read(look)}


@tool(None, Right.READ)
def read_pane_logo(call: Call, pane_id: str) -> Reply:
    """A pane's logo as a data URL."""
    call.caller.require_person("Reading a logo")
    if not (logo := get_pane_config(call, pane_id)["config"]["logo"]):
        raise NotFound(f"The pane {pane_id} has no logo. set_pane_config gives it one.")
    return {"url": _data_url(Path(logo))}


def _check_target(pane_id: str | None, default: bool) -> None:
    if default and pane_id is not None:
        raise InvalidInput("Give a paneId or `default`, not both.")


def _parse(call: Call, config: dict[str, Any]) -> Channels:
    try:
        changes = Config.model_validate(config).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as invalid:
        problems = [describe(one, one["loc"], configs.NEUTRAL, "channel") for one in invalid.errors()[:5]]
        raise InvalidInput(f"{call.tool}: {' '.join(problems)}") from None
    if changes.get("logo") is not None:
        path = call.path("logo", changes["logo"])
        _data_url(path)
        changes["logo"] = str(path)
    return changes


def _view(tx: Transaction, call: Call, target: str) -> Reply:
    stored = configs.stored(tx, call.services.site)
    named = {"default": True} if target == configs.DEFAULT else {"paneId": target}
    return {**named, "config": configs.effective(stored, target), "own": stored.get(target, {})}


def _data_url(path: Path) -> str:
    if os.path.isfile(path) and path.stat().st_size <= _LOGO_BYTES:
        image = path.read_bytes()
        for kind, start in _IMAGE_STARTS.items():
            if re.match(start, image, re.DOTALL):
                return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    raise InvalidInput(
        f"{path} cannot be a logo. Give a PNG, JPEG, GIF or WebP file of at most {_LOGO_BYTES // 1024} KiB."
    )
