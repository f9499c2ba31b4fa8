import random
import re

import pytest

from orchestra import InvalidInput
from orchestra.plan.formats.source import Source
from orchestra.workers.plans import compile_plan


def read(text, name="tasks.md"):
    return [(task["key"], task["prompt"], task["after"]) for task in Source.from_text(text, name).tasks]


@pytest.mark.parametrize(
    "text",
    [
        "- a: One\n- b: Two (after: a)",
        "\N{BYTE ORDER MARK}# Title\r\n\r\nSome words.\r\n\r\n* [ ] a: One\r\n* [ ] b: Two (after: a)\r\n",
        "Tasks:\n 9) a: One\n10) b: Two (After: 9)\n\nThanks!",
        "    -[ ] a: One\n    - [] b: (depends on: `a`) Two",
        "• **a**: One\n\n---\n\n## Later\n+\t**b:** Two _(after a)_",
        "[ ] `a`: One\n[ ] b: Two\n    (after: A)",
        "1.a: One\n-b : Two (after: a)",
        "- [X] old: Gone\n  - so\n- ~~z: Gone~~\n- [ ] a: One (after: old and z)\n- [ ] b: Two (after:a,)",
        "```\n- code\n```\n<!--\n- comment\n-->\n> - quote\n\n- a: One\n-\n- b: Two (after: a)\n* * *",
        "Title\n=====\n-\N{NO-BREAK SPACE}a: One\r- b:\r  Two (after: a)",
    ],
)
def test_lists_as_people_type_them(text):
    assert read(text) == [("a", "One", []), ("b", "Two", ["a"])]


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("1. Do\n  - this\n    - so\n\n  and that\n\nNot this", "Do\n- this\n  - so\n\nand that"),
        ("- Wrap a\nlong line", "Wrap a\nlong line"),
        ("- Run\n  ```\n  - x (after: y)\n\n  # z\n  ```", "Run\n```\n- x (after: y)\n\n# z\n```"),
        ("- Parse `(after: x)` too (after lunch)", "Parse `(after: x)` too (after lunch)"),
        ("- https://example.org/a is down", "https://example.org/a is down"),
        ("- [x](http://example.org) is down", "[x](http://example.org) is down"),
        ("- Remove: the old endpoint", "Remove: the old endpoint"),
        ("- Mind this: a colon", "Mind this: a colon"),
        ("- Pass\n--force or\n1.5 times\n*really*", "Pass\n--force or\n1.5 times\n*really*"),
    ],
)
def test_the_prompt_keeps_what_was_written(text, prompt):
    assert [task[1] for task in read(text)] == [prompt]


def test_accents_as_macos_writes_them_and_spaces_from_a_web_page():
    key = "cafe\N{COMBINING ACUTE ACCENT}"
    text = f"- {key}: One\n- b: Two (depends on: {key})".replace(" ", "\N{NO-BREAK SPACE}")
    assert read(text) == [(key, "One", []), ("b", "Two", [key])]


def test_text_with_no_file_name_may_be_markdown_or_toml():
    assert read("- a: One", "plan") == [("a", "One", [])]
    with pytest.raises(InvalidInput, match="invalid TOML"):
        read("[[task]]\nprompt = 'Do\n- this'", "plan")


