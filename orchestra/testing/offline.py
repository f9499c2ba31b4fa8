"""A home in which every agent is the stand-in, so that nothing run in it can spend money."""

import os
from pathlib import Path

import tomlkit

from orchestra import files
from orchestra.home import Home, write_private
from orchestra.testing import agent
from orchestra.workers.agents.registry import KNOWN, PROGRAMS
from orchestra.workers.process.environment import inherited

_PROVIDERS = ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_API_KEY", "GOOGLE_GENAI_")
_LOGIN_FOLDERS = [known.account_variable for known in KNOWN.values() if known.account_variable]
_REFUSAL = """#!/bin/sh
echo "${0##*/} is not run in tests. Use an agent step, which the stand-in plays." >&2
exit 127
"""


class StandIn:
    """The settings replace each agent's command. PATH and the logins are replaced too, for commands."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.home = Home(folder / "home", folder / "home" / "orchestra.db")
        self._script: Path | None = None
        self._names: set[str] = set()
        self.play(*PROGRAMS)

    def script(self, directives: str) -> None:
        """What agents do from now on, unless their prompt has an `[[agent: ...]]` block."""
        self._script = self._folder / "script"
        self._script.write_text(directives, encoding="utf-8")
        self.play()

    def play(self, *names: str) -> None:
        """Stand in for agents of your own too. Without this they do not exist here."""
        self._names.update(names, ["stand-in"])
        entry = {
            "command": [*agent.TEMPLATE, *([f"--script={self._script}"] if self._script else [])],
            "stream": "claude",
            "account_variable": "CLAUDE_CONFIG_DIR",
        }
        self.home.folder()
        file = self.home.settings_file
        settings = files.parse(files.read_text(file), str(file)) if file.exists() else {}
        settings.setdefault("agent", "stand-in")
        for name in sorted(self._names):
            settings.setdefault("agents", {}).setdefault(name, {}).update(entry)
        write_private(file, tomlkit.dumps(settings))
        programs = agent.install(self._folder / "bin", self._script).parent
        for name in {*PROGRAMS.values()} - {"claude"}:
            (programs / name).write_text(_REFUSAL, encoding="utf-8")
            (programs / name).chmod(0o755)

    def environment(self) -> dict[str, str | None]:
        """The changes to this process's environment that lead here. None removes a variable."""
        return {
            **dict.fromkeys(os.environ.keys() - inherited(os.environ, self.home).keys()),
            **{name: None for name in os.environ if name.startswith(_PROVIDERS)},
            **{name: str(self.home.folder("logins", name.lower())) for name in _LOGIN_FOLDERS},
            **self.home.environment(),
            "PATH": os.pathsep.join([str(self._folder / "bin"), os.environ.get("PATH", os.defpath)]),
        }
