"""How long a command is waited for, unless its caller says."""

import re

QUICK_MS = 5_000
BUILD_MS = 25_000

_TOOLS = """make cmake ninja bazel cargo go gradlew? mvn dotnet tsc gcc clang npm npx pnpm yarn bun pip3? uv
    poetry bundle pytest tox nox unittest mypy jest vitest rspec ctest docker podman apt(?:-get)? brew
    clone fetch pull push build tests? install"""
_BUILDS = re.compile(rf"(?:^|[\s;&|(/])(?:{'|'.join(_TOOLS.split())})(?:\.sh)?(?=$|[\s;&|)])")


def wait_ms_for(command: str) -> int:
    return BUILD_MS if _BUILDS.search(command) else QUICK_MS
