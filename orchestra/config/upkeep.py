"""Settings for retention and disk space."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from orchestra import limits
from orchestra.clock import MAX_SECONDS, parse_duration
from orchestra.config.section import Section

_DAY = 86400.0


def _age(value: str | float) -> float:
    return MAX_SECONDS if value == "forever" else parse_duration(value)


def _size(value: str | int) -> str:
    limits.parse_size(value)
    return str(value)


Age = Annotated[float, BeforeValidator(_age)]
Size = Annotated[str, BeforeValidator(_size)]


class Keep(Section):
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
    caches: Age = Field(default=14 * _DAY, description="Slots' caches, from their last change.")


class Disk(Section):
    min_free: Size = Field(
        default=limits.format_size(limits.MIN_FREE_BYTES),
        description="With less free space, workers claim nothing. 0 turns that off.",
    )


class UpkeepSettings(Section):
    keep: Keep = Keep()
    disk: Disk = Disk()
