"""The keys of a plan, of its tasks, and of a repository's `orchestra.toml`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
)
from pydantic.alias_generators import to_camel

from orchestra import limits, result_schema
from orchestra.clock import parse_duration
from orchestra.options import Option, Spec, Type, Where, options_in
from orchestra.queue.budgets import MOST_DOLLARS, MOST_TOKENS, Limit


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    """People write `PORT = 8080` and `key = 1` without quotes."""
    if isinstance(value, float):
        raise ValueError("a number with a point may lose digits: 3.10 reads as 3.1. Put it in quotes.")
    return str(value).lower() if isinstance(value, bool | int) else value


def _one_or_several(names: tuple[str, ...]) -> str | tuple[str, ...]:
    return names[0] if len(names) == 1 else names


def _reviewer(value: Any) -> bool | str:
    if not isinstance(value, bool | str):
        raise ValueError("give an agent's name, or true for the task's own agent.")
    return value if isinstance(value, bool) else limits.check_name("It", value)


def _inside(path: str) -> str:
    if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
        raise ValueError(
            f"{path!r} must be a path inside the project, relative to the folder of its orchestra.toml "
            "or else to the repository's root."
        )
    return path


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} cannot be the name of an environment variable.")
    return name


Text = Annotated[str, AfterValidator(lambda text: limits.check_text("It", text, limits.COMMAND_BYTES))]
Name = Annotated[str, BeforeValidator(_as_text), AfterValidator(lambda text: limits.check_name("It", text))]
Prose = Annotated[str, AfterValidator(lambda text: limits.check_text("It", text, limits.PAYLOAD_BYTES))]
InsidePath = Annotated[Text, AfterValidator(_inside)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(parse_duration)]
Environment = dict[Annotated[Text, AfterValidator(_variable)], Annotated[Text, BeforeValidator(_as_text)]]


_ANNOTATIONS: dict[Type, Any] = {
    Type.COMMAND: Text,
    Type.PROSE: Prose,
    Type.NAME: Name,
    Type.PATH: InsidePath,
    Type.BOOLEAN: bool,
    Type.SECONDS: Seconds,
    Type.DOLLARS: Annotated[float, Field(ge=0, le=MOST_DOLLARS)],
    Type.TOKENS: Annotated[int, Field(ge=0, le=MOST_TOKENS)],
    Type.VARIABLES: Environment,
    Type.GLOBS: Annotated[tuple[InsidePath, ...], BeforeValidator(_as_list)],
    Type.COMMANDS: Annotated[tuple[Text, ...], BeforeValidator(_as_list)],
    Type.AGENTS: Annotated[
        tuple[Name, ...], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_one_or_several)
    ],
    Type.REVIEWER: Annotated[Any, AfterValidator(_reviewer)],
    Type.SCHEMA: Annotated[Any, AfterValidator(result_schema.checked)],
}
# BaseModel has a method named `copy`.
_ATTRIBUTES = {"copy": "copies"}
_ON_TASK, _AT_TOP = options_in(Where.TASK), options_in(Where.TOP)


def _field(name: str, option: Option) -> Any:
    annotation: Any = Literal[option.choices] if option.choices else _ANNOTATIONS[option.type]
    return annotation | None, Field(default=None, alias=name if name in _ATTRIBUTES else None)


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=AliasGenerator(validation_alias=lambda name: AliasChoices(name, to_camel(name))),
    )

    priority: int | None = Field(default=None, ge=-limits.INTEGER, le=limits.INTEGER)
    max_attempts: int | None = Field(default=None, ge=1, le=limits.INTEGER)


if TYPE_CHECKING:
    _Options = _Table
else:
    _Options = create_model(
        "_Options",
        __base__=_Table,
        **{_ATTRIBUTES.get(name, name): _field(name, one) for name, one in options_in(Where.PLAN).items()},
    )


class Defaults(_Options):
    """What a task may inherit from its plan, and a plan from its repository."""

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @property
    def budget(self) -> Limit:
        """A task's is its own. A plan's or a repository's is for the whole goal."""
        spec = self._spec(_ON_TASK)
        return Limit(spec.budget_usd, spec.budget_tokens)

    def spec(self) -> Spec:
        """With its paths as they were written."""
        return self._spec(_AT_TOP)

    def _spec(self, names: Iterable[str]) -> Spec:
        return Spec(**{name: getattr(self, _ATTRIBUTES.get(name, name)) for name in names})


class PlanTask(Defaults):
    key: Name
    title: Annotated[str, AfterValidator(lambda text: limits.check_text("It", text, limits.TITLE_BYTES))] = ""
    context: Prose | None = None
    after: Annotated[tuple[Name, ...], BeforeValidator(_as_list)] = ()

    @field_validator(*_AT_TOP.keys() - _ON_TASK.keys(), mode="before")
    @classmethod
    def _refuse_on_a_task(cls, value: object) -> None:
        if value is not None:
            raise ValueError("it applies to the whole plan. Move it to the top, above the first task.")

    def spec(self) -> Spec:
        spec = replace(self._spec(_ON_TASK), context=self.context or None)
        return spec if spec.check is None else replace(spec, own_check=True)


class Plan(Defaults):
    name: Name | None = None
    base: Name | None = None
    task: list[PlanTask] = Field(default=[], validation_alias=AliasChoices("task", "tasks"))
