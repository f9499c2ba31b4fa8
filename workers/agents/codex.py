"""Codex.

It has no list of allowed commands: under `edit` its sandbox confines whatever it runs. Under `none` it keeps
a few tools that no setting removes, but none that runs a command, and its sandbox lets none of them write.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Self

import psutil
import tomlkit

from orchestra import files
from orchestra.workers.agents.agent import Ask, KnownAgent, Message, ToolCall, first_record
from orchestra.workers.agents.fields import Fields, Tail
from orchestra.workers.agents.report import AgentErrorKind, Tokens, explain
from orchestra.workers.agents.request import Invocation, Request
from orchestra.workers.agents.stream import Events

_SANDBOXES = {"none": "read-only", "edit": "workspace-write", "full": "danger-full-access"}
_TOOL_FEATURES = """shell_tool unified_exec view_image multi_agent goals apps plugins browser_use computer_use
    image_generation sleep_tool tool_suggest hooks"""
# A check may listen on a port. Its proxy, with no domain allowed, keeps the rest of the network closed.
_OWN_PORTS = {
    "sandbox_workspace_write.network_access": True,
    "features.network_proxy.enabled": True,
    "features.network_proxy.allow_local_binding": True,
}
_ERRORS_UNTIL_STUCK = 3
# What the provider's strict mode is sure to take. It refuses the whole request for anything else.
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"),
    *("$defs", "$ref", "title", "description"),
}
_SHELL = re.compile(r"""\S*sh -l?c (['"]?)(.*)\1""", re.DOTALL)


class CodexEvents(Events):
    def __init__(self) -> None:
        super().__init__()
        self._errors_in_a_row = 0
        self._first_day = date.fromtimestamp(time.time() - 60)
        self._is_ours: dict[Path, bool] = {}
        self._models: dict[Path, str] = {}
        self._has_usage_records = False

    @staticmethod
    def recognises(event: Fields) -> bool:
        return event["type"].text.startswith(("thread.", "turn.", "item."))

    def take(self, event: Fields) -> Iterator[str]:
        match event["type"].text:
            case "thread.started":
                self.conversation_id = event["thread_id"].text
                yield self.started()
            case "item.started" | "item.completed" as kind:
                self.stuck, self._errors_in_a_row = None, 0
                yield (self._begin if kind == "item.started" else self._complete)(event["item"])
            case "error":
                yield self._note_error(event["message"].text)
            case "turn.completed":
                self.tokens = _tokens(event["usage"]).beyond(self.earlier_tokens) if event["usage"] else None
                yield self.end(None)
            case "turn.failed":
                yield self.end(explain(event["error"]["message"].text))

    @staticmethod
    def transcript_pattern(conversation_id: str) -> str:
        return f"sessions/*/*/*/rollout-*-{conversation_id}.jsonl"

    def carry_over(self, past: Self) -> None:
        self.earlier_tokens = past.tally.tokens or Tokens()

    def transcripts(self, account: Path) -> Iterable[Path]:
        """Its own and its subagents', each in the folder of the day on which it began."""
        if self.resumed:
            self._is_ours[self.resumed] = True
        for day in map(
            date.fromordinal, range(self._first_day.toordinal() - 1, date.today().toordinal() + 2)
        ):
            for path in account.glob(f"sessions/{day:%Y/%m/%d}/rollout-*.jsonl"):
                if path not in self._is_ours and (header := next(Tail(path).records(), None)):
                    names = (header["payload"]["id"].text, header["payload"]["session_id"].text)
                    self._is_ours[path] = self.conversation_id in names
        return [path for path, is_ours in self._is_ours.items() if is_ours]

    def take_record(self, transcript: Path, record: Fields) -> None:
        payload, model = record["payload"], self._models.get(transcript, self.model)
        match record["type"].text, payload["type"].text:
            case "turn_context", _:
                self._models[transcript] = payload["model"].text
                self.model = self.model or payload["model"].text
            case "token_usage_record", _:
                self._has_usage_records = True
                name = payload["response_id"].text or f"{transcript}:{record['ordinal'].count}"
                self.tally.note(name, payload["model"].text or model, _tokens(payload["usage"]))
            # Older versions have only this, which comes after the request's tools have run.
            case "event_msg", "token_count" if payload["info"] and not self._has_usage_records:
                total = payload["info"]["total_token_usage"]["total_tokens"].count
                self.tally.note(f"{transcript}:{total}", model, _tokens(payload["info"]["last_token_usage"]))

    def _begin(self, item: Fields) -> str:
        match item["type"].text:
            case "command_execution":
                return self.called("shell", _command(item))
            case "mcp_tool_call":
                return self.called(_tool(item), item["arguments"].gist)
        return ""

    def _complete(self, item: Fields) -> str:
        match item["type"].text:
            case "agent_message":
                self.final_message, self.is_answering = item["text"].text, True
                return self.final_message
            case "file_change":
                return self.called("edit", " ".join(change["path"].text for change in item["changes"].items))
            case "command_execution" if item["status"].text == "declined":
                return self.deny("shell", _command(item))
            case "mcp_tool_call" if "approval" in item["error"]["message"].text:
                return self.deny(_tool(item), "")
            case "error":
                return f"warning: {item['message'].text}"
        return ""

    def _note_error(self, message: str) -> str:
        """These are warnings and retries. A failure comes again as `turn.failed`."""
        if not message.startswith("Reconnecting"):
            return ""
        self._errors_in_a_row += 1
        error = explain(message)
        hopeless = error.kind == AgentErrorKind.NO_LOGIN or "waiting for network" in message
        if hopeless and self._errors_in_a_row >= _ERRORS_UNTIL_STUCK:
            self.stuck = error
        return message


def _tokens(usage: Fields) -> Tokens:
    cached = usage["cached_input_tokens"].count
    fresh = max(usage["input_tokens"].count - cached, 0)
    return Tokens(fresh, cached, usage["output_tokens"].count, usage["cache_write_input_tokens"].count)


def _command(item: Fields) -> str:
    wrapped = _SHELL.fullmatch(command := item["command"].text[:4000])
    return wrapped[2] if wrapped else command


def _tool(item: Fields) -> str:
    return f"{item['server'].text}.{item['tool'].text}"


class Codex(KnownAgent):
    name = program = "codex"
    events = CodexEvents
    account_variable = "CODEX_HOME"
    default_account = ".codex"
    resumes = True
    package = "@openai/codex"
    login_fix = "Run `codex login`, or set CODEX_API_KEY."
    screen_sign = re.compile(r"^ *› |OpenAI Codex \(v\d", re.MULTILINE)
    screen_model = re.compile(r"^  ([\w.:/-]+) \w+ · [/~…].*(?:\n  .+)*\Z", re.MULTILINE)
    shaded_box = re.compile(
        r"\n› (?:(?P<hint>Ask Codex to do anything)|(?P<typed>.*(?:\n(?:  .*)?)*?))\n(?:\n  .+){1,6}\Z"
    )
    switches = """--last --all --oss --search --no-daemon --no-alt-screen --approve-for-me --strict-config
        --dangerously-bypass-approvals-and-sandbox --yolo --dangerously-bypass-hook-trust --trust
        --worktree"""
    opening_options = "--last --all -i --image --worktree"

    def invocation(self, request: Request) -> Invocation:
        env = self.account_env(request.account)
        # The user's own servers would run outside the sandbox, so they are switched off.
        own = _settings(self.account_in({**request.env, **env}))
        own_servers = own["mcp_servers"].value
        names = own_servers if isinstance(own_servers, dict) else ()
        servers: dict[str, dict[str, Any]] = {name: {"enabled": False} for name in names}
        if server := request.server:
            servers[server.name] = {
                "command": server.argv[0],
                "args": list(server.argv[1:]),
                "env_vars": list(server.variables),
                "enabled": True,
                "required": True,
                "startup_timeout_sec": 60,
                "default_tools_approval_mode": "approve",
            }
        # A login shell would reset PATH, and lose the project's own programs.
        settings: dict[str, Any] = {"mcp_servers": servers, "allow_login_shell": False}
        if request.permissions == "none":
            settings["agents"] = {"enabled": False}
            settings |= {"web_search": "disabled", "features": dict.fromkeys(_TOOL_FEATURES.split(), False)}
        if request.interactive:
            argv = [self.program, "--no-daemon"]
        else:
            argv = [self.program, "exec", "--json", "--skip-git-repo-check"]
            settings["approval_policy"] = "never"
        # Its own sandbox does not start inside ours, and then every command fails.
        confined = "full" if request.sandboxed and request.permissions == "edit" else request.permissions
        argv.append(f"--sandbox={_SANDBOXES[confined]}")
        if confined == "edit":
            argv += [f"--add-dir={folder}" for folder in (*request.git_folders, *request.other_folders)]
            if request.check and own["sandbox_workspace_write"]["network_access"].value is None:
                settings |= _OWN_PORTS
        if request.model:
            argv.append(f"--model={request.model}")
        argv += [f"--config={name}={_toml(value)}" for name, value in settings.items()]
        if request.interactive:
            return Invocation(argv, env)
        written = {}
        if request.schema and request.schema.get("type") == "object" and (strict := _strict(request.schema)):
            written[schema := request.scratch / "codex-schema.json"] = json.dumps(strict)
            argv.append(f"--output-schema={schema}")
        if request.conversation:
            # Without the folder, its commands would run in that of the earlier attempt.
            argv += [f"--cd={request.cwd}", *self._resuming(request.conversation)]
        return Invocation([*argv, "-"], env, written)

    def exact_model(self, asked: str | None, env: Mapping[str, str], account: Path | None) -> str | None:
        return asked or _settings(account or self.account_in(env))["model"].text or None

    def logged_in(self, ask: Ask, env: Mapping[str, str]) -> bool | None:
        settings = _settings(self.account_in(env))
        provider = settings["model_providers"][settings["model_provider"].text]
        if provider and not provider["requires_openai_auth"]:
            return bool(env.get(provider["env_key"].text)) if provider["env_key"] else None
        return bool(env.get("CODEX_API_KEY")) or ask(["login", "status"])[0] == 0

    def own_transcript(self, process: psutil.Process, account: Path) -> Path | None:
        paths = (Path(file.path) for file in process.open_files())
        held = [path for path in paths if path.match("rollout-*.jsonl") and _is_users(first_record(path))]
        return max(held, key=lambda path: path.stat().st_mtime, default=None)

    def transcripts(self, account: Path, cwd: Path, since: float) -> Iterable[Path]:
        for path in account.glob("sessions/*/*/*/rollout-*.jsonl"):
            if path.stat().st_mtime >= since:
                header = first_record(path)
                if _is_users(header) and Path(header["payload"]["cwd"].text) == cwd:
                    yield path

    def conversation_id(self, transcript: Path) -> str:
        return first_record(transcript)["payload"]["id"].text

    def message(self, record: Fields) -> Message | None:
        payload = record["payload"]
        match record["type"].text, payload["type"].text:
            # Not the user's `response_item`s, since most of those are context that nobody typed.
            case "event_msg", "item_completed" if payload["item"]["type"].text == "UserMessage":
                return Message("user", payload["item"]["content"].prose)
            case "event_msg", "user_message":
                return Message("user", payload["message"].text)
            case "response_item", "message" if payload["role"].text == "assistant":
                return Message("assistant", payload["content"].prose)
            case "response_item", "function_call" | "custom_tool_call":
                detail = payload["input"].text or Fields.parse(payload["arguments"].text).gist
                return Message("assistant", "", (ToolCall(payload["name"].text, detail),))
        return None

    def _resuming(self, conversation_id: str) -> list[str]:
        return ["resume", conversation_id]


def _strict(schema: Any) -> dict[str, Any] | None:
    """The schema with every object closed and all its properties required. None if it cannot be so."""
    if not isinstance(schema, Mapping):
        return None
    strict = {key: value for key, value in schema.items() if key not in ("default", "$schema")}
    kind = strict.get("type")
    if strict.keys() - _STRICT_KEYWORDS or not (
        isinstance(kind, str) or "anyOf" in strict or "$ref" in strict
    ):
        return None
    if "$ref" in strict:
        return {"$ref": strict["$ref"]}
    if kind == "object":
        names = list(strict.get("properties", ()))
        if not names or strict.get("additionalProperties") or not {*strict.get("required", ())} <= {*names}:
            return None
        strict |= {"required": names, "additionalProperties": False}
    parts: list[Any] = []
    for key in strict.keys() & {"properties", "$defs"}:
        strict[key] = {name: _strict(part) for name, part in strict[key].items()}
        parts += strict[key].values()
    if "anyOf" in strict:
        strict["anyOf"] = list(map(_strict, strict["anyOf"]))
        parts += strict["anyOf"]
    if kind == "array":
        strict["items"] = _strict(strict.get("items"))
        parts.append(strict["items"])
    return strict if all(parts) else None


def _is_users(header: Fields) -> bool:
    """Codex also keeps threads for subagents, and for making up titles."""
    return bool(header["payload"]["id"]) and header["payload"]["thread_source"].text in ("user", "")


def _settings(account: Path) -> Fields:
    try:
        return Fields(files.parse(files.read_text(account / "config.toml"), "config.toml"))
    except (OSError, ValueError):
        return Fields()  # Codex itself will say what is wrong with a file that is there.


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return str(tomlkit.item(value).as_string())
