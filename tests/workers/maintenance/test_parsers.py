"""Seeded properties of the small parsers. `FUZZ_ROUNDS=1000000 FUZZ_SEED=7` makes a longer run."""

import os
import random
import re
import tomllib

import pytest

from orchestra import config, files, limits
from orchestra.clock import MAX_SECONDS, format_duration, parse_duration
from orchestra.errors import InvalidInput
from orchestra.workers.agents import codex
from orchestra.workers.panes.terminal.keys import encode_keys, encode_paste
from orchestra.workers.panes.terminal.screen import Modes

from support import cli

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1000"))
ODD = [*" \t\n\0\x1b\x9b-+_.,eE", "é", "ß", "İ", "\u017f", "\u0663", "²", "😀", "\ud800", "\u200d", "9" * 400]


@pytest.fixture
def rounds():
    return [random.Random(int(os.environ.get("FUZZ_SEED", "1")))] * ROUNDS


def noise(dice, words):
    return "".join(dice.choices([*words, *words, *ODD], k=dice.randrange(7)))


def or_refused(parse, *arguments):
    try:
        return parse(*arguments)
    except InvalidInput:
        return None


def test_any_text_is_a_duration_in_range_or_is_refused(rounds):
    words = [*"0159.smhd", "ms", "inf", "nan", "1e400", "30"]
    found = [or_refused(parse_duration, noise(dice, words)) for dice in rounds]
    assert all(seconds is None or 0 <= seconds <= MAX_SECONDS for seconds in found)
    assert 0 < found.count(None) < len(found)


def test_a_duration_is_the_sum_of_its_parts_and_reads_back(rounds):
    units = {"ms": 0.001, "s": 1, "M": 60, "h": 3600, "d": 86400}
    for dice in rounds:
        parts = [(dice.randrange(9999) / 4, unit) for unit in dice.sample(list(units), dice.randint(1, 5))]
        gap = dice.choice(["", " "])
        seconds = parse_duration(gap.join(f"{number}{gap}{unit}" for number, unit in parts))
        assert seconds == pytest.approx(sum(number * units[unit] for number, unit in parts))
        shown_to = 0.051 if seconds < 10 else 0.51 if seconds < 3599 else 60
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=shown_to)


def test_any_text_is_a_size_or_is_refused_and_sizes_read_back(rounds):
    for dice in rounds:
        assert (or_refused(limits.parse_size, noise(dice, [*"019.kMGTB", "iB"])) or 0) >= 0
        size = dice.getrandbits(dice.randrange(60))
        assert limits.parse_size(limits.format_size(size)) == pytest.approx(size, rel=0.05)


KEYS = ["enter", "tab", "up", "home", "f1", "f12", "delete", "pgup", "space", "a", "Z", "[", "+"]
MODIFIERS = ["ctrl", "alt", "shift"]
ONE_KEY = re.compile(r"\x1b?(?:\x1b(?:\[[0-9;]*[A-Z~]|O[A-Z])|.{1,3})", re.DOTALL)


def test_any_name_is_one_keystroke_or_is_refused(rounds):
    for dice in rounds:
        name = noise(dice, [*KEYS, *(f"{modifier}{sign}" for modifier in MODIFIERS for sign in "+-")])
        sent = or_refused(encode_keys, [name], Modes(application_cursor=dice.random() < 0.5))
        assert sent is None or ONE_KEY.fullmatch(sent.decode()), name


def test_the_order_and_spelling_of_modifiers_do_not_matter(rounds):
    for dice in rounds:
        key, held = dice.choice(KEYS), dice.sample(MODIFIERS, dice.randint(1, 3))
        spelled = "".join(dice.choice([one, one.upper()]) + dice.choice(["+", "-", " + "]) for one in held)
        plain = "+".join([*sorted(held), key])
        assert or_refused(encode_keys, [spelled + key], Modes()) == or_refused(encode_keys, [plain], Modes())


def test_no_text_leaves_a_bracketed_paste(rounds):
    for dice in rounds:
        sent = encode_paste(noise(dice, ["\x1b[201~", "[201~", "\r\n", "\x03"]), Modes(bracketed_paste=True))
        assert re.fullmatch(r"\x1b\[200~[^\x00-\x08\n-\x0c\x0e-\x1f\x7f-\x9f]*\x1b\[201~", sent.decode())


@pytest.mark.parametrize("part", ["a", '"a.#"', " 'a' "])
@pytest.mark.parametrize(
    "form", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}", "x = [{{ y = '', {} = 1 }}]"]
)
def test_a_long_dotted_key_is_refused_before_it_is_parsed(form, part, monkeypatch):
    assert files.parse(form.format(".".join([part] * limits.KEY_PARTS)), "plan.toml")
    monkeypatch.delattr(tomllib, "loads")
    for count in (limits.KEY_PARTS + 1, 40_000):
        with pytest.raises(InvalidInput, match=r"plan.toml:2: .* limit of 32 parts"):
            files.parse("# It's long.\n" + form.format(".".join([part] * count)), "plan.toml")


def test_dots_in_text_are_no_key_and_no_text_hides_a_key(rounds):
    dots = ".".join("a" * 40)
    words = ['"', "'", '""', "''", '"' * 3, "'" * 3, "\\", "\\\\", '\\"', "\n", "#", dots]
    valid = 0
    for dice in rounds * 10:
        quote = dice.choice(['"', "'"]) * dice.choice([1, 3])
        text = f"x = {quote}{''.join(dice.choices(words, k=dice.randrange(5)))}{quote} # {dots}\n"
        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue
        valid += 1
        assert files.parse(text, "") == table
        assert or_refused(files.parse, f"{text}{dots} = 1", "") is None
    assert valid > len(rounds)


def test_every_reader_of_toml_refuses_a_long_key(home, repo, tmp_path):
    key = ".".join("a" * 2000)
    for path in (tmp_path / "plan.toml", tmp_path / "config.toml", repo / "orchestra.toml"):
        path.write_text(f"{key} = 1\n")
    (repo / "good.toml").write_text('[[task]]\nkey = "a"\nrun = "true"\n')
    for plan in (tmp_path / "plan.toml", repo / "good.toml"):
        assert "limit of 32 parts" in cli("run", plan, "--dry-run", cwd=repo, expect=2).stderr
    assert not codex._settings(tmp_path)["a"]
    with pytest.raises(InvalidInput, match="32 parts"):
        config.set_value(home, key, 1)
