import base64
import io

import pytest
from PIL import Image

from orchestra import config
from orchestra.workers.panes.display import fonts
from orchestra.workers.panes.display.screenshot import BACKGROUND, MARGIN


def shoot(agent, output):
    pane = agent.open(f"printf '{output}\\nend'; exec cat")
    agent.sees(pane, "end")
    reply = agent("screenshot_pane", paneId=pane)
    image = Image.open(io.BytesIO(base64.b64decode(reply["image"]["data"])))
    assert (image.format, image.size) == ("PNG", (reply["width"], reply["height"]))
    width, height = (image.width - 2 * MARGIN) // reply["cols"], (image.height - 2 * MARGIN) // reply["rows"]

    def colours(column, row=0):
        left, top = MARGIN + column * width, MARGIN + row * height
        return {colour for _, colour in image.crop((left, top, left + width, top + height)).getcolors()}

    return reply, colours


def test_each_cell_has_its_colours(agent):
    _, colours = shoot(agent, r"\033[48;2;1;2;3m \033[48;5;196m世\033[0m \033[8mx\033[0;38;2;0;255;0mM")
    assert colours(0) == {(1, 2, 3)}
    for half in (1, 2):
        assert (255, 0, 0) in colours(half) and len(colours(half)) > 1
    assert colours(3) == colours(4) == {BACKGROUND}
    assert max(green - red for red, green, _ in colours(5)) > 150
    assert BACKGROUND not in colours(3, row=1), "the caret"


def test_wide_characters_come_from_another_font(agent):
    if not fonts.installed().keys() & {"NotoSansCJK-Regular.ttc", "18x18ja.pcf.gz", "Hiragino Sans GB.ttc"}:
        pytest.skip("no CJK font is installed")
    assert "warning" not in shoot(agent, "世界")[0]


def test_a_machine_without_fonts_still_draws(agent, monkeypatch, home):
    monkeypatch.setattr(fonts, "installed", dict)
    reply, colours = shoot(agent, "A世")
    assert len(colours(0)) > 1 and "世" in reply["warning"]
    config.set_value(home, "terminals.fonts", ["nosuch.ttf"])
    assert "terminals.fonts" in agent.attempt("screenshot_pane", paneId=reply["paneId"])["error"]
