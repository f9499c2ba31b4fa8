"""What macOS and WSL do differently, imitated."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from orchestra import Orchestra, config
from orchestra import home as home_module
from orchestra.home import Home, pipe_folder
from orchestra.queue import graph
from orchestra.workers import Worker
from orchestra.workers.process.daemon import PANE_HOST, SERVER
from orchestra.workers.process.slot_resources import SlotResources
from orchestra.workspace.panes import site_of

from support import cli, git, wait_until

pytestmark = pytest.mark.cold_daemons


@pytest.fixture
def macos(monkeypatch):
    """Gives the folder that the release took for its home there, and the one of today."""
    monkeypatch.delenv("ORCHESTRA_HOME")
    monkeypatch.setattr(home_module, "sys", SimpleNamespace(platform="darwin"))
    return Path.home() / "Library/Application Support/orchestra", Path.home() / ".local/state/orchestra"


def test_a_new_home_on_macos_has_no_space(macos):
    old, new = macos
    config.set_value(Home(), "agent", "codex")
    Orchestra.open().close()
    assert (Home().path, Home().settings_file, old.is_symlink()) == (new, old / "config.toml", False)


def test_the_releases_home_on_macos_moves_whole(macos, released, repo, tmp_path, monkeypatch):
    old, new = macos
    with monkeypatch.context() as patch:
        patch.setenv("ORCHESTRA_HOME", str(old))
        config.set_value(Home(), "agent", "codex")
        released.python("from orchestra import Orchestra; Orchestra.open().queue('q').enqueue('')")
        script = f"echo said; touch edit '{tmp_path}/began'; sleep 600"
        worker = released.start("worker", "-q", "q", "--worktree", "--", "sh", "-c", script, cwd=repo)
        try:
            wait_until((tmp_path / "began").exists)
            wait_until(lambda: any("said" in log.read_text() for log in old.glob("logs/*.log")))
            patch.delenv("ORCHESTRA_HOME")
            before = Home()
            assert before.path == old
        finally:
            worker.kill()
            worker.wait()
    names = site_of(before), before.run_file("any").parent.name, before.root_token()
    home = wait_until(lambda: Home().path == new and Home())
    assert (site_of(home), home.run_file("any").parent.name, home.root_token()) == names
    assert config.load(home).agent == "codex" and Home(old).path == new
    with Orchestra.open() as orchestra:
        (task,) = orchestra.queue("q").tasks()
        orchestra.cancel(task)
        later = orchestra.queue("later").enqueue("")
        where = ["sh", "-c", 'echo "$PWD $ORCHESTRA_CACHE_DIR" >"$ORCHESTRA_RESULT_FILE"']
        Worker(orchestra.queue("later"), where, worktree=True, cwd=repo).run()
        assert [Path(one).is_relative_to(new) for one in orchestra.task(later).result.split()] == [True, True]
        (attempt,) = orchestra.task(task).history
    assert "said" in Path(attempt.log).read_text()
    assert "edit" in git(repo, "ls-tree", "--name-only", attempt.saved_ref)


def test_a_home_stays_under_a_running_daemon_and_a_move_that_was_cut_short_is_finished(macos, monkeypatch):
    old, new = macos
    SERVER.connect(first := Home(old)).close()
    try:
        assert Home().path == old
    finally:
        SERVER.stop(first)
    assert Home().path == new
    old.unlink()
    assert Home().path == new == old.resolve()


def test_a_home_that_cannot_be_moved_is_used_where_it_is(macos):
    old, new = macos
    token = Home(old).root_token()
    Home(new).root_token()
    assert (Home().path, Home().root_token()) == (old, token)


def start_daemon(daemon, home, preparation):
    code = f"import runpy\n{preparation}\nrunpy.run_module({daemon.module!r}, run_name='__main__')"
    subprocess.run([sys.executable, "-P", "-c", code], stdout=subprocess.PIPE, check=True)
    daemon.try_connect(home).close()
    return psutil.Process(daemon.pid(home))


@pytest.mark.parametrize("daemon", [SERVER, PANE_HOST], ids=lambda daemon: daemon.name)
def test_where_forking_is_unsafe_a_daemon_starts_itself_anew(daemon, home):
    never = "import os, orchestra.workers.process.daemon as daemon; daemon._MAY_FORK = False; os.fork = None"
    assert start_daemon(daemon, home, never).cmdline() == daemon.command


WINDOWS_DRIVE = f"""
import os
def mkfifo(path, make=os.mkfifo):
    if str(path).startswith(os.environ["ORCHESTRA_HOME"]):
        raise OSError({errno.EOPNOTSUPP}, "Operation not supported")
    make(path)
os.mkfifo = mkfifo
"""


@pytest.fixture
def windows_drive(home, monkeypatch):
    """The home and its database are on a disk that refuses FIFOs."""
    monkeypatch.setattr(os, "mkfifo", os.mkfifo)
    exec(WINDOWS_DRIVE, {})
    yield
    SERVER.stop(home)
    for marker in home.path.rglob(home_module.PIPES_ELSEWHERE):
        shutil.rmtree(pipe_folder(marker.parent))


def test_a_database_on_a_windows_drive_wakes_its_waiters(windows_drive, orchestra):
    with orchestra.database.watch(graph.topic("q")) as watch:
        assert not watch.wait(0)
        cli("enqueue", "q", "x")
        assert watch.wait(0)


def test_a_home_on_a_windows_drive_has_a_server_and_workers(windows_drive, orchestra, home):
    start_daemon(SERVER, home, WINDOWS_DRIVE)
    with closing(SlotResources(home)) as resources:
        assert resources.start_requests.is_fifo()
    task = orchestra.queue("q").enqueue("")
    Worker(orchestra.queue("q"), ["orchestra", "call", "whoami"]).run()
    assert orchestra.task(task).state == "done"
    assert not [path for path in home.path.rglob("*") if path.is_socket()]
