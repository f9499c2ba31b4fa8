"""What a task's command is told, and what its answers mean."""

import contextlib
import io
import json
import socket
from pathlib import Path

import pytest
from sqlalchemy import update

from orchestra import limits
from orchestra.errors import Unauthenticated
from orchestra.org import tokens
from orchestra.queue.leases import MAX_DEFERRALS
from orchestra.store.schema.queue import tasks
from orchestra.workers.process.daemon import SERVER
from orchestra.workers.process.logs import DEFAULT_LIMIT, read_log
from orchestra.workers.process.slot_resources import SlotResources

from support import git, is_running
from worker_process import add, drain, files_in, outcomes, working

REPORT_VARIABLES = (
    """python -S -c 'import json, os; print(json.dumps(dict(os.environ)))' >"$ORCHESTRA_RESULT_FILE" """
)
HOSTILE = "$(touch pwned) `touch pwned`; touch pwned '\" --help\n../é %s \\"


def test_variables_under_both_names(orchestra, queue, repo, home):
    task = queue.enqueue("the payload", title="The title")
    drain(queue, REPORT_VARIABLES, cwd=repo, worktree=True, env={"EXTRA": "1"})
    task = orchestra.task(task)
    seen = json.loads(task.result)
    both = {"TASK_ID": task.id, "TASK_PAYLOAD": "the payload", "TASK_TITLE": "The title", "QUEUE": "q"}
    both |= {"FENCING_TOKEN": str(task.fencing_token), "WORKTREE": seen["PWD"]}
    for name, value in both.items():
        assert seen[f"ORCHESTRA_{name}"] == seen[f"HP_{name}"] == value
    assert (seen["ORCHESTRA_ATTEMPT"], seen["ORCHESTRA_SLOT"], seen["EXTRA"]) == ("1", "1", "1")
    assert (seen["ORCHESTRA_TASK_KEY"], seen["ORCHESTRA_HOME"]) == ("", str(home.path))
    assert seen["ORCHESTRA_CACHE_DIR"] == seen["HP_WORKTREE_CACHE_DIR"]


def test_the_workers_own_identity_is_not_inherited(orchestra, queue, monkeypatch):
    names = ["ORCHESTRA_TASK_PAYLOAD", "HP_TASK_PAYLOAD", "HP_WORKTREE", "HYPERPANES_CONTROL_TOKEN"]
    for name in names:
        monkeypatch.setenv(name, "the worker's")
    task = queue.enqueue("no variable holds \0")
    drain(queue, REPORT_VARIABLES)
    assert not json.loads(orchestra.task(task).result).keys() & names


@pytest.mark.parametrize(
    ("payload", "is_variable"),
    [("é" * 2**19, False), ("a\0b", False), ("x" * 131_000, True), (HOSTILE, True), ("", True)],
    ids=["1 MiB", "NUL", "longest variable", "hostile", "empty"],
)
def test_a_payload_arrives_whole_and_is_never_run(queue, tmp_path, payload, is_variable):
    queue.enqueue(payload, title=HOSTILE)
    drain(queue, 'cp "$ORCHESTRA_PAYLOAD_FILE" file; printf %s "${ORCHESTRA_TASK_PAYLOAD-absent}" >variable')
    assert (tmp_path / "file").read_bytes() == payload.encode()
    assert (tmp_path / "variable").read_text() == (payload if is_variable else "absent")
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize("name", ["../../up", "-rf $(touch pwned) ~^:*.lock", "é" * 500])
def test_any_queue_name_gets_a_branch_and_a_log(orchestra, repo, tmp_path, name):
    queue = orchestra.queue(name)
    task = queue.enqueue(title=HOSTILE)
    drain(queue, 'printf %s "$ORCHESTRA_QUEUE" >name; echo hi', cwd=repo, worktree=True, log_dir="../copies")
    assert git(repo, "show", f"{orchestra.task(task).branch}:name") == name
    assert [path.read_text() for path in (tmp_path / "copies").iterdir()] == ["hi\n"]
    assert not list(tmp_path.rglob("pwned"))


def test_slots_of_different_runners_have_their_own_port_and_cache(queue, start_runner, gate):
    for _ in range(4):
        add(queue, f"{gate.script}; {REPORT_VARIABLES}")
    runners = [start_runner("--count=2") for _ in range(2)]
    gate.reached(4)
    gate.open()
    for runner in runners:
        runner.ends()
    seen = [json.loads(task.result) for task in queue.tasks()]
    for name in ("SLOT", "PORT", "CACHE_DIR"):
        assert len({one[f"ORCHESTRA_{name}"] for one in seen}) == 4


def test_a_port_is_free_however_many_are_taken(home):
    with contextlib.closing(SlotResources(home)) as resources, contextlib.ExitStack() as servers:
        ports = set()
        for _ in range(15):
            ports.add(port := resources.free_port())
            servers.enter_context(socket.create_server(("127.0.0.1", port)))
    assert len(ports) == 15


def test_the_cache_is_kept_for_its_slot(orchestra, queue):
    add(queue, 'echo built >"$ORCHESTRA_CACHE_DIR/file"')
    drain(queue)
    task = add(queue, 'cp "$ORCHESTRA_CACHE_DIR/file" "$ORCHESTRA_RESULT_FILE"')
    drain(queue)
    assert orchestra.task(task).result == "built\n"


