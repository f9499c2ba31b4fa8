"""Commands, agents and approvals in a pipeline, the fixtures that users get, and the examples."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestra import Conflict, InvalidInput, Spec
from orchestra.options import KINDS
from orchestra.plan import model
from orchestra.queue import holds
from orchestra.testing import StandIn
from orchestra.workers import Pipeline, StepFailed, StepWaiting
from orchestra.workers.pipeline.pipeline import Defaults, Settings

from support import git

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    made = StandIn(tmp_path / "offline")
    for name, value in made.environment().items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    return made


def test_code_and_results_pass_through_a_function(repo, orchestra):
    flow = Pipeline("mixed", directory=repo)

    @flow.task
    def double(number: int) -> int:
        return 2 * number

    first = flow.shell('echo hi > a.txt; printf 21 > "$ORCHESTRA_RESULT_FILE"')
    last = flow.shell('cat a.txt "$ORCHESTRA_INPUTS_FILE" > "$ORCHESTRA_RESULT_FILE"', after=double(first))
    result = flow.run(last, jobs=1)
    assert result.startswith("hi\n") and '"result": "42"' in result
    assert git(repo, "status", "--porcelain") == ""


def test_a_failed_command_names_its_log_and_a_changed_one_its_rerun():
    def run(command, **options):
        flow = Pipeline("p", max_attempts=1)
        return flow.run(flow.shell(command, key="build"), jobs=1, **options)

    with pytest.raises(StepFailed, match=r"build failed. The command exited with 3.\n.*orchestra logs"):
        run("exit 3")
    with pytest.raises(Conflict, match=r"rerun=\[KEY\]"):
        run("true")
    assert run("true", rerun=["build"]) == "ok"


def test_an_approval_waits_and_a_rejection_stands(engine, orchestra):
    flow = Pipeline("gated")

    @flow.task
    def ship(verdict: str) -> str:
        return verdict

    shipped = ship(flow.approval("Ship it?"))
    with pytest.raises(StepWaiting, match=r"Ship it\?.*orchestra approve") as waiting:
        flow.run(shipped)
    orchestra.reject(waiting.value.task, "Not today")
    with pytest.raises(StepFailed, match=r"(?s)Not today.*orchestra retry"):
        flow.run(shipped)
    orchestra.approve(orchestra.retry(waiting.value.task), "Go")
    assert flow.run(shipped) == "Approved: Go"


def test_the_example_list_runs_and_takes_more_lines(stand_in, orchestra, repo):
    plan = shutil.copy(EXAMPLES / "tasks.md", repo)
    Pipeline.load(plan, directory=repo).run(jobs=1)
    before = orchestra.goal("tasks")
    assert [task.key[:22] for task in before] == ["api", "button", "document-the-export-in"]
    assert all(task.state == "done" and task.commit for task in before)
    Path(plan).write_text("- [ ] new: First now [[agent: write n 1; say Hi]]\n" + Path(plan).read_text())
    flow = Pipeline.load(plan, directory=repo)
    assert flow.run(flow.gather([flow["new"], flow["button"]]), jobs=1)[0] == "Hi"
    assert orchestra.goal("tasks")[:3] == before


GUARDED = """
import os, subprocess
from orchestra.workers import Pipeline

subprocess.run(["gemini"])

def test_no_agent_is_real(stand_in, orchestra_repo):
    assert "ANTHROPIC_API_KEY" not in os.environ
    stand_in.play("mine")
    stand_in.script("append a.txt hi; say Pretend")
    flow = Pipeline("all")
    agents = [flow.agent("Work", agent=name) for name in ("claude", "codex", "gemini", "mine")]
    assert flow.run(flow.gather(agents), jobs=1) == ["Pretend"] * 4
    assert subprocess.run(["codex"]).returncode == 127
"""


def test_the_example_passes_its_test_and_the_plugin_hides_every_agent(tmp_path, home):
    project = shutil.copytree(EXAMPLES / "pipeline", tmp_path / "project")
    (project / "test_guarded.py").write_text(GUARDED)
    (decoys := tmp_path / "decoys").mkdir()
    for name in ("claude", "codex", "gemini"):
        (decoys / name).write_text(f'#!/bin/sh\ntouch "{tmp_path}/spent"\n')
        (decoys / name).chmod(0o755)
    env = os.environ | {"PATH": f"{decoys}:{os.environ['PATH']}", "ANTHROPIC_API_KEY": "made-up"}
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", f"--basetemp={tmp_path}/t"]
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / "spent").exists()
    assert not Path(home.database).exists()


def test_an_unknown_agent_is_refused_before_anything_is_stored(repo, orchestra):
    flow = Pipeline("typo", directory=repo)
    with pytest.raises(InvalidInput, match="Did you mean 'claude'"):
        flow.run(flow.agent("Do", agent="Claude"))
    assert not orchestra.queues()


@pytest.mark.parametrize("cause", ["cooldown", "day"])
def test_an_agent_left_waiting_by_an_earlier_run_is_not_paid_for(tmp_path, orchestra, cause):
    flow = Pipeline("left", directory=tmp_path)
    step = flow.task(lambda: 1, name="one")()
    flow.run(step)
    (queue,) = orchestra.queues()
    left = orchestra.queue(queue).enqueue(spec=Spec(prompt="Old", agent="stand-in"))
    orchestra.database.write(lambda tx: holds.set_aside(tx, left, cause, tx.now() + 3_600_000))
    assert (flow.run(step), orchestra.task(left).state) == (1, "cancelled")


def test_a_pipelines_typed_options_are_those_of_a_plan():
    assert {*Settings.__annotations__, *KINDS} == set(model.Defaults.keys())
    assert Settings.__annotations__.keys() - Defaults.__annotations__.keys() == {"integrate"}
