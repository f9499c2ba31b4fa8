"""`python -m benchmarks [NAME ...]`: progress goes to stderr, and the table to stdout."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator

from benchmarks import (
    contention,
    depth,
    main_job,
    page,
    panes,
    pipelines,
    plans,
    postgres,
    relay,
    sqlite,
    startup,
    wakeup,
    worker,
)
from benchmarks.measure import ROUNDS, Skipped, timed
from benchmarks.table import Row, machine, markdown

BENCHMARKS: dict[str, Callable[[], Iterator[Row]]] = {
    "django": main_job.django,
    "ansible": main_job.ansible,
    "growth": main_job.growth,
    "map": pipelines.rows,
    "cold": main_job.cold,
    "drain": sqlite.drain,
    "batches": sqlite.batches,
    "depth": depth.rows,
    "plan": plans.rows,
    "wakeup": wakeup.rows,
    "contention": contention.rows,
    "postgres": postgres.rows,
    "runner": worker.rows,
    "flood": panes.flood,
    "redraw": panes.redraw,
    "screen": panes.screen,
    "idle": panes.idle,
    "relay": relay.rows,
    "page": page.rows,
    "startup": startup.rows,
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        print(f"There is no benchmark {unknown[0]!r}. Choose from: {' '.join(BENCHMARKS)}", file=sys.stderr)
        return 2
    load = os.getloadavg()[0]
    rows: list[Row] = []
    for name in names or BENCHMARKS:
        with timed() as watch:
            try:
                rows += BENCHMARKS[name]()
            except Skipped as reason:
                rows.append(Row(name, peer=str(reason), verdict="skipped"))
            except Exception:
                traceback.print_exc()
                rows.append(Row(name, verdict="**failed**"))
        print(f"{name}: {watch.seconds:.0f}s", file=sys.stderr)
    print(f"{markdown(rows)}\n\n{machine()}. Medians of {ROUNDS}; load average {load:.1f} at the start.")
    return int(any(row.verdict == "**failed**" for row in rows))


sys.exit(main(sys.argv[1:]))
