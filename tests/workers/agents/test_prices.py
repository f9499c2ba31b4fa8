"""Requests are priced one by one, from an agent's events and from its transcripts."""

import json
import os
from datetime import date

import pytest

from orchestra.config.sections import Price
from orchestra.workers.agents.prices import Prices
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.agents.report import Tokens

ID = "01a2ac6f-0d22-7e90-ae7e-2b15e1fc3cc4"
LIST = Prices({})


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(lines(*records))


def test_prices_come_from_the_settings_or_the_list():
    used = Tokens(1000, 200, 50)
    assert LIST.of_request("gpt-5", used) == 0.001775
    assert LIST.of_request("unheard-of", used) is LIST.of_request("", used) is None
    assert Prices({"gpt-5": Price(input=1, output=2)}).of_request("gpt-5", used) == 0.0013
    assert LIST.of_request("claude-not-out-yet", used) > LIST.of_request("claude-sonnet-4-5", used)
    short, long = (Tokens(1000, cache_writes=1000, hour_cache_writes=hour) for hour in (0, 1000))
    assert [LIST.of_request("claude-sonnet-4-5", one) for one in (short, long)] == [0.00375, 0.006]


def test_a_sum_does_not_get_the_long_context_rate():
    usd = LIST.of_request("gemini-2.5-pro", Tokens(100_000))
    assert LIST.of_sum("gemini-2.5-pro", Tokens(2_000_000)) == pytest.approx(20 * usd)


@pytest.mark.parametrize("has_records", [True, False])
def test_codex_with_a_subagent(tmp_path, has_records):
    def request(name, total):
        usage = {"input_tokens": 1200, "cached_input_tokens": 200, "output_tokens": 50}
        info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": total}}
        record = {"type": "token_usage_record", "payload": {"response_id": name, "usage": usage}}
        count = {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
        return [record] * has_records + [count, count]

    def thread(name, **header):
        path = tmp_path / f"sessions/{date.today():%Y/%m/%d}/rollout-{name}.jsonl"
        append(path, {"payload": header}, {"type": "turn_context", "payload": {"model": "gpt-5"}})
        append(path, *request(name, 1250))
        return path

    reader = KNOWN["codex"].reader(None, LIST)
    reader.feed(lines({"type": "thread.started", "thread_id": ID}))
    own = thread("own", id=ID)
    thread("stranger", id="another")
    os.mkfifo(own.with_name("rollout-pipe.jsonl"))
    reader.read_transcripts(tmp_path)
    assert (reader.tally.usd, reader.tally.is_estimate) == (0.001775, True)
    thread("subagent", id="child", session_id=ID)
    append(own, *request("second", 2500))
    reader.read_transcripts(tmp_path, is_last=True)
    report = reader.report(None)
    assert (report.cost_usd, report.tokens.total, report.model) == (pytest.approx(0.005325), 3750, "gpt-5")


def test_gemini_with_a_line_in_two_writes_and_a_request_that_it_does_not_write_down(tmp_path):
    reader = KNOWN["gemini"].reader(None, LIST)
    reader.feed(lines({"type": "init", "timestamp": "now", "session_id": ID, "model": "auto"}))
    tokens = {"input": 1200, "cached": 200, "output": 20, "thoughts": 30, "total": 1250}
    line = lines({"id": "a", "type": "gemini", "model": "gemini-2.5-flash", "tokens": tokens})
    append(path := tmp_path / f".gemini/tmp/tree/chats/session-1-{ID[:8]}.jsonl")
    for written, usd in ((line[:30], None), (line, 0.000431), (line * 2, 0.000431)):
        path.write_bytes(written)
        reader.read_transcripts(tmp_path)
        assert reader.tally.usd == usd
    stats = {"input_tokens": 2400, "cached": 400, "output_tokens": 40, "total_tokens": 2500}
    reader.feed(lines({"type": "result", "status": "success", "stats": stats}))
    assert reader.report(0).cost_usd == reader.report(0).cost_usd == 0.000862


def test_claudes_own_figure_replaces_the_estimate(tmp_path):
    def answer(name, output):
        usage = {"input_tokens": 1000, "output_tokens": output}
        return {"type": "assistant", "message": {"id": name, "model": "claude-sonnet-4-5", "usage": usage}}

    def part(**event):
        return {"type": "stream_event", "event": event, "session_id": ID}

    reader = KNOWN["claude"].reader(None, LIST)
    start = part(type="message_start", message=answer("own", 1)["message"])
    reader.feed(lines(start, answer("own", 1), part(type="message_delta", usage={"output_tokens": 200})))
    reader.feed(lines(answer("subagent", 1)))
    append(tmp_path / f"projects/p/{ID}.jsonl", answer("own", 200))
    append(tmp_path / f"projects/p/{ID}/subagents/agent-1.jsonl", answer("subagent", 200))
    reader.read_transcripts(tmp_path)
    assert (reader.tally.usd, reader.tally.is_estimate) == (pytest.approx(0.012), True)
    reader.feed(lines({"type": "result", "subtype": "success", "total_cost_usd": 0.013}))
    assert (reader.report(0).cost_usd, reader.tally.is_estimate) == (0.013, False)
