"""`orchestra selftest`."""

import sys
from typing import TYPE_CHECKING

import click

from orchestra.integrations.cli import signals, text
from orchestra.integrations.cli.base import Client, Reply, command, duration

if TYPE_CHECKING:
    from orchestra.integrations.selftest.run import Report

DEFAULT_SECONDS = 30
_MOST_SHOWN = 5
_LABELS = {
    "tasksLost": "tasks lost",
    "completedTwice": "tasks completed twice",
    "staleWritesAccepted": "stale writes accepted",
    "startedEarly": "dependents started early",
    "startedWithoutCode": "dependents without their ancestors' code",
    "workGone": "attempts whose work is gone",
    "changesLost": "changes lost from a goal's branch or main",
    "changesDoubled": "changes doubled there",
    "changesUnchecked": "changes accepted unchecked",
    "orphans": "orphan processes",
    "crashes": "processes that failed or hung unprovoked",
}


@command()
@click.option(
    "--seconds",
    callback=duration,
    metavar="TIME",
    help=f"How long to cause faults. [default: {DEFAULT_SECONDS}]",
)
@click.option("--faults", type=click.IntRange(0), metavar="N", help="Go on until it has caused this many.")
@click.option("--seed", type=int, help="Seed the task graphs and the faults. [default: random]")
def selftest(client: Client, seconds: float | None, faults: int | None, seed: int | None) -> int:
    """Crash test workers at random, and then check that every guarantee held.

    It uses a scratch home, repository and SQLite file, whatever ORCHESTRA_DB says.
    To try a database of your own, name an empty one with --db.

    Example: orchestra selftest --faults 1000 --db postgresql://localhost/scratch
    """
    import random

    from orchestra.integrations.selftest.run import run_selftest

    context = click.get_current_context()
    is_named = context.params["database"] or context.find_root().params.get("database")
    seed = random.randrange(10**6) if seed is None else seed
    if seconds is None:
        seconds = DEFAULT_SECONDS if faults is None else 0
    signals.end_as_on_ctrl_c()
    if not client.as_json:
        click.echo(f"Killing and freezing workers of its own, with the seed {seed}.")

    def show_progress(caused: int) -> None:
        if sys.stderr.isatty() and not client.as_json:
            click.echo(f"{text.count(caused, 'fault')}\r", nl=False, err=True)

    report = run_selftest(
        client.home.database if is_named else None, seed, seconds, faults or 0, show_progress
    )
    reply = _reply(report, seed)
    client.show(reply, _render)
    return 0 if reply["ok"] else 1


def _reply(report: "Report", seed: int) -> Reply:
    return {
        "ok": not any(report.findings.values()),
        "seed": seed,
        "database": report.database,
        "durationMs": round(report.seconds * 1000),
        "faults": sum(report.faults.values()),
        "faultsByKind": report.faults,
        "tasks": report.tasks,
        "attempts": report.attempts,
        "attemptsSaved": report.attempts_saved,
        "staleWritesRefused": report.stale_writes_refused,
        "goals": report.crowd.goals,
        "goalTasks": report.crowd.tasks,
        "commitsAccepted": report.crowd.accepted,
        "repairs": report.crowd.repairs,
        "reopened": report.crowd.reopened,
        "replays": report.crowd.replays,
        "userCommits": report.crowd.user_commits,
        "violations": {name: len(found) for name, found in report.findings.items()},
        "findings": [one for found in report.findings.values() for one in found[:_MOST_SHOWN]],
        **({"evidence": str(report.kept)} if report.kept else {}),
    }


def _render(reply: Reply) -> str:
    lines = [
        f"{text.count(reply['faults'], 'fault')} in {reply['durationMs'] / 1000:.0f}s, "
        f"on {text.plain(reply['database'])}:",
        *(f"{count:>7}  {kind}" for kind, count in reply["faultsByKind"].items()),
        f"\n{reply['tasks']} tasks took {reply['attempts']} attempts. "
        f"The work of {reply['attemptsSaved']} was saved, "
        f"and {reply['staleWritesRefused']} stale writes were refused.",
        f"{reply['goalTasks']} of the tasks were in {text.count(reply['goals'], 'goal')}, "
        f"with {text.count(reply['repairs'], 'repair')}, {text.count(reply['replays'], 'replay')} "
        f"and {text.count(reply['userCommits'], 'commit')} of a user's on main.",
        *(f"{count:>7}  {_LABELS[name]}" for name, count in reply["violations"].items()),
        "",
        *map(text.plain, reply["findings"]),
    ]
    if reply["ok"]:
        return "\n".join([*lines, click.style("Every promise held.", fg="green")])
    verdict = (
        f"The selftest failed. Its journal, logs and repositories stay in {text.plain(reply['evidence'])}."
    )
    return "\n".join([*lines, click.style(verdict, fg="red")])
