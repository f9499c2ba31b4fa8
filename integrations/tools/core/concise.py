"""Replies for the manager preset. A manager pays for every character again on each later turn."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.definition import Reply

_IDS = ("id", "taskId", "parentId", "dependsOn", "redoOf")
_COMMITS = ("commit", "head", "previous", "base", "baseCommit", "startCommit", "redoFrom", "repository")
_LONG_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40}|[0-9a-f]{64}")
_DEFAULTS = {"priority": 0, "attempts": 0, "kind": "manual", "timedOut": False, "unread": 0, "childCount": 0}
# Here, nothing is an answer.
_ALWAYS = ("task", "costUsd")
# Their values are a user's own.
_OPAQUE = ("env", "meta", "resultSchema")
# What get_task has, and a list of tasks does without.
_BOOKKEEPING = (
    *("queue", "seq", "kind", "maxAttempts", "availableAt", "createdAt", "updatedAt", "visibilityDeadline"),
    *("fencingToken", "claimedBy", "goalId", "dependsOn", "branch", "head"),
)
_ADVICE = ("error", "fix", "warning", "warnings")

# An argument as `shlex.quote` writes it, without the punctuation of the sentence around it.
_WORD = r"""((?:'[^']*'|"'")+|[^\s`]*[^\s`.,])"""
_CALLS = {
    rf"orchestra retry {_WORD} --accept-red": "retry_task(taskId={}, acceptRed=true)",
    rf"orchestra retry {_WORD}": "retry_task(taskId={})",
    rf"orchestra answer {_WORD} TEXT": "answer_question(taskId={}, answer)",
    rf"orchestra redo {_WORD} -m FEEDBACK": "redo_task(taskId={}, feedback)",
    rf"orchestra why {_WORD}": "explain_task(taskId={})",
    rf"orchestra cancel {_WORD}": "cancel_task(taskId={})",
    rf"orchestra pause {_WORD}": "pause_queue(queue={})",
    rf"orchestra resume {_WORD}": "pause_queue(queue={}, paused=false)",
    rf"orchestra worker --queue {_WORD} -- COMMAND": "spawn_workers(queue={}, command)",
    rf"orchestra worker --queue {_WORD}": "spawn_workers(queue={})",
    rf"orchestra land {_WORD} --repair": "land_goal(goalId={}, repair=true)",
    r"orchestra drop\b": "drop_task",
    r"orchestra (?:list|status)\b": "get_overview",
}
_FLAG = re.compile(r"(?<![\w-])--(rerun|fresh|only|skip|into|repair|format|land|tick|accept-red)\b")
_RERUN = re.compile(rf"--rerun {_WORD}")
_RERUNS = re.compile(rf"{_RERUN.pattern}(?: {_RERUN.pattern})*")
_FOR_A_PERSON = re.compile(r"orchestra (approve|budget|gc)\b")
_NEXT_CALL = {
    "invalid-input": "Then call {} again.",
    "not-found": "get_overview lists your goals and tasks.",
    "conflict": "get_overview shows where things stand.",
    "forbidden": 'send_message(to="root", body) asks a person.',
}


def reply(tool: str, whole: Reply) -> Reply:
    short: Reply = _shortened("", whole)
    if isinstance(short.get("task"), dict) and tool != "get_task":
        short["task"] = task(short["task"])
    if tool in ("drop_task", "list_tasks") and "tasks" in short:
        short["tasks"] = [task(one) for one in short["tasks"]]
    if "code" in short and not any(name in short["error"] for name in _other_tools(tool)):
        short["error"] += " " + _NEXT_CALL.get(short["code"], "Once that has changed, call {} again.").format(
            tool
        )
    return short


def task(view: Reply) -> Reply:
    """One of a list. A single attempt is the usual number."""
    unsaid = (*_BOOKKEEPING, *["attempts"] * (view.get("attempts") == 1))
    return {name: value for name, value in _shortened("", view).items() if name not in unsaid}


def _other_tools(tool: str) -> list[str]:
    """An error may begin with its tool's name, which says nothing of the fix."""
    return [f"{name}(" if name == tool else name for name in sets.PRESETS[sets.MANAGER]]


def _shortened(name: str, value: Any) -> Any:
    if isinstance(value, dict) and name not in _OPAQUE:
        fields = ((key, _shortened(key, one)) for key, one in value.items())
        return {
            key: _as_calls(one) if key == "fix" or (key in _ADVICE and not name) else one
            for key, one in fields
            if key in _ALWAYS or not (_says_nothing(key, one) or (name == "counts" and not one))
        }
    if isinstance(value, list | tuple):
        return [_shortened(name, one) for one in value]
    if (name in _IDS or name in _COMMITS) and isinstance(value, str) and _LONG_ID.fullmatch(value):
        return value[: 8 if name in _IDS else 12]
    return value


def _says_nothing(name: str, value: Any) -> bool:
    return value in (None, "", [], {}) or (name in _DEFAULTS and value == _DEFAULTS[name])


def _as_calls(advice: Any) -> Any:
    """Errors name commands and flags, and a manager has tools and arguments."""
    if isinstance(advice, list):
        return [_as_calls(one) for one in advice]
    if _FOR_A_PERSON.match(advice):
        return f"Only a person can: {advice}"
    advice = _RERUNS.sub(
        lambda found: f"rerun=[{', '.join(map(_filled('{}'), _RERUN.finditer(found[0])))}]", advice
    )
    for command, call in _CALLS.items():
        advice = re.sub(command, _filled(call), advice)
    return _FLAG.sub(lambda flag: f"`{flag[1].replace('-red', 'Red')}`", advice)


def _filled(call: str) -> Callable[[re.Match[str]], str]:
    def fill(found: re.Match[str]) -> str:
        try:
            words = [json.dumps(shlex.split(word)[0], ensure_ascii=False) for word in found.groups()]
        except ValueError:  # It is a user's text that the error quotes.
            return found[0]
        return call.format(*words)

    return fill
