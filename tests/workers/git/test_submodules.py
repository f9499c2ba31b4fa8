import shutil

import pytest

from orchestra.errors import GitError

from support import git, make_repo


def add_submodule(repo, source, path, *options):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", *options, source.as_uri(), path)
    git(repo, "commit", "-qm", f"Add {path}")


@pytest.fixture
def library(repo, tmp_path):
    """The upstream of the submodule `lib`."""
    library = make_repo(tmp_path / "library", {"code": "1\n"})
    add_submodule(repo, library, "lib")
    return library


def test_nested_submodules_come_from_the_users_copies(repo, tmp_path, library, attempt):
    inner = make_repo(tmp_path / "inner", {"deep": "deep\n"})
    add_submodule(repo / "lib", inner, "in ner", "--depth=1")
    git(repo, "commit", "-qam", "Use an unpushed commit")
    shutil.rmtree(library)
    shutil.rmtree(inner)
    configs = [repo / ".git/config", repo / ".git/modules/lib/config"]
    before = [config.read_text() for config in configs]
    tree = attempt("cd lib/in*; echo more >> deep; git commit -am More; cd ..; git commit -am Bump")
    commit = tree.commit("Work")
    assert tree.unsaveable() == []
    assert tree.sh("git -C lib remote get-url origin") == library.as_uri()
    tree.remove()
    assert attempt(parents=[commit]).sh("cat lib/in*/deep") == "deep\nmore"
    assert [config.read_text() for config in configs] == before
    assert git(repo, "status", "--porcelain") == ""


def test_a_saved_commit_inside_survives_removal(repo, library, attempt):
    tree = attempt("cd lib; touch new; git add -A; git commit -m Inside", setup="touch lib/.env")
    saved = tree.save("refs/orchestra/saved", "Saved")
    assert tree.unsaveable() == []
    tree.remove()
    git(repo / "lib", "gc", "-q", "--prune=now")
    inside = git(repo, "rev-parse", f"{saved}:lib")
    assert git(repo / "lib", "ls-tree", "--name-only", inside).split() == ["code", "new"]


def test_only_the_commands_uncommitted_changes_are_unsaveable(library, attempt):
    tree = attempt(setup="touch lib/built; echo setup >> lib/code")
    assert tree.unsaveable() == []
    tree.sh("echo work >> lib/code")
    assert tree.unsaveable() == ["lib"]
    tree.sh("rm -rf lib/.git")
    assert tree.unsaveable() == ["lib"]


def test_without_a_local_copy_it_is_cloned_and_its_commits_still_reach_dependents(repo, library, attempt):
    git(repo, "submodule", "-q", "deinit", "lib")
    assert attempt().sh("cat lib/code") == "1"
    shutil.rmtree(repo / ".git/modules")
    git(repo, "config", "--global", "protocol.file.allow", "always")
    before = (repo / ".git/config").read_text()
    tree = attempt("cd lib; echo 2 > code; git commit -am Two")
    commit = tree.commit("Work")
    tree.remove()
    assert attempt(parents=[commit]).sh("cat lib/code") == "2"
    assert (repo / ".git/config").read_text() == before


def test_a_submodule_out_of_reach_names_the_fix(repo, library, attempt):
    git(repo, "submodule", "-q", "deinit", "lib")
    shutil.rmtree(repo / ".git/modules")
    shutil.rmtree(library)
    with pytest.raises(GitError, match=r"submodule lib.*submodule\.lib\.update"):
        attempt()
    git(repo, "config", "submodule.lib.update", "none")
    assert attempt().sh("ls lib") == ""
