"""How a check failed, in a form that tells an old failure from a new one."""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestra.workers.terminal.escapes import strip_escapes

_COMPLAINT = re.compile(r"fail|error|panic|fatal|assert|not ok|✗|✕|×", re.IGNORECASE)
# Such as `2 failed, 9 passed`, which changes when an agent adds a test that passes.
_TALLY = re.compile(r"\d+ (pass|fail)|(pass|fail)\w*[:=] ?\d", re.IGNORECASE)
# Times, addresses, ports and line numbers differ from run to run. A number in a name does not.
_VARIABLE = re.compile(r"0x[0-9a-f]+|\b\d[\d.]*|[-=\s]+")


@dataclass(frozen=True, slots=True)
class Finding:
    exit_code: int
    # Digests of the lines that complain, or of all lines where none does.
    signs: frozenset[int]

    @classmethod
    def of(cls, exit_code: int, output: str, root: Path) -> Self:
        lines = [line for line in strip_escapes(output.replace(str(root), "")).splitlines() if line.strip()]
        complaints = [line for line in lines if _COMPLAINT.search(line) and not _TALLY.search(line)]
        signs = (zlib.crc32(_VARIABLE.sub("", line).encode()) for line in complaints or lines)
        return cls(exit_code, frozenset(signs))

    @classmethod
    def from_json(cls, text: str) -> Self:
        exit_code, *signs = json.loads(text)
        return cls(exit_code, frozenset(signs))

    def to_json(self) -> str:
        return json.dumps([self.exit_code, *self.signs])

    def adds_nothing_to(self, base: "Finding") -> bool:
        return (
            self.exit_code == base.exit_code
            and self.signs <= base.signs
            and bool(self.signs or not base.signs)
        )
