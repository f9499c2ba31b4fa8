"""Bubblewrap's command line. A sandbox starts empty, and holds only the paths that are named."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestra.errors import SandboxUnavailable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys/devices/system/cpu")

# Not the whole of /etc, which holds keys and passwords that a worker may be able to read.
_ETC = """alternatives ca-certificates crypto-policies debian_version fonts gai.conf group host.conf hosts
    java* ld.so.* localtime mime.types nsswitch.conf os-release passwd pki/ca-trust pki/tls/cert.pem
    pki/tls/certs protocols python3* resolv.conf services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo
    timezone"""
# Root may write to these even without capabilities.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger")
_PROBE_SECONDS = 60


def program(search_path: str | None = None) -> str:
    """The path of bwrap, by default from this process's PATH. Never pass a task's PATH."""
    if sys.platform != "linux":
        raise SandboxUnavailable("The sandbox needs Linux. Run its tasks on a worker there.")
    if found := shutil.which("bwrap", path=search_path):
        return os.path.abspath(found)
    raise SandboxUnavailable("The sandbox needs bwrap, which is not on PATH: `apt install bubblewrap`.")


def options(*, readable: Iterable[Path], writable: Iterable[Path], network: bool) -> list[str]:
    """Paths keep their names. None may lie inside a writable one, where a symlink could take its place."""
    words = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", *(["--share-net"] if network else [])]
    words += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
    etc = [path for pattern in _ETC.split() for path in Path("/etc").glob(pattern)]
    for path in map(str, dict.fromkeys((*_KERNEL_SETTINGS, *SYSTEM, *etc, *readable))):
        words += ["--ro-bind-try", path, path]
    for path in map(str, writable):
        words += ["--bind", path, path]
    return words


def system_only(*, readable: Iterable[Path] = (), writable: Iterable[Path] = ()) -> tuple[str, ...]:
    """What goes before one of the system's programs, to run it offline on these paths alone."""
    isolation = options(readable=readable, writable=writable, network=False)
    return program(), *isolation, "--die-with-parent", "--setenv", "PATH", SYSTEM_PATH, "--"


def require() -> None:
    """Run git in a sandbox, as every attempt will. A kernel or a container may forbid that."""
    argv = [*system_only(), "git", "--version"]
    try:
        done = subprocess.run(
            argv, cwd="/", env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxUnavailable(f"The sandbox does not start: {argv[0]} does not run.") from error
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
        raise SandboxUnavailable(
            f"The sandbox does not start ({reason}). It needs bubblewrap 0.5 or newer, git in /usr/bin, "
            "and a system that lets users make namespaces."
        )


def require_for_worker(env: Mapping[str, str]) -> None:
    """`require`, for a worker that will start with these variables, whose PATH may differ from ours."""
    program(env.get("PATH"))
    require()


def problem() -> str | None:
    """Why there can be no sandbox here, if there cannot."""
    try:
        require()
    except SandboxUnavailable as error:
        return str(error)
    return None
