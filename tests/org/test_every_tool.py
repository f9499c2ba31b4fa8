"""Every tool, called by an outsider and by a read-only caller. A tool without a rule here fails."""

import json

import pytest
from sqlalchemy import select

from orchestra.integrations.tools.core.dispatch import all_tools
from orchestra.store.schema import all_tables

SECRET = "classified"

# What a tool does, and what it answers an outsider who aims it at someone else's things.
RULES = {
    ("reads", "forbidden"): """
        get_task list_tasks wait_tasks explain_task read_task_log read_task_diff browse_tasks list_events
        read_pane wait_for_pane find_pane control_status read_messages whoami get_org_chart get_config
        get_receipts list_budgets github_status screenshot_pane page_tasks get_goal_graph get_blocking_budget
        list_statuses read_scrollback get_pane_config get_command_status
        get_goal_outcome list_goal_tasks get_task_standing""",
    ("reads", "filtered"): """
        list_queues get_status list_panes search_panes get_overview get_workspace list_schedules
        list_layouts list_projects validate_workspace describe_database list_pane_configs""",
    ("changes", "forbidden"): """
        enqueue_task claim_task ack_task nack_task extend_task cancel_task retry_task pause_queue purge_queue
        collect_garbage submit_plan staff_goal dismiss_workers spawn_workers stop_daemons set_budget
        land_goal land_reviewed land_goal_with_check land_when_done drop_task
        answer_question approve_task reject_task redo_task send_review start_workers
        add_schedule run_due_schedules backup_database copy_database set_config
        open_pane close_pane rename_pane recolor_pane focus_pane move_pane restart_pane restart_app set_meta
        send_input send_keys prompt_pane queue_prompt lock_pane unlock_pane set_manual
        send_message broadcast_subtree ack_messages mint_token revoke_token
        open_tab close_tab set_layout rename_tab recolor_tab build_workspace launch_workspace
        add_project rename_project recolor_project remove_project
        set_talk set_speech stop_speech browser_surface
        github_ingest github_sync github_pr github_init apply_retention
        show_pane run_command open_document zoom_pane resize_pane set_pane_config""",
    ("reads for a person", "forbidden"): """
        list_mail read_pane_logo get_whole_chart list_changes read_changed_lines find_line_author""",
    ("changes", "not-found"): "remove_schedule",
    # These have no target but the caller itself and its parent.
    ("changes", "its own"): "send_to_parent ask_question set_status",
}
RULE_OF = {name: rule for rule, names in RULES.items() for name in names.split()}
TARGETS = ("taskId", "paneId", "queue", "goalId", "tabId", "root", "name", "confirm")


