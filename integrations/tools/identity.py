"""Who a call is from. The token decides; a bridge's flags and the settings can only narrow it."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from orchestra import compat, config, limits
from orchestra.config.control import Control
from orchestra.errors import Forbidden
from orchestra.integrations.origin import Origin
from orchestra.integrations.tools.call import Services
from orchestra.org import tokens
from orchestra.org.authority import Caller, Right, Scope
from orchestra.store.engine import Transaction
from orchestra.workspace.chart import Chart

_READ_ONLY = Scope(rights=(Right.READ,))


@dataclass(frozen=True, slots=True)
class Bridge:
    """An MCP connection. Whoever is behind one is an agent, even with the root token."""

    name: str | None = None
    read_only: bool = False


def identify(services: Services, origin: Origin, bridge: Bridge | None = None) -> Caller:
    """Checked on every call, so that a token which has ended, or a changed setting, takes effect at once."""
    caller = services.orchestra.database.read(_authenticate, services, origin)
    if bridge and caller.is_person:
        name = (
            limits.check_name("A bridge's name", bridge.name) if bridge.name else _repository_name(origin.cwd)
        )
        caller = replace(caller, subject=f"bridge:{name}")
    if caller.is_person:
        return caller
    control = config.load(services.orchestra.home).control
    if not control.enabled:
        raise Disabled(
            "Agents' access is off. A person turns it on: `orchestra config set control.enabled true`."
        )
    return replace(caller, narrowing=tuple(_narrowing(control, bridge)))


class Disabled(Forbidden):
    code = "disabled"


def _authenticate(tx: Transaction, services: Services, origin: Origin) -> Caller:
    caller = tokens.authenticate(tx, services.root_token, origin.token)
    if caller.pane_id or caller.task_id or not (claimed := compat.read(origin.env, "ORCHESTRA_PANE_ID")):
        return caller
    # A token that names no holder may speak for a pane it reaches, as hyperpanes' do.
    chart = Chart(tx, services.site)
    pane = chart.pane(claimed)
    return replace(caller, subject=pane.subject) if pane and chart.reaches(caller, pane) else caller


def _narrowing(control: Control, bridge: Bridge | None) -> Iterator[Scope]:
    if not control.writes or (bridge and bridge.read_only):
        yield _READ_ONLY
    if control.expose == "agents":
        yield Scope(agents_only=True)


@lru_cache(maxsize=256)
def _repository_name(cwd: str) -> str:
    """The same each time an agent starts in a repository, so that it finds its mail and children again."""
    here = Path(cwd)
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    name = "".join(character if character.isalnum() else "-" for character in root.name[:40])
    return f"{name}-{zlib.crc32(bytes(root)):08x}"
