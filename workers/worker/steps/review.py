"""The step in which a reviewer reads a task's commit, before its check."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestra import config
from orchestra.errors import Stopped
from orchestra.queue import accounts, admission, goals, history, queries, questions
from orchestra.queue.admission import Grant, Start
from orchestra.queue.history import Notes
from orchestra.queue.receipt import APPROVED, REJECTED
from orchestra.queue.task import Attempt, Outcome, Waiting
from orchestra.workers.agents.registry import agent_named
from orchestra.workers.agents.report import AgentErrorKind
from orchestra.workers.agents.request import fenced
from orchestra.workers.git import Repository
from orchestra.workers.git.secrets import masked
from orchestra.workers.worker.accounts import model_of, review_offer, reviewers
from orchestra.workers.worker.steps.state import AttemptState, Ended
from orchestra.workers.worker.work import reviewer
from orchestra.workers.worker.work.reviewer import Confinement, Reviewer, ReviewFailed, ReviewRefused, Verdict

_SECONDS = 900.0
# For each part of a change. Each is a paid run.
_MOST_TRIES = 3
_MOST_REFUSALS = 20
_POLL_SECONDS = 0.5


def require_reviewer(attempt: AttemptState) -> None:
    settings, env = config.load(attempt.home), _environment(attempt)
    programs = [agent_named(name, settings).program for name in reviewers(attempt.spec, settings, env)]
    if not any(shutil.which(program, path=env.get("PATH")) for program in programs):
        fix = "Install it, or name another with `review`."
        raise Ended(
            Outcome.SETUP_FAILED, f"The reviewer {programs[0]} is not on the worker's PATH. {fix}", final=True
        )


def _environment(attempt: AttemptState) -> dict[str, str]:
    """A sandboxed task's variables must not reach a program that runs outside."""
    return {**attempt.inherited, **({} if attempt.spec.is_sandboxed else attempt.spec.env or {})}


def review(
    attempt: AttemptState, repository: Repository, start: str, head: str, worker_token: str | None
) -> None:
    """Returns only if the change is approved."""
    task, claimed = attempt.task, attempt.claimed
    made_in = attempt.finished.attempt if attempt.finished else task.claims
    since = claimed.read(queries.with_history, task).history[made_in - 1 :]
    # Finished work that is taken up again keeps its verdict, from the attempt that made it or a later one.
    judged = next((one for one in since if one.review_verdict), None)
    if judged is None:
        asking = _Asking(attempt, made_in, worker_token)
        paths = repository.diffstat(start, head).paths
        verdict = reviewer.review(_task(attempt), repository.diff(start, head), paths, asking.ask)
        said = masked("\n- ".join([verdict.summary, *verdict.findings]), attempt.spec.env)
        word = APPROVED if verdict.approved else REJECTED
        judged = replace(since[-1], reviewer=asking.agent, review_verdict=word, review_summary=said)
    _record(attempt, judged)
    if judged.review_verdict != APPROVED:
        raise Ended(Outcome.REJECTED, f"Its review sent the change back. {judged.review_summary}")
    attempt.output.say(f"approved by {judged.reviewer}: {judged.review_summary}")


def _record(attempt: AttemptState, of: Attempt) -> None:
    """At once, so that a worker that is killed in the merge queue does not pay for another review."""
    notes = Notes(reviewer=of.reviewer, review_verdict=of.review_verdict, review_summary=of.review_summary)
    task = attempt.task
    attempt.claimed.write(lambda tx: history.note(tx, task.seq, task.claims, **notes))


