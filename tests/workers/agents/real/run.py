"""Runs this folder's tests against the real agent CLIs, cut off from the network and from the user's logins.

    python tests/workers/agents/real/run.py [PYTEST_ARGUMENTS]

The CLIs are installed from npm on first use (about 1.5 GB). They then run with a cleared environment, a new
HOME and made-up keys, in a network namespace whose only interface is its own loopback. No live model is used.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VERSIONS = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@openai/codex": "0.177.3",
    "@google/gemini-cli": "0.72.0",
    "@agentclientprotocol/claude-agent-acp": "0.117.1",
    "opencode-ai": "1.19.5",
}
HERE = Path(__file__).resolve().parent
PREFIX = HERE.parents[3] / ".venv" / "agents"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def install():
    """Install scripts run only in isolation, since OpenCode's starts the agent."""
    finished = PREFIX / "installed.json"
    if finished.exists() and json.loads(finished.read_bytes()) == VERSIONS:
        return
    wanted = [f"{package}@{version}" for package, version in VERSIONS.items()]
    if subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", PREFIX, *wanted]).returncode:
        sys.exit("npm could not install the agent CLIs.")
    if run_isolated([shutil.which("npm"), "rebuild", "--offline", "--prefix", PREFIX, *VERSIONS]):
        sys.exit("The install scripts of the agent CLIs failed.")
    finished.write_text(json.dumps(VERSIONS))


def run_isolated(command):
    # Not under /tmp, all of which Codex may write to: there its sandbox would go untested.
    with tempfile.TemporaryDirectory(prefix="agents-", dir="/var/tmp") as home:
        # Only these and the programs in conftest's list reach a test's PATH.
        programs = Path(home, "bin")
        programs.mkdir()
        (programs / "node").symlink_to(shutil.which("node"))
        for name in ("claude", "codex", "gemini", "claude-agent-acp", "opencode"):
            (programs / name).symlink_to(PREFIX / "node_modules" / ".bin" / name)
        env = {
            "HOME": home,
            "TMPDIR": home,
            "PYTEST_DEBUG_TEMPROOT": home,
            "PATH": f"{programs}:{SYSTEM_PATH}",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "ISOLATED_AGENTS": str(programs),
        }
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        return subprocess.run([*unshare, *with_loopback, *command], env=env, cwd=HERE).returncode


def main():
    needed = {"node": None, "npm": None, "unshare": SYSTEM_PATH, "ip": SYSTEM_PATH}
    if missing := [name for name, path in needed.items() if not shutil.which(name, path=path)]:
        sys.exit(
            f"These tests need Linux, Node.js, util-linux and iproute2. Not found: {', '.join(missing)}."
        )
    install()
    return run_isolated([sys.executable, "-m", "pytest", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
