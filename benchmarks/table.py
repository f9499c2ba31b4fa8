"""The rows of the report, and their targets."""

import os
import platform
import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Row:
    work: str
    ours: str = ""
    peer: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""


def compared(
    work: str,
    unit: str,
    ours: float,
    peer: str,
    theirs: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """The ratio is ours over theirs. Without a target, the row only informs."""
    ratio = ours / theirs
    target = verdict = ""
    if at_least is not None:
        target, verdict = f"≥ {at_least:g}", _verdict(ratio >= at_least)
    if at_most is not None:
        target, verdict = f"≤ {at_most:g}", _verdict(ratio <= at_most)
    return Row(work, _figure(ours, unit), f"{peer}: {_figure(theirs, unit)}", f"{ratio:.3g}", target, verdict)


def bounded(work: str, unit: str, ours: float, *, under: float) -> Row:
    return Row(work, _figure(ours, unit), target=f"< {under:g}{unit}", verdict=_verdict(ours < under))


def markdown(rows: Iterable[Row]) -> str:
    cells = [["Work", "Orchestra", "Peer", "Ratio", "Target", "Result"], ["---"] * 6]
    cells += [list(vars(row).values()) for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = re.search(r"model name\s*: (.*)", described)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )


def _figure(value: float, unit: str) -> str:
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
