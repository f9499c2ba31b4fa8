"""The keys of a plan, of its tasks, and of a repository's `orchestra.toml`."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)
from pydantic.alias_generators import to_camel

from orchestra import limits
from orchestra.clock import parse_duration
from orchestra.options import Isolation, OnRetry, Spec
from orchestra.queue.budgets import MOST_DOLLARS, MOST_TOKENS, Limit


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    """People write `PORT = 8080` and `key = 1` without quotes."""
    if isinstance(value, float):
        raise ValueError("a number with a point may lose digits: 3.10 reads as 3.1. Put it in quotes.")
    return str(value).lower() if isinstance(value, bool | int) else value


def _inside(path: str) -> str:
    if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
        raise ValueError(f"{path!r} must be a path inside the repository, relative to its root.")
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


class Defaults(BaseModel):
    """What a task may inherit from its plan, and a plan from its repository."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=AliasGenerator(validation_alias=lambda name: AliasChoices(name, to_camel(name))),
    )

    priority: int | None = Field(default=None, ge=-limits.INTEGER, le=limits.INTEGER)
    max_attempts: int | None = Field(default=None, ge=1, le=limits.INTEGER)
    run: Text | None = None
    prompt: Prose | None = None
    approval: Prose | None = None
    setup: Text | None = None
    check: Text | None = None
    # BaseModel has a method of this name.
    copies: Annotated[tuple[InsidePath, ...], BeforeValidator(_as_list)] | None = Field(
        default=None, alias="copy"
    )
    env: Environment | None = None
    cwd: InsidePath | None = None
    timeout: Seconds | None = None
    isolation: Isolation | None = None
    sandbox: bool | None = None
    network: bool | None = None
    on_retry: OnRetry | None = None
    expect_change: bool | None = None
    allow_files: Annotated[tuple[InsidePath, ...], BeforeValidator(_as_list)] | None = None
    tty: bool | None = None
    agent: Name | None = None
    model: Name | None = None
    allow: Annotated[tuple[Text, ...], BeforeValidator(_as_list)] | None = None
    permissions: Literal["edit", "full"] | None = None
    # A task's is its own. A plan's or a repository's is for the whole goal.
    budget_usd: float | None = Field(default=None, ge=0, le=MOST_DOLLARS)
    budget_tokens: int | None = Field(default=None, ge=0, le=MOST_TOKENS)

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @property
    def budget(self) -> Limit:
        return Limit(self.budget_usd, self.budget_tokens)

    def spec(self) -> Spec:
        shared = Defaults.model_fields.keys() - {
            "priority",
            "max_attempts",
            "copies",
            "budget_usd",
            "budget_tokens",
        }
        return Spec(copy=self.copies, **{name: getattr(self, name) for name in shared})


class PlanTask(Defaults):
    key: Name
    title: Annotated[str, AfterValidator(lambda text: limits.check_text("It", text, limits.TITLE_BYTES))] = ""
    after: Annotated[tuple[Name, ...], BeforeValidator(_as_list)] = ()


class Plan(Defaults):
    name: Name | None = None
    base: Name | None = None
    task: list[PlanTask] = Field(default=[], validation_alias=AliasChoices("task", "tasks"))
