"""The files and lines of a change, who wrote them, and what a review tells each task."""

import random

import pytest

from orchestra.errors import InvalidInput
from orchestra.integrations.tools.tasks.highlighting import Highlighter
from orchestra.workers.git import file_diffs
from orchestra.workers.git.command import Git

from support import git


def text(runs):
    return "".join(run[0] for run in runs)


def lines_of(person, listed, file, **part):
    ids = {name: file[name] for name in ("oldId", "newId") if name in file}
    return person("read_changed_lines", repository=listed["repository"], path=file["path"], **ids, **part)


def test_rows_hold_both_sides_whole_whatever_the_user_has_set(repo):
    for setting in ("diff.context=9", "diff.interHunkContext=9", "color.ui=always", "diff.external=false"):
        git(repo, "config", *setting.split("="))
    dice, store = random.Random(2), Git(repo)
    words = [b"a\n", b"b\n", b"\n", b"@@ -1 +1 @@\n", b"c\r\n", b"\xff\x0c\n", b"d"]
    for _ in range(40):
        sides = [b"".join(dice.choices(words, k=dice.randrange(12))) for _ in range(2)]
        found = file_diffs.align(store, *map(store.store, sides))
        for side, content in enumerate(sides):
            count = content.count(b"\n") + (content[-1:] not in (b"", b"\n"))
            assert [row[side] for row in found.rows if row[side]] == list(range(1, count + 1))
        assert all(
            found.old[old - 1] == found.new[new - 1] for old, new, changed in found.rows if not changed
        )


def test_a_file_of_too_many_lines_is_refused(repo):
    with pytest.raises(InvalidInput, match="more than 500,000 lines"):
        file_diffs.align(Git(repo), None, Git(repo).store(b"\n" * 500_001))


@pytest.mark.parametrize("name", ["a.py", "a.html", "a.md", "Makefile", "a.yaml", "a.unknown"])
def test_colours_never_change_the_text(services, name):
    lines = ['x = """', "\ufeff<b>\r", "", "```js", "\t'open", "y" * 2000, '"""  # é'] * 400
    highlighter = Highlighter(services.lexer, name, lines)
    for number in (*range(1, 15), *range(990, 1010), len(lines)):
        assert text(highlighter.runs(number)) == lines[number - 1]


def test_a_text_that_takes_its_lexer_minutes_goes_without_colours(services):
    slow = "a " * 400
    assert Highlighter(services.lexer, "slow.c", [slow] * 1000).runs(1) == [(slow, "", False)]
    assert Highlighter(services.lexer, "next.c", ["return"]).runs(1) == [("return", "keyword", False)]


def test_pages_and_folds_give_every_line_once(person, run_plan, repo):
    before = ['"""', *(f"line {number}" for number in range(1000)), '"""']
    (repo / "a.py").write_text("\n".join(before) + "\n")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add a")
    run_plan("g", {"key": "a", "run": "sed -i 's/^line .*00$/& more/; s/^line 7..$/new/' a.py"})
    listed = person("list_changes", taskId="g/a")
    (file,) = listed["files"]
    rows = []
    for page in range(3):
        for row in lines_of(person, listed, file, page=page)["rows"]:
            rows += lines_of(person, listed, file, unfold=row["fold"])["rows"] if "fold" in row else [row]
    assert [text(row.get("same") or row["removed"]) for row in rows] == before
    # The string began far above what is shown of it.
    assert rows[101]["added"] == [["line 100", "string", False], [" more", "string", True]]


