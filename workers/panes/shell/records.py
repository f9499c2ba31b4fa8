"""The database rows for each caller's shell and for each command's progress."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, delete, select, update

from orchestra.org import inbox
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import commands, shells
from orchestra.store.sql import NOW, constant, text

State = Literal["running", "completed", "error"]

KEPT_MS = 7 * 86_400_000


@dataclass(frozen=True, slots=True)
class Command:
    id: str
    site: str
    subject: str
    pane_id: str
    state: State
    shell_pid: int
    # Where the pane's output ended before it was typed.
    cursor: int
    started_at: int
    # Until then its caller is waiting for it, and needs no message.
    awaited_until: int
    # It waits for a person, who has been shown the pane if that could be done.
    handed_over: int = 0
    # Its caller knows that it has ended.
    reported: int = 0
    ended_at: int | None = None
    exit_code: int | None = None
    note: str | None = None


def shell_of(tx: Transaction, site: str, subject: str) -> str | None:
    found = tx.values(select(shells.c.pane_id).where(shells.c.site == site, shells.c.subject == subject))
    return next(iter(found), None)


def set_shell(tx: Transaction, site: str, subject: str, pane_id: str) -> None:
    tx.run(delete(shells).where(shells.c.site == site, shells.c.subject == subject))
    tx.insert(shells, {"site": site, "subject": subject, "pane_id": pane_id})


_AT_SITE = commands.c.site == text("site_name")
_BY_ID = select(commands).where(_AT_SITE, commands.c.id == text("command_id"))
_UNREPORTED = select(commands).where(_AT_SITE, commands.c.reported == constant(0))


def get(tx: Transaction, site: str, command_id: str) -> Command | None:
    row = tx.row(_BY_ID, site_name=site, command_id=command_id)
    return Command(*row) if row else None


def unreported(tx: Transaction, site: str) -> list[Command]:
    """The commands whose callers have not been told of their end. That includes all that are running."""
    return [Command(*row) for row in tx.rows(_UNREPORTED, site_name=site)]


def add(tx: Transaction, command: Command) -> None:
    tx.insert(commands, asdict(command))


def remove(tx: Transaction, command: Command) -> None:
    tx.run(delete(commands).where(commands.c.id == command.id))


def remove_old(tx: Transaction, site: str) -> list[str]:
    old = (commands.c.site == site) & (commands.c.ended_at < tx.now() - KEPT_MS)
    return tx.values(delete(commands).where(old).returning(commands.c.id))


def end(tx: Transaction, command: Command, exit_code: int | None, note: str | None) -> Command:
    """Whoever sees the end first records it."""
    state = "error" if exit_code is None else "completed"
    is_running = commands.c.state == "running"
    _change(tx, command, is_running, state=state, exit_code=exit_code, note=note, ended_at=NOW)
    return get(tx, command.site, command.id) or command


def stop_waiting(tx: Transaction, command: Command) -> None:
    """Its caller is being answered, with the end if this record has it."""
    _change(tx, command, **({"awaited_until": 0} if command.state == "running" else {"reported": 1}))


def hand_over(tx: Transaction, command: Command) -> bool:
    """True once for each command, so that it does not take the person's focus again and again."""
    return _change(tx, command, commands.c.handed_over == 0, handed_over=1)


def report_end(tx: Transaction, command: Command) -> None:
    if _change(tx, command, commands.c.reported == 0, reported=1):
        how = command.note if command.exit_code is None else f"Its exit code is {command.exit_code}."
        body = f"Your command {command.id} has ended. {how} get_command_status has its output."
        inbox.notify(tx, command.subject, body, f"command:{command.id}")


def _change(tx: Transaction, command: Command, *guards: ColumnElement[bool], **values: Any) -> bool:
    one = update(commands).where(commands.c.id == command.id, *guards)
    return bool(tx.rows(one.values(**values).returning(commands.c.id)))
