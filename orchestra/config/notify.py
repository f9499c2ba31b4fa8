"""Settings for telling a person that something needs them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from orchestra.config.section import Seconds, Section


def _command(value: Any) -> Any:
    words = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError('give a shell line, or a list of arguments such as ["notify-me", "--loud"].')
    return value


class Notify(Section):
    command: Annotated[str | tuple[str, ...], BeforeValidator(_command)] = Field(
        default=(), description="A shell line or a list of arguments, run when something needs a person."
    )
    timeout: Seconds = Field(default=30, gt=0, description="How long the command may take.")


class NotifySettings(Section):
    notify: Notify = Notify()
