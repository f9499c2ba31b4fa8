"""Settings for what a sandboxed task is given, beyond its own files and the system's programs."""

from pydantic import Field

from orchestra.config.section import Section
from orchestra.config.upkeep import Size


class Grants(Section):
    read: tuple[str, ...] = Field(default=(), description="More paths to show, read-only: ~/.cargo/bin.")
    env: tuple[str, ...] = Field(default=(), description="More of the worker's variables to pass, by name.")
    memory: Size | None = Field(
        default=None, description="For one sandbox: 8G. By default 3/4 of the machine's. 0 is no limit."
    )
    processes: int = Field(
        default=8192, ge=0, le=2**22, description="For one sandbox, with their threads. 0 is no limit."
    )


class SandboxSettings(Section):
    sandbox: Grants = Grants()
