"""The stand-in on a terminal: a prompt box, a busy footer, a permission dialog and a transcript."""

import codecs
import json
import os
import re
import select
import sys
import termios
import tty
from pathlib import Path

from orchestra.home import write_private
from orchestra.testing.agent.turn import Event, Options, Turn

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"\x1b\[[0-9;]*[~A-Za-z]|.", re.DOTALL)
_UNFINISHED_KEY = re.compile(r"\x1b(\[[0-9;]*)?")
_CTRL_C, _CTRL_D, _CTRL_U, _ESCAPE, _BACKSPACE = "\x03", "\x04", "\x15", "\x1b", "\x7f"
_MOST_BOX_ROWS = 8


class Session:
    def __init__(self, options: Options, session_id: str) -> None:
        self._options, self._id = options, session_id
        account = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        self._note = account / "sessions" / f"{os.getpid()}.json"
        usual = account / "projects" / re.sub("[^a-zA-Z0-9]", "-", os.getcwd())[:200] / f"{session_id}.jsonl"
        self.transcript = next(account.glob(f"projects/*/{session_id}.jsonl"), usual)
        self._shown: list[str] = []
        self._unread = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def run(self) -> None:
        self._note.parent.mkdir(parents=True, exist_ok=True)
        write_private(self._note, json.dumps({"pid": os.getpid(), "sessionId": self._id, "cwd": os.getcwd()}))
        if self.transcript.exists():
            for line in self.transcript.read_bytes().splitlines():
                self._show(json.loads(line))
        before = termios.tcgetattr(0)
        tty.setraw(0)
        _write("\x1b[?1049h\x1b[?2004h\x1b]0;✳ Claude Code\x07")
        try:
            while (prompt := self._read_prompt()) != "/exit":
                self._record({"type": "user", "message": {"role": "user", "content": prompt}})
                Turn(self._options, self._record, self._may_run).play(prompt)
        except EOFError:
            pass
        finally:
            self._note.unlink(missing_ok=True)
            _write("\x1b[?2004l\x1b[?1049l")
            termios.tcsetattr(0, termios.TCSADRAIN, before)

    def _read_prompt(self) -> str:
        text, pasting = "", False
        while True:
            if not self._unread:
                self._draw(_box(text, "? for shortcuts"))
            key = self._key()
            if key in (_PASTE_START, _PASTE_END):
                pasting = key == _PASTE_START
            elif key == "\r" and not pasting:
                if text.strip():
                    return text
            elif key in (_CTRL_C, _CTRL_D) and not text:
                raise EOFError
            elif key in (_CTRL_C, _CTRL_U):
                text = ""
            elif key == _BACKSPACE:
                text = text[:-1]
            elif not key.startswith(_ESCAPE):
                text += key.replace("\r", "\n")

    def _may_run(self, command: str) -> bool:
        menu = [" Do you want to proceed?", " ❯ 1. Yes", "   2. No", "", " tab to amend · esc to cancel"]
        self._draw([_rule(), " Bash command", f" {command}", "", *menu])
        while (key := self._key()) not in ("\r", "1", "2", _ESCAPE):
            pass
        return key in ("\r", "1")

    def _key(self) -> str:
        while not self._unread or (
            _UNFINISHED_KEY.fullmatch(self._unread) and select.select([0], [], [], 0.2)[0]
        ):
            if not (data := os.read(0, 65536)):
                raise EOFError
            self._unread += self._decoder.decode(data)
        found = _KEY.match(self._unread)
        assert found
        self._unread = self._unread[found.end() :]
        return found[0]

    def _record(self, event: Event) -> None:
        if "message" in event:
            self.transcript.parent.mkdir(parents=True, exist_ok=True)
            with self.transcript.open("a", encoding="utf-8") as file:
                file.write(json.dumps({**event, "sessionId": self._id, "cwd": os.getcwd()}) + "\n")
        self._show(event)
        self._draw(_box("", "esc to interrupt"))

    def _show(self, event: Event) -> None:
        content = event.get("message", {}).get("content")
        if isinstance(content, str):
            self._shown += [*f"❯ {content}".splitlines(), ""]
        elif event["type"] == "assistant":
            self._shown += [*f"● {content[0].get('text') or content[0].get('name')}".splitlines(), ""]
        elif event.get("is_error"):
            self._shown += [f"  ⎿ {event['result']}", ""]

    def _draw(self, bottom: list[str]) -> None:
        columns, rows = os.get_terminal_size(0)
        banner = [
            " ▐▛███▛█   Claude Code v0.0.0 (stand-in)",
            f"▝▜██████▀  {self._options.model} · no billing",
            "",
        ]
        lines = [*banner, *self._shown, *bottom][-(rows or 24) :]
        printable = (re.sub(r"[\x00-\x1f]", " ", line)[: columns or 80] for line in lines)
        _write("\x1b[H\x1b[2J" + "\r\n".join(printable))


def _rule() -> str:
    return "─" * (os.get_terminal_size(0).columns or 80)


def _box(text: str, footer: str) -> list[str]:
    width = max(len(_rule()) - 3, 1)
    rows = [line[at : at + width] for line in text.split("\n") for at in range(0, len(line) or 1, width)]
    first, *rest = rows[-_MOST_BOX_ROWS:]
    return [_rule(), f"❯\xa0{first}", *(f"  {row}" for row in rest), _rule(), f"  {footer}"]


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()
