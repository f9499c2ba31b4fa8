"""All the panes that the host is running, and the calls that clients make on them."""

import asyncio
import base64
import contextlib
import os
from collections import Counter
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from orchestra.errors import Conflict, DaemonError, InvalidInput
from orchestra.home import Home
from orchestra.workers.panes import records
from orchestra.workers.panes.folder import PaneFolder
from orchestra.workers.panes.frames import Frame
from orchestra.workers.panes.pane import Pane
from orchestra.workers.panes.ptys import Pty, find_program
from orchestra.workers.panes.records import Change, Launch, PaneExited, PaneProcess, ScreenRead
from orchestra.workers.panes.terminal.keys import encode_keys, encode_paste
from orchestra.workers.panes.terminal.screen import chosen_engine
from orchestra.workers.process.trees import end_pane_processes

_NOTICE_SECONDS = 0.05


class Subscriber:
    """A client that is told which panes have changed. Repeats are merged, so its queue is bounded."""

    def __init__(self) -> None:
        self._unsent: dict[Change, None] = {}
        self.wakeup = asyncio.Event()

    def tell(self, change: Change) -> None:
        self._unsent[change] = None
        self.wakeup.set()

    def take(self) -> list[Change]:
        changes = list(self._unsent)
        self._unsent.clear()
        self.wakeup.clear()
        return changes


class PaneService:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._panes: dict[str, Pane] = {}
        self._subscribers: set[Subscriber] = set()
        self._finishing: set[asyncio.Task[None]] = set()
        # What exited panes left running. It goes on, as under nohup, until its pane or the host is ended.
        self._left_behind: list[psutil.Process] = []
        self._spawning = asyncio.Lock()
        self._is_closing = False
        # Ending mostly waits, and no pane's grace period should queue behind another's.
        self._enders = ThreadPoolExecutor(max_workers=256)

    async def spawn(self, launches: list[dict[str, Any]]) -> list[PaneProcess]:
        wanted = [Launch(**fields) for fields in launches]
        chosen_engine()  # A wrong setting is refused before any program starts.
        async with self._spawning:
            self._check(wanted)
            panes = await self._open(wanted)
            for pane in panes:
                self._panes[pane.id] = pane
                pane.start()
        self.reap()
        return [pane.process() for pane in panes]

    async def processes(self, pane_ids: list[str]) -> dict[str, PaneProcess]:
        return {pane_id: self._panes[pane_id].process() for pane_id in pane_ids if pane_id in self._panes}

    async def read_screen(self, pane_id: str, colour: bool) -> ScreenRead:
        return await self._running(pane_id).read_screen(colour)

    async def read_frames(self, seen: dict[str, int]) -> dict[str, Frame | None]:
        """An entry for each of them that is running."""
        frames = {}
        for pane_id, stamp in seen.items():
            with contextlib.suppress(PaneExited):
                frames[pane_id] = await self._running(pane_id).read_frame(stamp)
        return frames

    async def watch(self, pane_id: str, cursor: int, seconds: float) -> PaneProcess:
        pane = self._running(pane_id)
        await pane.watch(cursor, seconds)
        return pane.process()

    async def write(self, pane_id: str, data: str) -> None:
        self._running(pane_id).type(base64.b64decode(data))

    async def paste(self, pane_id: str, text: str) -> None:
        pane = self._running(pane_id)
        pane.type(encode_paste(text, (await pane.current_terminal()).screen.modes()))

    async def send_keys(self, pane_id: str, names: list[str]) -> None:
        pane = self._running(pane_id)
        pane.type(encode_keys(names, (await pane.current_terminal()).screen.modes()))

    async def resize(self, pane_id: str, cols: int, rows: int) -> None:
        await self._running(pane_id).resize(cols, rows)

    async def end(self, pane_id: str, grace: float) -> None:
        pane = self._running(pane_id)
        await self._end_trees(pane.roots, grace)
        await pane.exited.wait()

    async def attach(self, pane_id: str) -> AsyncGenerator[bytes, None]:
        pane = self._running(pane_id)
        yield records.encode_result(None)
        async with contextlib.aclosing(pane.view()) as view:
            async for output in view:
                yield output

    async def changes(self) -> AsyncGenerator[bytes, None]:
        subscriber = Subscriber()
        self._subscribers.add(subscriber)
        try:
            yield records.encode_result(None)
            while True:
                await subscriber.wakeup.wait()
                yield b"".join(map(records.encode, subscriber.take()))
                await asyncio.sleep(_NOTICE_SECONDS)
        finally:
            self._subscribers.remove(subscriber)

    def tick(self) -> None:
        for pane in self._panes.values():
            pane.tick()

    def reap(self) -> None:
        for pane in self._panes.values():
            if pane.reap():
                task = asyncio.create_task(self._finish(pane))
                self._finishing.add(task)
                task.add_done_callback(self._finishing.remove)

    async def close(self, grace: float) -> None:
        async with self._spawning:
            self._is_closing = True
        panes = list(self._panes.values())
        await self._end_trees([*self._left_behind, *(root for pane in panes for root in pane.roots)], grace)
        for pane in panes:
            await pane.exited.wait()

    def _check(self, launches: list[Launch]) -> None:
        if self._is_closing:
            raise DaemonError("The pane host is stopping. Try again in a moment.")
        for pane_id, count in Counter(launch.pane_id for launch in launches).items():
            PaneFolder(self._home, pane_id)  # Refuses a malformed id.
            if count > 1:
                raise InvalidInput(f"Pane {pane_id} is named {count} times. Give each pane its own id.")
            if pane_id in self._panes:
                raise Conflict(f"Pane {pane_id} is still running. End it first.")
        for launch in launches:
            find_program(launch)

    async def _open(self, launches: list[Launch]) -> list[Pane]:
        ptys: list[Pty] = []
        panes: list[Pane] = []
        try:
            for launch in launches:
                ptys.append(Pty(launch))
                await asyncio.sleep(0)
            for launch, pty in zip(launches, ptys, strict=True):
                self._home.folder("panes", launch.pane_id)
                panes.append(Pane(launch, pty, PaneFolder(self._home, launch.pane_id), self._announce))
        except Exception:
            # Closing first frees descriptors, the lack of which may be the reason that we are here.
            for pane in panes:
                pane.close()
            for pty in ptys[len(panes) :]:
                pty.close()
            await self._end_trees([psutil.Process(pty.pid) for pty in ptys], grace=0)
            for pty in ptys:
                os.waitpid(pty.pid, 0)
            raise
        return panes

    async def _finish(self, pane: Pane) -> None:
        try:
            await pane.finish()
        finally:
            del self._panes[pane.id]
            self._left_behind = [
                process for process in self._left_behind + pane.roots if process.is_running()
            ]

    async def _end_trees(self, roots: list[psutil.Process], grace: float) -> None:
        await asyncio.get_running_loop().run_in_executor(self._enders, end_pane_processes, roots, grace)

    def _running(self, pane_id: str) -> Pane:
        if pane_id not in self._panes:
            raise PaneExited.of(pane_id)
        return self._panes[pane_id]

    def _announce(self, change: Change) -> None:
        for subscriber in self._subscribers:
            subscriber.tell(change)
