"""What a sandboxed task may ask of the server, and what becomes of its work."""

import json
import subprocess
import sys
from shlex import quote

import pytest

from orchestra.errors import SandboxUnavailable
from orchestra.integrations.tools.core.dispatch import all_tools
from orchestra.org import tokens
from orchestra.org.authority import Caller, Right
from orchestra.workers.onboarding import doctor
from orchestra.workers.process.daemon import SERVER

from support import cli, wait_until
from worker_process import add, drain, working


@pytest.fixture
def token(programs, call, orchestra, queue, repo, home):
    """That of a task which only its worker's flags have sandboxed."""
    task = add(queue, "touch began; sleep 600")
    with working(queue, cwd=repo, network=False):
        wait_until(lambda: list(home.path.glob("attempts/*/*/tree/began")))
        yield tokens.for_attempt(home.root_token(), orchestra.task(task), Caller())


def test_what_cannot_be_isolated_is_refused(token, call, repo):
    def is_refused(tool, **arguments):
        return call(tool, token=token, **arguments).get("code") == "forbidden"

    allowed = {name: tool.right for name, tool in all_tools().items() if not is_refused(name, waitMs="no")}
    assert [name for name, right in allowed.items() if right not in (Right.READ, Right.MESSAGE)] == [
        "enqueue_task",
        "submit_plan",
    ]
    assert not allowed.keys() & {"read_task_diff", "read_pane", "get_config", "validate_workspace"}
    plan = {"task": [{"key": "a", "run": "true"}]}
    assert is_refused("submit_plan", path="plan.toml")
    for more in ({"cwd": str(repo)}, {"workers": 1}, {"fresh": True}):
        assert is_refused("submit_plan", plan=plan, **more)
    for more in ({"name": "own"}, {"copy": ".env"}, {"env": {"HOME": "/"}}, {"agent": "codex"}):
        assert is_refused("submit_plan", plan=plan | more)
    assert is_refused("enqueue_task", queue="other", payload="")
    assert is_refused("enqueue_task", queue="q", payload="", goalId="other")
    assert call("whoami", token=token, under="task:00000000-1")["address"].startswith("task:")


def start_older_server():
    older = f"import orchestra.version as v; v.__version__ = '0.0.9'; import {SERVER.module}.__main__"
    subprocess.run([sys.executable, "-c", older], stdout=subprocess.PIPE, check=True)


def test_the_cli_works_inside_as_the_task_and_what_it_adds_is_sandboxed(
    programs, orchestra, queue, repo, home
):
    start_older_server()  # Nothing in a sandbox can replace it, so it must serve.
    plan = {"task": [{"key": "sub", "run": "echo $HOME > $ORCHESTRA_RESULT_FILE", "sandbox": False}]}
    script = f"""set -e; exec > "$ORCHESTRA_RESULT_FILE"
        ORCHESTRA_TOKEN={home.root_token()} orchestra call whoami
        orchestra enqueue q data >&2
        orchestra call submit_plan {quote(json.dumps({"plan": plan}))} >&2
        ! orchestra worker -q q -- true 2> error; grep -q "sandbox's reach" error
    """
    parent = add(queue, script, network=False)
    drain(queue, 'echo $HOME > "$ORCHESTRA_RESULT_FILE"', cwd=repo)
    parent, *added = queue.tasks()
    assert parent.state == "done", parent.error
    assert json.loads(parent.result)["taskId"] == parent.id
    assert [task.result.endswith(f"{task.id8}-1/home\n") for task in added] == [True, True]
    assert all(json.loads(task.authority)[0]["offline"] for task in added)


def test_landing_checks_sandboxed_work_in_a_sandbox(programs, orchestra, call, repo, tmp_path):
    (secret := tmp_path / "secret").touch()
    tasks = [{"key": "a", "run": "touch a", "check": f"test -e a && test ! -e {secret}"}]
    goal = call("submit_plan", plan={"name": "goal", "task": tasks})
    drain(orchestra.queue(goal["queue"]), cwd=repo, sandbox=True)
    (programs / "bwrap").rename(tmp_path / "bwrap")
    assert call("land_goal", goalId="goal")["code"] == "sandbox-unavailable"
    (tmp_path / "bwrap").rename(programs / "bwrap")
    assert call("land_goal", goalId="goal")["ok"] and (repo / "a").exists()


def test_the_repository_asks_for_a_sandbox_and_a_plan_cannot_decline(programs, call, repo):
    (repo / "orchestra.toml").write_text("sandbox = true\n")
    plan = {"sandbox": False, "isolation": "none", "task": [{"key": "a", "run": "true"}]}
    assert "a sandbox needs" in call("submit_plan", plan=plan)["error"]


@pytest.mark.parametrize("setting", ["sandbox = true", "network = false"])
def test_a_worker_without_worktrees_obeys_the_repository_too(orchestra, queue, repo, setting):
    (repo / "orchestra.toml").write_text(setting)
    (repo / "below").mkdir()
    task = queue.enqueue("")
    with pytest.raises(SandboxUnavailable):
        drain(queue, "touch ran", cwd=repo / "below")
    assert orchestra.task(task).state == "queued" and not (repo / "below/ran").exists()


def test_run_with_the_flag(programs, repo, tmp_path):
    (tmp_path / "plan.toml").write_text(f'[[task]]\nkey = "a"\nrun = "test ! -e {tmp_path}/plan.toml"\n')
    cli("run", tmp_path / "plan.toml", "-j1", "--sandbox", cwd=repo)


def test_no_worker_is_started_for_a_sandbox_that_is_missing(call):
    plan = {"task": [{"key": "a", "run": "true"}]}
    assert call("submit_plan", plan=plan, sandbox=True, workers=1)["code"] == "sandbox-unavailable"
    assert call("spawn_workers", queue="q", network=False)["code"] == "sandbox-unavailable"


def test_doctor_reports_the_sandbox_and_tries_the_check_in_it(programs, home, repo):
    def findings():
        place = doctor.Place(home, repo, {"PATH": str(programs)})
        return {one.name: one.status for one in doctor.diagnose(place)}

    (repo / "orchestra.toml").write_text(f'sandbox = true\ncheck = "test ! -e {programs}"\n')
    assert (findings()["sandbox"], findings()["check"]) == ("ok", "ok")
    (programs / "bwrap").unlink()
    assert findings()["sandbox"] == "failed"
