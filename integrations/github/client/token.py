"""Finding GitHub's token."""

import re
import subprocess
from collections.abc import Mapping
from urllib.parse import urlsplit

from orchestra.config.github import is_loopback
from orchestra.errors import InvalidInput
from orchestra.workers.process.environment import GITHUB_TOKENS

_PUBLIC = ("GITHUB_TOKEN", "GH_TOKEN")
_ENTERPRISE = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
GH_SECONDS = 5


def find_token(env: Mapping[str, str], api_url: str) -> str:
    host, variables = _host_and_variables(api_url)
    source = next((name for name in variables if env.get(name, "").strip()), None)
    token = env[source].strip() if source else _ask_gh(without_tokens(env), host)
    if not token:
        raise InvalidInput(
            f"There is no GitHub token for {host}. Set {' or '.join(variables[:2])}, "
            f"or run `gh auth login --hostname {host}`."
        )
    # An HTTP library would refuse it too, and quote it in the error.
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput(
            f"The token from {source or 'gh'} holds a space or a stray character. Copy it again."
        )
    return token


def without_tokens(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in GITHUB_TOKENS}


def _host_and_variables(api_url: str) -> tuple[str, tuple[str, ...]]:
    """Follows the rules of `gh`, so that no host is sent another host's token."""
    parts = urlsplit(api_url)
    name = parts.hostname or ""
    if name == "github.com" or name.endswith((".github.com", ".ghe.com")):
        return name.removeprefix("api."), _PUBLIC
    # With TLS, this machine's port may be a tunnel to an Enterprise Server. Without, it is a mock.
    is_mock = parts.scheme == "http" and is_loopback(api_url)
    return parts.netloc.lower(), (*_ENTERPRISE, *_PUBLIC) if is_mock else _ENTERPRISE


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
        raise InvalidInput(
            f"`gh auth token` took over {GH_SECONDS} s. Put the token in a variable."
        ) from None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
