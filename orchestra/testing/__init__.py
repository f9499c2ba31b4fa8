"""For testing programs that use Orchestra. The pytest plugin is `orchestra.testing.fixtures`."""

from orchestra.lazy import TYPE_CHECKING, lazy_names

# The stand-in agent starts often, and imports this package first.
if TYPE_CHECKING:
    from orchestra.testing.offline import StandIn
else:
    __getattr__ = lazy_names(__name__, {"offline": "StandIn"})

__all__ = ["ManualClock", "StandIn"]


class ManualClock:
    """A clock that moves only when told. Pass it to `Orchestra.open(clock=...)`."""

    def __init__(self, now: float = 1_800_000_000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds
