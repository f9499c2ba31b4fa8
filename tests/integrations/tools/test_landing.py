import subprocess
from dataclasses import replace

import pytest

from orchestra import NewTask
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.integrations.tools.tasks import landing
from orchestra.options import Spec
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.queue import finished
from orchestra.queue.task import State
from orchestra.workers import Worker
from orchestra.workers.integrate.choice import choose

from support import cli, git, is_running, wait_until


def keys(tasks):
    return [task["key"] for task in tasks]


def commit(repo, name, text):
    (repo / name).write_text(text)
    git(repo, "add", name)
    git(repo, "commit", "-qm", name)


def state_of(repo):
    files = {path.name: path.read_text() for path in repo.iterdir() if path.is_file()}
    return git(repo, "show-ref", "--heads"), git(repo, "status", "-s"), git(repo, "worktree", "list"), files


def refused(call, repo, code):
    before = state_of(repo)
    reply = call("land_goal", goalId="g")
    assert (reply["ok"], reply.get("code")) == (False, code), reply
    assert state_of(repo) == before
    return reply


def test_the_page_lands_nothing_that_was_done_while_it_waited_for_its_turn(call, finish, repo, monkeypatch):
    finish("a")
    stamp, land = call("get_goal_outcome", goalId="g")["doneStamp"], landing.land
    monkeypatch.setattr(landing, "land", lambda *arguments: finish("a", "b") and land(*arguments))
    before = git(repo, "rev-parse", "HEAD")
    assert "changed since you looked" in call("land_reviewed", goalId="g", doneStamp=stamp).get("error", "")
    assert git(repo, "rev-parse", "HEAD") == before


@pytest.mark.parametrize("when", ["behind its dialog", "while it waited"])
def test_the_page_lands_nothing_that_was_repaired(call, finish, orchestra, repo, monkeypatch, when):
    task = finish({"key": "a", "run": "echo $$ > a.txt"})["a"]
    stamp, land = call("get_goal_outcome", goalId="g")["doneStamp"], landing.land

    def repair():
        orchestra.database.write(finished.reopen, task.goal_id, {task.seq: finished.Repair("It conflicts.")})
        Worker(orchestra.queue(task.queue)).run()
        assert (now := orchestra.task(task.id)).state == State.DONE and now.commit != task.commit

    if when == "behind its dialog":
        repair()
    else:
        monkeypatch.setattr(landing, "land", lambda *arguments: repair() or land(*arguments))
    assert "changed since you looked" in call("land_reviewed", goalId="g", doneStamp=stamp).get("error", "")
    assert not (repo / "a.txt").exists()


def test_lands_on_the_present_tip_once_and_keeps_local_edits(call, finish, repo, tmp_path):
    (repo / ".env").write_text("secret")
    check = f"test -f .env && test -f made && test -f $ORCHESTRA_TASK_KEY.txt && echo * >> {tmp_path}/seen"
    tasks = finish("a", "b", setup="touch made", copy=".env", check=check)
    commit(repo, "later", "x")
    (repo / "README.md").write_text("my edit")
    (repo / "staged").write_text("mine")
    git(repo, "add", "staged")
    git(repo, "branch", "-D", tasks["a"].branch)
    before = state_of(repo)

    assert call("land_goal", goalId="g", dryRun=True)["state"] == "would-land"
    assert state_of(repo) == before

    said = cli("land", "g", cwd=repo).stdout
    assert "Landed 2 tasks on main" in said and "Passed: test -f .env" in said
    assert (tmp_path / "seen").read_text().splitlines()[-1] == "README.md a.txt b.txt later made"
    assert git(repo, "ls-tree", "--name-only", "main").split() == ["README.md", "a.txt", "b.txt", "later"]
    assert state_of(repo)[1] == before[1] and (repo / "a.txt").read_text() == "a\n"
    assert git(repo, "branch", "--format=%(refname:short)") == "main"

    after, again = state_of(repo), call("land_goal", goalId="g")
    assert (again["state"], keys(again["alreadyLanded"])) == ("up-to-date", ["a", "b"])
    assert state_of(repo) == after


