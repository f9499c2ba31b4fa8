"""One running pane in the host. Its output goes to its files, its terminal and its viewers."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

import psutil

from orchestra.workers.panes.folder import LastRun, PaneFolder
from orchestra.workers.panes.frames import Canvas, Frame
from orchestra.workers.panes.output import OutputWriter
from orchestra.workers.panes.ptys import Pty, check_size
from orchestra.workers.panes.records import Change, Launch, PaneExited, PaneProcess, ScreenRead
from orchestra.workers.panes.replay import describe
from orchestra.workers.panes.terminal.prompts import Activity, activity
from orchestra.workers.panes.terminal.terminal import Terminal, without_queries
from orchestra.workers.process import trees

# How much a pane may print before the others get their turn.
_TURN_BYTES = 64 * 1024
# The limit of the read after an exit. It exceeds a pty's buffer, but a surviving child may print for ever.
_LAST_BYTES = 1024 * 1024
_REPAINT_SECONDS = 0.05
MAX_VIEWER_BACKLOG = 256 * 1024

log = logging.getLogger(__name__)


class Pane:
    def __init__(
        self, launch: Launch, pty: Pty, folder: PaneFolder, announce: Callable[[Change], None]
    ) -> None:
        self.id = launch.pane_id
        self.pty = pty
        self.exited = asyncio.Event()
        self._folder = folder
        self._announce = announce
        self._terminal = Terminal(launch.cols, launch.rows)
        self._viewers: set[Viewer] = set()
        self._watchers: set[asyncio.Event] = set()
        self._last_output = self._last_input = time.monotonic()
        self._announced_activity = self._activity()
        self._screen_reads: dict[bool, ScreenRead] = {}
        self._canvas = Canvas()
        self._pauses = 0
        self._is_listening = False
        self._catching_up: asyncio.Task[None] | None = None
        self._is_losing_output = False

        earlier = folder.find_run()
        # The program, and whatever the pane's earlier programs left running.
        self.roots = [psutil.Process(pty.pid), *trees.recall(earlier.processes if earlier else [])]
        self._run = LastRun(
            pty.pid, folder.output.end(), launch.cols, launch.rows, trees.identify(self.roots)
        )
        folder.save(self._run)
        self._writer = OutputWriter(folder.output)

    def start(self) -> None:
        self._listen()
        self._announce(Change(self.id, "activity"))

    def close(self) -> None:
        self._writer.close()
        self.pty.close()

    def process(self) -> PaneProcess:
        if self.exited.is_set():
            return self._folder.exited_process()
        return PaneProcess(
            self.id,
            self.pty.pid,
            "running",
            activity=self._activity(),
            cursor=self._writer.cursor,
            cols=self._run.cols,
            rows=self._run.rows,
            title=self._terminal.title,
            quiet_ms=int(1000 * (time.monotonic() - max(self._last_output, self._last_input))),
        )

    async def current_terminal(self) -> Terminal:
        """The terminal with all output on its screen. That holds until the caller's next `await`."""
        await self._catch_up()
        if self.exited.is_set():
            raise PaneExited.of(self.id)
        return self._terminal

    async def read_screen(self, colour: bool) -> ScreenRead:
        terminal = await self.current_terminal()
        if colour not in self._screen_reads:
            self._screen_reads[colour] = describe(terminal, self._writer.cursor, colour)
        screen = self._screen_reads[colour]
        if screen.caret.column and self.pty.hides_typing():
            return replace(screen, awaiting_input=True, password=True)
        return replace(screen, awaiting_input=True) if terminal.marked == "awaiting-input" else screen

    async def read_frame(self, seen: int) -> Frame | None:
        return self._canvas.since(seen, (await self.current_terminal()).screen)

    def type(self, data: bytes) -> None:
        self.pty.type(data)
        self._last_input = time.monotonic()

    async def resize(self, cols: int, rows: int) -> None:
        check_size(cols, rows)
        terminal = await self.current_terminal()
        terminal.screen.resize(cols, rows)
        self.pty.resize(cols, rows)
        self._run.cols, self._run.rows = cols, rows
        self._forget_screen()
        for viewer in self._viewers:
            viewer.request_repaint()
        self._announce(Change(self.id, "output"))
        self._folder.save(self._run)

    async def watch(self, cursor: int, seconds: float) -> None:
        """Wait for output past the cursor, or for the exit."""
        if self._writer.cursor > cursor:
            return
        wakeup = asyncio.Event()
        self._watchers.add(wakeup)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wakeup.wait(), seconds)
        self._watchers.discard(wakeup)

    async def view(self) -> AsyncGenerator[bytes, None]:
        viewer = Viewer()
        self._viewers.add(viewer)
        try:
            while True:
                if viewer.needs_repaint:
                    await self._catch_up()
                    viewer.needs_repaint = False
                    yield self._terminal.screen.repaint()
                    await asyncio.sleep(_REPAINT_SECONDS)
                elif viewer.unsent:
                    output, viewer.unsent = bytes(viewer.unsent), bytearray()
                    yield without_queries(output)
                elif self.exited.is_set():
                    return
                else:
                    viewer.wakeup.clear()
                    await viewer.wakeup.wait()
        finally:
            self._viewers.remove(viewer)

    def tick(self) -> None:
        """Periodic work, which no output or call triggers."""
        self._announce_activity()
        # A quiet pane's backlog would otherwise take up memory until somebody looks.
        if self._terminal.backlog:
            self._catch_up_soon()
        # A program that closed its terminal may have opened it again.
        self._listen()

    def reap(self) -> bool:
        """True, once, when the program has ended. `finish` must follow."""
        if self._run.exit_code is not None:
            return False
        pid, status = os.waitpid(self.pty.pid, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            self._run.exit_code = code if code >= 0 else 128 - code
            # Only now is it certain that a session with this id is the pane's.
            self.roots = [*self.roots[1:], *trees.session_members(pid)]
        return bool(pid)

    async def finish(self) -> None:
        """Put all that readers will want in the folder, and only then count as exited."""
        self._pause()
        try:
            self._receive(self.pty.read(_LAST_BYTES) or b"")
            await self._catch_up()
            self._run.processes = trees.identify(self.roots)
            self._run.title = self._terminal.title
            self._run.last_screen = self._terminal.screen.repaint().decode()
            self._folder.save(self._run)
        except OSError as error:
            log.error("The end of pane %s could not be recorded: %s", self.id, error)
        finally:
            self.close()
            self.exited.set()
            for wakeup in [*self._watchers, *(viewer.wakeup for viewer in self._viewers)]:
                wakeup.set()
            self._announce(Change(self.id, "exit"))

    def _on_readable(self) -> None:
        data = self.pty.read(_TURN_BYTES)
        if data is None:
            self._stop_listening()
            self.pty.discard_input()
            return
        self._receive(data)
        if self._terminal.is_due() and self._advance():
            self._catch_up_soon()

    def _receive(self, data: bytes) -> None:
        if not data:
            return
        self._record(data)
        whole = self._terminal.receive(data)
        self._last_output = time.monotonic()
        self._forget_screen()
        for viewer in self._viewers:
            viewer.show(whole)
        for wakeup in self._watchers:
            wakeup.set()
        self._announce(Change(self.id, "output"))
        self._announce_activity()

    def _forget_screen(self) -> None:
        self._screen_reads.clear()
        self._canvas.is_stale = True

    def _record(self, data: bytes) -> None:
        """On a full disk this output is not saved, but the program and its screen carry on."""
        try:
            self._writer.append(data)
        except OSError as error:
            if not self._is_losing_output:
                log.error("The output of pane %s is not being kept: %s", self.id, error)
            self._is_losing_output = True
        else:
            self._is_losing_output = False

    def _catch_up_soon(self) -> None:
        if self._catching_up is None or self._catching_up.done():
            self._catching_up = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        """Draw the backlog in slices, so that other panes are served. The pty is not read meanwhile."""
        if not self._advance():
            return
        self._pause()
        try:
            while self._advance():
                await asyncio.sleep(0)
        finally:
            self._pauses -= 1
            self._listen()

    def _advance(self) -> bool:
        if self._terminal.backlog:
            self.pty.answer(self._terminal.advance())
        return bool(self._terminal.backlog)

    def _pause(self) -> None:
        self._pauses += 1
        self._stop_listening()

    def _listen(self) -> None:
        if not self._pauses and not self._is_listening:
            asyncio.get_running_loop().add_reader(self.pty.descriptor, self._on_readable)
            self._is_listening = True

    def _stop_listening(self) -> None:
        asyncio.get_running_loop().remove_reader(self.pty.descriptor)
        self._is_listening = False

    def _activity(self) -> Activity:
        return activity(self._terminal.marked, time.monotonic() - self._last_output)

    def _announce_activity(self) -> None:
        if (now := self._activity()) != self._announced_activity:
            self._announced_activity = now
            self._announce(Change(self.id, "activity"))


class Viewer:
    """A client attached to a pane. One that falls too far behind gets a repaint instead of its backlog."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self.needs_repaint = True
        self.wakeup = asyncio.Event()

    def show(self, output: bytes) -> None:
        if self.needs_repaint or len(self.unsent) + len(output) > MAX_VIEWER_BACKLOG:
            self.request_repaint()
        else:
            self.unsent += output
            self.wakeup.set()

    def request_repaint(self) -> None:
        self.unsent.clear()
        self.needs_repaint = True
        self.wakeup.set()
