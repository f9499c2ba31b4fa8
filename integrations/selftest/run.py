"""One selftest, from the scratch folder to the report."""

import contextlib
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestra.integrations.selftest import child, goal_workload
from orchestra.integrations.selftest.chaos import TIMEOUT_SECONDS, Chaos
from orchestra.integrations.selftest.checker import Evidence, check
from orchestra.integrations.selftest.goal_checker import GoalEvidence, check_goals
from orchestra.integrations.selftest.scratch import Scratch
from orchestra.queue.task import Outcome
from orchestra.workers.process.trees import end_processes

# Supervisors give a task's processes some seconds to end by themselves.
_ORPHAN_GRACE = 20.0
_FEWEST_LATE_WRITES = 12


@dataclass(frozen=True, slots=True)
class GoalCounts:
    """How much work the goals did."""

    goals: int
    tasks: int
    accepted: int
    repairs: int
    reopened: int
    replays: int
    user_commits: int


@dataclass(frozen=True, slots=True)
class Report:
    database: str
    seconds: float
    faults: Mapping[str, int]
    tasks: int
    attempts: int
    attempts_saved: int
    stale_writes_refused: int
    crowd: GoalCounts
    findings: Mapping[str, Sequence[str]]
    # Where the evidence stays, if there are findings.
    kept: Path | None


def run_selftest(
    database: str | None,
    seed: int,
    seconds: float,
    faults: int,
    on_progress: Callable[[int], None] = lambda _: None,
) -> Report:
    """Cause faults for at least `seconds` and at least `faults` times, then finish the work and check it."""
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="orchestra-selftest-")).resolve()
    with contextlib.ExitStack() as unless_kept:
        unless_kept.callback(shutil.rmtree, folder)
        scratch = Scratch.create(folder, database)
        goal_workload.prepare(scratch)
        chaos = Chaos(scratch, seed)
        try:
            while (time.monotonic() - began < seconds or chaos.faults.total() < faults) and not chaos.crashes:
                chaos.inject_fault()
                on_progress(chaos.faults.total())
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not _has_enough_evidence(scratch) and time.monotonic() < deadline and not chaos.crashes:
                chaos.inject_fault()
            if not _has_enough_evidence(scratch) and not chaos.crashes:
                chaos.crashes.append("The workers got too little done for the run to prove anything.")
            chaos.finish()
            left = orphans(scratch, _ORPHAN_GRACE)
        finally:
            child.kill_all()
            end_processes(scratch.descendants, grace=1)
        evidence, of_goals = Evidence.gather(scratch), GoalEvidence.gather(scratch)
        plain = check(evidence)
        findings = {name: plain.get(name, []) + found for name, found in check_goals(of_goals).items()}
        findings |= {"orphans": left, "crashes": chaos.crashes}
        with scratch.open() as orchestra:
            if has_failed := any(findings.values()):
                unless_kept.pop_all()
            else:
                orchestra.queue(scratch.queue).purge()
                orchestra.queue(scratch.goal_queue).purge()
        tasks = [*evidence.tasks, *of_goals.tasks]
        history = [attempt for task in tasks for attempt in task.history]
        return Report(
            database=orchestra.database.engine.label,
            seconds=time.monotonic() - began,
            faults=dict(chaos.faults.most_common()),
            tasks=len(tasks),
            attempts=len(history),
            attempts_saved=sum(bool(attempt.saved_ref) for attempt in history),
            stale_writes_refused=scratch.journal.count("refused"),
            crowd=_measure(of_goals),
            findings=findings,
            kept=folder if has_failed else None,
        )


def _measure(evidence: GoalEvidence) -> GoalCounts:
    events = Counter(event.type for event in evidence.events)
    outcomes = Counter(attempt.outcome for task in evidence.tasks for attempt in task.history)
    return GoalCounts(
        goals=len(evidence.bases),
        tasks=len(evidence.tasks),
        accepted=sum(tip.previous is not None for tip in evidence.tips),
        repairs=outcomes[Outcome.NEEDS_REPAIR],
        reopened=events["reopened"],
        replays=events["replayed"],
        user_commits=sum(entry.kind == "committed" for entry in evidence.journal),
    )


def _has_enough_evidence(scratch: Scratch) -> bool:
    count = scratch.journal.count
    has_work = count("finished") > 0 and count("ended") > 0
    return has_work and count("refused") + count("accepted") >= _FEWEST_LATE_WRITES


def orphans(scratch: Scratch, grace: float) -> list[str]:
    """The processes that are still there after every worker has gone."""
    deadline = time.monotonic() + grace
    while scratch.descendants() and time.monotonic() < deadline:
        time.sleep(0.1)
    found = []
    for process in scratch.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(f"Process {process.pid} ({process.name()}) outlived its worker.")
    return found
