"""Turning Pydantic's validation errors into messages for users."""

from collections.abc import Iterable

from pydantic_core import ErrorDetails

from orchestra.errors import did_you_mean


def describe(error: ErrorDetails, path: Iterable[str | int], known: Iterable[str], noun: str = "key") -> str:
    """One sentence on what is wrong at `path`. `known` are the names allowed there."""
    name = ".".join(map(str, path))
    if error["type"] == "extra_forbidden":
        known = sorted(known)
        hint = did_you_mean(str(error["loc"][-1]), known) or f" Known {noun}s: {', '.join(known) or 'none'}."
        return f"unknown {noun} {name!r}.{hint}"
    if error["type"] == "missing":
        return f"the {noun} {name!r} is missing."
    if error["type"] == "value_error":
        return f"{name}: {error['ctx']['error']}".removeprefix(": ")
    given = repr(error["input"])
    wanted = "Input should be a table of keys" if error["type"] == "model_type" else error["msg"]
    return f"{name}: {wanted}, not {given if len(given) < 60 else given[:57] + '...'}.".removeprefix(": ")
