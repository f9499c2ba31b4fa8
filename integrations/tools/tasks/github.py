"""GitHub. PyGithub is slow to import, so nothing of it is imported before a call."""

import json
import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from orchestra.errors import Forbidden
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, MaxChars, Reply, tool
from orchestra.org.authority import Right

if TYPE_CHECKING:
    from orchestra.integrations.github.repo_sync import Context
    from orchestra.integrations.github.sync import SyncResult

Repo = Annotated[str | None, Field(description="owner/name; by default all that opted in")]
ConfigFile = Annotated[str | None, Field(description="A github.json, in place of the settings")]


def context_of(call: Call, config: str | None, dry_run: bool = False) -> "Context":
    _require_root(call)
    from orchestra.integrations.github.repo_sync import Context
    from orchestra.integrations.github.settings import Config

    return Context(
        call.database, Config.find(call.home, call.env, call.cwd, config), call.cwd, call.env, dry_run
    )


def _require_root(call: Call) -> None:
    """These act with a person's GitHub token, which no scope can narrow."""
    if not (call.caller.is_person or call.caller.subject.startswith("bridge:")):
        raise Forbidden(f"{call.tool} is for the root caller, not for a pane, a task or a minted token.")


def passes_reply(passes: Sequence["SyncResult"], dry_run: bool, max_chars: float = math.inf) -> Reply:
    """If the notes do not all fit, skips are left out first and errors last."""
    notes = [
        [{name: value for name, value in vars(note).items() if value} for note in one.notes] for one in passes
    ]
    room = max_chars - sum(len(one.repo) + 100 for one in passes)
    kept = set()
    for note in sorted(chain(*notes), key=lambda note: (note["action"] != "error", note["action"] == "skip")):
        if (room := room - len(json.dumps(note)) - 2) >= 0:
            kept.add(id(note))
    repos = []
    for one, whole in zip(passes, notes, strict=True):
        shown = [note for note in whole if id(note) in kept]
        more = {"omitted": len(whole) - len(shown), "hint": "Raise maxChars."} if shown != whole else {}
        repos.append({"repo": one.repo, "failed": one.has_failed, "notes": shown, **more})
    return {"dryRun": dry_run, "repos": repos}


@tool("github", Right.SPAWN)
def github_ingest(
    call: Call,
    repo: Repo = None,
    sources: list[Literal["issues", "ci"]] | None = None,
    label: str | None = None,
    config: ConfigFile = None,
    dry_run: bool = False,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Queue tasks for labelled issues, failed CI and reviews of our PRs. Safe to repeat."""
    context = context_of(call, config, dry_run)
    from orchestra.integrations.github import sync

    return passes_reply(sync.ingest(context, repo, sources or (), label), dry_run, max_chars)


@tool("github", Right.SPAWN)
def github_sync(
    call: Call,
    repo: Repo = None,
    retry: Annotated[bool, Field(description="Try now what keeps failing")] = False,
    config: ConfigFile = None,
    dry_run: bool = False,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Update issues' status, and review, push and open draft PRs for finished tasks. A review takes
    minutes. Safe to repeat."""
    context = context_of(call, config, dry_run)
    from orchestra.integrations.github import sync

    return passes_reply(sync.sync(context, repo, retry), dry_run, max_chars)


@tool(None, Right.SPAWN)
def github_pr(
    call: Call, goal: str, repo: Repo = None, config: ConfigFile = None, dry_run: bool = False
) -> Reply:
    """Open a draft PR for a finished goal."""
    context = context_of(call, config, dry_run)
    from orchestra.integrations.github.publish import goals

    return passes_reply(goals.open_pull(context, goal, repo), dry_run)


@tool(None, Right.READ)
def github_status(call: Call, repo: Repo = None, config: ConfigFile = None) -> Reply:
    """Where each issue stands. It asks GitHub nothing."""
    call.caller.require_unscoped("GitHub's status")
    from orchestra.integrations.github import status
    from orchestra.integrations.github.client import quota
    from orchestra.integrations.github.settings import Config

    found = Config.find(call.home, call.env, call.cwd, config)
    listed = found.read().repos
    repos = []
    for name in [found.listed(repo)] if repo else listed:
        jobs = [
            {
                "subject": one.subject,
                "title": one.title,
                "taskId": one.task_id,
                "status": one.status,
                "detail": one.detail,
            }
            for one in call.database.read(status.job_statuses, name, listed[name])
        ]
        paused_ms = round(call.database.read(quota.seconds_paused, listed[name].api_url) * 1000)
        repos.append(
            {"repo": name, "enabled": bool(found.if_enabled(name)), "pausedMs": paused_ms, "jobs": jobs}
        )
    return {"repos": repos}


@tool(None, Right.SPAWN)
def github_init(
    call: Call,
    repo: Repo = None,
    remote: str = "origin",
    api_url: str | None = None,
    base: str | None = None,
    label: str | None = None,
    agent: str | None = None,
    check: str | None = None,
    config: ConfigFile = None,
    dry_run: bool = False,
) -> Reply:
    """Opt in the repository that the caller is in."""
    call.caller.require_person("Opting in to GitHub")
    from orchestra.config.github import Repo as Settings
    from orchestra.integrations.github import permissions
    from orchestra.integrations.github.opt_in import Choices, opt_in

    choices = Choices(repo, remote, api_url, base, label, agent, check)
    done = opt_in(call.home, call.cwd, call.env, config, choices, dry_run)
    warnings = [] if done.has_agent else ["No agent is named, so the first on PATH runs. Set `agent` there."]
    if not done.entry.get("sandbox"):
        warnings.append("Its tasks have no sandbox, since none works here. `orchestra doctor` says why.")
    warning = {"warning": " ".join(warnings)} if warnings else {}
    token = permissions.examine(call.database, call.env, done.repo, Settings.model_validate(done.entry))
    return {
        "dryRun": dry_run,
        "repo": done.repo,
        "file": str(done.path),
        "settings": done.entry,
        "tokenProblems": [f"{one.detail} {one.fix}" for one in token if one.fix],
        **warning,
    }
