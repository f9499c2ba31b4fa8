import itertools
import os
import subprocess

import pytest

from orchestra.workers.git import Checkout, Repository, merging

from support import git, make_repo


class Attempt(Checkout):
    """A worktree, with a shell that stands in for setup, the command and the check."""

    def sh(self, script):
        env = self.environment(os.environ)
        done = subprocess.run(["sh", "-ec", script], cwd=self.path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip()


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "my répo", {"a.txt": "one\ntwo\nthree\n", ".gitignore": "*.log\n"})


@pytest.fixture
def repository(repo):
    return Repository.find(repo)


@pytest.fixture
def blank(repository, tmp_path):
    """Makes attempts whose trees are yet to be created."""
    numbers = itertools.count()

    def make():
        folder = tmp_path / f'attempt [{next(numbers)}] "é"'
        folder.mkdir()
        return Attempt(repository, folder)

    return make


@pytest.fixture
def attempt(repository, blank):
    """Makes attempts, and takes each through its setup and its command."""

    def make(command="", *, setup="", copy=(), parents=(), resume=None):
        tree = blank()
        tree.create(resume or merging.merge(repository.git, [repository.resolve("main"), *parents]))
        tree.copy(copy)
        if setup:
            tree.sh(setup)
        tree.begin_work()
        if command:
            tree.sh(command)
        return tree

    return make


@pytest.fixture
def files(repo):
    """Lists the paths in a commit."""

    def listing(commit):
        found = subprocess.check_output(["git", "ls-tree", "-rz", "--name-only", commit], cwd=repo)
        return set(os.fsdecode(found).split("\0")[:-1])

    return listing


@pytest.fixture
def side(repo):
    """A commit on the branch `side`, one past `main`, that rewrites a.txt."""
    git(repo, "switch", "-qc", "side")
    (repo / "a.txt").write_text("side\n")
    git(repo, "commit", "-qam", "Side")
    git(repo, "switch", "-q", "main")
    return git(repo, "rev-parse", "side")
