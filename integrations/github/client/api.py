"""The GitHub operations that we use, for one repository."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

from pydantic import ValidationError

from orchestra.integrations.github.client.errors import GitHubError
from orchestra.integrations.github.client.records import (
    CheckRun,
    Comment,
    Event,
    Issue,
    IssueText,
    Pull,
    Record,
    Repository,
    Review,
    Run,
    RunJob,
    Status,
    User,
)
from orchestra.integrations.github.client.transport import Query, Route, Transport, Values

R = TypeVar("R", bound=Record)


class Api:
    """Each ingest or sync makes a new one, so its cached values stay fresh."""

    def __init__(self, transport: Transport, name: str) -> None:
        self._transport = transport
        self._owner, _, repo = name.partition("/")
        self._here = {"owner": self._owner, "repo": repo}
        self._writers: dict[str, bool] = {}
        self._refused: set[Route] = set()

    @cached_property
    def repository(self) -> Repository:
        return _read(Repository, self._transport.get(Route.REPOSITORY, self._here))

    @cached_property
    def me(self) -> User:
        try:
            return _read(User, self._transport.get(Route.USER, {}))
        except GitHubError as error:
            if error.status != 403:
                raise
        # The token of an App, or of Actions, has no user.
        return _read(User, self._transport.ask(Query.VIEWER, {}).get("viewer"))

    def can_write(self, login: str) -> bool:
        """GitHub reports the maintain role as `write`, and triage as `read`."""
        if login not in self._writers:
            try:
                found = self._transport.get(Route.PERMISSION, {**self._here, "username": login})
            except GitHubError as error:
                if error.status != 404:
                    raise
                found = {}
            self._writers[login] = found.get("permission") in ("admin", "maintain", "write")
        return self._writers[login]

    def labelled_issues(self, label: str) -> list[Issue]:
        query = {"labels": label, "state": "open", "sort": "created", "direction": "asc"}
        return list(self._each(Issue, Route.ISSUES, {}, query))

    def issue(self, number: int, repository: str | None = None) -> Issue:
        place = dict(zip(self._here, repository.split("/"), strict=True)) if repository else self._here
        return _read(Issue, self._transport.get(Route.ISSUE, {**place, "issue_number": number}))

    def blockers(self, issue: Issue) -> list[Issue]:
        """Its dependencies, as set in GitHub's own field. An older Enterprise Server has no such route."""
        if issue.blocker_count == 0:
            return []
        found = self._each(Issue, Route.BLOCKED_BY, {"issue_number": issue.number})
        return (
            list(found) if issue.blocker_count else self._unless_refused(Route.BLOCKED_BY, found, 404) or []
        )

    def issue_text(self, number: int) -> IssueText:
        found = self._transport.ask(Query.ISSUE_TEXT, {**self._here, "number": number})
        return _read(IssueText, (found.get("repository") or {}).get("issue"))

    def events(self, number: int) -> list[Event]:
        found = self._each(Event, Route.EVENTS, {"issue_number": number})
        return sorted(found, key=lambda event: (event.created_at, event.id))

    def comments(self, number: int) -> list[Comment]:
        return list(self._each(Comment, Route.COMMENTS, {"issue_number": number}))

    def add_comment(self, number: int, body: str) -> None:
        self._write(Route.ADD_COMMENT, {"issue_number": number}, {"body": body})

    def edit_comment(self, comment: Comment, body: str) -> None:
        self._write(Route.EDIT_COMMENT, {"comment_id": comment.id}, {"body": body})

    def delete_comment(self, comment: Comment) -> None:
        self._delete(Route.DELETE_COMMENT, {"comment_id": comment.id})

    def add_label(self, number: int, label: str) -> None:
        self._write(Route.ADD_LABELS, {"issue_number": number}, {"labels": [label]})

    def remove_label(self, number: int, label: str) -> None:
        self._delete(Route.REMOVE_LABEL, {"issue_number": number, "name": label})

    def open_pulls(self) -> list[Pull]:
        """Leaves out pull requests from forks."""
        return list(filter(self._is_local, self._each(Pull, Route.PULLS, {}, {"state": "open"})))

    def pull_from(self, branch: str) -> Pull | None:
        """Open or closed. GitHub silently ignores a malformed filter, so each result is checked."""
        found = self._each(Pull, Route.PULLS, {}, {"state": "all", "head": f"{self._owner}:{branch}"})
        ours = [pull for pull in found if pull.branch == branch and self._is_local(pull)]
        return min(ours, key=lambda pull: (pull.state != "open", pull.number), default=None)

    def open_pull(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        request = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        return _read(Pull, self._write(Route.OPEN_PULL, {}, request))

    def retarget(self, number: int, base: str) -> None:
        self._write(Route.RETARGET, {"pull_number": number}, {"base": base})

    def reply(self, number: int, thread: int, body: str) -> None:
        self._write(Route.REPLY, {"pull_number": number, "comment_id": thread}, {"body": body})

    def delete_reply(self, comment: Comment) -> None:
        self._delete(Route.DELETE_REPLY, {"comment_id": comment.id})

    def reviews(self, number: int) -> list[Review]:
        return list(self._each(Review, Route.REVIEWS, {"pull_number": number}))

    def review_comments(self, number: int) -> list[Comment]:
        return list(self._each(Comment, Route.REVIEW_COMMENTS, {"pull_number": number}))

    def runs(self, branch: str) -> Iterator[Run]:
        """Newest first. Successful runs are included, because they show that a failure was fixed."""
        return self._each(Run, Route.RUNS, {}, {"branch": branch}, "workflow_runs")

    def jobs(self, run: Run) -> list[RunJob]:
        return list(self._each(RunJob, Route.JOBS, {"run_id": run.id}, under="jobs"))

    def log_tail(self, job_id: int, size: int) -> str:
        return self._transport.log_tail({**self._here, "job_id": job_id}, size)

    # These three give None if the token may not read them.

    def runs_of(self, commit: str) -> list[Run] | None:
        found = self._each(Run, Route.RUNS, {}, {"head_sha": commit}, "workflow_runs")
        return self._unless_refused(Route.RUNS, found)

    def check_runs(self, commit: str) -> list[CheckRun] | None:
        found = self._each(CheckRun, Route.CHECK_RUNS, {"ref": commit}, under="check_runs")
        return self._unless_refused(Route.CHECK_RUNS, found)

    def statuses(self, commit: str) -> list[Status] | None:
        found = self._each(Status, Route.STATUSES, {"ref": commit}, under="statuses")
        return self._unless_refused(Route.STATUSES, found)

    def may_read(self, route: Route) -> bool:
        """For a route that needs only the repository, or a ref of it."""
        try:
            self._transport.get(route, {**self._here, "ref": self.repository.default_branch})
        except GitHubError as error:
            if error.status != 403:
                raise
            return False
        return True

    def _unless_refused(self, route: Route, found: Iterator[R], status: int = 403) -> list[R] | None:
        """A refusal has no ETag and uses quota, so a route is not tried again after one."""
        if route in self._refused:
            return None
        try:
            return list(found)
        except GitHubError as error:
            if error.status != status:
                raise
            self._refused.add(route)
            return None

    def _is_local(self, pull: Pull) -> bool:
        return pull.repository_id == self.repository.id

    def _each(
        self,
        kind: type[R],
        route: Route,
        values: Values,
        query: Values | None = None,
        under: str | None = None,
    ) -> Iterator[R]:
        items = self._transport.each(route, {**self._here, **values}, query or {}, under)
        return (_read(kind, item) for item in items)

    def _write(self, route: Route, values: Values, body: dict[str, Any] | None = None) -> Any:
        return self._transport.write(route, {**self._here, **values}, body)

    def _delete(self, route: Route, values: Values) -> None:
        try:
            self._write(route, values)
        except GitHubError as error:
            if error.status != 404:
                raise


def _read(kind: type[R], found: Any) -> R:
    try:
        return kind.model_validate(found)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, (kind.__name__, *error["loc"])))
        raise GitHubError(f"GitHub's answer is not as expected, at {place}: {error['msg']}.") from None
