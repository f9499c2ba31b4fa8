"""Prompts that wait for an agent's conversation. Each stays until it is known to have arrived."""

from dataclasses import dataclass

from sqlalchemy import delete, func, select, update

from orchestra import limits
from orchestra.errors import Conflict, InvalidInput
from orchestra.org import inbox, tokens
from orchestra.org.authority import Authority, Caller
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import prompts
from orchestra.store.sql import NOW, text
from orchestra.workspace.gates import InputGate, InputRequest

MOST_WAITING = 100


@dataclass(frozen=True, slots=True)
class Prompt:
    seq: int
    site: str
    conversation: str
    sender: str
    authority: str
    token_id: str | None
    allowlist: str | None
    tries: int
    typed_at: int | None
    transcript_cursor: int
    text: str
    entered_at: int | None


def check(prompt: str) -> None:
    if not limits.check_text("The prompt", prompt, inbox.BODY_BYTES).strip():
        raise InvalidInput("The prompt is blank.")


def add(
    tx: Transaction,
    site: str,
    conversation: str,
    input_request: InputRequest,
    prompt: str,
    after_restart: bool = False,
) -> None:
    """`after_restart` holds it back a while, so that the agent which is about to end does not get it."""
    check(prompt)
    if tx.value(select(func.count()).where(prompts.c.conversation == conversation)) >= MOST_WAITING:
        raise Conflict(
            f"{MOST_WAITING} prompts already wait for that conversation. Read its pane to see why."
        )
    caller = input_request.caller
    row = {
        "site": site,
        "conversation": conversation,
        "sender": caller.subject,
        "authority": caller.effective.to_json(),
        "token_id": caller.token_id,
        "allowlist": input_request.gate.allowlist and ",".join(input_request.gate.allowlist),
        "tries": 0,
        "typed_at": tx.now() if after_restart else None,
        "transcript_cursor": 0,
        "text": prompt,
    }
    tx.insert(prompts, row)


_FIRSTS = (
    select(func.min(prompts.c.seq))
    .where(prompts.c.site == text("site_name"))
    .group_by(prompts.c.conversation)
)
_NEXT = select(prompts).where(prompts.c.seq.in_(_FIRSTS.correlate(None)))


def next_of_each(tx: Transaction, site: str) -> list[Prompt]:
    return [Prompt(*row) for row in tx.rows(_NEXT, site_name=site)]


def input_request_of(tx: Transaction, prompt: Prompt) -> InputRequest:
    """Its sender, whose token must still hold when it is typed."""
    tokens.holder(tx, prompt.token_id)
    caller = Caller(prompt.sender, Authority.from_json(prompt.authority), prompt.token_id)
    return InputRequest(
        caller, InputGate(True, tuple(prompt.allowlist.split(",")) if prompt.allowlist else None), True
    )


def begin_typing(tx: Transaction, prompt: Prompt, transcript_cursor: int) -> None:
    mark = prompt.transcript_cursor if prompt.tries else transcript_cursor
    one = update(prompts).where(prompts.c.seq == prompt.seq)
    tx.run(one.values(tries=prompt.tries + 1, typed_at=NOW, transcript_cursor=mark, entered_at=None))


def mark_entered(tx: Transaction, prompt: Prompt) -> None:
    tx.run(update(prompts).where(prompts.c.seq == prompt.seq).values(entered_at=NOW))


def remove(tx: Transaction, prompt: Prompt) -> None:
    tx.run(delete(prompts).where(prompts.c.seq == prompt.seq))


def return_to_sender(tx: Transaction, prompt: Prompt, reason: str, is_certain: bool = True) -> None:
    remove(tx, prompt)
    fate = "was not delivered" if is_certain else "may not have been delivered"
    body = f"Your prompt for {prompt.conversation} {fate}. {reason} It was:\n{prompt.text}"
    inbox.notify(tx, prompt.sender, body, f"prompt:{prompt.seq}")
