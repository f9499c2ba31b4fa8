"""Sends requests to GitHub. This is the only module that uses PyGithub.

Each request is sent once, redirects are not followed, and a rate limit raises instead of sleeping.
The proxy and certificates come from the caller's environment, because `requests` would use the server's.
"""

import contextlib
import hashlib
import ipaddress
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import requests
from github import Auth, Github
from github.Requester import HTTPRequestsConnectionClass, HTTPSRequestsConnectionClass, Requester

from orchestra import limits
from orchestra.clock import format_duration
from orchestra.config.github import is_loopback
from orchestra.errors import Forbidden
from orchestra.integrations.github.client import quota
from orchestra.integrations.github.client.errors import GitHubError, Gone, RateLimited
from orchestra.integrations.github.client.quota import Page
from orchestra.store.database import Database

_REPO = "/repos/{owner}/{repo}"


class Route(Enum):
    """Every REST request that we may make. None of them can merge, enable auto-merge or approve."""

    USER = "GET /user"
    REPOSITORY = f"GET {_REPO}"
    PERMISSION = f"GET {_REPO}/collaborators/{{username}}/permission"
    ISSUES = f"GET {_REPO}/issues"
    ISSUE = f"GET {_REPO}/issues/{{issue_number}}"
    EVENTS = f"GET {_REPO}/issues/{{issue_number}}/events"
    BLOCKED_BY = f"GET {_REPO}/issues/{{issue_number}}/dependencies/blocked_by"
    COMMENTS = f"GET {_REPO}/issues/{{issue_number}}/comments"
    ADD_COMMENT = f"POST {_REPO}/issues/{{issue_number}}/comments"
    EDIT_COMMENT = f"PATCH {_REPO}/issues/comments/{{comment_id}}"
    DELETE_COMMENT = f"DELETE {_REPO}/issues/comments/{{comment_id}}"
    ADD_LABELS = f"POST {_REPO}/issues/{{issue_number}}/labels"
    REMOVE_LABEL = f"DELETE {_REPO}/issues/{{issue_number}}/labels/{{name}}"
    PULLS = f"GET {_REPO}/pulls"
    OPEN_PULL = f"POST {_REPO}/pulls"
    RETARGET = f"PATCH {_REPO}/pulls/{{pull_number}}"
    REVIEWS = f"GET {_REPO}/pulls/{{pull_number}}/reviews"
    REVIEW_COMMENTS = f"GET {_REPO}/pulls/{{pull_number}}/comments"
    REPLY = f"POST {_REPO}/pulls/{{pull_number}}/comments/{{comment_id}}/replies"
    DELETE_REPLY = f"DELETE {_REPO}/pulls/comments/{{comment_id}}"
    RUNS = f"GET {_REPO}/actions/runs"
    JOBS = f"GET {_REPO}/actions/runs/{{run_id}}/jobs"
    JOB_LOG = f"GET {_REPO}/actions/jobs/{{job_id}}/logs"
    CHECK_RUNS = f"GET {_REPO}/commits/{{ref}}/check-runs"
    STATUSES = f"GET {_REPO}/commits/{{ref}}/status"

    @property
    def verb(self) -> str:
        return self.value.split()[0]

    @property
    def path(self) -> str:
        return self.value.split()[1]


class Query(Enum):
    """GraphQL can do anything through one route, so its documents are listed too."""

    VIEWER = "query { viewer { login id: databaseId } }"
    # In one query, so that the body cannot change between reading it and reading who edited it.
    ISSUE_TEXT = """query($owner: String!, $repo: String!, $number: Int!) {
        repository(owner: $owner, name: $repo) { issue(number: $number) {
            body lastEditedAt
            userContentEdits(first: 100) { totalCount nodes { editedAt editor { login type: __typename } } }
        } }
    }"""


API_VERSION = "2022-11-28"
TIMEOUT = 30
PER_PAGE = 100
MOST_PAGES = 100
LONGEST_LOG = 64 << 20
_CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")

Values = Mapping[str, str | int]


class _Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


