"""Screens rebuilt from a pane's folder: its scrollback, and what it showed when it exited."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestra.workers.panes.folder import LastRun, PaneFolder
from orchestra.workers.panes.frames import NOTHING_SEEN, Canvas, Frame, Scrollback, wrapped_among
from orchestra.workers.panes.records import ScreenRead
from orchestra.workers.panes.terminal.prompts import find_prompt
from orchestra.workers.panes.terminal.rendering import coloured, plain, runs
from orchestra.workers.panes.terminal.screen import new_screen
from orchestra.workers.panes.terminal.terminal import Terminal

if TYPE_CHECKING:
    from orchestra.workers.panes.terminal.pyte_screen import PyteScreen

MAX_REPLAY_BYTES = 1024 * 1024
MAX_SCROLLBACK = 10_000
_SCREEN_SWITCH = re.compile(rb"\x1b\[\?(?:1049|1047|47)[hl]")


def describe(terminal: Terminal, cursor: int, colour: bool) -> ScreenRead:
    screen = terminal.screen
    rows = screen.rows()
    prompt = find_prompt(rows)
    return ScreenRead(
        text="\n".join(map(coloured if colour else plain, rows)).rstrip("\n"),
        cursor=cursor,
        awaiting_input=prompt.awaiting_input,
        dialog=prompt.dialog,
        password=prompt.password,
        input_line=prompt.input_line,
        title=terminal.title,
        modes=screen.modes(),
        caret=screen.caret(),
        cols=len(rows[0]),
        rows=len(rows),
    )


def last_screen(folder: PaneFolder, colour: bool) -> ScreenRead:
    run, end = folder.run(), folder.output.end()
    terminal = _last_terminal(folder, run, end)
    terminal.title = terminal.title or run.title
    screen = describe(terminal, end, colour)
    # Whatever a program left on the screen, it asks for nothing once it has exited.
    return replace(screen, awaiting_input=False, dialog=False, password=False)


def last_repaint(folder: PaneFolder) -> bytes:
    return _last_terminal(folder, folder.run(), folder.output.end()).screen.repaint()


def last_frame(folder: PaneFolder, seen: int) -> Frame | None:
    """Its stamp is below any that a running pane gives, so a restart draws every row again."""
    end = folder.output.end()
    stamp = -1 - end
    if seen == stamp or (run := folder.find_run()) is None:
        return None
    frame = Canvas().since(NOTHING_SEEN, _last_terminal(folder, run, end).screen)
    return frame and replace(frame, stamp=stamp, caret=None, wants_mouse=False)


def scrollback(folder: PaneFolder, under: ScreenRead, lines: int, colour: bool) -> list[str]:
    return (
        list(map(coloured if colour else plain, _replayed(folder, under, lines).history())) if lines else []
    )


def styled_scrollback(folder: PaneFolder, under: ScreenRead, lines: int) -> Scrollback:
    """The screen is `under`, read in colour, since a replay may lack what a program drew long ago."""
    replayed, screen = _replayed(folder, under, lines), new_screen(under.cols, under.rows, native=False)
    screen.feed(under.text.replace("\n", "\r\n").encode())
    above = replayed.history()
    wrapped = wrapped_among([*above, *replayed.rows()])
    return Scrollback(list(map(runs, above)), list(map(runs, screen.rows())), wrapped)


def _replayed(folder: PaneFolder, under: ScreenRead, lines: int) -> "PyteScreen":
    """With the lines above a screen. Making them on demand costs far less than keeping them all."""
    lines = min(lines, MAX_SCROLLBACK)
    output = _recent_output(folder, folder.run(), under.cursor)
    # A program that redraws prints many line feeds for each line that scrolls off.
    line_feeds = lines + 2 * under.rows
    while True:
        start = _start_of_last(output, line_feeds)
        screen = new_screen(under.cols, under.rows, history=lines)
        screen.feed(b"".join(_SCREEN_SWITCH.findall(output, 0, start)[-1:]) + output[start:])
        if start == 0 or len(screen.history()) == lines:
            return screen
        line_feeds *= 8


def _last_terminal(folder: PaneFolder, run: LastRun, end: int) -> Terminal:
    # If this output has crashed the host, it must not crash its readers too.
    terminal = Terminal(run.cols, run.rows, native=False)
    terminal.receive(run.last_screen.encode() if run.last_screen else _recent_output(folder, run, end))
    while terminal.backlog:
        terminal.advance()
    return terminal


def _recent_output(folder: PaneFolder, run: LastRun, end: int) -> bytes:
    start, output = folder.output.read(max(run.first_cursor, end - MAX_REPLAY_BYTES), end)
    return output if start == run.first_cursor else output[output.find(b"\n") + 1 :]


def _start_of_last(output: bytes, lines: int) -> int:
    end = len(output)
    for _ in range(lines):
        end = output.rfind(b"\n", 0, end)
        if end < 0:
            break
    return end + 1
