"""The person's own tmux."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra.errors import OrchestraError
from orchestra.workers.panes.display.desktop_env import DesktopEnv

_TIMEOUT = 20
_MIN_COLUMNS, _MIN_ROWS = 40, 10
_IS_VIEW = "@orchestra_view"


class CannotShow(OrchestraError):
    code = "cannot-show"


@dataclass(frozen=True)
class Tmux:
    program: str
    socket: str
    env: DesktopEnv

    @classmethod
    def find(cls, env: DesktopEnv) -> "Tmux | None":
        """None also if its server has ended since."""
        socket, program = env.get("TMUX", "").rsplit(",", 2)[0], shutil.which("tmux", path=env.get("PATH"))
        found = cls(program, socket, env) if socket and program else None
        return found if found and found._try("list-sessions").returncode == 0 else None

    def split(self, command: Sequence[str]) -> None:
        """The first view goes beside the person's pane, later ones share its column, and where that
        leaves no room to read, a view gets a new window."""
        own = self.env.get("TMUX_PANE")
        is_there = own in self._run("list-panes", "-a", "-F", "#{pane_id}").split()
        target = ["-t", own] if own and is_there else []
        if place := self._room(target):
            made = self._try("split-window", "-d", "-P", "-F", "#{pane_id}", *place, "--", *command)
            if made.returncode == 0:
                # It fails only if the view has ended already, which the caller finds out.
                self._try("set-option", "-p", "-t", made.stdout.strip(), _IS_VIEW, "1")
                return
        session = self._run("display-message", "-p", *target, "#{session_id}")
        self._run("new-window", "-d", "-t", f"{session}:", "--", *command)

    def _room(self, target: Sequence[str]) -> list[str] | None:
        """The arguments that tell split-window which pane to split, and how."""
        listed = self._run("list-panes", *target, "-F", f"#{{?{_IS_VIEW},#{{pane_height}} #{{pane_id}},}}")
        views = [(int(rows), name) for rows, name in map(str.split, filter(None, listed.splitlines()))]
        if views:
            rows, tallest = max(views)
            return ["-v", "-t", tallest] if rows >= 2 * _MIN_ROWS else None
        columns = int(self._run("display-message", "-p", *target, "#{pane_width}"))
        return ["-h", *target] if columns >= 2 * _MIN_COLUMNS else None

    def pane_of(self, pid: int) -> str | None:
        lines = self._run("list-panes", "-a", "-F", "#{pane_pid} #{pane_id}").splitlines()
        return dict(line.split() for line in lines).get(str(pid))

    def focus(self, tmux_pane: str) -> None:
        self._run("select-window", "-t", tmux_pane, ";", "select-pane", "-t", tmux_pane)

    def _run(self, *arguments: str) -> str:
        done = self._try(*arguments)
        if done.returncode:
            raise CannotShow(f"tmux {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()

    def _try(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self.program, "-S", self.socket, *arguments],
                env=self.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise CannotShow(f"The tmux server at {self.socket} does not answer.") from None
        except OSError as error:
            raise CannotShow(f"Cannot start {self.program}: {error.strerror}.") from None
