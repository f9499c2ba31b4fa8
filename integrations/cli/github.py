"""`orchestra github`: its commands, and the text that reports what each pass did."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestra.clock import format_duration
from orchestra.errors import InvalidInput, OrchestraError, StoreUnavailable
from orchestra.home import Home
from orchestra.integrations.cli import signals, text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, duration, warn
from orchestra.lazy import resume_gc

if TYPE_CHECKING:
    from orchestra.integrations.github.sync import SyncResult

EVERY = 300
SHORTEST_WAIT = 30
# What a flag holds when it was given no repository.
_HERE = "."
_COLOURS = {
    "error": "red",
    "failed": "red",
    "review-blocked": "red",
    "closes-others": "red",
    "wait": "yellow",
    "pr-opened": "green",
    "pushed": "green",
}
_WRITES = (
    "queue",
    "cancel",
    "label",
    "unlabel",
    "comment",
    "delete",
    "review",
    "push",
    "open",
    "reply",
    "retarget",
)


def _shared_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    config = click.option(
        "--github-config", "config", metavar="FILE", help="Read the GitHub settings from this file."
    )
    return config(
        click.option("--dry-run", is_flag=True, help="Show what it would do, and change nothing.")(function)
    )


_repo_flag = click.option("--repo", metavar="OWNER/NAME", help="Only this repository [all that are set up].")


def _interval(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    seconds = duration(context, parameter, value)
    if seconds is not None and seconds < SHORTEST_WAIT:
        raise click.BadParameter(f"Orchestra polls GitHub at most every {SHORTEST_WAIT} seconds.")
    return seconds


@command()
@click.argument("repo", required=False, metavar="[OWNER/NAME]")
@click.option("--agent", help="The agent for its tasks [default: from orchestra.toml].")
@click.option("--check", metavar="CMD", help="What a task must pass [default: from orchestra.toml].")
@click.option("--label", help="The label that starts a task [agent-ready].")
@click.option("--base", metavar="BRANCH", help="Where tasks start [the remote's default branch].")
@click.option("--remote", metavar="NAME", help="The clone's remote for GitHub [origin].")
@click.option("--api-url", metavar="URL", help="For Enterprise Server: https://HOST/api/v3.")
@_shared_flags
def init(client: Client, api_url: str | None, dry_run: bool, **arguments: Any) -> None:
    """Set up the GitHub integration for this clone's repository.

    Example: orchestra github init --agent claude --check 'pytest -q'
    """

    def render(reply: Reply) -> str:
        rows = [
            (key, text.plain(json.dumps(value, ensure_ascii=False)))
            for key, value in reply["settings"].items()
        ]
        label = reply["settings"].get("label", "agent-ready")
        return (
            f"{'Would add' if dry_run else 'Added'} {reply['repo']} to {text.plain(reply['file'])}:\n"
            f"{text.table(rows, indent='  ')}\n"
            f"Give an issue the label {text.plain(label)}, and run `orchestra github watch`."
        )

    with locally(client, dry_run):
        reply = client.call("github_init", apiUrl=api_url, dryRun=dry_run, **arguments)
    client.show(reply, render)
    for problem in () if client.as_json else reply["tokenProblems"]:
        warn(problem)


@command()
@click.option(
    "--issues",
    "--github-issues",
    is_flag=False,
    flag_value=_HERE,
    metavar="[REPO]",
    help="Ingest this repository's issues.",
)
@click.option(
    "--ci",
    "--github-ci",
    is_flag=False,
    flag_value=_HERE,
    metavar="[REPO]",
    help="Ingest this repository's failed CI runs.",
)
@click.option("--label", help="Use this label instead of the one in the settings.")
@_shared_flags
def ingest(
    client: Client, label: str | None, config: str | None, dry_run: bool, **sources: str | None
) -> int:
    """Queue tasks for labelled issues, failed CI and reviews.

    Without --issues or --ci it takes all sources of all repositories. A flag without REPO means this clone's.

    Example: orchestra github ingest --issues acme/shop --dry-run
    """
    with locally(client, dry_run):
        given = {source: _named(client, repo, config) for source, repo in sources.items() if repo}
        if len({repo.casefold() for repo in given.values()}) > 1:
            raise InvalidInput("--issues and --ci must name the same repository.")
        which = {"repo": next(iter(given.values()), None), "sources": list(given), "label": label}
        return show_notes(
            client, client.call("github_ingest", **which, config=config, dryRun=dry_run, maxChars=WHOLE)
        )


@command()
@_repo_flag
@click.option("--once", is_flag=True, help="Sync once and exit. This is the default.")
@click.option(
    "--watch",
    "every",
    is_flag=False,
    flag_value=str(EVERY),
    callback=_interval,
    metavar="[SECS]",
    help=f"Keep syncing, this often [{EVERY}].",
)
@click.option("--retry", is_flag=True, help="Retry steps that keep failing, or that pr.enabled held back.")
@_shared_flags
def sync(
    client: Client, once: bool, every: float | None, retry: bool, dry_run: bool, **arguments: Any
) -> int:
    """Update the status of issues, and open draft pull requests for finished tasks, and keep them mergeable.

    Example: orchestra github sync --once
    """
    if once and every:
        raise InvalidInput("Give --once or --watch, not both.")
    signals.leave_on()
    with locally(client, dry_run):
        arguments |= {"dryRun": dry_run, "maxChars": WHOLE}
        code = show_notes(client, client.call("github_sync", retry=retry, **arguments))
        news = News(client)
        while every:
            time.sleep(every)
            try:
                news.show(client.call("github_sync", **arguments))
            except OrchestraError as error:
                warn(str(error))
        return code


@command("watch")
@click.option("--once", is_flag=True, help="Ingest, run all the tasks and sync once, and then exit.")
@click.option("-j", "--jobs", type=click.IntRange(1, 256), default=3, help="Workers for each queue [3].")
@click.option(
    "--every", default=str(EVERY), callback=_interval, metavar="SECS", help=f"Ingest this often [{EVERY}]."
)
@_shared_flags
def watch_(client: Client, once: bool, jobs: int, every: float, config: str | None, dry_run: bool) -> int:
    """Keep turning issues into pull requests, for every repository that is set up.

    It fetches, ingests, runs workers and syncs. If another watch is running, this one exits.
    Stopping it saves the running work.

    Example: orchestra github watch --once
    """
    from orchestra.integrations.github.watch import watch
    from orchestra.integrations.tools.core.dispatch import reader
    from orchestra.integrations.tools.tasks.github import context_of, passes_reply

    news = News(client)
    seen: list[SyncResult] = []

    def show(passes: "list[SyncResult]") -> None:
        if once:
            seen.extend(passes)
        if not (once and client.as_json):
            reply = {"ok": True, **passes_reply(passes, dry_run)}
            if dry_run:
                show_notes(client, reply)
            else:
                news.show(reply)

    signals.leave_on()
    with locally(client, dry_run):
        context = context_of(reader(client.services, client.context, None), config, dry_run)
        resume_gc()
        ran = watch(context, show, jobs, None if once else every)
    if once and client.as_json:
        click.echo(json.dumps({"ok": True, "overlapped": not ran, **passes_reply(seen, dry_run)}))
    elif not ran and not once:
        warn("Another `orchestra github watch` is running, so this one leaves.")
    return int(any(one.has_failed for one in seen))


@command()
@_repo_flag
@_shared_flags
def status(client: Client, dry_run: bool, **arguments: Any) -> None:
    """Show the status of each issue, from the database and without contacting GitHub.

    Example: orchestra github status
    """

    def render(repo: Reply) -> str:
        remarks = [] if repo["enabled"] else ["switched off"]
        remarks += (
            [f"rate-limited for {format_duration(repo['pausedMs'] / 1000)}"] if repo["pausedMs"] else []
        )
        rows = [
            (
                text.plain(job["subject"], 30),
                text.state(job["status"]),
                job["taskId"][:8],
                text.plain(job["title"].removeprefix(f"{job['subject']} "), 40),
                text.plain(job["detail"]),
            )
            for job in repo["jobs"]
        ]
        body = text.table(rows, indent="  ") or "  Nothing has been queued yet."
        return "  ".join([text.heading(repo["repo"]), *remarks]) + f"\n{body}"

    with locally(client, dry_run):
        client.show(client.call("github_status", **arguments), lambda r: "\n\n".join(map(render, r["repos"])))


@command()
@click.argument("goal")
@click.option("--repo", metavar="OWNER/NAME", help="The repository [that of the goal's clone].")
@_shared_flags
def pr(client: Client, dry_run: bool, **arguments: Any) -> int:
    """Review a finished goal, push it, and open a draft pull request.

    Example: orchestra github pr export
    """
    with locally(client, dry_run):
        reply = client.call("github_pr", dryRun=dry_run, **arguments)
    show_notes(client, reply)
    actions = {note["action"] for repo in reply["repos"] for note in repo["notes"]}
    return int(not actions & {"pr-opened", "pr-exists", "open"})


def _named(client: Client, repo: str, config: str | None) -> str:
    from orchestra.integrations.github.settings import Config

    cwd, env = Path(client.context.cwd), client.context.env
    return Config.find(client.home, env, cwd, config).listed_for(cwd, env) if repo == _HERE else repo


@click.group(commands=[init, watch_, ingest, sync, status, pr])
def github() -> None:
    """Turn labelled issues and failed CI into draft pull requests.

    Example: orchestra github watch --once
    """


# A dry run makes no database, and does without one that is down.


@contextmanager
def locally(client: Client, dry_run: bool) -> Iterator[None]:
    """Keeps the calls in this process. A dry run that finds no database gets an empty one."""
    client.stay_local()
    if not dry_run or _has_database(client):
        yield
        return
    import tempfile

    from orchestra.core import Orchestra
    from orchestra.integrations.tools.core.call import Services
    from orchestra.store.database import Database

    with tempfile.TemporaryDirectory(prefix="orchestra-dry-run-") as folder:
        scratch = Home(folder, Path(folder, "empty.db"))
        scratch.settings_file = client.home.settings_file
        client.home = scratch
        with closing(Services(Orchestra(Database(scratch.database, "normal"), scratch))) as client.services:
            yield
        del client.services


def _has_database(client: Client) -> bool:
    if "://" not in client.home.database and not Path(client.home.database).exists():
        return False
    try:
        return bool(client.services)
    except StoreUnavailable as error:
        warn(f"{error} The dry run goes on as if nothing had been handled yet.")
        return False


def _lines(reply: Reply) -> Iterator[tuple[str, str, str]]:
    for repo in reply["repos"]:
        for note in repo["notes"]:
            action = note["action"]
            word = f"would {action}" if reply["dryRun"] and action in _WRITES else action
            detail = ": ".join(filter(None, [note.get("reason"), note.get("detail")]))
            subject = f"{repo['repo']} {note.get('subject', '')}"
            yield text.plain(subject), click.style(word, fg=_COLOURS.get(action)), text.plain(detail)


def show_notes(client: Client, reply: Reply) -> int:
    """Print what a pass did, and return the exit code."""
    client.show(reply, lambda r: text.table(_lines(r)) or "Nothing to do.")
    return int(any(repo["failed"] for repo in reply["repos"]))


class News:
    """Prints the passes of a loop. It reports each skip or wait once, and leaves out empty passes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._said: set[tuple[str, str | None, str]] = set()

    def show(self, reply: Reply) -> None:
        for repo in reply["repos"]:
            repo["notes"] = [note for note in repo["notes"] if self._is_news(repo["repo"], note)]
        if any(repo["notes"] for repo in reply["repos"]):
            show_notes(self._client, reply)

    def _is_news(self, repo: str, note: Reply) -> bool:
        if note["action"] not in ("skip", "wait"):
            return True
        skip = (repo, note.get("subject"), note.get("reason") or note["detail"])
        is_new = skip not in self._said and note.get("reason") != "already-queued"
        self._said.add(skip)
        return is_new
