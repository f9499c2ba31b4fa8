import contextlib
import json
import os
import shutil

import pytest

from orchestra import config
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.views import as_json
from orchestra.workers.process import bwrap

from callers import person, services
from worker_process import add, drain

__all__ = ["person", "services"]

BWRAP, PROBLEM = shutil.which("bwrap"), bwrap.problem()


@pytest.fixture
def programs(home, tmp_path, monkeypatch, search_path):
    """A folder that is first on PATH, with bwrap in it."""
    if PROBLEM:
        pytest.skip(PROBLEM)
    (folder := tmp_path / "programs").mkdir()
    (folder / "bwrap").symlink_to(BWRAP)
    monkeypatch.setenv("PATH", f"{folder}:{search_path}")
    config.set_value(home, "sandbox.read", [search_path])
    return folder


@pytest.fixture
def queue(orchestra):
    return orchestra.queue("q")


@pytest.fixture
def run(programs, orchestra, queue, repo):
    """Runs a script as a sandboxed task. What it prints is the task's result."""

    def run(script, *, expect="done", **spec):
        task = add(queue, f'set -e; exec >"$ORCHESTRA_RESULT_FILE"\n{script}', **spec)
        drain(queue, cwd=repo, sandbox=True)
        task = orchestra.task(task)
        with open(task.history[-1].log) as log:
            assert task.state == expect, log.read()
        return task

    return run


@pytest.fixture
def call(orchestra, repo):
    with contextlib.closing(Services(orchestra)) as services:

        def call(tool, /, *, token=None, under=None, **arguments):
            origin = CallerContext(token or services.root_token, str(repo), dict(os.environ), under)
            return json.loads(as_json(invoke(services, origin, tool, arguments)))

        yield call
