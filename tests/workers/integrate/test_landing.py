"""What lands is what the user would have written, and whatever they take out stays out."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from orchestra import config
from orchestra.errors import OrchestraError
from orchestra.queue.explain import explain
from orchestra.workers import NotLanded, Pipeline, land
from orchestra.workers.git import landing

from support import cli, cli_json, git, wait_until

KEYGEN = shutil.which("ssh-keygen")


def hook(repo, name, script):
    (path := repo / ".git/hooks" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def branches(repo):
    return git(repo, "branch", "--format=%(refname:short)").split()


def test_each_task_is_one_commit_that_says_what_and_why(goal, repo):
    many = "touch c; git add c; git commit -qm One; touch d; git add d; git commit -qm Two"
    tasks = {
        "agent": {
            "title": "Add the export",
            "prompt": "People want CSV. [[agent: write a a; say It streams rows.]]",
        },
        "own": "touch b; git add b; git commit -qm 'Its own subject' -m 'Its own reason.'; touch later",
        "many": many,
    }
    goal.submit(tasks).run()
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@example.invalid")
    hook(repo, "commit-msg", 'git interpret-trailers --in-place --trailer "Signed-off-by: Ada" "$1"')
    goal.land()
    assert goal.subjects("main") == ["Add the export", "Its own subject", "many"]
    first, second, third = (git(repo, "log", "-1", "--format=%b", f"main~{n}") for n in (2, 1, 0))
    assert first.startswith("It streams rows.\n\nThe task: People want CSV.")
    assert second == f"Its own reason.\n\nOrchestra-Task: {goal['own'].id}\nSigned-off-by: Ada"
    assert third.startswith("- One\n- Two\n")
    assert set(git(repo, "log", "-3", "--format=%an%n%cn").split()) == {"Ada"}
    assert goal.land()["state"] == "up-to-date" and branches(repo) == ["main"]
    assert cli_json("gc", cwd=repo) and branches(repo) == ["main"]


def test_commits_are_signed_if_the_user_signs(goal, repo, tmp_path):
    if not KEYGEN:
        pytest.skip("ssh-keygen is not installed")
    goal.submit({"a": "touch a", "b": "touch b"}).run()
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "gpg.ssh.program": KEYGEN}
    for name, value in {**settings, "user.signingKey": f"{tmp_path}/key"}.items():
        git(repo, "config", name, value)
    assert goal.land()["code"] == "signing-failed" and goal.subjects("main") == []
    subprocess.run([KEYGEN, "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    assert goal.land()["state"] == "landed"
    assert all("gpgsig" in git(repo, "cat-file", "commit", one) for one in ("main", "main~"))


def test_a_hook_that_refuses_a_message_stops_the_landing(goal, repo):
    goal.submit({"a": "touch a"}).run()
    hook(repo, "commit-msg", "echo Not conventional.; exit 1")
    assert "Not conventional." in cli("land", "g", cwd=repo, expect=1).stderr
    cli("land", "g", "--no-verify", cwd=repo)
    assert goal.subjects("main") == ["a"]


def test_a_hook_that_would_refuse_the_titles_is_heard_of_at_once(goal, repo):
    hook(repo, "commit-msg", 'grep -q "^feat: " "$1" || { echo Not conventional.; exit 1; }')
    for title, is_warned in (("Add a", True), ("feat: add a", False)):
        plan = {"name": "g", "task": [{"key": "a", "title": title, "run": "touch a"}]}
        warnings = goal.call("submit_plan", plan=plan, land=True, dryRun=True)["warnings"]
        assert any("Not conventional." in one for one in warnings) == is_warned


def test_a_repair_is_told_of_the_users_commit_and_not_of_what_it_had_seen(goal):
    steps = [
        "on-attempt 1 write f mine",
        f"on-attempt 2 save-prompt {goal.folder}/brief",
        "on-attempt 2 write f both",
    ]
    goal.submit({"seen": "touch seen", "a": steps}).run().commit("unrelated")
    goal.submit({"seen": "touch seen", "a": steps, "later": "touch later"}).run().commit("f")
    assert goal.land(repair=True)["state"] == "repairing"
    goal.run()
    listed = (goal.folder / "brief").read_text().partition("newest on top:\n")[2].partition("\n\n")[0]
    assert [line.split()[2] for line in listed.splitlines()] == ["later", "f", "unrelated"]


def test_squash_makes_one_commit_that_names_them_all(goal, repo):
    goal.submit({"a": "touch a", "b": "touch b"}).run()
    assert goal.land(squash=True)["state"] == "landed"
    assert goal.subjects("main") == ["g: a, and 1 more"] and goal.files("main") == {"a", "b"}
    assert goal.land()["state"] == "up-to-date"


@pytest.mark.parametrize("integrate", [True, False])
@pytest.mark.parametrize("how", ["reworded", "squashed"])
def test_work_that_the_user_took_by_hand_has_landed(goal, repo, how, integrate):
    tasks = {"a": "echo a >README.md", "b": {"run": "echo b >README.md", "after": "a"}}
    goal.submit({**tasks, "c": {"run": "touch c", "after": "b"}}, integrate=integrate).run()
    goal.commit("other")
    for key in "ab":
        git(repo, "cherry-pick", "--no-commit", goal[key].commit)
        if how == "reworded" or key == "b":
            git(repo, "commit", "-qm", "Mine")
    goal.commit("README.md", "edited since\n")
    reply = goal.land()
    assert [task["key"] for task in reply["alreadyLanded"]] == ["a", "b"]
    assert goal.show("README.md", "main") == "edited since" and goal.subjects("main")[-1] == "c"
    config.set_value(goal.orchestra.home, "keep.refs", "0s")
    cli("gc", cwd=repo)
    assert not git(repo, "for-each-ref", "refs/orchestra/*/*/*")


def test_refs_stay_while_the_work_is_only_on_the_goals_branch(goal, repo):
    goal.submit({"a": "touch a"}).run()
    config.set_value(goal.orchestra.home, "keep.refs", "0s")
    cli("gc", cwd=repo)
    assert git(repo, "for-each-ref", "refs/orchestra/*/*/head")


def test_a_landing_that_the_user_undid_lands_again(goal, repo):
    goal.submit({"a": "touch a"}).run().land()
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert goal.land()["state"] == "landed" and goal.files("main") == {"a"}


@pytest.mark.parametrize("integrate", [True, False])
def test_a_refusal_lists_every_conflict_and_repair_then_lands(engine, goal, repo, integrate):
    goal.submit({key: f"echo {key} >>{key}" for key in "abc"}, integrate=integrate).run()
    for key in "ac":
        goal.commit(key, "mine\n")
    refused = goal.land()
    assert (refused["code"], refused["paths"]) == ("merge-conflict", ["a", "c"])
    assert [one["key"] for one in refused["culprits"]] == ["a", "c"]
    assert cli("status", cwd=repo).stdout.endswith("Next: orchestra land g.1 --repair\n")
    assert "Landed 3 tasks" in cli("land", "g", "--repair", cwd=repo).stdout
    assert [goal.show(key, "main") for key in "abc"] == ["mine\na", "b", "mine\nc"]


def test_a_failing_check_is_bisected_and_its_task_repaired(goal, repo):
    script = "touch $ORCHESTRA_TASK_KEY; test ! -e mine || touch glue"
    goal.submit(dict.fromkeys("abcde", script), check="test ! -e mine || test ! -e c || test -e glue").run()
    goal.commit("mine")
    with pytest.raises(NotLanded, match="with the commit of the task c") as refused:
        land(goal.orchestra, "g")
    assert [task.key for task in refused.value.tasks] == ["c"]
    assert len(land(goal.orchestra, "g", repair=True).tasks) == 5
    assert goal.subjects("main") == ["mine", *"abde", "c"] and "glue" in goal.files("main")


def test_a_branch_that_is_red_by_itself_blames_no_task(goal):
    goal.submit({"a": "touch a"}, check="test ! -e bad").run()
    goal.commit("bad")
    refused = goal.land(repair=True)
    assert refused["code"] == "check-failed" and "culprits" not in refused
    assert goal.land(acceptRed=True)["state"] == "landed"


def test_a_check_that_passed_on_an_ignored_file_does_not_land(goal):
    goal.commit(".gitignore", "made\n")
    goal.submit({"a": "touch a made"}, check="test ! -e a || test -e made").run()
    assert goal["a"].state == "done" and goal.land()["culprits"][0]["key"] == "a"


def test_a_task_that_was_repaired_in_vain_too_often_is_not_offered_another_repair(goal):
    goal.commit(".gitignore", "made\n")
    goal.submit({"a": "touch a made"}, check="test ! -e a || test -e made").run()
    with pytest.raises(NotLanded, match="orchestra redo") as refused:
        land(goal.orchestra, "g", repair=True)
    assert "--repair" not in str(refused.value) and goal.outcomes("a") == ["done"] * 4


def test_a_task_is_repaired_as_often_as_new_commits_conflict_with_it(goal):
    goal.commit("f", "0\n")
    goal.submit({"a": 'echo "$(cat f) a" >f'}).run()
    for number in range(1, 6):
        goal.commit("f", f"{number}\n")
        assert goal.land(repair=True)["state"] == "repairing"
        goal.run()
    assert goal.land(repair=True)["state"] == "landed" and goal.show("f", "main") == "5 a"


def test_a_task_is_repaired_as_often_as_new_commits_break_its_check(goal):
    goal.commit("wanted", "0\n")
    tasks, check = {"a": "cp wanted a"}, 'test ! -e a || test "$(cat a)" = "$(cat wanted)"'
    for number in range(1, 7):
        goal.submit(tasks, check=check).run().commit("wanted", f"{number}\n")
        tasks = {**tasks, f"t{number}": f"touch t{number}"}
    assert goal.submit(tasks, check=check).run().land()["state"] == "landed"
    assert (goal.show("a", "main"), goal.outcomes("a")) == ("6", ["done"] * 7)


def test_dropped_work_stays_out_until_it_is_rerun(engine, goal, repo):
    tasks = {
        "a": "touch a",
        "below": {"run": "touch below", "after": "a"},
        "other": {"run": "touch other", "priority": -1},
    }
    goal.submit(tasks, check="true").run()
    assert "Dropped a, below" in cli("drop", "g/a", cwd=repo).stdout
    assert goal.files() == {"other"} and goal.call("read_task_diff", goalId="g")["diffstat"]["paths"] == [
        "other"
    ]
    assert "a" in goal.files(goal["a"].history[-1].saved_ref)
    assert "--rerun a" in cli("retry", "g/a", cwd=repo, expect=2).stderr
    goal.submit().run().land()
    assert goal.files("main") == {"other"}
    goal.submit(given={"rerun": ["a"]}).run().land()
    assert goal.subjects("main") == ["other", "a", "below"]


def test_a_running_task_does_not_bring_dropped_work_back(goal):
    with goal.submit(
        {"a": "touch a", "slow": f"{goal.say('began')}; {goal.wait('go')}; touch slow"}
    ).running():
        goal.hear("began")
        goal.orchestra.drop(goal["a"])
        goal.signal("go")
    assert goal.files() == {"slow"}


def test_redo_replaces_a_commit_in_the_middle(goal, repo):
    tasks = {"a": ["run 'test -e a && echo second >a || echo first >a'"], "b": "touch b"}
    goal.submit(tasks, check="true").run()
    goal.orchestra.redo(goal["a"], "Again")
    goal.run().land()
    assert goal.subjects("main") == ["b", "a"] and goal.show("a", "main") == "second"


def test_an_approval_holds_back_its_work_and_what_turns_out_to_need_it(goal):
    tasks = {
        "risky": "echo risky >README.md",
        "ok": {"approval": "Ship?", "after": "risky"},
        "on_top": "echo more >README.md",
        "free": "touch free",
    }
    goal.submit(tasks).run()
    reply = goal.land()
    assert goal.subjects("main") == ["free"]
    assert {one["key"] for one in reply["notLanded"]} == {"risky", "ok", "on_top"}
    goal.orchestra.approve(goal["ok"])
    goal.land()
    assert goal.subjects("main") == ["free", "risky", "on_top"]


@pytest.mark.parametrize("mine", ["other", "bad"])
def test_an_approval_does_not_hide_what_is_wrong_with_other_work(goal, mine):
    tasks = {"risky": "touch risky", "ok": {"approval": "Ship?", "after": "risky"}, "other": "echo a >other"}
    goal.submit(tasks, check="test ! -e bad || test ! -e other").run()
    goal.commit(mine)
    reply = goal.land()
    assert reply["code"] == {"other": "merge-conflict", "bad": "check-failed"}[mine]
    assert [one["key"] for one in reply["culprits"]] == ["other"]


def test_work_whose_check_needs_unapproved_work_is_held_with_it(goal):
    tasks = {"risky": "touch risky", "ok": {"approval": "Ship?", "after": "risky"}, "user": "touch user"}
    goal.submit({**tasks, "free": "touch free"}, check="test ! -e user || test -e risky").run()
    assert goal.land()["ok"] and goal.subjects("main") == ["free"]


def test_a_dropped_descendant_comes_back_with_what_it_depends_on(goal):
    tasks = {"a": "touch a", "b": {"run": "touch b", "after": "a"}, "c": {"run": "touch c", "after": "b"}}
    goal.submit(tasks).run().orchestra.drop(goal["a"])
    assert "--rerun a brings" in goal.orchestra.database.read(explain, goal["c"]).reason
    assert "Add --rerun a" in goal.call("submit_plan", plan=goal.plan, rerun=["b"])["error"]
    goal.submit(given={"rerun": ["a"]}).run().land()
    assert goal.subjects("main") == ["a", "b", "c"]
    assert goal.orchestra.database.read(explain, goal["c"]).reason == "Its work has landed."


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("Add CSV export. People ask for it.", "Add CSV export"),
        ("Make " + "wordy " * 30, "Make " + "wordy " * 9 + "wordy..."),
    ],
)
def test_a_checklist_item_gives_a_subject_of_whole_words(goal, prompt, subject):
    goal.submit({"a": {"title": prompt[:100], "prompt": f"{prompt}\n[[agent: write a a]]"}}).run()
    assert goal.subjects() == [subject]


def test_apart_a_task_that_resolved_its_dependencies_conflict_lands_with_them(goal):
    tasks = {"a": "echo a >f", "b": "echo b >f", "both": {"prompt": ["write f both"], "after": ["a", "b"]}}
    goal.submit(tasks, integrate=False).run()
    assert len(goal.land()["tasks"]) == 3 and goal.show("f", "main") == "both"
    assert goal.land()["state"] == "up-to-date"


def test_it_lands_after_the_first_commit_was_rewritten(goal, repo):
    goal.submit({"a": "touch a"}).run()
    goal.commit("other", "x", "--amend")
    assert goal.land()["state"] == "landed" and goal.files("main") == {"a", "other"}


@pytest.mark.parametrize("fault", ["killed", "failed"])
def test_a_landing_cut_short_among_the_files_is_mended(goal, repo, tmp_path, fault):
    goal.commit(".gitattributes", "m* filter=slow\n")
    goal.submit({"a": "echo new >README.md; mkdir d; echo a >d/a; echo m >m; echo z >z"}).run()
    (repo / "mine").write_text("untracked")
    stall = f"echo $PPID >{tmp_path}/git; {goal.wait('go')}" if fault == "killed" else "exit 1"
    for name, value in {"smudge": stall, "clean": "cat", "required": "true"}.items():
        git(repo, "config", f"filter.slow.{name}", value)
    with subprocess.Popen(["orchestra", "land", "g"], cwd=repo, stderr=subprocess.DEVNULL) as process:
        if fault == "killed":
            pid = int(wait_until(lambda: (tmp_path / "git").exists() and (tmp_path / "git").read_text()))
            process.kill()
            os.killpg(pid, signal.SIGKILL)
            (repo / "README.md").write_text("ne")
    git(repo, "config", "filter.slow.smudge", "cat")
    assert goal.subjects("main") == [".gitattributes"]
    assert fault == "killed" or git(repo, "status", "-s") == "?? mine"
    assert goal.land()["state"] == "landed" and git(repo, "status", "-s") == "?? mine"


def write_plan(repo, tasks, **top):
    tables = [{"key": key, "title": key, "run": run} for key, run in tasks.items()]
    (path := repo.parent / "g.json").write_text(json.dumps({"task": tables, "max_attempts": 1, **top}))
    return path


def test_run_lands_the_rest_if_one_fails_and_tries_again_if_the_branch_moves(goal, repo):
    move = f"git -C '{repo}' commit -q --allow-empty -m moved"
    once = f"test -e '{goal.folder}/moved' || {{ {goal.say('moved')}; {move}; }}"
    # Only the landing's check runs once the goal has no task at work.
    check = f"if test -e a && test $ORCHESTRA_TOKEN = none && test -e '{goal.folder}/last'; then {once}; fi"
    plan = write_plan(repo, {"a": "touch a", "b": f"{goal.say('last')}; false"}, check=check)
    said = cli("run", plan, "-j", "1", "--land", cwd=repo, expect=1).stdout
    assert goal.subjects("main") == ["moved", "a"]
    assert "a: checking" in said and "Landed 1 task on main" in said
    assert said.endswith(f"Next: orchestra retry {goal['b'].id8}\n")


def test_run_says_that_the_base_is_red_and_the_server_lands_once_it_is_mended(goal, repo):
    check = "test -e mended || { echo 'FAILED a.py::old'; false; }"
    plan = write_plan(repo, {"a": f"{goal.say('runs')}; touch a"}, check=check)
    said = cli("run", plan, "--land", cwd=repo, expect=1).stdout
    assert said.index("The base is red") < said.index("a: checking") and "a.py::old" in said
    assert said.endswith("Next: orchestra retry g.1 --accept-red\n")
    goal.commit("mended")
    wait_until(lambda: (repo / "a").exists() and branches(repo) == ["main"])
    assert goal.count("runs") == 1


def test_a_schedule_lands_its_goal(repo):
    plan = write_plan(repo, {"a": "touch a"})
    cli("schedule", "add", "often", "--every", "1s", "--plan", plan, "-j", "1", "--land", cwd=repo)
    wait_until(lambda: (repo / "a").exists())
    cli("schedule", "remove", "often", cwd=repo)
    cli("server", "stop", "--all")


def test_landing_is_refused_at_the_start_where_there_is_no_branch(repo):
    git(repo, "switch", "-q", "--detach")
    assert "detached HEAD" in cli("run", write_plan(repo, {"a": "true"}), "--land", cwd=repo, expect=2).stderr


def test_a_pipeline_lands(repo):
    flow = Pipeline("flow", directory=repo, check="true")
    flow.shell("touch b", after=[flow.shell("touch a")])
    flow.run(land=True)
    assert {"a", "b"} <= set(os.listdir(repo))


def test_a_pipeline_fails_if_a_step_that_the_landing_sent_back_does(repo):
    mine = f"cd '{repo}' && echo mine >a && git add a && git commit -qm Mine"
    flow = Pipeline("flow", directory=repo, max_attempts=1)
    flow.shell(f"test ! -e a && echo a >a && {mine}", after=[flow.shell("touch first")])
    with pytest.raises(OrchestraError, match="exited with 1"):
        flow.run(land=True)
    assert (repo / "first").exists()


def test_a_task_that_undoes_part_of_another_has_not_landed_by_itself(goal):
    goal.commit("f", "on = 0\n1\n2\n3\n4\n")
    tasks = {"a": "sed -i s/0/1/ f; touch a", "b": {"run": "sed -i 1s/1/0/ f", "after": "a"}}
    goal.submit(tasks).run()
    goal.commit("f", "on = 0\n1\n2\n3\n4\nmine\n")
    assert not goal.land()["alreadyLanded"] and goal.show("f", "main").startswith("on = 0")


def test_a_title_marks_no_other_task_as_landed(goal):
    tasks = {"a": "touch a"}
    goal.submit(tasks).run()
    goal.submit(tasks | {"b": {"run": "touch b", "title": f"Orchestra-Task: {goal['a'].id}"}}).run()
    goal.land(only=["b"])
    assert goal.land()["state"] == "landed" and goal.files("main") == {"a", "b"}


@pytest.mark.parametrize("gap", ["dropped", "conflicting"])
@pytest.mark.parametrize("added", ["- $KEY\\n", "\\n\\ndef $KEY():\\n    x = '$KEY'\\n    return x\\n"])
def test_taking_a_task_off_sends_back_none_that_only_added_lines_after_its_own(goal, gap, added):
    def text(*keys):
        return "start\n" + "".join(added.replace("\\n", "\n").replace("$KEY", key) for key in keys)

    goal.commit("log", text())
    script = f'KEY=$ORCHESTRA_TASK_KEY; printf -- "{added}" >>log; echo $KEY >$KEY'
    goal.submit(dict.fromkeys("abcd", script), check="true").run()
    if gap == "dropped":
        goal.call("drop_task", taskId="g/a")
    else:
        goal.commit("log", text("mine"))
        goal.commit("a", "mine\n")
        assert [one["key"] for one in goal.land()["culprits"]] == ["a"]
    assert goal.land(skip=["a"])["state"] == "landed"
    assert goal.show("log", "main") == text(*["mine"] * (gap != "dropped"), *"bcd").strip()


def test_a_redo_of_landed_work_does_not_add_it_again(goal):
    tasks = {
        "a": ["run 'test -e a && touch again || { touch a; echo first >>README.md; }'"],
        "b": "echo second >>README.md",
    }
    goal.submit(tasks, check="true").run().land()
    landed = goal.show("README.md", "main")
    goal.orchestra.redo(goal["a"], "Again")
    goal.run().land()
    assert goal.show("README.md", "main") == landed and "again" in goal.files("main")


def test_a_repaired_task_that_was_kept_apart_still_names_itself(goal, repo):
    own = "git add -A && git commit -qm 'Its own'"
    tasks = {
        "a": ["write a a", f'run "{own}"'],
        "b": {"run": f"touch b; {own}", "after": "a"},
    }
    goal.submit(tasks, integrate=False).run()
    goal.commit("a", "mine\n")
    land(goal.orchestra, "g", repair=True)
    assert goal.subjects("main") == ["a", "Its own", "Its own"]
    assert all(goal[key].id in git(repo, "log", "-2") for key in "ab")


def pausing_check(goal):
    """One that waits in a landing, once the test has said `pause`."""
    paused = f"test -e '{goal.folder}/pause' -a $ORCHESTRA_TOKEN = none"
    return f"if {paused}; then {goal.say('checking')}; {goal.wait('go')}; fi"


@contextlib.contextmanager
def during_landing(goal, **arguments):
    goal.signal("pause")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(goal.land, **arguments)
        try:
            goal.hear("checking")
            yield
        finally:
            goal.signal("go")
        assert running.result()["state"] == "landed"


def test_a_task_that_is_dropped_during_the_check_does_not_land(goal):
    goal.submit({"a": "touch a", "b": "touch b"}, check=pausing_check(goal)).run()
    with during_landing(goal):
        goal.orchestra.drop(goal["a"])
    assert goal.files("main") == {"b"}


def test_a_task_that_is_approved_during_the_check_lands_too(goal):
    tasks = {"a": "touch a", "b": "touch b", "ok": {"approval": "Ship?", "after": "b"}}
    goal.submit(tasks, check=pausing_check(goal)).run()
    with during_landing(goal, repair=True):
        goal.orchestra.approve(goal["ok"])
    assert goal.files("main") == {"a", "b"}


def test_a_commit_of_the_users_at_the_last_moment_is_landed_on(goal, repo, monkeypatch):
    goal.submit({"a": "touch a"}).run()
    write = landing.write_private

    def commit_first(*arguments):
        if not (repo / "mine").exists():
            goal.commit("mine")
        write(*arguments)

    monkeypatch.setattr(landing, "write_private", commit_first)
    assert goal.land(repair=True)["state"] == "landed" and goal.subjects("main") == ["mine", "a"]


def test_a_landing_waits_a_moment_for_another_git(goal, repo, monkeypatch):
    goal.submit({"a": "touch a"}).run()
    (lock := repo / ".git/index.lock").touch()
    monkeypatch.setattr(landing, "time", Mock(wraps=time, sleep=lambda _: lock.unlink()))
    assert goal.land()["state"] == "landed"


def test_a_task_that_repeats_the_shared_check_is_not_blamed_for_a_red_branch(goal):
    check = "test ! -e bad"
    goal.submit({"a": "touch a", "b": {"run": "touch b", "check": check}}, check=check).run()
    goal.commit("bad")
    refused = goal.land()
    assert refused["code"] == "check-failed" and "culprits" not in refused


def test_a_check_that_a_sandbox_wrote_runs_nowhere_else(goal, tmp_path, sandbox):
    plan = {"task": [{"key": "sub", "run": "true", "check": f"touch {tmp_path}/ran; test ! -e a"}]}
    submit = f"orchestra call submit_plan '{json.dumps({'plan': plan})}'"
    tasks = {"stranger": {"run": submit, "sandbox": True}, "a": {"run": "touch a", "priority": -1}}
    goal.submit(tasks, max_attempts=1).run()
    assert goal["stranger.sub"].state == "done"
    with pytest.raises(NotLanded):
        land(goal.orchestra, "g", repair=True)
    assert not (tmp_path / "ran").exists()


def test_a_task_can_be_dropped_while_a_dependent_outside_its_goal_runs(goal):
    goal.submit({"a": "touch a"}).run()
    other = goal.orchestra.queue("other")
    other.enqueue(depends_on=[goal["a"]])
    (claim,) = other.claim("w")
    assert [task.key for task in goal.orchestra.drop(goal["a"])] == ["a"]
    claim.ack()


def test_a_secret_that_a_check_prints_at_landing_is_masked(goal):
    check, env = "echo refused $API_KEY; test ! -e bad || test ! -e a", {"API_KEY": "sekret-12345"}
    goal.submit({"a": "touch a"}, check=check, env=env).run().commit("bad")
    assert "refused ***" in goal.land()["output"]
