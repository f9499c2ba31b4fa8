from pathlib import Path

from orchestra.integrations.mcp import reference


def test_the_tool_reference_is_current():
    written = (Path(__file__).parents[3] / "docs/reference/tools.md").read_text(encoding="utf-8")
    assert written == reference.render(), f"Run: python -m {reference.__name__} > docs/reference/tools.md"
