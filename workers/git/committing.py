"""Turning an attempt's files and commits into one commit, whatever the command did to its HEAD."""

from pathlib import Path

from orchestra.workers.git.admin import unfinished_heads
from orchestra.workers.git.command import Git
from orchestra.workers.git.environment import with_identity
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.merging import independent
from orchestra.workers.git.scrubbing import Scrubber


def commit_work(git: Git, admin: Path, manifest: Manifest, tree: str | None, message: str) -> str:
    """A commit of a tree (by default HEAD's) that contains `start` and the command's own commits.

    After an amend or a switch of branch, HEAD no longer contains `start`, and the two become the parents.
    """
    scrubber = Scrubber(git, manifest.initial, manifest.leftovers)
    head = git.commit_id("HEAD") or manifest.initial
    parents = independent(git, [manifest.start, *scrubber.history([head, *unfinished_heads(git, admin)])])
    tree = scrubber.tree(tree or git.tree_id(head))
    if len(parents) == 1 and tree == git.tree_id(parents[0]):
        return parents[0]
    links = [word for parent in parents for word in ("-p", parent)]
    text = message.replace("\0", "").encode(errors="replace").decode().strip() + "\n"
    return with_identity(git).line("commit-tree", "--no-gpg-sign", *links, tree, stdin=text)
