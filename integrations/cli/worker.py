"""Commands that start workers."""

import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from orchestra.integrations.cli import signals, text
from orchestra.integrations.cli.base import Client, command, duration, ms
from orchestra.lazy import resume_gc
from orchestra.options import Option, Spec, Type, Where, agent_names, options_in, worker_spec

_RUN_THE_REST = {"allow_interspersed_args": False}
_TASK_OPTIONS = {name: option for name, option in options_in(Where.WORKER).items() if option.flag}


def _task_flag(name: str, option: Option) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    settings: dict[str, Any] = {"metavar": option.flag.partition(" ")[2] or None}
    if option.type is Type.BOOLEAN:
        settings = {"is_flag": True, "callback": lambda _, __, given: option.flag_sets if given else None}
    elif option.type is Type.SECONDS:
        settings["callback"] = duration
    elif option.choices:
        settings["type"] = click.Choice(option.choices)
    is_repeated = option.type.is_list or option.type is Type.AGENTS
    return click.option(option.flag_name, name, multiple=is_repeated, help=option.help, **settings)


_FLAGS = [
    click.option("-q", "--queue", required=True, help="Run the tasks of this queue."),
    click.option("-n", "--count", type=click.IntRange(1), default=1, help="Run this many tasks at once."),
    *(_task_flag(name, option) for name, option in _TASK_OPTIONS.items()),
    click.option(
        "--account",
        "accounts",
        multiple=True,
        metavar="DIR",
        help="An account for the agent. Repeat it to give fallbacks.",
    ),
    click.option("--worktree", is_flag=True, help="Give each task a git worktree, and commit its changes."),
    click.option(
        "--lease",
        callback=duration,
        metavar="TIME",
        help="How long a claim lasts. [default: each task's own]",
    ),
    click.option("--forever", is_flag=True, help="Keep waiting for tasks when the queue is empty."),
    click.option("--min-free", metavar="SIZE", help="Pause below this much free disk. [disk.min_free]"),
    click.option("--remote", metavar="NAME", help="Share commits with other machines through this remote."),
    click.option(
        "--retry-window", type=click.FloatRange(0), metavar="SECS", help="Wait this long for more tasks."
    ),
    click.option("--nack-delay", type=click.IntRange(0), metavar="MS", help="Retry after this fixed delay."),
    click.option("--stream", is_flag=True, help="Prefix each line with its task, and show agents' progress."),
    click.option("--log-dir", metavar="DIR", help="Also append each task's output to a file here."),
    click.option("--linger", type=click.IntRange(0), metavar="SECS", help="Sleep this long before exiting."),
    click.argument("argv", metavar="[-- COMMAND...]", nargs=-1),
]


def _worker_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(_FLAGS):
        function = flag(function)
    return function


def _show_log() -> None:
    import logging

    class PlainFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return f"{time.strftime('%H:%M:%S')} {text.plain(record.getMessage())}"

    handler = logging.StreamHandler()
    handler.setFormatter(PlainFormatter())
    logging.getLogger("orchestra").addHandler(handler)
    logging.getLogger("orchestra").setLevel(logging.INFO)
    logging.raiseExceptions = False


@command(context_settings=_RUN_THE_REST)
@click.option("-w", "--worker", "name", help="The worker's name. [default: worker-PID]")
@_worker_flags
def worker(
    client: Client,
    queue: str,
    argv: tuple[str, ...],
    nack_delay: int | None,
    linger: int | None,
    **options: Any,
) -> None:
    """Run a queue's tasks in this terminal, until none is left that can start without a person.

    A task's payload reaches COMMAND in $ORCHESTRA_TASK_PAYLOAD. Tasks from a plan need no command.
    SIGINT and SIGTERM save the running work and give its tasks back.

    Example: orchestra worker -q build -n 4 --worktree -- sh -c 'make "$ORCHESTRA_TASK_PAYLOAD"'
    """
    from orchestra.org import tokens
    from orchestra.workers.notify import notifying
    from orchestra.workers.worker.worker import STOP_SIGNALS, Worker, when_database_answers

    _show_log()
    # The worker passes the signal on once it has stopped. Being told to stop is no failure.
    signals.leave_on(STOP_SIGNALS)
    services = when_database_answers(lambda: client.services)
    database, token = services.orchestra.database, client.context.token
    process = Worker(
        services.orchestra.queue(queue),
        argv,
        caller=when_database_answers(lambda: database.read(tokens.authenticate, services.root_token, token)),
        retry_delay=None if nack_delay is None else nack_delay / 1000,
        echo=sys.stdout.buffer,
        **{name: value for name, value in options.items() if value is not None},
    )
    with notifying(database, services.orchestra.home):
        resume_gc()
        process.run()
    time.sleep(linger or 0)


@command(context_settings=_RUN_THE_REST)
@click.option("--single-pane", is_flag=True, help="Run all the workers in one pane.")
@_worker_flags
def spawn(client: Client, queue: str, argv: tuple[str, ...], single_pane: bool, **options: Any) -> None:
    """Start workers in panes, without waiting for them. It takes the same flags as `worker`.

    Example: orchestra spawn -q build -n 4 --worktree -- ./build.sh
    """
    spec = worker_spec({name: options.pop(name) for name in _TASK_OPTIONS})
    # The tool checks these before it opens a pane.
    checked = {name: getattr(spec, name) for name in ("agent", "base", "sandbox", "network")}
    shared = {name: options.pop(name) for name in ("count", "stream")} | checked
    named = {
        "isolation": "worktree" if options.pop("worktree") else "none",
        "accounts": list(options.pop("accounts")) or None,
        "timeoutMs": ms(spec.timeout),
        "logDir": options.pop("log_dir"),
        "lingerSecs": options.pop("linger"),
        "layout": "single-pane" if single_pane else None,
        "command": f"exec {shlex.join(argv)}" if argv else None,
    }
    flags = replace(spec, timeout=None, **dict.fromkeys(checked)).to_flags()
    if agents := agent_names(spec.agent):
        shared["agent"], flags = agents[0], flags + Spec(agent=agents[1:]).to_flags()
    for name, value in options.items():
        if value is not None and value is not False:
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    reply = client.call("spawn_workers", queue=queue, workerFlags=flags, **shared, **named)
    client.show(reply, lambda r: f"Started {text.count(r['count'], 'worker')} in: {' '.join(r['paneIds'])}")
