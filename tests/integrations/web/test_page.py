"""The page in a real Chromium, against a real server."""

import os
import random
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestra import NewTask
from orchestra.integrations.cli import demo_project
from orchestra.queue import admission, questions
from orchestra.queue.accounts import Account
from orchestra.workers import Worker
from orchestra.workers.process.daemon import SERVER

from page_steps import MARKUP, land, open_goal, open_tab, press, settle, visit
from support import cli, cli_json, git, wait_until


def test_watching_the_demo_and_landing_it(page, expect, person, tmp_path, monkeypatch):
    expect(page.get_by_text("No work yet")).to_be_visible()
    repository = demo_project.create(tmp_path)
    person("submit_plan", path=str(repository / "plan.toml"), cwd=str(repository), workers=2)
    open_goal(page, "prose", "Graph")
    expect(page.locator(".node")).to_have_count(4)
    expect(page.locator(".canvas path")).to_have_count(4)
    wait_until((tmp_path / "half-way").exists)
    frequency = page.locator(".node", has_text="frequency")
    expect(frequency).to_have_attribute("data-tone", "running")

    frequency.click()
    press(page, "Watch its pane")
    expect(page.locator(".pane.focused header")).to_contain_text("Find the most used words")
    expect(page.locator(".pane.focused .screen")).to_contain_text("frequency")
    visit(page, "Organisation")
    expect(page.locator(".member", has_text="Running")).not_to_have_count(0)
    page.go_back()
    page.go_back()
    press(page, "Cancel")
    press(page, "Cancel the task")
    wait_until(lambda: "savedRef" in person("get_task", taskId="frequency")["task"]["history"][0])
    press(page, "Retry")
    press(page.get_by_role("dialog"), "Retry")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text("Passed")
    expect(page.get_by_role("region", name="Attempts")).to_contain_text("Attempt 2")
    page.get_by_role("navigation", name="About the task").get_by_role("link", name="Log").click()
    expect(page.get_by_role("log")).to_contain_text("OK")
    page.get_by_role("link", name="Changes").click()
    changed = ["prose/__init__.py", "prose/frequency.py", "tests/test_frequency.py"]
    expect(page.locator(".file .path")).to_have_text(changed)
    (tmp_path / "frequency-done").touch()

    page.locator(".crumbs a").click()
    expect(page.locator(".commit")).to_have_count(4)
    expect(page.locator(".subline .badge")).to_have_text("Ready to land")
    expect(land(page)).to_contain_text("4 tasks landed")
    expect(page.locator(".subline .badge")).to_have_text("Landed")
    assert "prose/report.py" in git(repository, "ls-tree", "-r", "--name-only", "main")


@pytest.fixture
def done_task(person, orchestra, repo):
    plan = {"name": "small", "task": [{"key": "add", "run": r"printf 'one\rdiff --git x\ntwo' > new.txt"}]}
    submitted = person("submit_plan", plan=plan, cwd=str(repo), workers=0)
    Worker(orchestra.queue(submitted["queue"])).run()


def test_changes_and_receipts_show_only_what_is_there(page, expect, done_task):
    open_goal(page, "small", "Files changed")
    expect(page.locator(".file .path")).to_have_text(["new.txt"])
    expect(page.locator(".code[data-kind=added]")).to_have_text(["one‹CR›diff --git x", "two"])
    drawn = """async () => {
        const [{ render }, { facts }] = await Promise.all([import("/dom.js"), import("/views/parts.js")]);
        const parent = document.createElement("div");
        render(parent, facts(["Tokens", 0], ["Queue", "q"]));
        return parent.textContent;
    }"""
    assert page.evaluate(drawn) == "Queueq"


def test_landing_returns_the_focus_and_claims_nothing_without_a_reply(page, expect, done_task, home):
    open_goal(page, "small")
    notice = page.get_by_role("status", name="Landing")
    land = page.get_by_role("main").get_by_role("button", name="Land", exact=True)
    land.press("Enter")
    page.get_by_label("Branch").press("Enter")
    expect(notice).to_contain_text("1 task landed")
    expect(land).to_be_focused()

    land.press("Enter")
    os.kill(SERVER.pid(home), signal.SIGKILL)
    expect(page.locator(".offline")).to_be_visible()
    page.get_by_label("Branch").press("Enter")
    expect(notice).to_contain_text("It may have landed")


