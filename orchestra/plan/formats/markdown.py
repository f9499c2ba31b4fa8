"""A Markdown list as a plan: each item is a prompt for an agent.

It reads lines, and not CommonMark, by whose rules `-[ ] task` is prose, an indented list is code, and details
set two spaces under `1.` are a list of their own.
"""

import hashlib
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestra.errors import InvalidInput

_BOX = r"\[(?P<tick>[ xX✓✔-]?|\s*[xX]\s*)\](?![(\[])"
_ITEM = re.compile(
    rf"""(?: (?: [-*+•–—] | (?P<number>[0-9]{{1,9}})[.)] ) (?: \s+ | $ | (?=\[.?\]) )
           | (?: [-•] | (?P<tight>[0-9]{{1,9}})[.)] ) (?=[^\W\d])
           | (?=\[[ xX]\]\s) )
        (?:{_BOX}\s*)? (?P<text>.*)""",
    re.VERBOSE,
)
_KEY = re.compile(r"(\*\*|__|`|)(?P<key>\w[\w\u0300-\u036f./-]{0,59}?)(?:\1 ?:|:\1)(?:\s+|$)")
_CODE = r"```.*?```|~~~.*?~~~|`[^`\n]*`"
_AFTER = re.compile(
    rf"{_CODE}|(?<![ \t])[ \t]*([*_]*)\(\s*(?:after|depends\s+on)\b\s*(?P<colon>:?)(?P<names>[^()]*)\)\1",
    re.IGNORECASE | re.DOTALL,
)
_UNCLOSED_AFTER = re.compile(rf"{_CODE}|(?P<open>\(\s*after\s*:)", re.IGNORECASE | re.DOTALL)
_BREAK = re.compile(r"#{1,6}(\s.*)?|([-*_=])(\s*\2){2,}")
_FENCE = re.compile(r"`{3,}(?!.*`)|~{3,}")
_SETTING = re.compile(r"""([\w-]+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(.+))""")
_KEY_WORDS = 4
_TITLE_CHARACTERS = 100


@dataclass(frozen=True)
class MarkdownPlan:
    table: dict[str, Any]
    # The line of each task, by its index, and of each setting, by its name.
    lines: dict[int | str, int]
    # By a task's key, its dependencies that are ticked off. The table leaves them out.
    ticked_after: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class _Item:
    line: int
    indent: int
    number: str | None
    is_done: bool
    first: str
    rest: list[str] = field(default_factory=list)


class _Mistake(Exception):
    """Its arguments are the line and the message."""


def has_list(text: str) -> bool:
    return any(re.match(r"\s*([-*+]|[0-9]+[.)])\s", line) for line in text.split("\n"))


def parse(text: str, source: str) -> MarkdownPlan:
    lines = re.split(r"\r\n?|\n", text.removeprefix("\N{BYTE ORDER MARK}"))
    plan = MarkdownPlan({}, {})
    try:
        items = _items(lines, _read_settings(lines, plan))
        _read_tasks(items, plan)
    except _Mistake as mistake:
        raise InvalidInput(f"{source}:{mistake.args[0]}: {mistake.args[1]}") from None
    if not items:
        raise InvalidInput(f"{source}: it has no list of tasks. Begin each with a dash: - Add a CSV export")
    if not plan.table["task"]:
        raise InvalidInput(f"{source}: every task is ticked off, so there is nothing to run.")
    return plan


def _read_settings(lines: list[str], plan: MarkdownPlan) -> int:
    """Front matter, between two lines of `---`. Gives the index of the line after it."""
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines[first].strip() != "---" or not _SETTING.match("\n".join(lines[first + 1 : first + 9]).strip()):
        return 0
    for number, line in enumerate(map(str.strip, lines[first + 1 :]), first + 2):
        if line == "---":
            return number
        if line and not line.startswith("#"):
            setting = _SETTING.fullmatch(line)
            if not setting or setting[1] in plan.table or setting[1] in ("task", "tasks"):
                raise _Mistake(
                    number, "give each setting once, as `check: pytest -q`, and end them with ---."
                )
            plan.table[setting[1]] = setting[setting.lastindex or 0]
            plan.lines[setting[1]] = number
    raise _Mistake(first + 1, "these settings never end. Close them with a line of ---.")


def _items(lines: list[str], start: int) -> list[_Item]:
    items: list[_Item] = []
    current: _Item | None = None
    for number, indent, text, follows_blank in _blocks(lines, start):
        if current and indent >= current.indent + 2:
            current.rest += [""] * follows_blank + [" " * indent + text]
        elif _BREAK.fullmatch(text):
            current = None
        elif item := _ITEM.fullmatch(text):
            is_done = bool((item["tick"] or "").strip() or re.fullmatch(r"~~[^~]+~~", item["text"]))
            current = _Item(number, indent, item["number"] or item["tight"], is_done, item["text"])
            items.append(current)
        elif current and (not follows_blank or _FENCE.match(text)):
            current.rest.append(" " * indent + text)
        else:
            current = None
    return items


