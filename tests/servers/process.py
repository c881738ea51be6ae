"""The base of every test server: a port, a temporary directory and a child process."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]
DOWNLOADS = ROOT / ".servers"

_PORTS = range(*map(int, os.environ.get("TEST_PORT_RANGE", "12000-32000").split("-")))
_reserved = []
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ServerNotInstalledError(Exception):
    """A server or tool is not installed. The test is skipped, with this message."""


def find_program(*names, hint):
    """The path of the first of `names` that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    raise ServerNotInstalledError(f"{names[0]} is not installed: {hint}")


def reserve_port():
    """A loopback TCP port that no other test process will be given.

    It is below the ephemeral range, so no outgoing connection takes it while its server is
    stopped. Binding the UDP port of the same number reserves it.
    """
    while True:
        address = (HOST, secrets.choice(_PORTS))
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            socket.create_server(address).close()
        except OSError:
            reservation.close()
        else:
            _reserved.append(reservation)
            return address[1]


def wait_until(condition, timeout=60, message=None, interval=0.05):
    """Return `condition`'s first true result. `message` (or a callable) explains a timeout."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            detail = (
                message()
                if callable(message)
                else message or getattr(condition, "__qualname__", condition)
            )
            raise TimeoutError(f"still waiting after {timeout} s: {detail}")
        time.sleep(interval)
    return result


def fetch_url(url):
    """The body at a loopback address, whatever proxy the environment names."""
    with _direct.open(url, timeout=30) as response:
        return response.read()


def is_reachable(url):
    """Whether `url` answers with success."""
    try:
        fetch_url(url)
    except OSError:
        return False
    return True


def run_command(*command, **options):
    """Run a tool and return its output; a failure shows what it printed."""
    completed = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, check=False, **options
    )
    if completed.returncode:
        raise RuntimeError(
            f"{command[0]} exited with {completed.returncode}:\n"
            f"{completed.stdout}{completed.stderr}"
        )
    return completed.stdout


class Server:
    """A child process with its own directory. Ports and data survive a restart."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"stream-psi-{type(self).__name__.lower()}-"))
        self.process = None
        self.process_options = {}

    def prepare(self):
        """Write whatever the first start needs."""

    def get_command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def read_log(self):
        return (self.directory / "output.log").read_text(errors="replace")

    def start(self):
        """Start the server unless it runs, and wait until it serves."""
        if self.is_running:
            return
        with (self.directory / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*map(str, self.get_command())],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.process_options,
            )
        wait_until(
            lambda: not self.is_running or self.is_ready(), 180, lambda: self.read_log()[-4000:]
        )
        if not self.is_running:
            raise RuntimeError(f"{type(self).__name__} exited at start:\n{self.read_log()[-4000:]}")

    def stop(self):
        """Shut down cleanly."""
        if self.is_running:
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(60)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        """End the server as a crash would."""
        if self.is_running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()
