import pytest

from orchestra.workspace.layouts import LAYOUTS, rectangles
from orchestra.workspace.tabs import Arrangement


@pytest.mark.parametrize(
    ("layout", "ids", "arrangement", "expected"),
    [
        ("auto", "ab", {}, {"a": (0, 0, 0.5, 1), "b": (0.5, 0, 0.5, 1)}),
        ("single", "ab", {"focused": "b"}, {"b": (0, 0, 1, 1)}),
        ("single", "ab", {"focused": "gone", "zoomed": "gone"}, {"a": (0, 0, 1, 1)}),
        ("grid", "abc", {"zoomed": "c"}, {"c": (0, 0, 1, 1)}),
        (
            "rows",
            "ab",
            {"sizes": {"a": 3, "b": 1, "gone": 9}},
            {"a": (0, 0, 1, 0.75), "b": (0, 0.75, 1, 0.25)},
        ),
        ("grid", "abc", {}, {"a": (0, 0, 0.5, 0.5), "b": (0.5, 0, 0.5, 0.5), "c": (0, 0.5, 1, 0.5)}),
        ("main-stack", "abc", {}, {"a": (0, 0, 0.6, 1), "b": (0.6, 0, 0.4, 0.5), "c": (0.6, 0.5, 0.4, 0.5)}),
        ("main-stack", "ab", {"main_fraction": -7}, {"a": (0, 0, 0.05, 1), "b": (0.05, 0, 0.95, 1)}),
    ],
)
def test_rectangles(layout, ids, arrangement, expected):
    found = rectangles(layout, list(ids), Arrangement(**arrangement))
    assert found == {pane: pytest.approx(sides) for pane, sides in expected.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_panes_cover_the_tab_without_overlap(layout):
    points = [((x + 0.37) / 13, (y + 0.37) / 13) for x in range(13) for y in range(13)]
    for count in range(1, 12):
        found = rectangles(layout, list(map(str, range(count))), Arrangement({"0": 2.5, "1": 1})).values()
        assert len(found) == (1 if layout == "single" else count)
        for x, y in points:
            assert sum(r.x <= x < r.x + r.width and r.y <= y < r.y + r.height for r in found) == 1
