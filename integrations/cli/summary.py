"""The end of `orchestra run`: what came of each task, and what to type next."""

import shlex

from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import Reply

_MOST_LISTED = 50
_LONGEST_CELL = 100


def unfinished(outcome: Reply) -> list[Reply]:
    """Dropped tasks do not count as unfinished."""
    return [task for task in outcome["tasks"] if task["state"] != "done" and task.get("waiting") != "dropped"]


def failed_landing(outcome: Reply) -> Reply | None:
    landing = outcome.get("landing")
    return landing if landing and not landing["ok"] and landing["code"] != "nothing-to-land" else None


def render(outcome: Reply, step: str) -> str:
    """`step` is printed after this, so an error that it quotes is not repeated here."""
    tasks = outcome["tasks"]
    listed = tasks if len(tasks) <= _MOST_LISTED else (unfinished(outcome) or tasks)[:_MOST_LISTED]
    lines = ["", text.table(_result_row(task) for task in listed)]
    if len(listed) < len(tasks):
        lines.append(text.dim(f"and {len(tasks) - len(listed):,} more"))
    long_errors: dict[str, list[str]] = {}
    for task in listed:
        if len(error := _error(task)) > _LONGEST_CELL and error not in step:
            long_errors.setdefault(error, []).append(text.task_name(task))
    lines += [f"\n{', '.join(names)}: {error}" for error, names in long_errors.items()]
    for task in listed:
        cautions = money.cautions(task.get("receipt", {})).items()
        lines += [text.dim(f"{text.task_name(task)} {label}: {items}") for label, items in cautions]
    done = sum(task["state"] == "done" for task in tasks)
    lines += ["", f"{done:,} of {text.count(len(tasks), 'task')} done."]
    if outcome["bill"]["runs"]:
        lines.append(f"Bill: {money.spend(outcome['bill'])}.")
    return "\n".join(lines)


def _error(task: Reply) -> str:
    return "" if task["state"] == "done" else text.plain(task.get("error", "").partition("\n")[0])


def _result_row(task: Reply) -> list[str]:
    receipt = task.get("receipt")
    if receipt and "commit" in task:
        result = [text.diffstat(receipt), text.plain(task.get("branch", ""))]
    elif task["state"] == "done":
        result = [text.dim("no change" if "head" in task else ""), ""]
    else:
        # An error ends with its fix, so a long one is printed whole below the table and is never cut.
        result = [task.get("waiting", ""), "see below" if len(_error(task)) > _LONGEST_CELL else _error(task)]
    attempts = text.count(task["attempts"], "attempt") if task["attempts"] > 1 else ""
    evidence = [money.verification(receipt), attempts, money.receipt_cost(receipt)] if receipt else [""] * 3
    return [text.task_name(task), text.state(task["state"]), result[0], *evidence, result[1]]


def next_step(outcome: Reply, again: str) -> str | None:
    """The one command to type next, after what a person should know before they type it."""
    goal, left = shlex.quote(outcome["goalId"]), unfinished(outcome)
    if landing := failed_landing(outcome):
        # Repairs were already tried. The landing's error says what a person has to do first.
        if culprit := next(iter(landing.get("culprits", ())), None):
            return text.next_command(f"orchestra redo {culprit['id'][:8]} -m FEEDBACK")
        return text.next_command(f"orchestra land {goal}")
    if not left:
        has_more = any("branch" in task for task in outcome["tasks"])
        return (
            text.next_command(f"orchestra land {goal}", f"`orchestra diff {goal}` shows the work.")
            if has_more
            else None
        )
    if (need := next((need for need in outcome["needsYou"] if "fix" in need), None)) is None:
        return text.next_command(
            f"orchestra retry {goal}" if any(t["state"] == "cancelled" for t in left) else again
        )
    if need["state"] == "queued":
        return text.next_command(need["fix"], f"{text.task_name(need)}: {need['reason']}")
    hints = [f"`orchestra logs {need['taskId'][:8]}` shows the output of {text.task_name(need)}."]
    if "key" in need:
        hints.append(f"If you change it in the plan: `{again} --rerun {shlex.quote(need['key'])}`.")
    failed = [task for task in left if task["state"] != "queued"]
    return text.next_command(f"orchestra retry {goal}" if failed[1:] else need["fix"], " ".join(hints))
