"""Reviewing and landing a goal in a real Chromium."""

import json

import pytest

from page_steps import MARKUP, land, open_goal, open_tab, press
from support import git


def comment(page, label, text):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_label("Comment", exact=True).fill(text)
    press(page, "Add to the review")


def commit_to_main(repo, name, text):
    (repo / name).write_text(text)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", f"Edit {name}")


@pytest.mark.parametrize("width", [1400, 380])
def test_the_whole_review(page, expect, shop, run_plan, repo, tmp_path, width):
    open_goal(page, "shop")
    page.set_viewport_size({"width": width, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    expect(page.get_by_role("region", name="Ready to land, in short")).to_contain_text("3 commits")
    expect(page.get_by_role("button", name="Cost")).to_contain_text("$0.25")
    expect(page.locator(".commit .name")).to_have_text(["Add tax", "Add a banner", "Write notes"])
    for text in ("Added the tax.", "Check passed", "$0.25"):
        expect(page.locator(".commit").first).to_contain_text(text)

    open_tab(page, "Files changed")
    page.get_by_role("region", name="notes.txt").get_by_role("checkbox").click()
    expect(page.locator(".code[data-kind=added] .token-constant")).to_have_text("21")
    comment(page, "Comment on line 4", "A rate, not a percentage.")
    comment(page, "Comment on removed line 25", f"Keep this. {MARKUP}")
    page.reload()
    page.get_by_role("region", name="price.py").scroll_into_view_if_needed()
    expect(page.locator(".comment p")).to_have_text(["A rate, not a percentage.", f"Keep this. {MARKUP}"])
    expect(page.get_by_role("region", name="notes.txt").get_by_role("checkbox")).to_be_checked()
    expect(page.get_by_role("region", name="notes.txt").locator(".row")).to_have_count(0)
    assert page.locator("main").evaluate("main => main.scrollWidth == main.clientWidth")
    page.get_by_role("region", name="price.py").get_by_role("checkbox").click()
    press(page, "Send 2 comments back")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    press(page.get_by_role("dialog"), "Send back")
    expect(page.locator(".commit .name")).to_have_text(["Add a banner", "Write notes"])

    run_plan("shop")
    assert (
        "price.py:4\n> tax = 21\nA rate, not a percentage.\n\n"
        f"price.py:25 (a line that you removed)\n> step_25 = 25\nKeep this. {MARKUP}"
    ) in (tmp_path / "prompt").read_text()
    page.get_by_role("link", name="Changes since your review").click()
    expect(page.get_by_role("region", name="Your review")).to_contain_text("A rate, not a percentage.")
    expect(page.locator(".file .path")).to_have_text(["price.py"])
    expect(page.locator(".code[data-kind=removed]")).to_have_text(["tax = 21"])
    expect(page.locator(".code[data-kind=added]")).to_have_text(["tax = 0.21", "step_25 = 25"])
    page.go_back()

    expect(page.locator(".commit", has_text="Add tax")).to_contain_text("$0.25 + $0.25 earlier")
    press(page.locator(".commit", has_text="Add a banner"), "Drop")
    press(page, "Drop the task")
    expect(page.locator(".commit .name")).to_have_text(["Write notes", "Add tax"])
    open_tab(page, "Files changed")
    expect(page.locator(".file .path")).to_have_text(["notes.txt", "price.py"])
    expect(page.get_by_role("region", name="price.py")).to_contain_text("Changed since you viewed it")
    expect(page.locator(".outcome")).to_contain_text("2 commits")
    expect(land(page)).to_contain_text("2 tasks landed")
    assert git(repo, "log", "-2", "--format=%s").split("\n") == ["Add tax", "Write notes"]
    assert "tax = 0.21" in (repo / "price.py").read_text() and not (repo / "banner.txt").exists()
    assert page.evaluate("window.hacked") is None
    assert all(url.startswith(page.url.partition("#")[0]) for url in requests)


def test_the_review_by_keyboard(page, expect, shop, orchestra, run_plan, repo):
    def keys(*names):
        for name in names:
            page.keyboard.press(name)

    open_goal(page, "shop", "Files changed")
    opener = page.locator(".opener")
    expect(page.locator(".code[data-kind=removed]")).to_have_count(1)
    for at in range(3):
        keys("j")
        expect(opener.nth(at)).to_be_focused()
    keys("k")
    expect(opener.nth(1)).to_be_focused()
    keys("v", "j", "s")
    expect(page.get_by_text("1 of 3 viewed")).to_be_visible()
    expect(page.locator(".split .absent")).to_have_count(2)
    keys(*["ArrowDown"] * 4)
    expect(page.get_by_label("Comment on line 4", exact=True)).to_be_focused()
    keys("c")  # With no wait, since a person does not wait either.
    page.keyboard.type("just 1 value")
    keys("Control+Enter")
    expect(page.get_by_label("Comment on line 4", exact=True)).to_be_focused()
    keys(*["ArrowDown"] * 4)
    expect(page.get_by_role("button", name="Show 15 lines")).to_be_focused()
    keys("Enter")
    expect(page.locator(".code", has_text="step_15 =")).to_have_count(2)
    keys("Shift+S")
    expect(page.get_by_role("dialog")).to_contain_text("just 1 value")
    keys("Enter")
    expect(page.locator(".commit")).to_have_count(2)
    assert "price.py:4\n> tax = 21\njust 1 value" in orchestra.task("shop/price").spec.feedback

    run_plan("shop")
    expect(page.locator(".commit")).to_have_count(3)
    keys("j", "Tab", "Tab", "Enter")
    page.get_by_role("button", name="Drop the task").press("Enter")
    expect(page.locator(".commit .name")).to_have_text(["Write notes", "Add tax"])
    expect(page.get_by_role("region", name="Ready to land, in short")).to_contain_text("2 commits")
    keys("Shift+L")
    expect(page.get_by_label("Branch")).to_be_focused()
    keys("Enter")
    expect(page.get_by_role("status", name="Landing")).to_contain_text("2 tasks landed")
    assert (repo / "notes.txt").exists()


def test_a_commit_shows_its_verdict_and_its_flags(page, expect, person, run_plan, repo, tmp_path):
    verdict = json.dumps({"verdict": "approve", "risk": 1, "summary": MARKUP})
    person(
        "set_config", key="agents.judge.command", value=["sh", "-c", 'cat > /dev/null; echo "$0"', verdict]
    )
    commit_to_main(repo, "test_a.py", "old\n")
    flaky = f"test ! -e new || test -e {tmp_path}/failed || ! touch {tmp_path}/failed"
    run_plan("flags", {"key": "a", "run": "touch new; echo new > test_a.py"}, review="judge", check=flaky)
    open_goal(page, "flags")
    badges = ["Check passed", "Approved by judge", "Flaky", "Edited tests"]
    expect(page.locator(".commit .badge")).to_have_text(badges)
    expect(page.locator(".outcome .badge")).to_have_text(["Flaky: 1", "Edited tests: 1"])
    page.locator(".commit .name").click()
    open_tab(page, "Summary")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text(f"Approved by judge {MARKUP}")


def test_each_kind_of_file_shows_as_what_it_is(page, expect, run_plan, repo, tmp_path):
    for name in ("old.txt", "gone.txt", "run.sh"):
        commit_to_main(repo, name, "".join(f"{name} {number}\n" for number in range(9)))
    (tmp_path / "markup").write_text(f"{MARKUP}\nif admin: \u202e pass\U000e0041\u2060\n")
    work = (
        "echo more >> old.txt; mv old.txt 'né 日本.txt'; rm gone.txt; chmod +x run.sh;"
        "printf 'a\\0b' > logo.bin;"
        f"ln -s run.sh link; cp {tmp_path}/markup '<b>.html'; touch empty;"
        "printf '%020000dend' 0 > min.js"
    )
    run_plan("kinds", {"key": "all", "title": MARKUP, "run": work})
    page.set_viewport_size({"width": 1200, "height": 1600})
    open_goal(page, "kinds")
    expect(page.locator(".commit .name")).to_have_text(MARKUP)
    expect(page.locator(".commit .badge")).to_have_text(["Unverified"])
    open_tab(page, "Files changed")
    for name, texts in {
        "né 日本.txt": ["old.txt → né 日本.txt", "Renamed", "more"],
        "gone.txt": ["Deleted", "gone.txt 8"],
        "run.sh": ["is now an executable"],
        "logo.bin": ["A binary file: 3 bytes"],
        "link": ["A symbolic link", "run.sh"],
        "empty": ["An empty file"],
        "<b>.html": [MARKUP, "‹U+202E› pass‹U+E0041›‹U+2060›"],
    }.items():
        for text in texts:
            expect(page.get_by_role("region", name=name, exact=True)).to_contain_text(text)
    long_line = page.get_by_role("region", name="min.js").locator(".code")
    expect(long_line).to_have_text("A line of 20,003 characters", use_inner_text=True)
    long_line.locator("summary").click()
    expect(long_line).to_contain_text("00end", use_inner_text=True)
    assert page.locator("main img, main b").count() == 0
    page.get_by_label("Filter files").fill("OLD")
    page.keyboard.press("Enter")
    expect(page.locator(".opener")).to_be_focused()


def test_a_long_diff_is_whole_and_loads_as_it_is_needed(page, expect, run_plan):
    run_plan(
        "long", {"key": "a", "run": "seq 100001 130000 > a.txt; for n in $(seq 300); do echo $n > f$n; done"}
    )
    open_goal(page, "long", "Files changed")
    expect(page.locator(".code").first).to_have_text("100001")
    files = page.get_by_role("navigation", name="Files")
    files.get_by_role("button", name="f1", exact=True).click()
    expect(page.get_by_role("region", name="f1", exact=True)).to_be_in_viewport()
    expect(page.locator(".code", has_text="130000")).to_be_attached()
    expect(page.locator(".code", has_text="100001")).to_have_count(0)
    assert page.locator(".row").count() < 1000 and page.locator(".file").count() < 100
    files.locator(".entries").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    files.get_by_role("button", name="f99", exact=True).click()
    expect(page.get_by_role("region", name="f99", exact=True).locator(".code")).to_be_in_viewport()


def test_a_refusal_names_the_task_and_its_file_and_offers_fixes(page, expect, run_plan, repo):
    clash = {"key": "clash", "prompt": "[[agent: write README.md ours]]", "agent": "stand-in"}
    run_plan("two", clash, {"key": "fine", "run": "touch fine"}, check="true")
    commit_to_main(repo, "README.md", "theirs\n")
    open_goal(page, "two")
    notice = land(page)
    expect(notice.get_by_role("listitem")).to_contain_text("clashREADME.md")
    expect(page.locator(".subline .badge")).to_have_text("Landing refused")
    expect(page.get_by_role("region", name="Needs you, in short")).to_contain_text("The landing")
    expect(page.locator(".commit", has_text="clash")).to_contain_text("Stops the landing")
    expect(notice).not_to_contain_text("orchestra ")
    expect(notice).not_to_contain_text("--skip")
    press(notice, "Land the rest")
    expect(notice).to_contain_text("1 task landed")
    assert (repo / "fine").exists()

    press(land(page), "Repair")
    expect(notice).to_contain_text("The workers have finished")
    expect(page.locator(".commit", has_text="clash")).to_contain_text("Repaired")
    assert (repo / "README.md").read_text() == "theirs\n"
    expect(land(page)).to_contain_text("1 task landed")
    assert (repo / "README.md").read_text() == "ours\n"


def test_a_review_that_is_refused_keeps_its_comments(page, expect, shop, person):
    open_goal(page, "shop", "Files changed")
    comment(page, "Comment on line 1", "Quieter.")
    comment(page, "Comment on line 4", "A rate.")
    person("redo_task", taskId="shop/banner", feedback="Someone else was first.")
    press(page, "Send 2 comments back")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("banner: a command")
    press(dialog, "Send back")
    expect(dialog.get_by_role("alert")).to_contain_text("Task banner is queued")
    assert person("get_task", taskId="shop/price")["task"]["state"] == "done"
    press(dialog.get_by_role("listitem").filter(has_text="Quieter."), "Delete")
    press(dialog, "Send back")
    expect(page.locator(".commit .name")).to_have_text(["Write notes"])


def test_a_comment_outlives_its_version_and_can_change_its_task(page, expect, person, orchestra, run_plan):
    second = {"key": "b", "run": "echo $$ >> f", "after": ["a"]}
    run_plan("g", {"key": "a", "run": "echo first > f"}, second)
    open_goal(page, "g", "Files changed")
    comment(page, "Comment on line 2", "Why?")
    comment(page, "Comment on the file", "Rename it.")
    page.locator(".comment", has_text="Rename it.").get_by_role("combobox").select_option("a")
    expect(page.locator(".comment", has_text="Why?").get_by_role("combobox")).to_have_value("b")
    person("redo_task", taskId="g/b", feedback="Again.")
    run_plan("g")
    expect(page.locator(".file")).to_contain_text("Another version")
    expect(page.locator(".comment p")).to_have_text(["Why?", "Rename it."])
    press(page, "Send 2 comments back")
    press(page.get_by_role("dialog"), "Send back")
    expect(page.locator(".task-row")).to_have_count(2)
    assert orchestra.task("g/a").spec.feedback == "f\nRename it."
    assert "On an earlier version of your work: f:2" in orchestra.task("g/b").spec.feedback


def test_land_asks_before_it_makes_a_branch(page, expect, run_plan, repo):
    run_plan("g", {"key": "a", "run": "touch a"})
    open_goal(page, "g")
    press(page.get_by_role("main"), "Land")
    page.get_by_label("Branch").fill("mian")
    page.keyboard.press("Enter")
    notice = page.get_by_role("status", name="Landing")
    expect(notice).to_contain_text("There is no branch mian.")
    assert not git(repo, "branch", "--list", "mian")
    press(notice, "Make the branch mian and land")
    expect(notice).to_contain_text("Landed on mian")
    press(page.locator(".commit"), "Send back")
    expect(page.get_by_role("dialog")).to_contain_text("a: landed already")
