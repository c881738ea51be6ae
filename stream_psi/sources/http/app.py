"""The ASGI application of `POST /v1/monitors/NAME/events`."""

import asyncio
import gzip
import hashlib
import hmac
import io
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stream_psi import clock, limits
from stream_psi.http_server import create_error_response
from stream_psi.sources.http.request_queue import (
    IngestRequest,
    InvalidBodyError,
    Receipt,
    RequestError,
    RequestQueue,
)

_PATH = "/v1/monitors/{monitor}/events"
# KServe gives a request and its response, and a transformer's and a predictor's copies, one id.
_CLOUD_EVENT_KEY_HEADERS = ("ce-id", "ce-source", "ce-type", "ce-component")
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


@dataclass(frozen=True, slots=True)
class AccessRules:
    """What the listener accepts. A reload replaces it as a whole.

    Attributes:
        token: The bearer token, or None if any local process may post.
        monitors: The running monitors with `source: http`.
        broken_monitors: The monitors whose config or baseline cannot be loaded.
    """

    token: str | None = None
    monitors: Collection[str] = ()
    broken_monitors: Collection[str] = ()


class IngestApp:
    """Validates requests, queues them, and sends their outcomes.

    Args:
        queue: Passes the requests to the worker.

    Attributes:
        asgi: The application to serve.
        rules: What it accepts.
    """

    def __init__(self, queue: RequestQueue) -> None:
        self.asgi = Starlette(
            routes=[Route(_PATH, self._post_events, methods=["POST"])],
            exception_handlers={HTTPException: _describe_route},
        )
        # A client may not follow a redirect of a POST, and may take its 307 for success.
        self.asgi.router.redirect_slashes = False
        self.rules = AccessRules()
        self._queue = queue
        # Only the event loop's thread uses these.
        self._pending_count = 0
        self._pending_bytes = 0

    async def _post_events(self, request: Request) -> Response:
        try:
            self._authorize(request)
            receipt = await self._store_request(request)
        except RequestError as error:
            return create_error_response(error.status, str(error), _ERROR_HEADERS.get(error.status))
        except ClientDisconnect:
            return create_error_response(400, "the body is incomplete")
        return JSONResponse(
            {
                "rows": receipt.row_count,
                "rejected_rows": receipt.rejected_row_count,
                "duplicate": receipt.is_duplicate,
            }
        )

    def _authorize(self, request: Request) -> None:
        rules = self.rules
        if rules.token is not None:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(token.strip().encode("latin-1"), rules.token.encode())
            if scheme.lower() != "bearer" or not is_valid:
                raise RequestError(401, "send ingest.token as Authorization: Bearer TOKEN")
        elif "origin" in request.headers:  # Any web page can make a browser post to loopback.
            raise RequestError(403, "a request from a browser needs ingest.token")
        monitor = request.path_params["monitor"]
        if monitor not in rules.monitors:
            if monitor in rules.broken_monitors:
                raise RequestError(503, "this monitor's config is invalid; run stream-psi check")
            raise RequestError(404, "no monitor with source http has this name")

    async def _store_request(self, request: Request) -> Receipt:
        try:
            return await self._store_body(request)
        except InvalidBodyError as error:
            # A copy: the traceback references the body, whose bytes are no longer reserved.
            rejection = InvalidBodyError(error.status, str(error))
        queued = IngestRequest(b"", [], None, clock.now_ms(), rejection)
        return await self._await_checkpoint(request, queued)

    async def _store_body(self, request: Request) -> Receipt:
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise InvalidBodyError(415, "Content-Encoding must be gzip or absent")
        _validate_size(int(request.headers.get("content-length", 0)))
        reserved_bytes = 0
        try:
            chunks = []
            async for chunk in request.stream():
                _validate_size(reserved_bytes + len(chunk))
                reserved_bytes += self._reserve_bytes(len(chunk))
                chunks.append(chunk)
            payload = b"".join(chunks)
            chunks.clear()
            if encoding != "identity":
                payload = await asyncio.to_thread(_decompress, payload)
                reserved_bytes += self._reserve_bytes(len(payload) - reserved_bytes)
            headers = request.headers
            queued = IngestRequest(
                payload, _convert_headers(headers), _hash_key(headers), clock.now_ms()
            )
            return await self._await_checkpoint(request, queued)
        finally:
            self._pending_bytes -= reserved_bytes

    def _reserve_bytes(self, byte_count: int) -> int:
        if self._pending_bytes + byte_count > limits.MAX_PENDING_REQUEST_BYTES:
            raise RequestError(
                429, f"{limits.MAX_PENDING_REQUEST_BYTES:,} bytes are pending; retry later"
            )
        self._pending_bytes += byte_count
        return byte_count

    async def _await_checkpoint(self, request: Request, queued: IngestRequest) -> Receipt:
        if self._pending_count >= limits.MAX_PENDING_REQUESTS:
            raise RequestError(
                429, f"{limits.MAX_PENDING_REQUESTS:,} requests are pending; retry later"
            )
        queued.outcome.set_running_or_notify_cancel()  # A disconnect must not cancel it.
        self._pending_count += 1
        try:
            self._queue.put(request.path_params["monitor"], [queued])
            outcome = await asyncio.wrap_future(queued.outcome)
        finally:
            self._pending_count -= 1
        if isinstance(outcome, RequestError):
            raise RequestError(outcome.status, str(outcome))
        return outcome


async def _describe_route(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "this port serves only POST /v1/monitors/NAME/events"
    return create_error_response(error.status_code, message, error.headers)


def _validate_size(byte_count: int) -> None:
    if byte_count > limits.MAX_MESSAGE_BYTES:
        raise InvalidBodyError(
            413, f"the body is over {limits.MAX_MESSAGE_BYTES:,} bytes; send fewer rows a request"
        )


def _decompress(body: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(body)) as file:
            payload = file.read(limits.MAX_MESSAGE_BYTES + 1)
    except OSError, EOFError, zlib.error:
        raise InvalidBodyError(400, "the body is not valid gzip; check Content-Encoding") from None
    _validate_size(len(payload))
    return payload


def _convert_headers(headers: Headers) -> list[tuple[str, bytes | str | None]]:
    """Map the HTTP binding of CloudEvents to its Kafka binding, so one config serves both."""
    converted: list[tuple[str, bytes | str | None]] = []
    for name, value in headers.items():
        raw_value = value.encode("latin-1")
        if name.startswith("ce-"):
            converted.append((f"ce_{name[3:]}", unquote(raw_value)))
        elif name not in _CREDENTIAL_HEADERS:
            converted.append((name, raw_value))
    return converted


def _hash_key(headers: Headers) -> str | None:
    """Return a fixed-size digest of the idempotency key. The store never holds a client's id."""
    if key := headers.get("idempotency-key"):
        parts = [key]
    elif headers.get("ce-id"):
        parts = [headers.get(name, "") for name in _CLOUD_EVENT_KEY_HEADERS]
    else:
        return None
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
