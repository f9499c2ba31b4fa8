"""The socket of one open page. It gets a pane's next frame only after drawing the last, so none pile up."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from orchestra.errors import InvalidInput, OrchestraError, Unauthenticated
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.notifier import (
    ANYTHING,
    PANE_STATES,
    Notifier,
    pane_topic,
    wait_for_change,
)
from orchestra.integrations.tools.core import dispatch
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.views import as_json
from orchestra.integrations.web import access
from orchestra.integrations.web.messages import MESSAGE, Ask, Drawn, Input, Mouse, Watch
from orchestra.workers.panes.control.takeover import Takeover
from orchestra.workers.panes.frames import NOTHING_SEEN
from orchestra.workers.panes.terminal.keys import encode_keys, encode_mouse, encode_paste

T = TypeVar("T")

SIGNED_OUT = 4401
_MOST_CALLS = 32
_NEWS_SECONDS = 0.1
_FRAME_SECONDS = 0.02


class Keyboard:
    """Types the person's keys into panes, taking each pane over from the agents."""

    def __init__(self, services: Services, person: CallerContext) -> None:
        self._services = services
        self._person = person
        self._takeovers: dict[str, Takeover] = {}

    def press(self, given: Input | Mouse) -> None:
        if given.type != "handBack":
            self._takeover(given.pane_id).type(self._encode(given))
        elif takeover := self._takeovers.pop(given.pane_id, None):
            takeover.hand_back()

    def hand_back_all(self) -> None:
        while self._takeovers:
            self._takeovers.popitem()[1].hand_back()

    def _takeover(self, pane_id: str) -> Takeover:
        if pane_id not in self._takeovers:
            call = dispatch.reader(self._services, self._person, None)
            pane = call.database.read(call.pane, pane_id)
            self._takeovers[pane_id] = Takeover(call.launcher, call.caller, pane)
        return self._takeovers[pane_id]

    def _encode(self, given: Input | Mouse) -> bytes:
        if given.type == "text":
            return given.data.encode(errors="replace")
        modes = self._services.launcher.host.read_screen(given.pane_id).modes
        if isinstance(given, Mouse):
            return encode_mouse(given.action, given.button, given.column, given.row, modes)
        return encode_keys([given.data], modes) if given.type == "key" else encode_paste(given.data, modes)


class PageSocket:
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

    async def serve(self) -> None:
        try:
            self._person = access.person_behind(self._home, self._session)
            self._connection = Connection(self._services, self._person)
            await self._run()
        except* Unauthenticated:
            await self.sign_out()
        except* WebSocketDisconnect:
            pass

    async def sign_out(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(SIGNED_OUT)

    async def _run(self) -> None:
        keyboard = Keyboard(self._services, self._person)
        self._notifier.listen(self._news, [ANYTHING, PANE_STATES])
        try:
            async with anyio.create_task_group() as jobs:
                jobs.start_soon(self._send_news)
                jobs.start_soon(self._send_frames)
                while True:
                    await self._receive(jobs, keyboard)
        finally:
            self._notifier.listen(self._news, [])
            self._notifier.listen(self._output, [])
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
                self._notifier.listen(self._output, map(pane_topic, pane_ids))
                self._output.set()
            case Drawn(pane_ids=pane_ids):
                self._undrawn.difference_update(pane_ids)
                self._output.set()
            case Input() | Mouse():
                try:
                    await _in_thread(keyboard.press, message)
                except OrchestraError as error:
                    await self._report(error)

    async def _answer(self, ask: Ask) -> None:
        reply = await self._connection.invoke(ask.tool, ask.arguments)
        await self._send(type="reply", id=ask.id, reply=reply)
        self._calls.release()

    async def _send_news(self) -> None:
        while True:
            access.check(self._home, self._session)
            await self._send(type="changed")
            await anyio.sleep(_NEWS_SECONDS)
            await wait_for_change(self._news)

    async def _send_frames(self) -> None:
        last_error = None
        while True:
            await wait_for_change(self._output)
            seen = self._seen
            if not (ready := {pane_id: seen[pane_id] for pane_id in seen.keys() - self._undrawn}):
                continue
            try:
                frames = await _in_thread(self._services.launcher.host.read_frames, ready)
            except OrchestraError as error:
                if last_error != str(error):
                    last_error = str(error)
                    await self._report(error)
                continue
            # Otherwise other panes are on show by now, and `_output` is already set for them.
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


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
