"""The sections of `config.toml`, one class each, and the types of their values. GitHub's are in `github`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from orchestra import limits
from orchestra.clock import MAX_SECONDS, parse_duration

_DAY = 86400.0


def _command(value: Any) -> Any:
    words = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError('give a shell line, or a list of arguments such as ["notify-me", "--loud"].')
    return value


def _agents(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ValueError('give a name, or a list of names such as ["claude", "codex"].')
    return value


def _age(value: str | float) -> float:
    return MAX_SECONDS if value == "forever" else parse_duration(value)


def _size(value: str | int) -> str:
    limits.parse_size(value)
    return str(value)


Agents = Annotated[str | tuple[str, ...], BeforeValidator(_agents)]
Age = Annotated[float, BeforeValidator(_age)]
Size = Annotated[str, BeforeValidator(_size)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Price(Section):
    """In dollars for a million tokens."""

    input: float = Field(ge=0, le=10**6, description="For those that are not read from the cache.")
    output: float = Field(ge=0, le=10**6, description="For those that the model writes or thinks.")
    cached: float | None = Field(default=None, ge=0, le=10**6, description="By default as `input`.")


class AgentEntry(Section):
    accounts: tuple[str, ...] = Field(default=(), description="Its configuration folders, used in order.")
    model: str | None = Field(default=None, description="For tasks that name none.")
    command: tuple[str, ...] = Field(default=(), description="A template, for an agent with no adapter.")
    acp: tuple[str, ...] = Field(default=(), description="The command of an agent that speaks ACP.")
    idle_timeout: Seconds | None = Field(
        default=None, gt=0, description="An ACP agent that is silent for this long has hung. [15m]"
    )
    stream: Literal["claude", "codex", "gemini"] | None = Field(
        default=None, description="Whose events the command prints."
    )
    account_variable: str | None = Field(default=None, description="Where the command reads its account.")
    prices: dict[str, Price] = Field(default_factory=dict, description="By model, in place of list prices.")
    usd_per_run: float | None = Field(
        default=None, ge=0, le=10**9, description="What a run is charged if its cost cannot be known."
    )

    @model_validator(mode="after")
    def _one_command(self) -> Self:
        if self.command and self.acp:
            raise ValueError("an agent has `command` or `acp`, not both.")
        return self


class Limits(Section):
    max_agents: int | None = Field(default=None, ge=1, description="How many run at once on this machine.")
    subtask_depth: int = Field(default=2, ge=0, description="How many levels of tasks a task may add.")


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


class Notify(Section):
    command: Annotated[str | tuple[str, ...], BeforeValidator(_command)] = Field(
        default=(), description="A shell line or a list of arguments, run when something needs a person."
    )
    timeout: Seconds = Field(default=30, gt=0, description="How long the command may take.")


class Keep(Section):
    """How long each kind of record is kept."""

    events: Age = Field(default=30 * _DAY, description="Events, from when they happened.")
    stalled_readers: Age = Field(default=90 * _DAY, description="Events that a lasting reader has not read.")
    logs: Age = Field(default=30 * _DAY, description="Logs of finished tasks, from their last line.")
    refs: Age = Field(default=14 * _DAY, description="Our refs to work that a branch of yours contains.")
    messages: Age = Field(default=7 * _DAY, description="Messages, from when they were acknowledged.")
    requests: Age = Field(default=7 * _DAY, description="The first reply to each requestId.")
    tokens: Age = Field(default=7 * _DAY, description="Tokens, from when they expired or were revoked.")
    exited_panes: Age = Field(default=7 * _DAY, description="Panes stay open this long after their exit.")
    closed_panes: Age = Field(default=7 * _DAY, description="The output of panes, from their closing.")
    workers: Age = Field(default=_DAY, description="Lost workers, from their last heartbeat.")
    checkouts: Age = Field(default=3 * _DAY, description="Idle checkouts, from their last use.")
    caches: Age = Field(default=14 * _DAY, description="Slots' caches, from their last change.")


class Disk(Section):
    min_free: Size = Field(
        default=limits.format_size(limits.MIN_FREE_BYTES),
        description="With less free space, workers claim nothing. 0 turns that off.",
    )


class SandboxSettings(Section):
    """What a sandboxed task is given, beyond its own files and the system's programs."""

    read: tuple[str, ...] = Field(default=(), description="More paths to show, read-only: ~/.cargo/bin.")
    env: tuple[str, ...] = Field(default=(), description="More of the worker's variables to pass, by name.")
    memory: Size | None = Field(
        default=None, description="For one sandbox: 8G. By default 3/4 of the machine's. 0 is no limit."
    )
    processes: int = Field(
        default=8192, ge=0, le=2**22, description="For one sandbox, with their threads. 0 is no limit."
    )


class Terminals(Section):
    program: str = Field(default="", description="The terminal that opens a window. Default: the one found.")
    auto_show: bool = Field(default=True, description="Show agents' shells and documents without show_pane.")
    fonts: tuple[str, ...] = Field(default=(), description="Font files for screenshots, the main one first.")
