"""A bash on a terminal, into which a test pastes a page."""

import os
import re
import select
import shlex
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from orchestra import config
from orchestra.home import Home
from orchestra.testing import agent
from orchestra.workers.process.daemon import python_module

import warm
from .examples import filled_in
from support import wait_until

_KEPT = ("HOME", "PATH", "SHELL", "GIT_CONFIG_NOSYSTEM", "ORCHESTRA_HOME", "ORCHESTRA_SCREEN")
_PROMPT = re.compile(r"<exit (\d+)>$")
_HOST = re.compile(r"(?:://(?:[^\s/]*@)?|\w@)([\w.-]+)")
# What each stand-in does once it has recorded its arguments.
_STAND_INS = {
    "browser": "",
    "claude": f'[ "$1" = mcp ] || exec {shlex.join(agent.COMMAND)} "$@"',
    "curl": "",
    "make": "",
    "npm": '[ "$1" = test ] || { echo "ready on port 3000"; exec cat; }',
    "pytest": "",
    "ssh": "",
}


def pastes(page):
    """Marks the test of a page. It fails unless its `shell` was given every block of that page."""
    return pytest.mark.parametrize("shell", [page], indirect=True)


class Shell:
    def __init__(self, blocks, programs):
        self.blocks = blocks
        self.values = {"home": Path.home(), "programs": programs}
        self._bin, self._calls = Path.home() / ".local/bin", Path.home() / "calls"
        self._calls.touch()
        for name, rest in _STAND_INS.items():
            record = f"IFS='\x1f'; printf '%s\\n' \"{name}$IFS$*\" >> {shlex.quote(str(self._calls))}"
            self._install(name, f"{record}\n{rest}")
        self._terminal, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (50, 200))
        modes = termios.tcgetattr(theirs)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        env = {name: os.environ[name] for name in _KEPT}
        env |= {"PS1": "<exit $?>", "TERM": "dumb", "NO_COLOR": "1", "LC_CTYPE": "C.UTF-8"}
        env |= {"BROWSER": "browser", "GIT_ALLOW_PROTOCOL": "file", "GIT_PAGER": "cat"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        argv = ["bash", "--norc", "--noediting", "-i"]
        self._bash = subprocess.Popen(argv, env=env, start_new_session=True, **streams)
        os.close(theirs)
        self._shown = b""
        self.finish()

    def close(self):
        os.close(self._terminal)
        self._bash.wait()

    def paste(self, through=""):
        """Run the rest of the next block, or of it up to the command with these words. Gives the output."""
        last = self._index_of(through) if through else len(self.blocks[0]) - 1
        return "".join(self.run(self._take()) for _ in range(last + 1))

    def start(self, words, takes_signals=True):
        """Begin the next command, which has these words and stays. A fork would be out of signals' reach."""
        assert self._index_of(words) == 0, f"{self.blocks[0][0]!r} comes first"
        self._enter(self._take(), python_module if takes_signals else warm.python_module)

    def run(self, command):
        self._enter(command, warm.python_module)
        return self.finish()

    def cd(self, folder):
        self.run(f"cd {shlex.quote(str(folder))}")

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def terminate(self):
        """As systemd does: only the main process is signalled."""
        os.kill(os.tcgetpgrp(self._terminal), signal.SIGTERM)

    def until(self, condition):
        """Wait for an effect of the command that stays."""

        def holds():
            assert not _PROMPT.search(self.output), "the command has ended"
            return condition()

        return wait_until(holds)

    def finish(self, status=0):
        prompt = wait_until(lambda: _PROMPT.search(self.output))
        assert int(prompt[1]) == status and "Traceback" not in prompt.string, prompt.string
        return prompt.string[: prompt.start()]

    @property
    def output(self):
        """Of the newest command. It is printed too, for the report of a failure."""
        while select.select([self._terminal], [], [], 0)[0]:
            self._shown += (more := os.read(self._terminal, 65536))
            assert more, "the shell has ended"
            print(more.decode(errors="replace"), end="")
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def calls(self, program):
        """The arguments of each call of a stand-in."""
        calls = (line.split("\x1f") for line in self._calls.read_text().split("\n"))
        return [arguments for name, *arguments in calls if name == program]

    def _index_of(self, words):
        found = [number for number, command in enumerate(self.blocks[0]) if words in command]
        assert found, f"the page's next block has no {words!r}: {self.blocks[0]}"
        return found[0]

    def _take(self):
        command = self.blocks[0].pop(0)
        if not self.blocks[0]:
            del self.blocks[0]
        return filled_in(command, self.values)

    def _enter(self, command, launcher):
        self._require_local(command)
        self._install("orchestra", f'exec {shlex.join(launcher("orchestra"))} "$@"')
        print(f"\n$ {command}")
        self._shown = b""
        self.press(f"{command}\n")

    def _require_local(self, command):
        """An edited page must reach neither another host nor the machine's own programs."""
        apis = [repo.api_url for repo in config.load(Home()).github.repos.values()]
        hosts = set(_HOST.findall(" ".join([command, *apis])))
        assert hosts <= {"127.0.0.1"}, f"{command!r} could reach {hosts}. Add to PLACEHOLDERS."
        paths = set(re.findall(r"\bPATH=(\S+)", command))
        assert paths <= {os.environ["PATH"], '"$PATH"'}, f"{command!r} sets PATH. Add to PLACEHOLDERS."

    def _install(self, name, script):
        self._bin.mkdir(parents=True, exist_ok=True)
        (draft := self._bin / ".draft").write_text(f"#!/bin/sh\n{script}\n")
        draft.chmod(0o755)
        draft.replace(self._bin / name)
