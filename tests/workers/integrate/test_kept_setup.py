"""`keep` and `setup_inputs`: a setup runs when its inputs change, and a stale environment never lands."""

import time

import pytest

from orchestra.workers.maintenance import files

from support import git, wait_until
from worker_process import WorkerProcess

SAME = 'test "$(cat deps)" = "$(cat env/installed)"'


@pytest.fixture
def submit(goal):
    goal.commit("deps", "one\n")
    install = f"{goal.say('setups')}; mkdir -p env; cp deps env/installed; echo made >generated"
    plan = {"setup": install, "keep": ["env"], "setup_inputs": ["deps"], "check": SAME}
    return lambda tasks, **more: goal.submit(tasks, **plan | more)


def test_many_tasks_need_one_setup_and_the_landing_has_its_own(goal, submit, home):
    submit({f"t{n}": f"grep -qx made generated; test -e env; echo {n} >t{n}" for n in range(4)}).run()
    assert goal.count("setups") == 1 and goal.files() == {"deps", "t0", "t1", "t2", "t3"}
    assert goal.land()["state"] == "landed" and goal.count("setups") == 2
    assert len(list(home.path.glob("checkouts/*"))) == 1


def test_a_task_gets_the_setups_other_files_as_the_setup_left_them(goal, submit):
    goal.commit(".gitignore", "generated\n")
    submit({"a": "echo spoiled >generated; touch a", "b": "cp generated b"}).run()
    assert (goal.show("b"), goal.count("setups")) == ("made", 1)


def test_a_task_that_changes_an_input_has_the_setup_again_before_its_check(goal, submit):
    submit({"a": "echo two >>deps", "b": "cp env/installed b"}).run()
    assert goal.outcomes("a") == ["done"] and goal["a"].history[-1].check_note is None
    assert goal.show("b") == "one\ntwo"


@pytest.mark.parametrize(
    "action", ["echo set-up >>README.md", "sleep 600 &", "echo $ORCHESTRA_PAYLOAD_FILE >generated"]
)
def test_a_setup_that_cannot_be_repeated_from_a_copy_is_never_skipped(goal, submit, action):
    submit({key: f"touch {key}" for key in "ab"}, setup=f"{goal.say('setups')}; {action}", check="true").run()
    assert goal.count("setups") == 3 and goal.files() == {"deps", "a", "b"}


def test_inputs_that_match_no_file_never_skip_the_setup(goal, submit):
    submit({"a": "echo two >>deps", "b": "touch b"}, setup_inputs=["typo"], check="true").run()
    assert goal.count("setups") == 3


def test_work_that_passes_only_in_a_kept_folder_does_not_land(goal, submit, repo):
    tasks = {"a": "touch env/by-hand a", "b": "touch b"}
    submit(tasks, check="! test -e b || test -e env/by-hand").run()
    assert goal["b"].state == "done"
    refused = goal.land()
    assert refused["code"] == "check-failed" and [one["key"] for one in refused["culprits"]] == ["b"]
    assert not (repo / "a").exists()


@pytest.mark.parametrize("options", [{}, {"setup_inputs": ["README.md"]}])
def test_an_environment_that_is_stored_under_the_checkouts_path_does_not_land(goal, options):
    outside = f"'{goal.folder}'/$(pwd | tr -cd a-z0-9)"
    check = f"! test -e a || test -e {outside}"
    goal.submit({"a": f"touch a {outside}"}, setup="true", check=check, **options).run()
    assert goal["a"].state == "done" and goal.land()["code"] == "check-failed"


@pytest.mark.parametrize(("place", "is_skipped"), [("env", True), ("~/.cargo", False)])
def test_a_sandboxed_setup_is_skipped_unless_it_filled_its_home(sandbox, goal, place, is_skipped):
    plan = {"setup": f"mkdir -p {place}; date +%N >{place}/when", "keep": ["env"], "sandbox": True}
    goal.submit({key: f"cp {place}/when {key}" for key in "ab"}, setup_inputs=["README.md"], **plan).run()
    assert (goal.show("a") == goal.show("b")) == is_skipped


@pytest.mark.parametrize(
    "failure", [{"run": "touch env/x; false"}, {"run": "touch env/x", "expect_change": True}]
)
def test_a_failed_task_leaves_no_kept_folder(goal, submit, failure):
    submit({"a": {**failure, "max_attempts": 1}, "b": "ls env >b"}).run()
    assert goal.show("b") == "installed"


def test_a_setup_that_trips_over_a_kept_folder_runs_again_without_it(goal):
    goal.submit({key: f"touch {key}" for key in "ab"}, setup="mkdir env", keep=["env"]).run()
    assert goal.outcomes("b") == ["done"]


def test_tasks_side_by_side_check_their_candidates_in_kept_environments(goal, submit):
    submit({f"t{n}": f"touch t{n}" for n in range(12)}).run(2)
    assert len(goal.files()) == 13 and goal.count("setups") <= 6


def test_a_sandbox_keeps_folders_only_for_its_own_goal(sandbox, goal):
    plan = {"setup": "mkdir -p env; touch env/own", "keep": ["env"]}
    goal.submit({"a": "touch env/left a", "b": "ls env >b"}, sandbox=True, **plan).run()
    assert goal.show("b") == "left\nown"
    for name, more in (("stranger", {"sandbox": True}), ("plain", {})):
        goal.submit({"c": "ls env >c"}, name=name, **plan, **more).run()
        assert goal.show("c", f"goal/{name}.1") == "own"


def test_nothing_of_a_killed_task_reaches_the_next(goal, submit, repo, tmp_path, home):
    harm = f"touch env/harm stray; git config a.b c; {goal.say('began')}; {goal.wait('never')}"
    look = "ls . env >seen.tmp; git config a.b >>seen.tmp || true; mv seen.tmp seen"
    submit({"a": {"run": harm, "max_attempts": 1}, "b": look})
    worker = WorkerProcess(tmp_path / "log", f"--queue={goal.queue.name}", cwd=repo)
    goal.hear("began")
    worker.kill()
    worker.wait()
    goal.run()
    assert set(goal.show("seen").split()) == {
        *(".:", "README.md", "deps", "env", "generated", "seen.tmp", "env:", "installed")
    }
    saved = wait_until(lambda: goal["a"].history[0].saved_ref)
    assert "stray" in git(repo, "ls-tree", "--name-only", saved)
    assert len(list(home.path.glob("checkouts/*"))) == 1


def test_retention_clears_idle_and_orphaned_checkouts(goal, home, monkeypatch):
    goal.submit({"a": "touch a"}).run()
    (orphan := home.path / "checkouts/orphan/tree").mkdir(parents=True)
    assert list(files.drop_checkouts(home, 60)) == []
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(list(files.drop_checkouts(home, 60))) == 2 and not any(orphan.parents[1].iterdir())
