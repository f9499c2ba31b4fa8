import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Checkout, MergeConflict, Resume, merging

from support import git


def test_a_diamonds_last_task_sees_every_ancestor(repository, attempt, files):
    top = attempt("touch top").commit("Top")
    left = attempt("touch left", parents=[top])
    assert left.start == top
    sides = [left.commit("Left"), attempt("touch right", parents=[top]).commit("Right")]
    last = attempt(parents=[top, *sides, top])
    assert last.sh("ls; git rev-parse HEAD^@").split() == ["a.txt", "left", "right", "top", *sides]
    assert last.commit("Nothing") == last.start


def test_a_conflict_names_its_paths(repo, attempt, blank):
    parents = [attempt(f"echo {n} > a.txt; echo {n} > 'b c'; touch {n}").commit("Work") for n in (1, 2)]
    with pytest.raises(MergeConflict, match=r"in a\.txt, b c\.") as caught:
        attempt(parents=parents)
    assert caught.value.paths == ("a.txt", "b c")


def test_a_missing_parent_is_named(attempt):
    with pytest.raises(GitError, match="1" * 40):
        attempt(parents=["1" * 40])


def test_resume_continues_from_the_saved_work(repository, attempt, files):
    first = attempt("touch b; git add b; git commit -m B; touch c")
    saved = first.save("refs/orchestra/saved", "Saved")
    first.remove()
    second = attempt("test -f c; touch d", resume=Resume(first.start, saved))
    commit = second.commit("Done")
    assert second.start == first.start
    assert {"b", "c", "d"} <= files(commit) and repository.is_ancestor(saved, commit)


@pytest.mark.parametrize(
    "command",
    [
        "git commit --amend -m Amended",
        "git reset --hard HEAD~",
        "git switch -c topic HEAD~",
        "git checkout --orphan fresh",
        "git switch --orphan empty",
        "git checkout main",
        "git reset --soft main",
        "rm .git",
    ],
)
def test_the_result_descends_from_start(repository, attempt, files, side, command):
    tree = attempt(f"{command}; touch new", parents=[side])
    commit = tree.commit("Work")
    assert repository.is_ancestor(side, commit)
    assert repository.diffstat(side, commit).paths == ("new",)
    assert tree.sh("cat a.txt") == "side"
    assert tree.sh("git rev-parse HEAD; git status --porcelain; git branch --show-current") == commit


def test_a_command_that_committed_everything_gets_no_further_commit(attempt):
    tree = attempt("touch b; git add b; git commit -m Mine", setup="touch .env")
    own = tree.sh("git rev-parse HEAD")
    assert tree.commit("Ours") == own


def test_the_users_settings_and_checkout_play_no_part(repo, tmp_path, attempt, blank, files, monkeypatch):
    parents = [attempt(f"mkdir {name}; touch {name}/f").commit("Work") for name in ("x", "y")]
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\ntouch '{tmp_path}/sprung'\nexit 1\n")
    trap.chmod(0o755)
    for hook in ("post-checkout", "post-merge", "pre-commit", "reference-transaction", "post-index-change"):
        (repo / ".git/hooks" / hook).symlink_to(trap)
    with (repo / ".git/config").open("a") as config:
        config.write(
            f"[core]\nfsmonitor={trap}\neditor={trap}\nautocrlf=true\nsafecrlf=true\nignoreStat=true\n"
            f"[gpg]\nprogram={trap}\n[commit]\ngpgSign=true\n[merge]\nff=only\nverifySignatures=true\n"
            "[pull]\ntwohead=ours\n[user]\nuseConfigOnly=true\n[status]\nshowUntrackedFiles=no\n"
        )
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    watched = [
        repo / "a.txt",
        *(repo / ".git" / name for name in ("index", "HEAD", "config", "info/exclude")),
    ]
    before = [path.read_bytes() for path in watched]

    tree = blank()
    tree.create(merging.merge(tree.repository.git, parents))
    (tree.path / "leftover").touch()
    tree.begin_work()
    (tree.path / "y/f").write_text("unix\n")
    commit = tree.commit("Work")
    tree.save("refs/orchestra/saved", "Saved")
    tree.repository.point_branch("worker/q/1", commit)
    tree.remove()

    assert files(commit) == {".gitignore", "a.txt", "x/f", "y/f"}
    assert tree.repository.diffstat(tree.start, commit).paths == ("y/f",)
    assert not (tmp_path / "sprung").exists()
    assert [path.read_bytes() for path in watched] == before


def test_commits_carry_the_users_identity_or_ours(repo, attempt):
    def authors():
        commit = attempt("git commit --allow-empty -m Own; touch b").commit("Ours")
        return git(repo, "log", "-2", "--format=%an %ae", commit).splitlines()

    assert authors() == ["Orchestra orchestra@localhost"] * 2
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@example.invalid")
    assert authors() == ["Ada ada@example.invalid"] * 2


CREATE_IN_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from orchestra.workers.git import Repository, Checkout

repository = Repository.find(sys.argv[1])
with ThreadPoolExecutor(10) as pool:
    list(pool.map(lambda folder: Checkout(repository, folder).create("main"), sys.argv[2:]))
"""


def test_twenty_start_at_once(repo, blank):
    folders = [blank().folder for _ in range(20)]
    command = [sys.executable, "-c", CREATE_IN_THREADS, repo]
    runners = [subprocess.Popen([*command, *half]) for half in (folders[:10], folders[10:])]
    assert [runner.wait() for runner in runners] == [0, 0]
    assert all((folder / "tree/a.txt").exists() for folder in folders)
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda folder: Checkout.recover(folder).remove(), folders))
    assert not any((folder / "tree").exists() for folder in folders)
    assert git(repo, "branch") == "* main"


def test_remove_takes_only_what_is_its_own(repo, tmp_path, attempt):
    git(repo, "worktree", "add", "-q", "--detach", str(tmp_path / "usb"))
    (tmp_path / "usb").rename(tmp_path / "unplugged")
    tree = attempt(f"mkdir -p ro/deep; touch ro/deep/f ../log; chmod 0 ro/deep ro; ln -s '{repo}' link")
    tree.remove()
    tree.remove()
    assert not tree.path.exists() and (tree.folder / "log").exists() and (repo / "a.txt").exists()
    assert os.listdir(repo / ".git/worktrees") == ["usb"]


def test_a_half_made_tree_can_be_recovered_and_removed(repo, blank, monkeypatch):
    tree = blank()
    assert Checkout.recover(tree.folder) is None
    before = set(os.listdir(repo / ".git"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "write_bytes", lambda *_: sys.exit())
        tree.create("main")
    recovered = Checkout.recover(tree.folder)
    assert (recovered.start, recovered.save("refs/orchestra/saved", "Saved")) == (None, None)
    recovered.remove()
    assert set(os.listdir(repo / ".git")) == before and not tree.path.exists()


def test_steps_out_of_order_are_refused(blank, attempt):
    with pytest.raises(GitError, match=r"Call create\(\)"):
        blank().begin_work()
    tree = attempt()
    with pytest.raises(GitError, match="has begun"):
        tree.begin_work()
    with pytest.raises(GitError, match="folder of its own"):
        tree.create("main")
