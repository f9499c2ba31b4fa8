"""What producers and tasks say that they did. It is a plain file, so it owes nothing to the queue."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """One line. Its place in the file is its time.

    adding GRAPH SIZE, added GRAPH SIZE: before and after an enqueue.
    started KEY TOKEN FILES..., wrote KEY TOKEN, finished KEY TOKEN: an attempt's command.
    refused KEY TOKEN VERB, accepted KEY TOKEN VERB: a write under a lease that was known to be lost.

    submitting GRAPH SIZE KEYS..., submitted GRAPH SIZE KEYS...: before and after a goal's plan is submitted.
    began KEY TOKEN FILES..., edited or repaired KEY TOKEN, ended KEY TOKEN: a run of a goal's task.
    passed TREE 0, failed TREE 0: a run of the check. A pass in a landing has a 1.
    landing GOAL 0, and then landed GOAL 0 or unlanded GOAL 0 WHY...: a landing.
    committing KEY 0 [AMENDED], and then committed KEY 0 FILES... or uncommitted KEY 0: the user's commit.
    """

    kind: str
    name: str
    number: int
    rest: tuple[str, ...] = ()


@dataclass(frozen=True)
class Journal:
    path: Path

    def write(self, kind: str, name: str, number: int, *rest: str) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(f"{' '.join([kind, name, str(number), *rest])}\n".encode())

    def read(self) -> list[Entry]:
        # The last may be in the middle of being written.
        lines = (line.split() for line in self.path.read_text().split("\n")[:-1])
        return [Entry(kind, name, int(number), tuple(rest)) for kind, name, number, *rest in lines]

    def count(self, *kinds: str) -> int:
        text = b"\n" + self.path.read_bytes()
        return sum(text.count(f"\n{kind} ".encode()) for kind in kinds)
