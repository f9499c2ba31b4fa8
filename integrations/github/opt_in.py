"""`github init`: adds a repository to the settings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from pydantic.alias_generators import to_camel

from orchestra import config, files
from orchestra.config.github import PUBLIC_API, is_repository_name
from orchestra.errors import Conflict, InvalidInput
from orchestra.home import Home, write_private
from orchestra.integrations.github import settings
from orchestra.integrations.github.clone import Clone
from orchestra.plan.project import find_defaults
from orchestra.workers.agents.registry import agent_named
from orchestra.workers.process import bwrap

MAX_OPEN_PRS = 10
DAILY_BUDGET_USD = 20


@dataclass(frozen=True)
class Choices:
    """Whatever is None is worked out from the clone, or left to its default."""

    repo: str | None = None
    remote: str = "origin"
    api_url: str | None = None
    base: str | None = None
    label: str | None = None
    agent: str | None = None
    check: str | None = None


@dataclass(frozen=True)
class OptedIn:
    repo: str
    path: Path
    entry: dict[str, Any]
    has_agent: bool


def opt_in(
    home: Home, cwd: Path, env: Mapping[str, str], named: str | None, choices: Choices, dry_run: bool
) -> OptedIn:
    """Write to the GitHub settings file in use, or else to config.toml. It makes no request to GitHub."""
    checkout = Clone.at(cwd, choices.remote, env)
    host, path = checkout.remote_host_and_path()
    name = choices.repo or path
    if not is_repository_name(name) or not (host or choices.repo):
        raise InvalidInput(f"Cannot tell the repository from the remote {choices.remote!r}. Give owner/name.")
    if not choices.api_url and host not in ("", "github.com"):
        # The token would go there, and an ssh alias looks just like a host.
        raise InvalidInput(
            f"The remote is on {host}. Give --api-url: https://{host}/api/v3 for Enterprise Server, "
            f"or {PUBLIC_API}."
        )
    if choices.agent:
        agent_named(choices.agent, config.load(home))
    project = find_defaults(cwd, checkout.root)
    entry = _entry(name, project.directory, replace(choices, base=choices.base or _default_branch(checkout)))
    target = settings.locate(home, env, cwd, named) or home.settings_file
    text = _with_entry(target, target == home.settings_file, name, entry)
    if not dry_run:
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        write_private(target.resolve(), text)
    agent = choices.agent or project.spec().agent or config.load(home).agent
    return OptedIn(name, target, entry, agent is not None)


def _default_branch(checkout: Clone) -> str | None:
    remote = f"refs/remotes/{checkout.remote}/"
    head = checkout.git.line("symbolic-ref", "--quiet", f"{remote}HEAD", ok=(0, 1))
    return head.removeprefix(remote) or checkout.current_branch()


def _entry(name: str, directory: Path, choices: Choices) -> dict[str, Any]:
    chosen = {key: getattr(choices, key) for key in ("api_url", "base", "label", "agent", "check")}
    return {
        "queue": f"github-{name.replace('/', '-')}",
        **{key: value for key, value in chosen.items() if value is not None},
        **({} if bwrap.problem() else {"sandbox": True}),
        "max_open_prs": MAX_OPEN_PRS,
        "daily_budget_usd": DAILY_BUDGET_USD,
        "pr": {"enabled": True, "checkout": str(directory), "remote": choices.remote},
        "follow_up": {"enabled": True},
    }


def _with_entry(path: Path, is_our_settings: bool, name: str, entry: dict[str, Any]) -> str:
    text = files.read_text(path) if path.exists() else ""
    table = files.parse(text, str(path)) if text.strip() else {}
    listed = settings.validate(table.get("github", {}) if is_our_settings else table, str(path)).repos
    if name.casefold() in map(str.casefold, listed):
        raise Conflict(f"{name} is in {path} already. Edit it there.")
    settings.validate({"repos": {name: entry}}, "Cannot opt in")
    if text.lstrip().startswith("{") or path.suffix == ".json":
        table.setdefault("repos", {})[name] = {to_camel(key): value for key, value in entry.items()}
        return json.dumps(table, indent=2, ensure_ascii=False) + "\n"
    section: Any = (document := tomlkit.parse(text))
    for key in ("github", "repos") if is_our_settings else ("repos",):
        section = section.setdefault(key, tomlkit.table(is_super_table=True))
    section[name] = entry
    return tomlkit.dumps(document)
