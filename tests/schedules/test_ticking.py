import json
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from orchestra import Orchestra
from orchestra.home import Home
from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.tasks.schedules import tick_schedules
from orchestra.org import tokens
from orchestra.org.authority import Caller, Scope
from orchestra.queue import budget_scopes
from orchestra.workers.maintenance import schedules
from orchestra.workers.process.daemon import SERVER
from orchestra.workers.worker import pool

from support import cli, cli_json, git, wait_until

PLAN = '[[task]]\nkey = "a"\nrun = "true"\n[[task]]\nkey = "b"\nrun = "true"\nafter = "a"\n'
MINUTELY = {"name": "sync", "everyMs": 60_000, "queue": "q", "payload": "go"}


@pytest.fixture
def services(orchestra):
    # As the server, so that adding a schedule starts no other, whose clock would be the real one.
    with closing(Services(orchestra, is_server=True)) as made:
        yield made


@pytest.fixture
def call(services, home):
    def call(tool, /, token=None, **arguments):
        caller = caller_context.of_this_process(home)
        return invoke(services, caller._replace(token=token or caller.token), tool, arguments)

    return call


@pytest.fixture
def tick(call, clock):
    def tick(seconds=60):
        clock.advance(seconds)
        return [one["lastOutcome"] for one in call("run_due_schedules")["schedules"]]

    return tick


@pytest.fixture
def add_plan(call, repo):
    def add_plan(**more):
        (repo / "nightly.toml").write_text(PLAN)
        fields = {"name": "n", "everyMs": 60_000, "plan": "nightly.toml", "cwd": str(repo), "workers": 0}
        return call("add_schedule", **fields | more)

    return add_plan


def test_missed_ticks_run_once_and_an_overlapping_one_is_skipped(engine, clock, orchestra, call, tick):
    began = clock()
    assert call("add_schedule", **MINUTELY)["schedule"]["nextAt"] == (began + 60) * 1000
    assert [tick(59), tick(1), tick(0), tick(60)] == [[], ["enqueued"], [], ["skipped"]]
    orchestra.queue("q").claim("w")[0].ack()
    assert [tick(3630), tick(0)] == [["enqueued"], []]
    assert [task.payload for task in orchestra.queue("q").tasks()] == ["go", "go"]
    assert call("list_schedules")["schedules"][0]["nextAt"] == (began + 3780) * 1000
    assert call("remove_schedule", name="sync")["ok"]
    assert tick() == []


def test_many_servers_enqueue_each_tick_once(engine, clock, orchestra, call, add_plan):
    call("add_schedule", **MINUTELY, overlap="allow")
    queue = add_plan(overlap="allow")["schedule"]["queue"]
    together = threading.Barrier(4, action=lambda: clock.advance(60), timeout=120)

    def serve(_):
        with closing(Services(Orchestra.open(clock=clock))) as server:
            for _ in range(5):
                together.wait()
                tick_schedules(server)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
    assert orchestra.queue("q").counts().queued == 5
    goals = [task.goal_id for task in orchestra.queue(queue).tasks() if task.key == "a"]
    assert goals == [f"nightly.{n}" for n in range(1, 6)]


def test_each_goal_starts_from_the_branch_as_it_is_then(clock, orchestra, add_plan, tick, repo):
    queue = orchestra.queue(add_plan()["schedule"]["queue"])
    assert [tick(), tick()] == [["enqueued"], ["skipped"]]
    queue.claim("w")[0].nack("broken", requeue=False)
    git(repo, "commit", "--allow-empty", "-m", "Later")
    assert tick() == ["enqueued"]
    assert orchestra.task("nightly.2/a").spec.base == git(repo, "rev-parse", "HEAD")


def test_a_broken_plan_fails_its_tick_and_no_other(clock, call, add_plan, tick, repo):
    add_plan()
    call("add_schedule", **MINUTELY)
    (repo / "nightly.toml").write_text("[[task]\n")
    assert [tick(), tick(1)] == [["failed", "enqueued"], []]
    assert "nightly.toml:1" in call("list_schedules")["schedules"][0]["lastError"]
    (repo / "nightly.toml").write_text(PLAN)
    assert tick() == ["enqueued", "skipped"]
    assert "lastError" not in call("list_schedules")["schedules"][0]


