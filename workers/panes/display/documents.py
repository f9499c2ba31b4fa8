"""Documents in panes: which files a caller may show, and the copy that the pager reads."""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from orchestra import files
from orchestra.errors import Forbidden, InvalidInput
from orchestra.home import Home, write_private
from orchestra.workers.panes.control.launch import NewPane
from orchestra.workers.process.daemon import python_module
from orchestra.workspace.panes import Pane

Format = Literal["markdown", "diff", "code", "text"]

MAX_BYTES = 2 * 1024 * 1024
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    **dict.fromkeys((".diff", ".patch"), "diff"),
    **dict.fromkeys((".txt", ".log"), "text"),
}
_UNUSED_SECONDS = 3600


def format_of(path: Path) -> Format:
    return _FORMATS.get(path.suffix.lower(), "code")


def read(home: Home, path: Path, roots: Sequence[Path] | None) -> str:
    """A file under one of `roots`, or with None any file, but never one of our own."""
    if "\0" in str(path):
        raise InvalidInput("The path holds a NUL character. Remove it.")
    real = Path(os.path.realpath(path))
    if roots is not None and not any(real.is_relative_to(os.path.realpath(root)) for root in roots):
        raise Forbidden(f"{path} is outside your scope. You can show files under {roots[0]}.")
    if _is_private(home, real):
        raise Forbidden(f"{path} may hold Orchestra's secrets, so it is not shown.")
    try:
        if not stat.S_ISREG(real.stat().st_mode):
            raise InvalidInput(f"{path} is not a regular file. Give the path of one.")
        with open(real, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{path} is over {MAX_BYTES >> 20} MiB. Open a pane with `less` for it.")
    try:
        text = files.decode(data, str(path))
    except InvalidInput:
        text = data.decode(errors="replace")
    if "\0" in text:
        raise InvalidInput(f"{path} is not text, so it cannot be shown.")
    return text


def _is_private(home: Home, real: Path) -> bool:
    if real.is_relative_to(home.path):
        parts = real.relative_to(home.path).parts
        return not (parts[:1] == ("checkouts",) and parts[2:3] == ("tree",))
    is_database = str(real).removesuffix("-wal") == home.database
    # Every process's environment is under /proc.
    return is_database or real == home.settings_file.resolve() or real.is_relative_to("/proc")


def pane_for(home: Home, text: str, title: str, form: Format, label: str | None) -> NewPane:
    """The pager gets a copy, so that it shows what was checked, also after a restart."""
    data = text.replace("\r\n", "\n").encode(errors="replace")
    copy = home.folder("documents") / hashlib.sha256(data).hexdigest()[:20]
    write_private(copy, data.decode())
    title = title.encode(errors="replace").decode()
    program, *arguments = python_module(f"{__package__}.pager")
    return NewPane(program, [*arguments, str(copy), title, form], label or title, env={"PYTHONUTF8": "1"})


def remove_unused(home: Home, open_panes: Sequence[Pane]) -> None:
    used = {argument for pane in open_panes for argument in pane.args or ()}
    for copy in home.folder("documents").glob("[!.]*"):
        if str(copy) not in used and copy.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            copy.unlink()
