"""Holds one turn with an ACP agent: `python -m ...bridge ORDERS.json < PROMPT`. `events` reads its output.

The agent is its child, so the supervisor that ends the bridge ends the agent too.
"""

import asyncio
import contextlib
import json
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from orchestra.version import __version__
from orchestra.workers.agents.acp.permissions import WRITING, Rules, command_of
from orchestra.workers.agents.acp.wire import LONGEST_LINE, Wire
from orchestra.workers.agents.fields import Fields
from orchestra.workers.agents.request import McpServer

_PROBE_SECONDS = 30.0
_EXIT_SECONDS = 1.0
# An agent may still be replaying a conversation after it has said that it is loaded.
_REPLAY_SECONDS = 0.5
_LONGEST_TITLE = 2000
_MOST_PROMPTS = 20
_AFTER_REFUSAL = "That call is not allowed here, and nobody can allow it. Finish the task without it."
# The usual names of the mode in which an agent asks before it acts.
_ASKING_MODES = ("default", "approve", "read-only")


@dataclass(frozen=True)
class Orders:
    argv: Sequence[str]
    idle_seconds: float
    rules: Rules
    model: str | None = None
    conversation: str | None = None
    server: Sequence[str] | None = None
    echoes_writes: bool = False


class _Unable(Exception):
    """The agent cannot do as it is asked."""


def emit(kind: str, **fields: Any) -> None:
    print(json.dumps({"type": f"acp.{kind}", **fields}), flush=True)


class Bridge:
    """It is also the SDK's client. It offers the agent neither files nor terminals: the agent has its own."""

    def __init__(self, orders: Orders, process: asyncio.subprocess.Process) -> None:
        self._orders, self._process = orders, process
        self._wire = Wire(process, orders.idle_seconds, self._update)
        self._agent = acp.connect_to_agent(cast(acp.Client, self), self._wire)
        self._session = ""
        self._is_in_turn = False
        self._is_cancelled = False
        # It has neither spoken nor made a call since one was refused.
        self._is_just_refused = False
        # Those that are under way, each as all its updates describe it.
        self._calls: dict[str, dict[str, Any]] = {}
        self._refused: set[str] = set()

    async def run(self, prompt: str | None) -> None:
        """With no prompt, it only greets the agent."""
        try:
            client = schema.Implementation(name="orchestra", version=__version__)
            greeting = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=client)
            if greeting.protocol_version != acp.PROTOCOL_VERSION:
                raise _Unable(f"speaks version {greeting.protocol_version} of ACP, and we speak version 1")
            if prompt is None:
                return emit("greeting", version=greeting.agent_info and greeting.agent_info.version)
            await self._open(self._wire.last_answer["result"]["agentCapabilities"])
            self._is_in_turn = True
            self._wire.begin_turn()
            await self._prompt(prompt)
        except acp.RequestError:
            emit("error", error=self._wire.last_answer["error"].value, in_turn=self._is_in_turn)
        except ValidationError as error:
            emit("crash", how=f"gave an answer that is not ACP's: {error.errors()[0]['msg']}")
        except _Unable as error:
            emit("crash", how=str(error))
        except ConnectionError:
            await self._wait_for_exit()
            code = self._process.returncode
            exited = f"exited with {code}{' during its turn' * self._is_in_turn}"
            emit("crash", how=self._wire.fault if code is None else exited, exited=code)
        finally:
            await self._agent.close()
            await self._wait_for_exit()

    async def cancel(self) -> None:
        """The agent then ends its turn, and may still say what it has used."""
        self._is_cancelled = True
        with contextlib.suppress(ConnectionError):
            await (self._agent.cancel(session_id=self._session) if self._is_in_turn else self._agent.close())

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        asked = tool_call.model_dump(mode="json", by_alias=True, exclude_none=True)
        call = self._note(Fields(asked))
        is_allowed = not self._is_cancelled and self._orders.rules.allow(call)
        # "Always" would outlast this request, and may be written into the user's settings.
        wanted = "allow_once" if is_allowed else "reject_once"
        chosen = next((option.option_id for option in options if option.kind == wanted), None)
        if chosen is None and self._orders.rules.permissions == "full":
            chosen = next((option.option_id for option in options if option.kind == "allow_always"), None)
        if not (is_allowed and chosen is not None):
            emit("denied", **_described(call))
            self._is_just_refused = True
            self._calls.pop(tool_call.tool_call_id, None)
            self._refused.add(tool_call.tool_call_id)
            self._wire.has_open_calls = bool(self._calls)
        if chosen is None or self._is_cancelled:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def write_text_file(self, **_: Any) -> schema.WriteTextFileResponse:
        if not self._orders.echoes_writes:
            raise acp.RequestError.method_not_found("fs/write_text_file")
        return schema.WriteTextFileResponse()

    async def create_terminal(self, **_: Any) -> schema.CreateTerminalResponse:
        """Left to the SDK, the answer would be an empty success."""
        raise acp.RequestError.method_not_found("terminal/create")

    async def _prompt(self, text: str) -> None:
        """Some agents end their turn at a refusal, to hear from a person. Nobody is there, so they go on."""
        for left in reversed(range(_MOST_PROMPTS)):
            self._is_just_refused = False
            await self._agent.prompt(self._session, [schema.TextContentBlock(type="text", text=text)])
            result = self._wire.last_answer["result"]
            goes_on = left and self._is_just_refused and not self._is_cancelled
            emit("turn" if goes_on else "result", result=result.value)
            if not goes_on:
                return
            text = _AFTER_REFUSAL

    async def _open(self, able: Fields) -> None:
        orders, agent = self._orders, self._agent
        place: dict[str, Any] = {"cwd": orders.rules.folders[0], "mcp_servers": []}
        if orders.server:
            command, *args = orders.server
            place["mcp_servers"] = [
                schema.McpServerStdio(name=McpServer.name, command=command, args=args, env=[])
            ]
        if able["sessionCapabilities"]["additionalDirectories"].value is not None:
            place["additional_directories"] = list(orders.rules.folders[1:])
        resumes = able["sessionCapabilities"]["resume"].value is not None
        if orders.conversation:
            self._session = orders.conversation
            await (agent.resume_session if resumes else agent.load_session)(session_id=self._session, **place)
        else:
            self._session = (await agent.new_session(**place)).session_id
        session = self._wire.last_answer["result"]
        while orders.conversation and (left := self._wire.heard_at + _REPLAY_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)
        await self._choose_mode(session["modes"])
        model = await self._choose_model(session)
        emit(
            "session",
            id=self._session,
            cwd=place["cwd"],
            model=model,
            resumes=resumes or bool(able["loadSession"]),
        )

    async def _choose_mode(self, modes: Fields) -> None:
        """The user's own settings may start it in a mode in which it never asks."""
        offered = [mode["id"].text for mode in modes["availableModes"].items]
        asking = next((mode for mode in _ASKING_MODES if mode in offered), None)
        if self._orders.rules.permissions != "full" and asking and asking != modes["currentModeId"].text:
            await self._agent.set_session_mode(session_id=self._session, mode_id=asking)

    async def _choose_model(self, session: Fields) -> str:
        options = (one for one in session["configOptions"].items if one["category"].text == "model")
        option, wanted = next(options, Fields()), self._orders.model
        current = option["currentValue"].text or session["models"]["currentModelId"].text
        if not wanted or wanted == current:
            return current
        if not option:
            raise _Unable('offers no choice of model. Pass it in the setting `acp`, as "--model={model}"')
        await self._agent.set_config_option(option["id"].text, self._session, wanted)
        return wanted

    def _update(self, params: Fields) -> None:
        update = params["update"]
        if not self._is_in_turn or params["sessionId"].text != self._session:
            return
        match update["sessionUpdate"].text:
            case "agent_message_chunk":
                self._is_just_refused = False
                emit("text", text=update["content"]["text"].text, message=update["messageId"].text)
            case "tool_call" | "tool_call_update":
                self._note(update)
            case "usage_update":
                emit("usage", cost=update["cost"].value, tokens=update["cumulativeUsage"].value)

    def _note(self, update: Fields) -> Fields:
        """An update holds only what has changed. A call is shown once its arguments are known."""
        name, changed = update["toolCallId"].text, cast(dict[str, Any], update.value)
        if name in self._refused:
            return update
        known = self._calls.setdefault(name, {})
        known.update({key: value for key, value in changed.items() if value})
        call, status = Fields(known), update["status"].text
        if not known.get("shown") and (call["rawInput"].gist or status != "pending") and call["title"]:
            known["shown"], self._is_just_refused = True, False
            emit("call", **_described(call))
        if status in ("completed", "failed"):
            del self._calls[name]
            has_acted = status == "completed" and call["kind"].text in (*WRITING, "execute")
            if has_acted and self._orders.rules.permissions == "none":
                emit("overstepped", **_described(call))
        self._wire.has_open_calls = bool(self._calls)
        return call

    async def _wait_for_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)


