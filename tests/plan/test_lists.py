"""Other tools' task lists: reading them, ticking them, and running them again after an edit."""

import codecs
import difflib
import json
import random
import re
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from sqlalchemy import delete

from orchestra import InvalidInput, files
from orchestra.plan.formats import detect
from orchestra.plan.formats.source import Source
from orchestra.store.schema.branches import list_files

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
        ("After Foundational\n  - Depends on US1", "b", "T002"),
        ("After Foundational", "b.py, with the form of Story 1 and src/c", "T001 T002"),
        ("After Foundational - May integrate with US1 but should be independently testable", "b", "T001"),
        ("After Foundational", "b.py and src/a", "T001 T002"),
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


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("[ ] ~~T002~~ No longer applies", "done"),
        ("[ ] ~~T002 [P] Add b~~ (too slow)", "done"),
        ("[ ] T002 [P] ~~Add b~~ **SUPERSEDED** by T003", "done"),
        ("[ ] ~~Add b, in\n  two lines~~", "done"),
        ("[DONE] T002 Add b", "done"),
        ("[SKIP] T002 Add b", "is put aside"),
        ("[-] T002 Add b (skipped: not asked for)", "is put aside"),
        ("[ ] T002 [US1] **DEFERRED**: Add b", "is put aside"),
        ("[-] T002 Add b", None),
        ("[in progress] T002 Add b", None),
        ("[ ] T002 ~~Add a~~ Add b", None),
        ("[ ] T002 Deferred loading for cancelled orders (removed by mistake)", None),
    ],
)
def test_a_task_is_left_out_only_if_its_line_says_so(line, reason):
    found = read(f"## Phase 1\n- [ ] T001 Add a\n- {line}\n- [ ] T003 Add c", SPECKIT)
    assert [entry.skipped for entry in found.entries] == [None, reason, None]
    assert found.entries[2].after == ["T001" if reason else "T002"]
    assert len(found.warnings) == (reason == "is put aside")


def test_headings_put_work_aside_but_not_in_our_own_lists():
    text = "## 1. Now\n- [ ] 1.1 One\n## 2. Deferred\n- [ ] 2.1 Two\n## Acceptance\n- [ ] It is fast"
    assert (graph(text, OPENSPEC), len(read(text, OPENSPEC).warnings)) == ({"1.1": ""}, 2)
    assert len(graph(text, "t.md", "markdown")) == 3
    text = "## Now\n- One\n## Notes\n- Two\n## Won't do\n- Three\n## Completed\n### May\n- Four"
    assert [entry.text for entry in read(text, "TODO.md").open] == ["One"]


def test_a_box_that_is_no_task_gets_a_warning():
    text = "### - [ ] A\n- [ ] B\n\n> - [ ] C\n## Legend\n- [ ] Open\n- [x] Done\n- [ ] Draw the legend"
    assert "no task: lines 1, 4, 8" in read(text, "t.md").warnings[0]
    with pytest.raises(InvalidInput, match="line 2, add"):
        read("## Now\n- One\n## Earlier\n- [x] Two", "t.md")


@pytest.mark.parametrize("note", ["T001 blocks T003", "T003 (the service) depends on T001", "T001 → T003"])
def test_the_notes_on_dependencies_part_parallel_tasks(note):
    text = f"- [ ] T001 [P] A\n- [ ] T002 [P] B\n- [ ] T003 [P] C\n## Dependencies\n- {note}"
    assert graph(text, SPECKIT) == {"T001": "", "T002": "", "T003": "T001"}


def test_phases_that_order_nothing_get_a_warning():
    text = "## Phase 1\n- [ ] Task 1.1: One\n## Phase 2\n- [ ] Task 2.1: Two"
    assert "--format ralph-fixplan" in read(text, SPECKIT).warnings[0]
    assert graph(re.sub(r"Task (.)\.1", r"T\1", text), SPECKIT) == {"T1": "", "T2": "T1"}


def test_a_subtask_may_repeat_its_parents_dependency():
    tasks = [item(2), item(3, 2, subtasks=[item(1, 2), item(2, 1), item(3, 2)])]
    assert graph({"tasks": tasks}, "t.json") == {"2": "", "3.1": "2", "3.2": "2 3.1", "3.3": "2 3.2"}


def test_another_name_for_a_fix_plan_a_topic_and_a_comment():
    assert read("- [ ] One\n- [ ] Two", "IMPLEMENTATION_PLAN.md").format == "ralph-fixplan"
    assert read("- bug: hover preview", "TODO.md").open[0].text == "bug: hover preview"
    found = read(issues(("a", {}, {"status": "in_progress", "comments": [{"text": "Use argon2"}]})), BEADS)
    assert "argon2" in found.open[0].context and "has begun a" in found.warnings[0]


def test_ralphs_stories_may_have_dependencies():
    stories = [{"id": "a", "title": "A", "dependencies": ["b"]}, {"id": "b", "title": "B"}]
    assert graph({"userStories": stories}, "prd.json") == {"b": "", "a": "b"}


