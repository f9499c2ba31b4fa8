"""Attempts in worktrees: what is committed, what is saved, and what dependents start from."""

import shutil
from pathlib import Path

import pytest

from orchestra.options import Spec
from orchestra.workers.worker import recovery, results
from orchestra.workers.worker.recovery import attempts_root

from support import git, make_repo
from worker_process import add, branches, checkout_state, drain, files_in, outcomes, trees_left, working


@pytest.fixture
def work(queue, repo):
    return lambda **options: drain(queue, cwd=repo, worktree=True, **options)


def collect(orchestra):
    root = attempts_root(orchestra.home, orchestra.database)
    return recovery.clear_dead_attempts(orchestra.database, root, kept_too=True)


def test_a_diamonds_last_task_sees_all_three(engine, orchestra, queue, repo, work, home):
    (repo / "README.md").write_text("the user's edit")
    before = checkout_state(repo)
    top = add(queue, "touch top")
    left, right = add(queue, "touch left", after=[top]), add(queue, "touch right", after=[top])
    idle = add(queue, "true", after=[right])
    last = add(queue, "touch last", after=[left, idle])
    work(count=2)
    last, idle = orchestra.task(last), orchestra.task(idle)
    assert files_in(repo, last.branch) == {"top", "left", "right", "last"}
    assert (last.branch, git(repo, "rev-parse", last.branch)) == (f"worker/q/{last.id8}", last.commit)
    assert (idle.state, idle.commit, idle.branch) == ("done", None, None)
    assert results.change_of(last, None, repo).diffstat().paths == ("last",)
    assert checkout_state(repo) == before and not trees_left(home)
    assert len(git(repo, "worktree", "list").splitlines()) == 1


def test_code_passes_through_a_task_with_no_worktree(orchestra, queue, repo, work):
    between = add(queue, "true", after=[add(queue, "touch first")], isolation="none")
    last = add(queue, "touch last", after=[between])
    work()
    assert files_in(repo, orchestra.task(last).commit) == {"first", "last"}


def test_a_combined_change_never_leaves_a_task_out(orchestra, queue, repo, work):
    base = git(repo, "rev-parse", "HEAD")
    add(queue, "true", after=[add(queue, "touch one", base=base)], isolation="none")
    add(queue, "touch other", base=base)
    work()
    assert results.combined_change([orchestra.task(task) for task in queue.tasks()], repo) is None


def test_a_conflict_names_its_paths_and_is_not_retried(orchestra, queue, work, home):
    task = add(queue, "true", after=[add(queue, f"echo {n} >'both wrote'") for n in (1, 2)], attempts=3)
    work()
    assert outcomes(orchestra, task) == ["conflict"]
    assert "both wrote" in orchestra.task(task).error and not trees_left(home)


def test_a_moving_base_is_read_for_each_task(orchestra, queue, repo, gate):
    second = add(queue, "touch second", after=[add(queue, gate.script, isolation="none")])
    with working(queue, cwd=repo, worktree=True, base="main") as worker:
        gate.reached()
        (repo / "newer").touch()
        git(repo, "add", "newer")
        git(repo, "commit", "-m", "Move on")
        gate.open()
        worker.result()
    assert files_in(repo, orchestra.task(second).commit) == {"newer", "second"}


def test_what_copy_setup_and_check_leave_is_never_committed(orchestra, queue, repo, work):
    (repo / ".env").write_text("SECRET=1")
    task = add(queue, "test -e .env && test -e installed && touch work && git add -A && git commit -qm Mine")
    work(copy=[".env"], setup="touch installed", check='test -z "$(git status --porcelain)" && touch report')
    assert files_in(repo, orchestra.task(task).commit) == {"work"}


def test_an_attempt_cannot_change_its_own_check(orchestra, queue, repo, work):
    (repo / "orchestra.toml").write_text('check = "false"')
    task = add(queue, """echo 'check = "true"' >orchestra.toml""", attempts=2, on_retry="continue")
    work()
    assert outcomes(orchestra, task) == ["check-failed"] * 2 and not branches(repo)


