"""Steps: results that are yet to be worked out, and how they stand in a call's arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from orchestra.errors import InvalidInput

if TYPE_CHECKING:
    from orchestra.workers.pipeline.function import Function

T = TypeVar("T", covariant=True)

# The fan-out, and the place in its list, for which steps are being made just now.
branch: ContextVar["tuple[FanOut, int] | None"] = ContextVar("branch", default=None)
_serials = count()


class Step(Generic[T]):
    """What a call gives. Pass it to another call, or to `Pipeline.run` for its value."""

    def __init__(self, name: str, parents: Sequence["Step[Any]"]) -> None:
        for parent in parents:
            if not isinstance(parent, Step):
                raise InvalidInput(f"{name} can only come after steps, not after {parent!r}.")
        self.name = name
        self.serial = next(_serials)
        self.branch = branch.get()
        self.parents = list(parents)

    @property
    def is_json(self) -> bool:
        """Whether its stored result is JSON, and not plain text."""
        return True

    @property
    def value(self) -> T:
        """The step itself, typed as its result: for a keyword argument, or inside a list or dict."""
        return cast(T, self)

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def _has_no_value_yet(self, *_: object) -> NoReturn:
        raise InvalidInput(
            f"The step {self.name} has no value until it runs. Pass it to a @flow.task function, "
            "name it in `after`, or fan out over it with `map` or `flow.each`."
        )

    if not TYPE_CHECKING:
        __bool__ = __iter__ = __str__ = __format__ = _has_no_value_yet


class Call(Step[Any]):
    """A call of a Python function. Its arguments are JSON, with steps among the leaves."""

    def __init__(self, function: "Function[..., Any]", arguments: Mapping[str, Any]) -> None:
        self.function = function
        self.arguments = {}
        for name, value in arguments.items():
            try:
                self.arguments[name] = _frozen(value)
            except (PydanticSerializationError, ValueError, TypeError) as error:
                raise InvalidInput(
                    f"The argument {name!r} of {function.name} cannot be stored as JSON: {error}. "
                    "Pass plain data, a dataclass or a pydantic model."
                ) from None
        super().__init__(function.name, list(_steps_in(self.arguments)))


class Planned(Step[str]):
    """A command, an agent or an approval: a task as a plan has it."""

    def __init__(
        self,
        name: str,
        fields: Mapping[str, Any],
        after: Sequence[Step[Any]],
        returns: TypeAdapter[Any] | None = None,
    ) -> None:
        super().__init__(fields.get("key") or name, after)
        self.fields = fields
        self._returns = returns

    @property
    def is_json(self) -> bool:
        return self._returns is not None

    def validate(self, answer: str) -> Any:
        return self._returns.validate_json(answer) if self._returns else answer

    def result(self, stored: str) -> Any:
        try:
            return self.validate(stored)
        except ValidationError as error:  # Its validators have changed, or another worker ran it.
            raise InvalidInput(
                f"The result of {self.name} does not fit its type: {error.errors()[0]['msg']}. "
                f"Run the pipeline with rerun=[{self.name!r}]."
            ) from None


class Gather(Step[list[Any]]):
    """Its parents' results, as a list. It is no task of its own."""

    def __init__(self, steps: Sequence[Step[Any]]) -> None:
        super().__init__("gather", steps)


class FanOut(Step[list[Any]]):
    """A step for each item of its parent's list. Its task adds those steps, and whatever waits for them."""

    def __init__(self, name: str, items: Step[Any], make: Callable[[Any], Step[Any]]) -> None:
        super().__init__(name, [items])
        self.make = make


def _frozen(value: Any) -> Any:
    """A copy, so that what the caller does to a list afterwards changes nothing."""
    if isinstance(value, Step):
        return value
    if isinstance(value, Mapping):
        return {next(iter(to_jsonable_python({key: None}))): _frozen(one) for key, one in value.items()}
    if isinstance(value, set | frozenset):
        # A set's order differs from one process to the next, and the step's key must not.
        return sorted(map(_frozen, value), key=repr)
    if isinstance(value, list | tuple):
        return list(map(_frozen, value))
    return to_jsonable_python(value)


def _steps_in(value: Any) -> Iterator[Step[Any]]:
    if isinstance(value, Step):
        yield value
    elif isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _steps_in(one)
