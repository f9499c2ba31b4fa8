"""Settings for speech and for browser surfaces."""

from pydantic import Field

from orchestra.config.section import Section


class Speech(Section):
    command: tuple[str, ...] = Field(
        default=(), description="{text} is replaced; without it, text is on stdin."
    )
    muted: bool = False
    focused_only: bool = Field(default=False, description="Speak only for the pane that has the focus.")


class Browser(Section):
    enabled: bool = Field(default=False, description="Let agents open browser surfaces.")
    executable: str | None = Field(default=None, description="By default, the Chromium on PATH.")
    origins: tuple[str, ...] = Field(
        default=("localhost", "127.0.0.1", "[::1]"), description="A host (any port), host:port, or an origin."
    )


class DesktopSettings(Section):
    speech: Speech = Speech()
    browser: Browser = Browser()
