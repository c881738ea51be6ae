"""An HTTP server for any ASGI application: uvicorn on one background thread."""

import asyncio
import resource
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from logging import CRITICAL, ERROR
from threading import Thread

import uvicorn
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream_psi.errors import InputError
from stream_psi.logs import RateLimitedLogger, format_error_location

_BACKLOG = 2048
_SHUTDOWN_TIMEOUT_S = 5
# Each connection takes a file descriptor, and the default soft limit is often 1,024.
_MIN_OPEN_FILE_LIMIT = 65_536
_WILDCARD_HOSTS = ("0.0.0.0", "::", "")


class HttpServer:
    """Serves an ASGI application. A slow client costs a socket and never a thread.

    Args:
        app: The application. Its coroutines run on the server's thread and must not block.
        host: The address to bind.
        port: The port to bind, or 0 for any free port.
        client_timeout_s: Time allowed to send a whole request, or to resume reading a response.

    Raises:
        InputError: The address cannot be bound.
    """

    def __init__(self, app: ASGIApp, host: str, port: int, *, client_timeout_s: float = 30) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind((host, port))
            self._socket.listen(_BACKLOG)
        except OSError as error:
            self._socket.close()
            raise InputError(
                f"cannot listen on {host}:{port}: {error.strerror}; choose another port"
            ) from None
        self.url = f"http://{_format_host(host)}:{self._socket.getsockname()[1]}"
        self._app = app
        self._error_logger = RateLimitedLogger(3)

        class Protocol(_TimeoutProtocol):
            timeout_s = client_timeout_s

        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            loop="asyncio",
            http=Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=CRITICAL,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        self._server = uvicorn.Server(config)

    @contextmanager
    def serve(self) -> Iterator[None]:
        """Serve until the block exits, then let pending requests finish and close the socket."""
        _raise_open_file_limit()
        thread = Thread(target=self._server.run, args=([self._socket],), name="http", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join(_SHUTDOWN_TIMEOUT_S + 1)
            self.close()

    def close(self) -> None:
        """Release the port of a server that is not serving."""
        self._socket.close()

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            # uvicorn would log the exception's text, which may quote an event or a secret.
            location = format_error_location(error)
            self._error_logger.log("http", ERROR, "request_failed", cause=location)


def create_error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a response whose body is `{"error": message}`."""
    return JSONResponse({"error": message}, status, headers)


class _TimeoutProtocol(H11Protocol):
    """Disconnects stalled clients. uvicorn itself times out only idle keep-alive connections."""

    timeout_s: float
    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.timeout_s, self._handle_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._restart_timer()
        super().pause_writing()

    def _restart_timer(self) -> None:
        self._timer.cancel()
        if self in self.connections:
            self._timer = self.loop.call_later(self.timeout_s, self._handle_timeout)

    def _handle_timeout(self) -> None:
        cycle = self.cycle
        is_awaiting_request = cycle is None or cycle.response_complete or cycle.more_body
        if is_awaiting_request or self.flow.write_paused:
            self.transport.abort()
        else:
            self._restart_timer()


def _format_host(host: str) -> str:
    if host in _WILDCARD_HOSTS:
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host


def _raise_open_file_limit() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _MIN_OPEN_FILE_LIMIT
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    if 0 <= soft_limit < limit:
        with suppress(ValueError, OSError):  # macOS caps the limit below the reported hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
