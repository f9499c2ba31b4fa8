"""The last release, for tests of what it left behind."""

import io
import os
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

COMMIT = "ed99a6e"
_IS_REQUIRED = bool(os.environ.get("REQUIRE_RELEASE"))


def install(folder):
    """Install it from this repository's history, into a virtual environment that borrows our dependencies.

    PYTHONPATH would not do: daemons start without it, and would run the current code.
    """
    archived = subprocess.run(["git", "archive", COMMIT], cwd=Path(__file__).parents[1], capture_output=True)
    if archived.returncode:
        problem = f"this clone lacks the released commit {COMMIT}: run `git fetch --unshallow`"
        (pytest.fail if _IS_REQUIRED else pytest.skip)(problem)
    source, prefix = folder / "source", folder / "venv"
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(source, **({"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}))
    venv.create(prefix, symlinks=True)
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    pip = [prefix / "bin/python", "-P", "-m", "pip", "install", "--quiet", *options, source]
    subprocess.run(pip, check=True)
    return Release(prefix)


class Release:
    def __init__(self, prefix):
        self._prefix, self._python = prefix, [prefix / "bin/python", "-P"]

    def start(self, *args, **options):
        return subprocess.Popen([*self._python, "-m", "orchestra", *map(str, args)], **options)

    def cli(self, *args, **options):
        with self.start(*args, **options) as process:
            assert process.wait() == 0

    def python(self, code, **options):
        check = f"import orchestra; assert orchestra.__file__.startswith({str(self._prefix)!r})\n"
        done = subprocess.run([*self._python, "-c", check + code], capture_output=True, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()
