import os
import shutil
import wave

import pytest

from orchestra import config
from orchestra.integrations.speech.talkers import for_speech
from orchestra.integrations.speech.voice import VOICE
from orchestra.integrations.tools.panes.speech import speak_news
from orchestra.testing import agent

from support import wait_until

ESPEAK = shutil.which("espeak-ng")


@pytest.fixture
def talker(manager, services, tmp_path, typing_on):
    """Opens a pane with the stand-in agent, and gives a function that makes it reply."""
    path = f"{agent.install(tmp_path / 'bin').parent}:{os.environ['PATH']}"

    def talker(label):
        pane = manager.open("claude", env={"PATH": path}, label=label)
        manager.sees(pane, "for shortcuts")

        def reply(text):
            manager("prompt_pane", paneId=pane, text=f"[[agent: say '{text}']]", confirm=True, settleMs=50)
            manager.sees(pane, f"● {text}")
            speak_news(services)

        return reply

    yield talker
    VOICE.stop()


def test_only_new_replies_of_talking_panes_are_spoken(engine, manager, talker, home, tmp_path):
    heard = tmp_path / "heard"
    config.set_value(
        home, "speech.command", ["sh", "-c", 'printf "%s\\n" "$1" >> "$0"', str(heard), "{text}"]
    )
    first, second = talker("first"), talker("second")
    first("old news")
    assert manager("set_talk", paneId="first", enabled=True)["backend"] == "sh"
    second("not talking")
    first("--help $(touch pwned) **now**")
    # Muting also cuts off what is being said.
    wait_until(lambda: heard.exists() and heard.read_text())
    assert manager("set_speech", muted=True) == {"ok": True, "muted": True}
    first("while muted")
    manager("set_speech", muted=False, focusedOnly=True)
    manager("set_talk", paneId="second", enabled=True)
    manager("focus_pane", paneId="second")
    first("out of focus")
    second("in focus")
    wait_until(lambda: heard.exists() and "in focus" in heard.read_text())
    assert heard.read_text().splitlines() == ["help $(touch pwned) now", "second: in focus"]


@pytest.mark.skipif(not ESPEAK, reason="espeak-ng is not installed")
def test_espeak_writes_real_sound(manager, talker, home, tmp_path):
    script = '"$0" --stdin -w part.wav && mv part.wav reply.wav'
    config.set_value(home, "speech.command", ["sh", "-c", script, ESPEAK])
    reply = talker("agent")
    manager("set_talk", paneId="agent", enabled=True)
    reply("All of the tests pass now.")
    wait_until((tmp_path / "reply.wav").exists)
    with wave.open(str(tmp_path / "reply.wav")) as sound:
        assert sound.getnframes() > sound.getframerate()
        assert len(set(sound.readframes(sound.getnframes()))) > 100


def test_stop_cuts_off_what_is_being_said_and_what_waits(manager, tmp_path):
    for name in ("first", "waiting"):
        VOICE.say(["sh", "-c", 'touch "$0"; exec sleep 600', "{text}"], name)
    wait_until((tmp_path / "first").exists)
    assert manager("stop_speech")["stopped"]
    VOICE.say(["touch", "{text}"], "later")
    wait_until((tmp_path / "later").exists)
    assert not (tmp_path / "waiting").exists()


def test_without_a_backend_there_is_a_warning(manager):
    assert "espeak-ng" in manager("set_talk", paneId=manager.open(), enabled=True)["warning"]
    assert manager.attempt("set_speech") == {"ok": False, "error": "Give muted, focusedOnly, or both."}


def test_markdown_becomes_speech():
    markdown = (
        "# Done\n- See [the docs](http://x/y), or https://example.com/a.\n```py\nx = 1\n```\n`run_it` _now_"
    )
    assert for_speech(markdown) == "Done See the docs, or a link. Code block. run_it now"
    assert for_speech("One sentence. " * 500).endswith("sentence.")
    assert len(for_speech("x" * 50_000)) <= 1201
