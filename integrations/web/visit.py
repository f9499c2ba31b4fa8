"""One open page. Nothing piles up for it: it gets a pane's next frame only when it has drawn the last."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from orchestra.errors import InvalidInput, OrchestraError, Unauthenticated
from orchestra.integrations.server.notifier import ANYTHING, PANE_STATES, Notifier, pane_topic
from orchestra.integrations.tools.core import dispatch
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.views import as_json
from orchestra.integrations.web import access
from orchestra.integrations.web.messages import MESSAGE, Ask, Drawn, Input, Keyboard, Watch
from orchestra.workers.panes.frames import NOTHING_SEEN

T = TypeVar("T")

log = logging.getLogger("orchestra.server")

SIGNED_OUT = 4401
_MOST_CALLS = 32
_NEWS_SECONDS = 0.1
_FRAME_SECONDS = 0.02
# Leases, delays and logs move without a bell.
_CLOCK_SECONDS = 2


class Visit:
    def __init__(self, socket: WebSocket, session: str) -> None:
        self._socket = socket
        self._session = session
        self._services: Services = socket.app.state.services
        self._notifier: Notifier = socket.app.state.notifier
        self._home = self._services.orchestra.home
        self._news, self._output = asyncio.Event(), asyncio.Event()
        # For each pane on show, the stamp of the last frame that was sent.
        self._seen: dict[str, int] = {}
        self._undrawn: set[str] = set()
        self._calls = anyio.Semaphore(_MOST_CALLS)
        self._left = threading.Event()

    async def serve(self) -> None:
        try:
            self._person = access.person_behind(self._home, self._session)
            await self._attend()
        except* Unauthenticated:
            with contextlib.suppress(WebSocketDisconnect):
                await self._socket.close(SIGNED_OUT)
        except* WebSocketDisconnect:
            pass

    async def _attend(self) -> None:
        keyboard = Keyboard(self._services, self._person)
        self._notifier.tune(self._news, [ANYTHING, PANE_STATES])
        try:
            async with anyio.create_task_group() as jobs:
                jobs.start_soon(self._send_news)
                jobs.start_soon(self._send_frames)
                while True:
                    await self._receive(jobs, keyboard)
        finally:
            self._left.set()
            self._notifier.tune(self._news, [])
            self._notifier.tune(self._output, [])
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(keyboard.hand_back_all)

    async def _receive(self, jobs: TaskGroup, keyboard: Keyboard) -> None:
        received = await self._socket.receive()
        if received["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        access.check(self._home, self._session)
        try:
            message = MESSAGE.validate_json(received.get("text") or "")
        except ValidationError:
            await self._report(InvalidInput("The server did not understand the page. Reload it."))
            return
        match message:
            case Ask():
                await self._calls.acquire()
                jobs.start_soon(self._answer, message)
            case Watch(pane_ids=pane_ids):
                self._seen = {pane_id: self._seen.get(pane_id, NOTHING_SEEN) for pane_id in pane_ids}
                self._undrawn &= self._seen.keys()
                self._notifier.tune(self._output, map(pane_topic, pane_ids))
                self._output.set()
            case Drawn(pane_ids=pane_ids):
                self._undrawn.difference_update(pane_ids)
                self._output.set()
            case Input():
                try:
                    await _in_thread(keyboard.press, message)
                except OrchestraError as error:
                    await self._report(error)

    async def _answer(self, ask: Ask) -> None:
        try:
            reply = await _in_thread(
                dispatch.invoke, self._services, self._person, ask.tool, ask.arguments, self._left
            )
        except Exception as error:
            log.exception("The page's call to %s failed", ask.tool)
            reply = dispatch.failure(OrchestraError(f"{ask.tool} failed: {error!r}"))
        await self._send(type="reply", id=ask.id, reply=reply)
        self._calls.release()

    async def _send_news(self) -> None:
        while True:
            access.check(self._home, self._session)
            await self._send(type="changed")
            await anyio.sleep(_NEWS_SECONDS)
            await _ring_or_clock(self._news)

    async def _send_frames(self) -> None:
        complaint = None
        while True:
            await _ring_or_clock(self._output)
            seen = self._seen
            if not (ready := {pane_id: seen[pane_id] for pane_id in seen.keys() - self._undrawn}):
                continue
            try:
                frames = await _in_thread(self._services.launcher.host.read_frames, ready)
            except OrchestraError as error:
                if complaint != str(error):
                    complaint = str(error)
                    await self._report(error)
                continue
            # Otherwise other panes are on show by now, and the bell has rung for them.
            if frames and seen is self._seen:
                seen.update((pane_id, frame.stamp) for pane_id, frame in frames.items())
                self._undrawn.update(frames)
                await self._send(type="frames", frames={name: vars(one) for name, one in frames.items()})
            await anyio.sleep(_FRAME_SECONDS)

    async def _report(self, error: OrchestraError) -> None:
        await self._send(type="problem", error=str(error))

    async def _send(self, **message: object) -> None:
        try:
            await self._socket.send_text(as_json(message))
        except RuntimeError as closed:
            raise WebSocketDisconnect from closed


async def _ring_or_clock(bell: asyncio.Event) -> None:
    with anyio.move_on_after(_CLOCK_SECONDS):
        await bell.wait()
    bell.clear()


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
