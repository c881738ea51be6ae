"""The read-only HTTP port: probes, metrics, the reports API and the status UI."""

from collections.abc import AsyncIterator, Iterator
from http import HTTPStatus

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from stream_psi.errors import InputError
from stream_psi.exporter.exposition import Exposition
from stream_psi.http_server import HttpServer, create_error_response
from stream_psi.runtime.status import ProbeResult, StatusProvider
from stream_psi.store.database import StoreUnavailableError
from stream_psi.web.explorer.live import LiveResources
from stream_psi.web.explorer.query import PageQuery
from stream_psi.web.pages.render import SECURITY_HEADERS
from stream_psi.web.pages.runbook import render_runbook
from stream_psi.web.pages.views import render_status_page
from stream_psi.web.reports_api import encode_reports

_METRICS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MAX_QUERY_LENGTH = 4096
_READER_THREAD_COUNT = 3
_SCRAPE_THREAD_COUNT = 2
_RESPONSE_HEADERS = frozendict(
    {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", **SECURITY_HEADERS}
)


class StatusServer(HttpServer):
    """Serves the state of `status_provider` on `host` and `port`."""

    def __init__(self, status_provider: StatusProvider, host: str, port: int) -> None:
        super().__init__(_StatusApp(status_provider), host, port)


class _StatusApp:
    """Probes run on the event loop. Scrapes and readers have separate thread pools."""

    def __init__(self, status_provider: StatusProvider) -> None:
        self._status_provider = status_provider
        self._reader_limiter = CapacityLimiter(_READER_THREAD_COUNT)
        self._scrape_limiter = CapacityLimiter(_SCRAPE_THREAD_COUNT)
        self._exposition = Exposition(status_provider)
        self._app = Starlette(
            routes=[
                Route("/", self._get_status_page),
                Route("/explorer/{resource}", self._get_explorer_resource),
                Route("/runbook", self._get_runbook),
                Route("/metrics", self._get_metrics),
                Route("/api/reports", self._get_reports),
                Route("/-/healthy", self._get_liveness),
                Route("/-/ready", self._get_readiness),
            ],
            middleware=[Middleware(GZipMiddleware, compresslevel=1)],
            exception_handlers={
                HTTPStatus.NOT_FOUND: _handle_unknown_path,
                InputError: _handle_error,
                StoreUnavailableError: _handle_error,
            },
        )
        self._app.router.redirect_slashes = False  # A redirect would drop a proxy's prefix.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        if len(scope["query_string"]) > _MAX_QUERY_LENGTH:
            response = create_error_response(
                HTTPStatus.REQUEST_URI_TOO_LONG,
                f"a query is at most {_MAX_QUERY_LENGTH} characters",
            )
            await response(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    async def _get_status_page(self, request: Request) -> Response:
        status, body = await to_thread.run_sync(
            render_status_page,
            self._status_provider,
            request.query_params,
            limiter=self._reader_limiter,
        )
        return HTMLResponse(body, status)

    async def _get_explorer_resource(self, request: Request) -> Response:
        def encode_resource() -> bytes:
            resources = LiveResources(self._status_provider, PageQuery.parse(request.query_params))
            return msgspec.json.encode(resources.build_resource(request.path_params["resource"]))

        body = await to_thread.run_sync(encode_resource, limiter=self._reader_limiter)
        return Response(body, media_type="application/json")

    async def _get_runbook(self, _request: Request) -> Response:
        return HTMLResponse(await to_thread.run_sync(render_runbook, limiter=self._reader_limiter))

    async def _get_metrics(self, _request: Request) -> Response:
        body = await to_thread.run_sync(self._exposition.render, limiter=self._scrape_limiter)
        return Response(body, media_type=_METRICS_MEDIA_TYPE)

    async def _get_reports(self, request: Request) -> Response:
        chunks = encode_reports(self._status_provider.store, request.query_params)
        first_chunk = await self._read_chunk(chunks)  # Raises before the status line is sent.

        async def stream_body() -> AsyncIterator[bytes]:
            # A thread is held only while a chunk is built, so a stalled reader holds none.
            yield first_chunk
            while chunk := await self._read_chunk(chunks):
                yield chunk

        return StreamingResponse(stream_body(), media_type="application/json")

    async def _read_chunk(self, chunks: Iterator[bytes]) -> bytes:
        return await to_thread.run_sync(lambda: next(chunks, b""), limiter=self._reader_limiter)

    async def _get_liveness(self, _request: Request) -> Response:
        return _create_probe_response("healthy", self._status_provider.get_liveness())

    async def _get_readiness(self, _request: Request) -> Response:
        return _create_probe_response("ready", self._status_provider.get_readiness())


def _create_probe_response(success_text: str, probe: ProbeResult) -> Response:
    lines = [success_text, *probe.problems] if probe.is_ok else probe.problems
    status = HTTPStatus.OK if probe.is_ok else HTTPStatus.SERVICE_UNAVAILABLE
    return PlainTextResponse("".join(f"{line}\n" for line in lines), status)


async def _handle_unknown_path(_request: Request, _error: Exception) -> Response:
    return create_error_response(
        HTTPStatus.NOT_FOUND, "try /, /runbook, /metrics, /api/reports, /-/healthy or /-/ready"
    )


async def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, StoreUnavailableError):
        return create_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    return create_error_response(HTTPStatus.BAD_REQUEST, str(error))
