"""Other tools' task lists: reading them, ticking them, and running them again after an edit."""

import codecs
import difflib
import json
import random
import re
import shutil
from pathlib import Path

import pytest

from orchestra import InvalidInput, files
from orchestra.plan.formats import detect
from orchestra.plan.formats.source import Source

DATA = Path(__file__).parent / "data/lists"
SAMPLES = dict(line.split("\t") for line in (DATA / "INDEX").read_text().splitlines()[1:])
NAMES = {
    "speckit": "001-seed-swap",
    "kiro": "tool-library",
    "openspec": "add-recipe-scaling",
    "ralph-prd": "machine-slots",
}
SPECKIT, KIRO = "specs/001-a/tasks.md", ".kiro/specs/a/tasks.md"
OPENSPEC, BEADS = "openspec/changes/a/tasks.md", ".beads/issues.jsonl"


def read(text, name, format=None):
    return Source.from_text(text if isinstance(text, str) else json.dumps(text), name, format).task_list


def graph(text, name, format=None):
    return {entry.key: " ".join(sorted(entry.after)) for entry in read(text, name, format).open}


def skipped(text, name):
    return {entry.key: entry.skipped for entry in read(text, name).entries if entry.skipped}


@pytest.mark.parametrize("tool", SAMPLES)
def test_each_sample_gives_its_graph(tool, submit, repo):
    shutil.copytree(DATA / tool, repo, dirs_exist_ok=True)
    expected = json.loads((DATA / f"{tool}.expected.json").read_text())
    reply = submit((repo / SAMPLES[tool]).read_bytes(), SAMPLES[tool], dryRun=True, maxChars=100_000)
    assert (reply["format"], reply["name"]) == (tool, NAMES.get(tool, Path(SAMPLES[tool]).stem))
    tasks = {task["key"]: task for task in reply["tasks"]}
    named = {}
    for word in expected["tasks"]:
        (named[word],) = (key for key, task in tasks.items() if word in task["prompt"].lower())

    def ancestors(key):
        return {one for parent in tasks[key]["after"] for one in (parent, *ancestors(parent))}

    assert tasks.keys() == set(named.values())
    assert all(named[first] in ancestors(named[second]) for first, second in expected["before"])
    for first, second in expected["independent"]:
        assert not {named[first], named[second]} & {*ancestors(named[first]), *ancestors(named[second])}
    for word, wanted in expected["context"].items():
        told = tasks[named[word]]["prompt"] + tasks[named[word]]["context"]
        assert [one for one in wanted if one not in told] == []
    assert not [word for word in expected["skipped"] if word in json.dumps(reply["tasks"]).lower()]
    assert reply["mostAtOnce"] == {"todo": 3}.get(tool, 2 if expected["independent"] else 1)
    lenient = {word for word, key in named.items() if tasks[key].get("expectChange") is False}
    assert lenient == {"kiro": {"checkpoint", "inventory"}, "openspec": {"suite"}}.get(tool, set())


@pytest.mark.parametrize("tool", ["speckit", "kiro", "openspec", "taskmaster", "ralph-prd", "beads"])
def test_the_content_alone_tells_the_format(tool):
    assert read((DATA / tool / SAMPLES[tool]).read_text(), "plan").format.startswith(tool)


def test_an_unclear_format_runs_nothing_until_it_is_chosen():
    text = "- [-] 1. One\n- [ ] 2. Two\n"
    with pytest.raises(InvalidInput, match=r"markdown runs 1 side by side; kiro runs 2 in order.*--format"):
        read(text, "tasks.md")
    assert graph(text, "tasks.md", "Kiro") == graph(f"---\nformat: kiro\n---\n{text}", "t.md")
    assert len(graph(text, KIRO, "markdown")) == 1
    assert read("- [ ] 1. The readings agree", "tasks.md").format == "markdown"
    assert read("- [ ] a: One\n- [ ] b: Two", SPECKIT).format == "markdown"
    with pytest.raises(InvalidInput, match="Did you mean 'kiro'"):
        read(text, "tasks.md", "kyro")


