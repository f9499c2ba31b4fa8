"""A private venv that sees all the packages of the user's, so that what a task installs stays its own."""

import os
import re
import shlex
import shutil
from pathlib import Path

# The second form is what installers write where the path is too long for a shebang, or has a space.
_PYTHON_SHEBANG = re.compile(rb"#!.*(python|pypy).*\n|#!/bin/sh\n'''exec' .*\n' '''.*\n")
_LONGEST_SHEBANG = 127


def extend(venv: Path, private: Path, hook_folder: Path) -> None:
    """Make `private`, unless an earlier step has. Its Python finds the hook even without PYTHONPATH."""
    if (private / "pyvenv.cfg").exists():
        return
    shutil.rmtree(private, ignore_errors=True)
    (private / "bin").mkdir(parents=True)
    for program in (venv / "bin").iterdir():
        if program.is_file():
            _add_program(program, private)
    for site in venv.glob("lib/*/site-packages"):
        own = private / site.relative_to(venv)
        own.mkdir(parents=True)
        # Named to be read last, so that the task's own installs come first.
        (own / "zzz_orchestra.pth").write_text(
            f"import site, sys; site.addsitedir({str(site)!a}); sys.path.insert(0, {str(hook_folder)!a})\n"
        )
    (private / "lib64").symlink_to("lib")
    for name in ("etc", "include", "share"):  # Some packages look for their data under `sys.prefix`.
        if (venv / name).is_dir():
            (private / name).symlink_to(venv / name)
    shutil.copyfile(venv / "pyvenv.cfg", private / "pyvenv.cfg")


def _add_program(program: Path, private: Path) -> None:
    copy = private / "bin" / program.name
    if program.name == "activate":
        folder = shlex.quote(str(private))
        copy.write_bytes(os.fsencode(f'export VIRTUAL_ENV={folder} PATH={folder}/bin:"$PATH"\n'))
        return
    with program.open("rb") as file:
        start = file.read(1024)
        shebang = _PYTHON_SHEBANG.match(start)
        if shebang is None:
            copy.symlink_to(program)
            return
        copy.write_bytes(_shebang(private / "bin/python") + start[shebang.end() :] + file.read())
    copy.chmod(0o755)


def _shebang(python: Path) -> bytes:
    plain = os.fsencode(f"#!{python}\n")
    if len(plain) <= _LONGEST_SHEBANG and len(plain.split()) == 1:
        return plain
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n")
