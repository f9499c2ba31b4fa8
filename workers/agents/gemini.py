"""Gemini CLI."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from orchestra import files
from orchestra.errors import InvalidInput
from orchestra.workers.agents.agent import Ask, KnownAgent, Message, ToolCall, first_record
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.report import AgentError, Tokens, explain
from orchestra.workers.agents.request import Invocation, Request
from orchestra.workers.agents.stream import LONGEST_MESSAGE, WITHOUT_TOOLS, Events

_MODES = {"none": "default", "edit": "auto_edit", "full": "yolo"}
# About 15 s. Its own ten attempts take over three minutes.
_ATTEMPTS = 3
_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class GeminiEvents(Events):
    def __init__(self) -> None:
        super().__init__()
        self._saying = ""
        self._last_error = ""
        self._calls: dict[str, tuple[str, str]] = {}
        self._chats: Path | None = None

    @staticmethod
    def recognises(event: Fields) -> bool:
        kind = event["type"].text
        return bool(event["timestamp"]) and (kind in ("init", "tool_use") or bool(event["stats"]))

    def take(self, event: Fields) -> Iterator[str]:
        kind = event["type"].text
        # An answer comes in pieces of a few words.
        if kind == "message" and event["role"].text == "assistant":
            self.final_message = self._saying = (self._saying + event["content"].text)[:LONGEST_MESSAGE]
            self.is_answering = True
        elif kind in ("tool_use", "result"):
            yield self._saying
            self._saying = ""
        match kind:
            case "init":
                self.conversation_id, self.model = event["session_id"].text, event["model"].text
                yield self.started()
            case "tool_use":
                call = self._calls[event["tool_id"].text] = event["tool_name"].text, event["parameters"].gist
                yield self.called(*call)
            case "tool_result":
                call = self._calls.pop(event["tool_id"].text, ("a tool", ""))
                if event["error"]["type"].text in ("policy_violation", "tool_not_registered"):
                    yield self.deny(*call)
            case "error":
                self._last_error = event["message"].text
                yield f"warning: {self._last_error}"
            case "result":
                stats = event["stats"]
                counts = (stats[name].count for name in ("input_tokens", "cached", "output_tokens"))
                self.tokens = _tokens(*counts, total=stats["total_tokens"].count) if stats else None
                error = event["error"]["message"].text or self._last_error or "Gemini CLI gave no reason."
                yield self.end(None if event["status"].text == "success" else explain(error))

    @staticmethod
    def transcript_pattern(conversation_id: str) -> str:
        return f".gemini/tmp/*/chats/session-*-{conversation_id[:8]}.jsonl"

    def transcripts(self, account: Path) -> Iterable[Path]:
        """Its own and its subagents'."""
        pattern = self.transcript_pattern(self.conversation_id)
        own, found = Path(pattern).name, (path.parent for path in account.glob(pattern))
        self._chats = chats = self._chats or next(found, None)
        return [*chats.glob(own), *chats.glob(f"{self.conversation_id}/*.jsonl")] if chats else ()

    def take_record(self, transcript: Path, record: Fields) -> None:
        if record["type"].text == "gemini" and (used := record["tokens"]):
            # The model that it was started with may be an alias.
            self.model = record["model"].text or self.model
            counts = (used[name].count for name in ("input", "cached", "output"))
            self.tally.note(record["id"].text, self.model, _tokens(*counts, total=used["total"].count))


def _tokens(prompt: int, cached: int, output: int, *, total: int) -> Tokens:
    fresh = max(prompt - cached, 0)
    # The total also counts its thinking, which is billed as output.
    return Tokens(fresh, cached, max(total - fresh - cached, output))


class _EventsWithOurServer(GeminiEvents):
    """Gemini CLI carries on without a server that fails, and only says that one did. Here ours is alone."""

    def __init__(self) -> None:
        super().__init__()
        self._at_work = False

    def take(self, event: Fields) -> Iterator[str]:
        self._at_work |= event["type"].text == "tool_use"
        return super().take(event)

    def take_stderr(self, data: bytes) -> None:
        # It ends this notice with no line end.
        if b"MCP issues detected" in data and not self._at_work:
            self.stuck = WITHOUT_TOOLS

    def end(self, error: AgentError | None) -> str:
        return super().end(error or self.stuck)


