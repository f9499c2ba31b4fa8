"""The pipeline as its author sees it."""

import os
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import PydanticUserError, TypeAdapter

from orchestra import limits
from orchestra.core import Orchestra
from orchestra.errors import InvalidInput, NotFound, did_you_mean
from orchestra.options import Agents, Isolation, OnRetry
from orchestra.plan.formats.source import Source
from orchestra.plan.model import Plan
from orchestra.workers.pipeline.function import Function
from orchestra.workers.pipeline.run import Run
from orchestra.workers.pipeline.steps import FanOut, Gather, Planned, Step
from orchestra.workers.plans import compile_plan
from orchestra.workers.worker.options import WorkerOptions

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
After = Step[Any] | Iterable[Step[Any]]


class Defaults(TypedDict, total=False):
    """The fields that a plan's tasks inherit."""

    priority: int
    max_attempts: int
    timeout: float | str
    cwd: str
    setup: str
    copy: Sequence[str]
    keep: Sequence[str]
    setup_inputs: Sequence[str]
    check: str
    env: Mapping[str, str]
    agent: Agents
    model: str
    allow: Sequence[str]
    permissions: Literal["edit", "full"]
    isolation: Isolation
    sandbox: bool
    network: bool
    on_retry: OnRetry
    expect_change: bool
    allow_files: Sequence[str]
    protect: Sequence[str]
    review: str | bool
    result_schema: Mapping[str, Any]
    accept_red: bool
    tty: bool
    budget_usd: float
    budget_tokens: int


class Settings(Defaults, total=False):
    """The top of a plan."""

    integrate: bool


