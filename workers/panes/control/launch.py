"""Opening, restarting and closing panes: a row, a token, a launch spec and a process for each."""

import contextlib
import json
import os
import secrets
import shutil
import signal
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import psutil

from orchestra import compat, limits, locks
from orchestra.errors import InvalidInput, NotFound
from orchestra.home import Home, write_private
from orchestra.org import tokens
from orchestra.org.authority import Caller, outside_scope
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.agents.conversations import Conversation
from orchestra.workers.panes.client import Launch, PaneHost
from orchestra.workers.panes.control.pane_agents import PaneAgents, resuming
from orchestra.workers.panes.ptys import find_program
from orchestra.workers.process.daemon import SERVER
from orchestra.workers.process.environment import inherited
from orchestra.workspace import panes, renewal, tabs
from orchestra.workspace.chart import Chart
from orchestra.workspace.gates import within_gates, without_wider_gates
from orchestra.workspace.panes import DEFAULT_COLOR, LONGEST_LABEL, Pane
from orchestra.workspace.places import Places

# A worker saves its tasks' work before it exits, and a large tree takes a while.
WORKER_GRACE_MS = 60_000
_TERMINAL = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
# These describe the opener's terminal, not the new one.
_OUTER_TERMINAL = ("TMUX", "TMUX_PANE", "STY", "COLUMNS", "LINES", "TERM_PROGRAM")
# Release 0.1.0 stored these names in launch specs, and they may have been copied into workspace files.
_MOVED_MODULES = {"orchestra.workers.visible.pager": "orchestra.workers.panes.display.pager"}


@dataclass(frozen=True)
class Opener:
    """Who opens a pane. It gets their directory, environment and authority, and not the server's."""

    caller: Caller
    cwd: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class NewPane:
    """`command` alone goes through the shell; with `args` it is run directly; with neither, a shell opens."""

    command: str | None = None
    args: Sequence[str] = ()
    label: str | None = None
    subtitle: str | None = None
    color: str | None = None
    cwd: str | None = None
    shell: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, str] = field(default_factory=dict)
    # The queue that it serves, if it is a worker.
    queue: str | None = None
    font_size: int | None = None


@dataclass(frozen=True)
class Opening:
    """Panes that are stored, and whose processes are yet to start."""

    tab: tabs.Tab
    panes: list[Pane]
    launches: list[Launch]


