"""Finds new replies in the panes that have speech on, and turns their Markdown into text to speak."""

import re

from sqlalchemy import delete, select

from orchestra import config
from orchestra.integrations.speech.voice import VOICE, find_command
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import talkers
from orchestra.workers.agents.conversations import read_transcript
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workspace import layouts
from orchestra.workspace.chart import Chart
from orchestra.workspace.panes import Pane

_ALL = select(talkers)
_LONGEST_TEXT = 1200
_REWRITES = (
    (r"(?ms)^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)", " Code block. "),
    (r"!?\[([^\[\]\n]*)\]\([^()\s]*\)", r"\1"),
    (r"https?://\S*[^\s.,;:!?)]", "a link"),
    (r"(?m)^[ \t]*(#+|>+|[-*+]|\d+[.)])[ \t]+", ""),
    (r"[*`|~]+|\b_+|_+\b|-{3,}", ""),
    (r"[\s\x00-\x1f\x7f]+", " "),
)


def set_talking(launcher: Launcher, pane: Pane, enabled: bool) -> None:
    """What was said before now is never spoken."""
    conversation = launcher.agents.conversation(pane.id) if enabled else None
    end = read_transcript(conversation.kind, conversation.transcript).cursor if conversation else 0

    def change(tx: Transaction) -> None:
        tx.run(delete(talkers).where(talkers.c.pane_id == pane.id))
        if enabled:
            tx.insert(
                talkers,
                {"pane_id": pane.id, "conversation": conversation.id if conversation else "", "cursor": end},
            )

    launcher.database.write(change)


def speak_news(launcher: Launcher) -> None:
    def look(tx: Transaction) -> list[tuple[Pane, bool, str, int]]:
        chart, found = Chart(tx, launcher.site), []
        for pane_id, conversation_id, cursor in tx.rows(_ALL):
            if (pane := chart.pane(pane_id)) and pane.closed_at is None:
                found.append((pane, _has_focus(chart, pane), conversation_id, cursor))
        return found

    talking = launcher.database.read(look)
    for pane, is_focused, conversation_id, cursor in talking:
        replies = _take_replies(launcher, pane, conversation_id, cursor)
        settings = config.load(launcher.home).speech
        if replies and not settings.muted and (is_focused or not settings.focused_only):
            command = find_command(settings.command)
            for text in replies if command else ():
                VOICE.say(command or (), f"{for_speech(pane.label)}: {text}" if len(talking) > 1 else text)


def _has_focus(chart: Chart, pane: Pane) -> bool:
    tab = chart.tabs[pane.tab_id]
    members = [one.id for one in chart.open_panes if one.tab_id == tab.id]
    return bool(tab.active) and pane.id == layouts.focused(members, tab.arrangement)


def _take_replies(launcher: Launcher, pane: Pane, conversation_id: str, cursor: int) -> list[str]:
    conversation = launcher.agents.conversation(pane.id)
    if conversation is None:
        return []
    is_same = conversation.id == conversation_id
    read = read_transcript(conversation.kind, conversation.transcript, cursor if is_same else 0)
    if not is_same or read.cursor != cursor:
        moved = (
            talkers.update()
            .where(talkers.c.pane_id == pane.id)
            .values(conversation=conversation.id, cursor=read.cursor)
        )
        launcher.database.write(Transaction.run, moved)
    replies = [text for one in read.messages if one.role == "assistant" and (text := for_speech(one.text))]
    # Another conversation may be an old one that was resumed, so only its newest reply can be news.
    return replies if is_same else replies[-1:]


def for_speech(markdown: str) -> str:
    text = markdown[: 20 * _LONGEST_TEXT]
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if len(text) > _LONGEST_TEXT:
        whole_sentences = text[:_LONGEST_TEXT].rpartition(". ")[0]
        text = f"{whole_sentences or text[:_LONGEST_TEXT]}."
    return text
