"""The last release stores some work, and the current code takes it over."""

import json
import os
import shutil
import signal

import pytest
from sqlalchemy import text

from orchestra import Orchestra, config, limits
from orchestra.errors import Unauthenticated
from orchestra.integrations.web import access
from orchestra.workers.process import bwrap

from support import cli, connect, git, wait_until
from worker_process import files_in, trees_left

BWRAP, NO_SANDBOX = shutil.which("bwrap"), bwrap.problem()

pytestmark = pytest.mark.cold_daemons


@pytest.fixture(params=[False, True], ids=["plain", "sandbox"])
def sandbox(request, home, tmp_path, monkeypatch, search_path):
    if request.param:
        if NO_SANDBOX:
            pytest.skip(NO_SANDBOX)
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/bwrap").symlink_to(BWRAP)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{search_path}")
        config.set_value(home, "sandbox.read", [search_path])
    return request.param


def test_a_half_finished_goal_its_saved_work_and_a_schedule(engine, released, repo, tmp_path, monkeypatch):
    # Only the first attempt writes `half`, so it can land only by way of the saved work.
    slow = f"test -e {tmp_path}/began || {{ touch half {tmp_path}/began; sleep 600; }}; touch b"
    tasks = [
        {"key": "a", "prompt": "Add a [[agent: write a a]]", "agent": "stand-in", "priority": 1},
        {"key": "b", "run": slow, "on_retry": "continue"},
        {"key": "c", "run": "cat a b >c", "after": ["a", "b"]},
    ]
    (plan := tmp_path / "plan.json").write_text(json.dumps({"task": tasks, "check": "true"}))
    greet = {"key": "greet", "run": "echo $GREETING >greeting"}
    (hourly := tmp_path / "hourly.json").write_text(json.dumps({"task": [greet], "check": "true"}))

    with monkeypatch.context() as patch:
        patch.setenv("GREETING", "hello")
        released.cli("schedule", "add", "hourly", "--every", "1h", "--plan", hourly, "-j", "1", cwd=repo)
    with released.start("run", plan, "-j", "1", cwd=repo) as run:
        try:
            wait_until((tmp_path / "began").exists)
        finally:
            run.send_signal(signal.SIGINT)
    released.cli("server", "stop", "--all")
    with connect() as connection:
        connection.execute(text("UPDATE orchestra_schedules SET next_at = next_at - 3600000"))

    assert "Landed 3 tasks" in cli("run", plan, "--land", cwd=repo).stdout
    assert {"a", "b", "c", "half"} <= set(os.listdir(repo))
    assert len(git(repo, "rev-list", "main").split()) == 4
    cli("schedule", "tick")
    with Orchestra.open() as orchestra:
        assert orchestra.receipt("plan/a").runs == 1
        # The server may have taken the tick first, and still be submitting its plan.
        wait_until(lambda: len(orchestra.queues()) == 2)
        commit = wait_until(lambda: orchestra.task("hourly/greet").commit)
    assert git(repo, "show", f"{commit}:greeting") == "hello"


def test_a_checkout_that_the_release_left_behind_is_saved(released, repo, home, tmp_path, sandbox):
    script = "touch a; git add a; git commit -qm Own; echo edit >README.md; touch b $TMPDIR/began; sleep 600"
    released.python("from orchestra import Orchestra; Orchestra.open().queue('q').enqueue(max_attempts=2)")
    flags = ["--sandbox" if sandbox else "--worktree", "--setup", "touch made"]
    (tmp_path / "tmp").mkdir()
    command = ["--", "sh", "-c", script.replace("$TMPDIR", "$TMPDIR" if sandbox else f"{tmp_path}/tmp")]
    with released.start("worker", "-q", "q", *flags, *command, cwd=repo) as worker:
        try:
            wait_until(lambda: [*tmp_path.glob("tmp/began"), *home.path.glob("attempts/*/*/tmp/began")])
        finally:
            worker.kill()
    cli("gc", cwd=repo)
    with Orchestra.open() as orchestra:
        saved = orchestra.task(orchestra.queue("q").tasks()[0]).history[0].saved_ref
    assert files_in(repo, saved) == {"a", "b"} and git(repo, "show", f"{saved}:README.md") == "edit"
    assert git(repo, "log", "-1", "--format=%s", f"{saved}~") == "Own"
    assert not trees_left(home) and len(git(repo, "worktree", "list").splitlines()) == 1


def test_a_session_that_was_a_cookie_no_longer_holds(home, released):
    session = released.python(
        "from orchestra.home import Home\n"
        "from orchestra.integrations import origin\n"
        "from orchestra.integrations.web import access\n"
        "print(access.redeem(Home(), access.new_link(Home(), origin.of_this_process(Home()))))"
    )
    with pytest.raises(Unauthenticated):
        access.check(home, session)


def test_a_task_with_the_longest_names_fits_the_new_indexes(engine, released):
    # Random, so that PostgreSQL cannot compress them.
    queue, goal, creator = (os.urandom(limits.NAME_BYTES // 2).hex() for _ in range(3))
    released.python(
        "from orchestra import NewTask, Orchestra\n"
        "from orchestra.queue.enqueue import enqueue\n"
        "from orchestra.queue.task import Creator\n"
        f"Orchestra.open().database.write(enqueue, {queue!r}, [NewTask(goal={goal!r})], Creator({creator!r}))"
    )
    with Orchestra.open() as orchestra:
        [task] = orchestra.queue(queue).tasks("queued")
        assert (task.goal_id, task.creator, orchestra.queue(queue).counts().queued) == (goal, creator, 1)
