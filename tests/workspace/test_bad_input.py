import pytest

from orchestra.integrations.tools.core.views import size


def test_a_nul_is_refused_wherever_it_would_be_stored_or_looked_up(engine, call, tmp_path):
    (tab,), (pane,) = call.open_tabs(1)
    project, bad = call("add_project", dir=str(tmp_path))["project"]["id"], "~a\0b"
    calls = [
        ("rename_pane", {"paneId": pane, "label": bad}),
        ("rename_pane", {"paneId": pane, "label": "x", "subtitle": bad}),
        ("recolor_pane", {"paneId": pane, "color": bad}),
        ("rename_tab", {"tabId": tab, "title": bad}),
        ("rename_project", {"id": project, "name": bad}),
        ("add_project", {"dir": bad}),
        ("launch_workspace", {"path": bad}),
        ("mint_token", {"queues": [bad]}),
        ("revoke_token", {"tokenId": bad}),
        ("whoami", {"paneId": bad}),
        ("send_message", {"to": f"bridge:{bad}", "body": "x"}),
        ("send_message", {"to": bad, "body": "x"}),
        ("send_message", {"to": pane, "body": "x", "requestId": bad}),
    ]
    for tool, arguments in calls:
        assert call.refusal(tool, **arguments).startswith(("invalid-input", "not-found")), tool


def test_a_workspaces_errors_fit_in_a_reply(call):
    reply = call("validate_workspace", spec={"panes": [{str(n) * 900: 1} for n in range(40)]})
    assert reply["errors"][0].startswith("panes.0.000")
    assert size(reply) <= 10_000


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("spawn_workers", {"queue": "q", "cwd": "a\0"}),
        ("backup_database", {"path": "a\0"}),
        ("copy_database", {"to": "a\0"}),
    ],
)
def test_a_nul_in_a_path_is_refused(call, tool, arguments):
    assert "contains a NUL" in call.refusal(tool, **arguments)
