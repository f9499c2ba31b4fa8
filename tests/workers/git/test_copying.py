import os

import pytest

from orchestra.errors import InvalidInput
from orchestra.workers.git import Checkout


@pytest.fixture
def tree(blank):
    tree = blank()
    tree.create("main")
    return tree


def test_ignored_files_dotfiles_folders_and_symlinks_are_copied(repo, tree):
    for name in (".env", "x.log", "app/.env", "app/other", "deps/bin/tool", "deps/.git/HEAD", ".git/.env"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).touch(0o755)
    (repo / "deps/loop").symlink_to("..")
    os.mkfifo(repo / "deps/pipe")
    tree.copy(["**/.env", "*.log", "deps/", "absent"])
    found = tree.sh("find . ! -type d ! -name '.git*'").split()
    assert set(found) == {"./.env", "./a.txt", "./app/.env", "./deps/bin/tool", "./deps/loop", "./x.log"}
    assert os.readlink(tree.path / "deps/loop") == ".." and os.access(tree.path / "deps/bin/tool", os.X_OK)


def test_only_its_exact_name_replaces_a_tracked_file(blank, side):
    tree = blank()
    tree.create(side)
    tree.copy(["*"])
    assert (tree.path / "a.txt").read_text() == "side\n"
    tree.copy(["a.txt"])
    assert (tree.path / "a.txt").read_text().startswith("one")


def test_nothing_outside_is_read_or_written(repo, tmp_path, tree):
    (tmp_path / "outside").mkdir()
    (repo / "link").symlink_to(tmp_path / "outside")
    for pattern in ("../outside", str(tmp_path), "~/x", ".git/config", "", "link/*"):
        with pytest.raises(InvalidInput, match="Cannot copy"):
            tree.copy([pattern])
    (repo / "conf").mkdir()
    (repo / "conf/local").touch()
    (tree.path / "conf").symlink_to(tmp_path / "outside")
    tree.copy(["conf/local"])
    assert (tree.path / "conf/local").exists() and not os.listdir(tmp_path / "outside")


def test_a_tree_inside_the_checkout_is_not_copied_into_itself(repo, repository):
    (repo / "home").mkdir()
    tree = Checkout(repository, repo / "home")
    tree.create("main")
    tree.copy(["**"])
    assert not (tree.path / "home").exists()
