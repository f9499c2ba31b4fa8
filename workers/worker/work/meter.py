"""Charging an agent's run as it goes, and stopping it when one of its budgets is passed."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from orchestra.errors import SUPERVISOR_LOST, StoreUnavailable
from orchestra.queue import check_cache, reservations
from orchestra.queue.budgets import Usage
from orchestra.queue.explain import over_budget
from orchestra.queue.reservations import Amount, Holder
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.report import AgentError, AgentErrorKind, Report
from orchestra.workers.agents.stream import StreamReader
from orchestra.workers.process.supervisor.protocol import ExitStatus

log = logging.getLogger("orchestra.worker")

_READ_SECONDS = 0.05
# Other runs spend too, and a person may change a limit.
_RENEW_SECONDS = 2.0
_TURNED_AWAY = (
    *(AgentErrorKind.USAGE_LIMIT, AgentErrorKind.NO_LOGIN),
    *(AgentErrorKind.NO_CREDIT, AgentErrorKind.NO_NETWORK),
)

# Records that a run which had used the first amount, or had not begun, has now used the second.
Charge = Callable[[Transaction, Usage | None, Usage], None]


class Meter:
    """For one run: `begin`, feed it the output inside `watching`, take the `report`, and `end`."""

    def __init__(
        self,
        database: Database,
        billing: Billing,
        reader: StreamReader,
        scopes: Sequence[str],
        holder: Holder,
        charge: Charge,
    ) -> None:
        self._database, self._billing, self.reader = database, billing, reader
        self._scopes, self._holder, self._charge = scopes, holder, charge
        self._lock = threading.RLock()
        self._stop: Callable[[], None] = lambda: None
        self._has_started = False
        self._recorded: Usage | None = None
        # What the budgets had left, and this run's share, when its usage was last recorded.
        self.left = self._share = Amount()
        self._tried_at = 0.0
        self._is_database_down = False
        # How many requests the run had made when it was first seen to be over a limit.
        self._over_at: int | None = None
        self.halted_by: AgentError | None = None

    @property
    def usage(self) -> Usage:
        tally, per_run = self.reader.tally, self._billing.usd_per_run
        tokens = tally.tokens.total if tally.tokens else None
        if per_run is not None and self._is_unpriced:
            return Usage((tally.usd or 0) + per_run, tokens, is_estimate=True)
        return Usage(tally.usd, tokens, tally.is_estimate)

    @property
    def unrecorded(self) -> Usage | None:
        """All that the run has used, if that is not recorded yet."""
        return self.usage if self._has_started and self.usage != self._recorded else None

    @property
    def _is_unpriced(self) -> bool:
        tally = self.reader.tally
        is_reported = self._billing.is_provisional and tally.usd is not None
        return (self._billing.is_unpriced and not is_reported) or tally.unpriced is not None

    def begin(self, *, has_share: bool) -> AgentError | None:
        """Why the run may not start. If it may, a fixed price is charged now, so that a crash pays it."""
        price = self._billing.fixed_price
        first = None if price is None else self.usage

        def admit(tx: Transaction) -> AgentError | None:
            funds = reservations.funds(tx, self._scopes, self._holder)
            self.left = funds.left
            if error := self._without_price() or self._without_price_last_time(tx):
                return error
            if low := funds.too_low(price):
                return AgentError(AgentErrorKind.BUDGET, str(over_budget(low)))
            if not (has_share or funds.has_free(price)):
                return AgentError(
                    AgentErrorKind.BUDGET, "The rest of its budget is reserved for running agents."
                )
            _, self._share = self._record(tx, first)
            return None

        if not (error := self._database.write(admit)):
            self._recorded, self._tried_at = first, time.monotonic()
        return error

    @contextmanager
    def watching(self, account: Path | None, stop: Callable[[], None]) -> Iterator[None]:
        """While the agent runs. `account` holds its transcripts, and `stop` is called from any thread."""
        self._stop, ended = stop, threading.Event()

        def watch() -> None:
            try:
                while not ended.wait(_READ_SECONDS):
                    with self._lock:
                        self.reader.read_transcripts(account)
                        self._enforce()
            except BaseException:
                stop()  # It must not run on unmetered.
                raise

        with ThreadPoolExecutor(1, "meter") as pool:
            watcher = pool.submit(watch)
            try:
                yield
            finally:
                ended.set()
                self._stop = lambda: None
            watcher.result()
        self.reader.read_transcripts(account, is_last=True)

    def feed(self, stdout: bytes) -> list[str]:
        with self._lock:
            self._has_started = True
            lines = self.reader.feed(stdout)
            self._enforce()
            return lines

    def feed_stderr(self, stderr: bytes) -> list[str]:
        with self._lock:
            return self.reader.feed_stderr(stderr)

    def report(self, ending: ExitStatus) -> Report:
        """Once the agent's process has ended."""
        self._has_started |= ending.exit_code is not None or ending.stopped == SUPERVISOR_LOST
        report = self.reader.report(ending.exit_code)
        self.halted_by = self.halted_by or self._without_price()
        is_turned_away = report.error and report.error.kind in _TURNED_AWAY and not self.reader.has_worked
        if is_turned_away and self._billing.fixed_price is not None:
            self._has_started = False  # Or each try of an agent that is logged out would cost a whole run.
        return report

    def has_room(self) -> bool:
        """For an agent that has stopped itself at the sum that it was started with."""
        self._renew()
        return not self._is_database_down and min(self.left) > 0

    def end(self) -> None:
        """Charge the rest, and return the share. An agent that could not start gets its price back."""
        last = self.unrecorded if self._has_started else self._recorded and Usage(0)

        def close(tx: Transaction) -> None:
            if last:
                self._charge(tx, self._recorded, last)
            if self._without_price() and (model := self.reader.tally.unpriced) is not None:
                check_cache.remember(tx, self._earlier_unpriced(tx)[0], model)
            reservations.release(tx, self._holder)

        if last or self.left != Amount():
            self._database.write(close)
            self._recorded = last or self._recorded

    def _enforce(self) -> None:
        if not self._has_started:
            return
        is_due = time.monotonic() > self._tried_at + _RENEW_SECONDS
        must_record = self.unrecorded and (is_due or not self._is_database_down)
        if must_record or (is_due and self.left != Amount()):
            self._renew()
        room = self._rest_of_share() if self._is_database_down else self.left
        if not self.halted_by and (error := self.reader.stuck or self._reason_to_stop(room)):
            self.halted_by = error
            self._stop()

    def _renew(self) -> None:
        usage = self.unrecorded
        try:
            self.left, self._share = self._database.write(self._record, usage)
            self._recorded, self._is_database_down = usage or self._recorded, False
        except StoreUnavailable as error:
            log.warning("What an agent has spent is recorded later: %s", error)
            self._is_database_down = True
        self._tried_at = time.monotonic()

    def _record(self, tx: Transaction, usage: Usage | None) -> tuple[Amount, Amount]:
        """Charge, and take a new share. Returns what is left of the budgets, and that share."""
        if usage:
            self._charge(tx, self._recorded, usage)
        funds = reservations.funds(tx, self._scopes, self._holder)
        is_paid = self._billing.fixed_price is not None
        return funds.left, reservations.reserve(tx, self._holder, funds, 0 if is_paid else None)

    def _rest_of_share(self) -> Amount:
        now, then = self.usage, self._recorded or Usage()
        usd, tokens = (now.usd or 0) - (then.usd or 0), (now.tokens or 0) - (then.tokens or 0)
        return Amount(self._share.usd - usd, self._share.tokens - tokens)

    @property
    def _needs_prices(self) -> bool:
        return self._billing.usd_per_run is None and math.isfinite(self.left.usd)

    def _without_price(self) -> AgentError | None:
        if self._is_unpriced and self._needs_prices:
            return AgentError(AgentErrorKind.NO_PRICE, self._billing.refusal(self.reader.tally.unpriced))
        return None

    def _without_price_last_time(self, tx: Transaction) -> AgentError | None:
        """Without this, every task and every retry would pay for a request to find that out again."""
        model = self._earlier_unpriced(tx)[1] if self._needs_prices else None
        if model is None:
            return None
        also = "An earlier run showed this. If the agent now uses another model, name it in `model`."
        return AgentError(AgentErrorKind.NO_PRICE, f"{self._billing.refusal(model)} {also}")

    def _earlier_unpriced(self, tx: Transaction) -> tuple[str, str | None]:
        """A cache key, and the model under it that still has no price. With no such model, a free key."""
        key = self._billing.key
        while (model := check_cache.recall(tx, key)) is not None and self._billing.prices.knows(model):
            key += "+"
        return key, model

    def _reason_to_stop(self, room: Amount) -> AgentError | None:
        if error := self._without_price():
            return error
        # Stopping a run saves nothing if its fixed price is all that it is charged.
        is_over_usd = room.usd < 0 and (bool(self.reader.tally.usd) or not self._is_unpriced)
        if not (is_over_usd or room.tokens < 0):
            self._over_at = None
            return None
        requests = self.reader.tally.requests
        self._over_at = requests if self._over_at is None else self._over_at
        # An answer that calls no tool is the agent's last, so it may finish.
        if self.reader.has_ended or (self.reader.is_answering and requests == self._over_at):
            return None
        unit = "dollars" if is_over_usd else "tokens"
        return AgentError(AgentErrorKind.BUDGET, f"It was stopped at its budget of {unit}.")
