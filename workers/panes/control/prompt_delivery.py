"""Typing queued prompts into agents, when they are ready for them."""

import contextlib

from orchestra.errors import Forbidden
from orchestra.org.authority import outside_scope
from orchestra.store.engine import Transaction
from orchestra.workers.agents.conversations import Conversation, read_transcript
from orchestra.workers.panes.client import PaneExited
from orchestra.workers.panes.control.agent_screen import ready_for_typing, still_in_box
from orchestra.workers.panes.control.keyboard import Keyboard, Refused
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workspace import panes, prompts
from orchestra.workspace.chart import Chart
from orchestra.workspace.gates import InputRequest
from orchestra.workspace.panes import Pane
from orchestra.workspace.prompts import Prompt

MAX_TRIES = 3
# How long an agent may take to record a prompt, before it is taken for lost.
CONFIRM_WITHIN_MS = 20_000
# An agent that has just drawn its box may not be listening yet.
QUIET_MS = 500


def deliver_all(launcher: Launcher) -> None:
    open_panes = launcher.database.read(panes.open_panes, launcher.site)
    launcher.agents.note_all([pane.id for pane in open_panes])
    for prompt in launcher.database.read(prompts.next_of_each, launcher.site):
        pane = launcher.agents.holder(open_panes, prompt.conversation)
        if prompt.tries and _is_command(prompt) and not (pane and _waits_in(launcher, pane, prompt)):
            launcher.database.write(_close_command, prompt)
        elif pane:
            try:
                # A lock or a dialog is temporary, so the prompt waits for the next round.
                with contextlib.suppress(Refused, PaneExited):
                    _deliver(launcher, pane, prompt)
            except Forbidden as error:
                launcher.database.write(prompts.return_to_sender, prompt, str(error))


def _deliver(launcher: Launcher, pane: Pane, prompt: Prompt) -> None:
    database, process = launcher.database, launcher.host.processes([pane.id])[pane.id]
    conversation = launcher.agents.live(process)
    if conversation is None or conversation.id != prompt.conversation:
        return
    if prompt.tries and _has_arrived(prompt, conversation):
        database.write(prompts.remove, prompt)
        return
    keyboard = Keyboard(launcher, database.read(_input_request, launcher.site, prompt, pane), pane)
    screen = launcher.host.read_screen(pane.id)
    is_unsent = bool(prompt.tries) and still_in_box(screen, prompt.text)
    is_overdue = prompt.typed_at is None or (
        not _is_command(prompt) and database.read(Transaction.now) > prompt.typed_at + CONFIRM_WITHIN_MS
    )
    if process.quiet_ms < QUIET_MS or not (is_unsent or (is_overdue and ready_for_typing(screen))):
        return
    if prompt.tries >= MAX_TRIES:
        database.write(prompts.return_to_sender, prompt, f"The agent did not take it in {MAX_TRIES} tries.")
        return
    # Noted first: after a crash here, the transcript says whether it must be typed again.
    database.write(
        prompts.begin_typing, prompt, read_transcript(conversation.kind, conversation.transcript).cursor
    )
    try:
        if is_unsent:
            keyboard.press(["enter"])
        else:
            keyboard.submit(prompt.text)
    except (Refused, PaneExited) as error:
        if not _is_command(prompt):
            raise
        database.write(prompts.return_to_sender, prompt, str(error))
    else:
        database.write(prompts.mark_entered, prompt)


def _close_command(tx: Transaction, prompt: Prompt) -> None:
    """It is not in the box. After a crash it may or may not have run, and it must not run twice."""
    if prompt.entered_at is None:
        reason = "Orchestra was interrupted as it typed. Read the pane, and queue it again if it did not run."
        prompts.return_to_sender(tx, prompt, reason, is_certain=False)
    else:
        prompts.remove(tx, prompt)


def _is_command(prompt: Prompt) -> bool:
    """For the agent or its shell. No transcript records one, so it has arrived once it leaves the box."""
    return prompt.text.lstrip().startswith(("/", "!"))


def _waits_in(launcher: Launcher, pane: Pane, prompt: Prompt) -> bool:
    screen, is_running = launcher.host.look(pane.id)
    return is_running and still_in_box(screen, prompt.text)


def _input_request(tx: Transaction, site: str, prompt: Prompt, pane: Pane) -> InputRequest:
    input_request = prompts.input_request_of(tx, prompt)
    if not Chart(tx, site).reaches(input_request.caller, pane):
        raise outside_scope(f"The pane {pane.id}, which has the conversation now,")
    return input_request


def _has_arrived(prompt: Prompt, conversation: Conversation) -> bool:
    said = read_transcript(conversation.kind, conversation.transcript, prompt.transcript_cursor).messages
    return any(one.role == "user" and _letters(prompt.text) in _letters(one.text) for one in said)


def _letters(text: str) -> str:
    return "".join(character for character in text if character.isprintable() and not character.isspace())
