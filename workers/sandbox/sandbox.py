"""One attempt's sandbox: what its processes see, and the command line that puts one inside."""

import logging
import os
import shlex
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestra import compat, config, errors
from orchestra.errors import InvalidInput
from orchestra.home import SANDBOX_HOME, Home
from orchestra.workers.git import Checkout
from orchestra.workers.git.untrusted_files import delete
from orchestra.workers.process import bwrap
from orchestra.workers.process.daemon import python_module
from orchestra.workers.process.environment import REDIRECTED
from orchestra.workers.sandbox.proxy import ServerProxy
from orchestra.workers.sandbox.usage import Usage

if TYPE_CHECKING:
    from orchestra.workers.sandbox.login import Login

log = logging.getLogger("orchestra.worker")

_POLL_SECONDS = 0.2
_PASSED = (
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "TERM",
    "NO_COLOR",
    "USER",
    "LOGNAME",
    "PYTHONPATH",
)
_INPUT_FILES = ("payload", "inputs.json", "feedback")
# Short, since programs make sockets there.
_TMPDIR = "/run/tmp"
_AGENT_BIN = "/run/agent"


class Launch(NamedTuple):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]


class Sandbox:
    """Its processes share a scratch home and TMPDIR. Each command has its own /tmp and its own pids."""

    def __init__(self, home: Home, folder: Path, *, network: bool) -> None:
        bwrap.require()
        self._home, self._folder, self._network = home, folder, network
        self._grants = config.load(home).sandbox
        self._proxy: ServerProxy | None = None
        self._logins: list[Login] = []
        self._usage = Usage(folder, self._grants)
        self.scratch_home = folder / "home"
        self._tmp, self._api, self._options = (
            folder / "tmp",
            folder / "api",
            folder / "sandbox.options",
        )
        for made in (self.scratch_home, self.scratch_home / ".cache", self._tmp, self._api / "bin"):
            made.mkdir(mode=0o700, parents=True)
        command = self._api / "bin/orchestra"
        command.write_text(f'#!/bin/sh\nexec {shlex.join(python_module("orchestra"))} "$@"\n')
        command.chmod(0o700)
        self._closing = threading.Event()
        self._watching = threading.Thread(target=self._watch, daemon=True)
        self._watching.start()

    @property
    def excess(self) -> str | None:
        """Why its processes were ended, if that was for a limit."""
        return self._usage.excess

    def open_proxy(self, token: str) -> None:
        """Let its processes call the server, with this token."""
        self._proxy = ServerProxy(self._home, self._api, token)

    def close(self) -> None:
        if self._proxy:
            self._proxy.close()
        self._closing.set()
        self._watching.join()
        # They hold secrets, and the folder may be kept.
        for path in (self._options, *(login.folder for login in self._logins)):
            delete(path)

    def environment(self, worker: Mapping[str, str], task: Mapping[str, str]) -> dict[str, str]:
        """The task's own variables, over the few of its worker's that come inside."""
        names = (name for name in (*_PASSED, *self._grants.env) if not name.startswith("ORCHESTRA_"))
        ours = {
            "ORCHESTRA_HOME": str(SANDBOX_HOME),
            "ORCHESTRA_RESULT_FILE": f"{self.scratch_home}/result",
            # Not the slot's, which later tasks read without a sandbox.
            "ORCHESTRA_CACHE_DIR": f"{self.scratch_home}/.cache",
        }
        return {
            **{name: worker[name] for name in names if name in worker},
            "PATH": f"{worker.get('PATH', '')}:{bwrap.SYSTEM_PATH}:{SANDBOX_HOME}/bin".lstrip(":"),
            "SHELL": "/bin/sh",
            "HOME": str(self.scratch_home),
            "TMPDIR": _TMPDIR,
            **{name: value for name, value in task.items() if name != "ORCHESTRA_RUNNER"},
            **compat.with_old_names(ours),
        }

    def enter(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        tree: Checkout | None,
        *,
        tty: bool = False,
        login: "Login | None" = None,
    ) -> Launch:
        """What to start, so that a command runs inside. Only a reviewer has no checkout."""
        is_safe = tree.is_sandboxed if tree else cwd.is_relative_to(self.scratch_home)
        assert is_safe, "Any other checkout holds the user's git settings and keys."
        readable = [*_interpreter(), *self._granted(), *(login.installations if login else ())]
        for path in (*map(Path, bwrap.SYSTEM), *readable):
            self._refuse_if_private(path)
        writable = [self.scratch_home, *([login.folder] if login else [])]
        if tree:
            inputs = (self._folder / name for name in _INPUT_FILES)
            readable += [*tree.borrowed, tree.path.parent / REDIRECTED, *inputs]
            writable = [tree.path, tree.git_dir, *writable]
        options = bwrap.options(readable=readable, writable=writable, network=self._network)
        options += [
            "--bind",
            str(self._tmp),
            _TMPDIR,
            "--ro-bind",
            str(self._api),
            str(SANDBOX_HOME),
        ]
        if login:
            self._logins.append(login)
            env = {**login.variables, **env, "PATH": f"{_AGENT_BIN}:{env['PATH']}"}
            for name, path in login.programs.items():
                options += ["--symlink", str(path), f"{_AGENT_BIN}/{name}"]
        # A terminal is the attempt's own, and the supervisor has begun a session on it.
        options += ["--remount-ro", "/", "--chdir", str(cwd), *([] if tty else ["--new-session"])]
        for name, value in env.items():
            options += ["--setenv", name, value]
        if any("\0" in word for word in options):
            raise InvalidInput("A variable or a path for the sandbox holds a NUL character. Remove it.")
        # They go in a file. As arguments, every user could read the secrets among them, and as bubblewrap's
        # own environment, a task's LD_PRELOAD would run outside.
        self._options.touch(0o600)
        self._options.write_bytes(os.fsencode("".join(f"{word}\0" for word in options)))
        report = shlex.quote(str(self._usage.new_report()))
        line = (
            # If the machine runs out of memory first, the kernel ends these before the user's own programs.
            "echo 1000 2>/dev/null >/proc/self/oom_score_adj; "
            f'exec {shlex.quote(bwrap.program())} --args 9 --info-fd 8 -- "$@" 9<"$0" 8>{report}'
        )
        argv = [*self._usage.launcher(), *argv]
        return Launch(["/bin/sh", "-c", line, str(self._options), *argv], Path("/"), {})

    def _watch(self) -> None:
        """A refreshed login cannot wait for the end: others need it, and this process may be killed."""
        failure, is_last = None, False
        while not is_last:
            is_last = self._closing.wait(_POLL_SECONDS)
            self._usage.end_if_over()
            try:
                for login in self._logins:
                    if login.tokens:
                        login.tokens.exchange()
                failure = None
            except OSError as error:
                failure = error
        if failure:
            log.warning("A refreshed login was not passed on, so you may have to log in again: %s", failure)

    def _granted(self) -> list[Path]:
        paths = [Path(os.path.expanduser(name)) for name in self._grants.read]
        if relative := [path for path in paths if not path.is_absolute()]:
            raise InvalidInput(f"sandbox.read holds {relative[0]}. Give a path that starts with / or ~.")
        return paths

    def _refuse_if_private(self, path: Path) -> None:
        home, shown = self._home, path.resolve()
        private = [Path.home(), Path.home() / ".ssh", home.path, home.settings_file]
        private += [] if "://" in home.database else [Path(home.database)]
        found = next((one for one in private if one.resolve().is_relative_to(shown)), None)
        if found or shown.is_relative_to(home.path):
            raise InvalidInput(
                f"The sandbox cannot show {path}, since that would expose {found or home.path}. "
                "Name narrower folders in sandbox.read, or move one of the two."
            )


def _interpreter() -> list[Path]:
    """What `orchestra` needs in order to run. In a checkout, the package's layers are symlinks."""
    package = Path(errors.__file__).parent
    layers = [child.resolve() for child in package.iterdir() if child.is_symlink()]
    return [Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve(), package, *layers]