def test_a_crash_before_the_workers_start_is_made_good(clock, orchestra, add_plan, tick, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-secret")
    queue = add_plan(workers=2)["schedule"]["queue"]
    monkeypatch.delenv("API_KEY")
    started = []

    def start(launcher, goal, opener):
        started.append((goal.id, goal.workers, opener.env["API_KEY"]))
        if len(started) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(pool, "start", start)
    with pytest.raises(KeyboardInterrupt):
        tick()
    assert [tick(1), tick(1)] == [[], []]
    assert started == [("nightly.1", 2, "hunter2-secret")] * 2
    assert orchestra.queue(queue).counts().queued == 2


def test_the_environment_is_one_private_file(clock, call, add_plan, home, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-secret")

    def holders():
        return [one for one in home.path.rglob("*") if one.is_file() and b"hunter2" in one.read_bytes()]

    first = add_plan(workers=1, requestId="r")
    assert add_plan(workers=1, requestId="r") == first
    assert add_plan(workers=1)["code"] == "conflict"
    (file,) = holders()
    assert (file.parent.name, stat.S_IMODE(file.stat().st_mode)) == ("schedules", 0o600)
    call("remove_schedule", name="n")
    assert holders() == []


def test_a_plan_is_ticked_only_by_the_home_that_added_it(clock, orchestra, add_plan, tick, home, tmp_path):
    add_plan(workers=1)
    elsewhere = Services(Orchestra(orchestra.database, Home(tmp_path / "other", home.database)))
    clock.advance(60)
    assert schedules.tick(elsewhere.launcher) == []
    assert invoke(
        elsewhere, caller_context.of_this_process(elsewhere.orchestra.home), "remove_schedule", {"name": "n"}
    )
    (orphan,) = home.folder("schedules").iterdir()
    os.utime(orphan, (0, 0))
    assert tick() == []
    assert not orphan.exists()


def test_a_schedule_keeps_its_creators_authority(engine, clock, orchestra, call, add_plan, tick):
    scope = Scope(queues=("q",), rights=("read", "write"))
    token = orchestra.database.write(tokens.issue, Caller(), "token:x", [scope])
    assert call("add_schedule", token.secret, **MINUTELY | {"queue": "other"})["code"] == "forbidden"
    assert add_plan(token=token.secret)["code"] == "forbidden"
    call("add_schedule", **MINUTELY | {"name": "roots", "queue": "other"})
    assert call("add_schedule", token.secret, **MINUTELY)["ok"]
    assert [one["name"] for one in call("list_schedules", token.secret)["schedules"]] == ["sync"]
    assert call("remove_schedule", token.secret, name="roots")["code"] == "not-found"
    call("remove_schedule", name="roots")
    tick()
    (task,) = orchestra.queue("q").tasks()
    assert (task.creator, json.loads(task.authority)[0]["queues"]) == ("token:x", ["q"])
    orchestra.cancel(task)
    orchestra.database.write(tokens.revoke, token.id)
    assert tick() == ["failed"]
    assert "revoked" in call("list_schedules")["schedules"][0]["lastError"]


def test_a_task_cannot_add_a_schedule(orchestra, call, home):
    orchestra.queue("q").enqueue()
    token = tokens.for_attempt(home.root_token(), orchestra.queue("q").claim("w")[0].task, Caller())
    assert "outlive" in call("add_schedule", token, **MINUTELY)["error"]


def test_from_the_command_line_a_plan_gets_workers_with_its_creators_environment(orchestra, home):
    Path("job.toml").write_text('[[task]]\nkey = "a"\nrun = "echo $WORD > $ORCHESTRA_RESULT_FILE"\n')
    add = ("schedule", "add", "job", "--every", "1s", "--plan", "job.toml", "-j", "1")
    assert "first tick" in cli(*add, env=os.environ | {"WORD": "mine"}).stdout
    assert SERVER.pid(home)
    wait_until(lambda: cli("schedule", "tick") and orchestra.queues())
    assert wait_until(lambda: orchestra.task("job.1/a").result) == "mine\n"
    assert "every 1s" in cli("schedule", "list").stdout
    assert cli_json("schedule", "remove", "job")["ok"]
    cli("server", "stop", "--all")


def test_a_plan_with_an_unknown_agent_is_not_scheduled(add_plan, repo):
    (repo / "t.md").write_text("---\nagent: Claude\n---\n- Do")
    assert "Did you mean 'claude'" in add_plan(plan="t.md")["error"]


def test_its_creators_token_pays_for_a_schedule(clock, orchestra, call, tick):
    minted = call("mint_token", budgetUsd=1)
    call("add_schedule", minted["token"], **MINUTELY)
    tick()
    (task,) = orchestra.queue("q").tasks()
    assert f"token:{minted['tokenId']}" in orchestra.database.read(budget_scopes.of_task, task)


def test_adding_a_plan_is_refused_if_its_budget_cannot_stop_its_agent(add_plan, repo):
    plan = 'agent = "codex"\nmodel = "unheard-of"\nbudget_usd = 5\n[[task]]\nkey = "a"\nprompt = "Go"\n'
    (repo / "costly.toml").write_text(plan)
    assert "agents.codex.usd_per_run" in add_plan(plan="costly.toml")["error"]
    assert "warning" not in add_plan(name="free")
