"""For testing programs that use Orchestra."""

from orchestra.testing.clock import ManualClock

__all__ = ["ManualClock"]
