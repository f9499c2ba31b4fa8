"""Settings for showing panes in a person's own terminal."""

from pydantic import Field

from orchestra.config.section import Section


class Terminals(Section):
    program: str = Field(default="", description="The terminal that opens a window. Default: the one found.")
    auto_show: bool = Field(default=True, description="Show agents' shells and documents without show_pane.")
    fonts: tuple[str, ...] = Field(default=(), description="Font files for screenshots, the main one first.")


class TerminalSettings(Section):
    terminals: Terminals = Terminals()
