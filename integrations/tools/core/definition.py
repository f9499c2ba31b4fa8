"""Turning a function into a tool. Its parameters are the arguments, and its docstring the description."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.alias_generators import to_camel

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.org.authority import Right
from orchestra.validation import describe

Reply = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Reply])

REPLY_CHARACTERS = 10_000
WAIT_MS = 25_000

Positive = Annotated[int, Field(gt=0, le=2**53)]
Natural = Annotated[int, Field(ge=0, le=2**53)]
Milliseconds = Annotated[int, Field(ge=0, le=limits.INTEGER * 1000)]
PositiveMs = Annotated[int, Field(gt=0, le=limits.INTEGER * 1000)]
MaxChars = Annotated[int, Field(ge=1000, description="Longest reply")]
RequestId = Annotated[str | None, Field(max_length=200, description="A repeat returns the first result")]


@dataclass(frozen=True)
class Tool:
    name: str
    function: Callable[..., Reply]
    # The set that MCP serves it in. None keeps it to the CLI.
    tool_set: str | None
    right: Right
    destructive: bool

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            one.name: (one.annotation, ... if one.default is one.empty else one.default) for one in parameters
        }
        config = ConfigDict(extra="forbid", strict=True, alias_generator=json_name)
        return create_model(self.name, __config__=config, **fields)

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        schema = self._arguments.model_json_schema()
        return dict(_slim(schema, schema.pop("$defs", {})))

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return vars(self._arguments.model_validate(arguments))
        except ValidationError as invalid:
            known = [json_name(name) for name in self._arguments.model_fields]
            problems = [describe(error, error["loc"], known, "argument") for error in invalid.errors()[:5]]
            raise InvalidInput(f"{self.name}: {' '.join(problems)}") from None


TOOLS: dict[str, Tool] = {}


def tool(tool_set: str | None, right: Right, *, destructive: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TOOLS[function.__name__] = Tool(function.__name__, function, tool_set, right, destructive)
        return function

    return register


def json_name(name: str) -> str:
    """`task_id` is `taskId`, and `from_` is `from`."""
    return to_camel(name.removesuffix("_"))


def _slim(schema: Any, definitions: dict[str, Any]) -> Any:
    """Every character of a schema costs each agent context, so what tells it nothing is left out."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if "$ref" in schema:
        schema |= definitions[schema.pop("$ref").rpartition("/")[2]]
    if schema.get("default", ...) is None:
        del schema["default"]
        choices = [choice for choice in schema.pop("anyOf", []) if choice != {"type": "null"}]
        return _slim(schema | (choices[0] if len(choices) == 1 else {"anyOf": choices}), definitions)
    slim: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "properties":
            slim[key] = {name: _slim(one, definitions) for name, one in value.items()}
        elif key == "anyOf":
            slim[key] = [_slim(one, definitions) for one in value]
        elif key != "title" and not (key in ("maximum", "minimum") and abs(value) >= limits.INTEGER):
            slim[key] = value if key == "default" else _slim(value, definitions)
    return slim
