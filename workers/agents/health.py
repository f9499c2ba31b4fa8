"""Whether an agent is ready for work. Finding out sends no prompt, and costs nothing."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestra.config import Settings
from orchestra.errors import InvalidInput
from orchestra.workers.agents.acp.adapter import AcpAgent
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.stream import one_line
from orchestra.workers.process.supervisor import Supervisor
from orchestra.workers.process.supervisor.protocol import NO_LEASE

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Health:
    name: str
    path: str | None  # None if it is not installed.
    version: str | None = None
    logged_in: bool | None = None  # None if there is no telling. A key that is there may still be refused.
    fix: str | None = None  # What is wrong and what to do about it. None if nothing is.


def examine(agent: Agent, env: Mapping[str, str], account: Path | None = None) -> Health:
    """A template's command is only looked for, since we do not know what is safe to run it with."""
    path = shutil.which(agent.program, path=env.get("PATH", ""))
    if not isinstance(agent, KnownAgent):
        fix = f"{agent.program} is not on PATH. Install it, or fix the command of the agent {agent.name!r}."
        if path and isinstance(agent, AcpAgent):
            return _greet(agent, path, env)
        return Health(agent.name, path, fix=None if path else fix)
    install = f"`npm install -g {agent.package}`"
    if path is None:
        return Health(agent.name, None, fix=f"{agent.program} is not on PATH. Install it with {install}.")
    unset = agent.unset_for(account, env)
    chosen = {} if unset else agent.account_env(account)
    env = {name: value for name, value in env.items() if name not in unset} | chosen
    ask = partial(_ask, path, env)
    try:
        exit_code, said = ask(["--version"])
        if exit_code or not (version := re.search(r"\d+\.\d+\S*", said)):
            return Health(agent.name, path, fix=f"{path} does not run: {one_line(said)} Try {install}.")
        logged_in = agent.logged_in(ask, env)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Health(agent.name, path, fix=f"{path} does not run: {error}. Try {install}.")
    except InvalidInput as error:
        return Health(agent.name, path, fix=str(error))
    where = "".join(f" with {name}={value}" for name, value in chosen.items())
    fix = f"{agent.program} is not logged in{where}. {agent.login_fix}"
    return Health(agent.name, path, version[0], logged_in, fix if logged_in is False else None)


def about_cost(agent: Agent, settings: Settings) -> str | None:
    """What to set for an agent that is not known to report its cost or its tokens."""
    entry = settings.agents.get(agent.name)
    if entry and entry.usd_per_run is not None:
        return None
    advice = f"a budget in dollars needs `orchestra config set agents.{agent.name}.usd_per_run AMOUNT`."
    if isinstance(agent, AcpAgent) and not agent.preset.reports_usage:
        return f"If {agent.name} reports neither cost nor tokens, {advice}"
    return None if agent.events else f"{agent.name} reports neither cost nor tokens, so {advice}"


def _greet(agent: AcpAgent, path: str, env: Mapping[str, str]) -> Health:
    with tempfile.TemporaryDirectory(prefix="orchestra-probe-") as folder, Supervisor() as supervisor:
        output, errors = bytearray(), bytearray()
        supervisor.begin(NO_LEASE)
        supervisor.run(
            agent.probe(Path(folder)),
            cwd=folder,
            env=env,
            output=output.extend,
            errors=errors.extend,
            timeout=_TIMEOUT_SECONDS,
        )
    event = Fields.parse(bytes(output))
    if event["type"].text == "acp.greeting":
        return Health(agent.name, path, one_line(event["version"].text) or None)
    how = event["how"].text or f"refused: {event['error']['message'].text or 'no answer'}"
    said = one_line(f"It {how}. {errors[-200:].decode(errors='replace')}")
    return Health(agent.name, path, fix=f"{path} does not speak ACP. {said} Fix agents.{agent.name}.acp.")


def _ask(path: str, env: Mapping[str, str], arguments: Sequence[str]) -> tuple[int, str]:
    done = subprocess.run(
        [path, *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
    )
    return done.returncode, (done.stdout or done.stderr).decode(errors="replace")