@pytest.mark.parametrize(
    ("heading", "text", "verifies"),
    [
        ("Billing", "Determine whether the cache counts", True),
        ("Billing", "Sanity-check the dates", True),
        ("Billing", "Final verification", True),
        ("4. Testing & Validation", "The suite passes", True),
        ("Accounts", "Sync the branch (may change nothing)", True),
        ("Accounts", "Run migrations at startup (must change a file)", False),
        ("Accounts", "Confirm dialog before deleting", False),
        ("Accounts", "Ensure no secrets are logged", True),
        ("Accounts", "Ensure uniqueness by rejecting repeats (no limit)", False),
        ("Accounts", "Send verification mails", False),
        ("Phase 3: Email Verification", "Send the mail", False),
        ("Input validation", "Validate the address", False),
    ],
)
def test_which_tasks_only_verify(heading, text, verifies):
    assert read(f"## {heading}\n- [ ] {text}", "t.md").open[0].may_change_nothing == verifies


def test_beads_blocks_as_its_own_ready_list_does():
    closed, soon = {"status": "closed"}, datetime.now(UTC) + timedelta(hours=1)
    text = issues(
        *(("pin", {}, {"status": "pinned"}), ("a", {"pin": "blocks"})),
        *(
            ("fan", {"a": "blocks"}, closed),
            ("part", {"fan": "parent-child"}),
            ("join", {"fan": "waits-for"}),
        ),
        *(("whole", {"fan": "waits-for"}), ("half", {"whole": "parent-child"})),
        ("ice", {}, {"defer_until": soon.astimezone(timezone(timedelta(hours=-8))).isoformat()}),
        ("cold", {"ice": "parent-child"}),
        ("twice", {}, {"updated_at": "2026-01-01T09:00:00.123456789+09:00"}),
        ("twice", {}, {"updated_at": "2026-01-01T01:00:00Z", **closed}),
    )
    assert graph(text, BEADS) == {"a": "", "part": "", "join": "part", "whole": "half part", "half": "part"}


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
        ("### - [ ] One\n- Why\n- How", "t.md", ":1: its checkboxes are no list items"),
        ("## How\n1. Plan\n### 1. [ ] Set up", "fix_plan.md", ":3: its checkboxes are no list items"),
        ("## How\n- Plan\n## Items", "fix_plan.md", "it has no checkboxes"),
        ("- a\n<<<<<<< HEAD\n- b\n=======\n- c\n>>>>>>> x", "t.md", ":2: this is the marker of a merge"),
        ("- A note\n\n| [ ] | T001 | One |", "t.md", ":3: its checkboxes are no list items"),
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
    assert "line 8, add [ ]" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        (SPECKIT, "## Phase 1\n- [ ] T001 [P] One\n- [ ] T002 Two", "markdown"),
        ("t.md", "- [ ] 1. One\n- [ ] 2. Two", "markdown"),
        ("t.md", "- a: One\n  - [ ] Step\n- [ ] Two (after: a)", "bullets"),
    ],
)
def test_a_goal_that_was_stored_without_a_format_goes_on(name, text, format, submit, orchestra, repo):
    (repo / name).parent.mkdir(parents=True, exist_ok=True)
    first = submit(text, name, format="bullets")
    orchestra.database.write(lambda tx: tx.run(delete(list_files)))
    for warnings in (1, 0):
        reply = submit(text, name)
        assert (reply["goalId"], reply["format"], reply["added"]) == (first["goalId"], format, 0)
        assert [task["key"] for task in reply["tasks"]] == [task["key"] for task in first["tasks"]]
        assert len(reply["warnings"]) == warnings
    assert submit(text, name, fresh=True).get("format") != format


def test_the_keys_of_stored_goals_are_still_derived():
    assert graph("- [ ] Add thing 2\n  - [x] step", "t.md") == {"add-thing-2-x-c2697f": ""}


def test_one_tick_does_not_make_notes_of_a_goals_other_tasks(submit):
    submit("- One\n- Two\n- Three", "t.md")
    reply = submit("- [x] One\n- Two\n- Three\n- Four", "t.md")
    assert (reply["format"], reply["added"], len(reply["tasks"])) == ("bullets", 1, 3)
    submit("- [ ] One\n- [ ] Two\n## Notes\n- A\n- B", "u.md")
    assert submit("- [ ] One\n- Two\n## Notes\n- A\n- B", "u.md")["added"] == 0


def test_a_topic_may_become_a_key_but_another_key_is_another_task(submit):
    versions = ["- docs: One", "- docs: One\n- docs: Two", "- ~~docs: One~~\n- docs: Two", "- docs: Two"]
    assert [submit(text, "TODO.md")["added"] for text in versions] == [1, 1, 0, 0]
    versions = ["- Add tests", "- api: Add tests", "- web: Add tests"]
    assert [submit(text, "t.md")["added"] for text in versions] == [1, 0, 1]


def test_tasks_that_were_added_to_a_lists_goal_outlast_its_edits(again, submit, orchestra):
    again("A", "B")
    added = [
        {"key": "docs", "prompt": "Docs", "after": "T001"},
        {"key": "ok", "approval": "?", "after": "T002"},
    ]
    assert submit(json.dumps({"name": "001-a", "task": added}), "../more.json")["goalId"] == "001-a.1"
    assert (again("A", "B", "C"), again.reply["warnings"]) == (1, [])
    assert "'ok' is not in the list" in again("A", "New", "B")["error"]
    assert {orchestra.task(key).state for key in ("docs", "ok")} == {"queued"}