def _task(attempt: AttemptState) -> str:
    """What was asked for, by the plan and by people since."""
    task, spec, read = attempt.task, attempt.spec, attempt.claimed.read
    goal = read(goals.get, task.goal_id) if task.goal_id else None
    parts = [
        task.title,
        spec.prompt or (f"The change was made by the command: {spec.run}" if spec.run else task.payload),
        spec.context,
        f"Notes on the goal:\n{goal.notes}" if goal and goal.notes else None,
        spec.feedback and f"Feedback from a person:\n{spec.feedback}",
        *(f"Feedback:\n{one.feedback}" for one in read(queries.with_history, task).history if one.feedback),
        *(
            f"{one.question}\nThe answer: {one.answer}"
            for one in read(questions.of_task, task.seq)
            if one.answer
        ),
    ]
    return fenced("task", "\n\n".join(filter(None, parts)))


class _Asking:
    """Finds a reviewer that can work, as a claim finds an author, and tries again if it gives no verdict."""

    def __init__(self, attempt: AttemptState, made_in: int, worker_token: str | None) -> None:
        self._attempt, self._made_in = attempt, made_in
        self._settings = config.load(attempt.home)
        spec, self._env = attempt.spec, _environment(attempt)
        self._offer = review_offer(self._settings, attempt.options, spec, self._env, worker_token)
        self.agent = self._offer.accounts[0].agent

    def ask(self, _number: int, _part: str, prompt: str) -> Verdict:
        attempt, failures, refusals = self._attempt, 0, 0
        while True:
            grant = self._admitted()
            try:
                return self._run(grant, prompt)
            except ReviewFailed as failed:
                attempt.output.say(str(failed))
                kind = failed.cause.kind if failed.cause else None
                if kind == AgentErrorKind.NO_PRICE:
                    raise Ended(Outcome.NO_VERDICT, str(failed), final=True) from None
                if isinstance(failed, ReviewRefused):  # Another run took its share first.
                    if (refusals := refusals + 1) == _MOST_REFUSALS:
                        raise Ended(Outcome.NO_REVIEWER, str(failed)) from None
                    time.sleep(_POLL_SECONDS)
                    continue
                if failed.cause and kind and (outcome := Outcome(kind)) in accounts.COOLS_FOR:
                    attempt.claimed.write(
                        accounts.set_back, grant.account, grant.others, outcome, failed.cause.resets_at
                    )
                failures += 1
                if failures < _MOST_TRIES + len(self._offer.accounts) - 1:
                    continue
                if kind in (AgentErrorKind.NO_NETWORK, AgentErrorKind.USAGE_LIMIT, AgentErrorKind.BUDGET):
                    raise Ended(Outcome.NO_REVIEWER, str(failed)) from None
                raise Ended(Outcome.NO_VERDICT, str(failed), final=True) from None

    def _admitted(self) -> Grant:
        claimed = self._attempt.claimed
        while not claimed.stopped:
            decision = claimed.write(admission.decide, claimed.task, self._offer)
            if isinstance(decision, Start):
                return decision.grant
            if decision.held_by:
                is_cooling = decision.held_by == Waiting.COOLDOWN
                why = (
                    "the reviewer's usage limit to end" if is_cooling else f"the budget of {decision.held_by}"
                )
                raise Ended(Outcome.NO_REVIEWER, f"Its review waits for {why}.", wait=decision)
            time.sleep(_POLL_SECONDS)
        raise Stopped(claimed.stopped)

    def _run(self, grant: Grant, prompt: str) -> Verdict:
        attempt, account = self._attempt, grant.account
        self.agent = account.agent
        attempt.output.say(f"review: {account}")

        def on_stop(stop: Callable[[str], None] | None) -> None:
            attempt.claimed.on_stop(stop or attempt.supervisor.stop)

        seconds, charged = attempt.spec.timeout or _SECONDS, (attempt.task, self._made_in)
        one = Reviewer(
            attempt.database,
            self._settings,
            self._env,
            grant.payers,
            min(seconds, _SECONDS),
            charged,
            on_stop,
            Confinement(attempt.home, attempt.spec.env or {}) if attempt.spec.is_sandboxed else None,
        )
        model = model_of(account.agent, attempt.spec, self._settings, self._env)
        folder = Path(account.folder) if account.folder else None
        return one.ask(agent_named(account.agent, self._settings), model, folder, prompt)
