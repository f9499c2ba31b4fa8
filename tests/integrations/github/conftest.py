import shutil

import pytest

from .fake import TOKEN, FakeGitHub
from .world import World
from support import git, make_repo


@pytest.fixture
def fake(clock, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    server = FakeGitHub(clock)
    yield server
    server.close()
    assert server.violations == []


@pytest.fixture(scope="session")
def _clones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clones")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
        patch.setenv("GIT_TEMPLATE_DIR", "")
        clone = make_repo(folder / "my répo", {"README.md": "A shop.\n"})
        git(folder, "init", "-q", "--bare", "-b", "main", "acme/shop.git")
        git(clone, "push", "-q", "../acme/shop.git", "main")
    return folder


@pytest.fixture
def clone(_clones, tmp_path):
    """Its origin is the bare repository acme/shop.git beside it."""
    shutil.copytree(_clones, tmp_path, dirs_exist_ok=True)
    git(tmp_path / "my répo", "remote", "add", "origin", tmp_path / "acme/shop.git")
    return tmp_path / "my répo"


@pytest.fixture
def world(fake, orchestra, clone, tmp_path):
    return World(fake, orchestra, clone, tmp_path)
