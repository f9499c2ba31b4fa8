"""Clones of one repository that hold different parts of its history."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Repository

from support import cli, git, make_repo
from worker_process import add, drain, files_in


@pytest.fixture
def remote(repo, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "-b", "main", "remote.git")
    git(repo, "remote", "add", "origin", (tmp_path / "remote.git").as_uri())
    advance(repo, 4)
    return tmp_path / "remote.git"


@pytest.fixture
def clone(remote, tmp_path):
    def make(name, depth):
        git(tmp_path, "clone", "-q", *([f"--depth={depth}"] if depth else []), remote.as_uri(), name)
        return tmp_path / name

    return make


def advance(repo, count):
    for number in range(count):
        git(repo, "commit", "-q", "--allow-empty", "-m", f"Commit {number}")
    git(repo, "push", "-q", "origin", "main")


def work(queue, place, remote="origin"):
    drain(queue, cwd=place, worktree=True, remote=remote)


def files_of(orchestra, task, place):
    task = orchestra.task(task)
    assert task.state == "done", task.error
    return files_in(place, task.commit)


@pytest.mark.parametrize("depths", [(None, 1), (1, None), (1, 3), (3, 1)])
@pytest.mark.parametrize("between", [0, 40])
def test_code_passes_between_clones(orchestra, queue, repo, remote, clone, depths, between):
    first = clone("first", depths[0])
    advance(repo, between)
    second = clone("second", depths[1])
    task = None
    for name, place in zip("abc", (first, second, first), strict=True):
        task = add(queue, f"touch {name}", after=[task] if task else [])
        work(queue, place)
    assert files_of(orchestra, task, remote) == {"a", "b", "c"}


@pytest.mark.parametrize("depths", [(None, 1), (1, None), (1, 1)])
@pytest.mark.parametrize("is_newer", [False, True])
def test_a_plans_task_finds_another_clone(orchestra, queue, repo, remote, clone, depths, is_newer):
    older = clone("older", depths[0])
    advance(repo, 3)
    newer = clone("newer", depths[1])
    here, there = (newer, older) if is_newer else (older, newer)
    base = git(here, "rev-parse", "HEAD")
    pinned = {"base": base, "repository": Repository.find(here).identity(base), "directory": "/absent"}
    pinned["isolation"] = "worktree"
    parent = add(queue, "touch a", **pinned)
    work(queue, here)
    child = add(queue, "touch b", after=[parent], **pinned)
    work(queue, there)
    assert files_of(orchestra, child, remote) == {"a", "b"}


@pytest.mark.parametrize("how", ["--deepen=1", "--unshallow"])
def test_a_clone_that_is_deepened_keeps_its_pool_and_its_goal(orchestra, queue, clone, tmp_path, how):
    place, plan = clone("shallow", 1), tmp_path / "plan.toml"
    plan.write_text(f'[[task]]\nkey = "a"\nrun = "echo >> {tmp_path}/runs; touch a"\n')
    cli("run", plan, cwd=place)
    parent = add(queue, "touch a")
    work(queue, place, remote=None)
    git(place, "fetch", "-q", how)
    git(place, "commit", "-q", "--allow-empty", "-m", "Later")
    child = add(queue, "touch b", after=[parent])
    work(queue, place, remote=None)
    assert files_of(orchestra, child, place) == {"a", "b"}
    cli("run", plan, cwd=place)
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize("depths", [(None, 1), (1, None), (1, 1)])
@pytest.mark.parametrize("is_gone", [False, True])
def test_a_commit_that_was_not_pushed_is_an_error(orchestra, queue, repo, clone, depths, is_gone):
    second = clone("second", depths[1])
    advance(repo, 2)
    first = clone("first", depths[0])
    parent = add(queue, "touch a")
    work(queue, first, remote=None)
    if is_gone:
        shutil.rmtree(first)
    child = add(queue, "true", after=[parent])
    work(queue, second, remote="origin" if is_gone else None)
    assert ("Push it there first" if is_gone else "need --remote") in orchestra.task(child).error


@pytest.mark.parametrize("is_gone", [False, True])
def test_another_repository_passes_on_only_our_code(orchestra, queue, clone, tmp_path, is_gone):
    place, other = clone("shallow", 1), make_repo(tmp_path / "other")
    first = add(queue, "touch a")
    work(queue, place)
    second = add(queue, "touch elsewhere", after=[first])
    work(queue, other, remote=None)
    if is_gone:
        shutil.rmtree(other)
    third = add(queue, "touch b", after=[second])
    work(queue, place)
    assert files_of(orchestra, third, place) == {"a", "b"}


def test_many_workers_deepen_at_once_and_no_further_than_needed(repo, clone):
    advance(repo, 40)
    old = git(repo, "commit-tree", "-p", "main~2", "-m", "Old", "main^{tree}")
    git(repo, "push", "-q", "origin", f"{old}:refs/orchestra/old")
    shallow = Repository.find(clone("shallow", 1))
    commits = [shallow.resolve("HEAD"), shallow.fetch("origin", old)]
    with pytest.raises(GitError, match="git fetch --unshallow"):
        shallow.connect(None, commits)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: shallow.connect("origin", commits), range(4)))
    assert shallow.is_shallow


def test_a_remote_that_lacks_the_history_is_explained(clone, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "empty.git")
    with pytest.raises(GitError, match="lacks the history"):
        Repository.find(clone("shallow", 1)).push(str(tmp_path / "empty.git"), "HEAD", "refs/heads/main")
