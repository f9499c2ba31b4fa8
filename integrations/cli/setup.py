"""Commands for setting up and checking a machine. They use no tool, so they need no working database."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestra.errors import Conflict, OrchestraError
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, command, show_steps, warn

if TYPE_CHECKING:
    from orchestra.workers.onboarding.doctor import Finding
    from orchestra.workers.onboarding.init import Proposal

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@command()
@click.option("--force", is_flag=True, help="Replace an orchestra.toml that is there.")
@click.option("--dry-run", is_flag=True, help="Show the proposal, and write nothing.")
def init(client: Client, force: bool, dry_run: bool) -> None:
    """Find the agents, and write an orchestra.toml that fits this repository.

    Example: orchestra init
    """
    from orchestra.workers.onboarding.init import propose

    proposal = propose(client.home, Path(client.context.cwd), client.context.env)
    path = proposal.path
    if not client.as_json:
        _show_proposal(proposal)
    try:
        is_current = path.exists() and path.read_bytes() == proposal.text.encode()
        if written := not (dry_run or is_current):
            if path.exists() and not (force or _agrees(client, f"Replace {text.plain(path)}?")):
                raise Conflict(f"{path} exists, and stays as it is. To replace it: orchestra init --force")
            path.write_text(proposal.text, encoding="utf-8")
    except OSError as error:
        raise OrchestraError(f"Cannot write {path}: {error.strerror}.") from error
    agents = [
        {"name": one.name, "version": one.version, "loggedIn": one.logged_in, "fix": one.fix}
        for one in proposal.agents
        if one.path
    ]
    reply = {"ok": True, "path": str(path), "written": written, "defaults": proposal.values}
    done = f"Wrote {path}." if written else f"{path} says this already." if is_current else "Wrote nothing."
    client.show(
        reply | {"kinds": proposal.kinds, "agents": agents, "warnings": proposal.warnings},
        lambda _: text.plain(done) + ("" if dry_run else " Try it with: orchestra doctor"),
    )


def _agrees(client: Client, question: str) -> bool:
    return not client.as_json and sys.stdin is not None and sys.stdin.isatty() and click.confirm(question)


def _show_proposal(proposal: "Proposal") -> None:
    rows = [["Project", ", ".join(proposal.kinds) or "no kind that Orchestra knows"]]
    for agent in proposal.agents:
        ready = f"{agent.version}, logged in" if agent.logged_in else agent.version or "installed"
        rows.append([agent.name, text.plain(agent.fix or ready)])
    click.echo(f"{text.table(rows)}\n\n{text.plain_lines(proposal.text)}")
    for warning in proposal.warnings:
        warn(warning)


@command()
def doctor(client: Client) -> int:
    """Check this machine and its agents, and try the repository's setup and check.

    Example: orchestra doctor
    """
    from orchestra.integrations.github.permissions import CHECK as GITHUB
    from orchestra.workers.onboarding.doctor import CHECKS, Place, diagnose

    if not client.as_json and sys.stderr.isatty():
        show_steps()
    findings = []
    # Not the client's context: its token lies in the home, which may be what is broken.
    for finding in diagnose(Place(client.home, Path.cwd(), os.environ), [*CHECKS, GITHUB]):
        findings.append(finding)
        if not client.as_json:
            click.echo(_lines(finding))
    failed = sum(finding.status == "failed" for finding in findings)
    checks = [{name: value for name, value in asdict(one).items() if value} for one in findings]
    summary = f"\n{text.count(failed, 'check')} failed." if failed else "\nReady."
    client.show({"ok": not failed, "checks": checks}, lambda _: summary)
    return 1 if failed else 0


def _lines(finding: "Finding") -> str:
    status = click.style(f"{finding.status:<8}", fg=_COLOURS[finding.status])
    more = [text.dim(line) for line in text.plain_lines(finding.output or "").splitlines()[-15:]]
    more += [f"Fix: {text.plain(finding.fix)}"] if finding.fix else []
    first = f"{status} {text.plain(finding.name):<11} {text.plain(finding.detail)}"
    return f"\n{' ' * 21}".join([first, *more])
