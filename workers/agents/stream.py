"""An agent's output, read as it comes. No bytes may make this raise, or make it hold much memory."""

import contextlib
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from orchestra.workers.agents.fields import LONGEST_EVENT, Fields, Tail
from orchestra.workers.agents.prices import EarlierTally, Prices, Tally
from orchestra.workers.agents.report import AgentError, AgentErrorKind, Report, Tokens, explain
from orchestra.workers.process.escapes import strip_escapes

LONGEST_MESSAGE = 256 << 10
_LONGEST_PLAIN_LINE = 16 << 10
_LONGEST_PROGRESS = 300
_LONGEST_ERROR = 2000
_MOST_DENIALS = 50
_LAST_LINES = 20
# How often to look for the transcripts of new subagents.
_SEARCH_SECONDS = 0.5
# It goes into paths and patterns.
_SAFE_ID = re.compile(r"[\w-]{1,64}")

WITHOUT_TOOLS = AgentError(
    AgentErrorKind.CRASH, "Orchestra's MCP server did not start. Run `orchestra doctor`."
)


class Events:
    """What one run's events have said so far. Each stream format is a subclass."""

    has_cost = False
    # Only a run shows whether the agent reports its cost or its tokens.
    may_report_nothing = False

    def __init__(self) -> None:
        self.conversation_id = ""
        self.model = ""
        self.tally = Tally()
        # The agent's own total, from the end of its run.
        self.tokens: Tokens | None = None
        self.cost_usd: float | None = None
        # Of a resumed conversation: its transcript, and the part of the agent's totals that is paid already.
        self.resumed: Path | None = None
        self.earlier_tokens, self.earlier_usd = Tokens(), 0.0
        self.has_called = False
        self.is_answering = False  # It has spoken since it last called a tool.
        self.final_message = ""
        self.denied: list[str] = []
        self.error: AgentError | None = None
        self.stuck: AgentError | None = None
        self.ended = False  # The agent has said how its run went.

    @staticmethod
    def recognises(event: Fields) -> bool:
        """Whether the event can only be of this format."""
        raise NotImplementedError

    def take(self, event: Fields) -> Iterator[str]:
        """Note an event, and give the lines of progress that it is worth."""
        raise NotImplementedError

    def take_stderr(self, data: bytes) -> None:
        """For what an agent says nowhere else."""

    def transcripts(self, account: Path) -> Iterable[Path]:
        """The files that tell of this run's requests, where its events do not."""
        return ()

    def take_record(self, transcript: Path, record: Fields) -> None:
        """Note a line of one of those."""

    @staticmethod
    def transcript_pattern(conversation_id: str) -> str:
        """A glob, from the account, for a conversation's own transcript. Empty if we know of none."""
        return ""

    @classmethod
    def find_transcript(cls, conversation_id: str, account: Path | None) -> Path | None:
        pattern = _SAFE_ID.fullmatch(conversation_id) and cls.transcript_pattern(conversation_id)
        return next(account.glob(pattern), None) if account and pattern else None

    def resume(self, conversation_id: str, totals: str | None, account: Path | None, cwd: Path) -> bool:
        """Before a run: leave out what the conversation has used so far. False if it is not here."""
        if not (account and (transcript := self.find_transcript(conversation_id, account))):
            return False
        past, tally = type(self)(), EarlierTally()
        past.conversation_id, past.tally = conversation_id, tally
        for path in {transcript, *past.transcripts(account)}:
            for record in Tail(path).records():
                past.take_record(path, record)
        self.resumed, self.tally.earlier = transcript, tally.noted
        self.carry_over(past)
        return True

    def carry_over(self, past: Self) -> None:
        """Set `earlier_tokens` and `earlier_usd`, if the agent's totals run on across a resume."""

    @property
    def totals(self) -> str | None:
        """What a later `resume` needs, besides the transcript."""
        return None

    def started(self) -> str:
        return f"started {self.model}"

    def called(self, tool: str, detail: str) -> str:
        self.is_answering, self.has_called = False, True
        return f"> {tool} {detail}"

    def deny(self, tool: str, detail: str) -> str:
        denial = one_line(f"{tool} {detail}")
        if denial not in self.denied and len(self.denied) < _MOST_DENIALS:
            self.denied.append(denial)
        return f"denied: {denial}"

    def end(self, error: AgentError | None) -> str:
        self.ended, self.error = True, error
        if error:
            return f"failed ({error.kind}): {error.message}"
        tokens = f", {self.tokens.total:,} tokens" if self.tokens else ""
        if self.tally.prices and not self.has_cost:
            return f"finished{tokens}"  # Its last request may not be priced yet.
        return f"finished{tokens}, " + ("cost unknown" if self.cost_usd is None else f"${self.cost_usd:.2f}")


