import pytest

from orchestra.workspace.tabs import CHANGES

from support import git, is_running, wait_until

GROUPS = [{"panes": [{"command": "cat"}]}]


def test_tabs_change_and_close(engine, call, orchestra):
    (first, second, third), (a, b, c, d) = call.open_tabs(2, 1, 1)
    with orchestra.database.watch(CHANGES) as watch:
        assert call("set_layout", layout="single")["tabId"] == first
        wait_until(watch.wait)
    call("rename_tab", tabId=first, title="  build ")
    call("recolor_tab", tabId=first, color="#F00")
    call("rename_pane", paneId=b, label="tests", subtitle="slow")
    assert call("rename_pane", paneId="tests", label="unit")["subtitle"] == "slow"
    call("recolor_pane", paneId=b, color="teal")
    call("focus_pane", paneId=b)
    tab = call.tabs()[0]
    assert (tab["title"], tab["color"], tab["panes"][1]["color"]) == ("build", "#F00", "teal")
    assert [bool(pane["rect"]) for pane in tab["panes"]] == [False, True]
    assert call("recolor_tab", tabId=first, color=None)["color"] is None

    call("focus_pane", paneId=d)
    before = call.panes()
    call("move_pane", paneId=d, tabId=first)
    assert [(tab["tabId"], tab["active"]) for tab in call.tabs()] == [(first, False), (second, True)]
    assert call.panes()[d]["pid"] == before[d]["pid"]
    assert "not-found" in call.refusal("rename_tab", tabId=third, title="gone")
    assert call("close_tab", tabId=first)["paneIds"] == [a, b, d]
    assert not is_running(before[a]["pid"])
    assert call("move_pane", paneId=c, tabId=second)["tabId"] == second
    assert "only pane" in call.refusal("move_pane", paneId=c, newTab={})


def test_projects(engine, call, repo, tmp_path):
    git(repo, "remote", "add", "origin", "git@example.invalid:team/widget.git")
    project = call("add_project", dir=f"{repo}/")["project"]
    assert (project["name"], project["path"]) == ("widget", str(repo))
    assert call("add_project", dir=repo.name) == {"ok": True, "added": False, "project": project}
    assert call("add_project", dir="user")["project"]["name"] == "user"
    assert "not a directory" in call.refusal("add_project", dir="missing")
    _, (loose,) = call.open_tabs(1)
    opened = call("open_pane", command="cat", project="widget", projectTab=True)
    pane = call.panes()[opened["paneId"]]
    assert (pane["cwd"], pane["color"], pane["tabTitle"]) == (str(repo), project["color"], "widget")
    assert call("move_pane", paneId=loose, project=str(repo))["tabId"] == opened["tabId"]
    assert "needs a project" in call.refusal("open_pane", projectTab=True)
    assert "Did you mean 'widget'" in call.refusal("spawn_workers", queue="q", project="widgit")

    call("rename_project", id=project["id"], name="gadget")
    call("recolor_project", id=project["id"], color="#123")
    scoped = call.minted(paneIds=[loose])
    assert scoped("list_projects")["projects"][0].items() >= {"name": "gadget", "color": "#123"}.items()
    assert "forbidden" in scoped.refusal("add_project", dir=str(tmp_path))
    assert "forbidden" in scoped.refusal("rename_project", id=project["id"], name="x")
    assert "forbidden" in scoped.refusal("remove_project", id=project["id"])
    call("remove_project", id=project["id"])
    assert [one["name"] for one in call("list_projects")["projects"]] == ["user"]


def test_workers_open_in_their_project(call, repo):
    call("add_project", dir=str(repo))
    spawned = call("spawn_workers", queue="q", command="true", project=repo.name, projectTab=True)
    pane = call.panes()[spawned["paneIds"][0]]
    assert (pane["cwd"], pane["tabTitle"]) == (str(repo), repo.name)


@pytest.mark.parametrize(
    ("own", "replied"), [(["worktree"], "worktree"), (["none"], "none"), (["worktree", "none"], "mixed")]
)
def test_spawning_reports_the_isolation_that_a_plans_tasks_get(call, repo, own, replied):
    tasks = [{"key": one, "run": "true", "isolation": one, "after": ["gate"]} for one in own]
    plan = {"name": "p", "task": [{"key": "gate", "approval": "Go?"}, *tasks]}
    queue = call("submit_plan", plan=plan, cwd=str(repo))["queue"]
    assert call("spawn_workers", queue=queue, cwd=str(repo))["isolation"] == replied


def test_a_scope_holds(call):
    (mine, other), (a, b, c) = call.open_tabs(2, 1)
    scoped = call.minted(tabIds=[mine])
    scoped("rename_tab", tabId=mine, title="mine")
    assert [tab["tabId"] for tab in scoped.tabs()] == [mine]
    for tool, arguments in [
        ("rename_tab", {"tabId": other, "title": "x"}),
        ("set_layout", {"tabId": other, "layout": "rows"}),
        ("close_tab", {"tabId": other}),
        ("focus_pane", {"paneId": c}),
        ("rename_pane", {"paneId": c, "label": "x"}),
        ("restart_pane", {"paneId": c}),
        ("move_pane", {"paneId": c, "tabId": mine}),
        ("move_pane", {"paneId": a, "tabId": other}),
        ("move_pane", {"paneId": a, "newTab": {}}),
        ("open_tab", {"groups": GROUPS}),
        ("launch_workspace", {"spec": {"groups": GROUPS}}),
        ("restart_app", {"scope": "gui"}),
    ]:
        assert scoped.refusal(tool, **arguments).startswith("forbidden"), tool
    assert "who reaches" in call.minted(paneIds=[c], tabIds=[mine]).refusal("move_pane", paneId=c, tabId=mine)
    call.minted(windowIds=[1])("move_pane", paneId=b, newTab={"title": "new"})
    assert list(scoped.panes()) == [a]


def test_a_subtree_has_the_tabs_that_it_fills(call):
    (shared,), _ = call.open_tabs(1)
    manager = call.minted(subtree=True)
    (own,), _ = manager.open_tabs(1)
    manager("set_layout", tabId=own, layout="rows")
    manager("open_pane", command="cat", tabId=own)
    assert "forbidden" in manager.refusal("close_tab", tabId=shared)
    assert len(manager("close_tab", tabId=own)["paneIds"]) == 2


def test_a_closed_window_is_not_given_out_again(call):
    call.open_tabs(1)
    launched = call("launch_workspace", spec={"groups": GROUPS})
    scoped = call.minted(windowIds=launched["windowIds"])
    call("close_tab", tabId=launched["tabIds"][0])
    call("launch_workspace", spec={"groups": GROUPS})
    assert scoped.tabs() == []