def test_lands_in_parts_and_names_what_is_left(call, finish, repo):
    finish("a", {"key": "b", "after": "a"}, "c", "d", {"key": "e", "run": "false"})
    first = call("land_goal", goalId="g", skip=["a", "d"])
    assert (keys(first["tasks"]), first["verified"]) == (["c"], False)
    assert {task["key"]: task["reason"] for task in first["notLanded"]} == {
        "a": "skipped",
        "b": "depends on a, which is skipped",
        "d": "skipped",
        "e": "not done: dead",
    }
    assert call("land_goal", goalId="g", only=["e"])["code"] == "nothing-to-land"
    assert keys(call("land_goal", goalId="g", only=["b"])["tasks"]) == ["a", "b"]
    assert not (repo / "d.txt").exists()
    assert "unverified" in cli("land", "g", cwd=repo).stdout
    assert sorted(path.stem for path in repo.glob("*.txt")) == ["a", "b", "c", "d"]
    for bad in ({"only": ["zz"]}, {"only": []}, {"only": ["a"], "skip": ["b"]}, {"into": "a..b"}):
        assert call("land_goal", goalId="g", **bad)["code"] in ("not-found", "invalid-input")


def test_an_approval_holds_back_its_work_and_only_a_person_goes_past_it(orchestra):
    work, sibling, ship, other = orchestra.queue("q").enqueue_many(
        [
            NewTask(key="work"),
            NewTask(key="sibling", depends_on=["work"]),
            NewTask(key="ship", depends_on=["work"], spec=Spec(approval="Ship?")),
            NewTask(key="other"),
        ]
    )
    tasks = [*(replace(task, state=State.DONE) for task in (work, sibling, other)), ship]

    def chosen(only=(), skip=(), by_person=True):
        return [task.key for task in choose(tasks, only, skip, by_person).chosen]

    assert chosen() == chosen(skip=["ship"], by_person=False) == ["other"]
    assert chosen(only=["work"], by_person=False) == []
    assert chosen(skip=["ship"]) == ["work", "sibling", "other"]
    assert choose(tasks, (), (), True).left_out[0].reason == "needs the approval ship"
    tasks[-1] = replace(ship, state=State.DONE)
    assert chosen(by_person=False) == ["work", "sibling", "other", "ship"]


def test_a_conflict_changes_nothing(call, finish, repo):
    finish("a", "b")
    commit(repo, "b.txt", "mine")
    reply = refused(call, repo, "merge-conflict")
    assert reply["paths"] == ["b.txt"] and "--skip b" in reply["error"]


def test_tasks_that_pass_alone_and_fail_together_do_not_land(call, finish, repo):
    finish("a", "b", check="echo looking; test ! -f a.txt || test ! -f b.txt", integrate=False)
    assert "looking" in refused(call, repo, "check-failed")["output"]
    assert call("land_goal_with_check", goalId="g", check="test -f a.txt")["checks"] == ["test -f a.txt"]


def test_local_edits_in_the_way_change_nothing_even_if_ignored(call, finish, repo):
    finish({"key": "a", "run": "echo new > README.md; echo a > a.txt; mkdir d; touch d/f"})
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text("a.txt\n")
    for name in ("README.md", "a.txt", "d"):
        (repo / name).write_text("mine")
    assert refused(call, repo, "local-edits")["paths"] == ["README.md", "a.txt", "d"]

    # As a git leaves it that was killed among the files.
    (repo / "d").unlink()
    (repo / "README.md").write_text("new\n")
    (repo / "a.txt").write_text("a\n")
    (repo / ".git/index.lock").touch()
    assert "index.lock" in refused(call, repo, "checkout-busy")["error"]
    (repo / ".git/index.lock").unlink()
    assert call("land_goal", goalId="g")["state"] == "landed"
    assert git(repo, "status", "-s") == "" and (repo / "d/f").exists()


def test_a_branch_that_moves_during_the_check_stays_where_it_went(call, finish, repo):
    finish("a")
    move = f"git -C '{repo}' -c user.name=x -c user.email=x@y commit -q --allow-empty -m meanwhile"
    assert call("land_goal_with_check", goalId="g", check=move)["code"] == "branch-moved"
    assert git(repo, "log", "-1", "--format=%s") == "meanwhile" and not (repo / "a.txt").exists()


def test_lands_into_a_linked_worktree_a_plain_branch_and_a_new_one(call, finish, repo, tmp_path):
    head = finish("a")["a"].commit
    git(repo, "worktree", "add", "-q", "-b", "linked", tmp_path / "linked")
    git(repo, "branch", "plain")
    for branch in ("linked", "plain", "new"):
        assert call("land_goal", goalId="g", into=branch)["state"] == "landed"
        assert git(repo, "rev-parse", branch) == head
    assert (tmp_path / "linked/a.txt").exists() and git(tmp_path / "linked", "status", "-s") == ""
    assert not (repo / "a.txt").exists()


