"""An agent writes a page for each module that lacks one, and a person approves the lot.

Run it at the root of a repository. Run it again after `orchestra approve publish`, or after any interruption.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from orchestra import OrchestraError
from orchestra.workers import Pipeline, Step

flow = Pipeline("document", budget_usd=5)


@dataclass
class Report:
    pages: int
    summaries: list[str]


@flow.task
def undocumented(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.py") if not Path("docs", f"{path.stem}.md").exists())


@flow.task
def report(summaries: list[str], _approval: str) -> Report:
    return Report(len(summaries), summaries)


def write_page(module: Path) -> Step[str]:
    return flow.agent(f"Write docs/{module.stem}.md, a short manual for {module}.")


pages = flow.each(undocumented(Path("src")), write_page)
index = flow.shell("mkdir -p docs && ls docs > pages.txt", after=pages, key="index")
finished = report(pages, flow.approval("Publish the new pages?", after=index, key="publish"))

if __name__ == "__main__":
    try:
        print(flow.run(finished, jobs=3))
    except OrchestraError as error:
        sys.exit(str(error))
