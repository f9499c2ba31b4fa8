"""The tools behind the page."""

import re

import pytest

from orchestra import NewTask, Spec
from orchestra.queue import admission
from orchestra.queue.accounts import Account
from orchestra.workspace import panes

from support import cli

pytestmark = pytest.mark.usefixtures("engine")


def test_pages_hold_every_match_once(person, orchestra):
    titles = [f"Item {number}" for number in range(110)]
    orchestra.queue("a").enqueue_many([NewTask(title=title) for title in titles])
    odd = orchestra.queue("b").enqueue(title="100% odd_one")
    orchestra.cancel(odd.id)

    reply = person("page_tasks", queue="a")
    seen = reply["tasks"]
    while "next" in reply:
        reply = person("page_tasks", queue="a", before=reply["next"])
        seen += reply["tasks"]
    assert ([task["title"] for task in seen], reply["total"]) == (titles[::-1], 110)
    for wanted in ({"text": "%"}, {"text": "_ONE"}, {"text": odd.id[:8]}, {"state": "cancelled"}):
        assert [task["id"] for task in person("page_tasks", **wanted)["tasks"]] == [odd.id]
    assert person("page_tasks", text="\0")["total"] == 0
    assert person.minted(queues=["a"]).cli.denied("page_tasks")


def test_a_replaced_task_leads_to_the_current_one_even_without_a_key(person, orchestra):
    first, twin = (orchestra.queue("q").enqueue("same").id for _ in range(2))
    versions = [first]
    for _ in range(2):
        orchestra.cancel(versions[-1])
        versions.append(person("redo_task", taskId=versions[-1], feedback="Again")["task"]["id"])
    found = [person("get_task_standing", taskId=one) for one in (*versions, twin)]
    assert [one.get("successorId") for one in found] == [versions[2], versions[2], None, None]
    assert [one.get("replaced") for one in found] == [True, True, None, None]


def test_a_goal_is_ready_and_then_landed(person, run_plan):
    def states():
        return {goal["name"]: goal["state"] for goal in person("get_status")["goals"]}

    run_plan("work", {"key": "a", "run": "touch a"})
    run_plan("idle", {"key": "a", "run": "true"})
    run_plan("gated", {"key": "a", "run": "touch b"}, {"key": "gate", "approval": "May I?", "after": ["a"]})
    assert states() == {"work": "ready", "idle": "done", "gated": "needs-you"}
    gated = person("get_goal_outcome", goalId="gated")
    assert (gated["ready"]["commits"], gated["held"]) == (0, 1)
    assert person("get_goal_outcome", goalId="work")["ready"]["flags"] == {"unverified": 1}
    person("land_goal", goalId="work")
    person("reject_task", taskId="gated/gate")
    assert states() == {"work": "landed", "idle": "done", "gated": "failed"}


def test_only_a_person_makes_the_landing_that_the_page_offers_to_repeat(person, run_plan):
    manager = person.hire()
    run_plan("g", {"key": "a", "run": "touch a"}, {"key": "gate", "approval": "May I?", "after": ["a"]})
    asked = {"goalId": "g", "doneStamp": person("get_goal_outcome", goalId="g")["doneStamp"]}
    assert manager.cli.denied("land_reviewed", **asked, skip=["gate"])
    assert "landing" not in person("get_goal_outcome", goalId="g")

    assert person.attempt("land_reviewed", **asked)["code"] == "nothing-to-land"
    assert "landing" in person("get_goal_outcome", goalId="g")
    assert "landing" not in manager.cli("get_goal_outcome", goalId="g")


def test_a_refusal_goes_once_the_goal_has_landed_from_elsewhere(person, run_plan, repo):
    run_plan("g", {"key": "a", "run": "touch a"})
    (repo / "a").write_text("in the way")
    person.attempt("land_reviewed", goalId="g", doneStamp=person("get_goal_outcome", goalId="g")["doneStamp"])
    assert person("get_goal_outcome", goalId="g")["landing"]["ok"] is False
    (repo / "a").unlink()
    person("land_goal", goalId="g")
    assert "landing" not in person("get_goal_outcome", goalId="g")


