"""LFS files between two clones, through a bare remote that is not `origin`."""

import shutil
import subprocess

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Repository

from support import git
from worker_process import add, drain

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")

TRACK = "mkdir -p data; echo '*.bin filter=lfs -text' > data/.gitattributes"
REF = "refs/orchestra/test"


@pytest.fixture
def far(repo, tmp_path):
    git(tmp_path, "lfs", "install", "--skip-repo")
    for name in ("origin", "shared"):
        git(tmp_path, "clone", "-q", "--bare", str(repo), f"{name}.git")
    git(tmp_path, "clone", "-q", "origin.git", "far")
    for clone in (repo, tmp_path / "far"):
        git(clone, "remote", "add", "shared", str(tmp_path / "shared.git"))
    return tmp_path / "far"


def commit_file(repo):
    subprocess.run(["sh", "-ec", f"{TRACK}; echo big > data/a.bin"], cwd=repo, check=True)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Data")
    return git(repo, "rev-parse", "HEAD")


def test_files_reach_the_other_clone_and_come_back(orchestra, queue, repo, far, tmp_path):
    steps = [
        (repo, f"{TRACK}; echo one > data/a.bin"),
        (repo, "echo two > data/a.bin"),  # The other clone never gets the first version.
        (far, "grep two data/a.bin && echo three > data/b.bin"),
        (repo, "grep three data/b.bin && touch end"),
    ]
    after = []
    for place, script in steps:
        after = [add(queue, script, after=after)]
        drain(queue, cwd=place, worktree=True, remote="shared")
        assert orchestra.task(after[0]).state == "done", orchestra.task(after[0]).error
    assert "git-lfs" in git(repo, "show", f"{orchestra.task(after[0]).commit}:data/b.bin")
    assert len(list(tmp_path.glob("shared.git/lfs/objects/*/*/*"))) == 3
    assert git(repo, "status", "--porcelain") == git(far, "status", "--porcelain") == ""


def test_a_base_that_was_fetched_without_its_files(orchestra, queue, repo, far):
    Repository.find(repo).push("shared", commit_file(repo), "refs/heads/main")
    git(far, "fetch", "-q", "shared")
    task = add(queue, "grep big data/a.bin", base="main")
    drain(queue, cwd=far, worktree=True, remote="shared")
    assert orchestra.task(task).state == "done", orchestra.task(task).error


def test_a_pointer_is_not_pushed_without_its_file(repo, far, tmp_path):
    commit = commit_file(repo)
    shutil.rmtree(repo / ".git/lfs/objects")
    (repo / "data/a.bin").unlink()
    with pytest.raises(GitError, match="Cannot upload the LFS files"):
        Repository.find(repo).push("shared", commit, REF)
    assert not git(tmp_path / "shared.git", "for-each-ref", REF)


def test_a_user_who_works_with_pointers_downloads_nothing(repo, far, monkeypatch):
    Repository.find(repo).push("shared", commit_file(repo), REF)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    Repository.find(far).fetch("shared", REF)
    assert not list(far.glob(".git/lfs/objects/*/*/*"))


def test_a_repository_without_lfs_never_starts_it(repo, far, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    Repository.find(repo).push("shared", "main", REF)
    assert "git-lfs" not in (tmp_path / "trace").read_text()
