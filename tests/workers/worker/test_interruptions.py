"""Interrupt a runner anywhere: no work is lost, nothing is published twice, and no process is left."""

import os
import signal
import subprocess
import threading
import time
import types

import psutil
import pytest

from orchestra import machine
from orchestra.errors import StoreUnavailable
from orchestra.queue import queries
from orchestra.workers.process.supervisor import record
from orchestra.workers.worker import heartbeat, results
from orchestra.workers.worker.executor import Executor
from orchestra.workers.worker.steps import verify

from support import cli, cli_json, git, is_running, wait_until
from worker_process import add, branches, checkout_state, drain, files_in, outcomes, trees_left, working

KILLED_BEFORE_BRANCH = """
import os
from orchestra.workers.worker import recovery
recovery.point_branch = lambda *_: os.kill(os.getpid(), 9)
"""
FROZEN_IN_FIRST_CLAIM = """
import os, signal
from orchestra.queue import claiming, leases
claiming.claim_if_plain = lambda *_: os.kill(os.getpid(), signal.SIGSTOP) or signal.pause()
"""


def test_a_timeout_ends_the_tree_and_saves_the_work(orchestra, queue, repo, tmp_path):
    task = add(queue, f"touch half; setsid sleep 600 & echo $! >{tmp_path}/pid; sleep 600", timeout=2)
    drain(queue, cwd=repo, worktree=True)
    (attempt,) = orchestra.task(task).history
    assert (attempt.outcome, attempt.error) == ("timeout", "It timed out after 2s.")
    assert files_in(repo, attempt.saved_ref) == {"half"}
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("step", ["setup", "check"])
def test_setup_and_check_time_out_too(orchestra, queue, step):
    task = add(queue, "true", timeout=0.3, **{step: "sleep 600"})
    drain(queue)
    assert outcomes(orchestra, task) == ["timeout"]


def test_what_setup_starts_lives_as_long_as_the_attempt(orchestra, queue, tmp_path):
    alive = "kill -0 $(cat service)"
    gone = f"{alive} && ! kill -0 $(cat stray)"
    task = add(
        queue, f"sleep 600 & echo $! >stray; {alive}", setup="sleep 600 & echo $! >service", check=gone
    )
    drain(queue)
    assert orchestra.task(task).state == "done"
    assert not is_running(int((tmp_path / "service").read_text()))


def test_cancel_ends_a_running_task_and_saves_its_work(engine, orchestra, queue, repo, gate):
    task, other = add(queue, gate.first_attempt), add(queue, "true")
    with working(queue, cwd=repo, worktree=True, lease=3600) as worker:
        (shell,) = gate.reached()
        orchestra.cancel(task)
        worker.result()
    (attempt,) = orchestra.task(task).history
    assert attempt.outcome == "cancelled" and files_in(repo, attempt.saved_ref) == {"1"}
    assert orchestra.task(other).state == "done" and not is_running(shell) and not branches(repo)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_saves_the_work_and_spends_no_attempt(orchestra, queue, repo, gate, start_runner, number):
    task = add(queue, gate.first_attempt)
    # Whatever the tests were started with, nohup say.
    heeding = f"import signal; signal.signal({number:d}, signal.SIG_DFL)"
    runner = start_runner("--worktree", cwd=repo, prelude=heeding)
    (shell,) = gate.reached()
    runner.send_signal(number)
    runner.ends()
    stopped = orchestra.task(task)
    assert (stopped.state, stopped.attempts, is_running(shell)) == ("queued", 0, False)
    assert files_in(repo, stopped.history[0].saved_ref) == {"1"}
    drain(queue, cwd=repo, worktree=True, on_retry="continue")
    assert files_in(repo, orchestra.task(task).branch) == {"1", "2"}


