import os
import socket
import threading
import time
from contextlib import closing

from sqlalchemy import select

from orchestra import NewTask, config, events, retention
from orchestra.integrations.github import jobs, task_state
from orchestra.integrations.tools.admin import maintenance
from orchestra.org import inbox, notices
from orchestra.queue import worker_registry
from orchestra.store.schema.org import tokens
from orchestra.workers import Worker
from orchestra.workers.process.daemon import PANE_HOST
from orchestra.workers.process.slot_resources import SlotResources
from orchestra.workspace.chart import Chart

from support import wait_until

DAY = 86400


def backdate(*paths, days=100):
    for path in paths:
        os.utime(path, (time.time() - days * DAY,) * 2)


def seqs(orchestra):
    return [event.seq for event in orchestra.events()]


def test_old_events_go_in_batches_and_their_numbers_never_come_again(engine, clock, orchestra, tidy):
    queue = orchestra.queue("q")
    queue.enqueue_many([NewTask("")] * (retention.BATCH + 9))
    (claim,) = queue.claim("w")
    claim.ack()
    clock.advance(29 * DAY)
    assert tidy() == {}
    last = seqs(orchestra)[-1]
    assert orchestra.database.write(retention.drop_events, 3, []) == 2
    clock.advance(2 * DAY)
    assert tidy() == {"events": retention.BATCH + 8}
    assert seqs(orchestra) == [last]
    assert queue.claim("w")[0].fencing_token > claim.fencing_token
    assert seqs(orchestra) == [last, last + 1]


def test_events_wait_for_a_lasting_reader_until_it_has_stalled(engine, clock, orchestra, tidy):
    queue = orchestra.queue("q")
    queue.enqueue("read")
    orchestra.database.write(events.advance, notices.READER)
    queue.enqueue_many([NewTask("unread")] * 2)
    clock.advance(45 * DAY)
    queue.enqueue_many([NewTask("later")] * 2)
    everything = seqs(orchestra)
    clock.advance(40 * DAY)
    tidy()
    assert seqs(orchestra) == everything[1:]
    clock.advance(10 * DAY)
    tidy()
    assert seqs(orchestra) == everything[3:]


def test_a_github_job_still_learns_how_its_purged_task_ended(engine, clock, orchestra, tidy):
    queue = orchestra.queue("q")
    job = jobs.Job(key="k", kind="issue", title="", brief="", base="main", task_id=queue.enqueue("").id)
    orchestra.database.write(jobs.add, "repo", job)
    queue.claim("w")[0].ack()
    queue.purge()
    queue.enqueue("")
    clock.advance(100 * DAY)
    assert tidy() == {"events": 1}
    assert orchestra.database.read(task_state.progress, job)["state"] == "done"


def test_read_mail_and_replies_go_and_unread_mail_stays(engine, clock, orchestra, person, tidy, home):
    database = orchestra.database
    first, _ = (database.write(inbox.send, "a", "a", ["b"], body)[0] for body in ("read", "unread"))
    made = person("enqueue_task", queue="q", payload="", requestId="r")["id"]
    config.set_value(home, "keep.requests", "forever")
    clock.advance(20 * DAY)
    database.write(inbox.ack, "b", first)
    assert tidy() == {}
    config.set_value(home, "keep.requests", "21d")
    assert person("enqueue_task", queue="q", payload="", requestId="r")["id"] == made
    clock.advance(8 * DAY)
    assert tidy() == {"messages": 1, "requests": 1}
    assert [message.body for message in database.read(inbox.newest, 9)] == ["unread"]
    assert person("enqueue_task", queue="q", payload="", requestId="r")["id"] != made


def test_lost_workers_go_but_not_one_that_only_slept(engine, clock, orchestra, tidy):
    def join(name, host):
        orchestra.database.write(
            worker_registry.join, worker_registry.WorkerEntry(name, name, "q", 1, host, os.getpid(), None), 1
        )

    join("lost", "elsewhere")
    join("asleep", worker_registry.this_host())
    clock.advance(DAY / 2)
    join("lately", "elsewhere")
    clock.advance(DAY * 0.6)
    assert tidy() == {"workers": 1}
    assert {entry.id for entry in orchestra.database.read(worker_registry.entries)} == {"asleep", "lately"}


