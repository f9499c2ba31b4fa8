import os

import pytest

from orchestra.workers.panes.client import Launch, PaneHost


@pytest.fixture
def host(home):
    with PaneHost(home) as host:
        yield host
    log = home.run_file("pane-host.log")
    assert not log.exists() or "Traceback" not in log.read_text()


@pytest.fixture(params=["pyte", "ghostty"])
def each_engine(request, home, monkeypatch):
    """Other tests get pyte, which loads faster."""
    if request.param == "ghostty":
        pytest.importorskip("pyghostty")
    monkeypatch.setenv("ORCHESTRA_SCREEN", request.param)


@pytest.fixture
def launch(tmp_path):
    """Makes the launch of a shell script."""

    def make(script, pane_id="p", **fields):
        env = {"HOME": os.environ["HOME"], "PATH": os.environ["PATH"], "TERM": "xterm-256color"}
        return Launch(pane_id, **{"argv": ["sh", "-c", script], "cwd": str(tmp_path), "env": env, **fields})

    return make


@pytest.fixture
def start(host, launch):
    """Starts a script, and waits until it has printed `ready`, or with no `ready` until it has exited."""

    def run(script, pane_id="p", ready=None, **fields):
        since = host.processes([pane_id])[pane_id].cursor
        host.spawn([launch(script, pane_id, **fields)])
        assert host.wait(pane_id, text=ready, since=since, timeout_ms=60_000).matched
        return host.processes([pane_id])[pane_id]

    return run
