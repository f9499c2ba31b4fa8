"""The conversation that an agent had in an earlier attempt, so that it need not read the repository again."""

import logging
from dataclasses import dataclass
from pathlib import Path

from orchestra.home import Home
from orchestra.queue import queries
from orchestra.queue.task import Attempt, Outcome, Task
from orchestra.store.engine import Transaction
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.stream import Events
from orchestra.workers.git import untrusted_files
from orchestra.workers.sandbox.login import Login
from orchestra.workers.worker.output import log_path
from orchestra.workers.worker.steps.state import AttemptState

log = logging.getLogger("orchestra.worker")

# The conversation itself may be what went wrong: too long, or going in circles.
_BETTER_ANEW = (Outcome.CRASH, Outcome.AGENT_FAILED, Outcome.TIMEOUT)
_TRANSCRIPT_BYTES = 256 << 20


@dataclass(frozen=True)
class Earlier:
    id: str
    totals: str | None
    # Where its transcript is, if it ran in a sandbox.
    kept: Path

    @property
    def folder(self) -> Path | None:
        """Where it took place, if it can be resumed only there, as an ACP agent's can."""
        return Path(cwd) if (cwd := Fields.parse(self.totals or "")["cwd"].text) else None


def earlier_conversation(attempt: AttemptState, agent: str) -> Earlier | None:
    """That of this agent's latest run at the task, or at the one that a redo replaced."""
    spec = attempt.spec
    if (spec.on_retry != "continue" and not attempt.repair) or (
        attempt.task.claims == 1 and not spec.redo_of
    ):
        return None

    def runs(tx: Transaction) -> list[tuple[Task, Attempt]]:
        tasks = [*(queries.by_ids(tx, [spec.redo_of]) if spec.redo_of else ()), attempt.task]
        history = ((task, one) for task in tasks for one in queries.with_history(tx, task).history)
        return [(task, one) for task, one in history if one.agent == agent and one.ran_agent]

    for task, run in attempt.database.read(runs)[-1:]:
        if run.conversation_id and run.outcome not in _BETTER_ANEW:
            return Earlier(
                run.conversation_id, run.conversation_totals, _kept(attempt.home, task, run.number)
            )
    return None


def keep(
    attempt: AttemptState, login: Login, events: type[Events], conversation_id: str, replaces: Earlier | None
) -> None:
    """A sandbox's account is deleted with it. What is kept of it only ever goes into another sandbox."""
    try:
        if not (login.account and (transcript := events.find_transcript(conversation_id, login.account))):
            return
        name = transcript.relative_to(login.account).as_posix()
        text = untrusted_files.read(login.folder, f"{login.account.name}/{name}", _TRANSCRIPT_BYTES)
        if text and len(text) < _TRANSCRIPT_BYTES:
            kept = _kept(attempt.home, attempt.task, attempt.task.claims)
            untrusted_files.replace(kept.parent, kept.name, name.encode() + b"\0" + text)
        if replaces:
            replaces.kept.unlink(missing_ok=True)
    except (OSError, UnicodeError) as error:
        log.warning("A retry of %s will not resume its conversation: %s", attempt.task.name, error)


def restore(earlier: Earlier, login: Login) -> bool:
    """Before the agent starts in its sandbox. False if nothing was kept."""
    if not (login.account and earlier.kept.exists()):
        return False
    name, _, text = earlier.kept.read_bytes().partition(b"\0")
    (path := login.account / name.decode()).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
    return True


def _kept(home: Home, task: Task, number: int) -> Path:
    """Beside the attempt's log, and so kept for as long."""
    return log_path(home, task).with_name(f"{task.id8}-{number}.conversation.log")
