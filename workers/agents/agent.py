"""What every adapter provides."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import psutil

from orchestra.errors import InvalidInput
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.prices import Prices
from orchestra.workers.agents.request import Invocation, Request
from orchestra.workers.agents.stream import Events, StreamReader

CONVERSATION_ID = re.compile(r"[0-9a-fA-F][0-9a-fA-F-]{7,63}")

# Runs the agent's program with these arguments, and gives its exit code and output.
Ask = Callable[[Sequence[str]], tuple[int, str]]


@dataclass(frozen=True)
class ToolCall:
    name: str
    detail: str  # Its command, path or pattern, if it has one.


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()


class Agent:
    """A program that works on a prompt."""

    name: str
    program: str
    events: type[Events] | None
    account_variable: str | None
    # Whether its invocation heeds a request's `conversation`.
    resumes = False

    @property
    def reports_cost(self) -> bool:
        return bool(self.events and self.events.has_cost)

    def invocation(self, request: Request) -> Invocation:
        raise NotImplementedError

    def reader(self, model: str | None = None, prices: Prices | None = None) -> StreamReader:
        """For one run. `model` goes into the report if the agent names none."""
        return StreamReader(*filter(None, [self.events]), model=model, prices=prices)

    def exact_model(self, asked: str | None, env: Mapping[str, str], account: Path | None) -> str | None:
        """The model that a run's requests will go to, if that is known before it starts."""
        return None

    def transcripts_in(self, env: Mapping[str, str]) -> Path | None:
        """The account that holds the transcripts of a run with this environment."""
        return None

    def unset_for(self, account: Path | None, env: Mapping[str, str]) -> list[str]:
        """Variables that must be absent for it to use this account, in place of `account_env`."""
        return []

    def account_env(self, account: Path | None) -> dict[str, str]:
        if account is None:
            return {}
        if self.account_variable is None:
            raise InvalidInput(
                f"The agent {self.name!r} cannot use the account {account}. Set its `account_variable`."
            )
        return {self.account_variable: str(account.expanduser().absolute())}


class KnownAgent(Agent):
    """An agent whose login, screen and transcripts we know too."""

    package: ClassVar[str]  # On npm.
    login_fix: ClassVar[str]
    default_account: ClassVar[str]  # From the user's home.
    # What its screen shows and no other agent's does, and where the screen names the model.
    screen_sign: ClassVar[re.Pattern[str]]
    screen_model: ClassVar[re.Pattern[str]]
    # Its input box where that is shaded in place of ruled. The group `typed` is absent if the box is empty.
    shaded_box: ClassVar[re.Pattern[str] | None] = None
    # Its options that take no value, that take many, and that choose a conversation or a first prompt.
    switches: ClassVar[str]
    list_options: ClassVar[str] = ""
    opening_options: ClassVar[str]

    def account_in(self, env: Mapping[str, str]) -> Path:
        """The folder of the account that a process with this environment uses."""
        chosen = env.get(self.account_variable or "")
        return Path(chosen) if chosen else Path(env.get("HOME") or Path.home(), self.default_account)

    def transcripts_in(self, env: Mapping[str, str]) -> Path | None:
        return self.account_in(env)

    def logged_in(self, ask: Ask, env: Mapping[str, str]) -> bool | None:
        """Whether it has a login or a key, without spending anything to try it. None if that is not known."""
        raise NotImplementedError

    def runs_as(self, process: psutil.Process) -> bool:
        words = [Path(word) for word in process.cmdline() if not word.startswith("-")]
        is_script = bool(words) and words[0].name in ("node", "nodejs", "bun")
        return any(word.stem == self.program for word in words[: 2 if is_script else 1])

    def own_transcript(self, process: psutil.Process, account: Path) -> Path | None:
        """The transcript that this very process writes, where the agent lets us know."""
        return None

    def transcripts(self, account: Path, cwd: Path, since: float) -> Iterable[Path]:
        """Those of conversations in a folder that were written to since a time."""
        return ()

    def conversation_id(self, transcript: Path) -> str:
        raise NotImplementedError

    def message(self, record: Fields) -> Message | None:
        """What a line of a transcript adds to the conversation. Tools' results are left out."""
        raise NotImplementedError

    def resume(self, conversation_id: str, argv: Sequence[str] = ()) -> list[str]:
        """The command that takes up a conversation: with the options of `argv`, but not its first prompt."""
        if not CONVERSATION_ID.fullmatch(conversation_id):
            raise InvalidInput(
                f"{conversation_id!r} is not a conversation's id: 8 to 64 hex digits or dashes."
            )
        argv = argv or [self.program]
        start = next((at for at, word in enumerate(argv) if Path(word).stem == self.program), 0) + 1
        return [*argv[:start], *self._lasting_options(argv[start:]), *self._resuming(conversation_id)]

    def _resuming(self, conversation_id: str) -> list[str]:
        return ["--resume", conversation_id]

    def _lasting_options(self, words: Sequence[str]) -> list[str]:
        kept = []
        option = ""  # The one that a plain word would belong to.
        for word in words:
            if word == "--":
                break
            is_option = word.startswith("-")
            is_short = is_option and not word.startswith("--")
            option = word[:2] if is_short else word.partition("=")[0] if is_option else option
            if option and option not in self.opening_options.split():
                kept.append(word)
            if is_option and word == option:  # It has no value attached, as `-ia.png` has.
                option = "" if option in self.switches.split() else option
            elif is_option or option not in self.list_options.split():
                option = ""
        return kept


def first_record(transcript: Path) -> Fields:
    with transcript.open("rb") as file:
        return Fields.parse(file.readline(1 << 20))
