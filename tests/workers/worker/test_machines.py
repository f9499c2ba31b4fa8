"""Machines that share a PostgreSQL database and a git remote, and nothing else."""

import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestra import Orchestra
from orchestra.queue import leases
from orchestra.workers.integrate import goal_branch

from cluster import PASSWORD, Cluster
from support import cli, cli_json, git, wait_until
from worker_process import add, drain, files_in, outcomes, working

pytestmark = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


@dataclass
class Machine:
    name: str
    home: Path
    clone: Path

    @property
    def place(self):
        return {"cwd": self.clone, "env": os.environ | {"ORCHESTRA_HOME": str(self.home)}}


@pytest.fixture
def remote(engine, repo, tmp_path):
    git(tmp_path, "clone", "--bare", str(repo), "remote.git")
    git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    return tmp_path / "remote.git"


@pytest.fixture
def far(remote, tmp_path):
    """The other machine. This one has `repo` and the test's own home."""
    git(tmp_path, "clone", "--no-local", str(remote), "far/clone")
    return Machine("far-away", tmp_path / "far/home", tmp_path / "far/clone")


@pytest.fixture
def start_far(far, start_runner):
    return lambda *flags: start_runner("--remote=origin", "--worktree", *flags, host=far.name, **far.place)


def work_here(queue, repo, **options):
    drain(queue, cwd=repo, worktree=True, remote="origin", **options)


def push_file(repo, name):
    (repo / name).touch()
    git(repo, "add", name)
    git(repo, "commit", "-m", name)
    git(repo, "push", "origin", "main")
    return git(repo, "rev-parse", "HEAD")


def test_a_base_and_ancestors_come_through_the_remote(orchestra, queue, repo, remote, far, start_far):
    pinned = {"base": push_file(repo, "base"), "directory": str(repo)}
    parents = [add(queue, "touch left", **pinned), add(queue, "touch right", **pinned)]
    idle = add(queue, "true", after=parents, **pinned)
    work_here(queue, repo)
    there = add(queue, "touch there", after=[idle], **pinned)
    start_far().ends()
    back = add(queue, "touch back", after=[there], **pinned)
    work_here(queue, repo)
    assert files_in(repo, orchestra.task(back).branch) == {"base", "left", "right", "there", "back"}
    (attempt,) = orchestra.task(there).history
    assert (attempt.host, attempt.checkout) == (far.name, str(far.clone))


@pytest.mark.parametrize("base", ["main", "origin/main"])
def test_a_moving_base_is_read_from_the_remote(orchestra, queue, repo, far, gate, base):
    before = git(far.clone, "rev-parse", "main")
    task = add(queue, "touch work", after=[add(queue, gate.script)])
    with working(queue, cwd=far.clone, worktree=True, remote="origin", base=base) as worker:
        gate.reached()
        push_file(repo, "newer")
        gate.open()
        worker.result()
    assert files_in(far.clone, orchestra.task(task).commit) == {"newer", "work"}
    assert git(far.clone, "rev-parse", "main") == before


def test_the_commit_is_pushed_before_the_ack(orchestra, queue, repo, remote, monkeypatch):
    task, ack, pushed = add(queue, "touch file"), leases.ack, []

    def looking_first(*args):
        pushed.append(git(remote, "for-each-ref", "--format=%(objectname)", "refs/orchestra"))
        ack(*args)

    monkeypatch.setattr(leases, "ack", looking_first)
    work_here(queue, repo)
    assert pushed == [orchestra.task(task).commit]


def test_without_a_push_there_is_no_ack(orchestra, queue, repo, remote, monkeypatch):
    monkeypatch.setattr(goal_branch, "PUSH_PAUSES", (0, 0))
    task = add(queue, f"touch file; mv '{remote}' '{remote}.gone'")
    work_here(queue, repo)
    task = orchestra.task(task)
    assert (task.state, task.commit) == ("dead", None) and "git push failed" in task.error
    assert files_in(repo, task.history[0].saved_ref) == {"file"}