def test_a_task_that_is_sent_back_leads_to_its_successor(page, expect, done_task):
    open_goal(page, "small")
    page.locator(".commit .name").click()
    page.locator(".page-head").get_by_role("button", name="Send back").press("Enter")
    before = page.url
    page.keyboard.type("Once more")
    page.keyboard.press("Control+Enter")
    expect(page).not_to_have_url(before)
    expect(page.get_by_role("main")).to_be_focused()
    successor = page.url.partition("&")[0]

    page.go_back()
    expect(page.locator(".subline .badge")).to_have_text("Replaced")
    expect(page.locator(".page-head").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Go to the current version").click()
    expect(page).to_have_url(successor)
    visit(page, "Tasks")
    expect(page.locator(".task-row .badge")).to_have_text(["Ready", "Replaced"])


def test_typing_takes_a_pane_over_and_outlives_the_server(page, expect, person, manager, home):
    pane_id = person.open("seq 100; exec cat -v", label="echo")
    visit(page, "Workspace")
    pane = page.get_by_role("region", name="echo")
    screen = pane.locator(".screen")
    expect(screen).to_contain_text("100")

    screen.click()
    page.keyboard.type("hello 1z")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Control+a")
    page.evaluate("navigator.clipboard.writeText(' pasted')")
    page.keyboard.press("ControlOrMeta+v")
    expect(screen).to_contain_text("hello 1z^[[A^A pasted")
    expect(pane).to_contain_text("you have the keyboard")
    assert manager.denied("rename_pane", paneId=pane_id, label="mine")
    page.keyboard.press("Control+]")
    expect(pane).not_to_contain_text("you have the keyboard")
    manager("recolor_pane", paneId=pane_id, color="#ff0000")
    expect(pane).to_have_css("border-top-color", "rgb(255, 0, 0)")
    manager("recolor_pane", paneId=pane_id, color="var(--none, red)")
    wait_until(lambda: not pane.evaluate("pane => pane.style.getPropertyValue('--frame')"))

    page.keyboard.press("PageUp")
    expect(screen.locator(".history > div").first).to_have_text("1")
    press(pane, "Back to live")
    expect(screen.locator(".history > div")).to_have_count(0)
    screen.get_by_text("99", exact=True).dblclick(position={"x": 4, "y": 4})
    page.keyboard.press("ControlOrMeta+c")
    assert page.evaluate("navigator.clipboard.readText()") == "99"
    press(pane, "Back to live")

    os.kill(SERVER.pid(home), signal.SIGKILL)
    expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
    person.services.launcher.host.write(pane_id, b"\nmeanwhile\n")
    cli("server", "start")
    expect(screen).to_contain_text("meanwhile")
    expect(page.get_by_role("alert")).to_have_count(0)
    screen.click()
    page.keyboard.type("again")
    expect(screen).to_contain_text("again")


def test_stopping_the_page_signs_it_out_and_the_next_link_works(page, expect, home):
    cli("ui", "--stop")
    expect(page.get_by_text("This browser is not signed in")).to_be_visible()
    page.goto(cli_json("ui")["url"])
    expect(page.get_by_text("Live", exact=True)).to_be_visible()

    # Its session is still good here, so only the server can tell it that the page is off.
    cli("config", "set", "http.page", "false")
    expect(page.locator(".command")).to_have_text("orchestra ui")
    expect(page.locator(".offline")).to_have_count(0)


def test_arranging_panes_from_the_keyboard(page, expect, person):
    first, second, _ = (person.open(label=label) for label in ("one", "two", "three"))
    page.keyboard.press("2")
    panes = page.locator(".pane")
    # How many different left edges, and how many top edges, the frames have.
    edges = """([lefts, tops]) => {
        const boxes = [...document.querySelectorAll(".pane")].map((pane) => pane.getBoundingClientRect());
        const count = (side) => new Set(boxes.map((box) => Math.round(box[side]))).size;
        return count("x") === lefts && count("y") === tops;
    }"""
    for name, wanted in {
        "Rows": [1, 3], "Grid": [2, 2], "Single": [1, 1], "Columns": [3, 1], "Main + Stack": [2, 2],
        "Automatic": [3, 1],
    }.items():  # fmt: skip
        press(page, f"Layout: {name}")
        expect(page.get_by_role("button", name=f"Layout: {name}")).to_have_attribute("aria-pressed", "true")
        assert page.evaluate(edges, wanted), name

    person("focus_pane", paneId=first)
    expect(page.locator(".pane.focused")).to_have_id(first)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".pane.focused")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".pane.focused")).to_have_id(second)
    page.keyboard.press("Alt+z")
    expect(panes).to_have_count(1)
    page.keyboard.press("Alt+z")
    expect(panes).to_have_count(3)
    page.keyboard.press("Alt+r")
    page.keyboard.type("second\n")
    expect(panes.locator(".label")).to_have_text(["one", "second", "three"])
    page.keyboard.press("Alt+m")
    press(page.get_by_role("dialog"), "Move")
    expect(page.locator(".tab")).to_have_count(2)
    page.locator(".tab", has_text="second").click()
    expect(panes).to_have_count(1)
    press(page, "Actions for second")
    page.get_by_role("menuitem", name="Fit the terminal").click()
    wait_until(lambda: person.services.launcher.host.read_screen(second).cols > 100)
    panes.press("Alt+x")
    press(page, "Close the pane")
    expect(panes.locator(".label")).to_have_text(["one", "three"])

    person("set_pane_config", paneId="one", config={"background": "#102030"})
    expect(panes.first.locator(".glass")).to_have_css("background-color", "rgb(16, 32, 48)")

    press(page, "New pane")
    page.get_by_label("Command").fill("echo made $((6 * 7))")
    press(page, "Open")
    expect(panes.last.locator(".screen")).to_have_text("made 42")

    def choose(menu, item):
        press(page, f"Actions for {menu}")
        page.get_by_role("menuitem", name=item).click()

    person("launch_workspace", spec={"panes": [{"command": "cat", "label": "far"}]})
    for index, labels in enumerate(["one", "far"]):
        page.get_by_role("combobox", name="Window").select_option(index=index)
        expect(panes.first.locator(".label")).to_have_text(labels)
    choose("the tab", "Rename the tab")
    page.keyboard.type("away\n")
    expect(page.locator(".tab")).to_contain_text("away")
    choose("the tab", "Close the tab")
    press(page, "Close the tab")
    expect(panes.first.locator(".label")).to_have_text("one")


