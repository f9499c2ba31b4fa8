import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestra.testing.agent import COMMAND
from orchestra.workers.agents.agent import Message, ToolCall
from orchestra.workers.agents.conversations import find_conversation, read_transcript, running_agent
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.panes.client import PaneHost
from orchestra.workers.panes.control.agent_screen import read_state, ready_for_typing, still_in_box

from agent_process import open_pane
from support import wait_until

ID, OTHER_ID = "aaaaaaaa-1111", "bbbbbbbb-2222"
GEMINI_CALL = {"name": "shell", "args": {"command": "ls"}}
TRANSCRIPTS = {
    "claude": [
        {"type": "user", "isMeta": True, "message": {"content": "context"}},
        {"type": "user", "message": {"content": "Look"}},
        {
            "type": "assistant",
            "message": {"content": [{"type": "tool_use", "name": "shell", "input": {"command": "ls"}}]},
        },
        {"type": "user", "message": {"content": [{"type": "tool_result", "content": "a.txt"}]}},
        {"type": "assistant", "isSidechain": True, "message": {"content": "a subagent"}},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "Tidy."}]}},
    ],
    "codex": [
        {
            "type": "response_item",
            "payload": {"type": "message", "role": "user", "content": [{"text": "context"}]},
        },
        {
            "type": "event_msg",
            "payload": {
                "type": "item_completed",
                "item": {"type": "UserMessage", "content": [{"text": "Look"}]},
            },
        },
        {
            "type": "response_item",
            "payload": {"type": "function_call", "name": "shell", "arguments": '{"cmd":"ls"}'},
        },
        {"type": "response_item", "payload": {"type": "function_call_output", "output": "a.txt"}},
        {
            "type": "response_item",
            "payload": {"type": "message", "role": "assistant", "content": [{"text": "Tidy."}]},
        },
    ],
    "gemini": [
        {"type": "user", "content": [{"text": "<session_context>"}]},
        {"type": "user", "content": [{"text": "Look"}]},
        {"type": "gemini", "content": ""},
        {"type": "gemini", "content": "", "toolCalls": [{**GEMINI_CALL, "status": "scheduled"}]},
        {"type": "gemini", "content": "", "toolCalls": [{**GEMINI_CALL, "status": "success"}]},
        {"type": "user", "content": [{"functionResponse": {}}]},
        {"type": "gemini", "content": "Tidy."},
    ],
}


@pytest.mark.parametrize("kind", TRANSCRIPTS)
def test_tailing_a_transcript_gives_each_message_once(kind, tmp_path):
    path, messages, cursor = tmp_path / "transcript", [], 0
    data = ("not JSON\n" + "".join(json.dumps(record) + "\n" for record in TRANSCRIPTS[kind])).encode()
    assert read_transcript(kind, path).messages == []
    for end in range(0, len(data) + 37, 37):
        path.write_bytes(data[:end])
        read = read_transcript(kind, path, cursor)
        messages, cursor = messages + read.messages, read.cursor
    expected = [
        Message("user", "Look"),
        Message("assistant", "", (ToolCall("shell", "ls"),)),
        Message("assistant", "Tidy."),
    ]
    assert messages == read_transcript(kind, path, cursor + 1).messages == expected


@contextlib.contextmanager
def running(name, *words):
    """A process that bears an agent's name, and waits."""
    with subprocess.Popen(
        [name, "-s", *words], executable=shutil.which("bash"), stdin=subprocess.PIPE
    ) as process:
        wait_until(lambda: running_agent(process.pid))
        yield process.pid


def write_transcript(kind, conversation_id, cwd):
    if kind == "codex":
        path = Path.home() / f".codex/sessions/2030/01/02/rollout-{conversation_id}.jsonl"
        header = {"payload": {"id": conversation_id, "cwd": str(cwd)}}
    else:
        path = Path.home() / f".gemini/tmp/{cwd.name}/chats/session-{conversation_id}.jsonl"
        header = {"sessionId": conversation_id}
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parents[1] / ".project_root").write_text(str(cwd))
    path.write_text(json.dumps(header) + "\n")
    return path


@pytest.mark.parametrize("kind", ["codex", "gemini"])
def test_a_conversation_is_never_taken_from_another_process(kind, tmp_path):
    with running(kind) as pid:
        os.utime(write_transcript(kind, OTHER_ID, tmp_path), (0, 0))
        write_transcript(kind, "cccccccc", tmp_path / "elsewhere")
        assert find_conversation(pid) is None
        path = write_transcript(kind, ID, tmp_path)
        found = find_conversation(pid)
        assert (found.kind, found.id, found.transcript, found.account) == (kind, ID, path, None)
        with running(kind, "resume", OTHER_ID) as rival:
            assert (find_conversation(pid), find_conversation(rival).id) == (None, OTHER_ID)
    assert (running_agent(pid), find_conversation(pid)) == (None, None)


def test_the_stand_in_under_a_panes_shell(home, tmp_path):
    env = {**os.environ, "CLAUDE_CONFIG_DIR": str(tmp_path / "second")}
    prompt = "Tidy up\n[[agent: wait-for go; ask touch made; say Tidy.]]"
    with PaneHost(home) as host:

        def reaches(state):
            return wait_until(
                lambda: (seen := read_state(host.read_screen("p"))) and seen.state == state and seen
            )

        pid = open_pane(host, "p", ["sh", "-c", '"$@"; true', "sh", *COMMAND], tmp_path, env)
        assert reaches("idle").model == "stand-in"
        found = find_conversation(pid)
        assert (found.kind, found.account, found.cwd) == ("claude", tmp_path / "second", tmp_path)

        host.paste("p", prompt)
        wait_until(lambda: still_in_box(host.read_screen("p"), prompt))
        host.send_keys("p", ["enter"])
        reaches("working")
        (tmp_path / "go").touch()
        reaches("needs-input")
        assert not ready_for_typing(host.read_screen("p"))
        host.send_keys("p", ["enter"])
        reaches("idle")
        assert (tmp_path / "made").exists()
        assert read_transcript(found.kind, found.transcript).messages == [
            Message("user", prompt),
            Message("assistant", "", (ToolCall("Bash", "touch made"),)),
            Message("assistant", "Tidy."),
        ]

        host.end("p")
        pid = open_pane(host, "p", KNOWN["claude"].resume(found.id, COMMAND), tmp_path, env)
        assert wait_until(lambda: find_conversation(pid)) == found
        wait_until(lambda: "Tidy." in host.read_screen("p").text)
