import contextlib
from pathlib import Path

import pytest

from orchestra.workers.process.daemon import PANE_HOST, SERVER

from .examples import blocks_to_run
from .shell import Shell
from callers import person, services

__all__ = ["person", "services"]


@pytest.fixture
def shell(request, orchestra, monkeypatch, search_path):
    monkeypatch.setenv("PATH", f"{Path.home()}/.local/bin:{search_path}")
    with contextlib.closing(Shell(blocks_to_run(request.param), search_path)) as opened:
        yield opened
    assert not opened.blocks, "Paste these in the page's test, or give the reason in NOT_RUN."


@pytest.fixture
def server(shell, home):
    """A fork, which costs less than the server that a command would start."""
    SERVER.connect(home).close()


@pytest.fixture
def pane_host(shell, home):
    PANE_HOST.connect(home).close()