class StreamReader:
    """Feed it a run's output, show the lines that it gives back, `flush` at the end, and take the `report`.

    With one format it expects that format. With several it follows the first that it recognises, if any.
    """

    def __init__(
        self, *formats: type[Events], model: str | None = None, prices: Prices | None = None
    ) -> None:
        self._formats = formats
        self._model = model
        self.tally = Tally(prices)
        self._events = self._follow(formats[0]) if len(formats) == 1 else None
        self._tails: dict[Path, Tail] = {}
        self._searched_at = 0.0
        self._began = False
        self._stdout, self._stderr = _Lines(), _Lines()
        self._last_output: deque[str] = deque(maxlen=_LAST_LINES)
        self._last_errors: deque[str] = deque(maxlen=_LAST_LINES)

    def resume(self, conversation_id: str, totals: str | None, account: Path | None, cwd: Path) -> bool:
        """Prepare for a run that goes on with a conversation. False if that cannot be resumed here."""
        return bool(self._events and self._events.resume(conversation_id, totals, account, cwd))

    @property
    def resumed(self) -> Path | None:
        return self._events.resumed if self._events else None

    @property
    def has_worked(self) -> bool:
        events, tally = self._events, self.tally
        return bool(tally.requests or tally.usd or (events and (events.has_called or events.final_message)))

    def feed(self, stdout: bytes) -> list[str]:
        return [shown for line in self._stdout.split(stdout) for shown in self._read(line)]

    def feed_stderr(self, stderr: bytes) -> list[str]:
        if self._events:
            self._events.take_stderr(stderr)
        lines = [_plain(line) for line in self._stderr.split(stderr)]
        self._last_errors.extend(filter(str.strip, lines))
        return lines

    def flush(self) -> list[str]:
        """Read a last line that has no line end."""
        return self.feed(self._stdout.missing_end()) + self.feed_stderr(self._stderr.missing_end())

    @property
    def stuck(self) -> AgentError | None:
        """Why the agent will get no further by itself. Stop it then: the report will give this error."""
        return self._events.stuck if self._events and not self._events.ended else None

    @property
    def has_ended(self) -> bool:
        return bool(self._events and self._events.ended)

    @property
    def is_answering(self) -> bool:
        return bool(self._events and self._events.is_answering)

    def read_transcripts(self, account: Path | None, is_last: bool = False) -> None:
        """Tally the requests that the agent has written down since the last call."""
        events = self._events
        if not (events and account and _SAFE_ID.fullmatch(events.conversation_id)):
            return
        if is_last or not self._tails or time.monotonic() > self._searched_at + _SEARCH_SECONDS:
            self._searched_at = time.monotonic()
            with contextlib.suppress(OSError):  # Its total at the end still counts.
                for path in events.transcripts(account):
                    self._tails.setdefault(path, Tail(path))
        for path, tail in self._tails.items():
            for record in tail.records():
                events.take_record(path, record)

    def report(self, exit_code: int | None) -> Report:
        """`exit_code` is None, negative or above 128 for a run that was killed."""
        self.flush()
        error = self._error(exit_code)
        if error:
            error = AgentError(error.kind, error.message[:_LONGEST_ERROR], error.resets_at)
        if not (events := self._events):
            said = "\n".join(self._last_output).strip()[-LONGEST_MESSAGE:]
            return Report(model=self._model, final_message=said, error=error)
        if events.tokens:
            self.tally.complete(events.model or self._model or "", events.tokens)
        return Report(
            conversation_id=one_line(events.conversation_id) or None,
            model=one_line(events.model) or self._model,
            tokens=self.tally.tokens,
            cost_usd=self.tally.usd,
            final_message=events.final_message[:LONGEST_MESSAGE],
            denied=tuple(events.denied),
            error=error,
            totals=events.totals,
        )

    def _follow(self, kind: type[Events]) -> Events:
        events = kind()
        events.tally = self.tally
        return events

    def _read(self, line: bytes) -> list[str]:
        if self._formats and line.lstrip().startswith(b"{"):
            if len(line) > LONGEST_EVENT:
                return ["(an event too large to read)"]
            event = Fields.parse(line.decode(errors="replace"))
            if isinstance(event.value, dict):
                return [shown for text in self._take(event) if (shown := one_line(text))]
        self._last_output.append(_plain(line))
        return [self._last_output[-1]]

    def _take(self, event: Fields) -> Iterator[str]:
        if known := next((kind for kind in self._formats if kind.recognises(event)), None):
            self._began = True
            self._events = self._events or self._follow(known)
        return self._events.take(event) if self._events else iter(())

    def _error(self, exit_code: int | None) -> AgentError | None:
        events = self._events
        if events and events.ended:
            return events.error
        if events and events.stuck:
            return events.stuck
        said = "\n".join(self._last_errors or self._last_output).strip()[-_LONGEST_ERROR // 2 :]
        killed = exit_code is None or not 0 <= exit_code <= 128
        how = "was killed" if killed else f"exited with {exit_code}"
        if not events:
            kind = AgentErrorKind.CRASH if killed or exit_code in (126, 127) else AgentErrorKind.FAILED
            return None if exit_code == 0 else AgentError(kind, f"The agent {how}.\n{said}".strip())
        message = f"The agent {how} before it reported a result.\n{said}".strip()
        # Before its first event it has run no tool, so whatever it printed is its own.
        return (
            AgentError(AgentErrorKind.CRASH, message)
            if self._began
            else explain(message, AgentErrorKind.CRASH)
        )


class _Lines:
    """Cuts bytes into lines. Of a line over the limit, only just enough is kept to show that it is."""

    def __init__(self) -> None:
        self._begun = bytearray()

    def split(self, data: bytes) -> Iterator[bytes]:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._keep(piece)
            yield bytes(self._begun)
            self._begun.clear()
        self._keep(rest)

    def missing_end(self) -> bytes:
        return b"\n" if self._begun else b""

    def _keep(self, piece: bytes) -> None:
        self._begun += piece[: LONGEST_EVENT + 1 - len(self._begun)]


def one_line(text: str) -> str:
    """Short, and safe to print."""
    line = " ".join(_printable(text[: 10 * _LONGEST_PROGRESS]).split())
    return line if len(line) <= _LONGEST_PROGRESS else line[: _LONGEST_PROGRESS - 1] + "…"


def _plain(line: bytes) -> str:
    text = _printable(line[:_LONGEST_PLAIN_LINE].decode(errors="replace"))
    return text + "…" if len(line) > _LONGEST_PLAIN_LINE else text


def _printable(text: str) -> str:
    text = strip_escapes(text)
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\t" else " " for c in text)
