"""`orchestra selftest`, as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from orchestra import Orchestra

from support import cli, is_running, processes_marked, wait_until

# The token drops out of every statement that the queue then builds. The guard on the state stays.
WITHOUT_THE_FENCE = """
from sqlalchemy import true
from orchestra.store import sql
among = sql.among
sql.among = lambda column, name: true() if column.name == "fencing_token" else among(column, name)
from orchestra.__main__ import main
main()
"""


FREEZING_AS_AN_ORPHAN = """
import os, pathlib, signal
from orchestra.integrations.selftest.child import Child
from orchestra.integrations.selftest.scratch import Scratch

def work():
    pathlib.Path(folder, "working").touch()
    while os.getppid() == parent:
        os.sched_yield()
    os.kill(os.getpid(), signal.SIGSTOP)

parent, folder = os.getpid(), pathlib.Path(os.environ["TMPDIR"])
child = Child(Scratch.create(folder, None), "producer", work)
while not (folder / "working").exists():
    os.sched_yield()
print(child.pid, flush=True)
os._exit(0)
"""


ENDED_WHILE_STARTING_A_CHILD = """
import os, psutil, shutil, signal
from orchestra.__main__ import main
from orchestra.integrations.selftest import child

live, rmtree = child._child_main, shutil.rmtree
child._child_main = lambda *given: (os.kill(os.getppid(), signal.SIGTERM), live(*given))
shutil.rmtree = lambda folder: (print("children:", psutil.Process().children()), rmtree(folder))
main()
"""


@pytest.fixture(autouse=True)
def scratch_root(tmp_path, monkeypatch):
    (tmp_path / "temp é").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp é"))
    return tmp_path / "temp é"


def test_a_short_run_finds_nothing_and_leaves_nothing(engine, home, tmp_path, scratch_root, monkeypatch):
    named = ["--db", os.environ["ORCHESTRA_DB"]] if engine == "postgres" else []
    monkeypatch.setenv("ORCHESTRA_DB", str(tmp_path / "real.db"))
    report = json.loads(cli("selftest", "--faults", 15, "--seed", 1, "--json", *named).stdout)
    assert (report["ok"], report["findings"], set(report["violations"].values())) == (True, [], {0})
    assert report["faults"] >= 15 and report["staleWritesRefused"] >= 12
    assert report["attempts"] > report["tasks"] > report["goalTasks"] > 0
    assert report["goals"] > 0 and report["commitsAccepted"] > 0
    assert {"changesLost", "changesDoubled", "changesUnchecked"} < report["violations"].keys()
    assert report["database"].startswith("postgresql://tester:***@" if named else str(scratch_root))
    assert not (home.path.exists() or (tmp_path / "real.db").exists() or any(scratch_root.iterdir()))
    if named:
        with Orchestra.open(named[1]) as orchestra:
            assert orchestra.queues() == {}


def test_it_catches_a_queue_whose_fence_was_removed(scratch_root):
    command = [sys.executable, "-c", WITHOUT_THE_FENCE, "selftest", "--seconds=0", "--seed=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    [line] = [line for line in done.stdout.splitlines() if line.endswith("stale writes accepted")]
    assert int(line.split()[0]) > 0
    [evidence] = scratch_root.iterdir()
    assert "took a late" in done.stdout and str(evidence) in done.stdout


def test_a_database_with_other_tasks_is_refused(engine, orchestra, scratch_root):
    task = orchestra.queue("build").enqueue()
    refusal = cli("--db", orchestra.home.database, "selftest", expect=2)
    assert "holds tasks of the queue 'build'" in refusal.stderr
    assert orchestra.queue("build").tasks() == [task]
    assert not any(scratch_root.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a frozen orphan")
def test_a_child_that_freezes_after_its_parent_has_died_ends_too():
    pid = int(subprocess.check_output([sys.executable, "-c", FREEZING_AS_AN_ORPHAN]))
    wait_until(lambda: not is_running(pid), timeout=20)


def test_a_child_that_is_just_starting_ends_before_its_folder_goes():
    command = [sys.executable, "-c", ENDED_WHILE_STARTING_A_CHILD, "selftest"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (130, "children: []")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_it_early_leaves_no_process(number, tmp_path, scratch_root):
    with subprocess.Popen(["orchestra", "selftest", "--seconds=1h"], stdout=subprocess.DEVNULL) as running:
        try:
            wait_until(lambda: any("started" in one.read_text() for one in scratch_root.glob("*/journal")))
        finally:
            running.send_signal(number)
    wait_until(lambda: not processes_marked(tmp_path))
    assert number == signal.SIGKILL or not any(scratch_root.iterdir())
