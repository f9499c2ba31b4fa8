"""This machine's boot, and how long it has slept. All of its processes get the same answers."""

import sys
import time
from functools import cache
from pathlib import Path


def clock_offset_ms() -> int:
    """The wall clock less the clock that stands still during sleep. It grows by the length of each sleep."""
    return round((time.time() - time.monotonic()) * 1000)


@cache
def boot_id() -> str:
    """Unlike a host's name, it differs after a reboot and stays when a laptop joins another network."""
    if sys.platform == "darwin":
        import ctypes

        value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        ask = ctypes.CDLL(None).sysctlbyname
        if ask(b"kern.bootsessionuuid", value, ctypes.byref(size), None, ctypes.c_size_t(0)) == 0:
            return value.value.decode()
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import socket

        import psutil

        return f"{socket.gethostname()}@{psutil.boot_time():.0f}"
