"""Moving commits between repositories. Nothing here forces, and nothing here writes a local ref."""

from collections.abc import Sequence

from orchestra.errors import GitError, InvalidInput
from orchestra.workers.git.command import Git

TIMEOUT = 300.0


def push(git: Git, remote: str, commit: str, ref: str, timeout: float) -> None:
    if not ref.startswith("refs/"):
        raise InvalidInput(f"Cannot push to {ref!r}. Give the ref's full name, which starts with refs/.")
    options = ("--quiet", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
    try:
        git.run("push", *options, "--", remote, f"{commit}:{ref}", timeout=timeout)
    except GitError as error:
        if "shallow update not allowed" not in str(error):
            raise
        raise GitError(
            f"The remote lacks the history that this shallow clone left out. Push that from a full clone, "
            f"or run `git fetch --unshallow`. {error}"
        ) from error


def look_up(git: Git, remote: str, name: str, timeout: float) -> str | None:
    """The commit that a remote has under a full ref, a branch's name or a tag's, if it has one."""
    refs = (name, f"refs/heads/{name}", f"refs/tags/{name}")
    wanted = [ref + peeled for ref in refs for peeled in ("^{}", "")]
    listing = git.run("ls-remote", "--", remote, *wanted, timeout=timeout)
    found = {ref: commit for commit, _, ref in (line.partition("\t") for line in listing.split("\n"))}
    return next((found[ref] for ref in wanted if ref and ref in found), None)


def download(git: Git, remote: str, commit: str, timeout: float = TIMEOUT) -> None:
    _fetch(git, remote, [commit], timeout)


def deepen(git: Git, remote: str, boundary: Sequence[str], depth: int) -> None:
    """Fetch that many more commits of history behind the oldest ones of a shallow clone."""
    _fetch(git, remote, boundary, TIMEOUT, f"--deepen={depth}")


def _fetch(git: Git, remote: str, commits: Sequence[str], timeout: float, *options: str) -> None:
    # A pack appears whole. Unpacked, the commit would be visible to other workers before its files.
    git.with_settings("fetch.unpackLimit=1", "fetch.writeCommitGraph=false", "protocol.version=2").run(
        *("fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules"),
        *(*options, "--refmap=", "--", remote, *commits),
        timeout=timeout,
    )
