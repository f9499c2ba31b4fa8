"""The interactive agent in a pane: its conversation, and how to resume it."""

import json
import re
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from orchestra.home import Home, write_private
from orchestra.workers.agents.conversations import Conversation, find_conversation
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.panes.client import Launch, PaneHost, PaneProcess
from orchestra.workers.panes.control.agent_screen import read_state
from orchestra.workspace.panes import Pane

_SHELL_SYNTAX = re.compile(r"[|&;<>$`()*?~\n]|^\s*\w+=")


class PaneAgents:
    def __init__(self, home: Home, host: PaneHost) -> None:
        self._home = home
        self._host = host
        self._looked_at: dict[str, int] = {}

    def live(self, process: PaneProcess) -> Conversation | None:
        """The conversation of the agent that runs in the pane now. It is saved for when the agent is gone."""
        found = find_conversation(process.pid) if process.status == "running" and process.pid else None
        if found and found != self._saved(process.pane_id):
            write_private(self._saved_file(process.pane_id), json.dumps(asdict(found), default=str))
        return found

    def conversation(self, pane_id: str) -> Conversation | None:
        """The live one, or else the last that the pane had."""
        return self.live(self._host.processes([pane_id])[pane_id]) or self._saved(pane_id)

    def note_all(self, pane_ids: list[str]) -> None:
        """Searching a process tree is slow, so only panes that have drawn an agent's screen are searched."""
        processes = self._host.processes(pane_ids)
        for pane_id, process in processes.items():
            has_drawn = process.status == "running" and process.cursor != self._looked_at.get(pane_id)
            if has_drawn and read_state(self._host.read_screen(pane_id)):
                self.live(process)
        self._looked_at = {pane_id: process.cursor for pane_id, process in processes.items()}

    def holder(self, panes: list[Pane], conversation_id: str) -> Pane | None:
        """The pane that has or last had a conversation. The newest, if several had."""
        self.note_all([pane.id for pane in panes])
        had = [pane for pane in panes if (saved := self._saved(pane.id)) and saved.id == conversation_id]
        return max(had, key=lambda pane: self._saved_file(pane.id).stat().st_mtime, default=None)

    def forget(self, pane_id: str) -> None:
        self._saved_file(pane_id).unlink(missing_ok=True)

    def _saved_file(self, pane_id: str) -> Path:
        return self._home.path / "recipes" / f"{pane_id}.conversation.json"

    def _saved(self, pane_id: str) -> Conversation | None:
        try:
            fields = json.loads(self._saved_file(pane_id).read_text())
        except FileNotFoundError:
            return None
        account = fields["account"] and Path(fields["account"])
        return Conversation(
            fields["kind"], fields["id"], Path(fields["cwd"]), account, Path(fields["transcript"])
        )


def resuming(launch: Launch, pane: Pane, conversation: Conversation) -> Launch:
    """The launch spec that resumes a conversation, in its folder and under its account."""
    if not conversation.transcript.exists():  # Nothing was said yet, and its agent would refuse the id.
        return launch
    agent = KNOWN[conversation.kind]
    words = list(launch.argv) if pane.args else _plain_words(pane.command or "")
    if words and Path(words[0]).stem == agent.program:
        argv = agent.resume(conversation.id, words)
    else:
        # The agent was started from a shell, so the person gets that back when it ends.
        shell = pane.shell or launch.env.get("SHELL") or "/bin/sh"
        argv = [shell, "-c", f"{shlex.join(agent.resume(conversation.id))}; exec {shlex.quote(shell)}"]
    env = {**launch.env, **agent.account_env(conversation.account), "PWD": str(conversation.cwd)}
    return replace(launch, argv=argv, cwd=str(conversation.cwd), env=env)


def _plain_words(command: str) -> list[str]:
    """Nothing, for a line that only a shell can read."""
    try:
        outside_quotes = re.sub(r"""'[^']*'|"[^"$`]*\"""", "", command)
        return [] if _SHELL_SYNTAX.search(outside_quotes) else shlex.split(command)
    except ValueError:
        return []
