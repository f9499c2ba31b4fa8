"""What the token may not do, for `github init` and `doctor`. It only reads, so it cannot try a write."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from orchestra.config.github import Repo
from orchestra.core import Orchestra
from orchestra.errors import OrchestraError
from orchestra.integrations.github import settings
from orchestra.integrations.github.client.token import find_token
from orchestra.store.database import Database
from orchestra.workers.onboarding.doctor import Check, Finding, Place

_NAME = "github"
_NO_CHECKS = (
    "Fine-grained tokens cannot be given it. Follow-ups go on with what the token may read. "
    "To see other apps' checks too, use a classic token with the scope `repo`."
)


def examine(database: Database, env: Mapping[str, str], name: str, repo: Repo) -> list[Finding]:
    try:
        missing = list(_missing(database, find_token(env, repo.api_url), env, name, repo))
    except OrchestraError as error:
        detail = f"The token's permissions on {name} were not checked. {error}"
        return [Finding(_NAME, "warning", detail, "Then run `orchestra doctor`.")]
    return missing or [Finding(_NAME, "ok", f"The token can read all that it needs of {name}")]


def _missing(
    database: Database, token: str, env: Mapping[str, str], name: str, repo: Repo
) -> Iterator[Finding]:
    # PyGithub is slow to import, and most who run `doctor` have no use for it.
    from orchestra.integrations.github.client.api import Api
    from orchestra.integrations.github.client.transport import Route, Transport

    follows_up = repo.pr.enabled and repo.follow_up.enabled
    # Each with whether the settings use it, and whether they cannot do without.
    permissions = [
        ("Issues: read and write", Route.ISSUES, True, True),
        ("Pull requests: read and write", Route.PULLS, repo.pr.enabled, True),
        ("Actions: read", Route.RUNS, repo.ci.enabled or follows_up, repo.ci.enabled),
        ("Commit statuses: read", Route.STATUSES, follows_up, False),
        ("Checks: read", Route.CHECK_RUNS, follows_up, False),
    ]
    with closing(Transport(repo.api_url, token, database, read_only=True, env=env)) as transport:
        api = Api(transport, name)
        if api.repository.may_push is False and api.me.type == "User":
            detail = f"The token's account has no write access to {name}."
            yield Finding(_NAME, "warning", detail, "Give it that, or it cannot set labels.")
        for permission, route, is_used, is_needed in permissions:
            if is_used and not api.may_read(route):
                detail = f'The token lacks the permission "{permission}" on {name}.'
                fix = _NO_CHECKS if route == Route.CHECK_RUNS else "Add it in the token's settings on GitHub."
                yield Finding(_NAME, "failed" if is_needed else "warning", detail, fix)


def _of_every_repository(place: Place) -> Iterator[Finding]:
    if path := settings.locate(place.home, place.env, place.cwd, None):
        config = settings.Config(place.home, path)
        with Orchestra.open(place.home.database) as orchestra:
            for name in config.read().repos:
                if repo := config.if_enabled(name):
                    yield from examine(orchestra.database, place.env, name, repo)


CHECK = Check(_NAME, _of_every_repository, "Fix the GitHub settings.", needs=("settings", "database"))