class Launcher:
    def __init__(self, database: Database, home: Home) -> None:
        self.database = database
        self.home = home
        self.host = PaneHost(home)
        self.agents = PaneAgents(home, self.host)
        self.site = panes.site_of(home)

    def exclusively(self) -> contextlib.AbstractContextManager[None]:
        """Hold this to open or check panes: one that has a row but no process yet looks as if it crashed."""
        return locks.exclusive(self.home.run_file("launching"))

    def store(
        self,
        tx: Transaction,
        opener: Opener,
        wanted: Sequence[NewPane],
        window_id: int | None = None,
        tab_id: str | None = None,
    ) -> Opening:
        tab = Places(tx, self.site, opener.caller).for_panes(window_id, tab_id)
        return self.store_in(tx, opener, wanted, tab)

    def store_in(self, tx: Transaction, opener: Opener, wanted: Sequence[NewPane], tab: tabs.Tab) -> Opening:
        panes.check_room(tx, self.site, len(wanted))
        opening = Opening(tab, [], [])
        for position, new in enumerate(wanted, panes.next_position(tx, self.site)):
            _check_sizes(new)
            pane_id = f"pane-{secrets.token_hex(4)}"
            handed = self._handed_token(tx, new)
            # A token in `env` narrows the pane's authority to its own, and revoking it revokes the pane's.
            token = tokens.issue(
                tx, handed or opener.caller, f"pane:{pane_id}", opener.caller.authority.scopes
            )
            parent = Chart(tx, self.site).named_parent(opener.caller, new.meta.get("parent", ""))
            launch = self._make_spec(pane_id, token.secret, opener, new)
            first_word = os.path.basename(next(iter((new.command or "").split()), "shell"))
            pane = Pane(
                id=pane_id,
                site=self.site,
                tab_id=tab.id,
                position=position,
                label=(label := (new.label or first_word)[:LONGEST_LABEL]),
                first_label=label,
                subtitle=new.subtitle,
                color=new.color or DEFAULT_COLOR,
                command=new.command,
                args=list(new.args) or None,
                cwd=launch.cwd,
                shell=new.shell,
                meta=new.meta,
                parent=parent or opener.caller.subject,
                token_id=token.id,
                handed_token=handed.subject if handed else None,
                queue=new.queue,
                on_duty=int(new.queue is not None),
                restarts=0,
                created_at=tx.now(),
                font_size=new.font_size,
            )
            panes.add(tx, pane)
            # A caller whose scope includes a queue may start its workers anywhere.
            if not (new.queue or opener.caller.authority.reaches_pane(Chart(tx, self.site).place(pane))):
                raise outside_scope("The place where the pane would open")
            opening.panes.append(pane)
            opening.launches.append(launch)
        return opening

    def _handed_token(self, tx: Transaction, new: NewPane) -> Caller | None:
        secret = compat.read(new.env, "ORCHESTRA_TOKEN")
        holder = secret and tokens.authenticate(tx, self.home.root_token(), secret)
        return holder if holder and holder.token_id else None

    def start(self, *openings: Opening) -> None:
        """All of them, or none."""
        launches = [launch for opening in openings for launch in opening.launches]
        try:
            for launch in launches:
                self._save_spec(launch)
            self.host.spawn(launches)
        except BaseException:
            self.close([pane for opening in openings for pane in opening.panes])
            raise
        # The server maintains panes, so start it even if they were opened without it.
        SERVER.connect(self.home).close()

    def relaunch(self, pane: Pane, conversation: Conversation | None = None) -> None:
        """Start a pane that has exited from its launch spec. Every kind of restart ends here."""
        launch = self._load_spec(pane)
        self.host.spawn([resuming(launch, pane, conversation) if conversation else launch])

    def restart(self, pane: Pane, opener: Opener, conversation: Conversation | None = None) -> None:
        """End a pane's processes and start it again, with no more authority than the opener has."""
        with self.exclusively():
            # Check first, so that a restart which cannot succeed leaves the pane running.
            self.database.read(renewal.holder, pane)
            launch = self._load_spec(pane)
            find_program(launch)
            self.end([pane])
            token = self.database.write(renewal.renew, pane, opener.caller)
            env = launch.env if opener.caller.is_person else within_gates(launch.env, opener.env)
            self._save_spec(replace(launch, env={**env, **compat.with_old_names({"ORCHESTRA_TOKEN": token})}))
            self.revive(pane, conversation)
        SERVER.connect(self.home).close()

    def revive(self, pane: Pane, conversation: Conversation | None) -> None:
        """Relaunch a pane that was ended on purpose. Its worker is on duty again, with no crashes."""
        self.database.write(panes.change, pane, on_duty=int(pane.queue is not None), restarts=0)
        self.relaunch(pane, conversation)

    def end(self, ending: Sequence[Pane]) -> None:
        """End their processes, and leave the panes open."""
        with ThreadPoolExecutor(64) as pool:
            list(pool.map(self._end, ending))

    def close(self, closing: Sequence[Pane]) -> None:
        """End their processes. Their output stays readable."""
        for pane in closing:
            self.database.write(panes.change, pane, on_duty=0)
        self.end(closing)
        for pane in closing:
            self.database.write(panes.close, pane)
            self.forget_launch(pane.id)

    def forget_launch(self, pane_id: str) -> None:
        self._spec_file(pane_id).unlink(missing_ok=True)
        self.agents.forget(pane_id)

    def _end(self, pane: Pane) -> None:
        if pane.queue and (process := self.host.processes([pane.id])[pane.id]).status == "running":
            # Signal only the worker first, so that the git commands which save its work can finish.
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(process.pid).send_signal(signal.SIGTERM)
            self.host.wait(pane.id, timeout_ms=WORKER_GRACE_MS)
        self.host.end(pane.id)

    def _spec_file(self, pane_id: str) -> Path:
        """The environment holds secrets, so it is a private file and never a row."""
        return self.home.folder("recipes") / f"{pane_id}.json"

    def _save_spec(self, launch: Launch) -> None:
        write_private(self._spec_file(launch.pane_id), json.dumps(asdict(launch)))

    def _load_spec(self, pane: Pane) -> Launch:
        try:
            launch = Launch(**json.loads(self._spec_file(pane.id).read_text()))
        except FileNotFoundError:
            raise NotFound(f"The launch spec of {pane.id} is gone. Open a new pane.") from None
        return replace(launch, argv=_with_moved_modules(launch.argv))

    def _make_spec(self, pane_id: str, token: str, opener: Opener, new: NewPane) -> Launch:
        outer = {name: value for name, value in opener.env.items() if name not in _OUTER_TERMINAL}
        identity = compat.with_old_names({"ORCHESTRA_PANE_ID": pane_id, "ORCHESTRA_TOKEN": token})
        cwd = (opener.cwd / os.path.expanduser(new.cwd or "")).resolve()
        asked = new.env if opener.caller.is_person else without_wider_gates(new.env, opener.env)
        env = inherited({**outer, **_TERMINAL, **asked}, self.home) | identity | {"PWD": str(cwd)}
        shell = new.shell or env.get("SHELL") or shutil.which("bash") or "/bin/sh"
        if new.args and not new.command:
            raise InvalidInput("`args` are the arguments of `command`. Give the command too.")
        through_shell = [shell, "-c", new.command] if new.command else [shell]
        argv = [new.command or shell, *new.args] if new.args else through_shell
        launch = Launch(pane_id, _with_moved_modules(argv), str(cwd), env)
        find_program(launch)
        return launch


def _with_moved_modules(argv: Sequence[str]) -> list[str]:
    return [_MOVED_MODULES.get(word, word) for word in argv]


def _check_sizes(new: NewPane) -> None:
    for word in (new.command or "", *new.args):
        limits.check_text("A pane's command", word, limits.COMMAND_BYTES)
    for name, value in new.env.items():
        limits.check_text(f"The variable {name[:100]!r}", f"{name}={value}", limits.COMMAND_BYTES)
    limits.encode("A pane's command with its env", json.dumps([new.args, dict(new.env)]), limits.LAUNCH_BYTES)
    for name in ("subtitle", "color", "cwd", "shell"):
        limits.check_text(f"A pane's {name}", getattr(new, name) or "", limits.TITLE_BYTES)
