"""Options are declared once, and reach every task that they are meant for."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from orchestra import Spec
from orchestra.integrations.cli.worker import worker
from orchestra.options import OPTIONS, Where, options_in, worker_spec
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.plan import find_goal
from orchestra.queue import history
from orchestra.workers import Worker
from orchestra.workers.worker.options import WorkerOptions

from callers import Agent
from support import cli, git, wait_until

A = '[[task]]\nkey = "a"\nrun = "true"\n'
SLOW_AGENT = 'agent = "stand-in"\nmax_attempts = 1\n[[task]]\nkey = "a"\nprompt = "[[agent: run sleep 60]]"\n'
EVERY_FLAG = Spec(
    setup="a b",
    check="-c",
    copy=("a", "b c"),
    keep=("node_modules",),
    setup_inputs=("*.lock",),
    timeout=1.5,
    sandbox=True,
    network=False,
    on_retry="fresh",
    allow_files=("*.bin",),
    tty=True,
    protect=("tests/**",),
    review=True,
    agent=("codex", "claude"),
    model="m",
    allow=("make",),
    permissions="full",
    base="main",
)


def test_the_workers_keywords_and_the_manual_name_every_option():
    assert WorkerOptions.__optional_keys__ & OPTIONS.keys() - {"cwd"} == options_in(Where.WORKER).keys()
    manual = (Path(__file__).parents[2] / "docs/reference/plans.md").read_text()
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`[^|]*)\|", manual))))
    assert options_in(Where.PLAN).keys() <= listed


def test_every_flag_reads_back_as_it_was_written():
    assert EVERY_FLAG.given().keys() == {name for name, option in OPTIONS.items() if option.flag}
    assert (
        worker_spec(worker.make_context("worker", ["-q", "q", *EVERY_FLAG.to_flags()]).params) == EVERY_FLAG
    )
    assert worker_spec(worker.make_context("worker", ["-q", "q"]).params) == Spec()


def test_a_worker_imports_neither_pydantic_nor_click():
    code = "import sys, orchestra.workers.worker.worker; assert not {'pydantic', 'click'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_spawn_hands_its_options_to_the_worker(orchestra, repo):
    (repo / "secret").write_text("copied")
    task = orchestra.queue("q").enqueue(max_attempts=1)
    flags = ["--worktree", "--copy=secret", "--allow-file=*.bin", "--setup=cp secret s", "--timeout=2s"]
    cli("spawn", "-q", "q", *flags, "--", "sh", "-c", "grep copied s && sleep 60", cwd=repo)
    wait_until(lambda: not orchestra.task(task).state.is_live)
    assert orchestra.task(task).history[0].outcome == "timeout"


def test_a_workers_timeout_reaches_a_plans_agent(submit, orchestra, repo):
    cli("worker", "-q", submit(SLOW_AGENT)["queue"], "--timeout", "1s", cwd=repo)
    assert orchestra.task("a").history[0].outcome == "timeout"


def test_a_task_stored_with_an_agents_defaults_has_not_changed(engine, submit, orchestra):
    submit(SLOW_AGENT)
    task = orchestra.task("a")
    orchestra.database.write(find_goal.set_specs, [(task, task.spec.for_agent())])
    assert orchestra.task("a").spec.timeout == 3600
    assert submit(SLOW_AGENT)["added"] == 0
    assert orchestra.task("a").spec == task.spec
    assert submit("timeout = 5\n" + SLOW_AGENT)["code"] == "conflict"


def test_a_goals_switches_change_without_changing_a_task(engine, submit, orchestra, repo):
    submit('check = "true"\n' + A)
    assert orchestra.task("a").spec.own_check is None
    (repo / "orchestra.toml").write_text("integrate = false")
    assert submit(f'accept_red = true\n{A}check = "true"')["added"] == 0
    spec = orchestra.task("a").spec
    assert (spec.integrate, spec.accept_red, spec.own_check) == (False, True, True)
    assert (
        "plan.toml:4: task 'a': integrate: it applies to the whole" in submit(A + "integrate = true")["error"]
    )
    assert "unknown key 'own_check'" in submit(A + "own_check = true")["error"]


@pytest.fixture
def as_task(orchestra, services, repo):
    """Claims a queue's next task, and calls tools with its token."""

    def as_task(queue, **notes):
        task = orchestra.queue(queue).claim("w")[0].task
        orchestra.database.write(history.note, task.seq, task.claims, **notes)
        agent = Agent(services, tokens.for_attempt(orchestra.home.root_token(), task, Caller()))
        agent.origin = agent.origin._replace(cwd=str(repo))
        return agent

    return as_task


def test_subtasks_inherit_what_their_parent_ran_with(engine, submit, as_task, orchestra):
    queue = submit(f'{A}cwd = "src"\nallow_files = "*.bin"\ncheck = "own"\nenv = {{ A = 1 }}')["queue"]
    parent = orchestra.task("a").spec
    ran_with = replace(parent, env=None, timeout=7, setup="the worker's")
    as_task(queue, options=ran_with.to_json())("submit_plan", plan={"task": [{"key": "b", "run": "true"}]})
    assert orchestra.task("a.b").spec == replace(ran_with, env={"A": "1"}, own_check=True)


def test_a_subtask_runs_in_its_parents_folder_and_time(orchestra, repo, submit):
    (repo / "src").mkdir()
    (repo / "src/marker").touch()
    git(repo, "add", "-A"), git(repo, "commit", "-m", "More")
    plan = json.dumps({"plan": {"max_attempts": 1, "task": [{"key": "b", "run": "ls marker"}]}})
    tasks = [{"key": "a", "run": f"orchestra call submit_plan '{plan}'", "cwd": "src", "timeout": 90}]
    Worker(orchestra.queue(submit(json.dumps({"task": tasks}), "plan.json")["queue"])).run()
    assert (orchestra.task("a.b").state, orchestra.task("a.b").spec.timeout) == ("done", 90)


def test_a_restricted_agent_cannot_widen_its_subtasks(submit, as_task, orchestra):
    agent = as_task(submit('allow_files = "*.bin"\n' + SLOW_AGENT)["queue"], agent="stand-in")
    task = [{"key": "b", "prompt": "Do"}]
    for wider in ({"allow_files": "**"}, {"accept_red": True}):
        assert agent.denied("submit_plan", plan={"task": task, **wider})
    assert (
        "Remove 'integrate'" in agent.attempt("submit_plan", plan={"task": task, "integrate": False})["error"]
    )
    agent("submit_plan", plan={"task": task})
    assert orchestra.task("a.b").spec.allow_files == ("*.bin",)
    # A worker with --permissions full must not fill these in.
    agent("submit_plan", plan={"name": "own", "task": task})
    assert [orchestra.task(key).spec.permissions for key in ("a.b", "own/b")] == ["edit", "edit"]


def test_a_payload_in_its_parents_queue_inherits_too(orchestra, as_task):
    orchestra.queue("q").enqueue(spec=Spec(run="true", cwd="src", timeout=7, check="own"))
    parent = as_task("q")
    specs = [orchestra.task(parent("enqueue_task", queue=name, payload="")["id"]).spec for name in ("q", "r")]
    assert specs == [Spec(cwd="src", timeout=7), None]
