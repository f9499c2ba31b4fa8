"""Tools for callers' identities and the org chart."""

import json
from collections.abc import Iterable, Iterator

from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, MaxChars, Natural, Reply, tool
from orchestra.integrations.tools.org.mail import mailbox, message_view
from orchestra.org import inbox, notices
from orchestra.org.authority import ROOT, Right
from orchestra.queue import creators, progress
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.version import __version__
from orchestra.workspace import panes
from orchestra.workspace.chart import Chart, address
from orchestra.workspace.panes import Pane

_ROLE_KEYS = ("role", "agentType", "task")
_OVERVIEW_CHARACTERS = 2000


def _parent_view(chart: Chart, subject: str) -> Reply:
    return {"parent": address(parent)} if (parent := chart.parent(subject)) else {}


def _role_view(pane: Pane) -> Reply:
    return {key: pane.meta[key] for key in _ROLE_KEYS if key in pane.meta}


@tool("org", Right.READ)
def whoami(call: Call, pane_id: str | None = None) -> Reply:
    """Get your own identity, parent and authority, or a pane's role and place."""

    def look(tx: Transaction) -> Reply:
        chart, caller = call.chart(tx), call.caller
        own = {
            "address": address(caller.subject),
            "rights": [right for right in Right if caller.effective.has(right)],
            "scopes": [views.view(scope) for scope in caller.authority.scopes],
            "app": {"version": __version__},
        }
        if not (pane_id or caller.pane_id):
            task = {"taskId": caller.task_id} if caller.task_id else {}
            return {"paneId": None, **task, **_parent_view(chart, caller.subject), "meta": {}, **own}
        pane = call.pane(tx, pane_id)
        tab = chart.tabs[pane.tab_id]
        parent = (
            {"parent": pane.meta["parent"]} if "parent" in pane.meta else _parent_view(chart, pane.subject)
        )
        place = {"windowId": tab.window_id, "tabId": tab.id, "tabTitle": tab.title}
        reply = {"paneId": pane.id, **_role_view(pane), **parent, "meta": pane.meta, **place}
        return reply | (own if pane.id == caller.pane_id else {"app": own["app"]})

    return call.database.read(look)


@tool("org", Right.WRITE)
def set_meta(call: Call, meta: dict[str, str | None], pane_id: str | None = None) -> Reply:
    """Merge keys into a pane's meta; null deletes one. role, parent, agentType and task are reserved."""

    def merge(tx: Transaction) -> Reply:
        tx.lock(f"workspace:{call.services.site}")
        pane, chart = call.pane_to_change(tx, pane_id), call.chart(tx)
        merged = {key: value for key, value in {**pane.meta, **meta}.items() if value is not None}
        panes.check_meta(merged)
        parent = pane.parent
        if merged.get("parent") != pane.meta.get("parent"):
            name = merged.get("parent", "")
            named = chart.named_parent(call.caller, name)
            if (named or ROOT) != pane.parent:
                chart.check_move(call.caller, pane, named or ROOT)
            # An unknown parent is only kept as meta, so that a typo does not orphan the pane.
            parent = named or (pane.parent if name else ROOT)
        panes.change(tx, pane, meta=json.dumps(merged), parent=parent)
        return {"paneId": pane.id, "meta": merged}

    return call.database.write(merge)


@tool("org", Right.READ)
def get_org_chart(
    call: Call, root: str | None = None, after: Natural = 0, max_chars: MaxChars = REPLY_CHARACTERS
) -> Reply:
    """List the panes that you can reach, or those under `root`, parents first, with their unread mail."""

    def look(tx: Transaction) -> list[Reply]:
        chart = call.chart(tx)
        top = root and mailbox(call, tx, root)
        members = [
            pane for pane in chart.visible(call.caller) if not top or top in chart.lineage(pane.subject)
        ]
        return [
            _member_view(tx, chart, pane) | {"depth": depth} for pane, depth in chart.in_tree_order(members)
        ]

    members = _with_status(call, call.database.read(look))
    shown = views.fitting(members[after:], max_chars) or members[after : after + 1]
    reached = after + len(shown)
    return {
        "members": shown,
        **({"more": f"Pass after: {reached} for the rest."} if members[reached:] else {}),
    }


def _member_view(tx: Transaction, chart: Chart, pane: Pane) -> Reply:
    roles = {key: value[:200] for key, value in _role_view(pane).items()}
    unread = inbox.backlog(tx, pane.subject).count
    return {
        "paneId": pane.id,
        "label": pane.label,
        **roles,
        **_parent_view(chart, pane.subject),
        "unread": unread,
    }


def _with_status(call: Call, members: list[Reply]) -> list[Reply]:
    processes = call.launcher.host.processes(member["paneId"] for member in members)
    return [member | views.view(processes[member["paneId"]], ("status", "activity")) for member in members]


@tool("org", Right.READ)
def get_overview(call: Call) -> Reply:
    """Start here after losing context: who you are, what needs you, your goals, tasks, children and mail."""
    notices.deliver_due(call.database)
    me = call.caller.subject

    def look(tx: Transaction) -> Reply:
        chart = call.chart(tx)
        mine = [task for task in creators.current_tasks_of(tx, me) if call.sees(task.queue)]
        tallies = [one for one in creators.tallies_of(tx, me) if call.sees(one.queue)]
        found = progress.measure(tx, mine, None)
        children = [pane for pane in chart.visible(call.caller) if pane.parent == me]
        unfinished = [task for task in mine if task.state != State.DONE]
        return {
            "you": address(me),
            **_parent_view(chart, me),
            "needsYou": _few(_brief(views.need_view(*need)) for need in progress.needs(tx, found)),
            "counts": _counts(tallies),
            "goals": _few(_goal_views(tallies)),
            "tasks": _few(_task_view(task) for task in (unfinished or mine[::-1])),
            "childCount": len(children),
            "children": _few(_member_view(tx, chart, pane) for pane in children),
            "unread": inbox.backlog(tx, me).count,
            "messages": _few(message_view(message, 300) for message in inbox.read(tx, me, 0, 10)),
            "cursor": found.cursor,
        }

    overview = call.database.read(look)
    return overview | {"children": _with_status(call, overview["children"])}


def _few(items: Iterable[Reply]) -> list[Reply]:
    return views.fitting(items, _OVERVIEW_CHARACTERS)


def _brief(need: Reply) -> Reply:
    reason = need["reason"]
    return need if len(reason) <= 300 else need | {"reason": reason[:300], "clipped": ["reason"]}


def _task_view(task: Task) -> Reply:
    return {
        **views.view(task, ("id", "queue", "key", "state", "waiting")),
        "title": (task.title or task.payload)[:60],
    }


def _counts(tallies: list[creators.Tally]) -> dict[str, int]:
    return {state.value: sum(one.size for one in tallies if one.state == state) for state in State}


def _goal_views(tallies: list[creators.Tally]) -> Iterator[Reply]:
    """Newest first."""
    by_goal: dict[str, list[creators.Tally]] = {}
    for tally in tallies:
        if tally.goal_id:
            by_goal.setdefault(tally.goal_id, []).append(tally)
    for goal_id, members in by_goal.items():
        counts = {state: count for state, count in _counts(members).items() if count}
        yield {"goalId": goal_id, "queue": members[0].queue, "counts": counts}
