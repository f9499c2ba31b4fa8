"""What all commands share: the way to the tools, the common flags, and how errors end a command."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from orchestra.clock import parse_duration
from orchestra.errors import DaemonError, InvalidInput, OrchestraError, from_code
from orchestra.home import Home
from orchestra.integrations.caller_context import CallerContext, of_this_process, recover_identity
from orchestra.integrations.cli.text import dim, plain, plain_lines
from orchestra.integrations.server_connection import ServerConnection, greet
from orchestra.workers.process.daemon import SERVER

if TYPE_CHECKING:
    from orchestra.integrations.tools.core.call import Services

Reply = dict[str, Any]
WHOLE = 2**40
_MAY_TAKE_LONG = {
    "submit_plan": "Reading the plan",
    "land_goal": "Landing",
    "land_goal_with_check": "Landing",
    "collect_garbage": "Clearing up",
    "apply_retention": "Clearing up",
    "purge_queue": "Deleting tasks",
    "backup_database": "Copying the database",
    "copy_database": "Copying the database",
    **dict.fromkeys(("github_ingest", "github_sync", "github_pr"), "Working with GitHub"),
    "redo_task": "Replaying the goal's branch",
    "drop_task": "Replaying the goal's branch",
}
_ERASE_LINE = "\r\x1b[K"


class Client:
    """Calls tools through the server if it is up, which saves the imports, and otherwise in this process."""

    def __init__(self, database: str | None = None, as_json: bool = False) -> None:
        recover_identity()
        self.home = Home(database=database)
        self.as_json = as_json
        self._is_local = False

    @cached_property
    def context(self) -> CallerContext:
        return of_this_process(self.home)

    @cached_property
    def services(self) -> "Services":
        from orchestra.core import Orchestra
        from orchestra.integrations.tools.core.call import Services

        return Services(Orchestra.open(self.home.database))

    def stay_local(self) -> None:
        """For a command that runs long, and must not end because the server restarts."""
        self._is_local = not self.home.is_sandboxed

    def try_call(self, tool: str, arguments: Reply) -> Reply:
        is_shown = tool in _MAY_TAKE_LONG and not self.as_json and sys.stderr.isatty()
        with _timer(_MAY_TAKE_LONG[tool]) if is_shown else contextlib.nullcontext():
            return self._ask(tool, arguments)

    def _ask(self, tool: str, arguments: Reply) -> Reply:
        if server := self._connect():
            try:
                return server.ask({"tool": tool, "arguments": arguments})
            finally:
                server.close()
        from orchestra.integrations.tools.core.dispatch import invoke

        return dict(json.loads(json.dumps(invoke(self.services, self.context, tool, arguments))))

    def _connect(self) -> ServerConnection | None:
        connection = None if self._is_local else SERVER.try_connect(self.home)
        try:
            return greet(self.home, connection, self.context, "call") if connection else None
        except DaemonError:
            # It is going down, or speaks a newer protocol. Nothing was asked of it yet.
            return None

    def call(self, tool: str, /, **arguments: Any) -> Reply:
        """Arguments that are None are left out. A failure is raised."""
        reply = self.try_call(tool, {name: value for name, value in arguments.items() if value is not None})
        if "code" in reply and not reply["ok"]:
            raise from_code(reply["code"], reply["error"])
        return reply

    def show(self, reply: Reply, render: Callable[[Reply], str]) -> None:
        if text := json.dumps(reply) if self.as_json else render(reply):
            click.echo(text)
        if "warning" in reply and not self.as_json:
            warn(reply["warning"])

    def close(self) -> None:
        if "services" in vars(self):
            self.services.close()


@contextlib.contextmanager
def _timer(doing: str) -> Iterator[None]:
    """From the second second on, a line of the terminal counts them. It is erased at the end."""
    import threading

    is_over = threading.Event()

    def count() -> None:
        seconds = 0
        while not is_over.wait(1):
            if (seconds := seconds + 1) > 1:
                click.echo(f"{_ERASE_LINE}{dim(f'{doing}... {seconds}s')}", err=True, nl=False)
        if seconds > 1:
            click.echo(_ERASE_LINE, err=True, nl=False)

    (thread := threading.Thread(target=count, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def warn(message: str) -> None:
    click.echo(f"{click.style('warning:', fg='yellow')} {plain(message)}", err=True)


def complain(message: str) -> None:
    click.echo(f"{click.style('error:', fg='red')} {plain_lines(message)}", err=True)


def show_steps() -> None:
    """Say on stderr what is being waited for, since a setup or a check can take long."""
    import logging

    class Steps(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            click.echo(_ERASE_LINE * sys.stderr.isatty() + dim(plain(record.getMessage(), 200)), err=True)

    for name in ("orchestra.landing", "orchestra.checks"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [Steps()], False
        logger.setLevel(logging.INFO)


def common_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    database = click.option("--db", "database", metavar="PATH|URL", help="The database [ORCHESTRA_DB].")
    return database(
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(function)
    )


def command(name: str | None = None, **settings: Any) -> Callable[[Callable[..., int | None]], click.Command]:
    """A command whose function takes a Client first, and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(database: str | None, as_json: bool, **arguments: Any) -> None:
            outer = click.get_current_context().find_root().params
            as_json = as_json or outer.get("as_json", False)
            try:
                client = Client(database or outer.get("database"), as_json)
                try:
                    sys.exit(function(client, **arguments) or 0)
                finally:
                    client.close()
            except OrchestraError as error:
                if as_json:
                    click.echo(json.dumps({"ok": False, "code": error.code, "error": str(error)}))
                complain(str(error))
                sys.exit(error.exit_code)
            except KeyboardInterrupt:
                sys.exit(130)

        return common_flags(click.command(name, **settings)(run))  # type: ignore[return-value]

    return decorate


def duration(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    """An option's callback: seconds, from `90`, `90s`, `5m` or `2h`."""
    try:
        return None if value is None else parse_duration(value)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from error


def ms(seconds: float | None) -> int | None:
    return max(round(seconds * 1000), 1) if seconds else None
