"""A loopback TCP proxy in front of PostgreSQL. It can drop the reply to a commit, or all bytes."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.servers.process import HOST, reserve_port


@dataclass
class _ConnectionState:
    is_writing: bool = False
    drops_reply: bool = False
    is_blackholed: bool = False


class Proxy:
    def __init__(self, server_port):
        self.port = reserve_port()
        self._server_port = server_port
        self._listener = socket.create_server((HOST, self.port))
        self.replies_to_drop = 0
        # Bytes are accepted, as by a frozen server, and those connections never work again.
        self.is_blackholing = False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        _close_socket(self._listener)

    def _accept_connections(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection((HOST, self._server_port))
            except OSError:
                client.close()
                continue
            state = _ConnectionState()
            for source, target, inspect in (
                (client, server, self._inspect_request),
                (server, client, self._inspect_reply),
            ):
                arguments = (source, target, inspect, state)
                threading.Thread(target=self._forward_bytes, args=arguments, daemon=True).start()

    def _forward_bytes(self, source, target, inspect, state):
        with suppress(OSError):  # The other direction's thread may have closed both sockets.
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                state.is_blackholed |= self.is_blackholing
                if not state.is_blackholed:
                    inspect(data, state)
                    target.sendall(data)
        _close_socket(source)
        if not state.is_blackholed or inspect == self._inspect_request:
            _close_socket(target)

    def _inspect_request(self, data, state):
        if b"SET TRANSACTION" in data:
            state.is_writing = b"READ ONLY" not in data
        state.drops_reply = state.is_writing and b"COMMIT\0" in data and self.replies_to_drop > 0

    def _inspect_reply(self, data, state):
        if state.drops_reply and b"COMMIT\0" in data:  # The server confirms the commit.
            self.replies_to_drop -= 1
            raise ConnectionAbortedError


def _close_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
