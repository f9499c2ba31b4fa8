"""Finding an agent by its name."""

import shutil
from collections.abc import Collection, Mapping

from orchestra.config import Settings
from orchestra.config.sections import AgentEntry
from orchestra.errors import InvalidInput, did_you_mean
from orchestra.options import Agents, agent_names
from orchestra.workers.agents.acp.adapter import PRESETS, AcpAgent, login_of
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
# Of every agent that needs no setting, in the order in which one is chosen.
PROGRAMS = {name: one.program for name, one in KNOWN.items()} | {
    name: one.command[0] for name, one in PRESETS.items()
}


def find_agent(
    name: str, templates: Mapping[str, Template] | None = None, others: Collection[str] = ()
) -> Agent:
    """A template takes the place of a known agent with the same name. `others` are named in the error."""
    if templates and name in templates:
        return TemplateAgent(name, templates[name])
    if name in KNOWN:
        return KNOWN[name]
    names = sorted({*KNOWN, *(templates or ()), *others})
    raise InvalidInput(
        f"There is no agent {name!r}.{did_you_mean(name, names)} "
        f"Choose one of {', '.join(names)}, or give its `acp` or `command` in the settings."
    )


def agent_named(name: str, settings: Settings) -> Agent:
    """One with an adapter, one with a command in the settings, or the stand-in."""
    entry = settings.agents.get(name, AgentEntry())
    if acp := entry.acp or (name in PRESETS and not entry.command and PRESETS[name].command):
        login = KNOWN.get(login_of(acp) or "")
        variable = entry.account_variable or (login.account_variable if login else None)
        return AcpAgent(name, acp, variable, entry.idle_timeout)
    stand_in = [*python_module("orchestra.testing.agent"), *_STAND_IN_FLAGS]
    templates = {STAND_IN: Template(stand_in, "claude", CLAUDE_ACCOUNT)}
    for own, entry in settings.agents.items():
        if entry.command:
            templates[own] = Template(entry.command, entry.stream, entry.account_variable)
    return find_agent(name, templates, [*PRESETS, *(own for own, one in settings.agents.items() if one.acp)])


def on_path(env: Mapping[str, str]) -> list[str]:
    """The installed agents that need no setting."""
    return [name for name, program in PROGRAMS.items() if shutil.which(program, path=env.get("PATH", ""))]


def preferred_agents(named: Agents | None, settings: Settings, env: Mapping[str, str]) -> tuple[str, ...]:
    """Those named, or the settings', or the first on PATH. With none, the attempt says what to install."""
    return agent_names(named or settings.agent or next(iter(on_path(env) or KNOWN)))


def any_reader() -> StreamReader:
    """For the output of any command: agents' events become progress lines, and other text passes through."""
    return StreamReader(*(agent.events for agent in KNOWN.values() if agent.events))
