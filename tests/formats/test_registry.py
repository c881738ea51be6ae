import base64
import json
import logging
import socket

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer

from stream_psi.errors import InputError
from stream_psi.formats import DecoderUnavailableError, RecordDecoder
from stream_psi.formats.schema_registry import wire_format
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import (
    avro_schema,
    dumps,
    encode_messages,
    make_events,
    registry_client,
    serialize,
)

ROWS = make_events(20, numeric=1, categorical=0)
SCHEMA = {"num_00": "number"}


def create_decoder(url, name="avro", **options):
    return RecordDecoder(
        make_monitor(format=name, registry={"url": url, "options": options}), SCHEMA
    )


@pytest.fixture
def messages(registry):
    encoded = encode_messages("avro-registry", ROWS, registry_url=registry.url).messages
    registry.requests.clear()
    return encoded


def test_cached_schema_survives_outage(registry, messages):
    record_decoder = create_decoder(registry.url)
    decode(messages, SCHEMA, record_decoder)
    registry.outage = (500, b"")

    assert len(decode(messages, SCHEMA, record_decoder).rows) == 20
    assert registry.requests == ["/schemas/ids/1?subject=inferences-value"]


def test_header_guid_selects_schema(registry):
    options = {"schema.id.serializer": header_schema_id_serializer}
    serializer = AvroSerializer(
        registry_client(registry.url), dumps(avro_schema(ROWS)).decode(), conf=options
    )

    result = decode(serialize(serializer, ROWS), SCHEMA, create_decoder(registry.url))

    assert result.columns["num_00"] == [row["num_00"] for row in ROWS]


def test_false_guid_does_not_pause(registry, messages):
    registry.supports_guids = False
    foreign = b"\1" + b"x" * 20

    result = decode([foreign, *messages], SCHEMA, create_decoder(registry.url))

    assert (len(result.rows), result.rejected) == (20, {0: "malformed"})
    with pytest.raises(DecoderUnavailableError, match=r"check registry\.url"):
        decode([foreign], SCHEMA, create_decoder(f"{registry.url}/wrong"))


@pytest.mark.parametrize(
    "outage",
    [
        *(
            (status, {"error_code": status * 100 + 1, "message": "hunter2"})
            for status in (401, 403, 429, 500, 503)
        ),
        (404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
        (404, b"<html>hunter2</html>"),
        (200, b"<html>hunter2</html>"),
        (200, {}),
    ],
)
def test_outage_raises_without_secrets(registry, messages, outage, caplog):
    caplog.set_level(logging.DEBUG)
    record_decoder = create_decoder(registry.url.replace("//", "//user:hunter2@"))
    registry.outage = outage

    with pytest.raises(DecoderUnavailableError) as raised:
        decode(messages, SCHEMA, record_decoder)

    assert len(registry.requests) == len(set(registry.requests)) <= 2
    assert "hunter2" not in str(raised.value) + caplog.text
    registry.outage = None
    assert len(decode(messages, SCHEMA, record_decoder).rows) == 20


def test_connection_failure_is_outage(messages):
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))
        record_decoder = create_decoder(
            f"http://127.0.0.1:{idle_socket.getsockname()[1]}", timeout="0.2"
        )
        with pytest.raises(DecoderUnavailableError, match="ConnectError"):
            decode(messages, SCHEMA, record_decoder)
        idle_socket.listen()
        with pytest.raises(DecoderUnavailableError, match="Timeout"):
            decode(messages, SCHEMA, record_decoder)


def test_url_and_option_credentials_work(registry, messages):
    registry.authorization = "Basic " + base64.b64encode(b"user:p@ss").decode()
    in_url = create_decoder(registry.url.replace("//", "//user:p%40ss@"))
    in_options = create_decoder(registry.url, basic_auth_user_info="user:p@ss")

    assert (
        len(decode(messages, SCHEMA, in_url).rows)
        == len(decode(messages, SCHEMA, in_options).rows)
        == 20
    )
    with pytest.raises(DecoderUnavailableError, match="401; check the credentials"):
        decode(messages, SCHEMA, create_decoder(registry.url))


