"""A pytest plugin. In your top conftest.py: `pytest_plugins = ["orchestra.testing.fixtures"]`.

From then on each test has its own home and database, and every agent is the stand-in.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from orchestra.core import Orchestra
from orchestra.testing import ManualClock
from orchestra.testing.offline import StandIn
from orchestra.workers.process.daemon import PANE_HOST, SERVER


@contextmanager
def _offline(folder: Path) -> Iterator[StandIn]:
    made = StandIn(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in made.environment().items():
            if value is None:
                patch.delenv(name)
            else:
                patch.setenv(name, value)
        try:
            yield made
        finally:
            for daemon in (SERVER, PANE_HOST):
                daemon.stop(made.home)


def pytest_configure(config: pytest.Config) -> None:
    """Imports, and fixtures that outlive a test, must not reach a real agent either."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="orchestra-"))
    stack.enter_context(_offline(Path(folder)))


@pytest.fixture(autouse=True)
def stand_in(tmp_path_factory: pytest.TempPathFactory) -> Iterator[StandIn]:
    """Ask for it to say what the agents do: `stand_in.script("write a.txt hello; say Done")`."""
    with _offline(tmp_path_factory.mktemp("orchestra")) as made:
        yield made


@pytest.fixture
def orchestra_clock() -> ManualClock:
    """The clock of the `orchestra` fixture, in a test that asks for both."""
    return ManualClock()


@pytest.fixture
def orchestra(stand_in: StandIn, request: pytest.FixtureRequest) -> Iterator[Orchestra]:
    """The test's database, which its pipelines use too."""
    clock = request.getfixturevalue("orchestra_clock") if "orchestra_clock" in request.fixturenames else None
    with closing(Orchestra.open(stand_in.home.database, durability="normal", clock=clock)) as opened:
        yield opened


@pytest.fixture
def orchestra_repo(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A new git repository with one commit, as the current directory."""
    # Under a git hook, these would point git at the real repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    repository = tmp_path / "repo"
    repository.mkdir()
    (repository / "README.md").write_text("A repository for a test.\n", encoding="utf-8")
    plain = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in ("init -q -b main", "add README.md", "commit -q -m Start"):
        subprocess.run([*git, *arguments.split()], cwd=repository, env=plain, check=True)
    monkeypatch.chdir(repository)
    return repository
