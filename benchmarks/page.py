"""How the page responds to a goal of 1,000 commits, which change 50,000 lines, and to one file as long."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import medians, require_modules, require_program
from benchmarks.table import Row, bounded
from orchestra import Orchestra
from orchestra.plan import submit
from orchestra.plan.formats.source import Source
from orchestra.queue import branches
from orchestra.queue.task import Creator
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import attempts, tasks
from orchestra.workers.plans import compile_plan

TASKS, LINES = 1000, 50_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# What is timed, and its target in milliseconds.
_STEPS = {
    f"open a goal of {TASKS:,} commits": 1000,
    "show its graph": 1000,
    f"show its {TASKS:,} files of {LINES:,} lines": 1000,
    "go to the last of those files": 1000,
    "mark a file as viewed": 200,
    f"show one file of {LINES:,} lines": 1000,
    "go to the end of that file": 1000,
    "open a comment there": 200,
    "longest frame while scrolling through it": 200,
}
# In the page, so that the driver's own delays do not count. It ends once the result has been painted.
_TIME = """async ([action, selector, text]) => {
    const frame = () => new Promise(requestAnimationFrame), began = performance.now();
    const all = (selector) => [...document.querySelectorAll(selector)];
    const actions = {
        address: (hash) => (location.hash = hash),
        click: (selector) => all(selector).at(-1).click(),
        end: () => all("main, .entries").forEach((one) => one.scrollTo(0, one.scrollHeight)),
    };
    actions[action[0]](action[1]);
    while (!all(selector).some((one) => one.textContent.includes(text))) {
        if (performance.now() - began > 120000) throw new Error(`${selector} did not come`);
        await frame();
        if (action[0] === "end") actions.end();
    }
    await frame();
    return performance.now() - began;
}"""
_SCROLL = """async () => {
    const main = document.querySelector("main");
    let longest = 0;
    for (let step = 0; step < 300; step++) {
        const began = performance.now();
        main.scrollBy(0, -120);
        await new Promise(requestAnimationFrame);
        longest = Math.max(longest, performance.now() - began);
    }
    return longest;
}"""


def rows() -> Iterator[Row]:
    require_modules("playwright")
    require_program("chromium")
    (figures,) = medians(_trial)
    for (step, target), figure in zip(_STEPS.items(), figures, strict=True):
        yield bounded(f"The page: {step}", " ms", figure, under=target)


def _trial() -> tuple[float, ...]:
    from playwright.sync_api import sync_playwright

    with Orchestra.open() as orchestra:
        wide = _finished_goal(orchestra, "wide", TASKS)
        long = _finished_goal(orchestra, "long", 1)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=_FLAGS)
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(json.loads(_orchestra("--json", "ui"))["url"])
            page.get_by_text("Ready to land").first.wait_for()
            return tuple(_measure(page, wide, long))
    finally:
        _orchestra("server", "stop", "--all")


def _measure(page: Any, wide: str, long: str) -> Iterator[float]:
    def time(action: str, argument: str, selector: str, text: str = "") -> float:
        return float(page.evaluate(_TIME, [[action, argument], selector, text]))

    last = f"function_{LINES // 2 - 1}("
    yield time("address", f"#/goal?id={wide}", ".commit")
    yield time("address", f"#/goal?id={wide}&tab=graph", ".node")
    yield time("address", f"#/goal?id={wide}&tab=diff", ".code")
    yield time("end", "", ".code", last)
    yield time("click", ".viewed", ".viewed[aria-checked=true]")
    yield time("address", f"#/goal?id={long}&tab=diff", '[aria-label^="long/"] .code')
    yield time("end", "", ".code", last)
    yield time("click", ".gutter", ".comment textarea")
    yield float(page.evaluate(_SCROLL))


def _finished_goal(orchestra: Orchestra, name: str, count: int) -> str:
    """The rows and commits that workers would leave. Running 1,000 tasks each round would take minutes."""
    root = Path(name).absolute()
    root.mkdir()
    _git(root, "init", "-q", "-b", "main")
    _git(
        root,
        "-c",
        "user.name=Bench",
        "-c",
        "user.email=bench@localhost",
        "commit",
        "--allow-empty",
        "-m",
        name,
    )
    plan = [f'name = "{name}"']
    stream = []
    for number in range(count):
        after = sorted({f"t{number // 2}", f"t{number // 3}"}) if number else []
        plan.append(f'[[task]]\nkey = "t{number}"\nrun = "true"\nafter = {after}')
        functions = range(number * LINES // count // 2, (number + 1) * LINES // count // 2)
        code = "".join(
            f"def function_{one}(value):\n    return value * {one}  # Scaled.\n" for one in functions
        )
        stream += ["commit refs/heads/work", "committer Bench <bench@localhost> 0 +0000", "data 0"]
        stream += ["from refs/heads/main"] * (number == 0)
        stream += [f"M 100644 inline {name}/part_{number:04}.py", f"data {len(code)}", code]
    _git(root, "fast-import", "--quiet", stdin="\n".join(stream))
    commits = _git(root, "rev-list", "--reverse", "work").split()
    (root / "plan.toml").write_text("\n".join(plan))
    compiled = compile_plan(Source.from_file(root / "plan.toml"), root)
    orchestra.database.write(submit.submit, compiled, Creator())
    queue = orchestra.queue(compiled.goal.queue)
    done = []
    while claims := queue.claim("worker"):
        claims[0].ack()
        done.append(claims[0].task)

    def record(tx: Transaction) -> None:
        for task, parent, commit in zip(done, commits, commits[1:], strict=False):
            tx.run(tasks.update().where(tasks.c.seq == task.seq).values(commit_id=commit, branch=task.key))
            made = {"checkout": str(root), "start_commit": parent, "files": 1, "insertions": LINES // count}
            tx.run(attempts.update().where(attempts.c.task == task.seq).values(made))
            placed = branches.Placed(task.seq, parent, commit)
            branches.advance(tx, branches.require(tx, task.goal_id or ""), placed, sandboxed=False)

    orchestra.database.write(record)
    return done[0].goal_id or ""


def _git(root: Path, *arguments: str, stdin: str = "") -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=root, input=stdin, capture_output=True, text=True, check=True
    )
    return done.stdout


def _orchestra(*arguments: str) -> str:
    command = [sys.executable, "-m", "orchestra", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