def test_unknown_id_is_fetched_once(registry, messages):
    result = decode(
        [b"\0\0\0\0\x63body", b"\0\xff\xff\xff\xffbody"] * 50 + messages,
        SCHEMA,
        create_decoder(registry.url),
    )

    assert (len(result.rows), len(result.rejected)) == (20, 100)
    assert registry.requests == [
        "/schemas/ids/99?subject=inferences-value",
        "/schemas/ids/99",
        "/schemas/ids/1?subject=inferences-value",
    ]


def test_unknown_id_is_retried_later(registry, messages, monkeypatch):
    monkeypatch.setattr(wire_format, "UNKNOWN_SCHEMA_TTL_S", 0)
    record_decoder = create_decoder(registry.url)
    schemas = registry.schemas.pop("")
    assert decode(messages[:1], SCHEMA, record_decoder).rejected == {0: "malformed"}
    registry.schemas[""] = schemas

    assert len(decode(messages, SCHEMA, record_decoder).rows) == 20


def test_other_schema_type_is_malformed(registry, messages):
    assert (
        "is avro and not protobuf"
        in decode(messages, SCHEMA, create_decoder(registry.url, "protobuf")).causes[0]
    )


@pytest.mark.parametrize(
    ("url", "options", "message_pattern"),
    [
        ("user:hunter2@127.0.0.1", {}, r"registry\.url"),
        ("http://user:hunter2/x@127.0.0.1", {}, r"registry\.url"),
        ("http://127.0.0.1", {"timeout": "hunter2"}, "timeout: must be a number"),
        ("http://127.0.0.1", {"pasword": "hunter2"}, "pasword"),
        ("http://127.0.0.1", {"basic.auth.user.info": "hunter2"}, "must be in the form"),
        ("http://127.0.0.1", {"ssl.ca.location": "hunter2.pem"}, "cannot be loaded"),
    ],
)
def test_invalid_settings_hide_values(url, options, message_pattern):
    with pytest.raises(InputError, match=message_pattern) as raised:
        create_decoder(url, **options)

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("subject", [None, ":.prod:inferences-value"])
def test_schema_in_other_context_is_found(registry, subject):
    def register(name, field_type):
        fields = [{"name": "num_00", "type": field_type}]
        schema = {"type": "record", "name": "lib.Row", "fields": fields}
        return registry.register(name, {"schema": json.dumps(schema)})

    register("row", "string")  # The default context has the same ids and subjects.
    register("other", "boolean")
    register(":.prod:row", "int")
    references = [{"name": "lib.Row", "subject": "row", "version": 1}]
    schema = {"schema": '["lib.Row"]', "references": references}
    schema_id = registry.register(":.prod:inferences-value", schema)
    config = {"format": "avro", "registry": {"url": registry.url, "subject": subject}}

    result = decode([b"\0" + schema_id.to_bytes(4) + b"\0\6"], SCHEMA, **config)

    assert result.rows == [{"num_00": 3}]


@pytest.mark.parametrize("status", [None, 501], ids=["ignored", "refused"])
def test_protobuf_text_is_compiled(registry, status):
    registry.serialized_status = status
    row = 'syntax = "proto3"; package lib; message Row { int32 x = 1; }'
    event = """
    syntax = "proto3"; import "lib/row.proto"; import "google/type/date.proto";
    message Event { lib.Row row = 1; google.type.Date day = 2; }
    """
    references = [{"name": "lib/row.proto", "subject": "row", "version": 1}]
    registry.register("row", {"schemaType": "PROTOBUF", "text": row})
    registry.register("event", {"schemaType": "PROTOBUF", "text": event, "references": references})
    registry.register("broken", {"schemaType": "PROTOBUF", "text": "message {"})
    payloads = [b"\0\0\0\0\2\0\x0a\2\x08\7", b"\0\0\0\0\3\0"]

    result = decode(
        payloads, {"row.x": "number"}, format="protobuf", registry={"url": registry.url}
    )

    assert (result.rows, result.rejected) == ([{"row.x": 7}], {1: "malformed"})
