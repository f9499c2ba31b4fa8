"""One adapter for every ACP agent, and what we know of those that need no setting."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.workers.agents import gemini
from orchestra.workers.agents.acp.events import AcpEvents
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.request import Invocation, McpServer, Request
from orchestra.workers.agents.template import Template, TemplateAgent
from orchestra.workers.process.daemon import python_module

IDLE_SECONDS = 900.0


@dataclass(frozen=True)
class Preset:
    command: Sequence[str]
    # Its keys and settings, which it gets in a sandbox.
    variables: str = ""
    # These make it ask for permission, where by default it would not.
    asking: Mapping[str, str] = field(default_factory=dict)
    reports_usage: bool = False
    # It sends the client each file that it writes itself, and prints a stack trace if that is refused.
    echoes_writes: bool = False


_OPENAI, _ANTHROPIC = "OPENAI_API_KEY OPENAI_BASE_URL", "ANTHROPIC_API_KEY ANTHROPIC_BASE_URL"
_OPENCODE_ASKS = dict.fromkeys(("edit", "bash", "webfetch", "websearch", "external_directory"), "ask")
PRESETS: Mapping[str, Preset] = {
    "opencode": Preset(
        ("opencode", "acp"),
        f"{_OPENAI} {_ANTHROPIC} OPENROUTER_API_KEY OPENCODE_API_KEY OPENCODE_CONFIG_CONTENT",
        # Its subagents' requests for permission would never reach us.
        {"OPENCODE_PERMISSION": json.dumps({**_OPENCODE_ASKS, "task": "deny"})},
        reports_usage=True,
        echoes_writes=True,
    ),
    "goose": Preset(
        ("goose", "acp"), f"{_OPENAI} {_ANTHROPIC} GOOSE_PROVIDER GOOSE_MODEL", {"GOOSE_MODE": "approve"}
    ),
    "copilot": Preset(("copilot", "--acp", "--stdio"), "COPILOT_GITHUB_TOKEN"),
    "cursor": Preset(("cursor-agent", "acp"), "CURSOR_API_KEY"),
    "kiro": Preset(("kiro-cli-chat", "acp"), "KIRO_API_KEY"),
    "qwen": Preset(("qwen", "--acp"), f"{_OPENAI} OPENAI_MODEL"),
}
# Programs that use the login of an agent with an adapter of its own.
_LOGINS = {"claude-agent-acp": "claude", "codex-acp": "codex", "gemini": "gemini"}


def login_of(command: Sequence[str]) -> str | None:
    return _LOGINS.get(Path(command[0]).name)


class AcpAgent(Agent):
    events = AcpEvents
    resumes = True

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        account_variable: str | None = None,
        idle_seconds: float | None = None,
    ) -> None:
        self._template = TemplateAgent(name, Template(command, account_variable=account_variable))
        self.name, self.program, self.account_variable = name, command[0], account_variable
        self.login = login_of(command)
        alike = (one for one in PRESETS.values() if one.command[0] == Path(self.program).name)
        self.preset = next(alike, Preset(command, reports_usage=self.login is not None))
        self._idle_seconds = idle_seconds or IDLE_SECONDS

    def invocation(self, request: Request) -> Invocation:
        own, orders = self._template.invocation(request), request.scratch / "acp.json"
        files = dict(own.files)
        server = request.server and _with_variables(request.server, request, files)
        files[orders] = json.dumps(
            {
                "argv": own.argv,
                "model": None if self._template.uses("model") else request.model,
                "conversation": request.conversation,
                "server": server,
                "idle_seconds": self._idle_seconds,
                "echoes_writes": self.preset.echoes_writes,
                "rules": {
                    "permissions": request.permissions,
                    "folders": [str(folder) for folder in (request.cwd, *request.other_folders)],
                    "lines": [*request.allow, *filter(None, [request.check]), *request.commands],
                    "commands": request.commands,
                    "forbidden": request.forbidden_commands,
                },
            }
        )
        asking = {} if request.permissions == "full" else self.preset.asking
        env = {**own.env, **asking}
        unset = []
        if self.login == "gemini":
            # In a folder that it does not trust, it starts no MCP server.
            env["GEMINI_CLI_TRUST_WORKSPACE"], unset = "true", gemini.unwanted(request.env)
        return Invocation([*bridge_command(), str(orders)], env, files, unset=unset)

    def probe(self, cwd: Path) -> list[str]:
        """A command that greets the agent and prints its version. It sends no prompt."""
        argv = self._template.invocation(Request(cwd, cwd, {})).argv
        return [*bridge_command(), "--probe", *argv]


def bridge_command() -> list[str]:
    return python_module("orchestra.workers.agents.acp.bridge")


def _with_variables(server: McpServer, request: Request, files: dict[Path, str]) -> list[str]:
    """The server's command. Its token comes from a file: an agent may put what it is sent in an argv."""
    path = request.scratch / "mcp.env"
    given = (name for name in server.variables if name in request.env)
    files[path] = "".join(f"export {name}={shlex.quote(request.env[name])}\n" for name in given)
    return ["/bin/sh", "-c", '. "$0" && exec "$@"', str(path), *server.argv]