def test_workers_that_are_starting_need_nobody(person, orchestra, repo):
    plan = {"name": "g", "task": [{"key": "a", "run": "true"}]}
    queue = person("submit_plan", plan=plan, cwd=str(repo), workers=0)["queue"]
    (need,) = person("get_goal_outcome", goalId="g")["needsYou"]
    assert need["remedy"]["action"] == "start-workers"
    pane = orchestra.database.read(panes.get, person.services.site, person.open())
    orchestra.database.write(panes.change, pane, queue=queue, on_duty=1)
    assert person("get_goal_outcome", goalId="g")["needsYou"] == []


def test_the_budget_that_holds_a_task_is_found(person, orchestra):
    task = orchestra.queue("q").enqueue(spec=Spec(prompt="Work", agent="stand-in"))
    assert person.attempt("get_blocking_budget", taskId=task.id)["code"] == "conflict"
    person("set_budget", scope="queue:q", usd=0.0)
    offer = admission.Offer([Account("here", "stand-in", "")])
    assert orchestra.database.write(admission.claim, "q", "w", None, lambda _: offer) is None
    assert person("get_blocking_budget", taskId=task.id)["budget"]["scope"] == "queue:q"


def test_a_panes_look_inherits_the_default(person, tmp_path):
    agent = person.hire(label="a")
    other = person.open(label="b")
    person("set_pane_config", default=True, config={"brightness": 70, "background": "#001122"})
    agent("set_pane_config", config={"textSize": 250, "brightness": -3})
    assert agent("get_pane_config")["own"] == {"textSize": 100, "brightness": 0}
    look = agent("set_pane_config", config={"brightness": None})["config"]
    assert [look[name] for name in ("textSize", "brightness", "contrast")] == [100, 70, 50]
    assert person("list_pane_configs")["configs"][other]["background"] == "#001122"

    def refusal(**config):
        return agent.attempt("set_pane_config", config={"contrast": 1, **config})["error"]

    assert "unknown channel 'brightnes'. Did you mean 'brightness'?" in refusal(brightnes=1)
    assert "not a colour" in refusal(foreground="url(x)")
    (tmp_path / "logo.png").write_text("<svg/>")
    assert "cannot be a logo" in refusal(logo="logo.png")
    assert agent("get_pane_config")["config"]["contrast"] == 50
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\r\n")
    agent("set_pane_config", config={"logo": "logo.png"})
    assert person("read_pane_logo", paneId="a")["url"] == "data:image/png;base64,iVBORw0K"

    scoped = person.minted(paneIds=[other])
    assert scoped.denied("set_pane_config", default=True, config={})
    assert scoped.denied("set_pane_config", paneId=agent.pane_id, config={})


def test_a_pane_says_things_about_itself(person, tmp_path):
    agent = person.hire(label="a")
    agent("set_status", text="Testing", percent=40)
    agent("set_status", key="deliverable", text="out/report.md")
    person("set_status", paneId="a", key="note", text="Back soon")
    agent("set_status", key="stage", text="gone")
    agent("set_status", key="stage", text="")
    person("restart_pane", paneId="a")

    said = person("list_statuses")["panes"][agent.pane_id]
    assert [(one["key"], one["text"], one.get("percent")) for one in said] == [
        ("deliverable", str(tmp_path / "out/report.md"), None),
        ("note", "Back soon", None),
        ("progress", "Testing", 40),
    ]
    shown = cli("status").stdout
    assert re.search(r"^Panes\n +a +deliverable .*\n +a +note +Back soon\n +a +progress +40% Testing$", shown)
    assert person.minted(paneIds=[person.open()]).cli("get_status")["statuses"] == []
    refused = person.attempt("set_status", paneId="a", key="deliverable", text="javascript:alert(1)")
    assert "http" in refused["error"]
    assert "paneId" in person.attempt("set_status", text="Where would this show?")["error"]
    assert person.minted(paneIds=[person.open()]).denied("set_status", paneId=agent.pane_id, text="No")
