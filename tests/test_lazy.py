import subprocess
import sys

import pytest

SCRIPT = """
import gc
from orchestra import lazy
usual = gc.get_threshold()
lazy.pause_gc()
print(gc.get_threshold() == usual)
{}
print(gc.get_threshold() == usual, gc.callbacks)
"""


@pytest.mark.parametrize("going_on", ["lazy.resume_gc()", "kept = [[] for _ in range(500_000)]"])
def test_the_collector_is_spared_only_for_a_start(going_on):
    said = subprocess.check_output([sys.executable, "-c", SCRIPT.format(going_on)], text=True)
    assert said == "False\nTrue []\n"
