"""From a manager's plan to a landed result, with every agent a real CLI."""

import json
import os
import sys

from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.agents.request import McpServer, Request

from .model import Mcp, Say, Shell, Write
from agent_process import run
from support import cli, git, make_repo

CHECK = """\
if test -f farewell.txt && ! grep -q '!' farewell.txt; then
  echo 'error: the farewell is too quiet'; exit 1
fi
"""
PLAN = {
    "name": "words",
    "check": "sh check.sh",
    "task": [
        {"key": "greet", "agent": "claude", "prompt": "Write the greeting."},
        {"key": "part", "agent": "codex", "prompt": "Write the farewell.", "after": ["greet"]},
    ],
}


def commit(message):
    return Shell(f"git add -A && git commit -m '{message}'")


def test_a_manager_plans_and_spawns_and_its_workers_deliver(model, orchestra, tmp_path):
    repo = make_repo(tmp_path / "project", {"check.sh": CHECK})

    def submitted(results):
        return json.loads(results[0])

    model.on(
        "Manage the words project",
        Mcp("submit_plan", {"plan": PLAN}),
        lambda results: Mcp("spawn_workers", {"queue": submitted(results)["queue"], "count": 2}),
        lambda results: Mcp("wait_tasks", {"goalId": submitted(results)["goalId"], "timeoutMs": 240_000}),
        lambda results: Say(f"Done: {json.loads(results[-1])['counts']['done']}"),
    )
    progress = Mcp("set_status", {"text": "Writing"})
    model.on("Write the greeting", progress, Write("hello.txt", "Hello"), commit("Greet"), Say("Greeted."))
    model.on("Write the farewell", progress, Write("farewell.txt", "Bye"), commit("Part"), Say("Parted."))
    # Only the check prints this, so it plays only if the retry is given the check's output.
    model.on("the farewell is too quiet", Shell("printf ! >> farewell.txt"), commit("Shout"), Say("Louder."))

    server = McpServer([sys.executable, "-m", "orchestra", "mcp", "--tools", "manager"])
    request = Request(tmp_path / "manager", repo, dict(os.environ), mcp=server)
    report, _ = run(KNOWN["claude"], request, "Manage the words project.")
    assert (report.error, report.denied, report.final_message) == (None, (), "Done: 2")

    greet, part = orchestra.task("greet"), orchestra.task("part")
    assert [(one.agent, one.outcome) for one in greet.history] == [("claude", "done")]
    assert [(one.agent, one.outcome) for one in part.history] == [
        ("codex", "check-failed"),
        ("codex", "done"),
    ]
    assert (greet.result, part.result) == ("Greeted.", "Louder.")
    assert all(one.conversation_id and one.tokens and not one.denied for one in greet.history + part.history)
    assert orchestra.receipt(greet).cost_usd > 0 and orchestra.receipt(part).cost_usd is None
    subjects = git(repo, "log", "--format=%s", part.commit).splitlines()
    assert subjects == ["Write the farewell.", "Greet", "Start"]
    assert not (repo / "hello.txt").exists()

    cli("land", "words", cwd=repo)
    assert [(repo / name).read_text() for name in ("hello.txt", "farewell.txt")] == ["Hello", "Bye!"]
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "merge-base", "--is-ancestor", part.commit, "main")
