import json
import os

import pytest

from orchestra.workers.agents.conversations import find_conversation, read_transcript, running_agent
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.agents.request import Request
from orchestra.workers.panes.client import PaneHost
from orchestra.workers.panes.control.agent_screen import read_state, ready_for_typing, still_in_box

from .model import Say, Shell
from agent_process import open_pane
from support import wait_until


@pytest.fixture
def host(home, user, repo):
    """The user has trusted the repository."""
    claude = user / ".claude.json"
    trust = {"projects": {str(repo): {"hasTrustDialogAccepted": True}}}
    claude.write_text(json.dumps(json.loads(claude.read_text()) | trust))
    with (user / ".codex/config.toml").open("a") as file:
        file.write(f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    with PaneHost(home) as opened:
        yield opened
        for pane_id in ("first", "second"):
            if opened.processes([pane_id])[pane_id].status == "running":
                print(opened.read_screen(pane_id).text)


def send(host, pane_id, text):
    wait_until(lambda: ready_for_typing(host.read_screen(pane_id)))
    host.wait(pane_id, idle_ms=1000, timeout_ms=10_000)
    host.paste(pane_id, text)
    wait_until(lambda: still_in_box(host.read_screen(pane_id), text))
    # Gemini CLI takes an Enter that comes too soon after a paste for part of it.
    for _ in range(3):
        host.wait(pane_id, idle_ms=1500, timeout_ms=5000)
        if still_in_box(host.read_screen(pane_id), text):
            host.send_keys(pane_id, ["enter"])


def conversation_that_ends_with(pid, text, since=0):
    def read():
        if found := find_conversation(pid):
            said = read_transcript(found.kind, found.transcript, since)
            return said.messages and said.messages[-1].text == text and (found, said)
        return None

    return wait_until(read)


@pytest.mark.parametrize("ours", [True, False], ids=["our command", "the user's command"])
@pytest.mark.parametrize("agent", KNOWN.values(), ids=KNOWN)
def test_a_conversation_is_found_read_and_resumed(agent, ours, host, model, repo, tmp_path):
    argv, env = [agent.program], dict(os.environ)
    if ours:
        invocation = agent.invocation(Request(tmp_path / "scratch", repo, env, interactive=True))
        invocation.write_files()
        argv, env = invocation.argv, env | invocation.env
    elif agent.name == "gemini":
        argv += ["--skip-trust", "--allowed-tools=run_shell_command(git)"]
    model.on("Look around", Shell("git status"), Say("It is tidy."))
    model.on("Anything else", Say("Nothing else."))

    pid = open_pane(host, "first", argv, repo, env)
    send(host, "first", "Look around\nand say what you see")
    found, said = conversation_that_ends_with(pid, "It is tidy.")

    assert running_agent(pid) is agent
    assert (found.kind, found.cwd) == (agent.name, repo)
    assert [(m.role, m.text, [call.detail for call in m.tool_calls]) for m in said.messages] == [
        ("user", "Look around\nand say what you see", []),
        ("assistant", "", ["git status"]),
        ("assistant", "It is tidy.", []),
    ]
    wait_until(lambda: ready_for_typing(host.read_screen("first")))
    state = read_state(host.read_screen("first"))
    assert (state.kind, state.state, bool(state.model)) == (agent.name, "idle", True)

    host.end("first")
    pid = open_pane(
        host, "second", agent.resume(found.id, argv), found.cwd, env | agent.account_env(found.account)
    )
    send(host, "second", "Anything else?")
    again, later = conversation_that_ends_with(pid, "Nothing else.", said.cursor)

    assert again.id == found.id
    assert [message.text for message in later.messages] == ["Anything else?", "Nothing else."]
    assert any("Look around" in entry for entry in model.requests[-1].history() if isinstance(entry, str))
