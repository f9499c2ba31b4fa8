"""Finding GitHub's token."""

import re
import subprocess
from collections.abc import Mapping
from urllib.parse import urlsplit

from orchestra.errors import InvalidInput
from orchestra.workers.environment import GITHUB_TOKENS

VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
GH_SECONDS = 5


def find_token(env: Mapping[str, str], api_url: str) -> str:
    source = next((name for name in VARIABLES if env.get(name, "").strip()), None)
    token = env[source].strip() if source else _ask_gh(env, urlsplit(api_url).netloc.removeprefix("api."))
    if not token:
        raise InvalidInput("There is no GitHub token. Set GITHUB_TOKEN or GH_TOKEN, or run `gh auth login`.")
    # An HTTP library would refuse it too, and quote it in the error.
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput(
            f"The token from {source or 'gh'} holds a space or a stray character. Copy it anew."
        )
    return token


def without_tokens(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in GITHUB_TOKENS}


def _ask_gh(env: Mapping[str, str], host: str) -> str:
    try:
        done = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GH_SECONDS,
        )
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        raise InvalidInput(f"`gh auth token` took over {GH_SECONDS} s. Set GITHUB_TOKEN instead.") from None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
