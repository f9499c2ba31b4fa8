"""Real editable installs, made by each build backend, and a task's checkout beside the user's."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from orchestra.errors import InvalidInput
from orchestra.workers.checks.environment import redirect, require_redirectable

from support import git, make_repo

PIP = "python -m pip install -q --no-index --no-deps --no-build-isolation --disable-pip-version-check"
BACKENDS = {"flit": "flit_core.buildapi", "hatch": "hatchling.build", "setuptools": "setuptools.build_meta"}
WHEEL = "[tool.hatch.build.targets.wheel]\n"
REMAP = '[tool.setuptools]\npackages = ["shop"]\npackage-dir = {shop = "lib"}'
STRICT = "--config-settings editable_mode=strict"
# The backend, the package's folder, more of pyproject.toml, and pip's options.
STYLES = {
    "flit": ("flit", "src/shop", "", ""),
    "hatch": ("hatch", "shop", "", ""),
    "hatch-exact": ("hatch", "src/shop", f"{WHEEL}dev-mode-exact = true", ""),
    "src": ("setuptools", "src/shop", "", ""),
    "flat": ("setuptools", "shop", "", ""),
    "remap": ("setuptools", "lib", REMAP, ""),
    "strict": ("setuptools", "src/shop", "", STRICT),
    "strict-remap": ("setuptools", "lib", REMAP, STRICT),
}


def sh(script, cwd, env):
    done = subprocess.run(["sh", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


class Project:
    def __init__(self, folder, home, style="hatch", within=".", venv_name="../venv", files=None):
        backend, package, more, self.options = STYLES[style]
        self.within, self.package = within, f"{within}/{package}"
        manifest = (
            f'[build-system]\nrequires = []\nbuild-backend = "{BACKENDS[backend]}"\n'
            '[project]\nname = "shop"\nversion = "1"\ndescription = ""\nscripts = {shop = "shop.cli:main"}\n'
        )
        usual = {
            ".gitignore": "build\n*.egg-info\n__pycache__\n.venv\n_version.py\n*.so\nvendor\n",
            f"{within}/pyproject.toml": manifest + more,
            f"{self.package}/__init__.py": "",
            f"{self.package}/cli.py": "def main(): print('user')",
            f"{self.package}/old.py": "",
        }
        self.root = make_repo(
            folder / "my répo", {k: v for k, v in (usual | (files or {})).items() if v is not None}
        )
        self.tree, self.scratch = home.path / "attempts/db/task-1/tree", home.path / "attempts/db/task-1/env"
        git(folder, "clone", "-q", str(self.root), str(self.tree))
        (self.tree / self.package / "cli.py").write_text("def main(): print('task')")
        self.venv = (self.root / venv_name).resolve()
        venv.create(self.venv, symlinks=True)
        (self.site,) = self.venv.glob("lib/*/site-packages")
        # pip, pytest and the backends come from the tests' own environment.
        (self.site / "0-tools.pth").write_text(sysconfig.get_path("purelib"))
        path = f"{self.venv}/bin:{os.environ['PATH']}"
        self.env = os.environ | {"PATH": path, "VIRTUAL_ENV": str(self.venv)}

    def install(self, checkout=None):
        said = sh(f"{PIP} {self.options} -e . && echo ok", (checkout or self.root) / self.within, self.env)
        assert said.endswith("ok"), said
        return self

    def as_user(self, script):
        return sh(script, self.venv, self.env)

    def as_task(self, script):
        """Not run in the tree, where Python would find a flat package by itself."""
        return sh(script, self.tree.parent, redirect(self.env, self.root, self.tree, self.scratch))


@pytest.fixture
def project(tmp_path, home):
    return lambda *args, **options: Project(tmp_path, home, *args, **options)


def require_own_code(made, python="python"):
    assert made.as_task(f"{python} -c 'import shop.cli; shop.cli.main()'") == "task"
    package = made.tree / made.package
    (package / "old.py").rename(package / "new.py")
    assert made.as_task(f"{python} -c 'import shop.new'") == ""
    assert "No module named 'shop.old'" in made.as_task(f"{python} -c 'import shop.old'")
    shutil.rmtree(package)
    assert "No module named 'shop'" in made.as_task(f"{python} -c 'import shop'")


@pytest.mark.parametrize("style", STYLES)
def test_every_kind_of_install_leads_to_the_task(project, style):
    made = project(style).install()
    script = f"shop; '{made.venv}/bin/shop'; PYTHONPATH=/nowhere shop"
    script += "; python -Ic 'import shop.cli; shop.cli.main()'"
    assert made.as_task(script).split() == ["task"] * 4
    assert made.as_user("shop") == "user"
    require_own_code(made)


@pytest.mark.parametrize("is_installed_in_the_link", [False, True])
def test_an_install_of_another_worktree_of_the_repository(project, tmp_path, is_installed_in_the_link):
    made = project("flit")
    git(made.root, "worktree", "add", "-q", str(installed := tmp_path / "linked"))
    if not is_installed_in_the_link:
        installed, made.root = made.root, installed
    made.install(installed)
    (installed / made.package / "_version.py").write_text("print('generated')")
    assert made.as_task("python -c 'import shop._version'") == "generated"
    require_own_code(made)


def test_a_venv_in_a_monorepo_that_is_only_on_path(project):
    made = project("flat", within="apps/shop", venv_name=".venv").install()
    del made.env["VIRTUAL_ENV"]
    (made.site / "dependency.py").write_text("print('installed')")
    (made.tree.parent / "test_it.py").write_text(
        "import dependency, os\ndef test(): assert not os.system('shop')"
    )
    assert {"installed", "task", "passed"} <= set(made.as_task("python -m pytest -qs test_it.py").split())
    require_own_code(made)


@pytest.mark.parametrize("options", ["", STRICT])
def test_namespace_packages(project, options):
    made = project("flat", files={"./shop/__init__.py": None})
    made.options = options
    made.install()
    (made.site / "shop").mkdir()
    (made.site / "shop/plugin.py").touch()
    (made.tree / "shop/old.py").unlink()
    assert made.as_task("python -c 'import shop.plugin'; shop") == "task"
    assert "No module named 'shop.old'" in made.as_task("python -c 'import shop.old'")


def test_an_egg_link_keeps_its_metadata(project):
    made = project("src")
    made.as_user(f"cd '{made.root}'; python -c 'import setuptools; setuptools.setup()' egg_info")
    (made.site / "shop.egg-link").write_text(f"{made.root}/src\n../")
    (made.site / "easy-install.pth").write_text(f"{made.root}/src\n")
    load = "from importlib.metadata import distribution as d; d('shop').entry_points['shop'].load()()"
    assert made.as_task(f'python -c "{load}"') == "task"
    require_own_code(made)


def test_a_package_installed_as_a_symlink(project):
    made = project("flit")
    (made.site / "shop").symlink_to(made.root / "src/shop")
    require_own_code(made)


def test_the_user_site(project):
    made = project("flit")
    python = sys._base_executable
    made.env = dict(os.environ)
    site = Path(made.as_user(f"{python} -m site --user-site"))
    site.mkdir(parents=True)
    (site / "shop.pth").write_text(f"{made.root}/src")
    require_own_code(made, python)


def test_an_environment_that_only_conda_names(project):
    made = project("flit").install()
    made.env = os.environ | {"CONDA_PREFIX": str(made.venv)}
    require_own_code(made, f"{made.venv}/bin/python")


def test_what_a_task_installs_stays_its_own(project):
    made = project("src")
    for _ in ("without the user's install", "with it"):
        before = sorted(made.venv.rglob("*"))
        assert made.as_task(f"{PIP} -e tree >/dev/null 2>&1; shop") == "task"
        assert made.as_task("shop") == "task"
        assert sorted(made.venv.rglob("*")) == before
        shutil.rmtree(made.scratch)
        assert made.install().as_user("shop") == "user"


@pytest.mark.parametrize("place", ["attempts/db/other-1/tree", "scratch/other-1/tree"])
def test_an_install_that_leads_to_another_tasks_checkout(project, home, place):
    made = project("flat")
    git(made.root, "clone", "-q", ".", str(home.path / place))
    assert made.install(home.path / place).as_task("shop") == "task"
    shutil.rmtree(home.path / place)
    require_own_code(made)


def test_a_setup_can_make_its_own_venv(project):
    made = project("flit").install()
    setup = "cd tree; python -m venv --without-pip .venv"
    setup += "; .venv/bin/python -c 'import sys; print(sys.prefix); import shop'"
    said = made.as_task(setup)
    assert said.startswith(f"{made.tree}/.venv\n") and "No module named 'shop'" in said


def test_another_sitecustomize_still_runs(project):
    made = project("flit", files={"tools/sitecustomize.py": "print('theirs')"}).install()
    (made.tree / "tools/sitecustomize.py").write_text("print('ours')")
    made.env["PYTHONPATH"] = f"{made.root}/tools"
    assert made.as_task("shop").split() == ["ours", "task"]


def test_which_ignored_files_come_from_the_users_checkout(project):
    made = project("flit", files={"src/speed.c": "int x;", "src/shop/version.py": ""}).install()
    (made.root / "src/shop/_version.py").write_text("print('1.0')")
    (made.root / f"src/shop/speed{EXTENSION_SUFFIXES[0]}").touch()
    find = "python -c \"import importlib.util as u; print(u.find_spec('shop.speed').origin)\""
    assert made.as_task("python -c 'import shop._version'") == "1.0"
    assert made.as_task(find).startswith(str(made.root))
    (made.tree / "src/speed.c").write_text("broken")
    assert "src/speed.c differs in this checkout" in made.as_task(find)
    (made.tree / "src/shop/version.py").unlink()
    assert "No module named" in made.as_task("python -c 'import shop.version'")


def test_an_ignored_dependency_in_the_checkout_stays(project):
    made = project()
    (made.root / "vendor").mkdir()
    (made.root / "vendor/dependency.py").write_text("print('found')")
    (made.site / "dependency.pth").write_text(f"{made.root}/vendor")
    assert made.as_task("python -c 'import dependency'") == "found"


def test_a_loader_of_a_build_backend_is_refused(project, tmp_path):
    made = project()
    (made.site / "shop-editable.pth").write_text("import _shop_editable_loader")
    loader = made.site / "_shop_editable_loader.py"
    loader.write_text(f"install('shop', {{'shop'}}, {str(tmp_path / 'another project/build')!r}, ['ninja'])")
    require_redirectable(made.env, made.root)
    loader.write_text(f"install('shop', {{'shop'}}, {str(made.root / 'build/cp311')!r}, ['ninja'])")
    with pytest.raises(InvalidInput, match=r"shop-editable\.pth cannot be pointed.*deactivate"):
        require_redirectable(made.env, made.root)
    with pytest.raises(InvalidInput):
        made.as_task("true")


def test_variables_follow_tracked_paths(tmp_path):
    root, tree = make_repo(tmp_path / "repo", {"bin/tool": "", "lib/a.js": ""}), tmp_path / "tree"
    (tmp_path / "alias").symlink_to(root)
    env = {
        "PATH": f"{root}/bin:{root}/node_modules/.bin::/nowhere",
        "NODE_PATH": f"{tmp_path}/alias/lib",
        "PROJECT": str(root),
    }
    same = {"DATA": f"{root}/untracked.db", "HOME": str(root), "OTHER": f"{root}-2", "URL": f"file://{root}"}
    assert redirect(env | same, root, tree, tmp_path / "scratch") == same | {
        "PATH": f"{tree}/bin:{tree}/node_modules/.bin:{root}/node_modules/.bin::/nowhere",
        "NODE_PATH": f"{tree}/lib",
        "PROJECT": str(tree),
    }


def test_an_environment_that_leads_elsewhere_costs_no_process_and_no_file(repo, tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert redirect(os.environ, repo, tmp_path / "tree", tmp_path / "scratch") == dict(os.environ)
    assert not (tmp_path / "scratch").exists()
