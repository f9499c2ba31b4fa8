"""Where things live on this machine. The relay imports this, so it stays on the standard library."""

import errno
import os
import stat
import sys
import zlib
from pathlib import Path

from orchestra.errors import Forbidden, InvalidInput, OrchestraError

MAX_SOCKET_PATH = 100
# The home as a sandboxed task sees it: a socket that leads to the server, and no state.
SANDBOX_HOME = Path("/run/orchestra-sandbox")
# This file marks a folder whose FIFOs and sockets are in /tmp.
PIPES_ELSEWHERE = "pipes-are-in-tmp"
_MAC_FOLDER = "Library/Application Support"


class Home:
    """A folder of state, and the database that goes with it."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, database: str | os.PathLike[str] | None = None
    ) -> None:
        chosen = path or os.environ.get("ORCHESTRA_HOME")
        self.path = Path(chosen or _default_home()).expanduser().resolve()
        address = os.fspath(database or os.environ.get("ORCHESTRA_DB") or self.path / "orchestra.db")
        self.database = absolute_address(address)
        settings = self.path if chosen else _settings_folder()
        # Children are told the settings file, since ORCHESTRA_HOME alone would move it for them.
        inherited = None if path else os.environ.get("ORCHESTRA_CONFIG")
        self.settings_file = Path(inherited or settings / "config.toml")

    @property
    def is_sandboxed(self) -> bool:
        return self.path == SANDBOX_HOME

    def original_path(self, path: str) -> str:
        """A path in the home as it was before any move, for names that must stay the same."""
        if sys.platform != "darwin":
            return path
        from orchestra import mac_home

        return mac_home.original_path(self.path, path)

    def environment(self) -> dict[str, str]:
        """The variables by which a child process finds this same home."""
        return {
            "ORCHESTRA_HOME": str(self.path),
            "ORCHESTRA_DB": self.database,
            "ORCHESTRA_CONFIG": str(self.settings_file),
        }

    def folder(self, *names: str) -> Path:
        """A folder in the home, made on first use. The home itself is owner-only."""
        if self.is_sandboxed:
            raise Forbidden("Orchestra's files are out of a sandbox's reach. Use `orchestra call`, or MCP.")
        folder = self.path.joinpath(*names)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o700)
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                f"Cannot use {folder} for Orchestra's files: {error.strerror}. "
                "Point ORCHESTRA_HOME at a folder of your own."
            ) from error
        return folder

    def landing_lock(self, goal_id: str) -> Path:
        """Held by whoever is going to land a goal when it is done: `orchestra run`, or the server."""
        return self.run_file(f"land-{_digest(self.original_path(self.database) + goal_id)}.lock")

    def run_file(self, name: str) -> Path:
        """A daemon's lock, log or socket. Each database used from this home has its own daemons."""
        return self.folder("run", _digest(self.original_path(self.database))) / name

    def socket_path(self, name: str) -> str:
        """The address of a socket in the home, through a short symlink if the home's path is too long."""
        path = (self.path if self.is_sandboxed else pipe_folder(self.run_file(name).parent)) / name
        if len(os.fsencode(path)) <= MAX_SOCKET_PATH:
            return str(path)
        return str(_short_link(path.parent) / name)

    def root_token(self) -> str:
        path = self.folder() / "root.token"
        if not path.exists():
            # Linking a finished file means that racing processes all read the same whole token.
            draft = path.with_name(f"root.token.{os.urandom(6).hex()}")
            write_private(draft, os.urandom(32).hex())
            try:
                os.link(draft, path)
            except FileExistsError:
                pass
            finally:
                draft.unlink()
        return path.read_text().strip()


def write_private(path: Path, text: str, sync: bool = True) -> None:
    """Replace a file whole, readable by its owner alone."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def absolute_address(database: str) -> str:
    """A database's URL, or for SQLite its absolute path: the same from any directory."""
    scheme, is_url, rest = database.partition("://")
    if is_url and scheme.partition("+")[0] != "sqlite":
        return database
    if is_url:
        from urllib.parse import unquote

        database = unquote(rest[1:].partition("?")[0])
    if database in ("", ":memory:"):
        raise InvalidInput("A database in memory would lose its tasks. Give the path of a file.")
    return str(Path(database).expanduser().resolve())


def checkout_around(directory: Path) -> Path | None:
    """The root of the git checkout that a directory is in, found without starting git."""
    return next((folder for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)


def make_pipe_folder(folder: Path) -> Path:
    """Where a folder's FIFOs and sockets go. Some disks cannot hold them: a Windows drive under WSL, say."""
    if not (folder / PIPES_ELSEWHERE).exists():
        probe = folder / f".{os.urandom(6).hex()}"
        try:
            os.mkfifo(probe)
            probe.unlink()
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
                raise
            (folder / PIPES_ELSEWHERE).touch()
    return pipe_folder(folder)


def pipe_folder(folder: Path) -> Path:
    """What `make_pipe_folder` chose."""
    if not (folder / PIPES_ELSEWHERE).exists():
        return folder
    (elsewhere := _private_tmp() / f"pipes-{_digest(str(folder))}").mkdir(exist_ok=True)
    return elsewhere


def _default_home() -> Path:
    given = os.environ.get("XDG_STATE_HOME")
    home = Path(given or Path.home() / ".local/state") / "orchestra"
    if given or sys.platform != "darwin":
        return home
    from orchestra import mac_home

    return mac_home.move(Path.home() / _MAC_FOLDER / "orchestra", home)


def _settings_folder() -> Path:
    default = _MAC_FOLDER if sys.platform == "darwin" else ".config"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / default) / "orchestra"


def _digest(text: str) -> str:
    data = os.fsencode(text)
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _private_tmp() -> Path:
    # Not TMPDIR: it can be long too, and callers must agree on the place.
    folder = Path(f"/tmp/orchestra-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise OrchestraError(f"{folder} is not private to you. Remove it.")
    return folder


def _short_link(target: Path) -> Path:
    links = _private_tmp()
    link = links / _digest(str(target))
    if not link.is_symlink():
        draft = links / os.urandom(6).hex()
        draft.symlink_to(target)
        draft.replace(link)
    return link
