import subprocess

import pytest

from orchestra.workers.git import additions, merging

from support import git


@pytest.fixture(autouse=True, params=["merge-tree", "before 2.38"])
def is_old(request, monkeypatch):
    version = tuple(map(int, git("/", "--version").split()[2].split(".")[:2]))
    if request.param == "merge-tree" and version < (2, 38):
        pytest.skip("git is too old")
    if request.param != "merge-tree" and version >= (2, 50):
        pytest.skip("this git's merge-recursive is no longer the one that old git has")
    monkeypatch.setattr(merging, "_has_merge_tree", lambda: request.param == "merge-tree")
    return request.param != "merge-tree"


@pytest.fixture
def commit(repo, repository):
    """Makes a commit of main's files and some more. None of them is another's ancestor."""

    def make(files, mode="100644"):
        run = repository.git
        entries = {name: f"{mode} {run.store(text.encode())}" for name, text in files.items()}
        return git(repo, "commit-tree", "-m", "Files", run.tree_with(run.tree_id("main"), entries))

    return make


@pytest.fixture
def read(repo):
    return lambda tree, name: subprocess.check_output(["git", "show", f"{tree}:{name}"], cwd=repo).decode()


@pytest.fixture
def merge(repository, commit, read):
    """The merge of three versions of a file. None if they conflict."""

    def merge(base, ours, theirs, keep_additions=True):
        old, onto, new = (commit({} if text is None else {"f": text}) for text in (base, ours, theirs))
        merged = merging.apply_change(repository.git, old, new, onto, keep_additions)
        assert merged.conflicts in ([], ["f"])
        return None if merged.conflicts else read(merged.tree, "f")

    return merge


def function(name, value=1):
    return f"def {name}():\n    x = {name!r} * {value}\n    return x\n"


A, B, C, D = map(function, "abcd")
# The file with a gap, what each side puts there, and what is there in the end.
ADDITIONS = {
    "import": ("import a\n%s\nx = 1\n", "import b\n", "import c\n", "import b\nimport c\n"),
    "bullet": ("# Changes\n\n%s- old\n", "- b\n", "- c\n", "- b\n- c\n"),
    "dependency": ('d = [\n  "a",\n%s]\n', '  "b",\n', '  "c",\n', '  "b",\n  "c",\n'),
    "same last line": (f"{A}%s", f"\n\n{B}", f"\n\n{C}", f"\n\n{B}\n\n{C}"),
    "same import": (
        "import a\n%s",
        "import b\nimport c\n",
        "import b\nimport d\n",
        "import b\nimport c\nimport d\n",
    ),
    "same function": (f"{A}%s", f"\n\n{B}\n\n{C}", f"\n\n{B}\n\n{D}", f"\n\n{B}\n\n{C}\n\n{D}"),
    "same function, at the top": (f"%s{A}", f"{B}\n\n{C}\n\n", f"{B}\n\n{D}\n\n", f"{B}\n\n{C}\n\n{D}\n\n"),
    "same statement": ("go()\n%s", "b()\nn += 1\n", "c()\nn += 1\n", "b()\nn += 1\nc()\nn += 1\n"),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("case", ADDITIONS)
def test_what_both_added_is_kept(merge, case, line_end):
    file, *parts = ADDITIONS[case]
    base, ours, theirs, both = ((file % part).replace("\n", line_end) for part in ("", *parts))
    assert merge(base, ours, theirs) == both


@pytest.mark.parametrize(
    "versions",
    [
        ('d = ["a"]\n', 'd = ["a", "b"]\n', 'd = ["a", "c"]\n'),
        ("X = 1\n", "X = 2\n", "X = 3\n"),
        ("A = 1\n", "A = 1\nX = 2\n", "A = 1\nX = 3\n"),
        ("a==1\n", "a==1\nb==1\n", "a==1\nb==2\n"),
        (A, f"{A}\n\n{B}", f"{A}\n\n{function('b', 2)}"),
        (None, "import a\n", "import b\n"),
        ("a\n", None, "a\nb\n"),
        ("\0\n", "\0\na\n", "\0\nb\n"),
        ("a\n1\n2\n3\n4\nz\n", "a\nb\n1\n2\n3\n4\nx\n", "a\nc\n1\n2\n3\n4\ny\n"),
    ],
)
def test_anything_else_conflicts(merge, versions):
    assert merge(*versions) is None


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("- a\n", "", "- a\n- b\n", "- b\n"),
        ("- a\n", "- mine\n", "- b\n- a\n", "- b\n- mine\n"),
        (f"\n\n{A}", "", f"\n\n{A}\n\n{B}", f"\n\n{B}"),
        (f"\n\n{A}", "", f"\n\n{A}    if x:\n        go()\n", None),
        ("## Unreleased\n", "## 1.0\n", "## Unreleased\n- b\n", None),
        ("open()\n", "", "open()\nclose()\n", None),
    ],
)
def test_an_addition_can_do_without_the_one_beside_it(merge, base, ours, theirs, merged):
    assert merge(*(f"top\n{text}" for text in (base, ours, theirs))) == (merged and f"top\n{merged}")