def test_gc_saves_all_that_a_killed_runner_left(orchestra, queue, repo, gate, start_runner, home):
    edits = "touch a; git add a; git commit -qm A; echo edit >README.md; echo junk >.gitignore; touch junk"
    task = add(queue, f"{edits}; {gate.first_attempt}", attempts=2)
    before = checkout_state(repo)
    runner = start_runner("--worktree", "--lease=1h", cwd=repo)
    (shell,) = gate.reached()
    assert cli("gc").stdout == "Nothing to clear.\n"
    runner.kill()
    runner.wait()
    said = cli("gc").stdout
    saved = cli_json("show", task.id8)["task"]["history"][0]["savedRef"]
    assert saved in said and files_in(repo, saved) == {"a", ".gitignore", "1"}
    assert git(repo, "show", f"{saved}:README.md") == "edit"
    assert "README.md" in results.change_of(orchestra.task(task), None, home.path).diffstat().paths
    assert orchestra.task(task).state == "queued"
    assert not is_running(shell) and not trees_left(home) and checkout_state(repo) == before


@pytest.mark.parametrize(("mode", "files"), [("fresh", {"2"}), ("continue", {"1", "2"})])
def test_the_next_runner_takes_over(engine, orchestra, queue, repo, gate, start_runner, home, mode, files):
    task = add(queue, gate.first_attempt, attempts=2, on_retry=mode)
    runner = start_runner("--worktree", "--lease=1h", cwd=repo)
    (shell,) = gate.reached()
    runner.kill()
    runner.wait()
    drain(queue, cwd=repo, worktree=True)
    task = orchestra.task(task)
    assert outcomes(orchestra, task) == ["expired", "done"]
    assert (files_in(repo, task.history[0].saved_ref), files_in(repo, task.branch)) == ({"1"}, files)
    assert not is_running(shell) and not trees_left(home)


def test_a_busy_runner_clears_up_before_it_leaves(orchestra, queue, repo, gate, start_runner, home):
    task = add(queue, gate.first_attempt)
    runner = start_runner("--worktree", cwd=repo)
    gate.reached()
    add(queue, gate.script)
    with working(queue) as survivor:
        gate.reached(2)
        runner.kill()
        runner.wait()
        orchestra.cancel(task)
        gate.open()
        survivor.result()
    assert files_in(repo, orchestra.task(task).history[0].saved_ref) == {"1"} and not trees_left(home)


def test_killed_between_the_ack_and_the_branch(orchestra, queue, repo, start_runner, home):
    task = add(queue, "touch file")
    start_runner("--worktree", cwd=repo, prelude=KILLED_BEFORE_BRANCH).ends(-9)
    assert orchestra.task(task).state == "done" and not branches(repo)
    drain(queue)
    task = orchestra.task(task)
    assert git(repo, "rev-parse", task.branch) == task.commit
    assert [(one.outcome, one.saved_ref) for one in task.history] == [("done", None)]
    assert not trees_left(home)


@pytest.mark.parametrize(("mode", "files"), [("fresh", {"2"}), ("continue", {"1", "2"})])
def test_frozen_past_its_lease(engine, orchestra, queue, repo, gate, start_runner, home, mode, files):
    task = add(queue, gate.first_attempt, attempts=2, on_retry=mode)
    before = checkout_state(repo)
    runner = start_runner("--worktree", "--lease=3", cwd=repo)
    (shell,) = gate.reached()
    runner.freeze()
    wait_until(lambda: not is_running(shell))
    drain(queue, cwd=repo, worktree=True)
    runner.send_signal(signal.SIGCONT)
    runner.ends()
    task = orchestra.task(task)
    assert outcomes(orchestra, task) == ["expired", "done"]
    assert (files_in(repo, task.history[0].saved_ref), files_in(repo, task.branch)) == ({"1"}, files)
    assert branches(repo) == {task.branch} and not trees_left(home) and checkout_state(repo) == before


def test_a_thawed_runner_that_nobody_replaced_tries_again(orchestra, queue, gate, start_runner):
    task = add(queue, gate.first_attempt, attempts=2)
    runner = start_runner("--lease=3")
    (shell,) = gate.reached()
    runner.freeze()
    wait_until(lambda: not is_running(shell))
    runner.send_signal(signal.SIGCONT)
    runner.ends()
    assert outcomes(orchestra, task) == ["expired", "done"]
    assert "its worker" in orchestra.task(task).history[0].error


def test_a_task_finished_at_its_deadline_is_not_reaped(engine, clock, orchestra, queue):
    task = queue.enqueue(lease=600)
    drain(queue, lambda task: clock.advance(601))
    assert not queue.claim("reaper") and outcomes(orchestra, task) == ["done"]


