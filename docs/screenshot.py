"""Makes docs/screenshot.png. It needs Playwright and Chromium: `python docs/screenshot.py`.

The agents are the stand-in, following scripts. The queue, the workers, git and the page are the real ones.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).with_suffix(".png")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def agent(key, title, script, after=()):
    return {"key": key, "title": title, "prompt": f"{title}. [[agent: {script}]]", "after": list(after)}


def reporting(text, percent):
    return f"call set_status {shlex.quote(json.dumps({'text': text, 'percent': percent}))}"


EXPORT = [
    agent("schema", "Describe the columns", "write columns.py \"COLUMNS = ['id', 'total']\"; cost 0.42"),
    agent("fixtures", "Add sample orders", "write orders.csv id,total; append orders.csv 1,9.50; cost 0.18"),
    agent(
        "writer",
        "Stream rows as CSV",
        "say 'The writer should stream, so that a large export needs no memory.'; run 'cat columns.py';"
        "write writer.py 'import csv'; run 'git status --short'; say 'Now quoting and line ends.';"
        f"cost 1.27; {reporting('Quoting fields', 60)}; sleep 600",
        ["schema", "fixtures"],
    ),
    agent(
        "endpoint",
        "Serve /orders.csv",
        "say 'I will add the route beside the JSON one.'; run 'git log --format=%s';"
        f"write routes.py 'from columns import COLUMNS'; cost 0.86; {reporting('Adding the route', 35)};"
        "sleep 600",
        ["schema"],
    ),
    {"key": "columns", "approval": "May the export include order totals?", "after": ["schema"]},
    agent("docs", "Document the export", "write EXPORT.md Export", ["writer", "endpoint", "columns"]),
]


def orchestra(*arguments):
    done = subprocess.run(["orchestra", "--json", *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return json.loads(done.stdout)


def call(tool, **arguments):
    return orchestra("call", tool, json.dumps(arguments))


@contextlib.contextmanager
def scratch_home():
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("ORCHESTRA_", "GIT_"))]:
            del os.environ[name]
        os.environ["ORCHESTRA_HOME"] = f"{folder}/home"
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.mkdir(f"{folder}/shop")
        with contextlib.chdir(f"{folder}/shop"):
            git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
            subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
            subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start the shop"], check=True)
            try:
                yield
            finally:
                orchestra("server", "stop", "--all")


def set_the_scene():
    call("add_project", dir=".")
    plan = {"name": "csv-export", "agent": "stand-in", "check": "true", "budget_usd": 10, "task": EXPORT}
    call("submit_plan", plan=plan, workers=2)
    deadline = time.monotonic() + 120
    while sum("progress" in task for task in call("get_status")["running"]) < 2:
        if time.monotonic() > deadline:
            sys.exit("The scripted agents did not get to their last step.")
        time.sleep(0.5)
    tab = call("list_panes")["panes"][0]["tabId"]
    history = "git --no-pager log --graph --color --branches --stat --format='%C(yellow)%h%Creset %s'"
    call("open_pane", command=f"{history}; sleep 600", label="history", color="#10b981", tabId=tab)
    review = "orchestra diff csv-export; sleep 600"
    call("open_pane", command=review, label="review", color="#f59e0b", tabId=tab)
    call("set_status", paneId="review", key="goal", text="csv-export")
    call("set_status", paneId="review", key="read", text="1 of 2 files", percent=50)
    call("wait_for_pane", paneId="review", forText="9.50")


def main():
    with scratch_home(), sync_playwright() as playwright:
        set_the_scene()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 740}, device_scale_factor=1.5)
        page.emulate_media(color_scheme="dark")
        page.goto(orchestra("ui")["url"])
        page.get_by_role("link", name="Workspace").click()
        page.get_by_text("Quoting fields").last.wait_for()
        page.get_by_text("Start the shop").last.wait_for()
        page.mouse.move(0, 0)
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
