import json
import random
import tracemalloc
from datetime import datetime
from pathlib import Path

import pytest

from orchestra.workers.agents.registry import KNOWN, any_reader, find_agent
from orchestra.workers.agents.report import Report, Tokens, explain, reset_time
from orchestra.workers.agents.template import Template

DATA = Path(__file__).parent / "data"
TROUBLES = {
    None: "claude-work claude-denied codex-work codex-code-mode codex-sandbox-blocked gemini-work",
    "no-login": "claude-401 claude-no-key codex-401 gemini-401",
    "usage-limit": "claude-429 claude-usage-limit codex-429 codex-usage-limit gemini-429 gemini-daily-quota",
    "no-credit": "claude-credit codex-quota",
    "no-network": "claude-529 codex-server-down",
    "budget": "claude-budget",
    "agent-failed": "claude-max-turns",
}
RECORDINGS = {name: kind for kind, names in TROUBLES.items() for name in names.split()}
WORK = ["claude-work", "codex-work", "gemini-work"]


def recorded(name):
    return (DATA / f"{name}.jsonl").read_bytes()


def reader_for(name):
    return KNOWN[name.partition("-")[0]].reader()


def report_of(name, data=None, exit_code=0):
    reader = reader_for(name)
    reader.feed(recorded(name) if data is None else data)
    return reader.report(exit_code)


@pytest.mark.parametrize("name", [path.stem for path in sorted(DATA.glob("*.jsonl"))])
def test_each_recording_has_its_trouble_however_it_is_cut_and_whoever_reads_it(name):
    report, data = report_of(name), recorded(name)
    assert (report.error and report.error.kind) == RECORDINGS[name]
    whole, pieces = reader_for(name), any_reader()
    lines = [line for at in range(0, len(data), 7) for line in pieces.feed(data[at : at + 7])]
    assert (lines, pieces.report(0)) == (whole.feed(data), report)


def test_the_reports_of_good_runs():
    assert [report_of(name) for name in WORK] == [
        Report(
            "d9c7e1ee-e1e2-4166-9b92-f26cbe2efcbb",
            "claude-opus-5-6",
            Tokens(4000, 800, 200),
            0.02016,
            "Done.",
        ),
        Report("01a2ac6f-0d22-7e90-ae7e-2b15e1fc3cc4", None, Tokens(5000, 1000, 250), None, "Done."),
        Report(
            "fdc4195d-b512-4243-9bb2-3c38e9d4f3de", "gemini-2.5-flash", Tokens(4000, 800, 200), None, "Done."
        ),
    ]


def test_progress_reads_as_what_the_agent_does():
    assert any_reader().feed(recorded("claude-work")) == [
        "started claude-opus-5-6",
        "> Write hello.txt",
        "> Bash git add -A && git commit -m 'add hello'",
        "> mcp__toy__claim",
        "Done.",
        "finished, 5,000 tokens, $0.02",
    ]
    assert any_reader().feed(recorded("codex-code-mode")) == [
        "started",
        "> shell echo hi > hello.txt",
        "> toy.claim",
        "Done.",
        "finished, 2,500 tokens, cost unknown",
    ]


def test_denials_are_listed_once():
    assert report_of("claude-denied").denied == ("Bash touch a.txt",)
    assert report_of("codex-sandbox-blocked").denied == ("toy.claim",)


def test_the_request_that_broke_the_budget_is_counted():
    report = report_of("claude-budget")
    assert (report.tokens, report.cost_usd) == (Tokens(2000, 400, 100), 0.01008)


def test_tokens_with_no_price_have_an_unknown_cost():
    assert report_of("claude", recorded("claude-work").replace(b"0.02016", b"0")).cost_usd is None


@pytest.mark.parametrize("exit_code", [0, 1, -9, None])
@pytest.mark.parametrize("name", WORK)
def test_a_run_without_a_result_crashed_whatever_its_tools_printed(name, exit_code):
    reader = reader_for(name)
    reader.feed(b"".join(recorded(name).splitlines(keepends=True)[:-1]) + b"status 429: usage limit\n")
    reader.feed_stderr(b"status 429: usage limit\n")
    report = reader.report(exit_code)
    assert (report.error.kind, report.cost_usd) == ("crash", None)
    assert report.conversation_id
    assert report.tokens == (Tokens(4000, 800, 4) if name == "claude-work" else None)


@pytest.mark.parametrize("name", WORK)
def test_429_in_a_tools_output_or_in_the_answer_is_no_trouble(name):
    alarming = b"status 429: You've hit your usage limit"
    data = recorded(name).replace(b"1 file changed", alarming).replace(b"Done.", alarming)
    report = report_of(name, data)
    assert (report.error, report.final_message) == (None, alarming.decode())


def test_an_error_before_the_first_event_is_the_agents_own():
    reader = KNOWN["gemini"].reader()
    reader.feed_stderr(b"When using Gemini API, you must specify the GEMINI_API_KEY environment variable.")
    assert reader.report(41).error.kind == "no-login"
    reader = KNOWN["codex"].reader()
    reader.feed_stderr(b"error: unexpected argument '--json'\n")
    error = reader.report(2).error
    assert (error.kind, "unexpected argument" in error.message) == ("crash", True)


