"""A pipeline's functions. Their annotations turn arguments and results into JSON and back."""

import inspect
import json
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from orchestra.errors import InvalidInput
from orchestra.workers.pipeline.steps import Call, Step
from orchestra.workers.worker.work.function import GiveUp

if TYPE_CHECKING:
    from orchestra.workers.pipeline.pipeline import Pipeline

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
F = TypeVar("F", covariant=True)


class _Like(Protocol[F]):
    """Types cannot say "each parameter, or a step of it", so the overloads spell it out for up to four."""

    @property
    def function(self) -> F: ...


class Function(Generic[P, R]):
    """Calling it gives a step. `function` is the plain one, to call at once."""

    def __init__(
        self, flow: "Pipeline", function: Callable[P, Any], name: str, max_attempts: int | None
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = name
        self.max_attempts = max_attempts
        self._flow = flow
        self._signature = inspect.signature(function)

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Step[R]: ...
    @overload
    def __call__(self: _Like[Callable[[A], Any]], a: Step[A], /) -> Step[R]: ...
    @overload
    def __call__(self: _Like[Callable[[A, B], Any]], a: A | Step[A], b: B | Step[B], /) -> Step[R]: ...
    @overload
    def __call__(
        self: _Like[Callable[[A, B, C], Any]], a: A | Step[A], b: B | Step[B], c: C | Step[C], /
    ) -> Step[R]: ...
    @overload
    def __call__(
        self: _Like[Callable[[A, B, C, D], Any]],
        a: A | Step[A],
        b: B | Step[B],
        c: C | Step[C],
        d: D | Step[D],
        /,
    ) -> Step[R]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Step[R]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidInput(f"{self.name}{self._signature}: {error}.") from None
        return self._flow.add(Call(self, bound.arguments))

    def map(self: _Like[Callable[[A], Any]], items: Iterable[A] | Step[Iterable[A]]) -> Step[list[R]]:
        """Call it for each item, side by side. The results keep the order of the items."""
        assert isinstance(self, Function)
        return self._flow.each(items, self, name=f"{self.name}.map")

    def check_annotations(self) -> None:
        _ = self._adapters

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        """By parameter, and for `return`. Made on first use, since annotations may name later classes."""
        try:
            hints = get_type_hints(self.function, include_extras=True)
            types = {"return": hints.get("return", Any)}
            for name, parameter in self._signature.parameters.items():
                hint: Any = hints.get(name, Any)
                if parameter.kind == parameter.VAR_POSITIONAL:
                    hint = tuple[hint, ...]
                elif parameter.kind == parameter.VAR_KEYWORD:
                    hint = dict[str, hint]
                types[name] = hint
            return {name: TypeAdapter(hint) for name, hint in types.items()}
        except (NameError, PydanticUserError) as error:
            raise InvalidInput(
                f"The annotations of {self.name} cannot be stored as JSON: {str(error).partition('. ')[0]}. "
                "Use plain data, or dataclasses or pydantic models defined at the top of a module."
            ) from None

    def perform(self, arguments: Mapping[str, Any]) -> str | Awaitable[str]:
        """Call it with arguments from JSON, and give its result as JSON."""
        bound = self._signature.bind_partial()
        for name, value in arguments.items():
            with _as_annotated(f"The argument {name!r} of {self.name}"):
                bound.arguments[name] = self._adapters[name].validate_json(json.dumps(value), by_name=True)
        with self._failing():
            result = self.function(*bound.args, **bound.kwargs)
        return self._finish(result) if inspect.isawaitable(result) else self._stored(result)

    def result(self, stored: str) -> Any:
        try:
            return self._adapters["return"].validate_json(stored, by_name=True)
        except ValidationError as error:
            raise InvalidInput(
                f"The stored result of {self.name} no longer fits its annotation: {_problem(error)} "
                f"Run the pipeline with rerun=[{self.name!r}]."
            ) from None

    async def _finish(self, work: Awaitable[Any]) -> str:
        with self._failing():
            result = await work
        return self._stored(result)

    def _stored(self, result: Any) -> str:
        adapter = self._adapters["return"]
        with _as_annotated(f"The result of {self.name}"):
            return adapter.dump_json(adapter.validate_python(result), round_trip=True).decode()

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """Unless attempts were asked for, an exception is final, and only a crash is tried again."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.max_attempts or isinstance(error, GiveUp):
                raise
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            lines = traceback.format_exception(type(error), error, frames)
            raise GiveUp("".join([*traceback.format_exception_only(error), "\n", *lines])) from error


@contextmanager
def _as_annotated(what: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise GiveUp(f"{what} does not fit its annotation: {_problem(error)}") from None
    except ValueError as error:
        raise GiveUp(f"{what} cannot be stored as JSON: {error}") from None


def _problem(invalid: ValidationError) -> str:
    error = invalid.errors()[0]
    place = ".".join(map(str, error["loc"]))
    return f"{place}: {error['msg']}, not {repr(error['input'])[:60]}.".removeprefix(": ")
