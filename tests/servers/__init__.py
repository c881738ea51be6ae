"""Real servers on loopback. Each is a context manager, so benchmarks can use it without pytest."""

from tests.servers.process import ServerNotInstalledError, reserve_port, wait_until

__all__ = ["ServerNotInstalledError", "reserve_port", "wait_until"]
