"""Which repositories opted in: from a file that was named, from our settings, or from hyperpanes' file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from orchestra import config, files
from orchestra.config.github import GitHub, Repo
from orchestra.errors import InvalidInput, did_you_mean
from orchestra.home import Home, checkout_around
from orchestra.integrations.github.clone import Clone
from orchestra.validation import describe
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.registry import agent_named

VARIABLES = ("ORCHESTRA_GITHUB_CONFIG", "HP_GITHUB_CONFIG")


@dataclass(frozen=True)
class Config:
    """Where the settings are. Each method reads them again, so that an edit takes effect at once."""

    home: Home
    path: Path

    @classmethod
    def find(cls, home: Home, env: Mapping[str, str], cwd: Path, named: str | None = None) -> Self:
        if path := locate(home, env, cwd, named):
            return cls(home, path)
        raise InvalidInput(
            f"No repository has opted in to GitHub: {home.settings_file} lists none, and there is no "
            f"{_old_file(env)}. Run `orchestra github init` in a clone."
        )

    def read(self) -> GitHub:
        ours = config.load(self.home).github
        if self.path == self.home.settings_file:
            return ours
        theirs = validate(files.parse(files.read_text(self.path), str(self.path)), str(self.path))
        return theirs if ours.enabled else theirs.model_copy(update={"enabled": False})

    def listed(self, name: str) -> str:
        """A repository's name as the settings spell it."""
        names = self.read().repos
        for listed in names:
            if listed.casefold() == name.casefold():
                return listed
        hint = did_you_mean(name, names) or " Add it there, or run `orchestra github init` in a clone of it."
        raise InvalidInput(f"The repository {name!r} is not listed in {self.path}.{hint}")

    def listed_for(self, directory: Path, env: Mapping[str, str]) -> str:
        """The repository that a directory is the checkout of, or else the one that its origin names."""
        for name, repo in self.read().repos.items():
            # The settings may name one project's folder inside the clone.
            checkout = (named := self.checkout(repo)) and (
                checkout_around(named.resolve()) or named.resolve()
            )
            if checkout and directory.resolve().is_relative_to(checkout):
                return name
        return self.listed(Clone.at(directory, "origin", env).remote_host_and_path()[1])

    def if_enabled(self, name: str) -> Repo | None:
        found = self.read()
        repo = found.repos.get(name)
        return repo if found.enabled and repo and repo.enabled else None

    def require_agent(
        self, repo: str, agent: str | None, model: str | None = None, is_limited: bool = False
    ) -> None:
        """`is_limited` if it works under a budget in dollars."""
        settings = config.load(self.home)
        try:
            found = agent_named(agent, settings) if agent else None
            if found and is_limited:
                Billing.of(found, settings, model, os.environ).require_price()
        except InvalidInput as error:
            raise InvalidInput(f"{self.path}: {repo}: {error}") from error

    def checkout(self, repo: Repo) -> Path | None:
        return self.path.parent / os.path.expanduser(repo.pr.checkout) if repo.pr.checkout else None


def locate(home: Home, env: Mapping[str, str], cwd: Path, named: str | None) -> Path | None:
    if named := named or next(filter(None, map(env.get, VARIABLES)), None):
        return cwd / os.path.expanduser(named)
    if config.load(home).github.repos:
        return home.settings_file
    return _old_file(env) if _old_file(env).exists() else None


def _old_file(env: Mapping[str, str]) -> Path:
    folder = env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or Path.home(), ".config")
    return Path(folder, "hyperpanes-mcp", "github.json")


def validate(table: Mapping[str, Any], source: str) -> GitHub:
    try:
        return GitHub.model_validate(table)
    except ValidationError as invalid:
        # A misspelt key also leaves the right one missing. The misspelling is the cause.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = error["loc"]
    kind: Any = Repo if len(path) > 2 else GitHub
    if len(path) > 3:
        kind = Repo.model_fields[str(path[2])].annotation
    raise InvalidInput(f"{source}: {describe(error, path, getattr(kind, 'model_fields', ()))}")
