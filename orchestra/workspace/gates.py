"""The rules for typing into a pane. Everything that types asks `refusals`."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestra import compat
from orchestra.org.authority import Caller
from orchestra.store.engine import Transaction
from orchestra.workspace import holds
from orchestra.workspace.panes import Pane


@dataclass(frozen=True, slots=True)
class InputGate:
    """What the environment of an `orchestra mcp` process allows."""

    opt_in: bool
    allowlist: tuple[str, ...] | None = None

    @classmethod
    def of(cls, env: Mapping[str, str]) -> "InputGate":
        opt_in = (compat.read(env, "ORCHESTRA_ALLOW_INPUT") or "").strip().lower() in ("1", "true", "yes")
        names = (compat.read(env, "ORCHESTRA_INPUT_ALLOWLIST") or "").split(",")
        return cls(opt_in, tuple(filter(None, map(str.strip, names))) or None)


@dataclass(frozen=True, slots=True)
class InputRequest:
    caller: Caller
    gate: InputGate
    confirmed: bool
    # The name under which it holds the pane's lock.
    owner: str | None = None


def refusals(tx: Transaction, input_request: InputRequest, pane: Pane | None, input_is_on: bool) -> list[str]:
    """Every reason why it may not type, in order. Without a pane, those that hold for every pane."""
    found = []
    allowlist = input_request.gate.allowlist
    if not input_request.gate.opt_in:
        found.append("This bridge may not type. Start it with ORCHESTRA_ALLOW_INPUT=1.")
    if not input_request.confirmed:
        found.append("Typing runs whatever the pane does with it. Pass confirm: true.")
    if pane and allowlist and pane.id not in allowlist and pane.first_label not in allowlist:
        found.append(
            "Neither the pane's id nor the label it was opened with is in ORCHESTRA_INPUT_ALLOWLIST."
        )
    if not input_is_on:
        found.append("Input is off. A person turns it on with `orchestra config set control.input true`.")
    if pane and not input_request.caller.is_person and pane.id in holds.live(tx, "manual"):
        found.append("A person has taken the pane over (manual mode). Wait until they hand it back.")
    if (
        pane
        and (lock := holds.live(tx, "lock").get(pane.id))
        and not lock.admits(input_request.caller, input_request.owner)
    ):
        found.append(
            f"The pane is locked by {lock.owner!r}. Only the caller who locked it can type, as that owner."
        )
    return found


def within_gates(env: Mapping[str, str], opener_env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with permission to type only where the opener has it too."""
    own, limit = InputGate.of(env), InputGate.of(opener_env)
    gates = compat.both_names(["ORCHESTRA_ALLOW_INPUT", "ORCHESTRA_INPUT_ALLOWLIST"])
    listed = own.allowlist or limit.allowlist or ()
    shared = [name for name in listed if name in (limit.allowlist or listed)]
    may_type = own.opt_in and limit.opt_in and bool(shared or not listed)
    narrowed = {"ORCHESTRA_ALLOW_INPUT": "1" * may_type, "ORCHESTRA_INPUT_ALLOWLIST": ",".join(shared)}
    kept = {name: value for name, value in env.items() if name not in gates}
    return kept | compat.with_old_names({name: value for name, value in narrowed.items() if value})


def without_wider_gates(asked: Mapping[str, str], opener_env: Mapping[str, str]) -> dict[str, str]:
    """An agent cannot give a pane a permission to type that it lacks itself, nor lift its own allowlist."""
    gate = InputGate.of(opener_env)
    kept = {"ORCHESTRA_ALLOW_INPUT": not gate.opt_in, "ORCHESTRA_INPUT_ALLOWLIST": gate.allowlist}
    fixed = [name for name, is_kept in kept.items() if is_kept]
    return {name: value for name, value in asked.items() if name not in compat.both_names(fixed)}