def test_approving_and_answering_while_markup_stays_text(page, expect, person, orchestra, repo):
    plan = {"name": "ship", "task": [{"key": "gate", "title": MARKUP, "approval": MARKUP}]}
    person("submit_plan", plan=plan, cwd=str(repo), workers=0)
    queue = orchestra.queue(MARKUP)
    queue.enqueue(MARKUP, title=MARKUP, lease=600)
    asking = queue.claim("worker")[0].task
    orchestra.database.write(questions.ask, asking, MARKUP, True)
    queue.enqueue_many([NewTask(title=f"number {number}") for number in range(120)])
    pane_id = person.open(f"echo '{MARKUP}'; exec cat", label=MARKUP, color="url(/x)")
    person("send_message", to=pane_id, body=MARKUP)
    for key in ("note", "progress", "stage"):
        person("set_status", paneId=pane_id, key=key, text=MARKUP)

    def shows_it(selector, count=1):
        expect(page.locator(selector).filter(has_text=MARKUP)).to_have_count(count)
        assert page.locator("main img, main b").count() == 0

    shows_it(".need", 2)
    press(page, "Answer")
    page.get_by_label("Your answer").fill("   ")
    press(page, "Send")
    expect(page.locator(".dialog-body")).to_contain_text("The answer")
    expect(page.get_by_label("Your answer")).to_have_value("   ")
    page.get_by_label("Your answer").fill("The second.")
    press(page, "Send")
    shows_it(".need")
    assert orchestra.database.read(questions.of_task, asking.seq)[0].answer == "The second."
    page.get_by_role("button", name="Today").click()
    page.get_by_label("Dollars").fill("12.5")
    press(page, "Save")
    expect(page.get_by_role("region", name="Spend")).to_contain_text("$0.00 of $12.50")
    page.get_by_role("link", name="gate").click()
    shows_it("h1")
    press(page, "Approve")
    expect(page.locator(".subline .badge")).to_have_text("Done")
    assert person("get_task", taskId="ship/gate")["task"]["state"] == "done"

    unwanted = {"name": "sink", "task": [{"key": "no", "approval": "May I?"}]}
    person("submit_plan", plan=unwanted, cwd=str(repo), workers=0)
    visit(page, "Work")
    press(page, "Reject")
    page.keyboard.type("Not today")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".need .reason")).to_contain_text("Not today")

    visit(page, "Workspace")
    shows_it(".pane :is(.label, .screen, .note, .chip)", 5)
    visit(page, "Organisation")
    shows_it(".member, .message", 2)
    visit(page, "Tasks")
    expect(page.locator(".task-row")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".task-row").first).to_contain_text("number 70")
    page.keyboard.press("/")
    page.keyboard.type("<B>")
    shows_it(".task-row", 2)
    expect(page.locator(".task-row")).to_have_count(2)
    assert page.evaluate("window.hacked") is None
    page.keyboard.type("none")
    page.get_by_role("link", name="Show all tasks").click()
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_another_port_of_the_host_gets_nothing_of_the_session(page, expect):
    seen = []

    class DevServer(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers.get("Cookie"))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), DevServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{server.server_port}/socket")
        assert other.evaluate("localStorage.length") == 0
        other.close()
        server.shutdown()
    assert set(seen) == {None} and page.context.cookies() == []
    page.reload()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()


