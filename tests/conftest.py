import contextlib
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from orchestra import Orchestra
from orchestra.home import Home
from orchestra.testing import ManualClock
from orchestra.workers.daemon import PANE_HOST, SERVER

from cluster import Cluster
from support import make_repo, processes_marked, wait_until

# The only programs that tests can find. An agent CLI installed on the machine must never be among them.
PROGRAMS = """
    awk basename bash cat chmod cp cut date dd dirname echo env false find git grep head kill less ln ls
    mkdir mkfifo mv nohup printf ps pwd rm sed seq setsid sh sleep sort stty tail tee test tmux touch tr
    true tty uname vim wc xargs yes
"""


@pytest.fixture(scope="session")
def search_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name in PROGRAMS.split():
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    for name, command in {"python": "", "python3": "", "orchestra": "-P -m orchestra"}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {command} "$@"\n')
        (folder / name).chmod(0o755)
    return str(folder)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, search_path):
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
    yield Home()
    for daemon in (SERVER, PANE_HOST):
        daemon.stop(Home())
    try:
        wait_until(lambda: not processes_marked(tmp_path), timeout=15)
    except AssertionError:
        left = processes_marked(tmp_path)
        commands = [process.cmdline() for process in left]
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        pytest.fail(f"processes left behind: {commands}")


@pytest.fixture(scope="session")
def cluster():
    with Cluster.start_new() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, monkeypatch, home):
    """Runs a test on each engine, by pointing ORCHESTRA_DB at an empty database."""
    if request.param == "postgres":
        monkeypatch.setenv("ORCHESTRA_DB", request.getfixturevalue("cluster").new_database())
    return request.param


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def orchestra(request, home):
    """The test's database. On both engines if the test uses `engine`, and on `clock` if it uses that."""
    given = {
        name: request.getfixturevalue(name) for name in ("engine", "clock") if name in request.fixturenames
    }
    with Orchestra.open(clock=given.get("clock")) as opened:
        yield opened


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "my répo")
