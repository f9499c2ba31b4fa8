"""Makes docs/screenshot.png. It needs Playwright and Chromium: `python docs/screenshot.py`.

The agents are the stand-in, following scripts. The queue, the workers, git and the page are the real ones.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).with_suffix(".png")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]

ROUTES = '''\
from shop import orders
from shop.web import Response, route


@route("/orders.json")
def list_orders(request):
    """The newest orders of the signed-in shop."""
    found = orders.of_shop(request.shop, limit=100)
    return Response.json([order.as_dict() for order in found])
'''
NEW_ROUTES = '''\
from shop import export, orders
from shop.web import Response, route


@route("/orders.json")
def list_orders(request):
    """The newest orders of the signed-in shop."""
    found = orders.of_shop(request.shop, limit=100)
    return Response.json([order.as_dict() for order in found])


@route("/orders.csv")
def export_orders(request):
    found = orders.of_shop(request.shop, limit=100)
    return Response.stream(export.as_csv(found), "text/csv")
'''
WRITER = """\
import csv
import io

from shop.columns import COLUMNS


def as_csv(orders):
    # One row at a time, so that a large export needs no memory.
    for order in orders:
        line = io.StringIO()
        csv.writer(line).writerow(getattr(order, name) for name in COLUMNS)
        yield line.getvalue()
"""
START = {
    "shop/api.py": ROUTES,
    "shop/fields.py": 'COLUMNS = ["id", "placed_at", "total"]\n',
    "tests/test_api.py": 'def test_orders(client):\n    assert client.get("/orders.json").ok\n',
    "README.md": "# Shop\n",
}
# Each task's title, what it reports, its cost, the tasks before it, and its files. None deletes one.
TASKS = {
    "columns": (
        "Name the exported columns in one place",
        "Renamed fields.py, which held nothing else.",
        0.42,
        [],
        {"shop/fields.py": None, "shop/columns.py": START["shop/fields.py"]},
    ),
    "writer": (
        "Stream orders as CSV",
        "Rows are written one at a time, and the csv module does the quoting.",
        1.27,
        ["columns"],
        {"shop/export.py": WRITER},
    ),
    "endpoint": (
        "Serve /orders.csv",
        "Added the route beside the JSON one, and extended its test.",
        0.86,
        ["columns", "writer"],
        {
            "shop/api.py": NEW_ROUTES,
            "tests/test_api.py": START["tests/test_api.py"] + '    assert client.get("/orders.csv").ok\n',
        },
    ),
    "docs": (
        "Document the export",
        "The README has a section on it.",
        0.18,
        ["columns"],
        {"README.md": "# Shop\n\n## Export\n\n`GET /orders.csv` gives the orders as CSV.\n"},
    ),
}


def orchestra(*arguments):
    done = subprocess.run(["orchestra", "--json", *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return json.loads(done.stdout)


def call(tool, **arguments):
    return orchestra("call", tool, json.dumps(arguments))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@contextlib.contextmanager
def scratch_home():
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("ORCHESTRA_", "GIT_"))]:
            del os.environ[name]
        os.environ["ORCHESTRA_HOME"] = f"{folder}/home"
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        write(Path(folder, "shop"), START)
        with contextlib.chdir(f"{folder}/shop"):
            git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
            for arguments in (
                ["init", "-q", "-b", "main"],
                ["add", "."],
                ["commit", "-qm", "Start the shop"],
            ):
                subprocess.run([*git, *arguments], check=True)
            try:
                yield
            finally:
                orchestra("server", "stop", "--all")


def scripted(key, title, report, cost, after, files):
    prepared = Path.cwd().with_name(key)
    write(prepared, {name: text for name, text in files.items() if text})
    steps = [f"run 'rm -f {name}'" for name, text in files.items() if text is None]
    steps += [f"run 'cp -R {prepared}/. .'", f"cost {cost}", f"say '{report}'"]
    return {"key": key, "title": title, "prompt": f"[[agent: {'; '.join(steps)}]]", "after": after}


def set_the_scene():
    call("add_project", dir=".")
    tasks = [scripted(key, *task) for key, task in TASKS.items()]
    plan = {"name": "csv-export", "agent": "stand-in", "check": "true", "budget_usd": 10, "task": tasks}
    call("submit_plan", plan=plan, workers=2)
    if not call("wait_tasks", goalId="csv-export", timeoutMs=300_000)["settled"]:
        sys.exit("The scripted agents did not finish.")


def review(page):
    page.get_by_role("navigation", name="Goals").get_by_role("link", name="csv-export").click()
    page.get_by_role("link", name="Files changed").click()
    page.get_by_role("region", name="README.md").get_by_role("checkbox").click()
    page.get_by_role("region", name="shop/api.py").get_by_label("Comment on line 14").click()
    page.get_by_label("Comment", exact=True).fill("An export needs every order. Leave out the limit.")
    page.get_by_role("button", name="Add to the review").click()


def main():
    with scratch_home(), sync_playwright() as playwright:
        set_the_scene()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
        page.emulate_media(color_scheme="dark")
        page.goto(orchestra("ui")["url"])
        review(page)
        page.get_by_role("button", name="Send 1 comment back").wait_for()
        page.mouse.move(0, 0)
        page.evaluate("document.activeElement.blur(); document.querySelector('main').scrollTo(0, 0)")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