def test_additions_conflict_unless_asked(merge):
    assert merge("a\n", "a\nb\n", "a\nc\n", keep_additions=False) is None


def test_lines_that_look_like_markers_are_text(merge):
    assert merge("a\n", "a\n=======\n", "a\n>>>>>>> b\n") == "a\n=======\n>>>>>>> b\n"
    assert additions.keep_both("<<<<<<< a\n") == "<<<<<<< a\n"


@pytest.mark.parametrize("chosen_by", ["attribute", "default"])
@pytest.mark.parametrize(("driver", "result"), [("echo driven >%A", "driven\n"), ("false", None)])
def test_the_users_merge_driver_comes_first(repo, merge, is_old, chosen_by, driver, result):
    git(repo, "config", "merge.mine.driver", driver)
    if chosen_by == "default":
        git(repo, "config", "merge.default", "mine")
    else:
        (repo / ".gitattributes").write_text("f merge=mine\n")
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "Driver")
    assert merge("a\n", "a\nb\n", "a\nc\n") == (None if is_old else result)


def test_the_users_union_merge_applies(repo, merge):
    (repo / ".gitattributes").write_text("f merge=union\n")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Union")
    assert merge("1\n", "2\n", "3\n") == "2\n3\n"


def test_a_tasks_own_attributes_choose_no_driver(repository, commit):
    old, new, onto = (commit({"f": f"X = {n}\n", ".gitattributes": "f merge=union\n"}) for n in (1, 2, 3))
    assert merging.apply_change(repository.git, old, new, onto).conflicts == ["f"]


def test_only_the_change_is_applied_and_the_users_checkout_is_left_alone(repo, repository, commit, files):
    (repo / "a.txt").write_text("edited\n")
    index = (repo / ".git/index").read_bytes()
    old, new, onto = commit({"dropped": "1"}), commit({"dropped": "1", "own": "2"}), commit({"other": "3"})
    merged = merging.apply_change(repository.git, old, new, onto)
    assert (files(merged.tree), merged.conflicts) == ({".gitignore", "a.txt", "own", "other"}, [])
    assert (repo / ".git/index").read_bytes() == index and git(repo, "status", "-s") == "M a.txt"
    assert "dropped" in files(merging.apply_change(repository.git, None, new, onto).tree)


def test_an_edit_follows_a_rename_and_a_mode_is_kept(repo, repository, commit, read):
    text = "".join(f"{n}\n" for n in range(20))
    old, new, onto = commit({"f": text}), commit({"f": f"{text}c\n"}, "100755"), commit({"g": f"{text}b\n"})
    merged = merging.apply_change(repository.git, old, new, onto, keep_additions=True)
    assert (merged.conflicts, read(merged.tree, "g")) == ([], f"{text}b\nc\n")
    assert git(repo, "ls-tree", merged.tree, "g").startswith("100755")


def test_a_conflict_is_marked_in_the_tree(repository, commit, read):
    merged = merging.apply_change(repository.git, *(commit({"d/é f": f"{n}\n"}) for n in (1, 2, 3)))
    assert merged.conflicts == ["d/é f"] and read(merged.tree, "d/é f").startswith("<<<<<<< ")
