"""Starting, finding and stopping the two daemons. The relay imports this: standard library only."""

import contextlib
import os
import signal
import socket
import sys
import time

from orchestra import locks
from orchestra.errors import DaemonError
from orchestra.home import Home, make_pipe_folder

START_SECONDS = 60
STOP_SECONDS = 15
# A log is rotated at this size. The previous one is kept as NAME.log.1.
LOG_BYTES = 5 * 1024 * 1024
_KEPT_VARIABLES = (
    *("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "USER", "LOGNAME", "TZ", "PYTHONPATH"),
    # Behind a company's proxy, nothing reaches GitHub, a remote or a webhook without these.
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy"),
    *("no_proxy", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "NODE_EXTRA_CA_CERTS"),
)
_KEPT_PREFIXES = ("PG", "ORCHESTRA_SCREEN")
# macOS's own libraries can crash in a child that was forked without exec. A fork saves a start of Python.
_MAY_FORK = sys.platform == "linux"
_DETACHED = "ORCHESTRA_DETACHED"


def python_module(module: str) -> list[str]:
    """The command that runs one of our modules, whatever packages lie in its directory."""
    return [sys.executable, "-P", "-m", module]


def _ask_worker_to_start(requests: str, name: str) -> bool:
    """Ask a task's worker to start a daemon, out of reach of the task's supervisor. False if it is gone."""
    try:
        fifo = os.open(requests, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    os.write(fifo, name.encode())
    os.close(fifo)
    return True


def _rotate(log: "os.PathLike[str]") -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.stat(log).st_size >= LOG_BYTES:
            os.replace(log, f"{log}.1")


class Daemon:
    """A process of which each home and database has at most one, reached on a Unix socket."""

    def __init__(self, name: str, module: str) -> None:
        self.name = name
        self.module = module
        self.command = python_module(module)

    def pid(self, home: Home) -> int | None:
        """The daemon must not call this itself: opening and closing its lock file would drop the lock."""
        return locks.holder_of(home.run_file(f"{self.name}.lock"))

    def try_connect(self, home: Home) -> socket.socket | None:
        """A connection, if the daemon is running."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(home.socket_path(f"{self.name}.sock"))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        return connection

    def connect(self, home: Home) -> socket.socket:
        """A connection, starting the daemon first if need be: once, however many callers race."""
        if connection := self.try_connect(home):
            return connection
        requests = os.environ.get("ORCHESTRA_RUNNER", "")
        if requests.startswith(f"{home.path}/") and _ask_worker_to_start(requests, self.name):
            return self._wait_for_worker(home)
        with locks.exclusive(home.run_file(f"{self.name}.starting")):
            # Try twice, in case the first one is killed while it starts.
            if connection := self.try_connect(home) or self._start(home) or self._start(home):
                return connection
        raise DaemonError(f"The {self.name} did not start. See {home.run_file(f'{self.name}.log')}.")

    def stop(self, home: Home, only: int | None = None) -> bool:
        """End the daemon and wait until it is gone. False if it was not running, or not as the pid `only`."""
        pid = self.pid(home)
        if pid is None or only not in (None, pid):
            return False
        for number in (signal.SIGTERM, signal.SIGKILL):
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                return True
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline:
                if self.pid(home) != pid:
                    return True
                time.sleep(0.01)
        raise DaemonError(f"The {self.name} (pid {pid}) does not end, even on SIGKILL.")

    def _wait_for_worker(self, home: Home) -> socket.socket:
        deadline = time.monotonic() + START_SECONDS
        while not (connection := self.try_connect(home)):
            if time.monotonic() > deadline:
                raise DaemonError(
                    f"This task's worker did not start the {self.name}. See the worker's output."
                )
            time.sleep(0.05)
        return connection

    def _start(self, home: Home) -> socket.socket | None:
        """None if the daemon died without reporting an error."""
        import subprocess

        kept = {k: v for k, v in os.environ.items() if k in _KEPT_VARIABLES or k.startswith(_KEPT_PREFIXES)}
        log_path = home.run_file(f"{self.name}.log")
        _rotate(log_path)
        with open(log_path, "ab") as log:
            try:
                # Its stdout closes once it listens. Anything written there is why it cannot.
                error = subprocess.run(
                    self.command,
                    cwd="/",
                    env=kept | home.environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                    timeout=START_SECONDS,
                ).stdout.decode(errors="replace")
            except subprocess.TimeoutExpired:
                error = f"The {self.name} did not start within {START_SECONDS}s. See {log_path}."
        connection = self.try_connect(home)
        if error.strip() and not connection:
            raise DaemonError(error.strip())
        return connection

    def detach(self, home: Home) -> "RunningDaemon":
        """In the daemon, before it starts any thread: leave the starter's process tree, take the lock."""
        if _MAY_FORK:
            if os.fork():
                os._exit(0)
        elif not os.environ.pop(_DETACHED, None):
            os.posix_spawn(self.command[0], self.command, {**os.environ, _DETACHED: "1"})
            os._exit(0)
        return RunningDaemon(home, self)


class RunningDaemon:
    """The lock, socket and log of a daemon, as its own process holds them."""

    def __init__(self, home: Home, daemon: Daemon) -> None:
        name = daemon.name
        make_pipe_folder(home.run_file(name).parent)
        self._address = home.socket_path(f"{name}.sock")
        self._lock_path = home.run_file(f"{name}.lock")
        self._log_path = log = home.run_file(f"{name}.log")
        # One that was started by hand writes to its terminal.
        self._has_log = log.exists() and os.path.samestat(os.fstat(2), log.stat())
        self._lock = locks.open_lock(self._lock_path)
        # A predecessor that is shutting down has closed its socket, but still holds the lock.
        deadline = time.monotonic() + STOP_SECONDS
        while not locks.try_lock(self._lock):
            # A starter that was killed leaves its daemon coming up, and the next one starts a second.
            if connection := daemon.try_connect(home):
                connection.close()
                sys.exit(0)
            if time.monotonic() > deadline:
                print(f"Another {name} (pid {locks.holder(self._lock)}) does not answer. End that process.")
                sys.exit(1)
            time.sleep(0.02)

    def listen(self) -> socket.socket:
        """Open the socket, then close stdout, which tells the starting process that the daemon is ready."""
        self.remove_socket()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._address)
        listener.listen(socket.SOMAXCONN)
        os.dup2(2, 1)
        return listener

    def remove_socket(self) -> None:
        """Remove the socket. Clients take a socket that is left behind for a crash."""
        if os.path.exists(self._address):
            os.unlink(self._address)

    def is_abandoned(self) -> bool:
        """True once the home was deleted. Nobody can reach or stop the daemon then, so it should end.

        A daemon asks every second or so, which is also when its log is rotated.
        """
        if os.fstat(self._lock).st_nlink == 0 or not self._lock_path.exists():
            return True
        if self._has_log:
            self._rotate_log()
        return False

    def _rotate_log(self) -> None:
        """By descriptor, so that tracebacks and libraries' own output move along with `logging`."""
        try:
            _rotate(self._log_path)
            log = os.open(self._log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError:  # On a full disk, keep the old file. The next call tries again.
            return
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)


SERVER = Daemon("server", "orchestra.integrations.server")
PANE_HOST = Daemon("pane-host", "orchestra.workers.panes.host")