def test_front_matter_gives_the_defaults(repo):
    source = Source.from_text("---\nname: x\ncheck: 'make a: b'\nmax_attempts: 2\n---\n- One", "t.md")
    draft = compile_plan(source, repo)
    assert (draft.goal.name, draft.tasks[0].spec.check, draft.tasks[0].max_attempts) == ("x", "make a: b", 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# T\n\n- api: One\n- b: Two (after: apo)", "t.md:4: task 'b': .* Did you mean 'api'"),
        ("- a: One (after: b)\n- b: Two (after: a)", "t.md:[12]: .*cycle"),
        ("- fix: One\n\n- fix: Two", "t.md:3: line 1 has the key 'fix' too"),
        ("- One\n- One", "t.md:2: line 1 has the key"),
        ("- a: One\n- b:", "t.md:2: this task does not say"),
        ("- a: One\n- Two (after: a", "t.md:2: .*never closed"),
        ("1. One\n1. Two\n1. Three (after: 1)", "t.md:3: .*could mean line 1 or 2"),
        ("- One\n```\n- Two", "t.md:2: this code block never ends"),
        ("- One\n<!-- \n- Two", "t.md:2: this comment never ends"),
        ("---\nchek: make\n---\n- One", "t.md:2: .*Did you mean 'check'"),
        ("---\ncheck: make\n- One", "t.md:3: give each setting once"),
        ("- [x] One", "every task is ticked off"),
        ("Just words", "no list of tasks"),
        ("", "no list of tasks"),
    ],
)
def test_mistakes_name_their_line(text, words, repo):
    with pytest.raises(InvalidInput, match=words):
        compile_plan(Source.from_text(text, "t.md"), repo)


WORDS = [
    "add",
    "the",
    "CSV",
    "café",
    "日本語",
    "`a: b`",
    "(soon)",
    "$HOME",
    "1.5",
    "x-y",
    "a|b",
    "#3",
    '"so"',
]


def typed(rng, tasks):
    """One of the many ways to type these tasks."""
    box = rng.choice(["", "[ ] "])
    finished = "[x] Finished {}" if box else "~~Finished {}~~"
    margin = " " * rng.randrange(5)
    lines = rng.choice([[], ["# Plan", ""], ["Things to do:"], ["Plan", "====", ""]])
    for number, (key, prompt, after) in enumerate(tasks, 1):
        marker = rng.choice(["-", "*", "+", f"{number}.", f"{number})"]) + rng.choice([" ", "  ", "\t"])
        first, *rest = prompt.split("\n")
        label = rng.choice(["{}: ", "**{}**: ", "`{}`: "]).format(key) if key else ""
        lines.append(margin + marker + box + label + first)
        indent = margin + " " * rng.choice([0, 2, 3, 4])
        lines += [indent + line for line in rest]
        if after:
            lines[-1] += (
                f" ({rng.choice(['after: ', 'After:'])}{rng.choice([', ', ',', ' and ']).join(after)})"
            )
        lines += rng.choice([[], [""], ["", "## More", ""], [f"{margin}- {finished.format(number)}"]])
    return rng.choice(["\n", "\r\n"]).join(lines)


@pytest.mark.parametrize("seed", range(4))
def test_any_spelling_reads_alike_and_no_other_line_changes_a_key(seed):
    rng = random.Random(seed)
    for _ in range(100):
        tasks = []
        for number in range(rng.randint(1, 8)):
            lines = ["Do it " + " ".join(rng.choices(WORDS, k=3)) for _ in range(rng.randint(1, 3))]
            keys = [key for key, _, _ in tasks if key]
            after = rng.sample(keys, rng.randint(0, len(keys)))
            tasks.append((rng.choice([None, f"k{number}"]), "\n".join(lines) + f" {number}", after))
        found = read(text := typed(rng, tasks))
        assert [(given[0] and got[0], *got[1:]) for given, got in zip(tasks, found, strict=True)] == tasks, (
            text
        )
        more = [*tasks, (None, tasks[0][1] + " again", []), ("new", "Do it", [])]
        rng.shuffle(more)
        assert all(task in read(typed(rng, more)) for task in found)


def test_any_text_is_read_or_refused_by_name():
    rng = random.Random(0)
    pieces = [*"-*\n\n\n \t:()[]x`#1.~\r\0", "- ", "(after:", "---\n", "```", "<!--", "-->", "a: "]
    for _ in range(3000):
        try:
            assert all(key and prompt for key, prompt, _ in read("".join(rng.choices(pieces, k=20))))
        except InvalidInput as error:
            assert re.match(r"tasks\.md(:\d+)?: ", str(error))