def test_inputs_list_the_dependencies_in_order(orchestra, queue, repo):
    first = add(queue, 'printf one >"$ORCHESTRA_RESULT_FILE"; touch file')
    second = add(queue, "true")
    last = add(queue, 'cp "$ORCHESTRA_INPUTS_FILE" "$ORCHESTRA_RESULT_FILE"', after=[second, first])
    drain(queue, cwd=repo, worktree=True)
    commit = orchestra.task(first).commit
    assert files_in(repo, commit) == {"file"}
    assert json.loads(orchestra.task(last).result) == [
        {"id": second.id, "key": None, "result": "ok", "commit": None},
        {"id": first.id, "key": None, "result": "one", "commit": commit},
    ]


def test_feedback_has_the_checks_output_and_a_persons_words(orchestra, queue, tmp_path):
    check = 'echo "$((6 * 7)) tests failed"; test $ORCHESTRA_ATTEMPT = 3'
    task = add(queue, 'cp "$ORCHESTRA_FEEDBACK_FILE" told-$ORCHESTRA_ATTEMPT', check=check, attempts=2)
    drain(queue)
    orchestra.retry(task, feedback="Use the other parser.")
    drain(queue)
    first, second, third = ((tmp_path / f"told-{number}").read_text() for number in (1, 2, 3))
    assert first == ""
    assert "check-failed" in second and "42 tests failed" in second
    assert "Use the other parser." in third and "42 tests failed" in third
    assert outcomes(orchestra, task) == ["check-failed", "check-failed", "done"]


def test_any_result_is_storable(engine, orchestra, queue):
    odd = add(queue, r'''printf 'a\0\377' >"$ORCHESTRA_RESULT_FILE"''')
    long = add(queue, 'yes é | head -c 2000000 >"$ORCHESTRA_RESULT_FILE"')
    drain(queue)
    assert orchestra.task(odd).result == "a\ufffd\ufffd"
    result = orchestra.task(long).result
    assert result.endswith("[cut: a result may be 1 MiB]") and len(result.encode()) <= limits.RESULT_BYTES


def test_exit_75_spends_no_attempt_but_has_a_ceiling(orchestra, queue):
    later, never = add(queue, "test -e once || { touch once; exit 75; }"), add(queue, "exit 75")
    drain(queue)
    assert outcomes(orchestra, later) == ["deferred", "done"]
    assert orchestra.task(later).attempts == 1
    assert outcomes(orchestra, never) == ["deferred"] * (MAX_DEFERRALS + 1)
    assert orchestra.task(never).state == "failed"


@pytest.mark.parametrize(
    ("spec", "outcome", "exit_code", "error"),
    [
        ({"run": "exit 3"}, "failed", 3, "The command exited with 3."),
        ({"run": "kill -9 $$"}, "failed", -9, "killed by signal 9"),
        ({"run": "true", "setup": "exit 75"}, "setup-failed", 75, "The setup exited with 75."),
        ({"run": "true", "check": "exit 75"}, "check-failed", 75, "The check exited with 75."),
        ({"run": "true", "cwd": "missing"}, "failed", None, "could not start"),
    ],
)
def test_a_failure_says_what_failed(orchestra, queue, spec, outcome, exit_code, error):
    task = add(queue, **spec)
    drain(queue)
    task = orchestra.task(task)
    assert (task.state, task.history[0].outcome, task.history[0].exit_code) == ("dead", outcome, exit_code)
    assert error in task.error


def test_a_terminal_only_when_asked_for(queue):
    add(queue, "test -t 1", tty=True)
    add(queue, "test ! -t 1")
    drain(queue)
    assert queue.counts().done == 2


def test_a_flood_of_output_stays_out_of_the_database(orchestra, queue, home):
    task = add(queue, r"echo first; head -c 40000000 /dev/zero; printf '\377\nlast\n'")
    drain(queue)
    log = Path(orchestra.task(task).history[0].log)
    assert read_log(log, 0, 6).text == "first\n" and read_log(log, None, 5).text == "last\n"
    assert sum(path.stat().st_size for path in log.parent.iterdir()) < DEFAULT_LIMIT + 1000
    assert sum(path.stat().st_size for path in home.path.glob("orchestra.db*")) < 2_000_000


@pytest.mark.parametrize(
    "stored",
    ["{oops", '{"run": 5}', '{"run": "true", "env": 7}', '{"run": "true", "cwd": 7}', '{"run": "a\\u0000"}'],
)
def test_a_bad_row_fails_alone(orchestra, queue, stored):
    bad, good = add(queue, "true"), add(queue, "true")
    orchestra.database.write(lambda tx: tx.run(update(tasks).where(tasks.c.id == bad.id).values(spec=stored)))
    drain(queue)
    assert (orchestra.task(bad).state, orchestra.task(good).state) == ("dead", "done")


def test_output_is_echoed_by_line_and_a_closed_echo_fails_nothing(orchestra, queue):
    task, echo = add(queue, "echo one; printf two"), io.BytesIO()
    drain(queue, name="w", echo=echo, stream=True)
    assert echo.getvalue().decode() == f"[w/{task.id8}] one\n[w/{task.id8}] two\n"
    echo.close()
    task = add(queue, "echo unseen")
    drain(queue, echo=echo)
    assert orchestra.task(task).state == "done"


@pytest.mark.cold_daemons
def test_a_server_that_a_task_needs_outlives_it_but_its_token_does_not(
    orchestra, queue, home, gate, tmp_path
):
    task = add(queue, f'printf %s "$ORCHESTRA_TOKEN" >token; orchestra server start; {gate.script}')

    def caller():
        token = (tmp_path / "token").read_text()
        return orchestra.database.read(tokens.authenticate, home.root_token(), token)

    with working(queue) as worker:
        gate.reached()
        server = SERVER.pid(home)
        assert caller().subject == f"task:{task.id}"
        gate.open()
        worker.result()
    assert server and is_running(server) and SERVER.pid(home) == server
    with pytest.raises(Unauthenticated, match="ended with attempt 1"):
        caller()