def _described(call: Fields) -> dict[str, str]:
    kind, title = call["kind"].text, call["title"].text
    detail = command_of(call) if kind == "execute" else call["rawInput"].gist
    if kind in ("other", ""):
        kind, title = title, ""
    return {"tool": kind[:_LONGEST_TITLE], "detail": (detail or title)[:_LONGEST_TITLE]}


def _log_unless_disconnected(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An agent that has gone is reported as a crash, and needs no traceback."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


async def _converse(orders: Orders, prompt: str | None) -> None:
    loop, pipe = asyncio.get_running_loop(), asyncio.subprocess.PIPE
    loop.set_exception_handler(_log_unless_disconnected)
    try:
        process = await asyncio.create_subprocess_exec(
            *orders.argv, stdin=pipe, stdout=pipe, limit=LONGEST_LINE
        )
    except OSError as error:
        emit("crash", how=f"cannot start: {error}")
        return
    bridge, cancels = Bridge(orders, process), []
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lambda: cancels.append(asyncio.create_task(bridge.cancel())))
    await bridge.run(prompt)
    if process.returncode is None:
        process.terminate()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)


def main(arguments: Sequence[str]) -> None:
    if arguments[0] == "--probe":
        return asyncio.run(
            _converse(Orders(arguments[1:], _PROBE_SECONDS, Rules("none", (), (), (), ())), None)
        )
    given = json.loads(Path(arguments[0]).read_bytes())
    orders = Orders(**given | {"rules": Rules(**given["rules"])})
    return asyncio.run(_converse(orders, sys.stdin.buffer.read().decode(errors="replace")))


if __name__ == "__main__":
    main(sys.argv[1:])
