import os
import shutil
import sys

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Checkout, WorkRefused
from orchestra.workers.git import untrusted_files as tree_files

from support import git

REF = "refs/orchestra/saved/1"


def save(tree):
    """As another process would, from the folder alone."""
    return Checkout.recover(tree.folder).save(REF, "Saved")


def test_commits_edits_and_new_files_are_saved_and_the_tree_stays_as_it_was(repo, repository, attempt, files):
    tree = attempt(
        "touch b; git add b; git commit -m Own; echo edit > a.txt; touch c x.log y.log; git add -f y.log"
    )
    look = "git rev-parse HEAD; git status --porcelain"
    before = tree.sh(look)
    saved = save(tree)
    assert repository.ref(REF) == saved and tree.sh(look) == before
    assert files(saved) == {".gitignore", "a.txt", "b", "c", "y.log"}
    assert git(repo, "show", f"{saved}:a.txt") == "edit"
    assert git(repo, "log", "--format=%s", saved).split() == ["Saved", "Own", "Start"]
    tree.sh("touch later")
    assert "later" in files(save(tree))


def test_no_work_makes_no_ref(repository, attempt, blank):
    assert save(attempt("touch x.log", setup="touch .env; echo setup >> a.txt")) is None
    tree = blank()
    tree.create("main")
    tree.sh("touch half-installed")
    assert save(tree) is None and repository.ref(REF) is None


def test_what_the_check_does_is_never_saved(attempt):
    tree = attempt("touch b")
    commit = tree.commit("Work")
    tree.sh("touch report; git add report; git commit -m Check; git init nested")
    assert save(tree) == commit and tree.unsaveable() == []


@pytest.mark.parametrize(
    "damage",
    [
        'touch "$(git rev-parse --git-dir)/index.lock"',
        'echo junk > "$(git rev-parse --git-dir)/index"',
        'rm "$(git rev-parse --git-dir)/index"',
        'common=$(git rev-parse --git-common-dir); rm .git; git --git-dir="$common" worktree prune',
        "git update-index --assume-unchanged a.txt; git update-index --skip-worktree a.txt",
    ],
)
def test_work_survives_damage(repo, attempt, damage):
    tree = attempt(f"{damage}; echo edit > a.txt")
    assert git(repo, "show", f"{save(tree)}:a.txt") == "edit"
    assert git(repo, "show", f"{tree.commit('Work')}:a.txt") == "edit"
    assert tree.sh("git status --porcelain") == ""


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_a_half_done_operation_loses_neither_side(repo, attempt, side, operation):
    tree = attempt(f"echo mine > a.txt; git commit -am Mine; ! git {operation} side")
    saved = save(tree)
    assert {"Mine", "Side"} <= set(git(repo, "log", "--format=%s", saved).split())
    assert "<<<<<<<" in git(repo, "show", f"{saved}:a.txt")


def test_odd_names_and_changes_of_kind(attempt, files):
    tree = attempt(
        "mkdir d; touch d/f; git add d; rm -r d a.txt; ln -s a.txt d; mkdir a.txt; touch a.txt/f; mkfifo p"
    )
    names = {"-rf", ":(top)x", "*", "line\nbreak", 'q"\\ '}
    if sys.platform == "linux":
        names.add(os.fsdecode(b"caf\xe9"))
    for name in names:
        (tree.path / name).touch()
    assert files(save(tree)) == {".gitignore", "a.txt/f", "d", *names}


def test_nested_repositories_are_reported_and_cost_no_other_file(attempt, files):
    full = "git init {0}; git -C {0} commit --allow-empty -m Inner"
    tree = attempt(
        f"{full.format('added')}; git add -A; {full.format('full')}; git init empty; git init x.log",
        setup=full.format("tool"),
    )
    tree.sh("touch b git~1")
    assert files(save(tree)) == {".gitignore", "a.txt", "added", "b"}
    assert tree.unsaveable() == ["added", "empty", "full", "git~1"]
    with pytest.raises(WorkRefused, match="added, empty, full, git~1"):
        tree.commit("Work")
    assert Checkout.recover(tree.folder).unsaveable() == ["added", "empty", "full", "git~1"]


def test_an_unreadable_folder_is_reported(attempt):
    tree = attempt("mkdir shut; touch shut/work; chmod 0 shut")
    if os.access(tree.path / "shut", os.R_OK):
        pytest.skip("root can read any folder")
    assert tree.unsaveable() == ["shut"]
    tree.remove()


def test_commits_outlive_a_deleted_tree(attempt, files):
    tree = attempt("touch b .env; git add -f .; git commit -m Own", setup="touch .env")
    shutil.rmtree(tree.path)
    assert files(save(tree)) == {".gitignore", "a.txt", "b"}


def test_a_crash_in_remove_does_not_spoil_the_saved_work(repository, attempt, monkeypatch):
    tree = attempt("touch b c")
    saved = save(tree)
    with monkeypatch.context() as patch:
        patch.setattr(tree_files, "delete", lambda *_: (tree.path / "b").unlink(missing_ok=True))
        Checkout.recover(tree.folder).remove()
    assert tree.save(REF, "Late") == saved == repository.ref(REF)
    with pytest.raises(GitError, match="removed"):
        tree.commit("Late")


def test_a_save_that_fails_says_so(repo, repository, attempt):
    tree = attempt("touch b")
    repository.keep("refs/orchestra/saved", tree.start)
    with pytest.raises(GitError, match=REF):
        save(tree)
    (tree.folder / "checkout.json").write_text("{")
    with pytest.raises(GitError, match="Cannot read"):
        save(tree)
