import pytest

from orchestra.workers.git import WorkRefused

from support import git, make_repo


def test_a_copy_is_known_whatever_its_line_ends(repo, attempt, files):
    git(repo, "config", "core.autocrlf", "input")
    (repo / "env.log").write_bytes(b"CUSTOMER=acme\r\nPLAN=gold\r\n")
    assert "backup" not in files(attempt("cp env.log backup", copy=["env.log"]).commit("Work"))


def test_a_tiny_file_is_no_secret(repo, attempt, files):
    (repo / "local.log").write_text("{}\n")
    assert "new.json" in files(attempt("echo '{}' >new.json", copy=["local.log"]).commit("Work"))


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("NEXTAUTH_URL", "http://localhost:3000", False),
        ("AUTH_PROVIDER", "google", False),
        ("TOKEN_TTL", "604800", False),
        ("PRIVATE_KEY_PATH", "keys/dev.pem", False),
        ("AUTH_URL", "http://me:made-up@localhost", True),
        ("AUTH_URL", "http://localhost/?key=made-up", True),
        ("AUTH_TOKEN", "made-up", True),
    ],
)
def test_a_setting_about_a_secret_is_not_one(repo, attempt, name, value, is_secret):
    (repo / "env.log").write_text(f"MODE=test\n{name}={value}\n")
    tree = attempt(f"echo '{value}' >notes", copy=["env.log"])
    if is_secret:
        with pytest.raises(WorkRefused, match="secret"):
            tree.commit("Work")
    else:
        assert git(repo, "show", f"{tree.commit('Work')}:notes") == value


@pytest.mark.parametrize("path", ["lib/env.log", "x/y/env.log"])
def test_a_copied_file_in_a_submodule_is_secret_and_so_are_the_others(repo, tmp_path, attempt, files, path):
    library = make_repo(tmp_path / "library", {".gitignore": "*.log\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", library.as_uri(), "lib")
    git(repo, "commit", "-qm", "Add")
    (repo / "x/y").mkdir(parents=True)
    for name in (copied := ["lib/env.log", "x/y/env.log"]):
        (repo / name).write_text(f"KEY=made-up-{name}\n")
    assert "backup" not in files(attempt(f"cp {path} backup", copy=copied).commit("Work"))
