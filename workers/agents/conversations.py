"""Which conversation a running agent holds, and what was said in it. This only reads."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestra.errors import InvalidInput, OrchestraError
from orchestra.workers.agents.agent import KnownAgent, Message
from orchestra.workers.agents.fields import LONGEST_EVENT, Fields
from orchestra.workers.agents.registry import KNOWN


@dataclass(frozen=True)
class Conversation:
    """To take it up again, run `KNOWN[kind].resume(id, argv)` in `cwd`, with `account_env(account)`."""

    kind: str
    id: str
    cwd: Path
    account: Path | None  # None for the default one. Naming that folder is not the same to Claude Code.
    transcript: Path  # It may not exist before the first prompt.


@dataclass(frozen=True)
class TranscriptRead:
    messages: list[Message]
    cursor: int  # Pass it as `since` to get only what comes later.


def running_agent(pid: int) -> KnownAgent | None:
    """The agent that a process is, or that runs nearest below it, as under a pane's shell."""
    return next((agent for agent, _ in _agents_under(pid)), None)


def find_conversation(pid: int) -> Conversation | None:
    """That of `running_agent`. None if it has none yet, or if it could as well be another process's."""
    found = list(_agents_under(pid))
    if not found:
        return None
    agent, first = found[0]
    # A launcher may stand over the real program. Agents that this one started are further down.
    with contextlib.suppress(psutil.Error, FileNotFoundError):
        own = [first, *(child for child in first.children() if (agent, child) in found)]
        env, cwd = first.environ(), Path(first.cwd())
        account = cwd / agent.account_in(env)
        known = (path for process in own if (path := agent.own_transcript(process, account)))
        transcript = next(known, None) or _infer(agent, own, account, cwd)
        if transcript and (name := agent.conversation_id(transcript)):
            chosen = account if env.get(agent.account_variable or "") else None
            return Conversation(agent.name, name, cwd, chosen, transcript.resolve())
    return None


def read_transcript(kind: str, transcript: Path, since: int = 0) -> TranscriptRead:
    """The messages after a cursor. A line that is still being written is left for the next read."""
    if since < 0:
        raise InvalidInput(f"A transcript's cursor cannot be {since}. Give 0, or one from an earlier read.")
    messages = []
    try:
        with transcript.open("rb") as file:
            # A file that has shrunk was written anew.
            cursor = file.seek(since if since <= transcript.stat().st_size else 0)
            while line := file.readline(LONGEST_EVENT):
                if line.endswith(b"\n"):
                    cursor = file.tell()
                    message = KNOWN[kind].message(Fields.parse(line))
                    if message and (message.text.strip() or message.tool_calls):
                        messages.append(message)
    except FileNotFoundError:
        return TranscriptRead([], 0)
    except OSError as error:
        raise OrchestraError(f"Cannot read the transcript {transcript}: {error.strerror}.") from error
    return TranscriptRead(messages, cursor)


def _agents_under(pid: int) -> Iterator[tuple[KnownAgent, psutil.Process]]:
    """Parents come before their children."""
    try:
        root = psutil.Process(pid)
        processes = [root, *root.children(recursive=True)]
    except psutil.Error:
        return
    for process in processes:
        with contextlib.suppress(psutil.Error):
            yield from ((agent, process) for agent in KNOWN.values() if agent.runs_as(process))


def _infer(agent: KnownAgent, own: list[psutil.Process], account: Path, cwd: Path) -> Path | None:
    """The one that its command names, or else the latest in its folder, if it is alone there."""
    named = {word.rpartition("=")[2] for word in own[0].cmdline()}
    recent = list(agent.transcripts(account, cwd, own[0].create_time()))
    if not recent or _has_rival(agent, own[0], cwd):
        recent = [path for path in agent.transcripts(account, cwd, 0) if agent.conversation_id(path) in named]
    return max(recent, key=lambda path: path.stat().st_mtime, default=None)


def _has_rival(agent: KnownAgent, own: psutil.Process, cwd: Path) -> bool:
    family = {own, *own.children(recursive=True)}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process not in family and Path(process.cwd()) == cwd and agent.runs_as(process):
                return True
    return False