def test_ended_tokens_go_and_none_that_they_issued_comes_back(engine, clock, orchestra, person, tidy):
    def mint(minter, **more):
        reply = minter("mint_token", queues=["q"], **more)
        return reply["tokenId"], person.holding(reply["token"])

    top_id, top = mint(person)
    author_id, author = mint(top)
    _, idle = mint(top)
    mint(person, ttlMs=1000)
    live_id, live = mint(person)
    author("enqueue_task", queue="q", payload="")
    person("revoke_token", tokenId=top_id)
    assert tidy() == {}
    clock.advance(8 * DAY)
    assert tidy() == {"tokens": 2}
    assert set(orchestra.database.read(lambda tx: tx.values(select(tokens.c.id)))) == {
        top_id,
        author_id,
        live_id,
    }
    assert [one.denied("whoami") for one in (top, author, idle, live)] == [True, True, True, False]
    assert live.cli.denied("apply_retention")


def test_panes_are_closed_and_then_erased_but_the_organisation_holds(
    engine, clock, orchestra, person, tidy, home
):
    boss = person.hire()
    middle = boss.hire()
    leaf = middle.hire()
    done, fresh = person.open("echo bye"), person.open("true")
    for pane in (done, fresh):
        wait_until(lambda: person("read_pane", paneId=pane)["status"] == "exited")  # noqa: B023
    person("close_pane", paneId=middle.pane_id)
    backdate(*home.path.glob(f"panes/{done}/*"), *home.path.glob(f"panes/{boss.pane_id}/*"))
    assert tidy() == {"exitedPanes": 1}
    assert "bye" in person("read_pane", paneId=done)["output"]
    for pane in (done, fresh):
        (home.folder("views") / f"{pane}-0-typing.lock").touch()
    clock.advance(8 * DAY)
    assert tidy() == {"closedPanes": 2, "tokens": 1}
    assert os.listdir(home.path / "views") == [f"{fresh}-0-typing.lock"]
    staying = {boss.pane_id, leaf.pane_id, fresh}
    assert {path.stem for path in home.path.glob("panes/*")} == staying
    assert {path.stem for path in home.path.glob("recipes/*")} == staying
    assert person.attempt("read_pane", paneId=done)["code"] == "not-found"
    lineage = orchestra.database.read(
        lambda tx: Chart(tx, person.services.site).lineage(f"pane:{leaf.pane_id}")
    )
    assert f"pane:{boss.pane_id}" in lineage
    assert leaf("whoami")


def test_a_pane_that_went_down_with_its_host_gets_its_full_time(person, tidy, home):
    pane = person.open()
    os.kill(PANE_HOST.pid(home), 9)
    wait_until(lambda: not PANE_HOST.pid(home))
    person.services.launcher.host.end(pane)
    backdate(*home.path.glob(f"panes/{pane}/*"))
    assert tidy() == {}
    backdate(*home.path.glob(f"panes/{pane}/*"))
    assert tidy() == {"exitedPanes": 1}


def test_an_exited_pane_stays_while_something_that_it_left_runs(person, tidy, home):
    pane = person.open("trap '' HUP; sleep 600 & exit")
    wait_until(lambda: person("read_pane", paneId=pane)["status"] == "exited")
    backdate(*home.path.glob(f"panes/{pane}/*"))
    assert tidy() == {}


def test_old_logs_go_unless_their_task_is_live(orchestra, tidy, home):
    live = orchestra.queue("q").enqueue("").id8
    names = [f"{live}-1.log", "0-1.log", "0-1.log.tail", "1-1.log", "1-1.log.tail", "2-1.log"]
    logs = [home.folder("logs") / name for name in names]
    logs.append(home.folder("landings") / "github-0.log")
    for log in logs:
        log.touch()
    backdate(*logs[:4], logs[-1])
    assert tidy() == {"logs": 2}
    assert [log.exists() for log in logs] == [True, False, False, True, True, True, False]


