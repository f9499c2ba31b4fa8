"""A part of the terminal that is drawn again in place."""

import sys
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text


class Display:
    """When output is piped it is not live, and its user prints plain lines instead."""

    def __init__(self, enabled: bool = True) -> None:
        console = Console()
        self.is_live = enabled and sys.stdout.isatty() and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self.is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def height(self) -> int:
        return self._live.console.height

    def update(self, text: str) -> None:
        self._live.update(Text.from_ansi(text, no_wrap=True, overflow="ellipsis"), refresh=True)
