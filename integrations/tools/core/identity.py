"""Identifies a caller by its token. An MCP client's flags and the settings can only narrow its rights."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra import compat, limits
from orchestra.errors import Forbidden, NotFound, Unauthenticated
from orchestra.home import checkout_around
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.definition import Tool
from orchestra.org import tokens
from orchestra.org.authority import Caller, Right, Scope, id_in
from orchestra.queue import names
from orchestra.store.engine import Transaction
from orchestra.workspace import panes
from orchestra.workspace.chart import Chart

if TYPE_CHECKING:
    from orchestra.config.sections import Control

READ_ONLY = Scope(rights=(Right.READ,))


@dataclass(frozen=True, slots=True)
class McpClient:
    """An MCP connection. Whoever is behind one is an agent, even with the root token."""

    name: str | None = None
    read_only: bool = False
    # The sets and presets that it is served. Without any, its token picks them.
    tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.name is not None:
            limits.check_name("A client's name", self.name)

    def serves(self, tool: Tool, caller: Caller) -> bool:
        chosen = self.tools or [sets.WORKER if caller.task_id else sets.ALL]
        return tool.tool_set is not None and sets.include(chosen, tool.name, tool.tool_set)

    def is_concise(self, tool: Tool) -> bool:
        """Whether it has the tool from the manager preset alone. Any other set promises whole replies."""
        serving = {name for name in self.tools if sets.include([name], tool.name, tool.tool_set or "")}
        return serving == {sets.MANAGER}


def identify(services: Services, context: CallerContext, client: McpClient | None = None) -> Caller:
    """Checked on every call, so that a token which has ended, or a changed setting, takes effect at once."""
    claimed = compat.read(context.env, "ORCHESTRA_PANE_ID")
    if tokens.is_root(services.root_token, context.token) and not claimed:
        caller = Caller()  # The commonest caller needs no transaction.
    else:
        caller = services.orchestra.database.read(_authenticate, services, context.token, claimed)
    if context.under and not caller.authority.is_sandboxed:
        caller = _found_under(services, caller, context.under)
    if client and caller.is_person:
        caller = replace(caller, subject=f"bridge:{client.name or _repository_name(context.cwd)}")
    if caller.is_person:
        return caller
    from orchestra import config  # A person's command starts sooner without it.

    control = config.load(services.orchestra.home).control
    if not control.enabled:
        raise Disabled(
            "Agents' access is off. A person turns it on: `orchestra config set control.enabled true`."
        )
    narrowing = tuple(_narrowing(control, client))
    return replace(caller, narrowing=narrowing) if narrowing else caller


class Disabled(Forbidden):
    code = "disabled"


def _authenticate(tx: Transaction, services: Services, token: str, claimed: str | None) -> Caller:
    caller = tokens.authenticate(tx, services.root_token, token)
    if caller.pane_id or caller.task_id or not claimed:
        return caller
    # A token that names no holder may speak for a pane it reaches, as hyperpanes' do.
    chart = Chart(tx, services.site)
    pane = chart.pane(claimed)
    return replace(caller, subject=pane.subject) if pane and chart.reaches(caller, pane) else caller


def _found_under(services: Services, keeper: Caller, under: str) -> Caller:
    """Identify a process without a token as the pane or the task that it runs in, or refuse it."""
    database = services.orchestra.database
    if pid := id_in(under, "pane"):
        found = database.read(panes.open_panes, services.site)
        processes = services.launcher.host.processes(pane.id for pane in found)
        for pane in found:
            if processes[pane.id].status == "running" and processes[pane.id].pid == int(pid):
                return database.read(tokens.holder, pane.token_id)
    elif attempt := id_in(under, "task"):
        id8, _, number = attempt.partition("-")
        with contextlib.suppress(NotFound):
            task = replace(database.read(names.find_task, id8, "/"), claims=int(number))
            token = tokens.for_attempt(services.root_token, task, keeper)
            return database.read(tokens.authenticate, services.root_token, token)
    raise Unauthenticated(
        "This process has no token, and the pane or task that it runs in cannot be found. "
        "Pass ORCHESTRA_TOKEN, ORCHESTRA_HOME and ORCHESTRA_DB on to it."
    )


def _narrowing(control: "Control", client: McpClient | None) -> Iterator[Scope]:
    if not control.writes or (client and client.read_only):
        yield READ_ONLY
    if control.expose == "agents":
        yield Scope(agents_only=True)


@lru_cache(maxsize=256)
def _repository_name(cwd: str) -> str:
    """The same each time an agent starts in a repository, so that it finds its mail and children again."""
    root = checkout_around(Path(cwd)) or Path(cwd)
    name = "".join(character if character.isalnum() else "-" for character in root.name[:40])
    return f"{name}-{zlib.crc32(bytes(root)):08x}"
