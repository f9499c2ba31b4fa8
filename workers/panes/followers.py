"""Clients that follow a stream. Each holds a bounded amount, however slowly it reads."""

import asyncio

from orchestra.workers.panes.records import Change

MAX_VIEWER_BACKLOG = 256 * 1024


class Viewer:
    """Somebody attached to a pane."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self.needs_repaint = True
        self.has_news = asyncio.Event()

    def show(self, output: bytes) -> None:
        if self.needs_repaint or len(self.unsent) + len(output) > MAX_VIEWER_BACKLOG:
            self.start_over()
        else:
            self.unsent += output
            self.has_news.set()

    def start_over(self) -> None:
        self.unsent.clear()
        self.needs_repaint = True
        self.has_news.set()


class Subscriber:
    """Somebody who is told which panes have changed."""

    def __init__(self) -> None:
        self._unsent: dict[Change, None] = {}
        self.has_news = asyncio.Event()

    def tell(self, change: Change) -> None:
        self._unsent[change] = None
        self.has_news.set()

    def take(self) -> list[Change]:
        changes = list(self._unsent)
        self._unsent.clear()
        self.has_news.clear()
        return changes
