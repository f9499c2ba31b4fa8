"""Moving commits between repositories. Nothing here forces, and nothing here writes a local ref."""

from orchestra.errors import InvalidInput
from orchestra.workers.git.command import Git

TIMEOUT = 300.0


def push(git: Git, remote: str, commit: str, ref: str, timeout: float) -> None:
    if not ref.startswith("refs/"):
        raise InvalidInput(f"Cannot push to {ref!r}. Give the ref's full name, which starts with refs/.")
    options = ("--quiet", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
    git.run("push", *options, "--", remote, f"{commit}:{ref}", timeout=timeout)


def look_up(git: Git, remote: str, name: str, timeout: float) -> str | None:
    """The commit that a remote has under a full ref, a branch's name or a tag's, if it has one."""
    refs = (name, f"refs/heads/{name}", f"refs/tags/{name}")
    wanted = [ref + peeled for ref in refs for peeled in ("^{}", "")]
    listing = git.run("ls-remote", "--", remote, *wanted, timeout=timeout)
    found = {ref: commit for commit, _, ref in (line.partition("\t") for line in listing.split("\n"))}
    return next((found[ref] for ref in wanted if ref and ref in found), None)


def download(git: Git, remote: str, commit: str, timeout: float = TIMEOUT) -> None:
    # A pack appears whole. Unpacked, the commit would be visible to other runners before its files.
    git.with_settings("fetch.unpackLimit=1", "fetch.writeCommitGraph=false", "protocol.version=2").run(
        *("fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules"),
        *("--refmap=", "--", remote, commit),
        timeout=timeout,
    )
