"""One turn of the stand-in: it follows the prompt's directives, and reports Claude Code's events."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_API_ERRORS = {
    "usage-limit": ("rate_limit", "You've hit your 5-hour limit"),
    "no-login": ("authentication_failed", "Not logged in · Please run /login"),
    "no-credit": ("billing_error", "Credit balance is too low"),
    "no-network": ("server_error", "API Error: Connection error."),
}
_IDENTITY = ("-c", "user.name=Stand-in", "-c", "user.email=stand-in@localhost")
_INPUT_TOKENS, _OUTPUT_TOKENS = 1000, 50
# Between two `cost`s. A real request takes time too, in which its worker can stop the agent.
_REQUEST_SECONDS = 0.5
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_BLOCK = re.compile(rf"((?>{_QUOTED}|.)*?)\]\]", re.DOTALL)
_DIRECTIVE = re.compile(rf"(?>{_QUOTED}|[^;\n])+")
_CONDITIONS: dict[str, Callable[[str, str], bool]] = {
    "on-attempt": lambda number, _: int(number) == int(os.environ.get("ORCHESTRA_ATTEMPT", 1)),
    "on-task": lambda key, _: key == os.environ.get("ORCHESTRA_TASK_KEY"),
    "on-account": lambda name, _: name == Path(os.environ.get("CLAUDE_CONFIG_DIR", "")).name,
    "on-prompt": lambda text, prompt: text in prompt,
}


@dataclass(frozen=True)
class Options:
    model: str
    script: Path | None
    mcp_config: Path | None
    budget: float | None
    default_script: str
    # Where it notes how far it came when it stops at its budget, so that `--resume` can go on from there.
    progress: Path | None = None


class _Ended(Exception):
    def __init__(self, message: str, subtype: str = "success") -> None:
        self.result = {"is_error": True, "subtype": subtype, "result": message}


class Turn:
    def __init__(
        self, options: Options, emit: Callable[[Event], None], may_run: Callable[[str], bool]
    ) -> None:
        self._options, self._emit, self._may_run = options, emit, may_run
        self._said = ""
        self._cost: float | None = 0.01  # Until a directive names one.
        self._cost_named = False
        self._denials: list[Event] = []
        self._cost_at_start = 0.0
        self._steps: list[list[str]] = []

    def play(self, prompt: str) -> bool:
        """Whether it went well."""
        try:
            self._steps = self._steps_for(prompt)
            while self._steps:
                self._follow(self._steps.pop(0), prompt)
            if not self._said:
                self._follow(["say", "Done."], prompt)
            result = {"is_error": False, "subtype": "success", "result": self._said}
        except _Ended as ended:
            result = ended.result
        except (OSError, ValueError) as error:
            result = _Ended(f"The stand-in agent cannot follow its script: {error}").result
        except KeyboardInterrupt:
            self._report(_Ended("It was interrupted.", "error_during_execution").result)
            raise
        self._report(result)
        return not result["is_error"]

    def _steps_for(self, prompt: str) -> list[list[str]]:
        if (progress := self._options.progress) and progress.exists():
            steps, self._cost_at_start, self._said = json.loads(progress.read_bytes())
            self._cost, self._cost_named = self._cost_at_start, True
            return list(steps)
        script = find_script(prompt, self._options.script)
        return directives(self._options.default_script if script is None else script, prompt)

    def _report(self, result: Event) -> None:
        usage = {self._options.model: {"inputTokens": _INPUT_TOKENS, "outputTokens": _OUTPUT_TOKENS}}
        bill = {"total_cost_usd": self._cost, "modelUsage": {} if self._cost == 0 else usage}
        self._emit({"type": "result", **result, **bill, "permission_denials": self._denials})

    def _follow(self, words: list[str], prompt: str) -> None:
        match words:
            case ["write" | "append" as how, path, *text]:
                self._write(path, " ".join(text) + "\n", how[0])
            case ["save-prompt", path]:
                self._write(path, prompt, "w")
            case ["commit", *message]:
                self._use(
                    "Bash", {"command": "git commit"}, lambda: _commit(" ".join(message) or "Do the task")
                )
            case ["run", *command] if command:
                self._run(" ".join(command))
            case ["ask", *command] if command:
                self._ask(" ".join(command))
            case ["say", *text]:
                self._said = " ".join(text)
                self._speak({"type": "text", "text": self._said})
            case ["call", tool, *text]:
                self._call(tool, json.loads(" ".join(text) or "{}"))
            case ["cost", dollars]:
                self._spend(None if dollars == "unknown" else float(dollars))
            case ["sleep", seconds]:
                time.sleep(float(seconds))
            case ["wait-for", path]:
                while not os.path.exists(path):
                    time.sleep(0.02)
            case ["fail", *why]:
                raise _Ended(" ".join(why) or "I could not do it.")
            case ["usage-limit", seconds]:
                limit = {"status": "rejected", "resetsAt": time.time() + float(seconds)}
                self._emit({"type": "rate_limit_event", "rate_limit_info": limit})
                self._refuse("usage-limit")
            case [name] if name in _API_ERRORS:
                self._refuse(name)
            case ["crash"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case _:
                raise ValueError(f"{' '.join(words)!r} is no directive. `--help` lists them.")

    def _speak(self, block: Event, **more: str) -> None:
        message = {"role": "assistant", "model": self._options.model, "content": [block]}
        self._emit({"type": "assistant", "message": message, **more})

    def _use(self, tool: str, arguments: Event, work: Callable[[], object]) -> None:
        call_id = f"toolu_{os.urandom(8).hex()}"
        self._speak({"type": "tool_use", "id": call_id, "name": tool, "input": arguments})
        result = {"type": "tool_result", "tool_use_id": call_id, "content": str(work())}
        self._emit({"type": "user", "message": {"role": "user", "content": [result]}})

    def _write(self, path: str, text: str, mode: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode, encoding="utf-8") as file:
            self._use("Write", {"file_path": path}, lambda: file.write(text))

    def _run(self, command: str) -> None:
        self._use("Bash", {"command": command}, lambda: _output("sh", "-c", command))

    def _ask(self, command: str) -> None:
        if self._may_run(command):
            self._run(command)
        else:
            self._use("Bash", {"command": command}, lambda: "Denied.")
            self._denials.append({"tool_name": "Bash", "tool_input": {"command": command}})

    def _call(self, tool: str, arguments: Event) -> None:
        config = self._options.mcp_config
        servers = json.loads(config.read_bytes())["mcpServers"] if config else {}
        if not servers:
            raise ValueError(f"it has no MCP server to call {tool} on. Give it `--mcp-config`.")
        name, server = next(iter(servers.items()))
        argv = [server["command"], *server["args"]]
        self._use(f"mcp__{name}__{tool}", arguments, lambda: _call_tool(argv, tool, arguments))

    def _spend(self, dollars: float | None) -> None:
        if self._cost_named:
            time.sleep(_REQUEST_SECONDS)
        before = (self._cost or 0) if self._cost_named else 0
        self._cost, self._cost_named = None if dollars is None else round(before + dollars, 9), True
        if dollars is not None:
            message = {"id": f"msg_{os.urandom(8).hex()}", "role": "assistant", "content": []}
            self._emit({"type": "assistant", "message": message, "costUSD": dollars})
        budget = self._options.budget
        if self._cost and budget is not None and round(self._cost - self._cost_at_start, 9) > budget:
            if self._options.progress:
                self._options.progress.write_text(json.dumps([self._steps, self._cost, self._said]))
            raise _Ended(f"Reached maximum budget (${budget})", "error_max_budget_usd")

    def _refuse(self, name: str) -> None:
        error, message = _API_ERRORS[name]
        self._cost = self._cost if self._cost_named else 0
        self._speak({"type": "text", "text": message}, error=error)
        raise _Ended(message)


def _output(*argv: str) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace")


def _commit(message: str) -> str:
    return _output("git", "add", "-A") + _output("git", *_IDENTITY, "commit", "-m", message)


def _call_tool(argv: list[str], tool: str, arguments: Event) -> str:
    """A refusal fails the turn, so that no test passes over one."""
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as server:

        def send(method: str, params: Event, request_id: int | None = None) -> Event:
            assert server.stdin and server.stdout
            request = {"jsonrpc": "2.0", "method": method, "params": params}
            print(
                json.dumps(request | ({"id": request_id} if request_id else {})),
                file=server.stdin,
                flush=True,
            )
            if request_id is None:
                return {}
            for reply in map(json.loads, server.stdout):
                if reply.get("id") == request_id and "method" not in reply:
                    if "error" in reply or reply["result"].get("isError"):
                        raise _Ended(f"{tool} was refused: {reply.get('error') or _text(reply['result'])}")
                    return dict(reply["result"])
            raise _Ended(f"The MCP server ended before it answered {method}.")

        client = {"name": "stand-in", "version": "0"}
        send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}, 1)
        send("notifications/initialized", {})
        return _text(send("tools/call", {"name": tool, "arguments": arguments}, 2))


def _text(result: Event) -> str:
    return "\n".join(block.get("text", "") for block in result["content"])


def find_script(prompt: str, path: Path | None) -> str | None:
    """Only the first block counts, since a brief may go on to quote other tasks."""
    for rest in prompt.split("[[agent:")[1:]:
        if block := _BLOCK.match(rest):
            return block[1]
    return path.read_text(encoding="utf-8-sig") if path else None


def directives(script: str, prompt: str) -> list[list[str]]:
    chosen = []
    for line in _DIRECTIVE.findall(re.sub(r"(?m)^\s*#.*", "", script)):
        words, applies = shlex.split(line), True
        while len(words) > 2 and words[0] in _CONDITIONS:
            applies &= _CONDITIONS[words[0]](words[1], prompt)
            words = words[2:]
        if words and applies:
            chosen.append(words)
    return chosen