def test_speckit_orders_what_its_marks_would_run_together():
    text = """## Phase 3.1: Setup
- [ ] **T001** [P] Add a in `src/a.py`, as plan.md says
- [ ] T002: [P] Add b in src/b.py, as plan.md says
- [ ] [P] T003 Add more to src/a.py
- [ ] T004 [P] Add c (depends on T006)
- [x] T005 Add d
- [ ] T006 [P] Add e
### Tests
- [ ] T006a [P] Test it (depends on T001-T002, T099)
  - [ ] A step
## Validation Checklist
- [ ] Each task names a file
"""
    assert graph(text, SPECKIT) == {
        "T001": "",
        "T002": "",
        "T003": "T001",
        "T006": "T001 T002 T003",
        "T004": "T001 T002 T003 T006",
        "T006a": "T001 T002 T004 T006",
    }
    assert read(text, SPECKIT).warnings[1:] == ["T006a waits for T099, which is not in the list."]
    assert sorted(skipped(text, SPECKIT).values()) == ["done", "has no id, and is not among the tasks"]


@pytest.mark.parametrize(
    ("note", "file", "after"),
    [
        ("Can start after Foundational (Phase 2) - No dependencies on other stories", "b", "T001"),
        ("Depends on Phase 2; independent of US1", "b", "T001"),
        ("Can start after Foundational (Phase 2)", "a", "T001 T002"),
        ("Can start after Foundational (Phase 2) - Depends on US1 for its layout", "b", "T002"),
        ("Can start after Foundational, and reuses T002", "b", "T002"),
        ("Foundational\n- US1 BLOCKS US2", "b", "T002"),
        ("Mostly styling", "b", "T002"),
    ],
)
def test_stories_run_side_by_side_only_where_the_list_says_so(note, file, after):
    text = f"""# Tasks
## Phase 2: Foundational\n- [ ] T001 Base
## Phase 3: User Story 1\n- [ ] T002 [US1] Add one in src/a.py
## Phase 4: User Story 2\n- [ ] T003 [US2] Add two in src/{file}.py
## Phase 5: Polish\n- [ ] T004 Tidy
## Dependencies\n### Stories\n- **User Story 2 (P2)**: {note}"""
    found = graph(text, SPECKIT)
    assert (found["T003"], found["T004"]) == (after, "T003" if after == "T002" else "T002 T003")


KIRO_LIST = """- [x] 1. Storage
  - [x] 1.1 Add a table
  - [~] 1.2 Add an index
- [ ] 2. Screen
- [ ] 2.1 Add a form
- [ ]* 2.2 Test the form
- [ ] 3. Checkpoint
- [ ] 4. Docs
  - [x] 4.1 Write them
- [ ] 5. Release
"""


def test_kiro_nests_by_number_and_follows_its_waves():
    assert graph(KIRO_LIST, KIRO) == {"1.2": "", "2.1": "1.2", "2.2": "2.1", "3": "2.2", "5": "3"}
    assert "Screen" in read(KIRO_LIST, KIRO).open[1].context
    waves = {"waves": [{"id": 0, "tasks": ["1.2", "2.1"]}, {"id": 1, "tasks": ["2.2"]}, {"tasks": [5]}]}
    text = f"{KIRO_LIST}\n## Task Dependency Graph\n\n```json\n{json.dumps(waves)}\n```\n"
    assert graph(text, KIRO) == {"1.2": "", "2.1": "", "2.2": "1.2 2.1", "3": "2.2", "5": "3"}
    broken = text.replace("]}]}", "")
    assert (graph(broken, KIRO), len(read(broken, KIRO).warnings)) == (graph(KIRO_LIST, KIRO), 1)


