"""The user's clone of a GitHub repository, and the check that its remote points at that repository."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from orchestra.errors import InvalidInput
from orchestra.integrations.github.client import records
from orchestra.workers.git import Repository, merging, remotes
from orchestra.workers.git.command import Git, printable


@dataclass(frozen=True)
class Clone(Repository):
    remote: str
    # The caller's environment, so that git uses the caller's credentials.
    env: Mapping[str, str] = field(repr=False, compare=False)

    @classmethod
    def at(cls, directory: Path, remote: str, env: Mapping[str, str]) -> Self:
        found = Repository.find(directory)
        if found is None:
            raise InvalidInput(f"{directory} is not in a git repository. Give the path of a clone.")
        checkout = cls(found.root, found.common_dir, remote, env)
        checkout.require_remote(remote)
        return checkout

    @property
    def git(self) -> Git:
        return Git(self.root, inherited=self.env)

    def remote_host_and_path(self) -> tuple[str, str]:
        return host_and_path(self.git.line("config", "--get", f"remote.{self.remote}.url"))

    def require_clone_of(self, repository: records.Repository) -> None:
        """Every URL that git would use counts. An `insteadOf` may change the host, but not the name."""
        places = {host_and_path(url) for url in (repository.clone_url, repository.ssh_url) if url}
        ending = f"/{repository.full_name.casefold()}"
        written = self.git.run(
            "config", "--get-regexp", rf"^remote\.{re.escape(self.remote)}\.(push)?url$", ok=(0, 1)
        )
        as_written = all(host_and_path(line.partition(" ")[2]) in places for line in written.splitlines())
        for options in ((), ("--push", "--all")):
            for url in self.git.run("remote", "get-url", *options, "--", self.remote).splitlines():
                host, path = host_and_path(url)
                if (host, path) not in places and not (as_written and f"/{path}".endswith(ending)):
                    raise InvalidInput(
                        f"The remote {self.remote!r} of {self.root} leads to {host}/{path}, not to "
                        f"{repository.full_name}. Set pr.remote or pr.checkout to one that does."
                    )

    def tip(self, ref: str) -> str | None:
        """The commit that a full ref points at on the remote."""
        return remotes.look_up(self.git, self.remote, ref, remotes.TIMEOUT)

    def branch_tips(self, prefix: str) -> dict[str, str]:
        """The commits of the remote's branches whose names begin so."""
        listed = self.git.run(
            "ls-remote", "--", self.remote, f"refs/heads/{prefix}*", timeout=remotes.TIMEOUT
        )
        rows = (line.partition("\trefs/heads/") for line in listed.splitlines())
        return {branch: commit for commit, _, branch in rows}

    def fetched(self, commit: str) -> str:
        return commit if self.has(commit) else self.fetch(self.remote, commit)

    def fetch_branch(self, branch: str) -> str:
        if commit := self.tip(f"refs/heads/{branch}"):
            return self.fetched(commit)
        raise InvalidInput(f"The remote {self.remote!r} has no branch {branch!r}. Push it, or set `base`.")

    def conflicts_on_github(self, head: str, base: str) -> bool:
        """GitHub ignores `.gitattributes`, so a file that `merge=union` settles here conflicts there."""
        self.connect(self.remote, [head, base])
        with tempfile.TemporaryDirectory() as empty:
            git = replace(Git.at(Path(empty), self.common_dir), inherited=self.env)
            git = git.with_settings("core.attributesFile=/dev/null", "merge.default=text")
            return bool(merging.merge_trees(git, head, base).conflicts)

    def pull_request_template(self, commit: str) -> str:
        """From the places where GitHub looks. It applies none of a folder of several by itself."""
        entries = self.git.records("ls-tree", "-z", commit, "--", ".github/", ".", "docs/")
        files = {
            path.casefold(): about.split() for about, _, path in (one.partition("\t") for one in entries)
        }
        for folder, suffix in product((".github/", "", "docs/"), (".md", ".txt", "")):
            if (found := files.get(f"{folder}pull_request_template{suffix}")) and found[0].startswith("100"):
                return printable(self.git.run("cat-file", "blob", found[2]))
        return ""

    def messages(self, new: str, *known: str) -> str:
        """The messages of the commits that `new` has and the `known` commits lack."""
        return self.git.run("rev-list", "--no-commit-header", "--format=%B", new, "--not", *known, "--")

    def reverted_lines(self, old: str, new: str, diff: str) -> str:
        """Lines that one commit added and a later one removed. They are pushed, but not in the diff."""
        plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-show-signature", "--no-relative")
        patches = printable(self.git.run("log", "--cc", "--root", "--format=", *plain, f"{old}..{new}", "--"))
        shown = set(diff.split("\n"))
        added = (line for line in patches.split("\n") if line.startswith(("+", "Binary files ")))
        return "\n".join(dict.fromkeys(line for line in added if line not in shown))


def host_and_path(url: str) -> tuple[str, str]:
    """The host and path of a remote in any of git's URL formats, without a user or password."""
    if "://" not in url and (short := re.fullmatch(r"((?:[^/:\[]|\[[\da-f:]+\])+):(.*)", url)):
        url = f"ssh://{short[1]}/{short[2]}"
    parts = urlsplit(url)
    path = unquote(parts.path).casefold().strip("/").removesuffix(".git")
    return (parts.hostname or "").removeprefix("ssh.").removeprefix("www."), path
