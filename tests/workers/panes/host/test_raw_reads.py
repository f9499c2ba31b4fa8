"""Raw reads need no host, so these write a pane's files themselves."""

import pytest

from orchestra.errors import InvalidInput
from orchestra.workers.panes import output
from orchestra.workers.panes.matching import Pattern, PatternWatcher
from orchestra.workers.panes.records import RawRead


@pytest.fixture
def prints(home, monkeypatch):
    monkeypatch.setattr(output, "FILE_BYTES", 100)
    writer = output.OutputWriter(output.Output(home.folder("panes", "p")))
    yield writer.append
    writer.close()


def pages(host, **options):
    reads = [host.read_raw("p", since=0, **options)]
    while reads[-1].more:
        reads.append(host.read_raw("p", since=reads[-1].cursor, **options))
    return [read.text for read in reads]


def test_cursors_count_bytes(host, prints):
    prints("é日🚀".encode())
    assert host.read_raw("p") == RawRead("é日🚀", 9, truncated=False, more=False)
    assert host.read_raw("p", since=2).text == "日🚀"
    assert host.read_raw("p", since=3).text == "🚀"
    assert host.read_raw("p", since=9) == host.read_raw("p", since=99) == RawRead("", 9, False, False)


def test_what_has_only_begun_is_left_for_the_next_read(host, prints):
    prints(b"a\xe6\x97")
    assert host.read_raw("p") == RawRead("a", 1, False, False)
    prints(b"\xa5\x1b[3")
    assert host.read_raw("p", since=1, strip=True) == RawRead("日", 4, False, False)
    prints(b"1mred")
    assert host.read_raw("p", since=4, strip=True).text == "red"


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_pages_add_up_to_the_whole(host, prints, limit):
    data = "aé日🚀\x1b[1mb\x1b[0m\r\n".encode() * 5 + b"\xff\xe2\x82!"
    prints(data)
    assert "".join(pages(host, limit=limit)) == data.decode(errors="replace")
    assert "".join(pages(host, limit=limit, strip=True)) == "aé日🚀b\n" * 5 + "\ufffd\ufffd!"
    assert max(map(len, pages(host, limit=limit, strip=True))) == limit


def test_text_is_found_among_many_sequences(host, prints):
    prints(b"a" + b"\x1b[0m" * 5000 + b"b")
    assert host.read_raw("p", strip=True, limit=5).text == "ab"
    assert pages(host, strip=True, limit=5) == ["ab"]


def test_without_a_cursor_the_newest_is_kept(host, prints):
    prints(b"one\r\ntwo\r\nthree\r\n")
    assert host.read_raw("p", limit=7) == RawRead("three\r\n", 17, truncated=True, more=False)
    assert host.read_raw("p", tail=2, strip=True) == RawRead("two\nthree\n", 17, False, False)
    assert host.read_raw("p", since=10, tail=2).text == "three\r\n"


def test_old_output_is_dropped_and_said_to_be(host, prints, home):
    lines = [b"%049d\n" % number for number in range(40)]
    for line in lines:
        prints(line)
    assert sum(file.stat().st_size for file in home.folder("panes", "p").iterdir()) == 400
    kept = b"".join(lines[-8:]).decode()
    assert (
        host.read_raw("p", since=0) == host.read_raw("p") == RawRead(kept, 2000, truncated=True, more=False)
    )
    assert host.read_raw("p", since=1600) == RawRead(kept, 2000, truncated=False, more=False)


def test_a_lookout_joins_parts_and_takes_no_half_line_for_a_whole_one(home, prints):
    kept = output.Output(home.folder("panes", "p"))
    lookout = PatternWatcher(Pattern("^ready", is_regex=True), kept, 0, trust_screen=False)
    for piece in [b"xready\n" * 5000, *[b"\n"] * 7, b"rea"]:
        prints(piece)
        assert not lookout.sees_in_output(kept.end())
    prints(b"dy")
    assert lookout.sees_in_output(kept.end())


@pytest.mark.parametrize("options", [{"since": -1}, {"tail": 0}, {"limit": 0}])
def test_a_bad_number_is_named(host, prints, options):
    with pytest.raises(InvalidInput, match=f"{next(iter(options))} must be at least"):
        host.read_raw("p", **options)
