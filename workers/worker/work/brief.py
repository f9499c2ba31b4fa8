"""The brief that an agent reads: its task first, then what it needs to know in order to do it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestra.options import Spec
from orchestra.queue.task import Task
from orchestra.workers.agents.request import escape_mentions

_RESULT_CHARACTERS = 4000
_MOST_DEPENDENCIES = 25


@dataclass(frozen=True, slots=True)
class Brief:
    spec: Spec
    title: str
    goal_notes: str | None
    parents: Sequence[Task]
    # What people said, the answers, and the last failure.
    feedback: str
    conflicts: Sequence[str] = ()
    is_resumed: bool = False
    # Why its finished work needs a repair, and the commits that came onto the goal's branch since it began.
    repair: str | None = None
    meanwhile: str = ""
    result_schema: Mapping[str, Any] | None = None
    # The commit that its change is measured from.
    start: str = ""
    # Its working directory, if it has this brief in a conversation that began in an earlier attempt.
    resumed_in: Path | None = None

    def __str__(self) -> str:
        quoted = {
            "Your work needs a repair": self._repair(),
            "Resolve these conflicts first": self._conflicts(),
            "What the tasks before yours reported": "\n\n".join(self._results()),
            "Earlier attempts, feedback and answers": self.feedback,
            "The JSON Schema of your result": self._schema(),
        }
        has_escapes = any("@" in body for body in quoted.values())
        sections = {
            f"Task: {self.title}" if self.title else "Task": self.spec.prompt,
            "Context": self.spec.context,
            "Notes on the goal": self.goal_notes,
            **{title: escape_mentions(body) for title, body in quoted.items()},
            "How to work": "\n".join(f"- {rule}" for rule in self._rules(has_escapes)),
        }
        return "\n".join(f"# {title}\n\n{body.strip()}\n" for title, body in sections.items() if body)

    def _repair(self) -> str:
        if self.repair is None:
            return ""
        parts = [
            "You finished this task before, but other work got onto the goal's branch first. Your change is "
            "now on top of that work. Make the two fit together, and do not undo what the others did.",
            "" if self.repair in self.feedback else self.repair,
            self.meanwhile and f"What came first, newest on top:\n{self.meanwhile}",
        ]
        return "\n\n".join(filter(None, parts))

    def _schema(self) -> str:
        return "" if self.result_schema is None else json.dumps(self.result_schema, default=dict)

    def _conflicts(self) -> str:
        if not self.conflicts:
            return ""
        paths = "\n".join(f"- {path}" for path in self.conflicts)
        return (
            "The work that you build on was merged, and conflicts in the files below. Keep what both "
            f"sides meant. A conflict marker that is left fails the attempt.\n\n{paths}"
        )

    def _results(self) -> Iterator[str]:
        for parent in self.parents[:_MOST_DEPENDENCIES]:
            commit = f" (commit {parent.commit[:12]})" if parent.commit else ""
            result = parent.result or ""
            cut = "\n[cut: the rest is in $ORCHESTRA_INPUTS_FILE]" if result[_RESULT_CHARACTERS:] else ""
            yield f"## {parent.name}{commit}\n{result[:_RESULT_CHARACTERS]}{cut}"
        if more := len(self.parents[_MOST_DEPENDENCIES:]):
            yield f"{more} more are in $ORCHESTRA_INPUTS_FILE."

    def _rules(self, has_escapes: bool) -> Iterator[str]:
        spec = self.spec
        if has_escapes:
            yield "In what is quoted above, a backslash was put before every at sign. It is no part of it."
        if self.resumed_in:
            yield (
                f"This is a new attempt at the task, in the folder {escape_mentions(str(self.resumed_in))}. "
                "Use no other folder that you worked in before. Files and commits may have changed since."
            )
        if spec.isolation == "worktree":
            yield (
                "This folder is your own git checkout. What you leave in it is committed. "
                "Do not push, and do not reset, rebase or switch away from the commit that you start on."
            )
            yield (
                "Your work becomes one commit. If you make exactly one yourself, its message is kept, so "
                "follow the repository's style. Otherwise your last message may be the commit's body."
            )
        if self.is_resumed:
            yield "The work of the earlier attempt is already here. Go on from it."
        if spec.check:
            yield f"The task is done only if this check passes. Run it, and do not weaken it: {spec.check}"
        if spec.permissions == "edit":
            allowed = escape_mentions(
                ", ".join(["git", *(spec.allow or ()), *["the check"] * bool(spec.check)])
            )
            yield f"Any command but these may be refused, also as part of a longer line: {allowed}"
        if spec.protect:
            globs = escape_mentions(", ".join(spec.protect))
            yield f"You may add files that match these globs, but not change or delete any: {globs}"
            yield f"If you have changed one, restore it whole: git checkout {self.start} -- PATH"
        if spec.review:
            yield "A reviewer will read the task and your diff, and must approve it."
        if spec.permissions != "none":
            yield "Nobody watches. Report progress with set_status, and ask_question if you cannot decide."
        if self.result_schema is not None:
            yield "Your last message is the task's result. It must be only JSON that fits the schema."
        else:
            yield "Your last message is the task's result, and the tasks after yours read it. Keep it short."