@pytest.mark.parametrize("name", [OPENSPEC, KIRO, SPECKIT, "fix_plan.md", "TODO.md", "tasks.md"])
def test_open_work_under_a_ticked_parent_runs(name):
    found = read("- [x] T001 Parent (after: )\n  - [x] Old\n    - [/] Left over\n- A note", name)
    assert [(entry.text, "Parent" in entry.context) for entry in found.open] == [("Left over", True)]


def test_a_spec_that_git_ignores_gets_a_warning(submit, repo):
    shutil.copytree(DATA / "kiro", repo, dirs_exist_ok=True)
    (repo / ".git/info/exclude").write_text(".kiro")
    (warning,) = submit(KIRO_LIST, SAMPLES["kiro"], dryRun=True)["warnings"]
    assert warning.startswith("Git ignores .kiro/specs/tool-library/design.md")
    assert "and --land" in submit(KIRO_LIST, SAMPLES["kiro"], tick=True)["error"]


def test_legends_and_criteria_are_no_tasks():
    text = "## Status Legend\n- [ ] Not started\n## Tasks\n- [ ]\\* 1. One\n## Success\n- [ ] It is fast"
    assert (graph(text, KIRO), len(read(text, KIRO).warnings)) == ({"1": ""}, 1)


def test_spellings_and_repeats_in_json_lists():
    text = issues(("a", {}), ("b", {"a": " Blocks."}), ("c", {"a": "needs", "x": "blocks"}))
    assert (graph(text, BEADS), len(read(text, BEADS).warnings)) == ({"a": "", "b": "a", "c": ""}, 2)
    tasks = [item(1.0, subtasks=[item(1), item(1)]), item(2, 1)]
    assert graph({"tasks": tasks}, "t.json") == {"1.1": "", "1.1~2": "", "2": "1.1 1.1~2"}


def test_an_archived_change_is_not_run():
    with pytest.raises(InvalidInput, match="archived"):
        read("- [ ] 1.1 One", "openspec/changes/archive/a/tasks.md")


def item(id, *dependencies, **more):
    return {"id": id, "title": f"Do {id}", "status": "pending", "dependencies": dependencies, **more}


def test_task_master_has_subtasks_statuses_and_tags(tmp_path):
    tasks = [
        item(1, status="done", subtasks=[item(1, status="done"), item(2, 1)]),
        item("2", 1, subtasks=[item(1), item(2, 1, details=None), item(3, "1.2", status="cancelled")]),
        *(item(3, "2"), item(4, status="deferred"), item(5, 4), item(6, 5), item(7, status="review")),
        *(item(8, status="blocked"), item(9, 3, status="blocked")),
    ]
    expected = {"1.2": "", "2.1": "1.2", "2.2": "1.2 2.1", "3": "2.1 2.2", "9": "3"}
    assert graph({"tasks": tasks}, "tasks.json") == expected
    assert skipped({"tasks": tasks}, "tasks.json") == {
        "1.1": "done",
        "2.3": "cancelled",
        "4": "deferred",
        "7": "in review",
        "8": "blocked",
        "5": "waits for 4, which is skipped",
        "6": "waits for 5, which is skipped",
    }
    (path := tmp_path / ".taskmaster/tasks/tasks.json").parent.mkdir(parents=True)
    path.write_text(json.dumps({"master": {"tasks": tasks}, "next": {"tasks": [item(1)]}}))
    assert Source.from_file(path, format="taskmaster:next").feature == "next"
    (tmp_path / ".taskmaster/state.json").write_text('{"currentTag": "next"}')
    assert Source.from_file(path).task_list.format == "taskmaster:next"


def issues(*rows):
    def issue(id, links, **more):
        links = [{"depends_on_id": to, "type": kind} for to, kind in links.items()]
        return json.dumps({"id": id, "title": id, "status": "open", "dependencies": links, **more})

    return "\n".join(issue(id, links, **(more[0] if more else {})) for id, links, *more in rows)


