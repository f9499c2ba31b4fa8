"""Whether an agent is ready for work. Finding out sends no prompt, and costs nothing."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestra.errors import InvalidInput
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.stream import one_line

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


def _ask(path: str, env: Mapping[str, str], arguments: Sequence[str]) -> tuple[int, str]:
    done = subprocess.run(
        [path, *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
    )
    return done.returncode, (done.stdout or done.stderr).decode(errors="replace")
