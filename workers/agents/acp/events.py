"""The bridge's events: an ACP agent's progress, its result, and what it has used."""

import json
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.report import AgentError, AgentErrorKind, Tokens, explain
from orchestra.workers.agents.stream import LONGEST_MESSAGE, Events, one_line

# By the error's code, or by the `errorKind` that Claude's adapter adds.
_ERRORS: dict[object, AgentErrorKind] = {
    **dict.fromkeys((-32000, 401, "authentication_failed"), AgentErrorKind.NO_LOGIN),
    **dict.fromkeys((-32003, 429, "rate_limit"), AgentErrorKind.USAGE_LIMIT),
    **dict.fromkeys((402, "billing_error"), AgentErrorKind.NO_CREDIT),
    **dict.fromkeys((-32004, 502, 503, 529, "server_error", "overloaded"), AgentErrorKind.NO_NETWORK),
}
_STOPS = {
    "max_tokens": "It reached its model's limit of tokens.",
    "max_turn_requests": "It reached its limit of requests for one turn.",
    "refusal": "It refused the task.",
}
_KEPT_STDERR = 1000


class AcpEvents(Events):
    may_report_nothing = True

    def __init__(self) -> None:
        super().__init__()
        self._saying = self._message_id = self._cwd = ""
        self._stderr = b""
        self._resumes = False
        self._overstepped: AgentError | None = None
        # For the whole conversation, as the agent last gave them.
        self._total_usd: float | None = None
        self._total_tokens: Tokens | None = None

    @staticmethod
    def recognises(event: Fields) -> bool:
        return event["type"].text.startswith("acp.")

    def resume(self, conversation_id: str, totals: str | None, account: Path | None, cwd: Path) -> bool:
        """It has no transcript that we can read, so what it had used is kept with the earlier attempt."""
        earlier = Fields.parse(totals or "")
        self.earlier_usd = earlier["usd"].number or 0
        self.earlier_tokens = Tokens(*(count.count for count in earlier["tokens"].items[:3]))
        # It might go on in the session's own folder, which may be another task's by now.
        return earlier["cwd"].text == str(cwd)

    @property
    def totals(self) -> str | None:
        usd = self.earlier_usd if self._total_usd is None else self._total_usd
        tokens = astuple(self._total_tokens or self.earlier_tokens)[:3]
        return json.dumps({"usd": usd, "tokens": tokens, "cwd": self._cwd}) if self._resumes else None

    def take_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_KEPT_STDERR:]

    def take(self, event: Fields) -> Iterator[str]:
        kind = event["type"].text.removeprefix("acp.")
        # An answer comes in pieces of a few words.
        if kind not in ("text", "usage") or (kind == "text" and event["message"].text != self._message_id):
            yield self._saying
            self._saying = ""
        match kind:
            case "session":
                self.conversation_id, self.model = event["id"].text, event["model"].text
                self._resumes, self._cwd = bool(event["resumes"]), event["cwd"].text
                yield self.started()
            case "text":
                self.final_message = self._saying = (self._saying + event["text"].text)[:LONGEST_MESSAGE]
                self.is_answering, self._message_id = True, event["message"].text
            case "call":
                yield self.called(event["tool"].text, event["detail"].text)
            case "denied":
                yield self.deny(event["tool"].text, event["detail"].text)
            case "overstepped":
                call = one_line(f"{event['tool'].text} {event['detail'].text}")
                message = f"It may use no tools, and used one without asking: {call}"
                self.stuck = self._overstepped = AgentError(AgentErrorKind.FAILED, message)
            case "usage":
                self._note_totals(event)
            case "turn":
                self._note_turn(event["result"])
            case "result":
                self._note_turn(event["result"])
                yield self._finish(event["result"]["stopReason"].text)
            case "error":
                yield self.end(_error(event["error"], is_in_turn=bool(event["in_turn"])))
            case "crash":
                said = self._stderr.decode(errors="replace")
                message = f"The agent {event['how'].text}.\n{said}".strip()
                # Before its session it has run no tool, so whatever it printed is its own.
                is_own = event["exited"].value is not None and not self.conversation_id
                crash = AgentError(AgentErrorKind.CRASH, Fields(message).text)
                yield self.end(explain(crash.message, crash.kind) if is_own else crash)

    def _note_totals(self, event: Fields) -> None:
        """A total below the earlier one shows that the agent counts anew after a resume."""
        if event["cost"]["currency"].text == "USD" and (usd := event["cost"]["amount"].number):
            self.earlier_usd = self.earlier_usd if usd >= self.earlier_usd else 0
            self._total_usd, self.cost_usd = usd, usd - self.earlier_usd
        if total := _tokens(event["tokens"]):
            self.earlier_tokens = (
                self.earlier_tokens if total.total >= self.earlier_tokens.total else Tokens()
            )
            self._total_tokens, self.tokens = total, total.beyond(self.earlier_tokens)
        self.tally.replace(self.model, self.tokens, self.cost_usd)

    def _note_turn(self, result: Fields) -> None:
        quota = result["_meta"]["quota"]
        if self._total_tokens is None and (
            tokens := _tokens(result["usage"]) or _tokens(quota["token_count"])
        ):
            self.tokens = (self.tokens or Tokens()) + tokens
        # The model that it was started with may be an alias.
        used = sorted(
            quota["model_usage"].items, key=lambda one: (_tokens(one["token_count"]) or Tokens()).total
        )
        self.model = (used and used[-1]["model"].text) or self.model
        self.tally.replace(self.model, self.tokens, self.cost_usd)

    def _finish(self, reason: str) -> str:
        if reason == "cancelled":
            return self.end(self._overstepped or AgentError(AgentErrorKind.CRASH, "Its turn was cancelled."))
        if self.tokens is None and self.cost_usd is None:
            self.tally.unpriced = ""
        stop = AgentError(AgentErrorKind.FAILED, _STOPS[reason]) if reason in _STOPS else None
        return self.end(self._overstepped or stop)


def _tokens(usage: Fields) -> Tokens | None:
    """Agents differ on whether the input includes the cached tokens, so the total decides."""

    def count(*names: str) -> int:
        return max(usage[name].count for name in names)

    cached = count("cachedReadTokens", "cachedInputTokens", "cached_input_tokens")
    written, output = count("cachedWriteTokens"), count("outputTokens", "output_tokens")
    total = count("totalTokens", "total_tokens") or count("inputTokens", "input_tokens") + cached + output
    return Tokens(max(total - cached - output, 0), cached, output, written) if total else None


def _error(error: Fields, is_in_turn: bool) -> AgentError:
    data = error["data"]
    details = data.text or data["details"].text or data["message"].text or data["error"].text
    otherwise = AgentErrorKind.FAILED if is_in_turn else AgentErrorKind.CRASH
    said = explain(f"{error['message'].text} {details}".strip() or "It gave no reason.", otherwise)
    code = error["code"].value if isinstance(error["code"].value, int) else None
    kind = _ERRORS.get(data["errorKind"].text) or _ERRORS.get(code) or said.kind
    return AgentError(kind, said.message, said.resets_at)
