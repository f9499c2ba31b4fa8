"""Every request that we may make. None of them can merge, enable auto-merge or approve."""

from enum import Enum

_REPO = "/repos/{owner}/{repo}"


class Route(Enum):
    USER = "GET /user"
    REPOSITORY = f"GET {_REPO}"
    PERMISSION = f"GET {_REPO}/collaborators/{{username}}/permission"
    ISSUES = f"GET {_REPO}/issues"
    ISSUE = f"GET {_REPO}/issues/{{issue_number}}"
    EVENTS = f"GET {_REPO}/issues/{{issue_number}}/events"
    COMMENTS = f"GET {_REPO}/issues/{{issue_number}}/comments"
    ADD_COMMENT = f"POST {_REPO}/issues/{{issue_number}}/comments"
    EDIT_COMMENT = f"PATCH {_REPO}/issues/comments/{{comment_id}}"
    DELETE_COMMENT = f"DELETE {_REPO}/issues/comments/{{comment_id}}"
    ADD_LABELS = f"POST {_REPO}/issues/{{issue_number}}/labels"
    REMOVE_LABEL = f"DELETE {_REPO}/issues/{{issue_number}}/labels/{{name}}"
    PULLS = f"GET {_REPO}/pulls"
    OPEN_PULL = f"POST {_REPO}/pulls"
    REVIEWS = f"GET {_REPO}/pulls/{{pull_number}}/reviews"
    REVIEW_COMMENTS = f"GET {_REPO}/pulls/{{pull_number}}/comments"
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