def test_beads_has_epics_and_kinds_of_dependency():
    text = issues(
        ("a", {"gone": "blocks", "z": "related"}),
        ("epic", {"a": "blocks", "c": "blocks"}, {"issue_type": "epic"}),
        *(("b", {"epic": "parent-child"}), ("c", {"epic": "parent-child"}), ("z", {"epic": "blocks"})),
        *(("gone", {}, {"status": "tombstone"}), ("ice", {}, {"defer_until": "2999-01-01T00:00:00Z"})),
        *(("cold", {"ice": "blocks"}), ("plan-b", {"a": "conditional-blocks"})),
    )
    assert graph(text, BEADS) == {"a": "", "b": "a", "c": "a", "z": "b c"}
    assert skipped(text, BEADS).keys() == {"epic", "ice", "cold", "plan-b"}


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (issues(("a", {"b": "blocks"}), ("b", {"a": "blocks"})), BEADS, ":[12]: dependency cycle"),
        (issues(("a", {})) + "\n<<<<<<< HEAD", BEADS, ":2: invalid JSON"),
        ({"tasks": [item(1, 7)]}, "t.json", ":1: task 1 depends on 7"),
        ({"tasks": [item(1), item("1")]}, "t.json", "has the id 1 too"),
        ({"a": {"tasks": [item(1)]}, "b": {"tasks": []}}, "t.json", "--format taskmaster:a"),
        ({"userStories": [{"id": "a"}]}, "prd.json", "has no 'title'"),
        ({"userStories": [{"id": "a", "title": "A", "priority": "high"}]}, "prd.json", "must be a number"),
        ({"userStories": {"a": 1}}, "prd.json", "must be an array"),
        ("".join(f"{'  ' * depth}- [ ] a\n" for depth in range(60)), "t.md", "nested over"),
        ("- [ ] One\n\u200b- [ ] Two", "t.md", ":2: an invisible character"),
        ("## Phase 1\n### T001: One\n- [ ] It works", SPECKIT, "its tasks are headings"),
    ],
)
def test_mistakes_name_their_cause(text, name, words):
    with pytest.raises(InvalidInput, match=words):
        read(text, name)


def test_a_todo_file_has_topics_and_a_table_of_contents():
    found = read("- [Now](#now)\n## Now\n- docs: One\n- docs: Two\n## Done ✓\n- Three", "TODO.md")
    assert [entry.text for entry in found.open] == ["docs: One", "docs: Two"]


