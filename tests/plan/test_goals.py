"""Which goal a plan is, and how a goal outlives changes to its repository."""

import pytest

from orchestra import InvalidInput
from orchestra.queue import goals
from orchestra.workers import Worker

from support import cli, cli_json, git, make_repo

pytestmark = pytest.mark.usefixtures("engine")

A = '[[task]]\nkey = "a"\nrun = "touch a"\n'
B = '[[task]]\nkey = "b"\nrun = "cp a b"\nafter = "a"\n'


def bases(repo):
    return git(repo, "for-each-ref", "--format=%(objectname)", "refs/orchestra/bases/").split()


def amend_and_collect(repo):
    git(repo, "commit", "--amend", "--allow-empty", "-m", "Amended")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


def drain(orchestra, reply):
    Worker(orchestra.queue(reply["queue"])).run()
    return [task.state for task in orchestra.goal(reply["goalId"])]


@pytest.fixture
def two_folders(repo):
    (repo / "one").mkdir(), (repo / "two").mkdir()


def test_plans_with_one_file_name_are_two_goals(submit, orchestra, repo, two_folders):
    one = submit(A, "one/tasks.toml")
    assert submit(A, "one/tasks.toml", fresh=True)["queue"] == one["queue"]
    assert orchestra.goal("tasks")[0].goal_id == "tasks.2"
    two = submit(A, "two/tasks.toml")
    assert (two["goalId"], two["added"]) == ("tasks.3", 1) and two["queue"] != one["queue"]
    assert submit(A, "two/../one/tasks.toml", cwd=str(repo / "two"))["goalId"] == "tasks.2"
    error = cli("land", "tasks", cwd=repo, expect=2).stderr
    assert f"tasks.3 ({repo}/two/tasks.toml), tasks.2 ({repo}/one/tasks.toml)" in error
    orchestra.cancel("tasks.3/a"), orchestra.purge("tasks.3")
    assert orchestra.goal("tasks")[0].goal_id == "tasks.2"


def test_a_named_plan_may_move(submit, two_folders):
    submit('name = "x"\n' + A, "one/tasks.toml")
    assert submit('name = "x"\n' + A, "two/other.toml")["added"] == 0


def test_a_name_means_the_goal_of_the_current_repository(submit, orchestra, repo, tmp_path, monkeypatch):
    submit(A), submit(A, cwd=str(make_repo(tmp_path / "other")))
    with pytest.raises(InvalidInput, match="ambiguous"):
        orchestra.goal("plan")
    monkeypatch.chdir(repo)
    assert orchestra.goal("plan")[0].goal_id == "plan.1"


def test_the_first_plan_of_its_name_adopts_an_older_goal(submit, orchestra, repo, two_folders):
    old = submit('name = "tasks"\n' + A)
    orchestra.database.write(goals.change, "tasks.1", plan=None)
    git(repo, "update-ref", "-d", f"refs/orchestra/bases/{old['baseCommit']}")
    git(repo, "commit", "--allow-empty", "-m", "Move")
    assert submit(A, "two/tasks.toml", dryRun=True)["queue"] == old["queue"] and not bases(repo)
    adopted = submit(A, "one/tasks.toml")
    assert (adopted["goalId"], adopted["queue"], adopted["added"]) == ("tasks.1", old["queue"], 0)
    assert bases(repo) == [old["baseCommit"]]
    assert submit(A, "two/tasks.toml")["queue"] != old["queue"]
    assert submit(A, "one/tasks.toml", fresh=True)["queue"] == old["queue"]


@pytest.mark.parametrize("is_root", [False, True])
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_goal_goes_on_after_an_amend_and_a_gc(submit, orchestra, repo, is_root, is_apart):
    top = "integrate = false\n" * is_apart
    if not is_root:
        git(repo, "commit", "--allow-empty", "-m", "Second")
    first = submit(top + A)
    amend_and_collect(repo)
    second = submit(top + A + B)
    assert (second["goalId"], second["queue"], second["added"]) == (first["goalId"], first["queue"], 1)
    assert any("first commit has changed" in warning for warning in second["warnings"]) == (
        is_root and is_apart
    )
    assert drain(orchestra, second) == ["done", "done"]


def test_a_base_that_is_gone_gives_way_to_the_new_one(submit, orchestra, repo):
    git(repo, "commit", "--allow-empty", "-m", "Second")
    git(repo, "update-ref", "-d", f"refs/orchestra/bases/{submit(A)['baseCommit']}")
    amend_and_collect(repo)
    reply = submit(A)
    assert "Git has deleted" in reply["warnings"][0]
    assert drain(orchestra, reply) == ["done"]


def test_a_new_repository_in_the_same_folder_begins_a_new_goal(submit, orchestra, repo, tmp_path):
    submit(A)
    repo.rename(tmp_path / "old")
    make_repo(repo, {"other": ""})
    assert submit(A)["goalId"] == orchestra.goal("plan")[0].goal_id == "plan.2"


def test_a_goal_follows_its_renamed_repository(submit, orchestra, repo, tmp_path):
    drain(orchestra, submit(A))
    submit(A + B), submit(A, "other.toml")
    moved = repo.rename(tmp_path / "moved")
    assert cli_json("run", "plan.toml", "-j1", cwd=moved)["goalId"] == "plan.1"
    tasks = [orchestra.task(name) for name in ("plan/a", "plan/b", "other/a")]
    assert {task.spec.directory for task in tasks} == {tasks[0].history[0].checkout} == {str(moved)}
    assert "b/b" in cli("diff", "plan").stdout
    cli("land", "plan")
    assert (moved / "b").exists()


def test_a_clone_neither_takes_nor_moves_another_clones_goal(submit, orchestra, repo, tmp_path):
    git(tmp_path, "clone", "-q", str(repo), "clone")
    plan = 'name = "x"\n' + A
    submit(plan)
    assert submit(plan, cwd=str(tmp_path / "clone"))["goalId"] == "x.2"
    (tmp_path / "clone").rename(tmp_path / "moved")
    assert submit(plan)["goalId"] == "x.1"
    assert submit(plan, cwd=str(tmp_path / "moved"))["goalId"] == "x.2"
