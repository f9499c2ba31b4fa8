"""Any other agent, from a command template in the settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestra.errors import InvalidInput, did_you_mean
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.claude import Claude, mcp_config
from orchestra.workers.agents.codex import Codex
from orchestra.workers.agents.gemini import Gemini
from orchestra.workers.agents.request import Invocation, Request

_WRAPPED = {"claude": Claude(), "codex": Codex(), "gemini": Gemini()}
PLACEHOLDERS = ("model", "cwd", "scratch", "permissions", "dollars", "account", "mcp_config", "conversation")
# Not a shell's ${name}. {{name}} stands for {name} itself.
_PLACEHOLDER = re.compile(r"\{(\{[a-z_]+\})\}|(?<!\$)\{([a-z_]+)\}")


@dataclass(frozen=True)
class Template:
    """A command that reads its prompt from stdin. No shell is involved.

    A word whose placeholder has no value is left out, and so is the option before it: `--model {model}`.
    `{mcp_config}` is the path of an `mcpServers` file. Keeping to `{permissions}` is up to the command.
    """

    command: Sequence[str]
    stream: Literal["claude", "codex", "gemini"] | None = None
    account_variable: str | None = None


class TemplateAgent(Agent):
    def __init__(self, name: str, template: Template) -> None:
        if not template.command or not template.command[0]:
            raise InvalidInput(f"The agent {name!r} has no command. Give it a list of words.")
        self._used = [used for word in template.command for used in _placeholders(word)]
        for used in self._used:
            if used not in PLACEHOLDERS:
                raise InvalidInput(
                    f"The command of the agent {name!r} has an unknown placeholder, {{{used}}}."
                    f"{did_you_mean(used, PLACEHOLDERS)} The prompt comes on stdin, "
                    f"and the placeholders are {', '.join(PLACEHOLDERS)}."
                )
        self.name, self.program = name, template.command[0]
        self.events = _WRAPPED[template.stream].events if template.stream else None
        self.account_variable = template.account_variable
        self._command, self._stream = template.command, template.stream
        self.resumes = self.uses("conversation")

    def uses(self, placeholder: str) -> bool:
        return placeholder in self._used

    def exact_model(self, asked: str | None, env: Mapping[str, str], account: Path | None) -> str | None:
        if asked and self._stream and "model" in self._used:
            return _WRAPPED[self._stream].exact_model(asked, env, account)
        return None

    def transcripts_in(self, env: Mapping[str, str]) -> Path | None:
        """A command that prints an agent's events most likely runs that agent."""
        return _WRAPPED[self._stream].account_in(env) if self._stream else None

    def invocation(self, request: Request) -> Invocation:
        used, servers = self._used, request.scratch / "mcp.json"
        values = {
            "model": request.model,
            "cwd": request.cwd,
            "scratch": request.scratch,
            "permissions": request.permissions,
            "dollars": request.dollars_text,
            "conversation": request.conversation,
            "account": request.account and request.account.expanduser(),
            "mcp_config": servers if request.server else None,
        }
        argv: list[str] = []
        for before, word in zip(["", *self._command], self._command, strict=False):
            if all(values[name] is not None for name in _placeholders(word)):
                argv.append(_PLACEHOLDER.sub(lambda found: found[1] or str(values[found[2]]), word))
            elif not word.startswith("-") and re.fullmatch(r"--?\w[\w-]*", before):
                argv.pop()
        env = {} if "account" in used and not self.account_variable else self.account_env(request.account)
        files = {servers: mcp_config(request.server)} if request.server and "mcp_config" in used else {}
        return Invocation(argv, env, files)


def _placeholders(word: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(word) if name]