SAVED = {
    "as it is": str.encode,
    "BOM and CRLF": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("tool", SAMPLES)
def test_a_tick_changes_its_mark_and_nothing_else(tool, save):
    name = SAMPLES[tool]
    text = files.decode(data := save((DATA / tool / name).read_text()), name)
    found = detect.read(text, name, None)
    assert files.encode_like(data, found.ticked(text, [])) == data
    ticked = found.ticked(text, found.open[1:2])
    left = [(entry.key, entry.text) for entry in detect.read(ticked, name, None).open]
    assert left == [(entry.key, entry.text) for entry in found.open if entry is not found.open[1]]
    stamps = r',"closed_at":"[^"]*"|(?<="updated_at":")[^"]*'
    before, after = (re.findall(r"(?s)\w+|.", re.sub(stamps, "", one)) for one in (text, ticked))
    changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    written = {"".join(after[start:end]) for kind, _, _, start, end in changes if kind != "equal"}
    assert written == {
        {"speckit": "X", "taskmaster": "done", "ralph-prd": "true", "beads": "closed"}.get(tool, "x")
    }


def test_a_parent_is_ticked_with_its_last_task_and_a_plain_item_is_struck_out():
    found = read(KIRO_LIST, KIRO)
    assert "[ ] 2. Screen" in found.ticked(KIRO_LIST, found.open[1:2])
    assert "[x] 2. Screen\n- [x] 2.1 Add a form\n- [x]* 2.2" in found.ticked(KIRO_LIST, found.open[1:3])
    found = read(text := "- a: In ~2 days\n  Soon\n- b: Two (after: a)", "t.md")
    assert (ticked := found.ticked(text, found.open[:1])).startswith("- ~~a: In ~2 days~~\n")
    assert graph(ticked, "t.md") == {"b": ""}


def test_a_damaged_list_is_read_or_refused_by_name():
    rng = random.Random(0)
    pieces = ["", "\n", "null", "[]", "{}", '"', "1", "  ", "- [ ] ", "T001", "## ", "2.1 ", "\0"]
    for tool, name in SAMPLES.items():
        words = re.findall(r'"[^"\n]*"|\w+|\W', (DATA / tool / name).read_text())
        for _ in range(60):
            damaged = [rng.choice(pieces) if rng.random() < 2 / len(words) else word for word in words]
            try:
                assert Source.from_text("".join(damaged), name).table
            except InvalidInput as error:
                assert str(error).startswith(name)


@pytest.fixture
def again(engine, submit, orchestra, repo):
    """Submits a spec-kit list of these lines, numbered from the top. Gives how many tasks are new."""
    (repo / SPECKIT).parent.mkdir(parents=True)

    def again(*lines, purpose="", **more):
        rows = (f"- [{'x' if x[0] == '+' else ' '}] T{n:03} {x.lstrip('+')}" for n, x in enumerate(lines, 1))
        again.reply = submit("\n".join([f"## Phase 1\n{purpose}\n", *rows]), SPECKIT, **more)
        return again.reply.get("added", again.reply)

    def work(most=99):
        """Claims and completes tasks, and gives their prompts."""
        done, queue = [], orchestra.queue(again.reply["queue"])
        while len(done) < most and (claims := queue.claim("w")):
            done.append(claims[0].task.spec.prompt)
            claims[0].ack()
        return done

    again.work = work
    return again


def test_an_edited_list_runs_only_what_is_new(again, orchestra):
    assert again("A", "B", "Check", "C", "D", "E", "Check") == 7
    assert again.work(3) == ["A", "B", "Check"]
    done = orchestra.task("T002").id
    assert again("+A", "New", "B", "Check", "+C", "D reworded", "E", "Check", purpose="Why") == 2
    assert (orchestra.task("T003").id, again.reply["warnings"]) == (done, [])
    assert "Why" in orchestra.task("T007").spec.context
    assert again("+A", "New", "B", "Check", "+C", "D reworded", "E", "Check") == 0
    assert again.work() == ["New", "D reworded", "E", "Check"]
    assert again("Another list", "B") == 1
    assert again.work() == ["Another list"]


def test_rewording_work_that_has_begun_needs_a_rerun(again, orchestra):
    again("A", "B")
    orchestra.queue(again.reply["queue"]).claim("w", lease=600)
    assert "--rerun T001" in again("A reworded", "B")["error"]
    assert again("A reworded", "B", rerun=["T001"]) == 2


def test_a_task_that_was_cancelled_stays_so_when_it_moves(again, orchestra):
    again("A", "B")
    orchestra.cancel("T002")
    assert again("New", "A", "B") == 1
    assert (again.work(), orchestra.task("T003").state) == (["New", "A"], "cancelled")


def test_our_own_list_goes_on_when_its_notes_and_steps_change(submit, orchestra):
    assert submit("- [ ] a: One\n  - [ ] Step\n- [ ] Two\n  - [ ] Step", "t.md")["added"] == 2
    reply = submit("# Title\nWhy\n\n- [ ] a: One\n  - [x] Step\n- [ ] Two\n  - [x] Step\n- Three", "t.md")
    assert (reply["added"], orchestra.task("a").spec.context[:13]) == (0, "## Title\n\nWhy")
    assert "line 8, put [ ] before it" in reply["warnings"][0]