def test_a_stale_runner_that_had_finished_publishes_nothing(engine, orchestra, queue, repo, monkeypatch):
    task = add(queue, "touch $ORCHESTRA_ATTEMPT", attempts=2)
    publish = verify._note_change

    def overtaken(*args):
        monkeypatch.setattr(verify, "_note_change", publish)
        orchestra.cancel(task)
        orchestra.retry(task)
        drain(queue, cwd=repo, worktree=True)
        return publish(*args)

    monkeypatch.setattr(verify, "_note_change", overtaken)
    drain(queue, cwd=repo, worktree=True)
    task = orchestra.task(task)
    assert (files_in(repo, task.history[0].saved_ref), files_in(repo, task.branch)) == ({"1"}, {"2"})
    assert git(repo, "rev-parse", task.branch) == task.commit
    assert [event.type for event in orchestra.events()].count("acked") == 1


def test_a_runner_frozen_in_the_write_lock_is_killed(orchestra, queue, start_runner):
    task = add(queue, "true")
    start_runner("--lease=2", prelude=FROZEN_IN_FIRST_CLAIM).ends(-9)
    drain(queue)
    assert outcomes(orchestra, task) == ["done"]


def test_a_killed_supervisor_costs_one_attempt(orchestra, queue, gate):
    task = add(queue, gate.first_attempt, attempts=2)
    with working(queue) as worker:
        (shell,) = gate.reached()
        psutil.Process(shell).parent().kill()
        worker.result()
    assert [one.error for one in orchestra.task(task).history] == ["Its supervisor was killed.", None]
    assert not is_running(shell)


def start_with_strays(queue, gate, start_runner, home, tmp_path):
    """A runner whose task has a detached process, and another with an empty environment too."""
    programs = ["sleep", f"env -i {os.environ['PATH']}/sleep"]
    strays = "; ".join(f"(setsid {program} 600 & echo $! >>strays)" for program in programs)
    none_lives = "for pid in $(cat strays); do ! ps -o stat= -p $pid | grep -v Z || exit 1; done"
    task = add(queue, f"if test -e strays; then {none_lives}; else {strays}; {gate.script}; fi", attempts=2)
    runner = start_runner("--lease=1h")
    (shell,) = gate.reached()
    pids = [shell, *map(int, (tmp_path / "strays").read_text().split())]
    (listed,) = home.path.glob("attempts/*/*/processes")
    wait_until(lambda: f"\n{pids[-1]} " in listed.read_text())
    return task, runner, psutil.Process(shell).parent(), pids


@pytest.mark.parametrize("successor", ["gc", "a new worker", "a worker that has not cleared up"])
def test_a_runner_and_its_supervisor_killed_together(
    clock, orchestra, queue, gate, start_runner, home, tmp_path, monkeypatch, successor
):
    clock.now = time.time()
    task, runner, supervisor, pids = start_with_strays(queue, gate, start_runner, home, tmp_path)
    supervisor.suspend()
    runner.freeze()
    supervisor.kill()
    runner.kill()
    runner.wait()
    assert all(map(is_running, pids))
    (folder,) = trees_left(home)
    # The user's own: it is in the attempt's folder, and has a pid that the record names.
    with subprocess.Popen(["sleep", "600"], cwd=folder, start_new_session=True) as bystander:
        try:
            with open(folder / "processes", "a") as listed:
                print(bystander.pid, 1, machine.boot_id(), file=listed)
            if successor == "gc":
                cli("gc")
                assert not any(map(is_running, pids))
            elif successor != "a new worker":
                monkeypatch.setattr(Executor, "recover_dead_attempts", lambda _: None)
            clock.advance(7200)
            drain(queue)
            assert outcomes(orchestra, task) == ["expired", "done"]
            assert not any(map(is_running, pids)) and bystander.poll() is None
        finally:
            bystander.kill()


def test_a_killed_supervisor_leaves_no_detached_process(orchestra, queue, gate, start_runner, home, tmp_path):
    task, runner, supervisor, pids = start_with_strays(queue, gate, start_runner, home, tmp_path)
    supervisor.kill()
    runner.ends()
    assert outcomes(orchestra, task) == ["failed", "done"] and not any(map(is_running, pids))


