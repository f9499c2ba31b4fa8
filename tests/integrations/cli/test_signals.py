import subprocess
import sys

import pytest

IN_A_FINALISER = """
import signal, sys, time, weakref
from orchestra.__main__ import main
from orchestra.integrations.cli import base, signals

def call(*_, **__):
    signals.leave_on()
    weakref.finalize(set(), {action})
    if "signal" in "{action}":
        time.sleep(60)
    sys.exit(7)

base.Client.call = call
sys.argv[1:] = ["cancel", "any"]
main()
"""


@pytest.mark.parametrize(
    ("action", "status", "complaint"),
    [
        ("signal.raise_signal, signal.SIGINT", 130, ""),
        ("signal.raise_signal, signal.SIGTERM", 0, ""),
        ("divmod, 1, 0", 7, "ZeroDivisionError"),
    ],
)
def test_a_signal_that_arrives_in_a_finaliser_still_ends_the_command(action, status, complaint):
    argv = [sys.executable, "-c", IN_A_FINALISER.format(action=action)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == status
    assert complaint in done.stderr and bool(done.stderr) == bool(complaint)
