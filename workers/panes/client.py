"""The client of the pane host: synchronous, safe to share between threads, and light to import.

The host is asked only about panes that it is running. Everything else is read from their folders.
There are no permissions here: the layer above decides who may read and who may type.
"""

import base64
import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from orchestra.errors import InvalidInput
from orchestra.home import Home
from orchestra.workers.panes import raw, replay
from orchestra.workers.panes.connections import Connection, HostGone, Pool, Stream
from orchestra.workers.panes.folder import PaneFolder
from orchestra.workers.panes.frames import Frame, Scrollback
from orchestra.workers.panes.matching import Pattern, PatternWatcher
from orchestra.workers.panes.records import (
    GRACE_SECONDS,
    Change,
    Hit,
    Launch,
    PaneExited,
    PaneProcess,
    RawRead,
    ScreenRead,
    Waited,
    decode_frame,
    decode_screen,
)

__all__ = ["Change", "Launch", "PaneExited", "PaneHost", "PaneProcess", "ScreenRead", "Stream"]

_LONGEST_WATCH_SECONDS = 1.0
_SHORTEST_WATCH_SECONDS = 0.01


class PaneHost:
    """Only `spawn` and `changes` start the host. Typing into a pane that has exited raises `PaneExited`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._pool = Pool(home)

    def close(self) -> None:
        """End this client's streams and waits. The panes go on."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spawn(self, launches: Sequence[Launch]) -> list[PaneProcess]:
        """Start all of them or none. A pane that has exited starts on a blank screen; its cursor goes on."""
        sent = [replace(one, cwd=os.path.abspath(one.cwd), env=dict(one.env)) for one in launches]
        return [PaneProcess(**fields) for fields in self._pool.call("spawn", start=True, launches=sent)]

    def processes(self, pane_ids: Iterable[str]) -> dict[str, PaneProcess]:
        """An entry for each id. A pane that no host is running has exited."""
        wanted = list(pane_ids)
        try:
            held = self._pool.call("processes", pane_ids=wanted)
        except HostGone:
            held = {}
        return {
            pane_id: PaneProcess(**held[pane_id])
            if pane_id in held
            else self._folder(pane_id).exited_process()
            for pane_id in wanted
        }

    def read_raw(
        self,
        pane_id: str,
        since: int | None = None,
        tail: int | None = None,
        strip: bool = False,
        limit: int = 128 * 1024,
    ) -> RawRead:
        """At most `limit` characters: the first after `since`, or the newest if there is none or a `tail`."""
        _at_least(0, since=since)
        _at_least(1, tail=tail, limit=limit)
        folder = self._folder(pane_id)
        folder.require()
        if since is not None and tail is None:
            return raw.read_onward(folder.output, since, strip, limit)
        return raw.read_newest(folder.output, since or 0, tail, strip, limit)

    def read_screen(self, pane_id: str, scrollback: int = 0, colour: bool = False) -> ScreenRead:
        """The screen without trailing blanks, under up to `scrollback` lines. `colour` adds SGR sequences."""
        return self.look(pane_id, scrollback, colour)[0]

    def look(self, pane_id: str, scrollback: int = 0, colour: bool = False) -> tuple[ScreenRead, bool]:
        """The screen, and whether the pane is running, in one call to the host."""
        _at_least(0, scrollback=scrollback)
        try:
            screen = decode_screen(self._pool.call("read_screen", pane_id=pane_id, colour=colour))
            is_running = True
        except (HostGone, PaneExited):
            screen, is_running = replay.last_screen(self._folder(pane_id), colour), False
        if scrollback and (above := replay.scrollback(self._folder(pane_id), screen, scrollback, colour)):
            screen = replace(screen, text="\n".join([*above, screen.text]).rstrip("\n"))
        return screen, is_running

    def read_frames(self, seen: Mapping[str, int]) -> dict[str, Frame]:
        """What changed on each pane's screen since the frame with that stamp. 0 asks for every row."""
        try:
            held = self._pool.call("read_frames", seen=dict(seen))
        except HostGone:
            held = {}
        frames = {
            pane_id: decode_frame(held[pane_id])
            if pane_id in held
            else replay.last_frame(self._folder(pane_id), stamp)
            for pane_id, stamp in seen.items()
        }
        return {pane_id: frame for pane_id, frame in frames.items() if frame}

    def read_scrollback(self, pane_id: str, lines: int) -> Scrollback:
        return replay.styled_scrollback(self._folder(pane_id), self.read_screen(pane_id, colour=True), lines)

    def wait(
        self,
        pane_id: str,
        *,
        text: str | None = None,
        regex: str | None = None,
        idle_ms: int | None = None,
        since: int | None = None,
        timeout_ms: int,
        give_up: Callable[[], bool] = lambda: False,
    ) -> Waited:
        """Wait for a text, for `idle_ms` without input or output, or for the exit, whichever is first.

        Without `since`, text that is on the screen already counts. With it, only what comes after that
        cursor does, and the pane is not idle until something has come.
        An exit is a match unless a text was wanted.
        """
        _at_least(0, idle_ms=idle_ms, since=since, timeout_ms=timeout_ms)
        if text is not None and regex is not None:
            raise InvalidInput("Wait for a text or for a regular expression, not for both.")
        deadline = time.monotonic() + timeout_ms / 1000
        folder = self._folder(pane_id)
        folder.require()
        process = self.processes([pane_id])[pane_id]
        watcher = None
        if (query := text if regex is None else regex) is not None:
            pattern = Pattern(query, is_regex=regex is not None)
            start = process.cursor if since is None else since
            watcher = PatternWatcher(pattern, folder.output, start, trust_screen=since is None)
        while True:
            if watcher and (
                watcher.sees_in_output(process.cursor)
                or watcher.sees_on_screen(self.read_screen(pane_id).text)
            ):
                return Waited(True, "text", folder.output.end())
            if process.status == "exited":
                return Waited(watcher is None, "exited", process.cursor)
            seconds = deadline - time.monotonic()
            if idle_ms is not None and (since is None or process.cursor > since):
                if process.quiet_ms >= idle_ms:
                    return Waited(True, "idle", process.cursor)
                seconds = min(seconds, (idle_ms - process.quiet_ms) / 1000)
            if seconds <= 0 or give_up():
                return Waited(False, "timeout", process.cursor)
            process = self._watch(process, seconds)

    def search(
        self,
        pane_ids: Iterable[str],
        query: str,
        *,
        regex: bool = False,
        ignore_case: bool = True,
        scrollback: int = 2000,
        limit: int = 100,
    ) -> list[Hit]:
        """Each pane's matching lines, from the top down. Past `limit`, a pane's newest are kept."""
        _at_least(0, scrollback=scrollback)
        _at_least(1, limit=limit)
        pattern = Pattern(query, is_regex=regex, ignore_case=ignore_case)
        hits: list[Hit] = []
        for folder in map(self._folder, pane_ids):
            if len(hits) < limit and folder.path.is_dir():
                screen = self.read_screen(folder.pane_id)
                above = replay.scrollback(folder, screen, scrollback, colour=False)
                rows = [*above, *screen.text.split("\n")]
                found = list(pattern.rows_in(rows, screen.cols))[len(hits) - limit :]
                hits += [Hit(folder.pane_id, index - len(above), rows[index]) for index in found]
        return hits

    def write(self, pane_id: str, data: bytes) -> None:
        """Queue bytes for the program, all or none. This never waits for it to read them."""
        self._call_running("write", pane_id, data=base64.b64encode(data).decode())

    def paste(self, pane_id: str, text: str) -> None:
        """Paste as a terminal does: in brackets if the program asked for them, without control characters."""
        self._call_running("paste", pane_id, text=text)

    def send_keys(self, pane_id: str, names: Sequence[str]) -> None:
        """Press keys such as `enter`, `f5` or `ctrl+shift+left`. One unknown name refuses them all."""
        self._call_running("send_keys", pane_id, names=list(names))

    def resize(self, pane_id: str, cols: int, rows: int) -> None:
        self._call_running("resize", pane_id, cols=cols, rows=rows)

    def attach(self, pane_id: str) -> Stream[bytes]:
        """A repaint, then live output until the pane exits. A viewer that falls behind is repainted."""
        try:
            return self._pool.stream("attach", Connection.chunks, pane_id=pane_id)
        except (HostGone, PaneExited):
            return Stream(iter([replay.last_repaint(self._folder(pane_id))]))

    def changes(self) -> Stream[Change]:
        """Notices from now on, repeats merged. It ends with the host, and then every pane has exited."""
        return self._pool.stream(
            "changes", lambda connection: (Change(**fields) for fields in connection.messages()), start=True
        )

    def end(self, pane_id: str, grace: float = GRACE_SECONDS) -> None:
        """Hang up on the pane's processes, kill them after `grace` seconds, and wait until they are gone."""
        _at_least(0, grace=grace)
        with contextlib.suppress(HostGone, PaneExited):
            self._pool.call("end", extra_seconds=grace, pane_id=pane_id, grace=grace)
            return
        # What ignored the hang-up, when the program exited or its host was killed, may still be running.
        if (run := self._folder(pane_id).find_run()) and run.processes:
            from orchestra.workers.process.trees import end_pane_processes, recall

            end_pane_processes(recall(run.processes), grace)

    def forget(self, pane_id: str) -> None:
        """Delete the pane's files, ending it first if need be."""
        self.end(pane_id)
        self._folder(pane_id).delete()

    def _folder(self, pane_id: str) -> PaneFolder:
        return PaneFolder(self._home, pane_id)

    def _call_running(self, call: str, pane_id: str, **arguments: object) -> None:
        try:
            self._pool.call(call, start=False, extra_seconds=0, pane_id=pane_id, **arguments)
        except HostGone as error:
            raise PaneExited.of(pane_id) from error

    def _watch(self, seen: PaneProcess, seconds: float) -> PaneProcess:
        """The pane after its next output, its exit, or some seconds."""
        began = time.monotonic()
        try:
            seconds = min(seconds, _LONGEST_WATCH_SECONDS)
            fields = self._pool.call("watch", pane_id=seen.pane_id, cursor=seen.cursor, seconds=seconds)
        except (HostGone, PaneExited):
            return self._folder(seen.pane_id).exited_process()
        # Otherwise a pane that never stops printing would keep this thread and the host spinning.
        time.sleep(max(0, began + _SHORTEST_WATCH_SECONDS - time.monotonic()))
        return PaneProcess(**fields)


def _at_least(least: int, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= least:
            raise InvalidInput(f"{name} must be at least {least}, not {value}.")
