from concurrent.futures import ThreadPoolExecutor

from orchestra.workers.panes.client import Change
from orchestra.workers.panes.service import Subscriber
from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.terminal import Terminal
from orchestra.workers.process.daemon import PANE_HOST


def shown_by(output, cols=80, rows=24):
    terminal = Terminal(cols, rows)
    terminal.receive(output)
    while terminal.backlog:
        terminal.advance()
    return "\n".join(map(plain, terminal.screen.rows())).rstrip("\n")


def test_a_viewer_gets_a_repaint_and_then_live_output(each_engine, host, start):
    # It attaches under the alternate screen, and in the middle of a sequence.
    script = r"stty -echo; printf 'main\033[?1049h\033[Hready\033[?10'; read line; printf '49l back\033[6n'"
    start(script, ready="ready")
    with host.attach("p") as stream:
        repaint = next(stream)
        assert shown_by(repaint) == "ready"
        host.send_keys("p", ["enter"])
        live = b"".join(stream)
    assert live == b"\x1b[?1049l back"
    assert shown_by(repaint + live) == "main back"
    assert shown_by(b"".join(host.attach("p"))) == "main back"


def test_a_slow_viewer_holds_nothing_up_and_is_repainted(host, start):
    start(f"echo ready; read line; yes {'x' * 70} | head -n 100000; echo last", ready="ready")
    with host.attach("p") as stream:
        output = next(stream)
        host.send_keys("p", ["enter"])
        assert host.wait("p", timeout_ms=60_000).cursor > 7_000_000
        output += b"".join(stream)
    assert len(output) < 2_000_000
    assert shown_by(output) == host.read_screen("p").text


def test_notices_that_wait_for_a_slow_subscriber_are_merged():
    subscriber, changes = Subscriber(), [Change("a", "output"), Change("b", "output")]
    for change in changes * 1000:
        subscriber.tell(change)
    assert subscriber.take() == changes
    assert subscriber.take() == []


def test_a_start_output_and_an_exit_are_announced(host, start):
    with host.changes() as stream:
        start("seq 100000")
        seen = list(iter(stream.__next__, Change("p", "exit")))
    assert set(seen) == {Change("p", "activity"), Change("p", "output")}


def test_markers_set_the_activity_and_are_announced(host, start):
    assert (
        start(
            r"echo ready; read l; printf '\033]9;hp;state=awaiting-input\007'; read l", ready="ready"
        ).activity
        == "busy"
    )
    with host.changes() as stream:
        host.send_keys("p", ["enter"])
        assert Change("p", "activity") in stream
    assert host.processes(["p"])["p"].activity == "awaiting-input"
    assert host.read_screen("p").awaiting_input


def test_a_stream_ends_when_it_is_closed_or_the_host_stops(host, home):
    with ThreadPoolExecutor() as threads, host.changes() as closed, host.changes() as stopped:
        first, second = threads.submit(list, closed), threads.submit(list, stopped)
        closed.close()
        assert first.result() == []
        PANE_HOST.stop(home)
        assert second.result() == []
