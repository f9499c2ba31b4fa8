import os
import subprocess
from pathlib import Path

import pytest

from orchestra.errors import GitError, InvalidInput
from orchestra.workers.git import Diffstat, Repository, branch_name

from support import git


def test_find_works_from_a_subfolder_and_a_linked_worktree(repo, tmp_path, monkeypatch):
    (repo / "deep").mkdir()
    git(repo, "worktree", "add", "-q", "--detach", str(tmp_path / "linked"))
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    assert Repository.find(repo / "deep") == Repository(repo, repo / ".git")
    assert Repository.find(tmp_path / "linked") == Repository(tmp_path / "linked", repo / ".git")
    assert Repository.find(tmp_path) is None


def test_find_tells_trouble_from_no_repository(repo, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q", "--bare", "bare")
    with pytest.raises(InvalidInput, match="bare repository"):
        Repository.find(tmp_path / "bare")
    with pytest.raises(InvalidInput, match="not a directory"):
        Repository.find(tmp_path / "absent")
    (repo / ".git/config").write_text("[broken")
    with pytest.raises(GitError, match="bad config"):
        Repository.find(repo)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitError, match="Install git"):
        Repository.find(repo)


@pytest.mark.parametrize(
    "revision", ["--all", "-h", "^main", "main..main", "", "a.txt", "@{u}", "a\0", "0" * 40]
)
def test_resolve_refuses_what_is_no_commit(repository, revision):
    with pytest.raises(InvalidInput):
        repository.resolve(revision)


def test_resolve_names_the_fix(repository, tmp_path):
    with pytest.raises(InvalidInput, match=r"'mian'.*Did you mean 'main'"):
        repository.resolve("mian")
    git(tmp_path, "init", "-q", "empty")
    with pytest.raises(InvalidInput, match="no commit yet"):
        Repository.find(tmp_path / "empty").resolve("HEAD")


def test_questions_about_commits(repo, repository, side):
    root = git(repo, "rev-parse", "main")
    git(repo, "tag", "-am", "Same name as the branch", "main")
    git(repo, "tag", "-am", "Tag", "v1", side)
    assert repository.resolve("v1") == side
    assert repository.identity(side) == root
    assert repository.has(side) and not repository.has("1" * 40)
    assert repository.is_ancestor(root, side) and not repository.is_ancestor(side, root)
    assert repository.current_branch() == "main"
    git(repo, "switch", "-q", "--detach")
    assert repository.current_branch() is None


def test_uncommitted_lists_everything_and_leaves_the_index(repo, repository):
    git(repo, "config", "status.showUntrackedFiles", "no")
    for name in ("a.txt", "new file", "ignored.log"):
        (repo / name).write_text("edited")
    os.utime(repo / ".gitignore", (1, 1))
    index = (repo / ".git/index").read_bytes()
    assert repository.uncommitted() == ["a.txt", "new file"]
    assert (repo / ".git/index").read_bytes() == index


def test_keep_flushes_the_tasks_own_objects_before_the_ref(repo, repository, attempt, monkeypatch):
    repository.keep("refs/orchestra/old", repository.resolve("main"))
    commit = attempt("echo 1 > b; git add b; git commit -m B; echo 2 > b").commit("Rest")
    flushed = {}
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.setdefault(os.fstat(fd).st_ino, repository.ref(ref)))
    ref = "refs/orchestra/attempts/new"
    repository.keep(ref, commit)
    names = git(repo, "rev-list", "--objects", "--no-object-names", commit, "^main").split()
    assert len(names) == 6
    for name in names:
        loose = repo / ".git/objects" / name[:2] / name[2:]
        assert flushed[loose.stat().st_ino] is flushed[loose.parent.stat().st_ino] is None
    for path in (repo / ".git" / ref, repo / ".git" / Path(ref).parent):
        assert flushed[path.stat().st_ino] == commit


def test_keep_ignores_a_damaged_ref_and_refuses_bad_input(repo, repository, side):
    (repo / ".git/refs/orchestra").mkdir()
    (repo / ".git/refs/orchestra/damaged").touch()
    repository.keep("refs/orchestra/x", side)
    assert repository.ref("refs/orchestra/x") == side
    with pytest.raises(InvalidInput, match="refs/orchestra/"):
        repository.keep("refs/heads/main", side)
    with pytest.raises(GitError):
        repository.keep("refs/orchestra/y", "1" * 40)
    assert repository.ref("refs/orchestra/y") is None


def test_point_branch_only_ever_adds_commits(repo, repository, side):
    main = repository.resolve("main")
    for commit, expected in [(main, main), (side, side), (main, side)]:
        repository.point_branch("worker/q/1", commit)
        assert repository.resolve("worker/q/1") == expected
    rival = git(repo, "commit-tree", "-p", main, "-m", "Rival", "main^{tree}")
    with pytest.raises(GitError, match="other commits"):
        repository.point_branch("worker/q/1", rival)
    with pytest.raises(GitError, match="checked out"):
        repository.point_branch("main", side)
    with pytest.raises(GitError, match="Cannot make the branch side/x"):
        repository.point_branch("side/x", side)
    assert (repository.resolve("main"), repository.resolve("worker/q/1")) == (main, side)


def test_every_queue_gets_a_branch_of_its_own(repo):
    plain = ["build", "a/b", "é", "a%20b", "-x", "a.", "@"]
    odd = ["a b", ".", "..", "a..b", "a.lock", "/a", "a/", "a//b", "@{", "~^:?*[\\", "é" * 200, "é" * 201]
    assert [branch_name(queue, "id") for queue in plain] == [f"worker/{queue}/id" for queue in plain]
    names = {branch_name(queue, "id") for queue in [*plain, *odd, "a/" * 3000 + "a"]}
    assert len(names) == len(plain) + len(odd) + 1
    commands = "".join(f"create refs/heads/{name} main\n" for name in names)
    subprocess.run(["git", "update-ref", "--stdin"], cwd=repo, input=commands.encode(), check=True)


def test_diffs_ignore_the_users_settings(repo, repository, attempt, monkeypatch):
    commit = attempt(r"mv a.txt b.txt; printf 'caf\351\n' > '*'; printf '\0' > binary").commit("Work")
    (repo / ".git/info/attributes").write_text("* diff=mine\n")
    for name in ("diff.external", "diff.mine.textconv", "diff.noprefix", "diff.renames"):
        git(repo, "config", name, "false")
    git(repo, "config", "color.ui", "always")
    monkeypatch.setenv("GIT_GLOB_PATHSPECS", "1")
    assert repository.diffstat("main", commit) == Diffstat(3, 1, 0, ("*", "b.txt", "binary"))
    patch = repository.diff("main", commit, ["*"])
    assert patch.startswith("diff --git a/* b/*\n") and patch.endswith("\n+caf\\xe9\n")
    assert "rename to b.txt" in repository.diff("main", commit)