def test_the_logs_of_tasks_that_wait_for_a_person_stay(engine, orchestra, tidy, home, person, repo):
    runs = {"fails": "false", "unlanded": "touch new", "unchanged": "true"}
    plan = {"name": "g", "max_attempts": 1, "task": [{"key": key, "run": run} for key, run in runs.items()]}
    queue = orchestra.queue(person("submit_plan", plan=plan, cwd=str(repo), workers=0)["queue"])
    Worker(queue, env={"KEY": "value"}).run()
    tasks = orchestra.goal("g")

    def kept():
        backdate(*home.path.glob("logs/*"), *home.path.glob("environments/*"))
        tidy()
        with_logs = {task.key for task in tasks if list(home.path.glob(f"logs/{task.id8}*"))}
        return with_logs, {task.key for task in tasks if (home.path / "environments" / task.id).exists()}

    logs, environments = kept()
    assert logs == {"fails", "unlanded"} and "unlanded" in environments
    assert person("land_goal", goalId="g")["state"] == "landed"
    assert kept()[0] == {"fails"}
    person("submit_plan", plan=plan, cwd=str(repo), workers=0, rerun=["fails"])
    assert kept() == (set(), set())


def test_a_log_that_went_names_the_setting(orchestra, tidy, home, person):
    task = orchestra.queue("q").enqueue("")
    Worker(orchestra.queue("q"), "echo hello").run()
    backdate(*home.path.glob("logs/*"))
    assert tidy() == {"logs": 1}
    assert "keep.logs" in person.attempt("read_task_log", taskId=task.id)["error"]


def test_unused_caches_and_dead_ends_go_and_live_ones_stay(orchestra, tidy, home):
    with (
        closing(SlotResources(home)) as held,
        socket.socket(socket.AF_UNIX) as live,
        orchestra.database.watch(),
    ):
        with closing(SlotResources(home)) as left, socket.socket(socket.AF_UNIX) as dead:
            caches = held.cache("a"), left.cache("a"), left.cache("b")
            dead.bind(home.socket_path("dead.sock"))
        live.bind(home.socket_path("live.sock"))
        live.listen()
        for cache in caches:
            (cache / "read-only").mkdir()
            (cache / "read-only/file").touch()
            (cache / "read-only").chmod(0o500)
        notifier = home.path / "orchestra.db-bells"
        os.mkfifo(notifier / "dead")
        assert tidy() == {}
        backdate(*home.path.glob("slots/**/*"), *home.path.glob("run/*/*"), *notifier.iterdir())
        (caches[2] / "read-only/file").touch()
        assert tidy() == {"caches": 1, "sockets": 3}
        assert [cache.exists() for cache in caches] == [True, False, True]
        assert [path.name for path in home.path.glob("run/*/*.sock")] == ["live.sock"]
        assert (held.start_requests.exists(), len(list(notifier.iterdir()))) == (True, 1)


def test_a_kind_that_fails_is_reported_and_the_others_go_on(person, home):
    (home.folder("logs") / "folder.log").mkdir()
    os.mkfifo(fifo := home.folder("slots", "1") / "summons")
    backdate(home.path / "logs/folder.log", fifo)
    reply = person("apply_retention")
    assert (reply["removed"], len(reply["problems"])) == ({"sockets": 1}, 1)
    assert "folder.log" in reply["problems"][0]


def test_the_chore_makes_one_pass_and_then_waits(services, home, monkeypatch):
    def old_log_outlasts_the_chore():
        (log := home.folder("logs") / "0-1.log").touch()
        backdate(log)
        maintenance.keep_tidy(services)
        wait_until(lambda: "retention" not in [thread.name for thread in threading.enumerate()])
        return log.exists()

    monkeypatch.setattr(maintenance, "FIRST_PASS_SECONDS", 0)
    assert [old_log_outlasts_the_chore() for _ in range(2)] == [False, True]
