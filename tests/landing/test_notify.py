import json
import os
import time

from orchestra import NewTask, config, events
from orchestra.integrations.tools import notifications
from orchestra.options import Spec
from orchestra.org import alerts
from orchestra.queue import approvals, budgets, holds, questions
from orchestra.workers import notify

from support import cli, is_running, wait_until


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
    notifications.notify_people(services)
    fail(queue, "while off")
    switch_on(home, ["sh", "-c", command])
    fail(queue, "on again")
    notifications.notify_people(services)
    wait_until(lambda: not notifications._sending.locked())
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