@pytest.fixture
def world(manager, person, orchestra, repo, typing_on, monkeypatch):
    """Someone else's things, and arguments that aim each tool at them."""
    monkeypatch.chdir(repo)
    plan = {"name": SECRET, "task": [{"key": "a", "run": "true", "title": SECRET}]}
    goal = manager("submit_plan", plan=plan, cwd=str(repo))
    task = goal["tasks"][0]["id"]
    pane = manager("open_pane", command=f"echo {SECRET}; cat", label=SECRET)
    manager.sees(pane["paneId"], SECRET)
    manager("send_message", to=pane["paneId"], body=SECRET)
    manager("add_schedule", name=SECRET, everyMs=86_400_000, queue=goal["queue"], payload=SECRET)
    person("set_budget", scope=f"goal:{goal['goalId']}", usd=5.0)
    (claim,) = orchestra.queue(goal["queue"]).claim(SECRET)
    command = manager("run_command", command=f"echo {SECRET}", confirm=True, waitMs=60_000)
    workspace = {"panes": [{"command": "cat"}]}
    values = {
        **dict.fromkeys(("paneId", "to", "root"), pane["paneId"]),
        **dict.fromkeys(("goalId", "goal"), goal["goalId"]),
        "taskId": task,
        "doneStamp": "any",
        **dict.fromkeys(("old", "new"), "0" * 40),
        "comments": [{"taskId": task, "body": "x"}],
        "queue": goal["queue"],
        "name": SECRET,
        "tabId": pane["tabId"],
        "fencingToken": claim.fencing_token,
        "extraMs": 1000,
        "keys": ["x"],
        "meta": {"role": "x"},
        "layout": "grid",
        "color": "#fff",
        "sessionId": "0123456789abcdef",
        "spec": workspace,
        "groups": [workspace],
        "dir": str(repo),
        "query": "classi",
        "action": "url",
        **dict.fromkeys(("manual", "enabled", "zoomed", "confirm"), True),
        **dict.fromkeys(("cols", "rows", "line"), 50),
        "config": {"brightness": 10},
    }
    special = {
        "browse_tasks": {"name": goal["queue"]},
        "wait_tasks": {"goalId": goal["goalId"]},
        "read_task_diff": {"taskId": task},
        "list_events": {"taskId": task},
        "find_pane": {"name": pane["paneId"]},
        "submit_plan": {"plan": plan, "cwd": str(repo)},
        "move_pane": {"paneId": pane["paneId"], "newTab": {}},
        "open_tab": {"groups": [workspace]},
        "mint_token": {"paneIds": [pane["paneId"]]},
        "revoke_token": {"tokenId": manager("mint_token", queues=[goal["queue"]])["tokenId"]},
        "ack_messages": {"paneId": pane["paneId"], "upTo": 99},
        "restart_app": {"scope": "gui"},
        "launch_workspace": {"spec": workspace},
        "build_workspace": {"spec": workspace, "path": str(repo.parent / "elsewhere.json")},
        "add_schedule": {"name": "x", "everyMs": 86_400_000, "queue": goal["queue"], "payload": "x"},
        "set_budget": {"scope": f"goal:{goal['goalId']}", "usd": 99.0},
        "get_command_status": {"commandId": command["commandId"]},
        "set_speech": {"muted": True},
    }

    def arguments(name):
        schema = all_tools()[name].input_schema
        wanted = [*schema.get("required", ()), *(key for key in TARGETS if key in schema["properties"])]
        return special.get(name) or {key: values.get(key, "x") for key in wanted}

    return arguments


def everything_stored(orchestra):
    orchestra.events()
    tables = [table for table in all_tables() if table.name != "orchestra_cursors"]
    return {table.name: orchestra.database.read(lambda tx, t=table: tx.rows(select(t))) for table in tables}


def test_every_tool_has_a_rule():
    assert sorted(all_tools().keys() ^ RULE_OF.keys()) == []


def test_an_outsider_learns_nothing_and_changes_nothing(world, manager, orchestra):
    outsider = manager.minted(paneIds=[manager.open(label="its own")], queues=["its own"]).cli
    outsider.origin = outsider.origin._replace(cwd=str(orchestra.home.folder("its own")))
    before, wrong = everything_stored(orchestra), {}
    for name, (_, answer) in RULE_OF.items():
        if answer != "its own":
            reply = outsider.attempt(name, **world(name))
            is_filtered = reply.get("ok", True) and SECRET not in json.dumps(reply)
            if not (is_filtered if answer == "filtered" else reply.get("code") == answer):
                wrong[name] = reply
    assert not wrong, json.dumps(wrong, indent=1)
    assert everything_stored(orchestra) == before


def test_a_read_only_caller_can_read_everything_and_change_nothing(world, manager, orchestra):
    reader = manager.minted(rights=["read"]).cli
    before, wrong = everything_stored(orchestra), {}
    for name, (does, _) in RULE_OF.items():
        impatient = {"timeoutMs": 1} if "timeoutMs" in all_tools()[name].input_schema["properties"] else {}
        reply = reader.attempt(name, **world(name), **impatient)
        if (reply.get("code") == "forbidden") != (does != "reads"):
            wrong[name] = reply
    assert not wrong, json.dumps(wrong, indent=1)
    assert everything_stored(orchestra) == before
