"""Settings for what agents may do, and how they connect."""

from typing import Literal

from pydantic import Field

from orchestra.config.section import Section


class Control(Section):
    enabled: bool = Field(default=True, description="Serve tools to agents at all.")
    writes: bool = Field(default=True, description="Let agents change anything.")
    input: bool = Field(default=False, description="Let agents type into panes.")
    expose: Literal["all", "agents"] = Field(default="all", description="Which panes agents can reach.")
    nudges: bool = Field(default=True, description="Type a line into an agent's pane when it has mail.")


class Http(Section):
    enabled: bool = Field(default=False, description="Serve MCP over HTTP.")
    page: bool = Field(default=False, description="Serve the web page.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=0, ge=0, le=65535, description="0 picks a free one.")
    allowed_hosts: tuple[str, ...] = Field(default=(), description="Host names to accept besides loopback's.")


class ControlSettings(Section):
    control: Control = Control()
    http: Http = Http()
