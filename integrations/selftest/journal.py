"""What producers and tasks say that they did. It is a plain file, so it owes nothing to the queue."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """One line. Its place in the file is its time.

    adding GRAPH SIZE, added GRAPH SIZE: before and after an enqueue.
    started KEY TOKEN FILES..., wrote KEY TOKEN, finished KEY TOKEN: an attempt's command.
    refused KEY TOKEN VERB, accepted KEY TOKEN VERB: a write under a lease that was known to be lost.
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
        lines = (line.split() for line in self.path.read_text().splitlines())
        return [Entry(kind, name, int(number), tuple(rest)) for kind, name, number, *rest in lines]

    def count(self, kind: str) -> int:
        return (b"\n" + self.path.read_bytes()).count(f"\n{kind} ".encode())
