"""Claude Code."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import psutil

from orchestra.workers.agents.agent import CONVERSATION_ID, Ask, KnownAgent, Message, ToolCall
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.report import AgentError, AgentErrorKind, Tokens, explain
from orchestra.workers.agents.request import Invocation, McpServer, Request
from orchestra.workers.agents.stream import WITHOUT_TOOLS, Events, one_line

# About 15 s. Its own ten retries take three minutes, in which another account could be working.
_TIMEOUT = {"CLAUDE_CODE_MAX_RETRIES": "5"}
_MODES = {"none": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
_ERRORS = {
    "rate_limit": AgentErrorKind.USAGE_LIMIT,
    "authentication_failed": AgentErrorKind.NO_LOGIN,
    "billing_error": AgentErrorKind.NO_CREDIT,
    "server_error": AgentErrorKind.NO_NETWORK,
    "overloaded": AgentErrorKind.NO_NETWORK,
}


class ClaudeEvents(Events):
    has_cost = True

    def __init__(self) -> None:
        super().__init__()
        self._error = ""
        self._resets_at: float | None = None
        self._message_id = ""
        self._streaming = Fields()
        self._project: Path | None = None
        self._calls: dict[str, str] = {}
        self._without_tools: AgentError | None = None
        self._saved_cost = Fields()

    @staticmethod
    def recognises(event: Fields) -> bool:
        kind = event["type"].text
        return kind in ("system", "assistant") or (kind == "result" and not event["status"])

    def take(self, event: Fields) -> Iterator[str]:
        self.conversation_id = event["session_id"].text or self.conversation_id
        match event["type"].text, event["subtype"].text:
            case "system", "api_retry":
                yield self._retry(event)
            case "system", "permission_denied":
                yield self.deny(event["tool_name"].text, self._calls.get(event["tool_use_id"].text, ""))
            case "system", "init" | "" if event["model"].text:
                yield from self._start(event)
            case "rate_limit_event", _:
                limit = event["rate_limit_info"]
                self._resets_at = limit["resetsAt"].number if limit["status"].text == "rejected" else None
            case "assistant", _:
                yield from self._say(event)
            case "stream_event", _:
                self._stream(event["event"])
            case "result", _:
                yield self._finish(event)

    @staticmethod
    def transcript_pattern(conversation_id: str) -> str:
        return f"projects/*/{conversation_id}.jsonl"

    def carry_over(self, past: Self) -> None:
        """Its totals go on from the last that it wrote into the transcript."""
        self.earlier_usd = past._saved_cost["totalCostUSD"].number or 0
        self.earlier_tokens = sum(map(_tokens, past._saved_cost["modelUsage"].members), Tokens())

    def transcripts(self, account: Path) -> Iterable[Path]:
        """Only these have a subagent's output tokens before the run ends."""
        name = self.conversation_id
        found = (path.parent for path in account.glob(self.transcript_pattern(name)))
        self._project = self._project or next(found, None)
        if self._project is None:
            return ()
        return [self._project / f"{name}.jsonl", *self._project.glob(f"{name}/subagents/**/*.jsonl")]

    def take_record(self, transcript: Path, record: Fields) -> None:
        if record["type"].text == "assistant" and not self.ended:
            self._note(record["message"], record["message"]["usage"])
        elif record["type"].text == "cost-state":
            self._saved_cost = record

    def _stream(self, part: Fields) -> None:
        """An `assistant` event comes before the count of its output tokens, which is in these."""
        if part["type"].text == "message_start":
            self._streaming = part["message"]
        elif part["type"].text == "message_delta":
            self._note(self._streaming, self._streaming["usage"])
            self._note(self._streaming, part["usage"])

    def _note(self, message: Fields, usage: Fields, usd: float | None = None) -> None:
        written = usage["cache_creation_input_tokens"].count
        tokens = Tokens(
            usage["input_tokens"].count + written,
            usage["cache_read_input_tokens"].count,
            usage["output_tokens"].count,
            written,
            usage["cache_creation"]["ephemeral_1h_input_tokens"].count,
        )
        if name := message["id"].text:
            self.tally.note(name, message["model"].text or self.model, tokens, usd)

    def _start(self, event: Fields) -> Iterator[str]:
        self.model, self.ended = event["model"].text, False
        yield self.started()
        for server in event["mcp_servers"].items:
            # It would carry on without our tools, and no option makes them required.
            if server["name"].text == McpServer.name and server["status"].text == "failed":
                self.stuck = self._without_tools = WITHOUT_TOOLS
                yield WITHOUT_TOOLS.message

    def _retry(self, event: Fields) -> str:
        error, attempt = event["error"].text, event["attempt"].count
        # The first refusal may only mean that its login is due for a refresh.
        if _ERRORS.get(error) == AgentErrorKind.NO_LOGIN and attempt > 1:
            self.stuck = AgentError(AgentErrorKind.NO_LOGIN, "Claude Code's login or API key was refused.")
        return f"retrying ({attempt} of {event['max_retries'].count}): {error}"

    def _say(self, event: Fields) -> Iterator[str]:
        self._error = event["error"].text
        if self._error:
            return
        message = event["message"]
        self.stuck, self.ended = self._without_tools, False
        # One answer comes as several events, each with the same usage.
        if message["id"].text != self._message_id:
            self._message_id, self._calls = message["id"].text, {}
        self._note(message, message["usage"], event["costUSD"].number)
        for block in message["content"].items:
            if block["type"].text == "tool_use":
                self._calls[block["id"].text] = one_line(block["input"].gist)
                yield self.called(block["name"].text, block["input"].gist)
                self.is_answering = block["name"].text == "StructuredOutput"
            elif text := block["text"].text:
                self.final_message, self.is_answering = text, True
                yield text

    def _finish(self, event: Fields) -> str:
        # `usage` leaves out subagents, and the request that broke the budget.
        used = [_tokens(model) for model in event["modelUsage"].members]
        self.tokens = (
            sum(used, Tokens()).beyond(self.earlier_tokens) if used else self.tally.tokens or Tokens()
        )
        cost = event["total_cost_usd"].number
        cost = cost and max(cost - self.earlier_usd, 0)
        self.cost_usd = None if self.tokens.total and not cost else cost
        prices = self.tally.prices
        if self.cost_usd is not None and not (prices and prices.is_in_settings(self.model)):
            self.tally.correct(self.tokens, self.cost_usd)
        for denial in event["permission_denials"].items:
            self.deny(denial["tool_name"].text, denial["tool_input"].gist)
        subtype = event["subtype"].text
        if not event["is_error"] and not subtype.startswith("error"):
            self.final_message = event["result"].text or self.final_message
            if (typed := event["structured_output"].value) is not None:
                self.final_message = json.dumps(typed)
            return self.end(self._without_tools)
        message = event["result"].text or "; ".join(error.text for error in event["errors"].items) or subtype
        if subtype == "error_max_budget_usd":
            return self.end(AgentError(AgentErrorKind.BUDGET, message))
        if kind := _ERRORS.get(self._error):
            return self.end(
                AgentError(kind, message, self._resets_at if self._error == "rate_limit" else None)
            )
        if self._error or event["terminal_reason"].text == "api_error":
            return self.end(explain(message))
        kind = AgentErrorKind.CRASH if subtype == "error_during_execution" else AgentErrorKind.FAILED
        return self.end(self.stuck or AgentError(kind, message))


