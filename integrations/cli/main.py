"""The commands, in the order that the help lists them."""

import io
import os
import sys

import click

from orchestra.integrations.cli import (
    admin,
    attach,
    budget,
    connect,
    demo,
    github,
    inspect,
    land,
    overview,
    panes,
    run,
    schedule,
    selftest,
    server,
    setup,
    tasks,
    worker,
    workspace,
)
from orchestra.integrations.cli.base import common_flags
from orchestra.version import __version__

SECTIONS: dict[str, list[click.Command]] = {
    "Run work": [
        demo.demo,
        run.run,
        land.land,
        tasks.enqueue,
        worker.worker,
        worker.spawn,
        schedule.schedule,
        github.github,
    ],
    "Look": [
        overview.status,
        overview.list_,
        inspect.show,
        inspect.why,
        inspect.logs,
        inspect.diff,
        overview.events,
    ],
    "Steer": [
        tasks.approve,
        tasks.reject,
        tasks.answer,
        tasks.redo,
        tasks.cancel,
        tasks.retry,
        tasks.drop,
        tasks.pause,
        tasks.resume,
        tasks.purge,
        budget.budget,
    ],
    "Panes": [connect.ui, attach.attach, panes.pane, workspace.workspace],
    "Connect": [connect.mcp, connect.call, server.server],
    "Maintain": [setup.init, setup.doctor, admin.config, admin.gc, admin.db, selftest.selftest],
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:<9}", one.get_short_help_str(100)) for one in commands])


@click.group(
    cls=_Sections,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="orchestra %(version)s")
@common_flags
@click.pass_context
def cli(context: click.Context, database: str | None, as_json: bool) -> None:
    """Run fleets of coding agents, or any commands, from a durable queue.

    Example: orchestra demo
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A title that the locale cannot spell must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("NO_COLOR"):
        context.color = False
