"""How talking to GitHub fails."""

from orchestra.errors import OrchestraError


class GitHubError(OrchestraError):
    code = "github"

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Gone(GitHubError):
    """It was deleted, or moved to another repository. A 404 is not this: access may only be lost."""

    code = "github-gone"


class Halt(OrchestraError):
    """The pass over a repository ends here, and nothing is wrong: the next one goes on from this point."""

    code = "github-halted"


class RateLimited(Halt):
    code = "github-rate-limited"


class Deferred(OrchestraError):
    """A step has to wait: it keeps failing and is not due again yet, or there is no room or budget for it."""

    code = "github-deferred"
