"""For testing programs that use Orchestra. The pytest plugin is `orchestra.testing.fixtures`."""

from orchestra.lazy import TYPE_CHECKING, lazy_names
from orchestra.testing.clock import ManualClock

# The stand-in agent starts often, and imports this package first.
if TYPE_CHECKING:
    from orchestra.testing.offline import StandIn
else:
    __getattr__ = lazy_names(__name__, {"offline": "StandIn"})

__all__ = ["ManualClock", "StandIn"]
