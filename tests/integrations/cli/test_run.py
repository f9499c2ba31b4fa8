"""`orchestra run` and its workers, interrupted in every way."""

import json
import os
import shlex
import signal
import subprocess

import pytest
from ptyprocess import PtyProcess

from orchestra.integrations.cli import summary
from orchestra.queue import worker_registry
from orchestra.workers.process.daemon import PANE_HOST, SERVER

from support import cli, git, is_running, wait_until


class Run:
    """A plan of two tasks. The first writes a file, and stops half way until its gate opens."""

    def __init__(self, orchestra, repo, folder):
        self.orchestra, self.repo, self.gate, self.started = orchestra, repo, folder / "gate", folder / "pids"
        self.processes = []
        gate, started = shlex.quote(str(self.gate)), shlex.quote(str(self.started))
        first = (
            f"echo $ORCHESTRA_ATTEMPT >> first; echo $$ >> {started}; until test -e {gate}; do sleep .1; done"
        )
        tasks = [{"key": "first", "run": first}, {"key": "last", "run": "cp first last", "after": "first"}]
        self.plan = folder / "plan.json"
        self.plan.write_text(json.dumps({"on_retry": "continue", "task": tasks}))
        self.argv = ["orchestra", "run", str(self.plan), "-j", "1"]
        self.head = git(repo, "rev-parse", "HEAD")

    def start(self, *flags):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.processes.append(subprocess.Popen([*self.argv, *flags], cwd=self.repo, **pipes))
        return self.processes[-1]

    def pids(self):
        return list(map(int, self.started.read_text().split())) if self.started.exists() else []

    def reach_attempt(self, number):
        wait_until(lambda: len(self.pids()) >= number)

    def workers(self):
        return [entry.pid for entry in self.orchestra.database.read(worker_registry.entries) if entry.alive]

    def assert_done(self, outcomes):
        """Each task was done once, with the work of every attempt, and the checkout is as it was."""
        wait_until(lambda: self.orchestra.task("last").state == "done")
        assert [one.outcome for one in self.orchestra.task("first").history] == outcomes
        assert [one.outcome for one in self.orchestra.task("last").history] == ["done"]
        kept = git(self.repo, "show", f"{self.orchestra.task('last').commit}:last")
        assert len(kept.split()) == len(outcomes)
        assert not any(map(is_running, self.pids()))
        assert (git(self.repo, "rev-parse", "HEAD"), git(self.repo, "status", "--porcelain")) == (
            self.head,
            "",
        )
        wait_until(lambda: not self.workers())


@pytest.fixture
def run(orchestra, repo, tmp_path):
    yield (run := Run(orchestra, repo, tmp_path))
    for process in run.processes:
        with process:
            process.kill()


def output_of(process, expect=0):
    shown, _ = process.communicate(timeout=120)
    assert process.returncode == expect, shown
    return shown


@pytest.mark.cold_daemons
def test_ctrl_c_saves_and_the_same_command_resumes(run, orchestra, home):
    process = run.start()
    run.reach_attempt(1)
    process.send_signal(signal.SIGINT)
    assert f"To go on: {shlex.join(run.argv)}\n" in output_of(process, 130)
    task = orchestra.task("first")
    assert (task.state, task.attempts, run.workers()) == ("queued", 0, [])
    run.gate.touch()
    shown = output_of(run.start())
    run.assert_done(["released", "done"])
    branch = orchestra.task("last").branch
    assert f"last done 1 file +2 -0 unverified {branch}" in " ".join(shown.split())
    assert "orchestra land plan.1" in shown
    assert "\x1b" not in shown
    assert not any(home.folder("recipes").iterdir())


def test_after_sigkill_the_same_command_adopts_the_live_worker(run):
    process = run.start()
    run.reach_attempt(1)
    workers = run.workers()
    process.kill()
    process = run.start()
    assert "2 of them submitted before" in process.stdout.readline()
    assert run.workers() == workers
    run.gate.touch()
    output_of(process)
    run.assert_done(["done"])


def test_sigkill_of_the_server_and_then_of_the_runner_loses_nothing(run, home):
    process = run.start("--json")
    run.reach_attempt(1)
    os.kill(wait_until(lambda: SERVER.pid(home)), signal.SIGKILL)
    os.kill(*run.workers(), signal.SIGKILL)
    run.reach_attempt(2)
    run.gate.touch()
    assert [task["state"] for task in json.loads(output_of(process))["tasks"]] == ["done", "done"]
    run.assert_done(["expired", "done"])


def test_detached_work_outlives_its_runner_and_its_pane_host(run, home):
    assert json.loads(output_of(run.start("--detach", "--json")))["paneIds"]
    run.reach_attempt(1)
    os.kill(*run.workers(), signal.SIGKILL)
    run.reach_attempt(2)
    os.kill(PANE_HOST.pid(home), signal.SIGKILL)
    run.reach_attempt(3)
    run.gate.touch()
    run.assert_done(["expired", "released", "done"])
    wait_until(lambda: not any(home.folder("recipes").iterdir()))


@pytest.mark.cold_daemons
def test_a_terminal_shows_a_live_table_and_closing_it_leaves_the_work_going(run):
    terminal = PtyProcess.spawn(run.argv, cwd=run.repo, env=os.environ | {"TERM": "xterm"})
    try:
        shown = b""
        while not (b"working" in shown and b"0/2 done" in shown):
            shown += terminal.read()
    finally:
        terminal.fileobj.close()
        wait_until(lambda: not terminal.isalive())
    run.gate.touch()
    run.assert_done(["done"])


def test_a_failure_exits_1_and_retry_gives_the_goal_its_workers_back(run, orchestra, command):
    plan = json.loads(run.plan.read_text())
    plan["task"][0] |= {"run": f"echo 1 >> first; test -e {shlex.quote(str(run.gate))}", "max_attempts": 1}
    run.plan.write_text(json.dumps(plan))
    shown = output_of(run.start(), 1)
    assert "0 of 2 tasks done" in shown
    assert f"orchestra retry {orchestra.task('first').id8}" in shown
    assert not run.workers()
    run.gate.touch()
    assert "Its goal has 1 worker" in command("retry", "first").stdout
    run.assert_done(["failed", "done"])


def test_workers_that_cannot_start_end_the_run_and_the_next_run_tries_again(run, tmp_path, orchestra):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import os, sys\nif 'worker' in sys.orig_argv: os.write(1, b'cannot start'); os._exit(9)\n"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = cli(*run.argv[1:], "-j", 2, cwd=run.repo, env=env, expect=1).stderr
    assert "The workers keep failing" in shown
    assert "cannot start" in shown
    run.gate.touch()
    output_of(run.start())
    run.assert_done(["done"])


def test_the_summary_shows_the_fix_of_a_long_error_once():
    error = f"{'The cause is long. ' * 40}Set `setup` to fix it."
    tasks = [{"key": key, "state": "failed", "attempts": 1, "error": f"{error}\noutput"} for key in "ab"]
    outcome = {"goalId": "g", "tasks": tasks, "bill": {"runs": 0}}
    need = {"taskId": "0" * 8, "key": "a", "reason": error, "fix": "orchestra retry a"}
    for state in ("failed", "queued"):
        step = summary.next_step(outcome | {"needsYou": [need | {"state": state}]}, "orchestra run plan")
        assert (summary.render(outcome, step) + step).count("Set `setup` to fix it.") == 1
