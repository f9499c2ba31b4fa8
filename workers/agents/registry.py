"""Finding an agent by its name."""

from collections.abc import Mapping

from orchestra.errors import InvalidInput, did_you_mean
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.claude import Claude
from orchestra.workers.agents.codex import Codex
from orchestra.workers.agents.gemini import Gemini
from orchestra.workers.agents.stream import StreamReader
from orchestra.workers.agents.template import Template, TemplateAgent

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


def any_reader() -> StreamReader:
    """For the output of any command: agents' events become progress lines, and other text passes through."""
    return StreamReader(*(agent.events for agent in KNOWN.values() if agent.events))
