"""A stand-in for Claude Code that needs no model: `python -m orchestra.testing.agent`.

It follows the first block like `[[agent: write a.txt hello; commit; cost 0.25]]` in its prompt, or else the
file given by `--script`. With neither it writes a file named after its task. Semicolons or line ends part
the directives, and words are quoted as in a shell.

    write PATH TEXT         append PATH TEXT        (both end the text with a line end)
    commit [MESSAGE]        run COMMAND             (a command that fails does not stop it)
    say TEXT                the last one is the final message
    save-prompt PATH        write the prompt that it was given
    call TOOL [JSON]        call a tool of its MCP server
    cost DOLLARS|unknown    make a request that costs this, and stop if that breaks `--max-budget-usd`
    sleep SECONDS           wait-for PATH           (until the file is there)
    ask COMMAND             run it if a person allows that in a dialog; headless, it is denied
    fail [WHY]              usage-limit [SECONDS]   no-login   no-credit   no-network   crash

A directive may follow conditions, as in `on-attempt 1 fail`:

    on-attempt N            on-task KEY             on-account FOLDER_NAME          on-prompt TEXT

It takes Claude Code's options and prints Claude Code's stream. On a terminal, and without `--print`, it draws
a prompt box and keeps a transcript where Claude Code does: under CLAUDE_CONFIG_DIR, or else `~/.claude`.
"""

import shlex
import sys
from pathlib import Path

COMMAND = (sys.executable, "-P", "-m", "orchestra.testing.agent")
# As a command template, whose stream is "claude" and whose account variable is CLAUDE_CONFIG_DIR.
TEMPLATE = (*COMMAND, "--print", "--mcp-config={mcp_config}", "--max-budget-usd={dollars}", "--model={model}")


def install(folder: Path, script: Path | None = None) -> Path:
    """Put it in a folder as `claude`. With that folder first on PATH, it takes the place of the real one."""
    command = [*COMMAND, *([f"--script={script.absolute()}"] if script else [])]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "claude"
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
    return path