def test_a_click_approves_only_what_was_under_the_pointer(page, expect, person, orchestra, repo):
    plan = {"name": "ship", "task": [{"key": key, "approval": "May I?"} for key in "abcd"]}
    person("submit_plan", plan=plan, cwd=str(repo), workers=0)
    expect(page.locator(".need small.after")).to_have_count(4)
    approve = page.get_by_role("button", name="Approve").first

    def approved():
        settle(page)
        return sum(task.state == "done" for task in orchestra.goal("ship"))

    # A double click so slow that the next approval is in place and ready for its second half.
    approve.click()
    expect(page.locator(".need")).to_have_count(3)
    expect(approve).to_be_enabled()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert approved() == 1

    # A single click, just as another approval moves up.
    page.evaluate("""() => {
        const observer = new MutationObserver(() => {
            if (document.querySelectorAll(".need").length > 2) return;
            observer.disconnect();
            document.querySelector(".need .primary").click();
        });
        observer.observe(document.body, { childList: true, subtree: true });
    }""")
    person("approve_task", taskId=f"ship/{page.locator('.need .name').first.inner_text()}")
    expect(page.locator(".need")).to_have_count(2)
    expect(approve).to_be_enabled()
    assert approved() == 2
    approve.click()
    expect(page.locator(".need")).to_have_count(1)


def test_an_answer_goes_only_to_the_question_that_was_shown(page, expect, orchestra):
    queue, database = orchestra.queue("q"), orchestra.database
    queue.enqueue(lease=600)
    task = queue.claim("worker")[0].task
    database.write(questions.ask, task, "Keep the table?", True)
    press(page, "Answer")
    page.get_by_label("Your answer").fill("Yes")
    orchestra.answer(task, "No")
    database.write(questions.mark_heard, database.read(questions.of_task, task.seq)[0])
    database.write(questions.ask, task, "Drop the database?", True)
    press(page, "Send")
    expect(page.locator(".dialog-body")).to_contain_text("It now asks: Drop the database?")
    assert database.read(questions.open_of, task.seq)


def test_a_landing_shows_its_progress_through_a_reload(page, expect, done_task, repo, tmp_path):
    started, gate, mended = (tmp_path / name for name in ("started", "gate", "mended"))
    check = f"touch {started}; until test -e {gate}; do sleep 0.05; done; test -e {mended}"
    (repo / "orchestra.toml").write_text(f'check = "{check}"')
    open_goal(page, "small")
    land(page)
    wait_until(started.exists)
    page.reload()
    notice = page.get_by_role("status", name="Landing")
    expect(notice.get_by_role("listitem").last).to_contain_text("check: touch")
    gate.touch()
    expect(notice).to_contain_text("Nothing landed")
    mended.touch()
    press(notice, "Try again")
    expect(notice).to_contain_text("1 task landed")


