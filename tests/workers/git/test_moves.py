"""Whose commits are whose, after a task has reset, fetched, pulled or pushed."""

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Resume, WorkRefused

from support import git

REF = "refs/orchestra/saved"


def add(repo, name):
    (repo / name).write_text(f"{name}\n")
    git(repo, "add", name)
    git(repo, "commit", "-qm", name)


@pytest.fixture
def origin(repo, tmp_path):
    """A remote whose branch `ahead`, tagged v2, has three commits that the user has not fetched."""
    git(tmp_path, "clone", "-q", str(repo), "origin")
    git(origin := tmp_path / "origin", "switch", "-qc", "ahead")
    for name in ("far1", "far2", "far3"):
        add(origin, name)
    git(origin, "tag", "v2")
    git(repo, "remote", "add", "origin", origin.as_uri())
    return origin


@pytest.fixture
def changed(repo):
    """Commits, and lists the paths that the result changes."""
    return lambda tree: git(repo, "diff", "--name-only", tree.start, tree.commit("Work")).split()


@pytest.mark.parametrize("move", ["reset --soft", "reset", "reset --hard", "checkout"])
def test_a_move_to_a_newer_commit_neither_takes_nor_undoes_it(repo, attempt, side, changed, move):
    tree = attempt(f"git {move} side; touch own; git add -A; git commit -m Own")
    assert changed(tree) == ["own"]
    git(repo, "switch", "-q", "side")
    git(repo, "merge", "-q", tree.commit("Work"))
    assert (repo / "a.txt").read_text() == "side\n"


@pytest.mark.parametrize(
    "script",
    [
        "git merge side; touch own",
        "git merge side; git commit --allow-empty -m Oops; git reset --soft HEAD~; touch own",
        "touch own; git add own; git commit -m Own; git rebase side",
        "touch own; git add own; git commit -m Own; git merge side",
    ],
)
def test_a_newer_commit_that_it_merged_is_kept_also_when_resumed(repository, attempt, side, changed, script):
    tree = attempt(script)
    assert changed(tree) == ["a.txt", "own"] and repository.is_ancestor(side, tree.commit("Work"))
    again = attempt("touch more", resume=Resume(tree.start, tree.save(REF, "Saved")))
    assert changed(again) == ["a.txt", "more", "own"]


@pytest.mark.parametrize("share", ["git push origin HEAD:refs/heads/t; git fetch origin", "git fetch . HEAD"])
def test_its_commit_is_still_its_own_once_it_has_fetched_it(attempt, origin, side, changed, share):
    script = f"git checkout main; touch own; git add own; git commit -m Own; {share}"
    assert changed(attempt(script, parents=[side])) == ["own"]
    with pytest.raises(WorkRefused, match="Symlinks"):
        attempt(f"git push origin :t || true; ln -s /etc l; git add l; git commit -m L; {share}").commit("W")


@pytest.mark.parametrize(
    ("setup", "script"),
    [
        ("", "git fetch origin; git checkout origin/ahead~"),
        ("", "git fetch origin ahead:mine; git fetch origin main; git checkout mine"),
        ("git fetch origin", "git fetch origin main; git checkout origin/ahead"),
    ],
)
def test_fetched_commits_are_not_its_own(attempt, origin, side, changed, setup, script):
    assert changed(attempt(f"{script}; touch own", setup=setup, parents=[side])) == ["own"]


@pytest.mark.parametrize("fetch", ["--tags origin", "--depth=1 origin tag v2", "--depth=1 origin ahead:mine"])
def test_what_it_only_fetched_is_not_saved(attempt, origin, changed, fetch):
    tree = attempt(f"git fetch {fetch}; git fetch --no-tags origin main; touch own")
    assert changed(tree) == ["own"] and tree.save(REF, "Saved", accepted=True) is None


def test_what_it_pulled_arrives_whole(repo, attempt, origin, changed):
    tree = attempt("touch own; git add own; git commit -m Own; git pull --no-rebase origin ahead")
    assert changed(tree) == ["far1", "far2", "far3", "own"]
    tree.save(REF, "Saved")
    git(repo, "fsck", "--connectivity-only")


def test_a_cleared_reflog_does_not_hide_a_reset(attempt, side, changed):
    script = (
        "git reset --hard main; git reflog expire --expire=all --all; touch own; git add .; git commit -m O"
    )
    assert changed(attempt(script, parents=[side])) == ["own"]


@pytest.mark.parametrize("first", ["git switch -c topic", "echo x >a.txt; git stash"])
def test_an_amend_that_deletes_a_file_of_its_start_counts(attempt, changed, first):
    parent = attempt("touch b c").commit("Parent")
    assert changed(attempt(f"{first}; git rm b; git commit --amend -m Less", parents=[parent])) == ["b"]


def test_work_is_resumed_from_before_a_bisection(repo, attempt, changed):
    commits = "for n in 1 2 3 4; do touch $n; git add $n; git commit -m $n; done"
    tree = attempt(f"{commits}; git bisect start HEAD main")
    for expected in (["1", "2", "3", "4", "more"], ["1", "2", "3", "4", "more"]):
        tree = attempt("touch more", resume=Resume(tree.start, tree.save(REF, "Saved")))
        assert changed(tree) == expected


def test_a_history_that_it_fetched_in_part_never_enters_the_repository(repo, attempt, origin, changed):
    look = "git fetch --depth=1 origin ahead; git checkout FETCH_HEAD"
    assert changed(attempt(f"{look}; git checkout -; touch own")) == ["own"]
    with pytest.raises(GitError):
        attempt(f"{look}; touch own").save(REF, "Saved")
    assert git(origin, "rev-parse", "ahead") not in git(
        repo, "cat-file", "--batch-all-objects", "--batch-check"
    )
