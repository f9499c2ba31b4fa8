"""A command's files. Only `. FILE` is ever typed, so the command is data until its shell evaluates it.

The shell itself writes the exit code to a file, which no output can fake and no restart of ours can miss.
Marks in the output, which terminals do not show, say which part of it is the command's.
"""

import shutil
from pathlib import Path
from shlex import quote

from orchestra.errors import NotFound
from orchestra.home import Home, write_private
from orchestra.workers.panes.client import PaneHost, ScreenRead
from orchestra.workers.process.escapes import strip_escapes

# Ctrl-C and `return` skip the rest of a script, so the next prompt reports the end too.
_AT_PROMPT = {
    "bash": 'case ${PROMPT_COMMAND-} in *_orchestra_end*) ;; *) PROMPT_COMMAND="_orchestra_end\n'
    '${PROMPT_COMMAND-}"; export -n PROMPT_COMMAND;; esac',
    "zsh": "precmd_functions=(_orchestra_end ${precmd_functions:#_orchestra_end})",
    "sh": "case ${PS1-} in *_orchestra_end*) ;; *) _orchestra_prompt=${PS1-}; unset PS1; "
    "PS1='$(_orchestra_end)'$_orchestra_prompt;; esac",
}
# A syntax error inside `eval` can corrupt the memory of bash 5.2, so another bash parses the command first.
_SCRIPT = r"""{{ : >|{started}
_orchestra_end() {{
    set -- $?
    if [ -e {started} ] && [ ! -s {status} ]; then
        printf '\033]133;D;%s;{id}\007' "$1" >/dev/tty
        echo "$1" >|{status}
    fi
    set +e
    return "$1"
}}
{at_prompt}
printf '\033[{typed_rows}A\r\033[J\033[1m$ %s\033[0m\n\033]133;C;{id}\007' {shown} >/dev/tty
}} 2>/dev/null
if [ -z "${{BASH_VERSION-}}" ] || "$BASH" -O extglob -n <{text}
then {evaluate} {command}
else (exit 2)
fi; {{ _orchestra_end; }} 2>/dev/null
"""
_LOST = "[Earlier output is no longer kept.]\n"
_LONGEST_SHOWN = 2000
# More than a pane keeps.
_ALL = 16 * 1024 * 1024


class Script:
    def __init__(self, home: Home, command_id: str) -> None:
        self._home = home
        self._id = command_id
        self._folder = home.path / "commands" / command_id
        self._started, self._status = self._folder / "started", self._folder / "status"
        self._text = self._folder / "command"
        self.output_file = self._folder / "output.txt"

    def write(self, command: str, dialect: str, screen: ScreenRead) -> str:
        """Returns the line that runs it. On the screen, the command then takes that line's place."""
        path = self._home.folder("commands", self._id) / "run"
        # Under the C locale, a line editor takes other characters for keys.
        is_typable = str(path).isascii() and str(path).isprintable()
        line = f" . {quote(str(path))}" if is_typable else f' . "$ORCHESTRA_HOME/commands/{self._id}/run"'
        shown = "".join(one if one.isprintable() or one in "\n\t" else "?" for one in command.strip())
        shown = shown if len(shown) <= _LONGEST_SHOWN else f"{shown[:_LONGEST_SHOWN]}..."
        script = _SCRIPT.format(
            id=self._id,
            started=quote(str(self._started)),
            status=quote(str(self._status)),
            text=quote(str(self._text)),
            at_prompt=_AT_PROMPT[dialect],
            typed_rows=(screen.caret.column + len(line) - 1) // screen.cols + 1,
            shown=quote(shown),
            # Without `command`, a syntax error would end the whole script in sh.
            evaluate="command eval" if dialect == "sh" else "eval",
            command=quote(command),
        )
        write_private(path, script)
        write_private(self._text, command)
        return line

    def summary(self) -> str:
        return " ".join(_read(self._text).split())[:200]

    def has_started(self) -> bool:
        return self._started.exists()

    def exit_code(self) -> int | None:
        written = _read(self._status)
        return int(written) if written.endswith("\n") else None

    def withdraw(self) -> None:
        """After this it cannot run, whatever becomes of the typed line."""
        (self._folder / "run").unlink(missing_ok=True)

    def delete(self) -> None:
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def output_so_far(self, host: PaneHost, pane_id: str, cursor: int, limit: int) -> str:
        raw = host.read_raw(pane_id, cursor, tail=limit, limit=4 * limit)
        return self._between_marks(raw.text, raw.truncated)

    def whole_output(self, host: PaneHost, pane_id: str, cursor: int) -> tuple[str, bool]:
        """And whether the pane's record has come as far as the command's end."""
        try:
            raw = host.read_raw(pane_id, cursor, limit=_ALL)
        except NotFound:
            return _LOST, True
        lost = _LOST * raw.truncated
        return lost + self._between_marks(raw.text, raw.truncated), self._end_in(raw.text) >= 0

    def saved_output(self) -> str:
        return _read(self.output_file)

    def _end_in(self, raw: str) -> int:
        return raw.find(f"\x1b]133;D;{self.exit_code()};{self._id}\x07")

    def _between_marks(self, raw: str, start_is_lost: bool) -> str:
        before, mark, after = raw.partition(f"\x1b]133;C;{self._id}\x07")
        raw = after if mark else before if start_is_lost else ""
        end = self._end_in(raw)
        lines = (raw if end < 0 else raw[:end]).split("\n")
        # Of a line that was redrawn, as a progress bar is, the last state counts.
        return "\n".join(strip_escapes(line.rstrip("\r").rpartition("\r")[2]) for line in lines).rstrip("\n")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""
