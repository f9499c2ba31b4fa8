from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Repository

from support import git

REF = "refs/orchestra/attempts/1"


@pytest.fixture
def other(repo, tmp_path):
    """A second host's clone of the same remote."""
    git(tmp_path, "clone", "-q", "--bare", str(repo), "remote.git")
    git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    git(tmp_path, "clone", "-q", "remote.git", "other")
    return Repository.find(tmp_path / "other")


@pytest.fixture
def helper(tmp_path, monkeypatch, search_path):
    """Installs a script as git's transport for mock:// URLs."""

    def install(script):
        (tmp_path / "git-remote-mock").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "git-remote-mock").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{search_path}")

    return install


def test_many_fetches_at_once_write_only_our_refs(repo, repository, other, attempt):
    commit = attempt("echo work > b").commit("Work")
    repository.push("origin", commit, REF)
    git(repo, "push", "-q", "origin", f"{commit}:refs/heads/main", f"{commit}:refs/tags/v1")
    before = set(git(other.root, "show-ref").splitlines())
    with ThreadPoolExecutor(9) as pool:
        assert set(pool.map(lambda name: other.fetch("origin", name), [REF, "main", commit] * 3)) == {commit}
    after = set(git(other.root, "show-ref").splitlines())
    assert after ^ before == {f"{commit} {REF}", f"{commit} refs/orchestra/fetched/{commit}"}
    assert not (other.common_dir / "FETCH_HEAD").exists()
    assert git(other.root, "show", f"{commit}:b") == "work"


def test_nothing_is_forced(repo, repository, other, side):
    repository.push("origin", side, REF)
    with pytest.raises(GitError, match="rejected"):
        repository.push("origin", repository.resolve("main"), REF)
    own = git(other.root, "commit-tree", "-p", "main", "-m", "Own", "main^{tree}")
    other.keep(REF, own)
    with pytest.raises(GitError, match="holds commits here"):
        other.fetch("origin", REF)
    assert other.ref(REF) == own
    with pytest.raises(GitError, match="has no 'absent'"):
        other.fetch("origin", "absent")


def test_errors_hold_no_credentials(repository, helper):
    helper('echo "cannot reach $2 as me:hunter2@host" >&2')
    with pytest.raises(GitError, match="cannot reach") as caught:
        repository.push("mock://me:hunter2@host/x?token=hunter2", "main", REF)
    assert "hunter2" not in str(caught.value)


def test_a_hung_transport_is_ended(repository, helper):
    helper("sleep 600")
    with pytest.raises(GitError, match=r"did not finish in 0\.2 s"):
        repository.fetch("mock://host/x", "main", timeout=0.2)