def test_a_process_that_the_list_lacks_is_found_by_its_mark(tmp_path):
    marks = ["ours", "another attempt's"]
    ours, other = (subprocess.Popen(["sleep", "600"], env={**os.environ, record.MARK: one}) for one in marks)
    (tmp_path / "processes").write_text("ours\n")
    record.end_recorded(tmp_path / "processes")
    ended = ours.poll(), other.poll()
    for process in (ours, other):
        process.kill()
        process.wait()
    assert ended == (-signal.SIGTERM, None)


def test_each_step_may_outlast_leases(orchestra, queue, repo):
    task = add(queue, "sleep 4", setup="sleep 4", check="sleep 4")
    drain(queue, cwd=repo, worktree=True, lease=3, count=2)
    assert outcomes(orchestra, task) == ["done"]


def test_a_lease_too_short_to_keep_is_lengthened(clock, orchestra, queue):
    queue.enqueue(lease=0.001)
    drain(queue, lambda task: orchestra.task(task).visibility_deadline - clock.now)
    assert queue.tasks()[0].result == "1.0"


def test_a_machine_that_slept_keeps_its_leases(clock, orchestra, queue, gate, monkeypatch):
    asleep_since = clock.now
    wall = types.SimpleNamespace(
        monotonic=time.monotonic, time=lambda: time.time() + clock.now - asleep_since
    )
    monkeypatch.setattr(heartbeat, "time", wall)
    task = add(queue, gate.script, timeout=600)
    with working(queue, lease=600) as worker:
        gate.reached()
        with working(queue) as rival:
            # A heartbeat notices the jump only if it has read the clocks before.
            wait_until(lambda: [thread.name for thread in threading.enumerate()].count("heartbeat") == 2)
            # Inside a transaction, so that no other one straddles the jump.
            orchestra.database.write(lambda tx: clock.advance(8 * 3600))
            queue.enqueue(spec=task.spec)
            wait_until(lambda: (orchestra.task(task).visibility_deadline or 0) > clock.now)
            gate.open()
            worker.result(), rival.result()
    assert outcomes(orchestra, task) == ["done"]


@pytest.fixture
def sleep_for(clock, monkeypatch):
    """Moves the wall clock, and leaves the one that counts awake time."""
    slept = [0]
    monkeypatch.setattr(machine, "clock_offset_ms", lambda: sum(slept) * 1000)

    def sleep_for(seconds):
        slept.append(seconds)
        clock.advance(seconds)

    return sleep_for


def test_no_claim_after_a_sleep_takes_a_live_task(engine, clock, orchestra, queue, sleep_for):
    task, other = queue.enqueue(lease=30), add(queue, "true")
    (claim,) = queue.claim("holder")
    clock.advance(10)
    sleep_for(8 * 3600)
    with working(queue, "true"):
        wait_until(lambda: orchestra.task(other).state == "done")
    sleep_for(3600)
    assert not queue.claim("rival")
    assert orchestra.task(task).visibility_deadline == clock.now + 20
    # A sleep from before a renewal is not added to it, so a holder that dies loses its task on time.
    sleep_for(3600)
    claim.extend(30)
    clock.advance(31)
    assert queue.claim("rival")


def test_a_sleep_revives_no_lease_and_counts_only_on_its_machine(
    engine, clock, queue, sleep_for, monkeypatch
):
    queue.enqueue(lease=30)
    queue.claim("died before")
    clock.advance(31)
    sleep_for(3600)
    assert queue.claim("holder")
    sleep_for(3600)
    monkeypatch.setattr(machine, "boot_id", lambda: "another machine, or this one after a reboot")
    assert queue.claim("rival")


def test_a_database_that_is_away_while_preparing_spends_no_attempt(orchestra, queue, repo, monkeypatch):
    task, look_up = add(queue, "true", after=[add(queue, "touch file")]), queries.code_ancestors

    def away_once(*args):
        monkeypatch.setattr(queries, "code_ancestors", look_up)
        raise StoreUnavailable("It is restarting.")

    monkeypatch.setattr(queries, "code_ancestors", away_once)
    drain(queue, cwd=repo, worktree=True)
    assert outcomes(orchestra, task) == ["deferred", "done"]
