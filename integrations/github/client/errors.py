"""The errors of the GitHub integration."""

from orchestra.errors import OrchestraError


class GitHubError(OrchestraError):
    code = "github"

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Gone(GitHubError):
    """It was deleted, or moved to another repository. A 404 does not count: it can mean lost access."""

    code = "github-gone"


class SyncStopped(OrchestraError):
    """Ends the ingest or sync of a repository early. It is not a failure, and the next one continues."""

    code = "github-halted"


class RateLimited(SyncStopped):
    code = "github-rate-limited"


class Deferred(OrchestraError):
    """A step must wait: for its next retry, for budget, or for fewer open pull requests."""

    code = "github-deferred"
