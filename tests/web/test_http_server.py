"""Slow clients block nothing, and are disconnected."""

import json
import socket
import threading
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from starlette.responses import Response

from stream_psi.errors import InputError
from stream_psi.http_server import HttpServer
from tests.servers.process import HOST, fetch_url
from tests.web.fixture import make_baseline, make_day


def send_bytes(url, data):
    client = socket.socket()
    client.settimeout(30)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.connect((HOST, urlsplit(url).port))
    client.sendall(data)
    return client


def test_half_sent_requests_block_nothing(service):
    service.add_monitor(make_baseline())
    thread_count = threading.active_count()
    with ExitStack() as stack:
        for _ in range(1000):
            stack.enter_context(send_bytes(service.url, b"GET / HTTP/1.1\r\nHost: loc"))
        assert fetch_url(f"{service.url}/-/healthy") == b"healthy\n"
        assert threading.active_count() <= thread_count


def test_stalled_readers_block_nothing(service, monkeypatch):
    def encode_endlessly(_store, _query):
        while True:
            yield b" " * 2**16

    monkeypatch.setattr("stream_psi.web.app.encode_reports", encode_endlessly)
    service.add_monitor(make_baseline()).feed(make_day(0), make_day(1))
    request = b"GET /api/reports HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(16):
            assert stack.enter_context(send_bytes(service.url, request)).recv(12) == b"HTTP/1.1 200"
        assert b"shop" in fetch_url(service.url)
        assert b'monitor="shop"' in fetch_url(f"{service.url}/metrics")


@pytest.mark.parametrize(
    "data",
    [b"", b"GET / HT", b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf"],
)
def test_incomplete_request_times_out(data):
    async def read_body(scope, receive, send):
        while (await receive()).get("more_body"):
            pass

    server = HttpServer(read_body, HOST, 0, client_timeout_s=0.1)
    with server.serve(), send_bytes(server.url, data) as client:
        assert client.recv(1) == b""


def test_stalled_reader_times_out():
    disconnected = threading.Event()

    async def send_large_body(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for _ in range(64):
            await send({"type": "http.response.body", "body": bytes(2**20), "more_body": True})
        disconnected.set()

    server = HttpServer(send_large_body, HOST, 0, client_timeout_s=0.5)
    with server.serve(), send_bytes(server.url, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"):
        assert disconnected.wait(30)


def test_exception_text_is_not_logged(caplog):
    async def fail(scope, receive, send):
        raise ValueError("secret-value")

    server = HttpServer(fail, HOST, 0)
    with server.serve(), pytest.raises(HTTPError, match="500"):
        fetch_url(server.url)
    assert "secret-value" not in caplog.text


def test_port_in_use_is_input_error():
    server = HttpServer(Response(), HOST, 0)
    with server.serve(), pytest.raises(InputError, match="cannot listen"):
        HttpServer(Response(), HOST, urlsplit(server.url).port)


def test_unknown_path_lists_routes(service):
    with pytest.raises(HTTPError, match="404") as raised:
        fetch_url(f"{service.url}/metrics/")
    assert "/api/reports" in json.load(raised.value)["error"]
