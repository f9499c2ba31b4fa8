import resource
import subprocess
import sys

import pytest

from orchestra.errors import InvalidInput, NotFound
from orchestra.workers.process.logs import AttemptLog, LogChunk, read_log, remove_log

from support import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "1.log"


def write(path, data, limit=1000, step=None):
    with AttemptLog(path, limit) as log:
        for start in range(0, len(data), step or len(data)):
            log.write(data[start : start + (step or len(data))])
    return log


def follow(path, limit):
    chunks = [read_log(path, 0, limit)]
    while chunks[-1].cursor < chunks[-1].size:
        chunks.append(read_log(path, chunks[-1].cursor, limit))
        assert chunks[-1].cursor > chunks[-2].cursor
    return chunks


def numbered(start, end):
    """These bytes of an endless stream in which each line is its own number."""
    lines = "".join(f"{number:09}\n" for number in range(start // 10, end // 10 + 1))
    return lines[start % 10 :][: end - start]


def test_a_log_within_its_limit_is_one_plain_unbuffered_file(path):
    data = bytes(range(250)) * 4
    with AttemptLog(path, limit=1000) as log:
        log.write(data)
        assert path.read_bytes() == data
    assert list(path.parent.iterdir()) == [path]


def test_reads_are_clipped_and_resume(path):
    log = write(path, b"0123456789")
    assert read_log(path, None, 4) == LogChunk("6789", 10, 10, 0)
    assert read_log(path, 2, 4) == LogChunk("2345", 6, 10, 0)
    assert read_log(path, 2, 0) == LogChunk("", 2, 10, 0)
    assert read_log(path, 99, 4) == LogChunk("", 10, 10, 0)
    assert log.tail(3) == "789"


@pytest.mark.parametrize("step", [7, 1000, None])
def test_a_flood_keeps_its_beginning_and_its_end(path, step):
    stream = numbered(0, 20_003)
    log = write(path, stream.encode(), step=step)
    assert sum(file.stat().st_size for file in path.parent.iterdir()) <= 1000
    beginning, end = follow(path, 10**12)
    assert beginning == LogChunk(stream[:250], 250, len(stream), 0)
    assert end.text == stream[250 + end.skipped :]
    assert log.tail(250) == stream[-250:]
    assert read_log(path, None, 5000) == LogChunk(end.text, len(stream), len(stream), 5000 - len(end.text))


@pytest.mark.parametrize("limit", range(1, 8))
def test_characters_are_never_split(path, limit):
    text = "aé€😀" * 5
    write(path, text.encode())
    assert "".join(chunk.text for chunk in follow(path, limit)) == text
    assert read_log(path, None, limit).text == text.encode()[-limit:].decode(errors="ignore")
    assert "\ufffd" not in read_log(path, limit, 9).text


@pytest.mark.parametrize("limit", range(64, 80, 4))
def test_a_gap_splits_no_character(path, limit):
    write(path, "😀".encode() * 100, limit)
    chunks = follow(path, 10)
    assert set("".join(chunk.text for chunk in chunks)) == {"😀"}
    assert sum(len(chunk.text.encode()) + chunk.skipped for chunk in chunks) == 400


def test_half_a_character_waits_for_the_rest(path):
    with AttemptLog(path) as log:
        log.write(b"a\xe2\x82")
        assert read_log(path, 0, 9) == LogChunk("a", 1, 3, 0)
        log.write(b"\xac")
        assert read_log(path, 1, 9) == LogChunk("€", 4, 4, 0)


def test_invalid_bytes_are_replaced(path):
    data = b"\x80a\xff\xe2\x82b\0\x80\x80"
    write(path, data)
    for limit in (1, 2, 99):
        assert "".join(chunk.text for chunk in follow(path, limit)) == data.decode(errors="replace")


def test_invalid_bytes_before_a_gap_do_not_stall_a_follower(path):
    write(path, b"\xe2" * 2000 + b"end")
    assert follow(path, 100)[-1].text.endswith("end")


def test_a_log_is_sound_while_it_is_written_and_after_a_kill(path):
    script = """if True:
        import itertools, pathlib, sys
        from orchestra.workers.process.logs import AttemptLog
        log = AttemptLog(pathlib.Path(sys.argv[1]), 1000)
        for number in itertools.count():
            log.write(b"%09d\\n" % number)
    """
    with subprocess.Popen([sys.executable, "-c", script, path]) as writer:
        try:
            wait_until(path.exists)
            cursor = 0
            while cursor < 50_000:
                chunk = read_log(path, cursor, 300)
                assert chunk.text == numbered(cursor + chunk.skipped, chunk.cursor)
                cursor = chunk.cursor
        finally:
            writer.kill()
    assert read_log(path, 0, 250).text == numbered(0, 250)
    newest = read_log(path, None, 250)
    assert newest.text == numbered(newest.size - 250, newest.size)


def test_a_full_disk_is_reported_and_writing_resumes(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with AttemptLog(path) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
        try:
            log.write(b"12345678")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        log.write(b"9")
    assert str(path) in log.error
    assert log.tail(99) == "12349"


def test_a_log_that_cannot_be_made_is_reported(path):
    path.parent.touch()
    log = write(path, b"lost")
    assert str(path) in log.error
    assert log.tail(99) == ""


def test_a_new_log_inherits_no_tail(path):
    write(path, b"x" * 5000)
    assert write(path, b"new").tail(99) == "new"


def test_a_removed_log_is_not_found(path):
    write(path, b"x" * 5000)
    remove_log(path)
    assert not list(path.parent.iterdir())
    with pytest.raises(NotFound):
        read_log(path, None, 10)


def test_senseless_sizes_are_refused(path):
    with pytest.raises(InvalidInput):
        AttemptLog(path, limit=0)
    with pytest.raises(InvalidInput):
        read_log(path, -1, 10)
