"""beads' `.beads/issues.jsonl`: one issue on each line, with its dependencies."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestra.errors import listing
from orchestra.plan.formats.records import Document, Record
from orchestra.plan.formats.task_list import (
    BLOCKED,
    DONE,
    Entry,
    TaskList,
    hold_back_blocked,
    paragraphs,
    shortened,
)
from orchestra.plan.formats.wording import only_verifies

_BEGUN = ("in-progress", "hooked")
_OPEN = ("", "open", *_BEGUN)
_GROUPS = "only groups other issues"
_CONTAINERS = ("epic", "molecule", "milestone", "convoy")
# Records that beads keeps for its agents, and questions for people.
_NO_WORK = ("message", "gate", "event", "agent", "role", "rig", "merge-request", "decision")
_ORDER = ("blocks", "parent-child", "waits-for", "conditional-blocks")
_NO_ORDER = (
    *("related", "relates-to", "discovered-from", "replies-to", "duplicates", "supersedes"),
    *("tracks", "until"),
    *("authored-by", "assigned-to", "approved-by", "attests", "caused-by", "validates", "delegated-from"),
)
_USUAL_PRIORITY = 2
_MOST_WARNINGS = 10

# By a dependency's type and an issue's id, the ids that it points to.
_Links = dict[tuple[str, str], list[str]]


def has_its_marks(first: dict[str, Any]) -> bool:
    return {"id", "title"} <= first.keys() or "_type" in first


def read(document: Document, _path: Path) -> TaskList:
    records = [one for one in document.records() if one.text("_type") in ("", "issue")]
    issues: dict[str, Record] = {}
    # A merge can leave an issue in the file twice.
    for record in sorted(records, key=lambda one: _time(one, "updated_at")):
        issues[record.required("id")] = record
    deleted = {key for key, one in issues.items() if one.word("status") == "tombstone"}
    # Such an issue blocks nothing, and passes on no blocker of its own.
    settled = {key for key, one in issues.items() if one.word("status") in ("closed", "pinned")}
    issues = {key: issues[key] for key in sorted(issues.keys() - deleted, key=lambda key: issues[key].start)}
    links: _Links = defaultdict(list)
    warnings = []
    for key, issue in issues.items():
        for link in issue.children("dependencies"):
            kind, target = link.word("type") or "blocks", link.required("depends_on_id")
            links[kind, key].append(target)
            is_missing = not (target in issues or target in deleted or target.startswith("external:"))
            if issue.word("status") == "closed" or kind in _NO_ORDER:
                continue
            if kind not in _ORDER:
                warnings.append(f"{key} has a dependency of the unknown type {kind!r}, which orders nothing.")
            elif is_missing:
                warnings.append(f"{key} waits for {target}, which is not in the list.")
        for parent in links["parent-child", key]:
            links["children", parent].append(key)
    entries = {key: _entry(key, issue) for key, issue in issues.items()}
    for key, entry in entries.items():
        parents = [one for one in _reach(links, "parent-child", key) if one in issues]
        holders = [key, *(one for one in parents if one not in settled)]
        blockers = _blockers(links, key)
        for parent in holders[1:]:
            # A parent that waits for its own children holds none of them back.
            if inherited := set(_blockers(links, parent)):
                blockers += sorted(inherited.difference(_reach(links, "children", parent)))
        # A parent is closed after its children, so a child that waited for it would never start.
        names = (name for name in (*blockers, *links["children", key]) if name not in parents)
        waited = (name for name in names if name in issues and issues[name].word("status") != "pinned")
        entry.after = [one for name in waited for one in _work_of(name, entries, links) if one != key]
        entry.may_change_nothing |= bool(links["children", key])
        wholes = (f"It is a part of: {shortened(entries[one].text)}" for one in reversed(parents))
        entry.context = paragraphs(*wholes, entry.context)
        outside = [name for name in blockers if name.startswith("external:")]
        outside += [one for one in holders[1:] if _is_deferred(issues[one])]
        outside += [f"the failure of {name}" for one in holders for name in links["conditional-blocks", one]]
        if outside and entry.skipped in (None, BLOCKED):
            entry.skipped = f"waits for {outside[0]}"
    hold_back_blocked(list(entries.values()))
    taken = [key for key, one in issues.items() if one.word("status") in _BEGUN and not entries[key].skipped]
    if taken:
        warnings.insert(
            0, f"Someone has begun {listing(taken, 5)}, which will run too. To leave one out, defer it."
        )
    return TaskList(list(entries.values()), warnings=warnings[:_MOST_WARNINGS])


def _entry(key: str, issue: Record) -> Entry:
    text = paragraphs(
        issue.required("title"),
        issue.text("description"),
        issue.labelled("design", "Design"),
        issue.labelled("acceptance_criteria", "Acceptance criteria"),
    )
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    priority = issue.text("priority")
    comments = (one.labelled("text", "A comment") for one in issue.children("comments"))
    return Entry(
        key,
        issue.line,
        text,
        shortened(paragraphs(issue.labelled("notes", "Notes"), *comments)),
        _skipped(issue),
        priority=_USUAL_PRIORITY - int(priority) if priority in tuple("01234") else 0,
        may_change_nothing=only_verifies(text),
        # beads refuses a closed issue without `closed_at`, and imports only what has a later `updated_at`.
        tick=[issue.set("status", "closed"), issue.set("updated_at", now), issue.set("closed_at", now)],
    )


def _skipped(issue: Record) -> str | None:
    status, kind = issue.word("status"), issue.word("issue_type")
    if status == "closed":
        return DONE
    if status not in (*_OPEN, BLOCKED):
        return status
    if kind in _CONTAINERS:
        return _GROUPS
    if kind in _NO_WORK or any(issue.values.get(flag) for flag in ("pinned", "is_template", "ephemeral")):
        return "is not work for an agent"
    if _is_deferred(issue):
        return "deferred"
    return BLOCKED if status == BLOCKED else None


def _is_deferred(issue: Record) -> bool:
    return issue.word("status") == "deferred" or _time(issue, "defer_until") > datetime.now(UTC).timestamp()


def _time(issue: Record, name: str) -> float:
    """beads writes local times with their offsets, which do not sort as text."""
    try:
        return datetime.fromisoformat(issue.text(name)).timestamp()
    except ValueError:
        return 0


def _blockers(links: _Links, key: str) -> list[str]:
    """`waits-for` names an issue that fans out, and means its children too."""
    spawners = links["waits-for", key]
    return [
        *links["blocks", key],
        *spawners,
        *(child for one in spawners for child in links["children", one]),
    ]


def _reach(links: _Links, kind: str, key: str) -> list[str]:
    """Nearest first, and without the issue itself."""
    found, seen = [key], {key}
    for one in found:
        new = [name for name in dict.fromkeys(links[kind, one]) if name not in seen]
        found += new
        seen.update(new)
    return found[1:]


def _work_of(key: str, entries: dict[str, Entry], links: _Links) -> list[str]:
    """To wait for an epic is to wait for all that is in it."""
    inside = _reach(links, "children", key) if entries[key].skipped == _GROUPS else []
    return [one for one in inside if entries[one].skipped != _GROUPS] or [key]
