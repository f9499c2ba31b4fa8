"""Which tools an MCP connection is served: whole sets, and presets that cut across them.

The relay imports this to check its flags: standard library only.
"""

from collections.abc import Iterable

from orchestra.errors import InvalidInput, did_you_mean

ALL = "all"
MANAGER = "manager"
WORKER = "worker"
SETS = ("queue", "org", "panes", "workspace", "github", "speech", "browser")

_NAMES = {
    MANAGER: """
        submit_plan spawn_workers wait_tasks get_overview get_task list_tasks explain_task read_task_log
        read_task_diff answer_question retry_task redo_task cancel_task drop_task pause_queue land_goal
        read_messages ack_messages send_message""",
    WORKER: "get_task set_status ask_question read_messages send_to_parent submit_plan",
    "hyperpanes": """
        list_layouts validate_workspace build_workspace launch_workspace control_status list_panes read_pane
        read_messages whoami open_pane open_tab set_layout focus_pane close_pane restart_pane rename_pane
        recolor_pane rename_tab recolor_tab move_pane set_meta set_talk set_speech stop_speech send_input
        send_keys prompt_pane send_message send_to_parent broadcast_subtree mint_token lock_pane unlock_pane
        list_queues enqueue_task claim_task ack_task nack_task extend_task get_task list_tasks purge_queue
        spawn_workers list_projects add_project rename_project recolor_project remove_project queue_prompt
        restart_app""",
}
PRESETS = {preset: tuple(names.split()) for preset, names in _NAMES.items()}
CHOICES = (*PRESETS, *SETS, ALL)


def parse(text: str) -> tuple[str, ...]:
    """The sets and presets in a list such as `manager,panes`."""
    chosen = tuple(name.strip() for name in text.split(","))
    for name in chosen:
        if name not in CHOICES:
            hint = did_you_mean(name, CHOICES)
            raise InvalidInput(f"There is no tool set {name!r}.{hint} The sets are {', '.join(CHOICES)}.")
    return chosen


def include(chosen: Iterable[str], tool_name: str, tool_set: str) -> bool:
    return any(name in (ALL, tool_set) or tool_name in PRESETS.get(name, ()) for name in chosen)