def _tokens(usage: Fields) -> Tokens:
    fresh = usage["inputTokens"].count + usage["cacheCreationInputTokens"].count
    return Tokens(fresh, usage["cacheReadInputTokens"].count, usage["outputTokens"].count)


def mcp_config(server: McpServer | None) -> str:
    """The common `mcpServers` file. Claude Code passes its whole environment on to a server."""
    if server is None:
        return json.dumps({"mcpServers": {}})
    entry = {"command": server.argv[0], "args": list(server.argv[1:]), "alwaysLoad": True}
    return json.dumps({"mcpServers": {server.name: entry}})


def _shell_rules(commands: list[str]) -> list[str]:
    escaped = (re.sub(r"[\\()]", r"\\\g<0>", command) for command in commands)
    return [f"Bash({command}{more})" for command in escaped for more in ("", " *")]


class Claude(KnownAgent):
    name = program = "claude"
    events = ClaudeEvents
    account_variable = "CLAUDE_CONFIG_DIR"
    default_account = ".claude"
    resumes = True
    package = "@anthropic-ai/claude-code"
    login_fix = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
    screen_sign = re.compile(r"─\n❯|Claude Code v\d|code\.claude\.com|tab to amend|ANTHROPIC_API_KEY: ")
    screen_model = re.compile(r"Claude Code v\d.*\n[^\w\n]*(\w[^·\n]*?) ·")
    switches = """-c --continue --fork-session --verbose --dangerously-skip-permissions --strict-mcp-config
        --allow-dangerously-skip-permissions --bare --brief --chrome --no-chrome --ide --restricted
        --safe-mode --disable-slash-commands --ax-screen-reader"""
    list_options = """--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --tools
        --mcp-config --betas"""
    opening_options = "-c --continue -r --resume --session-id --fork-session --from-pr -w --worktree"

    def invocation(self, request: Request) -> Invocation:
        servers, settings = request.scratch / "claude-mcp.json", request.scratch / "claude-settings.json"
        argv = [self.program, f"--permission-mode={_MODES[request.permissions]}", f"--settings={settings}"]
        argv += [f"--mcp-config={servers}", "--strict-mcp-config"]
        argv += [f"--add-dir={folder}" for folder in request.other_folders]
        if request.model:
            argv.append(f"--model={request.model}")
        unset = self.unset_for(request.account, request.env)
        env = {} if unset else self.account_env(request.account)
        if request.permissions == "none":
            argv += ["--tools=", "--safe-mode", "--disable-slash-commands"]
            # Even with no tools, it would read any file that the prompt names as @path.
            env["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1"
        if not request.interactive:
            argv += ["--print", "--output-format=stream-json", "--verbose", "--include-partial-messages"]
            env |= {name: value for name, value in _TIMEOUT.items() if name not in request.env}
            if request.dollars_text:
                argv.append(f"--max-budget-usd={request.dollars_text}")
            if request.conversation:
                argv.append(f"--resume={request.conversation}")
            # It becomes a tool's input, which must be an object.
            if request.schema and request.schema.get("type") == "object" and request.permissions != "none":
                argv.append(f"--json-schema={json.dumps(request.schema, default=dict)}")
        # In a file, since the option for them would split a rule at its commas.
        rules = {"allow": [f"mcp__{request.server.name}"] if request.server else []}
        if request.permissions == "edit":
            rules["allow"] += _shell_rules(request.commands)
            rules["deny"] = _shell_rules(request.forbidden_commands)
        files = {servers: mcp_config(request.server), settings: json.dumps({"permissions": rules})}
        return Invocation(argv, env, files, unset=unset)

    def unset_for(self, account: Path | None, env: Mapping[str, str]) -> list[str]:
        """Told its default folder, it looks for another Keychain entry and another `.claude.json`."""
        usual = self.account_in({"HOME": env.get("HOME", "")})
        if account is None or account.expanduser().resolve() != usual.resolve():
            return []
        # Someone who sets the variable so has logged in with it.
        named = env.get(self.account_variable)
        return [] if named and Path(named).resolve() == usual.resolve() else [self.account_variable]

    def logged_in(self, ask: Ask, env: Mapping[str, str]) -> bool | None:
        said = Fields.parse(ask(["auth", "status"])[1])["loggedIn"].value
        return said if isinstance(said, bool) else None

    def runs_as(self, process: psutil.Process) -> bool:
        # Its program may be named after its version.
        return super().runs_as(process) or bool(_session(process, self.account_in(process.environ())))

    def own_transcript(self, process: psutil.Process, account: Path) -> Path | None:
        session = _session(process, account)
        if not CONVERSATION_ID.fullmatch(name := session["sessionId"].text):
            return None
        folder = re.sub("[^a-zA-Z0-9]", "-", session["cwd"].text)
        # There is no file before the first prompt. A long folder name is shortened in a way of its own.
        return next(account.glob(f"projects/*/{name}.jsonl"), account / "projects" / folder / f"{name}.jsonl")

    def conversation_id(self, transcript: Path) -> str:
        return transcript.stem

    def message(self, record: Fields) -> Message | None:
        if record["isSidechain"] or record["isMeta"] or record["isCompactSummary"]:
            return None
        content = record["message"]["content"]
        if record["type"].text == "user":
            return Message("user", content.prose)
        if record["type"].text == "assistant":
            uses = (block for block in content.items if block["type"].text == "tool_use")
            calls = tuple(ToolCall(use["name"].text, use["input"].gist) for use in uses)
            return Message("assistant", content.prose, calls)
        return None


def _session(process: psutil.Process, account: Path) -> Fields:
    """The note that each running Claude Code keeps. A killed one leaves it to the next owner of its pid."""
    path = account / "sessions" / f"{process.pid}.json"
    try:
        # A process's start is only known to about a second.
        return (
            Fields.parse(path.read_bytes()) if path.stat().st_mtime > process.create_time() - 2 else Fields()
        )
    except OSError:
        return Fields()