def _blocks(lines: list[str], start: int) -> Iterator[tuple[int, int, str, bool]]:
    """Each line with text: its number, indent, text, and whether a blank came before. Fenced code is one."""
    numbered = enumerate(lines[start:], start + 1)
    follows_blank = False
    for number, line in numbered:
        text = line.strip()
        indent = len(line[: len(line) - len(line.lstrip())].expandtabs(4))
        if fence := _FENCE.match(text):
            code = _until(numbered, rf"^\s*{fence[0]}+\s*$", number, "code block", fence[0])
            text = "\n".join([text, *code])
        elif text.startswith("<!--"):
            last = text if "-->" in text else _until(numbered, "-->", number, "comment", "-->")[-1]
            text = last.partition("-->")[2].strip()
            if not text:
                continue
        if text:
            yield number, indent, text, follows_blank
        follows_blank = not text


def _until(numbered: Iterator[tuple[int, str]], end: str, opened: int, what: str, closer: str) -> list[str]:
    taken = []
    for _, line in numbered:
        taken.append(line)
        if re.search(end, line):
            return taken
    raise _Mistake(opened, f"this {what} never ends, and would hide the tasks below. Close it with {closer}.")


def _read_tasks(items: list[_Item], plan: MarkdownPlan) -> None:
    labelled = [(item, *_label_and_text(item)) for item in items]
    known = {label.casefold() for _, label, _ in labelled if label}
    known |= {item.number for item in items if item.number}
    tasks: list[tuple[_Item, str, str, list[str]]] = []
    by_name: dict[str, list[tuple[_Item, str]]] = {}
    for item, label, text in labelled:
        prompt, after = _without_after(item, text, known)
        if not prompt and (label or after) and not item.is_done:
            raise _Mistake(item.line, "this task does not say what to do. Write that after its key.")
        if prompt or label:
            key = label or _derived_key(prompt)
            for name in {key.casefold(), item.number or key.casefold()}:
                by_name.setdefault(name, []).append((item, key))
            tasks += [] if item.is_done else [(item, key, prompt, after)]
    first_lines: dict[str, int] = {}
    plan.table["task"] = []
    for index, (item, key, prompt, after) in enumerate(tasks):
        if (earlier := first_lines.setdefault(key, item.line)) != item.line:
            raise _Mistake(
                item.line,
                f"line {earlier} has the key {key!r} too. Begin each with its own, as `login: ...`.",
            )
        parents = [_dependency(item, name, by_name) for name in after]
        keys = [parent for parent, is_done in parents if not is_done]
        if ticked := [parent for parent, is_done in parents if is_done]:
            plan.ticked_after[key] = ticked
        title = prompt.partition("\n")[0][:_TITLE_CHARACTERS]
        plan.table["task"].append({"key": key, "title": title, "prompt": prompt, "after": keys})
        plan.lines[index] = item.line


def _label_and_text(item: _Item) -> tuple[str | None, str]:
    first = item.first.strip("~") if item.is_done else item.first
    label = _KEY.match(first)
    # In "Remove: the old endpoint", the key is also the verb.
    if label and not re.fullmatch(r"[A-Z][a-z]+", label["key"]):
        first = first[label.end() :]
    return label and label["key"], f"{first}\n{textwrap.dedent(chr(10).join(item.rest))}"


def _without_after(item: _Item, text: str, known: set[str]) -> tuple[str, list[str]]:
    after: list[str] = []

    def take(found: re.Match[str]) -> str:
        words = (word.strip("`*#'\"") for word in re.split(r"[\s,;&]+", found["names"] or ""))
        names = [word for word in words if word and word.lower() != "and"]
        # Without its colon, "(after lunch)" is prose.
        if not (found["colon"] or (names and all(name.casefold() in known for name in names))):
            return found[0]
        after.extend(names)
        return ""

    prompt = _AFTER.sub(take, text).strip()
    if not item.is_done and any(found["open"] for found in _UNCLOSED_AFTER.finditer(prompt)):
        raise _Mistake(item.line, "'(after:' is never closed. Write it as (after: schema, api).")
    return prompt, after


def _dependency(item: _Item, name: str, by_name: dict[str, list[tuple[_Item, str]]]) -> tuple[str, bool]:
    """Its key, and whether it is ticked off. An unknown name is passed on, to be reported with a hint."""
    found = by_name.get(name.casefold(), [])
    found = [one for one in found if one[1] == name] or found
    if len(found) > 1:
        lines = " or ".join(str(one.line) for one, _ in found[:5])
        raise _Mistake(
            item.line, f"'after: {name}' could mean line {lines}. Give that task a key, and use it."
        )
    return (found[0][1], found[0][0].is_done) if found else (name, False)


def _derived_key(prompt: str) -> str:
    """From the task's own words alone, so that no other line can change it."""
    text = " ".join(unicodedata.normalize("NFC", prompt).split())
    slug = "-".join(re.findall(r"[^\W_]+", text.lower())[:_KEY_WORDS])[:30].strip("-") or "task"
    return f"{slug}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"
