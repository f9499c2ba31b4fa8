"""What runs in a split or a window: it becomes the person's `orchestra attach`.

Its arguments come in a private file, because the database's address may hold a password.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestra import locks
from orchestra.home import Home
from orchestra.workers.process.daemon import python_module
from orchestra.workers.process.environment import inherited


@dataclass(frozen=True)
class ViewSpec:
    pane_id: str
    title: str
    read_only: bool
    # Held for as long as the view is open.
    lock: str
    env: dict[str, str]


def main(path: Path) -> None:
    spec = ViewSpec(**json.loads(path.read_text()))
    os.environ.update(spec.env)
    home = Home()
    lock = locks.open_lock(Path(spec.lock))
    if not locks.try_lock(lock):
        return
    os.set_inheritable(lock, True)
    title = "".join(filter(str.isprintable, spec.title))
    os.write(1, f"\x1b]2;{title}\x07".encode())
    # Without a token, attach would take that of a pane among its ancestors.
    env = inherited(os.environ, home) | {"ORCHESTRA_TOKEN": home.root_token()}
    argv = [*python_module("orchestra"), "attach", spec.pane_id, *["--read-only"] * spec.read_only]
    os.execve(argv[0], argv, env)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