def test_an_expected_change_must_happen(orchestra, queue, work):
    task = add(queue, "true", expect_change=True)
    work()
    assert outcomes(orchestra, task) == ["no-change"]


@pytest.mark.parametrize(("mode", "files"), [("fresh", {"2"}), ("continue", {"1", "2"})])
def test_an_attempt_that_committed_and_failed_blocks_no_retry(orchestra, queue, repo, work, mode, files):
    script = "n=$ORCHESTRA_ATTEMPT; touch $n; git add $n; git commit -qm Try$n; test $n = 2"
    task = add(queue, script, attempts=2)
    work(on_retry=mode)
    task = orchestra.task(task)
    assert files_in(repo, task.branch) == files
    assert git(repo, "log", "-1", "--format=%s", task.history[0].saved_ref) == "Try1"


def test_saving_needs_no_hook_signature_or_identity(orchestra, queue, repo, work):
    hook = repo / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    for name, value in {"commit.gpgSign": "true", "gpg.program": "false", "user.useConfigOnly": "1"}.items():
        git(repo, "config", name, value)
    failed, done = add(queue, "touch half; false"), add(queue, "touch whole")
    work()
    assert files_in(repo, orchestra.task(failed).history[0].saved_ref) == {"half"}
    assert files_in(repo, orchestra.task(done).branch) == {"whole"}


def test_the_tree_stays_until_it_can_be_saved(orchestra, queue, repo, work, home):
    task = add(queue, "touch half; false")
    obstacle = f"refs/orchestra/{task.id8}/1/saved/in-the-way"
    git(repo, "update-ref", obstacle, "HEAD")
    work()
    assert Path(orchestra.task(task).history[0].kept_tree, "half").exists()
    git(repo, "update-ref", "-d", obstacle)
    collect(orchestra)
    (attempt,) = orchestra.task(task).history
    assert files_in(repo, attempt.saved_ref) == {"half"}
    assert attempt.kept_tree is None and not trees_left(home)


def test_deleting_a_kept_tree_loses_none_of_what_was_saved(orchestra, queue, repo, work, home):
    task = add(queue, "touch one; git add one; git commit -qm One; touch two; git init -q nested; false")
    work()
    assert "nested" in collect(orchestra)[0].problem
    shutil.rmtree(orchestra.task(task).history[0].kept_tree)
    collect(orchestra)
    assert files_in(repo, orchestra.task(task).history[0].saved_ref) == {"one", "two"}
    assert not trees_left(home)


def test_a_commit_in_a_submodule_reaches_dependents(orchestra, queue, repo, work, tmp_path):
    library = make_repo(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    git(repo, "commit", "-m", "Add the library")
    first = add(queue, "cd lib && touch new && git add new && git commit -qm New")
    second = add(queue, "test -e lib/new", after=[first])
    work()
    assert orchestra.task(second).state == "done" and not (repo / "lib/new").exists()


def test_twenty_start_at_once(orchestra, queue, repo, work, home):
    for number in range(20):
        queue.enqueue(spec=Spec(run=f"touch {number}"))
    work(count=20)
    tasks = queue.tasks()
    assert [(task.state, task.attempts) for task in tasks] == [("done", 1)] * 20
    assert branches(repo) == {task.branch for task in tasks} and not trees_left(home)


def test_a_branch_that_cannot_be_made_only_warns(orchestra, queue, repo, work, caplog):
    git(repo, "branch", "worker")
    task = add(queue, "touch file")
    work()
    assert orchestra.task(task).state == "done" and "has no branch" in caplog.text
    git(repo, "branch", "-d", "worker")
    recovery.repair_branches(orchestra.database)
    assert files_in(repo, orchestra.task(task).branch) == {"file"}
