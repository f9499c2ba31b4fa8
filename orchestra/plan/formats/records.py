"""The objects of a JSON list, each with the places of its values, so that one can be changed alone."""

import json
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestra.plan.formats.task_list import Edit, Mistake

# An id such as 3.10 keeps its digits.
_DECODER = json.JSONDecoder(parse_float=lambda digits: digits.removesuffix(".0"))
_BETWEEN = re.compile(r"[\s,:\ufeff]*")


class Document:
    def __init__(self, text: str) -> None:
        self.text = text
        self._line_ends = [found.start() for found in re.finditer(r"\r\n?|\n", text)]

    def line(self, offset: int) -> int:
        return bisect(self._line_ends, offset) + 1

    def skip(self, offset: int) -> int:
        found = _BETWEEN.match(self.text, offset)
        return found.end() if found else offset

    def value(self, offset: int) -> tuple[Any, int]:
        """With where it ends."""
        try:
            return _DECODER.raw_decode(self.text, offset)
        except json.JSONDecodeError as error:
            raise Mistake(self.line(error.pos), f"invalid JSON: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise Mistake(self.line(offset), f"invalid JSON: {error}.") from None

    def records(self, offset: int = 0) -> Iterator["Record"]:
        """Those that follow one another, up to the end of the text or of their array."""
        while (offset := self.skip(offset)) < len(self.text) and self.text[offset] != "]":
            values, end = self.value(offset)
            if not isinstance(values, dict):
                raise Mistake(self.line(offset), "this must be an object, in braces.")
            yield Record(self, offset, values)
            offset = end


@dataclass(eq=False)
class Record:
    document: Document
    start: int
    values: dict[str, Any]

    @property
    def line(self) -> int:
        return self.document.line(self.start)

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        document, places, offset = self.document, {}, self.start + 1
        while document.text[offset := document.skip(offset)] != "}":
            name, offset = document.value(offset)
            start = document.skip(offset)
            offset = document.value(start)[1]
            places[name] = start, offset
        return places

    def text(self, name: str) -> str:
        """A missing field and null are empty, and an array is a list of bullets."""
        value = self.values.get(name)
        if isinstance(value, list):
            return "\n".join(f"- {_as_text(one)}" for one in value)
        return "" if value is None else _as_text(value)

    def word(self, name: str) -> str:
        """A status or a type, however it is spelt."""
        return re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", self.text(name)).lower()).strip("-")

    def labelled(self, name: str, label: str) -> str:
        return self.text(name) and f"{label}:\n{self.text(name)}"

    def required(self, name: str) -> str:
        if not self.text(name):
            raise Mistake(self.line, f"this task has no {name!r}. Give it one.")
        return self.text(name)

    def array(self, name: str) -> list[Any]:
        value = self.values.get(name) or []
        if not isinstance(value, list):
            raise Mistake(self.line, f"{name!r} must be an array, in square brackets.")
        return value

    def children(self, name: str) -> list["Record"]:
        return list(self.document.records(self._places[name][0] + 1)) if self.array(name) else []

    def child(self, name: str) -> "Record":
        return next(self.document.records(self._places[name][0]))

    def set(self, name: str, value: object) -> Edit:
        if name in self._places:
            return Edit(*self._places[name], json.dumps(value))
        end = max(end for _, end in self._places.values())
        return Edit(end, end, f",{json.dumps(name)}:{json.dumps(value)}")


def by_id(records: list[tuple[str, Record]]) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for key, record in records:
        if found.setdefault(key, record) is not record:
            raise Mistake(record.line, f"line {found[key].line} has the id {key} too. Give each its own.")
    return found


def _as_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return re.sub("\r\n?", "\n", text).strip()
