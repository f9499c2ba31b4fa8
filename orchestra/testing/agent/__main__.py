import argparse
import json
import os
import re
import sys
import uuid
from dataclasses import replace
from pathlib import Path

from orchestra.testing import agent
from orchestra.testing.agent.interactive import Session
from orchestra.testing.agent.turn import Event, Options, Turn


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m orchestra.testing.agent",
        description=agent.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version="0.0.0 (stand-in)")
    parser.add_argument("--script", type=Path, help="the directives for a prompt that has none")
    parser.add_argument("-p", "--print", action="store_true", help="headless, even on a terminal")
    parser.add_argument("--model", default="stand-in")
    parser.add_argument("--mcp-config", type=Path)
    parser.add_argument("--max-budget-usd", type=float)
    parser.add_argument("--tools", help="if empty, it writes no file unless it is told to")
    parser.add_argument("--session-id", type=uuid.UUID, default=uuid.uuid4())
    parser.add_argument("--resume", type=uuid.UUID)
    given, others = parser.parse_known_args()
    if others == ["auth", "status"]:
        print(json.dumps({"loggedIn": True}))
        return 0
    interactive = sys.stdin.isatty() and not given.print
    default_script = "" if interactive or given.tools == "" else _leave_a_mark()
    options = Options(given.model, given.script, given.mcp_config, given.max_budget_usd, default_script)
    session_id = str(given.resume or given.session_id)
    if not interactive:
        progress = given.mcp_config and given.mcp_config.with_name(f"stand-in-{session_id}.json")
        if given.resume and not (progress and progress.exists()):
            return _unknown(session_id)
        return _run_headless(replace(options, progress=progress), session_id)
    session = Session(options, session_id)
    if given.resume and not session.transcript.exists():
        return _unknown(session_id)
    session.run()
    return 0


def _unknown(session_id: str) -> int:
    print(f"No conversation found with session ID: {session_id}", file=sys.stderr)
    return 1


def _leave_a_mark() -> str:
    task = os.environ.get("ORCHESTRA_TASK_KEY") or os.environ.get("ORCHESTRA_TASK_ID") or "stand-in"
    name = re.sub(r"[^\w-]", "-", task)[:100]
    return f"append {name}.txt The stand-in agent was here."


def _run_headless(options: Options, session_id: str) -> int:
    def emit(event: Event) -> None:
        print(json.dumps({**event, "session_id": session_id}), flush=True)

    prompt = sys.stdin.buffer.read().decode(errors="replace")
    emit({"type": "system", "subtype": "init", "model": options.model, "cwd": os.getcwd()})
    return 0 if Turn(options, emit, may_run=lambda _: False).play(prompt) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
