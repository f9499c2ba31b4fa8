"""Running a Python function, sync or async, for a task."""

import inspect
import json
import threading
import traceback
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from orchestra import limits
from orchestra.errors import INTERRUPTED
from orchestra.queue.claimed import AttemptResult, ClaimedTask, result_on_stop
from orchestra.queue.task import Outcome, Task

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

Handler = Callable[[Task], Any]


class GiveUp(Exception):
    """Raise this from a worker's function to fail its task for good, whatever attempts are left."""


class Functions:
    """Shared by a worker's slots, so that all its coroutines run on one event loop."""

    def __init__(self, handler: Handler, timeout: float | None) -> None:
        self._handler = handler
        self.timeout = timeout
        self._stack = ExitStack()
        self._portal: BlockingPortal | None = None
        self._starting = threading.Lock()

    def close(self) -> None:
        self._stack.close()

    def run(self, claimed: ClaimedTask) -> AttemptResult:
        try:
            value = self._handler(claimed.task)
            finished = True
            if value is not None and inspect.isawaitable(value):
                finished, value = self._await(claimed, value)
            # Work that was finished counts, even if the worker was told to stop meanwhile.
            if claimed.stopped and not (finished and claimed.stopped == INTERRUPTED):
                return result_on_stop(claimed.stopped, self.timeout)
            if value is None:
                return AttemptResult(Outcome.DONE)
            result = limits.storable(value if isinstance(value, str) else json.dumps(value))
            limits.encode("The result", result, limits.RESULT_BYTES)
            return AttemptResult(Outcome.DONE, result=result)
        except GiveUp as error:
            return AttemptResult(Outcome.FAILED, str(error), final=True)
        except (Exception, SystemExit) as error:
            summary = "".join(traceback.format_exception_only(error))
            return AttemptResult(Outcome.FAILED, f"{summary}\n{traceback.format_exc()}")

    def _await(self, claimed: ClaimedTask, work: Awaitable[Any]) -> tuple[bool, Any]:
        import anyio
        from anyio.from_thread import start_blocking_portal

        with self._starting:
            portal = self._portal = self._portal or self._stack.enter_context(start_blocking_portal())
        scope = portal.call(anyio.CancelScope)

        async def until_stopped() -> tuple[bool, Any]:
            with scope:
                return True, await work
            return False, None

        def cancel(_: str) -> None:
            portal.start_task_soon(scope.cancel)

        claimed.on_stop(cancel)
        try:
            ending: tuple[bool, Any] = portal.call(until_stopped)
            return ending
        finally:
            claimed.on_stop(None)
