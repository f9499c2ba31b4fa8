"""Our own lists, and a plain TODO.md: independent items, unless they say `(after: key)`."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from orchestra.plan.formats import wording
from orchestra.plan.formats.outline import TICKS, Box, Item, Outline
from orchestra.plan.formats.task_list import (
    ASIDE,
    DONE,
    NO_BOX,
    Entry,
    Mistake,
    TaskList,
    derived_key,
    number_repeats,
)

_KEY = re.compile(r"(\*\*|__|`|)(?P<key>\w[\w\u0300-\u036f./-]{0,59}?)(?:\1 ?:|:\1)(?:\s+|$)")
_CODE = r"```.*?```|~~~.*?~~~|`[^`\n]*`"
_AFTER = re.compile(
    rf"{_CODE}|(?<![ \t])[ \t]*([*_]*)\(\s*(?:after|depends\s+on)\b\s*(?P<colon>:?)(?P<names>[^()]*)\)\1",
    re.IGNORECASE | re.DOTALL,
)
_OPENS_AFTER = re.compile(rf"{_CODE}|(?P<open>\(\s*after\s*:)", re.IGNORECASE | re.DOTALL)
_PHASE = re.compile(r"\W*(?:phase|step|stage|milestone)\s+[0-9]", re.IGNORECASE)
_ANCHOR = re.compile(r"\[[^\]]*\]\(#[^)]*\)")

# By each name that `after` may use, the tasks that have it.
_Names = dict[str, list[Box]]


def says_after(outline: Outline) -> bool:
    """No other tool writes `(after: ...)`."""
    return any(found["open"] for item in outline.items for found in _OPENS_AFTER.finditer(item.text()))


def is_todo_path(path: Path) -> bool:
    return path.stem.lower() in ("todo", "todos")


def read_bullets(outline: Outline, path: Path) -> TaskList:
    return read(replace(outline, takes_every_item=True), path, is_todo_path(path))


def read_todo(outline: Outline, path: Path) -> TaskList:
    return read(outline, path, is_todo=True)


def read(outline: Outline, _path: Path, is_todo: bool = False) -> TaskList:
    settings, setting_lines = outline.settings(is_strict=True)
    boxes = [box for box in outline.boxes((*TICKS, "-")) if not _ANCHOR.fullmatch(box.item.first)]
    labels = {box: _KEY.match(box.text.partition("\n")[0]) for box in boxes}
    if is_todo:  # There, "docs: ..." is a topic that many items share.
        uses = Counter(label["key"] for label in labels.values() if label)
        labels = {box: None if label and uses[label["key"]] > 1 else label for box, label in labels.items()}
    known = {label["key"].casefold() for label in labels.values() if label}
    known |= {box.item.number for box in boxes if box.item.number}
    notes = outline.general_notes()
    entries: dict[Box, Entry] = {}
    for box, label in labels.items():
        # In "Remove: the old endpoint", the key is also the verb.
        is_cut = label and not is_todo and not re.fullmatch(r"[A-Z][a-z]+", label["key"])
        prompt, after = _without_after(box, box.text[label.end() :] if label and is_cut else box.text, known)
        if not prompt and (label or after) and not box.is_done:
            raise Mistake(
                box.item.line.number, "this task does not say what to do. Write that after its key."
            )
        if prompt or label:
            # Stored keys of open tasks count the ticks of their steps.
            key = label["key"] if label else derived_key(prompt, with_ticks=not box.is_done)
            entries[box] = outline.entry(box, key, prompt, notes)
            entries[box].after = after
            if not is_todo:  # In a list that was written to be run, only a mark holds a task back.
                entries[box].skipped = DONE if box.is_done else None
            elif not (box.item.has_box or box.is_done) and _is_among_notes(box):
                entries[box].skipped = ASIDE
    found = TaskList(list(entries.values()), settings=settings, setting_lines=setting_lines, is_ours=True)
    if is_todo:
        number_repeats(found.open)
    _refuse_repeats(found.open)
    _resolve(entries)
    _add_unboxed(outline, found)
    phases = {
        title
        for box in entries
        if not box.is_done
        for title in box.item.section.topics
        if _PHASE.match(title)
    }
    if len(phases) > 1 and not any(entry.after or entry.ticked_after for entry in found.open):
        found.warnings.append(
            "The list has phases, but its tasks all run side by side. To run them from top to bottom, give "
            "--format ralph-fixplan. Or order them with (after: KEY)."
        )
    return found


def _is_among_notes(box: Box) -> bool:
    return any(map(wording.NOTES_HEADING.fullmatch, box.item.section.topics))


def _without_after(box: Box, text: str, known: set[str]) -> tuple[str, list[str]]:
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
    if not box.is_done and any(found["open"] for found in _OPENS_AFTER.finditer(prompt)):
        raise Mistake(box.item.line.number, "'(after:' is never closed. Write it as (after: schema, api).")
    return prompt, after


def _refuse_repeats(entries: list[Entry]) -> None:
    first_lines: dict[str, int] = {}
    for entry in entries:
        if (earlier := first_lines.setdefault(entry.key, entry.line)) != entry.line:
            raise Mistake(
                entry.line,
                f"line {earlier} has the key {entry.key!r} too. Begin each with its own, as `login: ...`. "
                "If it is only a topic, give --format todo.",
            )


def _resolve(entries: dict[Box, Entry]) -> None:
    """Turn the names in `after` into keys. An unknown name is passed on, to be reported with a hint."""
    named: _Names = defaultdict(list)
    open_steps: dict[Box, list[str]] = defaultdict(list)
    for box, entry in entries.items():
        is_step = any(parent in entries for parent in box.above)
        for name in {entry.key.casefold(), (not is_step and box.item.number) or entry.key.casefold()}:
            named[name].append(box)
        for parent in box.above if not box.is_done else ():
            open_steps[parent].append(entry.key)
    written = {box: entry.after for box, entry in entries.items()}
    for box, entry in entries.items():
        # An open step of a ticked parent waits for what that waited for.
        names, entry.after = [name for one in (*box.above, box) for name in written.get(one, ())], []
        for name in names if not box.is_done else ():
            found = named[name.casefold()]
            found = [one for one in found if entries[one].key == name] or found
            if len(found) > 1:
                lines = " or ".join(str(entries[one].line) for one in found[:5])
                raise Mistake(
                    entry.line, f"'after: {name}' could mean line {lines}. Give that task a key, and use it."
                )
            if found and found[0].is_done:
                entry.ticked_after.append(entries[found[0]].key)
                entry.after += [key for key in open_steps[found[0]] if found[0] not in box.above]
            else:
                entry.after.append(entries[found[0]].key if found else name)


def _add_unboxed(outline: Outline, found: TaskList) -> None:
    """A plain item in one list with boxes may be a task whose box was forgotten."""

    def is_note(item: Item) -> bool:
        is_finished = item.is_struck or item.section.is_finished
        return bool(item.first) and not (is_finished or any(one.has_box for one in item.with_descendants()))

    runs = {item.run for item in outline.boxed}
    plain = [item for item in outline.items if runs and is_note(item)]
    # Where no box is open, the plain items are all that there could be to run.
    doubtful = [item for item in plain if item.run in runs or not found.open or _is_keyed(item)]
    found.entries += [Entry(derived_key(x.text()), x.line.number, x.text(), skipped=NO_BOX) for x in doubtful]
    found.warn(
        (item.line.number for item in doubtful),
        "In a file with checkboxes, an item without one is a note. To run {}, add [ ], or give "
        "--format bullets.",
    )


def _is_keyed(item: Item) -> bool:
    return bool(re.match(r"[a-z][\w./-]*: ", item.first)) or "(after:" in item.first
