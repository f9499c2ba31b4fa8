"""A PostgreSQL cluster of the tests' own, on loopback, from whatever server binaries the machine has."""

import contextlib
import glob
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

PASSWORD = "hunter2-secret"

# Read on import: tests replace PATH.
_PLACES = [
    os.environ.get("POSTGRES_BIN", ""),
    *os.get_exec_path(),
    *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
    *glob.glob("/opt/homebrew/opt/postgresql*/bin"),
]
BINARIES = next((Path(place) for place in _PLACES if place and Path(place, "initdb").exists()), None)
_IS_REQUIRED = bool(os.environ.get("REQUIRE_POSTGRES"))


class Cluster:
    def __init__(self, folder, settings):
        self._folder = folder
        self._settings = settings
        self._numbers = itertools.count(1)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    @classmethod
    @contextlib.contextmanager
    def start_new(cls, settings="-c fsync=off", under="/tmp"):
        if BINARIES is None:
            (pytest.fail if _IS_REQUIRED else pytest.skip)(
                "no PostgreSQL server: install one or set POSTGRES_BIN"
            )
        # Not under pytest's folder, which the server's user could not enter.
        with tempfile.TemporaryDirectory(prefix="orchestra-pg-", dir=under) as folder:
            cluster = cls(Path(folder), settings)
            Path(folder, "password").write_text(PASSWORD)
            for path in (folder, f"{folder}/password") if os.geteuid() == 0 else ():
                shutil.chown(path, "nobody")
            flags = [
                "--auth=scram-sha-256",
                "--pwfile=password",
                "--encoding=UTF8",
                "--no-locale",
                "--no-sync",
            ]
            cluster._run("initdb", "--username=tester", *flags)
            cluster.start()
            try:
                yield cluster
            finally:
                cluster.stop()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= {self._settings}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        """As a crash would."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, name=None, template="template1"):
        """One that has the name already is replaced."""
        name = name or f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
            # Newer servers would copy it through their log.
            by_files = "STRATEGY FILE_COPY" if connection.info.server_version >= 15_00_00 else ""
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {by_files}")
        return self.url(name)

    def _run(self, program, *arguments):
        # The server refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        user = (
            {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        )
        done = subprocess.run(
            [BINARIES / program, *arguments],
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data"), "PATH": os.defpath},
            capture_output=True,
            text=True,
            **user,
        )
        assert done.returncode == 0, done.stdout + done.stderr
