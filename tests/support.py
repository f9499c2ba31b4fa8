"""Helpers that many test files share."""

import contextlib
import json
import os
import subprocess
import sys
import time
import traceback

import psutil
import pytest
import sqlalchemy

from orchestra.home import Home

import warm


def wait_until(condition, timeout=60):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_marked(folder, older=()):
    """The processes that a test started: those whose HOME lies in its own folder."""
    found = []
    for pid in set(psutil.pids()) - {os.getpid(), *older}:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get("HOME", "").startswith(f"{folder}/"):
                found.append(process)
    return found


def is_in_a_call():
    """Whether any thread of this process is running a tool."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(
        frame.f_globals["__name__"] == "orchestra.integrations.tools.core.dispatch" for frame in frames
    )


def git(repo, *args):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "maintenance.auto=0"]
    done = subprocess.run(["git", *settings, *args], cwd=repo, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def needs_git(*version):
    if tuple(map(int, git("/", "--version").split()[2].split(".")[:2])) < version:
        pytest.skip("git is too old")


def make_repo(path, files=None):
    """A repository on `main` with one commit. Like the test's HOME, it has no git identity."""
    path.mkdir(parents=True)
    git(path, "init", "-q", "-b", "main")
    for name, text in (files or {"README.md": f"{path}\n"}).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    git(path, "add", "-A")
    git(path, "commit", "-q", "-m", "Start")
    return path


def cli(*args, cwd=None, expect=0, **options):
    """Run `orchestra` as a user does, and check its exit code."""
    program = ["orchestra"] if options else warm.python_module("orchestra")
    done = subprocess.run([*program, *map(str, args)], cwd=cwd, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def cli_json(*args, **options):
    return json.loads(cli("--json", *args, **options).stdout)


@contextlib.contextmanager
def connect():
    """A user's own connection to the test's database, in a transaction."""
    address = Home().database
    url = address if "://" in address else sqlalchemy.URL.create("sqlite", database=address)
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        yield connection
