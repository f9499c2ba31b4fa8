"""How a pane looks in the page. A channel that it does not set comes from the default."""

import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import delete, select

from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import pane_configs
from orchestra.workspace import tabs
from orchestra.workspace.spec import HexColor, Part, Text

DEFAULT = ""
Channels = Mapping[str, float | str | None]
Level = Annotated[float, AfterValidator(lambda level: min(max(level, 0), 100))]


class Config(Part):
    text_size: Level | None = None
    brightness: Level | None = None
    contrast: Level | None = None
    saturation: Level | None = None
    foreground: HexColor | None = None
    background: HexColor | None = None
    logo: Annotated[Text, Field(description="Path of an image")] | None = None


NEUTRAL: Channels = {
    **dict.fromkeys(("textSize", "brightness", "contrast", "saturation"), 50),
    **dict.fromkeys(("foreground", "background", "logo")),
}


def stored(tx: Transaction, site: str) -> dict[str, Channels]:
    """What was set, by pane id or DEFAULT."""
    rows = tx.rows(select(*pane_configs.c["pane_id", "channels"]).where(pane_configs.c.site == site))
    return {pane_id: json.loads(channels) for pane_id, channels in rows}


def effective(all_stored: Mapping[str, Channels], pane_id: str) -> Channels:
    return {**NEUTRAL, **all_stored.get(DEFAULT, {}), **all_stored.get(pane_id, {})}


def change(tx: Transaction, site: str, pane_id: str, changes: Channels) -> None:
    """None unsets a channel."""
    tabs.lock(tx, site)
    merged = {**stored(tx, site).get(pane_id, {}), **changes}
    tx.run(delete(pane_configs).where(pane_configs.c.site == site, pane_configs.c.pane_id == pane_id))
    if kept := {name: value for name, value in merged.items() if value is not None}:
        tx.insert(pane_configs, {"site": site, "pane_id": pane_id, "channels": json.dumps(kept)})
    tx.notify(tabs.CHANGES)