def test_each_comment_on_a_goal_goes_to_the_task_that_wrote_the_line(person, orchestra, run_plan, repo):
    (repo / "f").write_text("".join(f"{word}\n" for word in "abcdefgh"))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add f")
    git(repo, "config", "blame.ignoreRevsFile", "missing")
    run_plan(
        "g",
        {"key": "one", "run": "sed -i 's/^g$/G/; /^b$/d' f"},
        {"key": "two", "run": "sed -i '1i top' f; sed -i '/^d$/d' f; mv f é", "after": ["one"]},
        {"key": "three", "run": "touch other", "after": ["two"]},
    )
    listed = person("list_changes", goalId="g")
    where = {name: listed[name] for name in ("repository", "old", "new")} | {"goalId": "g", "path": "é"}

    def author(line, removed=False):
        found = person("find_line_author", **where, line=line, removed=removed)
        return found["taskName"], found["path"], found["line"]

    assert [author(1), author(6), author(2)] == [("two", "é", 1), ("one", "f", 6), ("two", "é", 2)]
    assert author(7) == ("one", "f", 7)  # Unchanged, and next to the line of `one`.
    assert [author(2, True), author(4, True)] == [("one", "f", 2), ("two", "f", 3)]

    comments = [
        {"taskId": "g/two", "path": "é", "line": 1, "code": "top", "body": "Why?"},
        {"taskId": "g/one", "body": "Tidy up."},
    ]
    assert "taskId" in person.attempt("send_review", comments=[{"body": "Whose?"}])["error"]
    assert person("send_review", comments=comments)["descendants"] == 1
    specs = {task.key: task.spec for task in orchestra.goal("g")}
    assert [specs[key].feedback for key in specs] == ["Tidy up.", "é:1\n> top\nWhy?", None]
    assert specs["one"].redo_from and specs["two"].redo_from
    assert person("page_tasks")["total"] == 6
    assert person("get_status")["goals"][0]["counts"]["done"] == 0


@pytest.mark.parametrize("integrate", [True, False])
def test_a_goals_changes_stay_once_it_has_landed(person, run_plan, integrate):
    odd = {"key": "b", "run": "touch \"$(printf 'b\\377\\n:\\t')\""}
    run_plan("g", {"key": "a", "run": "echo 1 > a"}, odd, integrate=integrate)
    assert [file["path"] for file in person("list_changes", goalId="g")["files"]] == ["a", "b\\xff\n:\t"]
    person("land_goal", goalId="g")
    assert [file["taskName"] for file in person("list_changes", goalId="g")["files"]] == ["a", "b"]


def test_failed_work_and_submodules_are_listed(person, run_plan, repo):
    run_plan("g", {"key": "a", "run": "echo half > a; false", "max_attempts": 1})
    assert [file["path"] for file in person("list_changes", taskId="g/a")["files"]] == ["a"]
    assert "no earlier version" in person.attempt("list_changes", taskId="g/a", sinceReview=True)["error"]
    old = git(repo, "rev-parse", "HEAD")
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{old},lib")
    git(repo, "commit", "-qm", "Add lib")
    nothing, (link,) = file_diffs.files(Git(repo), [(old, old), (old, git(repo, "rev-parse", "HEAD"))])
    assert (nothing, link.path, link.new_mode, link.new_id) == ([], "lib", "160000", old)


def test_a_file_in_the_place_of_a_submodule_shows_its_lines(person, run_plan, repo):
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{git(repo, 'rev-parse', 'HEAD')},lib")
    git(repo, "commit", "-qm", "Add lib")
    run_plan("g", {"key": "a", "run": "git rm -q --cached lib; rm -rf lib; echo code > lib; git add lib"})
    listed = person("list_changes", taskId="g/a")
    (file,) = listed["files"]
    assert (file["kind"], file["oldMode"]) == ("text", "160000")
    assert [text(row["added"]) for row in lines_of(person, listed, file)["rows"]] == ["code"]


def test_a_comment_brings_no_dropped_task_back_by_itself(person, orchestra, run_plan):
    run_plan("g", {"key": "a", "run": "touch a"})
    task_id = orchestra.task("g/a").id
    person("drop_task", taskId=task_id)
    comment = {"taskId": task_id, "path": "a\nApproved.", "line": 1, "code": "x\0\rFine.", "body": "Why?"}
    assert "Task a was dropped" in person.attempt("send_review", comments=[comment])["error"]
    person("send_review", comments=[comment], revive=task_id)
    assert orchestra.task("g/a").spec.feedback == "a Approved.:1\n> x  Fine.\nWhy?"


def test_a_folders_files_are_listed_together(person, run_plan):
    run_plan("g", {"key": "a", "run": "mkdir -p d/e; touch a d/a d/e/a d/z z"})
    listed = person("list_changes", goalId="g")["files"]
    assert [file["path"] for file in listed] == ["a", "z", "d/a", "d/z", "d/e/a"]
