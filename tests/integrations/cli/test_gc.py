from click.testing import CliRunner

from orchestra import NewTask
from orchestra.integrations.cli.main import cli

from support import wait_until


def test_gc_drops_what_is_old(orchestra):
    orchestra.queue("q").enqueue_many([NewTask("")] * 3)
    run = CliRunner().invoke
    assert run(cli, ["gc", "--unlanded"]).output == "Nothing to clear.\n"
    assert run(cli, ["config", "set", "keep.events", "0.001"]).exit_code == 0
    wait_until(lambda: run(cli, ["gc"]).output == "Removed old events: 2.\n", timeout=10)
    assert len(list(orchestra.events())) == 1
