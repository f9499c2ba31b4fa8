"""Settings for what a sandboxed task is given, beyond its own files and the system's programs."""

from pydantic import Field

from orchestra.config.section import Section


class Grants(Section):
    read: tuple[str, ...] = Field(default=(), description="More paths to show, read-only: ~/.cargo/bin.")
    env: tuple[str, ...] = Field(default=(), description="More of the worker's variables to pass, by name.")


class SandboxSettings(Section):
    sandbox: Grants = Grants()
