"""The runner's git, on a tree and a git folder that were the task's to spoil."""

import sys
from pathlib import Path
from shlex import quote

import pytest

from orchestra.errors import GitError
from orchestra.workers.git import Checkout, Repository
from orchestra.workers.git.untrusted_files import delete

from support import git, make_repo
from worker_process import add, drain, files_in, trees_left


def test_nothing_that_a_task_planted_is_run(run, repo, tmp_path):
    # Had any of these run, outside or in our git's own sandbox, there would be a file `ran`.
    plant = f"""
        printf '#!/bin/sh\\ntouch "%s/ran" {tmp_path}/ran; cat\\n' "$PWD" > planted; chmod +x planted
        git init -q inner; (cd inner; echo a > a; git add a; git -c user.name=a -c user.email=a commit -qma)
        git add inner 2>/dev/null; tool=$PWD/planted
        for place in . inner; do (
            cd $place; echo '* filter=x diff=x merge=x' > .gitattributes
            for key in filter.x.clean filter.x.smudge core.fsmonitor diff.x.textconv; do
                git config $key "'$tool'"
            done
            hooks=$(git rev-parse --git-path hooks); mkdir -p "$hooks"
            for one in pre-commit post-index-change reference-transaction; do cp "$tool" "$hooks/$one"; done
        ) done
        echo b > inner/a; echo edited > README.md
    """
    task = run(plant, expect="dead")
    assert files_in(repo, task.history[-1].saved_ref) == {"planted", ".gitattributes", "inner"}
    assert task.history[-1].kept_tree and not list(tmp_path.rglob("ran"))


def test_commits_edits_and_forced_files_come_out_without_leftovers(run, repo):
    (repo / ".env").write_text("made up")
    (repo / ".git/info/exclude").write_text("*.log\n")
    script = """
        git switch -qc topic; echo a > a; git add -A; git commit -qm Mine; git diff --stat main >/dev/null
        echo kept > kept.log; git add -f kept.log; echo no > other.log; git rm -q README.md; echo b > b
    """
    task = run(script, setup="echo built > built", copy=(".env",), check='test -z "$(git status -s)"')
    assert git(repo, "ls-tree", "--name-only", task.commit).split() == ["a", "b", "kept.log"]
    assert git(repo, "log", "-1", "--format=%s", f"{task.commit}~") == "Mine"
    assert not task.history[-1].kept_tree
    git(repo, "fsck", "--strict")


@pytest.mark.parametrize(
    "spoil",
    [
        "mkfifo .gitignore .gitattributes; rm $G/index; mkfifo $G/index $G/MERGE_HEAD",
        "for n in index config excludes; do ln -sf {secret} $G/$n; done; ln -sf {secret} .git",
        "rm -rf $G/* .git",
        "mkdir -p ~/a/b; chmod 0 ~/a/b ~/a",
    ],
)
def test_files_are_saved_whatever_became_of_the_git_folder(run, repo, home, tmp_path, spoil):
    (secret := tmp_path / "secret").write_text("made up")
    task = run(
        f'echo a > a; G=/tmp/git; ln -s "$(git rev-parse --git-dir)" $G; {spoil.format(secret=secret)}',
        setup="ln -s /nowhere link",
    )
    assert files_in(repo, task.commit) == {"a"}
    assert secret.read_text() == "made up" and not trees_left(home)


def test_a_link_is_committed_as_a_link(run, repo, tmp_path):
    (secret := tmp_path / "secret").write_text("made up")
    task = run(f"ln -sf {quote(str(secret))} README.md", allow_files=("README.md",))
    assert git(repo, "show", f"{task.commit}:README.md") == str(secret)


def test_a_branch_left_aside_is_saved(run, repo, home):
    task = run("git switch -qc aside; touch a; git add a; git commit -qm Aside; git switch -q --detach main")
    assert "Aside" in git(repo, "log", "--format=%s", task.history[-1].saved_ref).split()
    assert task.commit is None and not trees_left(home)


def test_a_kept_tree_does_not_keep_the_tasks_variables(run, home):
    run("git init -q nested", expect="dead")
    (kept,) = home.path.glob("attempts/*/*/kept")
    assert not (kept.parent / "sandbox.options").exists()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="os.fwalk may not recurse")
def test_folders_too_deep_to_read_keep_the_tree_and_spare_the_worker(run):
    task = run("mkdir -p $(printf 'a/%.0s' $(seq 1100))", expect="dead")
    assert "nested too deeply" in task.error
    delete(Path(task.history[-1].kept_tree))  # Pytest could not.


def test_dependencies_carry_code_into_a_sandbox(programs, orchestra, queue, repo):
    parents = [add(queue, f"echo {name} > {name}") for name in "ab"]
    last = add(queue, "cat a b > c", after=parents)
    drain(queue, cwd=repo, sandbox=True)
    assert git(repo, "show", f"{orchestra.task(last).commit}:c") == "a\nb"


def test_the_runners_git_cannot_be_led_to_another_repository(programs, repo, tmp_path):
    private = git(make_repo(tmp_path / "private"), "rev-parse", "HEAD")
    (folder := tmp_path / "attempt").mkdir()
    clone = Checkout(Repository.find(repo), folder, sandboxed=True)
    clone.create("main")
    clone.begin_work()
    (folder / "task.git/objects/info/alternates").write_text(f"{tmp_path}/private/.git/objects\n")
    (folder / "task.git/HEAD").write_text(private)
    with pytest.raises(GitError, match=private):
        clone.commit("Work")
    assert not clone.repository.has(private)


def test_another_process_saves_a_dead_runners_clone_of_a_shallow_repository(programs, repo, tmp_path):
    git(repo, "commit", "-q", "--allow-empty", "-m", "Second")
    git(tmp_path, "clone", "-q", "--depth=1", repo.as_uri(), "shallow")
    (folder := tmp_path / 'attempt: "é"').mkdir()
    clone = Checkout(Repository.find(tmp_path / "shallow"), folder, sandboxed=True)
    clone.create("main")
    clone.begin_work()
    git(clone.path, "commit", "-q", "--allow-empty", "-m", "Mine")
    (clone.path / "a").write_text("a")
    saved = Checkout.recover(folder).save("refs/orchestra/saved", "Saved")
    assert git(tmp_path / "shallow", "log", "--format=%s", saved).split() == ["Saved", "Mine", "Second"]
