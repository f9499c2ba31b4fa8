"""Interactive agents' conversations: reading them, and queueing prompts for them."""

from functools import partial

from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, RequestId, tool
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.agents.agent import CONVERSATION_ID, Message
from orchestra.workers.agents.conversations import Conversation, read_transcript
from orchestra.workers.panes.control.keyboard import Refused
from orchestra.workspace import prompts
from orchestra.workspace.gates import InputGate, InputRequest, refusals
from orchestra.workspace.panes import Pane, open_panes

_LONGEST_MESSAGE = 2000
_OTHER_FIELDS = 300


def conversation_of(call: Call, pane: Pane) -> Conversation:
    found = call.launcher.agents.conversation(pane.id)
    if found is None:
        raise NotFound(
            f"No conversation is known for the pane {pane.id}: no Claude Code, Codex or Gemini CLI ran in it."
        )
    return found


def transcript_view(call: Call, pane: Pane, count: int, since: int | None, max_chars: int) -> Reply:
    conversation = conversation_of(call, pane)
    read = read_transcript(conversation.kind, conversation.transcript, since or 0)
    longest = max(_LONGEST_MESSAGE, max_chars // count)
    newest_first = (_message_view(message, longest) for message in reversed(read.messages[-count:]))
    room = max_chars - len(f"{conversation.transcript}{conversation.cwd}")
    shown = views.fitting(newest_first, room)[::-1] or [
        views.fit_text(partial(_message_view, newest), room - _OTHER_FIELDS) for newest in read.messages[-1:]
    ]
    return {
        "mode": "transcript",
        "agentType": conversation.kind,
        "sessionId": conversation.id,
        "cwd": str(conversation.cwd),
        "transcriptPath": str(conversation.transcript),
        "messages": shown,
        "totalMessages": len(read.messages),
        "cursor": read.cursor,
        **(
            {"more": "Pass larger `messages` and maxChars for earlier ones."}
            if read.messages[len(shown) :]
            else {}
        ),
    }


def _message_view(message: Message, longest: int) -> Reply:
    text = "\n".join(
        filter(None, [message.text[:longest], *(f"[tool: {one.name}]" for one in message.tool_calls)])
    )
    calls = [{"name": one.name, "detail": one.detail[:200]} for one in message.tool_calls]
    return {"role": message.role, "text": text, **({"toolCalls": calls} if calls else {})}


def prompter(call: Call, pane: Pane | None, text: str, confirm: bool) -> InputRequest:
    """Permission to type is checked when a prompt is queued, and again when it is typed."""
    call.caller.require(Right.INPUT, "Queueing a prompt")
    prompts.check(text)
    input_request = InputRequest(call.caller, InputGate.of(call.env), confirm)
    for reason in call.database.read(refusals, input_request, pane, call.settings.control.input):
        raise Refused(reason)
    return input_request


def pane_with(call: Call, session_id: str) -> Pane | None:
    """The pane that has a conversation, which must be in scope."""
    if not CONVERSATION_ID.fullmatch(session_id):
        raise InvalidInput(f"{session_id!r} is not a sessionId. read_pane with mode 'transcript' gives one.")
    pane = call.launcher.agents.holder(call.database.read(open_panes, call.services.site), session_id)
    if pane is None:
        call.caller.require_unscoped("A prompt for a conversation that is in no pane")
    return pane and call.database.read(call.pane, pane.id)


@tool("panes", Right.INPUT, destructive=True)
def queue_prompt(
    call: Call, session_id: str, text: str, confirm: bool = True, request_id: RequestId = None
) -> Reply:
    """Queue a prompt that Orchestra types into an agent's conversation once it is idle, even after a
    restart."""
    try:
        input_request = prompter(call, pane_with(call, session_id), text, confirm)
    except Refused as refusal:
        return views.refused(refusal)

    def add(tx: Transaction) -> Reply:
        prompts.add(tx, call.services.site, session_id, input_request, text)
        return {"sessionId": session_id, "queued": True}

    return call.once(request_id, add)
