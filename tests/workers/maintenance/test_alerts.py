import json
import os
import time

import pytest

from orchestra import NewTask, config, events
from orchestra.integrations.tools.admin import maintenance
from orchestra.options import Spec
from orchestra.org import alerts
from orchestra.queue import approvals, budgets, holds, questions
from orchestra.workers import notify

from support import cli, cli_json, is_running, wait_until


def fail(queue, why):
    queue.enqueue("x")
    queue.claim("w")[0].nack(why, requeue=False)


def switch_on(home, command):
    config.set_value(home, "notify.command", command)
    # A file's own time comes from a coarse clock.
    os.utime(home.settings_file, (moment := time.time() + 0.001, moment))
    wait_until(lambda: time.time() > moment + 0.002)


def test_each_need_gives_one_alert(engine, orchestra):
    database, queue = orchestra.database, orchestra.queue("q")

    def taken():
        found = []
        while database.read(alerts.are_due, "r"):
            found += database.write(alerts.take, "r", 0)
        return [alert.kind for alert in found]

    _, ship = queue.enqueue_many(
        [NewTask(key="a", goal="g"), NewTask(goal="g", depends_on=["a"], spec=Spec(approval="Ship?"))]
    )
    (claim,) = queue.claim("w")
    database.write(questions.ask, claim.task, "Which?", True)
    assert taken() == ["question"]
    claim.ack()
    assert taken() == ["approval"]
    database.write(approvals.approve, ship)
    assert (taken(), taken()) == (["goal-done"], [])

    first = queue.enqueue("x", goal="h", max_attempts=2)
    queue.enqueue("y", goal="h", depends_on=[first.id])
    queue.claim("w")[0].nack("once", delay=0)
    assert taken() == []
    queue.claim("w")[0].nack("twice")
    assert taken() == ["failed", "goal-stopped"]

    # Read late, the approval's two events still give one alert, and what was dealt with gives none.
    queue.enqueue_many([NewTask(key="b"), NewTask(depends_on=["b"], spec=Spec(approval="Ship?"))])
    queue.claim("w")[0].ack()
    database.write(approvals.reject, queue.enqueue(spec=Spec(approval="No?")))
    assert taken() == ["approval"]

    database.write(budgets.set_limit, "day", budgets.Limit(usd=0))
    for task in queue.enqueue_many([NewTask(), NewTask()]):
        database.write(holds.set_aside, task, "day", None)
    assert taken() == ["budget"]


def test_the_command_gets_new_events_once_and_as_data(orchestra, services, home, tmp_path):
    queue, heard = orchestra.queue("q"), tmp_path / "heard"
    command = f'printf "%s\\n" "$ORCHESTRA_EVENT_MESSAGE" >> {heard}; cat >> {heard}'
    fail(queue, "from before")
    switch_on(home, command)
    with notify.notifying(orchestra.database, home):
        fail(queue, why := f"$(touch {tmp_path}/obeyed)")
    notify.send_due(orchestra.database, home)
    message, data = heard.read_text().splitlines()
    assert why in message and not (tmp_path / "obeyed").exists()
    assert json.loads(data).items() >= {"kind": "failed", "message": message, "queue": "q"}.items()

    config.set_value(home, "notify.command", None)
    maintenance.notify_people(services)
    fail(queue, "while off")
    switch_on(home, ["sh", "-c", command])
    fail(queue, "on again")
    maintenance.notify_people(services)
    wait_until(lambda: not maintenance._sending.locked())
    assert ["on again" in line for line in heard.read_text().splitlines()[2:]] == [True, True]


def test_a_command_that_hangs_is_ended_and_logged(orchestra, home, tmp_path):
    config.set_value(home, "notify.timeout", 1)
    switch_on(home, f"echo $$ > {tmp_path}/pid; exec sleep 600")
    fail(orchestra.queue("q"), "why")
    notify.send_due(orchestra.database, home)
    last = orchestra.database.read(events.read)[-1]
    assert last.type == "notify-failed" and "did not finish" in last.detail
    assert not any(is_running(int(pid)) for file in tmp_path.glob("pid") for pid in file.read_text().split())


def test_a_worker_notifies_without_a_server(orchestra, home, tmp_path):
    switch_on(home, f'echo "$ORCHESTRA_EVENT_KIND" >> "{tmp_path}/heard"')
    orchestra.queue("q").enqueue(max_attempts=1)
    cli("worker", "--queue=q", "--", "false", cwd=tmp_path)
    assert (tmp_path / "heard").read_text() == "failed\n"


@pytest.fixture
def flaky(home, tmp_path):
    """A command that notes each try, and fails until the file `up` exists."""
    switch_on(home, f"echo try >> {tmp_path}/tries; test -e {tmp_path}/up")
    (tmp_path / "tries").touch()
    return lambda: len((tmp_path / "tries").read_text().split())


def test_a_failed_alert_is_retried_and_shows_meanwhile(engine, clock, orchestra, home, flaky, tmp_path):
    fail(orchestra.queue("q"), "why")
    for _ in range(2):
        notify.send_due(orchestra.database, home)
    assert flaky() == 1
    assert cli_json("status")["failingAlerts"] == {"waiting": 1, "lost": 0, "error": "exited with 1."}
    assert "Alerts are not getting through" in cli("status").stdout
    (tmp_path / "up").touch()
    for _ in range(2):
        clock.advance(3600)
        notify.send_due(orchestra.database, home)
    assert flaky() == 2 and "failingAlerts" not in cli_json("status")


def test_retries_end_after_a_day_or_when_the_task_is_dealt_with(clock, orchestra, home, flaky, tmp_path):
    queue = orchestra.queue("q")

    def tries_after(seconds):
        clock.advance(seconds)
        notify.send_due(orchestra.database, home)
        return flaky()

    fail(queue, "why")
    assert [tries_after(seconds) for seconds in (0, 5, 5, 5, 86400, 86400)] == [1, 2, 2, 3, 4, 4]
    assert cli_json("status")["failingAlerts"]["lost"] == 1
    assert [one.type for one in orchestra.events()][-2:] == ["notify-failed", "notify-given-up"]
    fail(queue, "again")
    assert tries_after(0) == 5
    orchestra.retry(queue.tasks()[-1])
    assert tries_after(3600) == 5
    (tmp_path / "up").touch()
    fail(queue, "once more")
    assert tries_after(0) == 6 and "failingAlerts" not in cli_json("status")


def test_an_alert_outlives_its_sender_and_a_wrong_command(
    clock, orchestra, home, flaky, tmp_path, monkeypatch
):
    fail(orchestra.queue("q"), "why")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(notify, "_send", lambda *_: 1 / 0)
        notify.send_due(orchestra.database, home)
    notify.send_due(orchestra.database, home)
    assert flaky() == 0
    clock.advance(60)
    notify.send_due(orchestra.database, home)
    assert flaky() == 1
    switch_on(home, f"cat > {tmp_path}/heard")
    notify.send_due(orchestra.database, home)
    assert "why" in json.loads((tmp_path / "heard").read_text())["message"]