def test_land_takes_no_task_that_finished_behind_its_dialog(page, expect, done_task, orchestra, repo):
    (done,) = orchestra.goal("small")
    orchestra.queue(done.queue).enqueue(goal=done.goal_id)
    open_goal(page, "small")
    press(page.get_by_role("main"), "Land")
    orchestra.queue(done.queue).claim("worker")[0].ack()
    press(page.get_by_role("dialog"), "Land")
    expect(page.get_by_role("status", name="Landing")).to_contain_text("have changed since you looked")
    assert "new.txt" not in git(repo, "ls-tree", "--name-only", "main")


def test_a_red_base_shows_as_what_it_is(page, expect, person, orchestra, repo):
    plan = {"name": "red", "check": "echo FAILED old; false", "task": [{"key": "add", "run": "touch new"}]}
    queue = orchestra.queue(person("submit_plan", plan=plan, cwd=str(repo), workers=0)["queue"])
    Worker(queue).run()
    expect(page.locator(".need .badge")).to_have_text("Base failing")
    expect(page.locator(".need .command")).to_have_count(0)
    press(page, "Accept the base's failures")
    press(page, "Accept")
    expect(page.locator(".need")).to_have_count(0)
    Worker(queue).run()
    open_goal(page, "red")
    expect(page.locator(".commit .badge")).to_have_text(["Fails as on the base"])
    page.locator(".commit .name").click()
    open_tab(page, "Summary")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text("Fails as on the base")
    page.locator(".crumbs a").click()
    expect(land(page)).to_contain_text("These fail as they do on the base")
    words = """async () => {
        const { stateOf } = await import("/views/parts.js");
        const { remedies } = await import("/views/needs.js");
        const dropped = { taskId: "12345678", state: "cancelled", waiting: "dropped" };
        const checking = { state: "claimed", stage: "checking" };
        const tasks = [dropped, { state: "queued", waiting: "repair" }, checking];
        return [remedies(dropped), ...tasks.map((task) => stateOf(task)[0])];
    }"""
    assert page.evaluate(words) == [False, "Dropped", "Waiting for a repair", "Checking"]


def test_a_goal_is_ready_without_the_task_that_was_dropped(page, expect, done_task, orchestra, person):
    (done,) = orchestra.goal("small")
    person("drop_task", taskId=orchestra.queue(done.queue).enqueue(goal=done.goal_id).id)
    expect(page.locator("a.stack")).to_contain_text("1 cancelled")
    expect(page.locator("a.stack .badge")).to_have_text("Ready to land")
    page.locator("a.stack").click()
    open_tab(page, "Graph")
    expect(page.locator(".node .state")).to_have_text(["Done", "Dropped"])
    expect(page.locator(".subline .badge")).to_have_text("Ready to land")


def test_a_graph_has_every_task_and_no_edge_behind_one(page, expect, person, repo):
    dice = random.Random(1)
    tasks = [
        {"key": f"t{at}", "run": "true", "after": [f"t{one}" for one in dice.sample(range(at), min(at, 2))]}
        for at in range(160)
    ]
    person("submit_plan", plan={"name": "big", "task": tasks}, cwd=str(repo), workers=0)
    open_goal(page, "big", "Graph")
    expect(page.locator(".node")).to_have_count(160)
    # For each edge, the tasks that it touches, in order.
    touched = """() => {
        const boxes = [...document.querySelectorAll(".node")].map((node) =>
            [node.querySelector("strong").textContent, node.offsetLeft, node.offsetTop]);
        const { offsetWidth: width, offsetHeight: height } = document.querySelector(".node");
        return [...document.querySelectorAll(".canvas path")].map((path) => {
            const length = path.getTotalLength(), found = new Set();
            for (let at = 0; at < length + 40; at += 40) {
                const { x, y } = path.getPointAtLength(Math.min(at, length));
                for (const [name, left, top] of boxes)
                    if (x > left - 1 && x < left + width + 1 && y > top && y < top + height) found.add(name);
            }
            return [...found];
        });
    }"""
    edges = [[parent, task["key"]] for task in tasks for parent in task["after"]]
    assert sorted(page.evaluate(touched)) == sorted(edges)


