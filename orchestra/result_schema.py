"""A task's `result_schema`: checking the JSON Schema itself, and an answer against it."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from orchestra.errors import InvalidInput

# Claude Code takes it as one argument.
_MOST_BYTES = 64 << 10
_MOST_PROBLEMS = 10
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Misfit(ValueError):
    """The message tells the answer's author what is wrong with it."""


def checked(schema: object) -> dict[str, Any]:
    """A schema, from a table or from its JSON text."""
    # It is slow to import, and few tasks have a schema.
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        text = schema if isinstance(schema, str) else json.dumps(schema, default=dict)
        plain = _parse(text)
        if not isinstance(plain, dict):
            raise ValueError('it is no table, such as {"type": "object"}')
        if len(json.dumps(plain)) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES >> 10} KiB")
        _validator(plain).check_schema(plain)
    except SchemaError as error:
        raise InvalidInput(f"result_schema is no JSON Schema: {error.json_path}: {error.message}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        hint = " Give the schema itself, not a path." if isinstance(error, json.JSONDecodeError) else ""
        raise InvalidInput(f"result_schema is no JSON Schema: {error}.{hint}") from None
    resolver = Registry().resolver_with_root(Resource.from_contents(plain, DRAFT202012))
    for reference in _references(plain):
        try:
            is_schema = isinstance(resolver.lookup(reference).contents, dict | bool)
        except (Unresolvable, ValueError, TypeError):
            is_schema = False
        if not is_schema:
            raise InvalidInput(f"result_schema refers to {reference}. Put that schema in its `$defs`.")
    return plain


def fit(answer: str, schema: Mapping[str, Any]) -> str:
    """The answer as plain JSON. It may be JSON as a whole, or end with a block of code that is."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    for text in (answer, *_FENCED.findall(answer)[-1:]):
        with suppress(ValueError, RecursionError):
            value = _parse(text)
            break
    else:
        raise Misfit(f"It is not JSON: {answer[:200]!r}")
    kind = _validator(schema)
    # With an empty registry, no reference is ever fetched.
    errors = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER).iter_errors(value)
    try:
        problems = [f"{one.json_path}: {one.message[:300]}" for one in islice(errors, _MOST_PROBLEMS)]
    except RecursionError:
        raise Misfit("It is nested too deeply, or a `$ref` in the schema leads back to itself.") from None
    except Unresolvable as error:
        raise Misfit(f"The schema refers to {error.ref}, which is not in it.") from None
    if problems:
        raise Misfit("\n".join(problems))
    return json.dumps(value, ensure_ascii=False)


def _validator(schema: Mapping[str, Any]) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, Draft202012Validator)


def _parse(text: str) -> Any:
    def finite(word: str) -> float:
        if not math.isfinite(number := float(word)):
            raise ValueError(f"{word} is no finite number")
        return number

    return json.loads(text, parse_constant=finite, parse_float=finite)


def _references(part: object) -> Iterator[str]:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(part, dict) and isinstance(reference := part.get(keyword), str):
            yield reference
    for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(child)