class Transport:
    """For one thread. With `read_only` it stores nothing in the database."""

    def __init__(
        self,
        api_url: str,
        token: str,
        database: Database,
        read_only: bool = False,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        self._env = env
        self._url, self._token, self._database, self._read_only = api_url, token, database, read_only
        is_local, parts = is_loopback(api_url), urlsplit(api_url)
        self._requester = Github(
            base_url=api_url,
            auth=Auth.Token(token),
            user_agent="orchestra",
            api_version=API_VERSION,
            retry=None,
            lazy=True,
            # The pace that GitHub's secondary limits ask for.
            seconds_between_requests=0 if is_local else 0.1,
            seconds_between_writes=0 if is_local else 1,
        ).requester
        kind = HTTPSRequestsConnectionClass if parts.scheme == "https" else HTTPRequestsConnectionClass
        host = re.sub(r":\d*$", "", parts.netloc)
        self._connection = kind(host, parts.port, timeout=TIMEOUT, retry=0, verify=certificates(env))
        self._connection.session.hooks["response"].append(_refuse_redirects)
        choose_proxy(self._connection.session, api_url, env)
        # Runs just before each write, and raises to stop it. Only a sync that holds the lease replaces it.
        self.before_write: Callable[[], None] = _refuse_write

    def close(self) -> None:
        self._connection.close()

    def get(self, route: Route, values: Values) -> Any:
        return _parse(self._page(route, values, {}).body)

    def each(self, route: Route, values: Values, query: Values, under: str | None = None) -> Iterator[Any]:
        """Every item of a listing, once, though pages may shift meanwhile. Pages are read as needed."""
        seen, cursor = set(), dict[str, str]()
        for number in range(1, MOST_PAGES + 1):
            page = self._page(route, values, {**query, "per_page": PER_PAGE, **cursor})
            found = _parse(page.body)
            items = found.get(under) if under and isinstance(found, dict) else found
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise GitHubError(f"GitHub's answer to {route.value} is not a list. Check apiUrl.")
            for item in items:
                if item.get("id") is None or item["id"] not in seen:
                    seen.add(item.get("id"))
                    yield item
            # Only its query is used: the link's own path is not on our list.
            if link := re.search(r'<([^>]*)>;\s*rel="next"', page.link):
                cursor = dict(parse_qsl(urlsplit(link[1]).query))
            elif len(items) == PER_PAGE:
                # A full page keeps its ETag when another appears behind it.
                cursor = {"page": str(number + 1)}
            else:
                return
        raise GitHubError(f"{route.value} lists over {MOST_PAGES * PER_PAGE:,} items, so it was cut short.")

    def write(self, route: Route, values: Values, body: Mapping[str, Any] | None = None) -> Any:
        self.before_write()
        return _parse(self._send(Route(route).verb, _path(route, values), body).text or "null")

    def ask(self, query: Query, variables: Values) -> Any:
        url = re.sub(r"/v3$", "", self._url) + "/graphql"
        answer = self._send("POST", url, {"query": Query(query).value, "variables": variables})
        found = _parse(answer.text)
        if not isinstance(found, dict) or found.get("errors") or not found.get("data"):
            if "RATE_LIMIT" in answer.text:
                raise _paused(self._pause(answer))
            raise GitHubError(f"GitHub refused a GraphQL query: {_error_message(answer.text)}")
        return found["data"]

    def log_tail(self, values: Values, size: int) -> str:
        """The end of a job's log. It lies on another host, which must not see our token."""
        link = self._send("GET", _path(Route.JOB_LOG, values), also=302).headers.get("location", "")
        if not (is_loopback(link) if is_loopback(self._url) else link.startswith("https://")):
            raise GitHubError("The log's link was not followed, because its scheme or host is not allowed.")
        tail, length, deadline = b"", 0, time.monotonic() + 2 * TIMEOUT
        try:
            with requests.Session() as session:
                session.auth = Requester.noopAuth  # Or it would look in .netrc.
                choose_proxy(session, link, self._env)
                verify = certificates(self._env)
                with session.get(
                    link, stream=True, timeout=TIMEOUT, allow_redirects=False, verify=verify
                ) as reply:
                    if reply.status_code != 200:
                        raise GitHubError(f"The log's host answered {reply.status_code}.")
                    for chunk in reply.iter_content(1 << 16):
                        tail, length = (tail + chunk)[-size:], length + len(chunk)
                        if length > LONGEST_LOG or time.monotonic() > deadline:
                            raise GitHubError("The log is too long to read.")
        except requests.RequestException as error:
            # The error's text would reveal the signed link.
            raise GitHubError(f"Cannot fetch the log: {type(error).__name__}.") from None
        return self._redacted(tail.decode(errors="replace"))

    def _page(self, route: Route, values: Values, query: Values) -> Page:
        path = _path(route, values) + (f"?{urlencode(query)}" if query else "")
        key = hashlib.sha256(f"{self._token} {self._url}{path}".encode()).hexdigest()
        kept = self._database.read(quota.cached_page, key)
        answer = self._send("GET", path, etag=kept.etag if kept else None, also=304 if kept else None)
        if kept and answer.status == 304:
            return kept
        page = Page(answer.headers.get("etag", ""), answer.headers.get("link", ""), answer.text)
        if page.etag and not self._read_only:
            self._database.write(quota.cache_page, key, page)
        return page

    def _send(
        self, verb: str, path: str, body: Any = None, etag: str | None = None, also: int | None = None
    ) -> _Answer:
        if seconds := self._database.read(quota.seconds_paused, self._url):
            raise _paused(seconds)
        headers = {"Accept": "application/vnd.github+json", **({"If-None-Match": etag} if etag else {})}
        request = f"{verb} {path.partition('?')[0]}"
        try:
            status, said, text = self._requester.requestJson(
                verb, path, None, headers, body, self._connection
            )
        except requests.RequestException as error:
            raise GitHubError(
                f"No answer from {self._url} to {request} ({type(error).__name__}). "
                "Check the network, apiUrl, and any proxy and its certificate."
            ) from None
        answer = _Answer(status, said, limits.storable(self._redacted(text)))
        is_spent = said.get("x-ratelimit-remaining") == "0"
        if status == 429 or (status == 403 and (is_spent or "retry-after" in said or "rate limit" in text)):
            raise _paused(self._pause(answer))
        if is_spent:
            self._pause(answer)
        if status in (200, 201, 204, also):
            return answer
        advice = _ADVICE.get(status, "")
        if status == 403 and (needed := said.get("x-accepted-github-permissions")):
            advice = f" Give the token this permission: {needed}."
        problem = f"GitHub answered {status} to {request}: {_error_message(answer.text)}{advice}"
        raise (Gone if status == 410 else GitHubError)(problem, status)

    def _pause(self, answer: _Answer) -> float:
        length_ms = self._database.read(quota.pause_for, self._url, answer.headers)
        if not self._read_only:
            self._database.write(quota.pause, self._url, length_ms)
        return length_ms / 1000

    def _redacted(self, text: str) -> str:
        # Real tokens are longer. A short test token could match ordinary text.
        return text.replace(self._token, "***") if len(self._token) >= 20 else text


_ADVICE = {
    401: " Check the token.",
    403: " Check the token's permissions.",
    404: " Check the name, and that the token can see it.",
    307: " If the repository was renamed, give its new name in the settings.",
}


def _refuse_write() -> None:
    raise Forbidden("Only a sync that holds the repository's lease writes to GitHub.")


def _refuse_redirects(response: requests.Response, **_: object) -> None:
    """PyGithub would follow a 301 into another repository, even with a write, and retry a 202 for ever."""
    if response.status_code in (202, 301):
        response.close()
        if response.status_code == 202:
            raise GitHubError("GitHub is not ready to answer yet (202).", 202)
        raise Gone(
            f"{urlsplit(response.url).path} has moved (301). "
            "If the repository was renamed, give its new name in the settings.",
            301,
        )


def _paused(seconds: float) -> RateLimited:
    return RateLimited(f"GitHub's rate limit was reached. Calls resume in {format_duration(seconds)}.")


def _path(route: Route, values: Values) -> str:
    return Route(route).path.format_map({name: quote(str(value), safe="") for name, value in values.items()})


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise GitHubError("GitHub's answer is not JSON. Check apiUrl.") from None


def _error_message(text: str) -> str:
    """Refusals with the same status differ only in their `message` and their `errors`."""
    try:
        found = json.loads(text)
        errors = (
            one.get("message", one) if isinstance(one, dict) else one for one in found.get("errors", ())
        )
        return "; ".join(map(str, filter(None, [found.get("message"), *errors])))[:500].rstrip(".") + "."
    except (ValueError, AttributeError, TypeError):
        return "it gave no reason."


def certificates(env: Mapping[str, str]) -> str | bool:
    """What `requests` takes as `verify`. It refuses a missing path, so we skip those as OpenSSL does."""
    paths = (one.get(name, "") for one in (env, os.environ) for name in _CERTIFICATES)
    return next(filter(os.path.exists, paths), True)


def choose_proxy(session: requests.Session, url: str, env: Mapping[str, str]) -> None:
    """Some MCP clients strip the environment, so a caller that names no proxy gets this process's."""
    proxy, exempt = _either_case(env, "https_proxy") or _either_case(env, "all_proxy"), _is_exempt(url, env)
    session.trust_env = not (proxy or exempt)
    if proxy and not exempt:
        session.proxies = {"https": proxy}


def _either_case(env: Mapping[str, str], name: str) -> str:
    return env.get(name) or env.get(name.upper(), "")


def _is_exempt(url: str, env: Mapping[str, str]) -> bool:
    if is_loopback(url):  # A proxy would see the token in plain HTTP.
        return True
    parts = urlsplit(url)
    host = parts.hostname or ""
    for entry in _either_case(env, "no_proxy").lower().replace(",", " ").split():
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or f".{host}".endswith(suffix) or f".{host}:{parts.port or 443}".endswith(suffix):
            return True
        with contextlib.suppress(ValueError):  # The host or the entry is not an IP address.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
