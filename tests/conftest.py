import contextlib
import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from orchestra import Orchestra
from orchestra.home import Home
from orchestra.store.database import Database
from orchestra.testing import ManualClock
from orchestra.workers.process.daemon import PANE_HOST, SERVER

import release
import warm
from cluster import Cluster
from support import make_repo, processes_marked, wait_until

# The only programs that tests can find. An agent CLI installed on the machine must never be among them.
PROGRAMS = """
    awk basename bash cat chmod cp cut date dd dirname echo env false find git git-crypt git-lfs grep head
    kill less ln ls mkdir mkfifo mv nohup printf ps pwd rm sed seq setsid sh sleep sort stty tail tee test
    tmux touch tr true tty uname vim wc xargs yes
"""
# Tests make and delete files in great numbers, which is cheaper here than on a disk.
MEMORY = "/dev/shm"


def pytest_configure():
    if is_roomy(MEMORY):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)
    gc.set_threshold(100_000)
    # A shell starts background jobs with this ignored, which the processes under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    warm.stop()


@pytest.fixture(scope="session")
def search_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name in PROGRAMS.split():
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    python = f'exec "{sys.executable}"'
    if_warm = f'test -n "${warm.VARIABLE}" && {python} -P "{warm.__file__}" orchestra "$@"'
    scripts = {"python": python, "python3": python, "orchestra": f"{if_warm}\n{python} -P -m orchestra"}
    for name, script in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\n{script} "$@"\n')
        (folder / name).chmod(0o755)
    return str(folder)


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch, search_path):
    """Each test has its own HOME and Orchestra home, and fails if it leaves a process behind."""
    for name in list(os.environ):
        if name.startswith(("ORCHESTRA_", "HYPERPANES_", "HP_", "GIT", "GH_", "XDG_", "TMUX", "PG")):
            monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("ORCHESTRA_HOME", str(tmp_path / "orchestra home"))
    monkeypatch.setenv("PATH", search_path)
    monkeypatch.setenv("SHELL", str(Path(search_path) / "sh"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("ORCHESTRA_SCREEN", "pyte")
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("cold_daemons"):
        warm.fork_the_daemons(monkeypatch)
    older = psutil.pids()
    yield Home()
    for daemon in (SERVER, PANE_HOST):
        daemon.stop(Home())
    try:
        wait_until(lambda: not processes_marked(tmp_path, older), timeout=15)
    except AssertionError:
        left = processes_marked(tmp_path)
        commands = [process.cmdline() for process in left]
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        pytest.fail(f"processes left behind: {commands}")


@pytest.fixture(scope="session")
def cluster():
    with Cluster.start_new(under=MEMORY if is_roomy(MEMORY) else "/tmp") as running:
        yield running


def is_roomy(folder):
    """Well above the space at which workers pause, in a place where programs may run."""
    if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(folder).free > 4 * 2**30


# Migrating takes longer than most tests do, so `orchestra` opens a copy of one of these.
@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    Database(str(path := tmp_path_factory.mktemp("migrated") / "orchestra.db")).close()
    return path


@pytest.fixture(scope="session")
def migrated_postgres(cluster):
    Database(cluster.new_database("migrated")).close()
    return "migrated"


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, monkeypatch, home):
    """Runs a test on each engine, by pointing ORCHESTRA_DB at a database of its own."""
    if request.param == "postgres":
        fixture = request.getfixturevalue
        template = fixture("migrated_postgres") if "orchestra" in request.fixturenames else "template1"
        monkeypatch.setenv("ORCHESTRA_DB", fixture("cluster").new_database("current", template))
    return request.param


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def orchestra(request, home, migrated_sqlite):
    """The test's database. On both engines if the test uses `engine`, and on `clock` if it uses that."""
    given = {
        name: request.getfixturevalue(name) for name in ("engine", "clock") if name in request.fixturenames
    }
    if given.get("engine") != "postgres" and not os.path.exists(home.database):
        shutil.copy(migrated_sqlite, home.folder())
    with Orchestra.open(clock=given.get("clock")) as opened:
        yield opened


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "my répo")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return release.install(tmp_path_factory.mktemp("release"))
