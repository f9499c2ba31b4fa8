"""The end of `orchestra run`: what came of each task, and what to type next."""

import shlex

from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import Reply

_MOST_LISTED = 50


def render(outcome: Reply, again: str | None) -> str:
    tasks = outcome["tasks"]
    unfinished = [task for task in tasks if task["state"] != "done"]
    listed = tasks if len(tasks) <= _MOST_LISTED else (unfinished or tasks)[:_MOST_LISTED]
    lines = ["", text.table(_result_row(task) for task in listed)]
    if len(listed) < len(tasks):
        lines.append(text.dim(f"and {len(tasks) - len(listed):,} more"))
    for task in listed:
        cautions = money.cautions(task.get("receipt", {})).items()
        lines += [text.dim(f"{text.task_name(task)} {label}: {items}") for label, items in cautions]
    lines += ["", f"{len(tasks) - len(unfinished):,} of {text.count(len(tasks), 'task')} done."]
    if outcome["bill"]["runs"]:
        lines.append(f"Bill: {money.spend(outcome['bill'])}.")
    if again and (steps := _mending_steps(outcome, again) if unfinished else _landing_steps(outcome)):
        lines += [
            "Next:",
            text.table(([text.plain(step), text.dim(why)] for step, why in steps), indent="  "),
        ]
    return "\n".join(lines)


def _result_row(task: Reply) -> list[str]:
    receipt = task.get("receipt")
    if receipt and "commit" in task:
        result = [text.diffstat(receipt), text.plain(task.get("branch", task["commit"][:12]))]
    elif task["state"] == "done":
        result = [text.dim("no change" if "head" in task else ""), ""]
    else:
        result = [task.get("waiting", ""), text.plain(task.get("error", "").partition("\n")[0], 100)]
    attempts = text.count(task["attempts"], "attempt") if task["attempts"] > 1 else ""
    evidence = [money.verification(receipt), attempts, money.receipt_cost(receipt)] if receipt else [""] * 3
    return [text.task_name(task), text.state(task["state"]), result[0], *evidence, result[1]]


def _mending_steps(outcome: Reply, again: str) -> list[tuple[str, str]]:
    steps = []
    for need in outcome["needsYou"][:3]:
        if need["state"] != "queued":
            steps.append((f"orchestra logs {need['taskId'][:8]}", f"the output of {text.task_name(need)}"))
            if "key" in need:
                steps.append(
                    (f"{again} --rerun {shlex.quote(need['key'])}", "after mending the plan or the base")
                )
        if "fix" in need:
            steps.append(
                (need["fix"], "as it is" if need["state"] != "queued" else text.plain(need["reason"], 200))
            )
    cancelled = [task for task in outcome["tasks"] if task["state"] == "cancelled"][:3]
    steps += [
        (f"orchestra retry {task['id'][:8]}", f"{text.task_name(task)} was cancelled") for task in cancelled
    ]
    return list(dict(steps).items())


def _landing_steps(outcome: Reply) -> list[tuple[str, str]]:
    if not any("commit" in task for task in outcome["tasks"]):
        return []
    goal = shlex.quote(outcome["goalId"])
    return [(f"orchestra diff {goal}", "review it"), (f"orchestra land {goal}", "take it")]