def test_what_another_clone_lacks_is_named(orchestra, queue, repo, far):
    git(repo, "commit", "--allow-empty", "-m", "Not pushed")
    parent = add(queue, "touch file")
    drain(queue, cwd=repo, worktree=True)
    child = add(queue, "true", after=[parent])
    drain(queue, cwd=far.clone, worktree=True)
    unpushed = add(queue, "true", base=git(repo, "rev-parse", "HEAD"))
    work_here(queue, far.clone)
    assert "need --remote" in orchestra.task(child).error
    assert "Has that been pushed?" in orchestra.task(unpushed).error


def test_saved_work_continues_on_another_machine(orchestra, queue, repo, gate, start_far):
    task = add(queue, gate.first_attempt, on_retry="continue")
    runner = start_far()
    gate.reached()
    runner.send_signal(signal.SIGTERM)
    runner.ends()
    work_here(queue, repo)
    assert files_in(repo, orchestra.task(task).branch) == {"1", "2"}


def test_status_logs_and_diff_from_another_machine(orchestra, queue, repo, far, gate, start_far):
    task = add(queue, f"echo words | tee file; {gate.script}")
    runner = start_far("--worker=w")
    gate.reached()
    (worker,) = cli_json("status")["workers"]
    assert (worker["host"], worker["name"], worker["alive"]) == (far.name, "w", True) and worker["seenAt"]
    assert far.name in cli("status").stdout
    gate.open()
    runner.ends()
    shutil.rmtree(far.home.parent)
    for command in ("logs", "diff"):
        assert f"on the host {far.name}" in cli(command, task.id8, cwd=repo, expect=2).stderr
    git(repo, "fetch", "origin", "refs/orchestra/*:refs/orchestra/*")
    assert "+words" in cli("diff", task.id8, cwd=repo).stdout


def test_runners_ride_out_a_database_restart(engine, monkeypatch, gate, start_runner):
    with Cluster.start_new() as cluster:
        monkeypatch.setenv("ORCHESTRA_DB", cluster.new_database())
        with Orchestra.open() as orchestra:
            queue = orchestra.queue("q")
            running = add(queue, gate.script)
            waiting = add(queue, "true", after=[running])
        runner = start_runner("--count=2", "--lease=10m")
        gate.reached()
        cluster.stop()
        gate.open()
        wait_until(lambda: "will try again" in runner.output)
        cluster.start()
        runner.ends()
        assert PASSWORD not in runner.output
        with Orchestra.open() as orchestra:
            assert outcomes(orchestra, running) == outcomes(orchestra, waiting) == ["done"]


STOPPED_BEFORE_JOINING = """
import os, signal
from orchestra.workers.worker.worker import Worker
run = Worker.run
Worker.run = lambda self: os.kill(os.getpid(), signal.SIGSTOP) or run(self)
"""


def test_a_starting_runner_waits_for_a_restart_but_not_for_a_wrong_url(engine, monkeypatch, start_runner):
    with Cluster.start_new() as cluster:
        monkeypatch.setenv("ORCHESTRA_DB", url := cluster.new_database())
        with Orchestra.open() as orchestra:
            task = add(orchestra.queue("q"), "true")
        joining = start_runner(prelude=STOPPED_BEFORE_JOINING)
        wait_until(joining.is_frozen)
        cluster.stop()
        joining.send_signal(signal.SIGCONT)
        opening, stopped = start_runner(), start_runner()
        wait_until(lambda: all("will try again" in one.output for one in (joining, opening, stopped)))
        stopped.terminate()
        stopped.ends()
        cluster.start()
        joining.ends(), opening.ends()
        with Orchestra.open() as orchestra:
            assert outcomes(orchestra, task) == ["done"]
        for wrong in (url.replace(PASSWORD, "wrong"), cluster.url("missing")):
            assert "try again" not in cli("worker", "--queue=q", "--db", wrong, expect=1).stderr