def test_killed_in_its_check_it_leaves_no_process_and_runs_again(call, finish, repo, tmp_path):
    finish("a")
    before, pid = git(repo, "rev-parse", "main"), tmp_path / "pid"
    check = f"setsid sleep 600 & echo $! > {pid}; wait"
    with subprocess.Popen(["orchestra", "land", "g", "--check", check], cwd=repo) as landing:
        try:
            child = int(wait_until(lambda: pid.exists() and pid.read_text()))
        finally:
            landing.kill()
    wait_until(lambda: not is_running(child))
    assert git(repo, "rev-parse", "main") == before
    assert call("land_goal", goalId="g")["state"] == "landed"
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_repeated_call_joins_the_check_that_runs(call, finish, services, repo, tmp_path, exit_code):
    finish("a")
    gate = tmp_path / "gate"
    wait = f"until test -f {gate}; do sleep 0.05; done"
    (repo / "orchestra.toml").write_text(f'check = "echo x >> {tmp_path}/runs; {wait}; exit {exit_code}"')
    services.is_server = True
    for _ in range(2):
        assert call("land_goal", client=McpClient(), goalId="g", timeoutMs=0)["state"] == "running"
    gate.write_text("go")
    reply = call("land_goal", client=McpClient(), goalId="g", timeoutMs=120_000)
    assert reply.get("state", reply.get("code")) == ("landed", "check-failed")[exit_code]
    # A failure is also tried on the branch by itself.
    assert (tmp_path / "runs").read_text() == "x\n" * (1 + exit_code)


@pytest.mark.parametrize("mend", [None, "commit", "edit"])
def test_a_kept_refusal_holds_only_until_the_repository_changes(call, finish, services, repo, tmp_path, mend):
    finish("a")
    gate, mended = tmp_path / "gate", tmp_path / "mended"
    check = f"until test -f {gate}; do sleep 0.05; done; test -f {mended}"
    (repo / "orchestra.toml").write_text(f'check = "{check}"')
    services.is_server = True
    assert call("land_goal", client=McpClient(), goalId="g", timeoutMs=0)["state"] == "running"
    gate.touch()
    wait_until(lambda: all(one.ended.is_set() for one in landing._running.values()))
    mended.touch()
    if mend == "commit":
        commit(repo, "fix", "x")
    elif mend == "edit":
        (repo / "orchestra.toml").write_text('check = "true"')
    reply = call("land_goal", client=McpClient(), goalId="g", timeoutMs=120_000)
    assert reply.get("state", reply.get("code")) == ("landed" if mend else "check-failed")


def test_a_task_cannot_land(call, orchestra, home):
    queue = orchestra.queue("q")
    queue.enqueue("x", goal="g")
    (claim,) = queue.claim("w")
    token = tokens.for_attempt(home.root_token(), claim.task, Caller())
    assert call("land_goal", token=token, goalId="g")["code"] == "forbidden"


def test_the_check_gets_no_github_token_that_a_task_was_denied(call, orchestra, repo, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "made-up")
    spec = Spec(run="touch a", check='test -z "$GH_TOKEN"', hide_github_token=True, isolation="worktree")
    orchestra.queue("q").enqueue(spec=replace(spec, directory=str(repo)), goal="label")
    Worker(orchestra.queue("q")).run()
    assert "--into" in call("land_goal", goalId="label")["error"]
    assert call("land_goal", goalId="label", into="main")["verified"]


def test_the_check_runs_with_the_options_that_its_worker_added(call, orchestra, repo, home):
    (repo / ".env").write_text("A=1")
    queue = orchestra.queue("q")
    task = queue.enqueue(spec=Spec(run="touch a"), goal="label")
    check = 'test -e made && test -e .env && test "$KEY" = "$(echo made up)"'
    options = {"setup": "touch made", "check": check, "copy": [".env"], "env": {"KEY": "made up"}}
    Worker(queue, cwd=repo, worktree=True, timeout=50, **options).run()
    assert call("land_goal", goalId="label", into="main")["checks"] == [check]
    ran_with = orchestra.task(task).history[0].options
    assert (ran_with.setup, ran_with.timeout, ran_with.env) == ("touch made", 50, None)