class Fields(Defaults, total=False):
    key: str
    title: str


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Function[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Function[P, R]: ...


class Pipeline:
    """Functions, commands, agents and approvals. It needs no server, and resumes when run again.

    `directory` is the repository or folder that its commands and agents work in; by default the current one.
    """

    def __init__(
        self,
        name: str,
        *,
        directory: str | os.PathLike[str] = ".",
        base: str | None = None,
        **defaults: Unpack[Settings],
    ) -> None:
        self.name = limits.check_name("A pipeline's name", name)
        self._directory = directory
        self._settings = Source(f"pipeline {name}", {"name": name, "base": base, **defaults})
        self._settings.validate(Plan)
        self._functions: dict[str, Function[..., Any]] = {}
        self._steps: list[Step[Any]] = []

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, directory: str | os.PathLike[str] = ".") -> Self:
        """A plan in TOML, JSON or Markdown. `flow[key]` gives its steps, for more to build on."""
        source = Source.from_file(Path(path))
        compiled = compile_plan(source, Path(directory).resolve())
        flow = cls(compiled.goal.name, directory=directory)
        top = {name: value for name, value in source.table.items() if name not in ("task", "tasks")}
        flow._settings = replace(source, table=top, text="", lines=None, task_list=None)
        written = dict(zip((task.key for task in source.validate(Plan).task), source.tasks, strict=True))
        steps: dict[str | None, Step[str]] = {}
        for new in compiled.tasks:
            fields = {**written[new.key or ""], "key": new.key, "after": []}
            steps[new.key] = flow.add(Planned("task", fields, [steps[str(key)] for key in new.depends_on]))
        return flow

    def __getitem__(self, key: str) -> Step[str]:
        """The command, agent or approval that was given this key."""
        keyed = {one.name: one for one in self._steps if isinstance(one, Planned) and "key" in one.fields}
        if key not in keyed:
            raise NotFound(f"The pipeline {self.name!r} has no step {key!r}.{did_you_mean(key, keyed)}")
        return keyed[key]

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Function[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Function[P, R]: ...
    @overload
    def task(self, /, *, name: str | None = None, max_attempts: int | None = None) -> _Decorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        max_attempts: int | None = None,
    ) -> Any:
        """Make a function, sync or async, give steps. Without `max_attempts`, an exception is final."""
        if max_attempts is not None:
            limits.check_integer("max_attempts", max_attempts, least=1)

        def register(plain: Callable[..., Any]) -> Function[..., Any]:
            called = limits.check_name("A function's name", name or getattr(plain, "__name__", ""))
            earlier = self._functions.get(called)
            # The same one may be defined again, as in a notebook.
            if earlier and (called == "<lambda>" or _origin(earlier.function) != _origin(plain)):
                raise InvalidInput(f"Two functions are named {called!r}. Write @flow.task(name=...) on one.")
            self._functions[called] = Function(self, plain, called, max_attempts)
            return self._functions[called]

        return register if function is None else register(function)

    def shell(self, command: str, *, after: After = (), **fields: Unpack[Fields]) -> Step[str]:
        """A command. Its result is what it writes to $ORCHESTRA_RESULT_FILE, or else "ok"."""
        return self._planned("shell", {"run": command, **fields}, after)

    @overload
    def agent(self, prompt: str, *, after: After = (), **fields: Unpack[Fields]) -> Step[str]: ...
    @overload
    def agent(
        self, prompt: str, *, returns: type[R], after: After = (), **fields: Unpack[Fields]
    ) -> Step[R]: ...
    def agent(
        self, prompt: str, *, returns: Any = None, after: After = (), **fields: Unpack[Fields]
    ) -> Step[Any]:
        """A coding agent. It gets the code and results of `after`, and its result is its last message.

        With `returns`, such as a dataclass, its result is a value of that type.
        """
        if returns is None:
            return self._planned("agent", {"prompt": prompt, **fields}, after)
        if "result_schema" in fields:
            raise InvalidInput("An agent step takes `returns` or `result_schema`, not both.")
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(returns)
            typed = {"prompt": prompt, **fields, "result_schema": adapter.json_schema()}
        except PydanticUserError as error:
            raise InvalidInput(
                f"An agent cannot return {returns!r}: {str(error).partition('. ')[0]}. "
                "Use plain data, or a dataclass or a pydantic model."
            ) from None
        return self._planned("agent", typed, after, adapter)

    def approval(self, question: str, *, after: After = (), key: str | None = None) -> Step[str]:
        """A gate that a person opens. Until then `run` does all that it can, and raises StepWaiting."""
        return self._planned("approval", {"approval": question, **({"key": key} if key else {})}, after)

    def gather(self, steps: Iterable[Step[R]]) -> Step[list[R]]:
        """Several steps as one, which gives their results in order."""
        return Gather(list(steps))

    def each(
        self,
        items: Iterable[Item] | Step[Iterable[Item]],
        make: Callable[[Item], Step[R]],
        *,
        name: str = "each",
    ) -> Step[list[R]]:
        """A step for each item. If `items` is a step, `make` is called once its list is known."""
        if isinstance(items, Step):
            return self.add(FanOut(name, items, make))
        if isinstance(items, str | bytes):
            raise InvalidInput(f"{name} needs a list, not the text {items[:40]!r}.")
        return self.gather(map(make, items))

    def add(self, step: Step[R]) -> Step[R]:
        # What a fan-out makes belongs to one run.
        if step.branch is None:
            self._steps.append(step)
        return step

    @overload
    def run(
        self,
        step: Step[R],
        *,
        jobs: int = 3,
        rerun: Collection[str] = (),
        fresh: bool = False,
        land: bool = False,
        orchestra: Orchestra | None = None,
        **options: Unpack[WorkerOptions],
    ) -> R: ...
    @overload
    def run(
        self,
        *,
        jobs: int = 3,
        rerun: Collection[str] = (),
        fresh: bool = False,
        land: bool = False,
        orchestra: Orchestra | None = None,
        **options: Unpack[WorkerOptions],
    ) -> None: ...
    def run(
        self,
        step: Step[Any] | None = None,
        *,
        jobs: int = 3,
        rerun: Collection[str] = (),
        fresh: bool = False,
        land: bool = False,
        orchestra: Orchestra | None = None,
        **options: Unpack[WorkerOptions],
    ) -> Any:
        """Work out a step and give its value; or, without one, run every step made so far.

        Finished steps are kept, except those whose code has changed, those named in `rerun`, and what
        follows either. `fresh` keeps none.
        With `land`, its commits then go onto its base branch. `options` are the worker's.
        """
        if not isinstance(step, Step | None):
            raise InvalidInput(f"run takes a step, not {step!r}. Call the function, or use flow.gather.")
        if step is None and not self._steps:
            raise InvalidInput(f"The pipeline {self.name!r} has no steps. Call one of its functions first.")
        target = Gather(self._steps) if step is None else step
        names = [rerun] if isinstance(rerun, str) else list(rerun)
        with nullcontext(orchestra) if orchestra else Orchestra.open() as opened:
            run = Run(
                opened,
                self._settings,
                Path(self._directory).resolve(),
                target,
                names,
                self._functions.values(),
            )
            value = run.finish(fresh, {"count": jobs, **options}, land)
        return None if step is None else value

    def _planned(
        self, kind: str, fields: Mapping[str, Any], after: After, returns: TypeAdapter[Any] | None = None
    ) -> Step[str]:
        # Checked here, so that the traceback shows the line with the mistake.
        Source(self._settings.name, {"task": [{"key": kind, **fields}]}).validate(Plan)
        parents = [after] if isinstance(after, Step | str) else list(after)
        return self.add(Planned(kind, fields, parents, returns))


def _origin(function: Callable[..., Any]) -> tuple[object, ...]:
    return getattr(function, "__module__", None), getattr(function, "__qualname__", None)