def test_long_lists_say_how_much_more_there_is_and_keep_the_place(page, expect, person, repo):
    for number in range(23):
        plan = {"name": f"goal{number}", "task": [{"key": "gate", "approval": "May I?"}]}
        person("submit_plan", plan=plan, cwd=str(repo), workers=0)
    expect(page).to_have_title("(23) Orchestra")
    assert cli("status").stdout.count("and 3 more") == 2
    needs, goals = (page.get_by_role("region", name=name) for name in ("Needs you", "Goals"))
    press(needs, "Show more (17)")
    press(needs, "Show more (3)")
    expect(needs.locator(".need")).to_have_count(23)
    press(goals, "Show more (17)")
    expect(goals.locator("a.stack .badge")).to_have_text(["Needs you"] * 23)

    page.set_viewport_size({"width": 1000, "height": 400})
    for view, link in (("Work", ".need .name"), ("Tasks", ".task-row")):
        visit(page, view)
        chosen = page.locator(link).nth(20)
        chosen.scroll_into_view_if_needed()
        place = chosen.bounding_box()
        chosen.click()
        expect(page.get_by_role("region", name="Receipt")).to_be_attached()
        page.go_back()
        expect(chosen).to_be_focused()
        wait_until(lambda chosen=chosen, place=place: chosen.bounding_box() == place)


def test_what_holds_a_task_up_is_a_button_and_no_command(page, expect, person, orchestra, repo):
    first = {"key": "first", "prompt": "Work", "agent": "stand-in"}
    plan = {"name": "poor", "task": [first, {"key": "second", "run": "touch b", "after": ["first"]}]}
    goal = person("submit_plan", plan=plan, cwd=str(repo), workers=0)
    person("set_budget", scope=f"goal:{goal['goalId']}", usd=0.0)
    offer = admission.Offer([Account("here", "stand-in", "")])
    assert orchestra.database.write(admission.claim, goal["queue"], "w", None, lambda _: offer) is None
    expect(page.locator("a.stack .badge")).to_have_text("Over budget")
    open_goal(page, "poor")
    expect(page.locator(".subline .badge")).to_have_text("Over budget")
    page.locator(".task-row", has_text="second").click()

    def fix(label):
        expect(page.locator(".notice").get_by_role("button")).to_have_text(label)
        expect(page.locator("main .command")).to_have_count(0)
        press(page, label)

    fix("Raise the budget")
    page.get_by_label("Dollars").fill("5")
    press(page, "Save")
    expect(page.locator(".notice")).not_to_contain_text("budget")
    person("cancel_task", taskId="poor/first")
    fix("Retry its dependency")
    press(page.get_by_role("dialog"), "Retry")
    expect(page.locator(".notice")).to_contain_text("which is queued")
    person("pause_queue", queue="poor")
    fix("Resume")
    page.go_back()
    page.locator(".task-row", has_text="first").click()
    press(page, "Message")
    page.keyboard.type("Keep it small")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".toast").last).to_have_text("Sent.")
    assert person("list_mail")["messages"][0]["to"] == f"task:{goal['tasks'][0]['id']}"
    fix("Start workers")
    expect(page.locator(".subline .badge")).to_have_text("Done")


def test_all_of_a_long_log_can_be_read(page, expect, run_plan):
    run_plan("loud", {"key": "count", "run": "echo beginning; seq 30000; touch a"})
    open_goal(page, "loud")
    page.locator(".commit .name").click()
    open_tab(page, "Log")
    expect(page.get_by_role("log")).to_contain_text("30000")
    expect(page.get_by_role("log")).not_to_contain_text("beginning")
    press(page, "Show earlier output")
    expect(page.get_by_role("log")).to_contain_text("beginning")
    expect(page.get_by_role("button", name="Show earlier output")).to_have_count(0)


def test_the_chart_keeps_a_closed_manager_and_takes_messages(page, expect, person):
    boss = person.hire(label="boss")
    lead = person.hire(label="lead", meta={"parent": boss.pane_id})
    helper = person.open(label="helper", meta={"parent": lead.pane_id})
    lead("send_message", to=helper, body="Carry on")
    person("close_pane", paneId=lead.pane_id)
    visit(page, "Organisation")
    expect(page.locator(".chart li li li li .member strong")).to_have_text("helper")
    expect(page.locator(".member strong")).to_have_text(["boss", "lead", "helper"])
    expect(page.locator(".member", has_text="lead")).to_contain_text("Closed")
    expect(page.get_by_role("main")).not_to_contain_text(lead.pane_id)

    press(page, "Send a message to helper")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("region", name="Messages")).to_contain_text("You to helper")
    assert person("read_messages", paneId=helper)["messages"][-1]["body"] == MARKUP
