"""The pane host: a small daemon that holds the ptys, so that panes outlive the server.

It does not adopt orphans, so a daemon that is started inside a pane survives that pane.
"""

import asyncio
import contextlib
import json
import logging
import signal
from collections.abc import AsyncGenerator

from orchestra.errors import DaemonError, InvalidInput, OrchestraError
from orchestra.home import Home
from orchestra.workers.panes import records
from orchestra.workers.panes.ptys import allow_many_ptys
from orchestra.workers.panes.service import PaneService
from orchestra.workers.process.daemon import PANE_HOST, RunningDaemon

TICK_SECONDS = 0.5
# Shorter than the wait in `Daemon.stop`, after which the host itself is killed.
CLOSING_GRACE_SECONDS = 10

_CALLS = {"processes", "read_screen", "read_frames", "watch"}
_CALLS |= {"spawn", "write", "paste", "send_keys", "resize", "end"}
_STREAMS = {"attach", "changes"}

log = logging.getLogger(__name__)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    home = Home()
    daemon = PANE_HOST.detach(home)
    allow_many_ptys()
    asyncio.run(_run(home, daemon))


async def _run(home: Home, daemon: RunningDaemon) -> None:
    service = PaneService(home)
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, service.reap)
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_signal_handler(signal.SIGINT, stopping.set)
    # Clear the signal mask that was inherited from the thread which started the host.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    server = await asyncio.start_unix_server(
        lambda reader, writer: _serve(service, reader, writer),
        sock=daemon.listen(),
        limit=records.MAX_REQUEST_BYTES,
        backlog=1024,
    )
    while not stopping.is_set() and not daemon.is_abandoned():
        service.tick()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), TICK_SECONDS)
    # Keep serving meanwhile, or clients would report panes that are still saving their work as exited.
    await service.close(CLOSING_GRACE_SECONDS)
    server.close()


async def _serve(service: PaneService, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # For each read asyncio would ask for so much memory that it has to be mapped, and unmapped again.
    vars(writer.transport)["max_size"] = 64 * 1024
    # A client may leave at any moment, and those that stay are cancelled when the host ends.
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
        try:
            if greeting := await reader.readline():
                _check_version(greeting)
                writer.write(records.encode_result(None))
            while (request := await reader.readline()).endswith(b"\n"):
                await _answer(service, request, reader, writer)
        except OrchestraError as error:
            writer.write(records.encode_error(error))


def _check_version(greeting: bytes) -> None:
    try:
        version = json.loads(greeting)["version"]
    except (ValueError, LookupError, TypeError):
        version = None
    if version != records.VERSION:
        raise DaemonError(
            f"The pane host speaks protocol {records.VERSION} and this client {version}. "
            "Run `orchestra server stop --all`, which ends the host and its panes, and try again."
        )


async def _answer(
    service: PaneService, request: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        arguments = json.loads(request)
        call = arguments.pop("call")
        if call in _STREAMS:
            await _stream(getattr(service, call)(**arguments), reader, writer)
        elif call in _CALLS:
            writer.write(records.encode_result(await getattr(service, call)(**arguments)))
        else:
            raise InvalidInput(f"The pane host has no call {call!r}. It may be of an older release.")
    except ConnectionError:
        raise
    except OrchestraError as error:
        writer.write(records.encode_error(error))
    except Exception as error:
        log.exception("A call failed.")
        writer.write(records.encode_error(DaemonError(f"The pane host could not do that: {error!r}")))
    await writer.drain()


async def _stream(
    chunks: AsyncGenerator[bytes, None], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Send until either the chunks or the client come to an end. The connection ends with them."""

    async def send() -> None:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                writer.write(chunk)
                await writer.drain()

    tasks = [asyncio.create_task(send()), asyncio.create_task(reader.read(1))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
    writer.close()


if __name__ == "__main__":
    main()
