"""PostgreSQL with one superuser and a new database for each test."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

from tests.servers.process import HOST, Server, find_program, reserve_port, run_command

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "shared_buffers": "32MB",
    "max_connections": 200,
    "fsync": "off",  # Only a crash of the machine would show the difference.
}


class Postgres(Server):
    """`stop()` is a fast shutdown and `kill()` an immediate one, as in a crash."""

    stop_signal = signal.SIGINT

    def __init__(self):
        packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        self._bin = (
            Path(find_program("initdb", *packaged, hint="apt-get install postgresql"))
            .resolve()
            .parent
        )
        super().__init__()
        self.port = reserve_port()
        self.user, self.password = "monitor", secrets.token_hex(12)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            shutil.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self.process_options = {
                "user": nobody.pw_uid,
                "group": nobody.pw_gid,
                "extra_groups": [],
            }

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{database}"

    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, sql, url=None):
        """Run SQL through psql and return its rows, one a line."""
        return run_command(self._bin / "psql", "-XAtq", "-c", sql, url or self.url()).strip()

    def prepare(self):
        password = self.directory / "password"
        password.write_text(self.password)
        password.chmod(0o644)
        run_command(
            *(self._bin / "initdb", "--pgdata=data", "--no-sync", "--encoding=UTF8", "--locale=C"),
            *(f"--username={self.user}", f"--pwfile={password}", "--auth=scram-sha-256"),
            cwd=self.directory,
            **self.process_options,
        )

    def get_command(self):
        settings = [f"--{key}={value}" for key, value in _SETTINGS.items()]
        return [self._bin / "postgres", "-D", "data", "-p", self.port, *settings]

    def is_ready(self):
        probe = [
            self._bin / "pg_isready",
            "-q",
            "-h",
            HOST,
            "-p",
            str(self.port),
            "-U",
            self.user,
            "-d",
            "postgres",
        ]
        return subprocess.run(probe, check=False).returncode == 0

    def kill(self):
        # Backends have process groups of their own, so only the postmaster can end them all.
        if self.is_running:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
