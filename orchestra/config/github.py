"""Settings for GitHub. They are also the keys of a `github.json`, where they are written in camelCase."""

import ipaddress
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from orchestra import limits
from orchestra.config.sections import Section
from orchestra.errors import InvalidInput

PUBLIC_API = "https://api.github.com"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_repository_name(name: str) -> bool:
    return re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", name, re.ASCII) is not None


def _api_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("it must hold no password or query. Put the token in GITHUB_TOKEN.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be a URL, such as https://github.example.com/api/v3.")
    if parts.scheme == "http" and not is_loopback(url):
        raise ValueError("plain HTTP would expose the token, so it is for loopback only. Use https.")
    return url.rstrip("/")


def check_label(label: str) -> str:
    if "," in label or not 0 < len(label) <= 50:
        raise InvalidInput("A label has 1 to 50 characters, and no comma: GitHub would read it as two.")
    return label


def _prefix(prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,29}", prefix, re.ASCII):
        raise ValueError("it goes into branches and labels, so use up to 30 letters, digits, - and _.")
    return prefix


Name = Annotated[str, AfterValidator(lambda name: limits.check_name("It", name))]


class _EitherCase(Section):
    @model_validator(mode="before")
    @classmethod
    def _read_camel_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = {to_camel(name): name for name in cls.model_fields if name not in given}
        return {names.get(key, key): value for key, value in given.items()}


class SyncBack(_EitherCase):
    comments: bool = Field(default=True, description="Keep one status comment on each issue.")
    labels: bool = Field(default=True, description="Keep one status label on each issue.")


class Ci(_EitherCase):
    enabled: bool = Field(default=False, description="Turn failed workflow runs into tasks.")
    branches: tuple[Name, ...] = Field(default=("main",), description="The branches to watch.")
    workflows: tuple[str, ...] = Field(default=(), description="By name or file. None listed means all.")
    max_age_hours: float = Field(default=72, gt=0, description="Older runs are left alone.")
    logs: bool = Field(default=False, description="Give the agent the end of each failed job's log.")


class Pr(_EitherCase):
    enabled: bool = Field(default=False, description="Push finished tasks, and open pull requests.")
    draft: bool = Field(default=True, description="Open them as drafts.")
    review: bool = Field(default=True, description="Have the judge read the diff before the push.")
    update: bool = Field(
        default=True, description="Merge its base into a pull request that conflicts with it."
    )
    checkout: str | None = Field(default=None, description="The clone that tasks run from.")
    remote: Name = Field(default="origin", description="Its remote for this repository.")
    judge: Name | None = Field(default=None, description="The agent that reviews. By default the tasks'.")
    judge_model: Name | None = Field(default=None, description="Its model.")

    @model_validator(mode="after")
    def _has_a_checkout(self) -> Self:
        if self.enabled and not self.checkout:
            raise ValueError("'checkout' is needed when it is enabled. Give the path of a clone.")
        return self


class FollowUp(_EitherCase):
    enabled: bool = Field(default=False, description="Act on reviews and failed CI on our pull requests.")
    max: int = Field(
        default=3, ge=1, description="The most follow-ups for a pull request, and the most updates."
    )
    max_answers: int = Field(
        default=10, ge=0, description="So many that only answer do not count as follow-ups."
    )


class Repo(_EitherCase):
    enabled: bool = True
    queue: Name = Field(description="Where its tasks go.")
    base: Name = Field(default="main", description="The branch that issues are worked from.")
    label: Annotated[str, AfterValidator(check_label)] = Field(
        default="agent-ready", description="Starts a task."
    )
    limit: int = Field(default=20, ge=1, description="The most new tasks from one source in one pass.")
    trusted_actors: tuple[str, ...] = Field(default=(), description="If any are listed, only they count.")
    api_url: Annotated[str, AfterValidator(_api_url)] = PUBLIC_API
    prefix: Annotated[str, AfterValidator(_prefix)] = Field(default="hp", description="Of labels, branches.")
    agent: Name | None = Field(default=None, description="By default, that of its orchestra.toml.")
    check: str | None = Field(default=None, description="By default, that of its orchestra.toml.")
    sandbox: bool = Field(default=False, description="Its tasks run in one, or not at all.")
    max_open_prs: int | None = Field(default=None, ge=1, description="New work waits while so many are open.")
    daily_budget_usd: float | None = Field(default=None, gt=0, le=10**9, description="For its queue.")
    sync_back: SyncBack = SyncBack()
    ci: Ci = Ci()
    pr: Pr = Pr()
    follow_up: FollowUp = FollowUp()


class GitHub(_EitherCase):
    enabled: bool = Field(default=True, description="False stops all reads and writes, also in mid-pass.")
    repos: dict[str, Repo] = Field(default={}, description="The repositories that opted in, as owner/name.")

    @field_validator("repos")
    @classmethod
    def _named_once(cls, repos: dict[str, Repo]) -> dict[str, Repo]:
        folded = [name.casefold() for name in repos]
        for name in repos:
            if not is_repository_name(name):
                raise ValueError(f"{name!r} is not a repository. Write owner/name.")
            if folded.count(name.casefold()) > 1:
                raise ValueError(f"{name!r} is listed twice, in different case. Remove one.")
        return repos
