"""PgBouncer in transaction mode, in front of the test PostgreSQL."""

import shutil
import socket

from tests.servers.process import HOST, Server, find_program, reserve_port


class PgBouncer(Server):
    """Shares one server connection among all clients, so any session state would collide."""

    def __init__(self, postgres):
        self._program = find_program(
            "pgbouncer", "/usr/sbin/pgbouncer", hint="apt-get install pgbouncer"
        )
        super().__init__()
        self.port = reserve_port()
        self._postgres = postgres
        self.process_options = postgres.process_options  # Neither server runs as root.
        if self.process_options:
            shutil.chown(self.directory, self.process_options["user"])

    def create_database(self):
        """Create an empty database, and return its URL through the pooler."""
        url = self._postgres.create_database()
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def prepare(self):
        credentials = f'"{self._postgres.user}" "{self._postgres.password}"\n'
        (self.directory / "users.txt").write_text(credentials)
        (self.directory / "pgbouncer.ini").write_text(
            "[databases]\n"
            f"* = host={HOST} port={self._postgres.port}\n"
            "[pgbouncer]\n"
            f"listen_addr = {HOST}\n"
            f"listen_port = {self.port}\n"
            "unix_socket_dir =\n"
            "auth_type = scram-sha-256\n"
            "auth_file = users.txt\n"
            "pool_mode = transaction\n"
            "default_pool_size = 1\n"
        )

    def get_command(self):
        return [self._program, "pgbouncer.ini"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
