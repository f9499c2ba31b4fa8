"""What is kept of a pane on disk. The host writes it; clients read it, with or without a host."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.errors import InvalidInput, NotFound
from orchestra.home import Home
from orchestra.workers.panes.output import Output
from orchestra.workers.panes.records import PaneProcess

_PANE_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}")


@dataclass
class LastRun:
    """A pane's latest program."""

    pid: int
    first_cursor: int
    cols: int
    rows: int
    # Its processes that may still be alive, each as a pid and a start time, since pids are reused.
    processes: list[tuple[int, float]] = field(default_factory=list)
    exit_code: int | None = None
    title: str = ""
    last_screen: str | None = None  # A repaint, saved after the exit.


class PaneFolder:
    def __init__(self, home: Home, pane_id: str) -> None:
        if not _PANE_ID.fullmatch(pane_id):
            raise InvalidInput(f"{pane_id!r} is not a pane id. Use letters, digits, '-' and '_'.")
        self.pane_id = pane_id
        self.path = Path(home.path, "panes", pane_id)
        self.output = Output(self.path)

    def save(self, run: LastRun) -> None:
        # No fsync: it would stall every pane, for a record of processes that a power cut ends anyway.
        draft = self.path / "run.draft"
        draft.write_text(json.dumps(vars(run)))
        draft.replace(self.path / "run.json")

    def find_run(self) -> LastRun | None:
        try:
            return LastRun(**json.loads((self.path / "run.json").read_bytes()))
        except (FileNotFoundError, json.JSONDecodeError):  # The second is what a power cut leaves.
            return None

    def run(self) -> LastRun:
        self.require()
        return self.find_run() or LastRun(pid=0, first_cursor=0, cols=80, rows=24)

    def require(self) -> None:
        if not self.path.is_dir():
            raise NotFound(f"Nothing is kept of pane {self.pane_id}: it never ran, or it was closed.")

    def exited_process(self) -> PaneProcess:
        run = self.find_run()
        if run is None:
            return PaneProcess(self.pane_id, cursor=self.output.end())
        return PaneProcess(
            self.pane_id,
            run.pid,
            exit_code=run.exit_code,
            cursor=self.output.end(),
            cols=run.cols,
            rows=run.rows,
            title=run.title,
        )

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.path)
