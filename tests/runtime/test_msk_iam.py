"""IAM authentication, with fake credentials against a loopback server that records the token."""

import base64
import hashlib
import hmac
import os
import socket
import struct
import threading
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from stream_psi.config import KafkaConfig
from stream_psi.errors import InputError
from stream_psi.sources.kafka.admin import TopicAdmin
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from tests.servers.process import HOST, reserve_port

REGION = "eu-north-1"
SECRET_KEY = "fake-secret-key"
METADATA = 3
SASL_HANDSHAKE = 17
API_VERSIONS = 18
SASL_AUTHENTICATE = 36
SASL_AUTHENTICATION_FAILED = 58


def encode_string(value):
    return struct.pack(">h", len(value)) + value


class FakeBroker:
    """Speaks Kafka's protocol as far as SaslAuthenticate, which it refuses."""

    def __init__(self):
        self.port = reserve_port()
        self.tokens = []
        self.listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._serve_connections, daemon=True).start()

    def _serve_connections(self):
        with suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                with suppress(OSError), connection, connection.makefile("rb") as stream:
                    while size := stream.read(4):
                        request = stream.read(int.from_bytes(size))
                        response = request[4:8] + self._create_response(request)
                        connection.sendall(len(response).to_bytes(4) + response)

    def _create_response(self, request):
        api_key = int.from_bytes(request[:2])
        if api_key == API_VERSIONS:
            versions = (
                (METADATA, 4),
                (SASL_HANDSHAKE, 1),
                (API_VERSIONS, 3),
                (SASL_AUTHENTICATE, 0),
            )
            entries = b"".join(struct.pack(">hhhx", key, 0, version) for key, version in versions)
            return struct.pack(">hb", 0, len(versions) + 1) + entries + bytes(5)
        if api_key == SASL_HANDSHAKE:
            return struct.pack(">hi", 0, 1) + encode_string(b"OAUTHBEARER")
        self.tokens.append(request.partition(b"auth=Bearer ")[2].partition(b"\1")[0].decode())
        error = struct.pack(">h", SASL_AUTHENTICATION_FAILED) + encode_string(b"Access denied")
        return error + bytes(4)


def compute_signature(url):
    """AWS Signature Version 4 of a presigned GET, from its specification."""
    query = dict(parse_qsl(url.query))
    signed = {
        key: query[key] for key in sorted(query) if key not in ("X-Amz-Signature", "User-Agent")
    }
    request_lines = [
        "GET",
        "/",
        urlencode(signed, quote_via=quote),
        f"host:{url.netloc}",
        "",
        "host",
    ]
    request = "\n".join([*request_lines, hashlib.sha256().hexdigest()])
    scope = [query["X-Amz-Date"][:8], REGION, "kafka-cluster", "aws4_request"]
    request_hash = hashlib.sha256(request.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", query["X-Amz-Date"], "/".join(scope), request_hash])
    key = f"AWS4{SECRET_KEY}".encode()
    for part in (*scope, text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@pytest.fixture(autouse=True)
def _isolate_credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        (tmp_path / name).touch()
        monkeypatch.setenv(name, str(tmp_path / name))


def create_admin(port):
    config = KafkaConfig(
        bootstrap_servers=f"{HOST}:{port}",
        msk_iam_region=REGION,
        options={"security.protocol": "SASL_PLAINTEXT"},
    )
    return TopicAdmin(ClientFactory(config), "inferences", timeout_s=1)


def test_broker_receives_signed_token(monkeypatch, wait_until):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FAKEACCESSKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    broker = FakeBroker()
    with broker.listener:
        admin = create_admin(broker.port)

        def is_denied():
            with pytest.raises(BrokerError) as caught:
                admin.list_topics()
            return "allow kafka-cluster:Connect" in str(caught.value) and str(caught.value)

        message = wait_until(is_denied)
        admin.close()
    token = broker.tokens[0]
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert url.netloc == f"kafka.{REGION}.amazonaws.com"
    assert query["Action"] == "kafka-cluster:Connect"
    assert query["X-Amz-Signature"] == compute_signature(url)
    assert token not in message


def test_missing_credentials_are_named():
    with pytest.raises(InputError, match="no AWS credentials were found"):
        create_admin(reserve_port())
