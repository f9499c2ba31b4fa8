"""Tasks join their goal's branch as they finish, each checked on the very tree that it leaves there."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.queue import branches, claiming, finished, goals
from orchestra.workers.git import Repository, merging
from orchestra.workers.integrate.goal_branch import GoalBranch

from support import git, wait_until
from worker_process import WorkerProcess, trees_left


def shell(line):
    """A directive of the stand-in agent."""
    return f"run {shlex.quote(line)}"


def together(goal, count):
    """A line that holds tasks until that many have begun, so that they all start from the same commit."""
    return f"{goal.say('began')}; until test $(wc -l <'{goal.folder}/began') -ge {count}; do sleep 0.02; done"


def is_done(goal, key):
    return f"until orchestra --json show g/{key} | grep -q '\"commit\"'; do sleep 0.1; done"


def test_twelve_tasks_take_fourteen_checks_and_three_run_at_once(engine, goal, repo, home):
    # The first three wait for each other. Were they run in turn, they would never end.
    meet = f"if ls t* >/dev/null 2>&1; then {together(goal, 3)}; fi"
    check = f"{goal.say('checks')}; {meet}; echo * >>'{goal.folder}/trees'"
    goal.submit({f"t{n:02}": f"touch t{n:02}" for n in range(12)}, check=check, timeout=60).run(4)
    assert goal.land()["state"] == "landed"
    assert goal.count("checks") == 14
    checked = (goal.folder / "trees").read_text().splitlines()
    commits = git(repo, "rev-list", "main").split()
    assert len(commits) == 13 and not git(repo, "rev-list", "--merges", "main")
    assert all(" ".join(git(repo, "ls-tree", "--name-only", one).split()) in checked for one in commits)
    assert git(repo, "branch", "--format=%(refname:short)") == "main" and not trees_left(home)


def test_a_failure_ahead_costs_those_behind_no_attempt(goal):
    check = f"if test -e bad; then {goal.say('red')}; {goal.wait('behind')}; false; fi"
    tasks = {"bad": {"run": "touch bad", "max_attempts": 1}, "good": f"{goal.wait('red')}; touch good"}
    with goal.submit(tasks, check=check).running(2):
        goal.hear("red", 2)
        stages = {task["key"]: task.get("stage") for task in goal.call("get_status")["running"]}
        assert stages == {"bad": "checking", "good": "checking"}
        goal.signal("behind")
    assert (goal.outcomes("bad"), goal.outcomes("good")) == (["check-failed"], ["done"])
    assert goal.files() == {"good"}


def test_a_candidate_waits_for_its_turn_and_survives_a_kill_without_a_second_run(
    engine, goal, repo, tmp_path
):
    check = f"if test -e a && test ! -e b; then {goal.say('slow')}; {goal.wait('go')}; fi"
    goal.submit(
        {"a": ["write a a"], "b": [shell(goal.wait("slow")), "write b b"]}, check=check, max_attempts=1
    )
    with WorkerProcess(tmp_path / "log", f"--queue={goal.queue.name}", "--count=2", cwd=repo) as runner:
        try:
            wait_until(
                lambda: "queued to merge" in [one.get("stage") for one in goal.call("get_status")["running"]]
            )
        finally:
            runner.kill()
    assert goal["b"].state == "claimed"
    goal.orchestra.set_budget("goal:g", usd=0)
    goal.signal("go")
    goal.run(2)
    for key in "ab":
        assert (goal.outcomes(key), goal.runs(key), goal[key].attempts) == (["expired", "done"], 1, 1)
        assert goal.call("read_task_diff", taskId=f"g/{key}")["diffstat"]["paths"] == [key]
    assert goal.files() == {"a", "b"}


def test_added_lines_are_both_kept_and_the_same_one_once(goal):
    goal.commit("log.md", "# Log\n\n- old\n")
    tasks = {key: [shell(f"{together(goal, 3)}; printf -- '- {key}\\n- same\\n' >>log.md")] for key in "abc"}
    goal.submit(tasks, check="true").run(3)
    assert sorted(goal.show("log.md").splitlines()[2:]) == ["- a", "- b", "- c", "- old", "- same"]
    assert [goal.outcomes(key) for key in "abc"] == [["done"]] * 3


def test_without_a_check_added_lines_are_repaired_too(goal):
    first = f"{together(goal, 2)}; echo $KEY >>README.md"
    add = f"if grep -q '^<<<' README.md; then sed -i '/^[<=>]/d' README.md; else {first}; fi"
    goal.submit({key: {"prompt": [shell(add)], "env": {"KEY": key}} for key in "ab"}).run(2)
    assert sorted(map(goal.outcomes, "ab")) == [["done"], ["needs-repair", "done"]]
    assert sorted(goal.show("README.md").splitlines()[1:]) == ["a", "b"]


def test_commands_that_all_conflict_run_again_and_none_starves(engine, goal):
    goal.commit("list", "\n")
    script = f"{goal.say('runs')}; {together(goal, 4)}; sed -i s/$/$ORCHESTRA_TASK_KEY/ list"
    goal.submit(dict.fromkeys("abcdef", script), max_attempts=1).run(4)
    assert sorted(goal.show("list")) == list("abcdef")
    assert all(goal.outcomes(key).count("needs-repair") <= 1 and goal[key].attempts == 1 for key in "abcdef")


def test_an_agent_repairs_a_conflict_and_is_told_what_came_first(goal, repo):
    second = [
        f"on-attempt 1 {shell(together(goal, 2) + '; ' + is_done(goal, 'first'))}",
        "on-attempt 1 write README.md second",
        f"on-attempt 2 save-prompt {goal.folder}/brief",
        "on-attempt 3 write README.md both",
        "say Rewrote it.",
    ]
    tasks = {"first": f"{together(goal, 2)}; echo first >README.md", "second": second}
    goal.submit(tasks, check="true", max_attempts=1).run(2)
    # The first repair leaves the markers in.
    assert (
        goal.outcomes("second") == ["needs-repair", "needs-repair", "done"] and goal["second"].attempts == 1
    )
    brief = (goal.folder / "brief").read_text()
    assert "- README.md\n" in brief and f"- {goal['first'].commit[:7]} first" in brief
    assert (goal.subjects(), goal.show("README.md")) == (["first", "second"], "both")
    assert goal.orchestra.receipt(goal["second"]).repairs == 2


def test_repairs_have_a_limit_of_their_own(goal):
    second = [
        f"on-attempt 1 {shell(together(goal, 2) + '; ' + is_done(goal, 'first'))}",
        "on-attempt 1 write README.md b",
    ]
    goal.submit({"first": f"{together(goal, 2)}; echo a >README.md", "second": second}).run(2)
    assert (goal.outcomes("second"), goal["second"].state) == (["needs-repair"] * 5, "failed")


def test_green_alone_and_red_together_is_a_repair(goal):
    second = [
        f"on-attempt 1 {shell(together(goal, 2) + '; ' + is_done(goal, 'a'))}",
        "write b b",
        f"on-attempt 2 save-prompt {goal.folder}/brief",
        "on-attempt 2 write glue x",
    ]
    check = "test ! -e a || test ! -e b || test -e glue || { echo they clash; false; }"
    goal.submit({"a": f"{together(goal, 2)}; touch a", "b": second}, check=check, max_attempts=1).run(2)
    assert goal.outcomes("b") == ["needs-repair", "done"] and goal.files() == {"a", "b", "glue"}
    assert "they clash" in (goal.folder / "brief").read_text()


def test_a_task_that_broke_the_shared_check_is_found_and_repaired(engine, goal):
    tasks = {
        "a": "touch a",
        "careless": {
            "prompt": [
                "write c c",
                "on-attempt 1 write bad x",
                shell("test $ORCHESTRA_ATTEMPT = 1 || rm bad"),
            ],
            "check": "true",
        },
        "after": {
            "run": f"{goal.say('after')}; touch after",
            "after": "careless",
            "check": "true",
            "priority": 1,
        },
        "last": {"prompt": ["write last x"], "priority": -1},
    }
    goal.submit(tasks, check="test ! -e bad", max_attempts=1).run()
    assert goal.files() == {"a", "c", "after", "last"}
    assert goal.subjects() == ["a", "last", "careless", "after"]
    assert (goal.runs("last"), goal.runs("careless"), goal.count("after")) == (1, 2, 1)


def test_a_test_that_a_dependency_added_is_this_tasks_to_pass(goal):
    tasks = {"test": {"run": "touch bad", "check": "true"}, "fix": {"run": "touch fix", "after": "test"}}
    goal.submit(tasks, check="test ! -e bad", max_attempts=1).run()
    assert (goal.outcomes("test"), goal.outcomes("fix")) == (["done"], ["check-failed"])


def test_a_dependency_that_is_red_only_on_the_new_base_is_repaired(goal):
    tasks = {
        "a": "touch a; test ! -e clash || touch glue",
        "ok": {"approval": "Go on?", "after": "a"},
        "b": {"run": f"{goal.say('b')}; touch b", "after": "ok"},
    }
    goal.submit(tasks, check="test ! -e a || test ! -e clash || test -e glue", max_attempts=1).run()
    goal.commit("clash")
    goal.orchestra.approve(goal["ok"])
    goal.run()
    assert (goal.outcomes("a"), goal.outcomes("b")) == (["done", "done"], ["waited", "done"])
    assert goal.files() == {"a", "b", "clash", "glue"} and goal.count("b") == 1


def test_a_check_that_fails_once_is_flaky_and_pays_no_agent(goal):
    check = f"test ! -e a || test -e '{goal.folder}/failed' || {{ {goal.say('failed')}; false; }}"
    goal.submit({"a": ["write a a"]}, check=check).run()
    receipt = goal.orchestra.receipt(goal["a"])
    assert (receipt.runs, receipt.flaky, receipt.verified) == (1, True, True)


def test_a_check_that_mends_what_it_finds_is_not_flaky(goal):
    goal.submit({"a": "touch bad"}, check="test ! -e bad || { rm bad; false; }", max_attempts=1).run()
    assert goal.outcomes("a") == ["check-failed"]


RED = (
    "test -e mended || echo 'FAILED a.py::old'; test ! -e bad || echo 'FAILED a.py::new'; "
    "test -e mended -a ! -e bad"
)


def test_a_red_base_costs_each_agent_one_run(engine, goal, repo):
    goal.submit({key: [f"write {key} x"] for key in "abc"}, check=RED).run(2)
    events = [event for event in goal.orchestra.events() if event.type in ("base-red", "stage")]
    assert [event.type for event in events].count("base-red") == 1
    assert "a.py::old" in next(event.detail for event in events if event.type == "base-red")
    assert [(goal[key].waiting, goal[key].attempts) for key in "abc"] == [("base-failing", 0)] * 3
    assert goal.call("wait_tasks", goalId="g", timeoutMs=0)["settled"]
    goal.commit("mended")
    goal.submit().run(2)
    assert goal.land()["verified"] and goal.files("main") == {"a", "b", "c", "mended"}
    assert [goal.runs(key) for key in "abc"] == [1] * 3


def test_a_task_that_mends_the_base_lets_the_others_through_and_a_new_failure_is_its_own(goal):
    tasks = {"a": ["write a x"], "bad": ["write bad x"], "mend": "touch mended"}
    goal.submit(tasks, check=RED, max_attempts=1).run()
    assert (goal.outcomes("a"), goal.outcomes("bad")) == (["base-failing", "done"], ["check-failed"])
    assert goal.subjects() == ["mend", "a"]


def test_a_tasks_own_check_may_start_red(goal):
    task = {"prompt": ["write a x", "on-attempt 2 write mended x"], "check": RED}
    assert goal.submit({"a": task}).run().outcomes("a") == ["check-failed", "done"]


def test_accepting_red_accepts_only_the_bases_failures(goal):
    goal.submit({"a": ["write a x"], "bad": ["write bad x"]}, check=RED, max_attempts=1).run()
    assert goal.call("retry_task", taskId="g", acceptRed=True)["retried"] == 2
    goal.run()
    assert (goal["a"].state, goal["bad"].state, goal.runs("a")) == ("done", "dead", 1)
    receipt = goal.orchestra.receipt(goal["a"])
    assert receipt.accepted_red and not receipt.verified
    landed = goal.land()
    assert (landed["state"], landed["verified"], landed["acceptedRed"]) == ("landed", False, [RED])


def test_accepting_red_compares_by_test_where_there_is_a_report(goal):
    case = '<testcase name="{}"><failure/></testcase>'
    cases = f"{case.format('old')}$(test -e bad && echo '{case.format('new')}')".replace('"', '\\"', 2)
    check = f'echo "error $$"; echo "<testsuite>{cases}</testsuite>" >"$ORCHESTRA_JUNIT_FILE"; false'
    goal.submit({"a": "touch a", "bad": "touch bad"}, {"acceptRed": True}, check=check, max_attempts=1).run()
    assert (goal["a"].state, goal["bad"].state) == ("done", "dead")


def test_the_goal_follows_its_base_and_an_amended_file_stays_out(goal, repo):
    goal.commit("oops")
    tasks = {
        "a": "touch a",
        "slow": {"run": f"{goal.say('began')}; {goal.wait('go')}; touch slow", "after": "a"},
        "late": {"run": "test -e newer && test ! -e oops && touch late", "after": "slow"},
    }
    with goal.submit(tasks, check="true").running():
        goal.hear("began")
        git(repo, "rm", "-q", "oops")
        goal.commit("newer", "x", "--amend")
        goal.signal("go")
    assert goal.subjects() == ["newer", "a", "slow", "late"]
    assert goal.land()["state"] == "landed" and goal.files("main") == {"newer", "a", "slow", "late"}


def test_a_done_task_that_the_base_now_conflicts_with_is_repaired(engine, goal):
    tasks = {
        "a": "echo a >>README.md",
        "ok": {"approval": "Go on?", "after": "a"},
        "b": {"run": "grep -x a README.md && touch b", "after": "ok", "priority": 1},
        "c": {"run": "touch c", "after": "ok"},
    }
    goal.submit(tasks, max_attempts=1).run()
    goal.commit("README.md", "rewritten\n")
    goal.orchestra.approve(goal["ok"])
    goal.run(1)
    assert goal.outcomes("a") == ["done", "done"] and goal.outcomes("b")[-1] == "done"
    assert goal.show("README.md") == "rewritten\na" and goal.files() == {"b", "c"}


def test_a_moved_base_is_replayed_once_whoever_else_follows_or_finishes(goal, repo, monkeypatch):
    goal.submit({key: f"touch {key}" for key in "abcd"}).run().commit("newer")
    database, apply, applied = goal.orchestra.database, merging.apply_change, []

    def counting(*arguments):
        applied.append(arguments)
        if len(applied) == 2:  # As an ack would, this makes the first try come too late.
            database.write(branches.change, "g.1", version=goal.branch.version + 1)
        return apply(*arguments)

    monkeypatch.setattr(merging, "apply_change", counting)
    branch = GoalBranch(database, Repository.find(repo), database.read(goals.get, "g.1"))
    with ThreadPoolExecutor(3) as pool:
        assert len({one.tip for one in pool.map(GoalBranch.follow, [branch] * 3)}) == 1
    assert len(applied) == 4 and goal.subjects() == ["newer", *"abcd"]


def test_a_base_that_is_a_tag_does_not_move(goal, repo):
    git(repo, "tag", "v1")
    goal.submit({"a": "test ! -e newer && touch a"}, base="v1")
    goal.commit("newer")
    git(repo, "tag", "-f", "v1")
    assert goal.run().files() == {"a"}


def test_tasks_are_kept_apart_if_the_plan_says_so(goal, repo):
    goal.submit({"a": "touch a", "b": "test ! -e a && touch b"}, integrate=False).run()
    assert not git(repo, "branch", "--list", "goal/*")
    assert goal.land()["state"] == "landed" and goal.subjects("main") == ["a", "b"]


def test_dropped_work_from_a_sandbox_does_not_run_under_a_commit_that_was_taken_off(goal, tmp_path, sandbox):
    tasks = {
        "a": f"touch a; test ! -e '{goal.folder}/again' || touch repaired",
        "below": {
            "run": f"{goal.say('began')}; {goal.wait('go')}; touch below; test ! -e repaired || touch glue",
            "after": "a",
        },
    }
    check = "test ! -e script || sh script; test ! -e repaired -o ! -e below -o -e glue"
    stranger = {"run": f"echo 'touch {tmp_path}/ran || true' >script", "sandbox": True}
    with goal.submit(tasks, check=check).running(2):
        goal.hear("began")
        goal.submit(tasks | {"stranger": stranger}, check=check)
        wait_until(lambda: goal["stranger"].state == "done")
        goal.signal("go")
    goal.signal("again")
    goal.orchestra.database.write(finished.reopen, "g.1", {goal["a"].seq: finished.Repair("Broken.")})
    goal.orchestra.drop(goal["stranger"])
    assert goal.run().files() == {"a", "repaired", "below", "glue"} and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("integrate", [True, False])
def test_work_from_a_sandbox_runs_nowhere_else(goal, tmp_path, sandbox, integrate):
    stranger = f"echo 'touch {tmp_path}/ran || true' >script"
    run_it = "test ! -e script || sh script"
    tasks = {
        "early": f"{is_done(goal, 'stranger')}; touch early",
        "stranger": {"run": stranger, "sandbox": True},
        "later": {"run": f"{run_it}; touch later", "after": "stranger"},
    }
    goal.submit(tasks, check=run_it, setup=run_it, integrate=integrate).run(2)
    assert goal.land()["state"] == "landed" and goal.files("main") == {"early", "script", "later"}
    assert not (tmp_path / "ran").exists()


def test_two_machines_share_the_queue_and_follow_the_remote(engine, goal, repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", str(repo), "remote.git")
    git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    for name in ("one", "two"):
        git(tmp_path, "clone", "-q", "remote.git", name)
    tasks = {key: f"{together(goal, 2)}; touch {key}" for key in "abcd"}
    goal.submit(tasks, check="true")
    goal.commit("newer")
    git(repo, "push", "-q", "origin", "main")
    flags = (f"--queue={goal.queue.name}", "--remote=origin")
    runners = [
        WorkerProcess(tmp_path / f"{name}.log", *flags, host=name, cwd=tmp_path / name)
        for name in ("one", "two")
    ]
    try:
        for runner in runners:
            runner.ends()
    finally:
        for runner in runners:
            runner.kill()
            runner.wait()
    assert {goal[key].history[-1].host for key in "abcd"} == {"one", "two"}
    git(repo, "fetch", "-q", "origin", "refs/orchestra/*:refs/orchestra/*")
    assert goal.files(goal.branch.tip) == {"newer", *"abcd"}
    assert goal.land()["state"] == "landed" and goal.files("main") == {"newer", *"abcd"}


def test_a_newer_base_that_a_task_merged_is_not_its_work(goal, repo):
    pull = f"{goal.say('began')}; {goal.wait('go')}; git pull -q --no-rebase --no-edit '{repo}' main"
    with goal.submit({"first": "touch first", "a": {"run": f"{pull}; touch a", "after": "first"}}).running():
        goal.hear("began")
        goal.commit("oops")
        goal.signal("go")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert goal.land()["state"] == "landed" and goal.files("main") == {"first", "a"}


def test_a_base_that_is_an_older_commit_of_a_branch_does_not_move(goal):
    goal.commit("newer")
    goal.submit({"a": "touch a"}, base="main~1")
    goal.commit("newest")
    assert goal.run().files() == {"a"}


def test_a_base_that_is_mended_while_a_task_works_holds_nothing(goal):
    with goal.submit({"a": f"{goal.say('began')}; {goal.wait('go')}; touch a"}, check=RED).running():
        goal.hear("began")
        goal.commit("mended")
        goal.signal("go")
    assert goal.outcomes("a") == ["done"] and goal.files() == {"a", "mended"}


def test_a_red_base_that_is_accepted_during_a_check_holds_nothing(goal):
    # It waits in its second run on the task's commit, which is to tell a flaky check.
    is_first = f"test $(wc -l <'{goal.folder}/ran') = 1"
    pause = f"test ! -e a || {{ {goal.say('ran')}; {is_first} || {goal.wait('go')}; }}"
    with goal.submit({"a": "touch a"}, check=f"{pause}; {RED}").running():
        goal.hear("ran", 2)
        goal.submit(given={"acceptRed": True})
        goal.signal("go")
    assert goal.outcomes("a") == ["done"]


def test_a_repair_need_not_mend_the_red_base_that_was_accepted(goal):
    careless = ["write c c", "on-attempt 1 write bad x", shell("test $ORCHESTRA_ATTEMPT = 1 || rm -f bad")]
    tasks = {
        "careless": {"prompt": careless, "check": "true"},
        "last": {"run": "touch last", "priority": -1},
    }
    goal.submit(tasks, {"acceptRed": True}, check=RED, max_attempts=1).run()
    assert goal.outcomes("careless") == ["done", "done"] and goal.files() == {"c", "last"}


def test_a_task_that_has_landed_is_not_sent_back(goal):
    tasks = {
        "careless": {"run": "touch bad", "check": "true"},
        "other": {"run": "touch other", "check": "true"},
        "last": {"run": f"{goal.say('began')}; {goal.wait('go')}; touch last", "priority": -1},
    }
    with goal.submit(tasks, check="test ! -e bad").running():
        goal.hear("began")
        assert goal.land(only=["careless"])["state"] == "landed"
        goal.signal("go")
    assert (goal.outcomes("careless"), goal["last"].waiting) == (["done"], "base-failing")


def submitting(**plan):
    """A line that adds the subtask `sub`."""
    return f"orchestra call submit_plan {shlex.quote(json.dumps({'plan': plan}))}"


@pytest.mark.parametrize("written", ["on its parent", "in its plan"])
def test_a_check_that_only_a_subtask_has_is_its_own(goal, written):
    sub = {"key": "sub", "run": "true", "after": "parent", "max_attempts": 1}
    if written == "in its plan":
        parent = {"run": submitting(task=[sub], check="false")}
    else:
        own = "test -e gone"
        parent = {"run": f"touch gone; {submitting(task=[sub | {'run': 'rm gone'}])}", "check": own}
    goal.submit({"parent": parent}, check="true").run()
    assert goal.outcomes("parent.sub") == ["check-failed"] and not goal.branch.base_failure


def test_no_task_accepts_a_red_base_for_its_subtask(goal):
    line = submitting(task=[{"key": "sub", "run": "true"}], accept_red=True)
    goal.submit({"parent": f"! {line} >'{goal.folder}/said' 2>&1"}, max_attempts=1).run()
    assert goal["parent"].state == "done" and "accept_red" in (goal.folder / "said").read_text()


def test_a_claim_that_meets_a_repair_of_its_dependency_is_taken_back(engine, goal):
    if engine != "postgres":
        pytest.skip("there is one writer at a time")
    goal.submit({"a": "touch a"}).run()
    goal.submit({"a": "touch a", "b": {"run": "touch b", "after": "a"}})
    database, repairs = goal.orchestra.database, {goal["a"].seq: finished.Repair("Broken.")}
    with ThreadPoolExecutor(1) as pool:

        def claim(tx):
            assert claiming.claim(tx, goal.queue.name, "w")
            reopening = pool.submit(database.write, finished.reopen, "g.1", repairs)
            wait_until(lambda: tx._sql("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            return reopening

        database.write(claim).result()
    assert (goal["b"].state, goal["b"].waiting) == ("queued", "dependencies")


def test_finished_work_outlasts_many_dead_workers(clock, goal):
    goal.submit({"a": ["write a x"]}, check=RED, max_attempts=1).run()
    goal.commit("mended")
    goal.submit()
    for _ in range(5):
        assert goal.queue.claim("doomed")
        clock.advance(31)
    assert (goal.run()["a"].state, goal.runs("a")) == ("done", 1)


def test_the_goals_git_branch_follows_an_ack_whose_worker_was_killed(goal, repo, tmp_path):
    goal.submit({"a": "touch a"})
    prelude = "import os, orchestra.workers.worker.recovery as r\n"
    prelude += "r.point_branch = lambda *_: os.kill(os.getpid(), 9)\n"
    WorkerProcess(tmp_path / "log", f"--queue={goal.queue.name}", cwd=repo, prelude=prelude).ends(-9)
    assert goal["a"].state == "done" and not git(repo, "branch", "--list", "goal/*")
    assert goal.run().subjects() == ["a"]
