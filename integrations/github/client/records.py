"""Models of GitHub's replies. Unknown fields are ignored, and a nullable field may also be absent."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

from orchestra import limits

# The results of a run, job, check or status that need a fix. Others, such as `cancelled`, are ignored.
FAILURES = ("failure", "timed_out", "error")

Text = Annotated[str, BeforeValidator(lambda text: limits.storable(str(text or "")))]
LabelName = Annotated[Text, BeforeValidator(lambda one: one.get("name") if isinstance(one, dict) else one)]


def _at(*path: str, default: Any = None) -> Any:
    return Field(default=default, validation_alias=AliasPath(*path))


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class User(Record):
    login: Text
    id: int | None = None
    type: Text = "User"


class Repository(Record):
    id: int
    full_name: Text
    clone_url: Text = ""
    ssh_url: Text = ""
    default_branch: Text = ""
    # Of the account. A fine-grained token may be allowed less.
    may_push: bool | None = _at("permissions", "push")


class Issue(Record):
    number: int
    title: Text
    state: Text
    html_url: Text
    body: Text = ""
    state_reason: Text = ""
    labels: tuple[LabelName, ...] = ()
    pull_request: dict[str, Any] | None = None
    blocker_count: int | None = _at("issue_dependencies_summary", "total_blocked_by")

    @property
    def repository(self) -> str:
        return "/".join(self.html_url.split("/")[-4:-2])

    def has(self, label: str) -> bool:
        return label.casefold() in map(str.casefold, self.labels)


class Event(Record):
    id: int
    event: Text
    created_at: datetime
    actor: User | None = None
    label: LabelName = ""


class Edit(Record):
    edited_at: datetime = Field(alias="editedAt")
    editor: User | None = None


class IssueText(Record):
    body: Text = ""
    last_edited_at: datetime | None = Field(default=None, alias="lastEditedAt")
    edits: tuple[Edit | None, ...] = _at("userContentEdits", "nodes", default=())
    edit_count: int = _at("userContentEdits", "totalCount", default=0)


class Comment(Record):
    """On an issue or a pull request, or on a line of a review."""

    id: int
    body: Text = ""
    user: User | None = None
    path: Text = ""
    line: int | None = None
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None

    @property
    def thread(self) -> int:
        """Of a comment on a line: the first of its thread. GitHub takes replies only to that."""
        return self.in_reply_to_id or self.id


class Review(Comment):
    state: Text


class Pull(Record):
    number: int
    state: Text
    html_url: Text
    created_at: datetime
    updated_at: datetime
    branch: Text = _at("head", "ref", default="")
    commit: Text = _at("head", "sha", default="")
    repository_id: int | None = _at("head", "repo", "id")
    base: Text = _at("base", "ref", default="")
    merged_at: datetime | None = None
    # Once it is merged, in any of the three ways: the commit that its base was moved to.
    merge_commit_sha: Text = ""


class Run(Record):
    id: int
    workflow_id: int
    created_at: datetime
    html_url: Text
    name: Text = ""
    path: Text = ""
    event: Text = ""
    status: Text = ""
    conclusion: Text = ""
    head_branch: Text = ""
    head_sha: Text = ""
    run_attempt: int = 1
    repository_id: int | None = _at("head_repository", "id")
    check_suite_id: int | None = None

    @property
    def is_own_ci(self) -> bool:
        """GitHub lists its own jobs as runs too, such as Dependabot's updates. No commit can fix those."""
        return self.event != "dynamic" and not self.path.startswith("dynamic/")


class Step(Record):
    name: Text = ""
    conclusion: Text = ""


class RunJob(Step):
    id: int
    steps: tuple[Step, ...] = ()


class CheckRun(Step):
    id: int
    status: Text = ""
    app: Text = _at("app", "slug", default="")
    title: Text = _at("output", "title", default="")
    suite_id: int | None = _at("check_suite", "id")


class Status(Record):
    context: Text
    state: Text
    description: Text = ""