@pytest.mark.parametrize(
    ("name", "lines", "kind"),
    [("claude-401", 3, "no-login"), ("codex-401", 6, "no-login"), ("codex-server-down", 6, "no-network")],
)
def test_an_agent_is_stuck_when_retrying_cannot_help(name, lines, kind):
    reader, events = reader_for(name), recorded(name).splitlines(keepends=True)
    reader.feed(b"".join(events[: lines - 1]))
    assert reader.stuck is None
    reader.feed(events[lines - 1])
    assert reader.stuck.kind == reader.report(143).error.kind == kind
    reader.feed(recorded(name.partition("-")[0] + "-work").splitlines(keepends=True)[3])
    assert reader.stuck is None


def test_an_agent_is_stuck_without_our_server():
    claude, gemini, late = KNOWN["claude"].reader(), KNOWN["gemini"].reader(), KNOWN["gemini"].reader()
    claude.feed(
        recorded("claude-work").replace(b'"toy","status":"connected"', b'"orchestra","status":"failed"')
    )
    gemini.feed_stderr(b"MCP issues detected. Run /mcp list for status.")
    assert gemini.stuck
    gemini.feed(recorded("gemini-work"))
    assert claude.report(0).error == gemini.report(0).error
    assert "MCP server did not start" in claude.report(0).error.message
    late.feed(b"".join(recorded("gemini-work").splitlines(keepends=True)[:4]))
    late.feed_stderr(b"MCP issues detected. Run /mcp list for status.")
    assert late.stuck is None


def test_a_usage_limit_says_when_it_ends():
    assert report_of("claude-usage-limit").error.resets_at == 1798200000
    assert report_of("claude-429").error.resets_at is None
    assert datetime.fromtimestamp(report_of("codex-usage-limit").error.resets_at).strftime("%H:%M") == "12:01"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("try again at 1:05 PM.", datetime(2030, 1, 2, 13, 6)),
        ("You’ve hit your usage limit. Try again at 1:05 PM.", datetime(2030, 1, 2, 13, 6)),
        ("try again at Feb 3rd, 2030 12:00 AM.", datetime(2030, 2, 3, 0, 1)),
        ("Your quota will reset after 1h2m3s.", datetime(2030, 1, 2, 10, 2, 4)),
        ("Please retry in 34.5s.", datetime(2030, 1, 2, 9, 0, 35)),
        ("try again at 99:99 PM", None),
        ("try again later", None),
    ],
)
def test_reset_times(message, expected):
    assert reset_time(message, datetime(2030, 1, 2, 9)) == (expected and expected.timestamp())


def test_a_number_in_an_error_is_no_status():
    assert explain("The prompt is 429 tokens too long, at line 401 of 503").kind == "agent-failed"


def test_unknown_events_are_passed_over_and_other_text_passes_through():
    noise = b'{"type":"novel"}\n{"n":1}\nBuilding \x1b[31m\xc3\xa9\x1b]0;title\x07\r\n{broken\n[1]\n'
    reader = any_reader()
    assert reader.feed(noise + b"no line end") == ["Building é", "{broken", "[1]"]
    assert reader.flush() == ["no line end"]
    for name in WORK:
        assert report_of(name, recorded(name).replace(b"\n", b"\n" + noise)) == report_of(name)


def test_an_agent_with_no_stream_format_is_judged_by_its_exit():
    def report(exit_code):
        reader = find_agent("mine", {"mine": Template(["mine"])}).reader()
        assert reader.feed(b'status 429\n{"a":1}\n') == ["status 429", '{"a":1}']
        return reader.report(exit_code)

    assert report(0) == Report(final_message='status 429\n{"a":1}')
    assert [report(code).error.kind for code in (1, 127, -9)] == ["agent-failed", "crash", "crash"]


def test_a_huge_line_takes_bounded_memory_and_spoils_nothing():
    reader, megabyte = KNOWN["claude"].reader(), b"x" * (1 << 20)
    tracemalloc.start()
    try:
        reader.feed(b'{"type":"user","text":"')
        for _ in range(100):
            assert reader.feed(megabyte) == []
        assert reader.feed(b'"}\n') == ["(an event too large to read)"]
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
    reader.feed(recorded("claude-work"))
    assert reader.report(0) == report_of("claude-work")


ODD = [
    None,
    True,
    -1,
    1e999,
    float("nan"),
    10**400,
    "",
    "\ud800\0\x1b[2J\u202e\x9b",
    "x" * 999,
    [],
    [[]],
    {},
    {"a": 1},
]


def mangled(value, chance):
    if chance.random() < 0.08:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: mangled(item, chance) for key, item in value.items()}
    return [mangled(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(5))
def test_no_bytes_crash_a_reader_or_steer_the_terminal(seed):
    chance = random.Random(seed)
    for name in list(RECORDINGS) * 3:
        lines = [
            json.dumps(mangled(json.loads(line), chance)).encode() for line in recorded(name).splitlines()
        ]
        lines += [chance.randbytes(200), b'{"a":' * 5000, b'{"n":' + b"9" * 5000 + b"}", lines[-1][:50]]
        chance.shuffle(lines)
        data, cut = b"\n".join(lines), chance.randrange(2000)
        for reader in (any_reader(), chance.choice(list(KNOWN.values())).reader(), reader_for(name)):
            shown = (
                reader.feed(data[:cut]) + reader.feed_stderr(chance.randbytes(50)) + reader.feed(data[cut:])
            )
            assert all(line.replace("\t", "").isprintable() for line in shown + reader.flush())
            report = reader.report(chance.choice([0, 1, None]))
            assert b"\0" not in f"{report.final_message}{report.error and report.error.message}".encode()
            assert report.cost_usd is None or 0 <= report.cost_usd < 1e15
            assert report.tokens is None or 0 <= report.tokens.total < 2**63