class Gemini(KnownAgent):
    name = program = "gemini"
    events = _EventsWithOurServer
    account_variable = "GEMINI_CLI_HOME"  # The folder that holds `.gemini`.
    default_account = ""
    resumes = True
    package = "@google/gemini-cli"
    login_fix = "Run `gemini` and sign in, or set GEMINI_API_KEY."
    screen_sign = re.compile(r"[▄\n]\n [>!*] |Gemini CLI v\d|Allow execution of|│ ● \d\. ")
    screen_model = re.compile(r"/model.*\n.* ((?:gemini|gemma|[Aa]uto)[\w.-]*)")
    shaded_box = re.compile(
        r"─\n(?:.+\n){1,3}\n [>*] (?:  (?P<hint>Type your message.*)|(?P<typed>.*(?:\n(?:   .*)?)*?))"
        r"\n\n .+(?:\n.+)?\Z"
    )
    switches = "-d --debug -y --yolo -s --sandbox --skip-trust --screen-reader --raw-output"
    list_options = """--policy --admin-policy --allowed-tools --allowed-mcp-server-names -e --extensions
        --include-directories"""
    opening_options = "-r --resume --session-id --session-file -i --prompt-interactive -w --worktree"

    def invocation(self, request: Request) -> Invocation:
        """No option adds a server, so it gets a home of links to the account's, with settings of its own."""
        account = self.account_in({**request.env, **self.account_env(request.account)})
        home, policy = request.scratch / "gemini-home", request.scratch / "gemini-policy.toml"
        chats = account / ".gemini/tmp"  # Made if need be, so that transcripts outlast the scratch folder.
        kept = [chats, *account.glob(".gemini/*"), *account.glob(".env"), *account.glob(".agents")]
        links = {home / path.relative_to(account): path for path in kept if path.name != "settings.json"}
        settings = settings_of(account)
        settings["mcpServers"] = {}
        if server := request.server:
            passed_on = {name: f"${name}" for name in server.variables if name in request.env}
            entry = {"command": server.argv[0], "args": list(server.argv[1:]), "env": passed_on}
            settings["mcpServers"][server.name] = entry
        argv = [self.program, f"--approval-mode={_MODES[request.permissions]}", f"--policy={policy}"]
        argv += ["--skip-trust", f"--allowed-mcp-server-names={server.name if server else 'none'}"]
        argv += [f"--include-directories={folder}" for folder in request.other_folders]
        if request.model:
            argv.append(f"--model={request.model}")
        if request.interactive:
            argv.append(f"--session-id={uuid.uuid4()}")
        else:
            argv += ["--output-format=stream-json", "--prompt", ""]
            if request.transcript:  # `--resume` finds only the conversations of its own folder.
                argv.append(f"--session-file={request.transcript}")
            if isinstance(general := settings.setdefault("general", {}), dict):
                general.setdefault("maxAttempts", _ATTEMPTS)
        written = {home / ".gemini/settings.json": json.dumps(settings), policy: _policy(request)}
        return Invocation(argv, self.account_env(home), written, links, [chats], unwanted(request.env))

    def exact_model(self, asked: str | None, env: Mapping[str, str], account: Path | None) -> str | None:
        """A name without a version, or one that starts with `auto`, leaves the choice to the program."""
        return asked if asked and re.search(r"\d", asked) and not asked.startswith("auto") else None

    def logged_in(self, ask: Ask, env: Mapping[str, str]) -> bool | None:
        account = self.account_in(env)
        if any(map(env.get, _KEYS)) or (account / ".gemini/oauth_creds.json").exists():
            return True
        # It has no command that says, and may keep a login in the keychain or a `.env`.
        return None if Fields(settings_of(account))["security"]["auth"]["selectedType"] else False

    def transcripts(self, account: Path, cwd: Path, since: float) -> Iterable[Path]:
        for marker in account.glob(".gemini/tmp/*/.project_root"):
            if Path(marker.read_text(encoding="utf-8", errors="replace").strip()) == cwd:
                chats = marker.parent.glob("chats/session-*.jsonl")
                yield from (path for path in chats if path.stat().st_mtime >= since)

    def conversation_id(self, transcript: Path) -> str:
        return first_record(transcript)["sessionId"].text

    def message(self, record: Fields) -> Message | None:
        text = record["content"].prose
        if record["type"].text == "user":
            return None if text.startswith("<session_context>") else Message("user", text)
        if record["type"].text != "gemini":
            return None
        # An answer is written again each time that its calls move on. They count when they are first listed.
        if not (calls := record["toolCalls"].items):
            return Message("assistant", text)
        new = calls if all(call["status"].text == "scheduled" for call in calls) else []
        return Message("assistant", "", tuple(ToolCall(call["name"].text, call["args"].gist) for call in new))


def unwanted(env: Mapping[str, str]) -> list[str]:
    """With either of these, its commands lose nearly every variable: ours, the task's and git's."""
    return ["GITHUB_SHA", *(["SURFACE"] if env.get("SURFACE") == "Github" else [])]


def _policy(request: Request) -> str:
    rules: list[dict[str, Any]] = []
    if request.permissions == "none":
        rules.append({"toolName": "*", "decision": "deny", "priority": 999})
    if request.server:
        rules.append({"toolName": "*", "mcpName": request.server.name, "decision": "allow", "priority": 100})
    if request.permissions == "edit":
        shell = {"toolName": "run_shell_command"}
        rules.append({**shell, "commandPrefix": request.commands, "decision": "allow", "priority": 100})
        if forbidden := request.forbidden_commands:
            rules.append({**shell, "commandPrefix": forbidden, "decision": "deny", "priority": 200})
    return tomlkit.dumps({"rule": rules})


def settings_of(account: Path) -> dict[str, Any]:
    path = account / ".gemini/settings.json"
    text = (
        _STRING_OR_COMMENT.sub(lambda found: found[1] or "", files.read_text(path)) if path.exists() else ""
    )
    settings = Fields.parse(text.strip() or "{}").value
    if not isinstance(settings, dict):
        raise InvalidInput(f"{path} is not a JSON object. Fix it: Gemini CLI cannot start with it either.")
    return settings
