"""The last release, for tests of what it left behind."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

COMMIT = "ed99a6e"
_IS_REQUIRED = bool(os.environ.get("REQUIRE_RELEASE"))


def unpack(folder):
    """Its source, from this repository's history."""
    layers = ["orchestra", "workers", "integrations", "migrations"]
    done = subprocess.run(
        ["git", "archive", COMMIT, *layers], cwd=Path(__file__).parents[1], capture_output=True
    )
    if done.returncode:
        problem = f"this clone lacks the released commit {COMMIT}: run `git fetch --unshallow`"
        (pytest.fail if _IS_REQUIRED else pytest.skip)(problem)
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, **({"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}))
    return Release(folder)


class Release:
    def __init__(self, folder):
        self.folder = folder

    def start(self, *args, **options):
        env = {**os.environ, "PYTHONPATH": str(self.folder)}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestra", *map(str, args)], env=env, **options
        )

    def python(self, code, **options):
        env = {**os.environ, "PYTHONPATH": str(self.folder)}
        check = f"import orchestra; assert orchestra.__file__.startswith({str(self.folder)!r})\n"
        done = subprocess.run(
            [sys.executable, "-P", "-c", check + code], env=env, capture_output=True, **options
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()
