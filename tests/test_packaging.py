import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_sdist_runs_the_demo_beside_packages_of_the_same_names(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    built = subprocess.run(build, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
        assert {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name} == {
            "orchestra"
        }
    for name in ("workers", "migrations", "integrations"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "installed"), "TMPDIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, *arguments], env=env, text=True)

    assert python("-c", "import orchestra; print(orchestra.__file__)").startswith(str(tmp_path / "installed"))
    assert "main now has one checked commit for each task" in python("-m", "orchestra", "demo")
