"""Run `pytest` in this folder. It needs no model and no network."""

import subprocess

import pytest
from document import Report, finished, flow

from orchestra.workers import StepWaiting


def test_pages_are_written_and_wait_for_approval(stand_in, orchestra, orchestra_repo):
    (orchestra_repo / "src").mkdir()
    for name in ("cart", "orders"):
        (orchestra_repo / "src" / f"{name}.py").touch()
    stand_in.script("""
        on-prompt src/cart.py write docs/cart.md Carts
        on-prompt src/orders.py write docs/orders.md Orders
        say Written
    """)

    with pytest.raises(StepWaiting, match="Publish the new pages"):
        flow.run(finished)
    listed = subprocess.check_output(
        ["git", "show", f"{orchestra.task('index').commit}:pages.txt"], text=True
    )
    assert listed.split() == ["cart.md", "orders.md"]

    orchestra.approve("publish")
    assert flow.run(finished) == Report(2, ["Written", "Written"])
