"""Finding an agent by its name."""

import shutil
from collections.abc import Mapping

from orchestra.config import Settings
from orchestra.errors import InvalidInput, did_you_mean
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.claude import Claude
from orchestra.workers.agents.codex import Codex
from orchestra.workers.agents.gemini import Gemini
from orchestra.workers.agents.stream import StreamReader
from orchestra.workers.agents.template import Template, TemplateAgent
from orchestra.workers.process.daemon import python_module

STAND_IN = "stand-in"
CLAUDE_ACCOUNT = "CLAUDE_CONFIG_DIR"
_STAND_IN_FLAGS = (
    "--print",
    "--mcp-config={mcp_config}",
    "--max-budget-usd={dollars}",
    "--model={model}",
    "--resume={conversation}",
)
KNOWN: Mapping[str, KnownAgent] = {agent.name: agent for agent in (Claude(), Codex(), Gemini())}


def find_agent(name: str, templates: Mapping[str, Template] | None = None) -> Agent:
    """A template takes the place of a known agent with the same name."""
    if templates and name in templates:
        return TemplateAgent(name, templates[name])
    if name in KNOWN:
        return KNOWN[name]
    names = sorted({*KNOWN, *(templates or ())})
    raise InvalidInput(
        f"There is no agent {name!r}.{did_you_mean(name, names)} "
        f"Choose one of {', '.join(names)}, or give its command in the settings."
    )


def agent_named(name: str, settings: Settings) -> Agent:
    """One with an adapter, one with a command in the settings, or the stand-in."""
    stand_in = [*python_module("orchestra.testing.agent"), *_STAND_IN_FLAGS]
    templates = {STAND_IN: Template(stand_in, "claude", CLAUDE_ACCOUNT)}
    for own, entry in settings.agents.items():
        if entry.command:
            templates[own] = Template(entry.command, entry.stream, entry.account_variable)
    return find_agent(name, templates)


def default_agent(settings: Settings, env: Mapping[str, str]) -> str:
    """The settings' agent, or the first on PATH. With none there, the attempt says what to install."""
    found = (name for name, agent in KNOWN.items() if shutil.which(agent.program, path=env.get("PATH", "")))
    return settings.agent or next(found, next(iter(KNOWN)))


def any_reader() -> StreamReader:
    """For the output of any command: agents' events become progress lines, and other text passes through."""
    return StreamReader(*(agent.events for agent in KNOWN.values() if agent.events))
