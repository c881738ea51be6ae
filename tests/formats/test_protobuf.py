import json
import sys

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import duration_pb2
from google.type import date_pb2

from stream_psi.errors import InputError
from stream_psi.formats import RecordDecoder
from tests.formats.helpers import decode, make_monitor
from tests.formats.messages import encode_messages, protobuf_types, registry_client, serialize
from tests.servers.process import ROOT, run_command

SHARED = 'syntax = "proto3"; package lib; message Row { double x = 1; }'
EVENT = """
syntax = "proto3";
package app;
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "shared.proto";
enum Grade { UNKNOWN = 0; GOOD = 1; }
message Event {
  double plain = 1;
  optional double maybe = 2;
  google.protobuf.DoubleValue wrapped = 3;
  Grade grade = 4;
  google.protobuf.Timestamp at = 5;
  oneof choice { int32 left = 6; string right = 7; }
  repeated float vector = 8;
  map<string, double> named = 9;
  google.protobuf.Struct loose = 10;
  lib.Row row = 11;
  Event parent = 12;
}
message Outer { message Batch { string model = 1; repeated lib.Row rows = 2; } }
"""
NUMBERS = [
    "plain",
    "maybe",
    "wrapped",
    "left",
    "vector.1",
    "named.k",
    "loose.a.0",
    "row.x",
    "parent.parent.plain",
]
SCHEMA = dict.fromkeys(NUMBERS, "number") | {"grade": "level", "at": "time"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("protos")
    (directory / "shared.proto").write_text(SHARED)
    return directory


@pytest.fixture(scope="module")
def types(directory):
    return protobuf_types(directory, EVENT)


@pytest.mark.parametrize("file", ["event.proto", "event.binpb"])
def test_unset_fields_follow_presence(types, directory, file):
    full = types("app.Event")(
        plain=1, maybe=0, wrapped={"value": 0}, left=0, vector=[0, 2], named={"k": 3}, grade=1
    )
    full.at.FromMilliseconds(1500)
    full.loose.update({"a": [4]})
    full.row.x, full.parent.parent.plain = 5, 6
    values = [
        full.SerializeToString(),
        b"",
        types("app.Event")(grade=7, right="r").SerializeToString(),
    ]

    result = decode(
        values, SCHEMA, format="protobuf", schema_file=directory / file, message_type="Event"
    )

    assert [list(row.values()) for row in result.rows] == [
        [1, 0, 0, 0, 2, 3, 4, 5, 6, "GOOD", 1500],
        [0, *[None] * 8, "UNKNOWN", None],
        [0, *[None] * 8, "7", None],
    ]


@pytest.mark.parametrize(
    "options", [{}, {"schema.id.serializer": header_schema_id_serializer}], ids=["id", "guid"]
)
def test_nested_type_is_found_by_index(types, registry, options):
    batch, event, client = (
        types("app.Outer.Batch"),
        types("app.Event"),
        registry_client(registry.url),
    )
    batches = [batch(model="a", rows=[{"x": 1}, {}]), batch(model="b", rows=[{"x": 2}])]
    messages = serialize(ProtobufSerializer(batch, client, options), batches)
    messages += serialize(ProtobufSerializer(event, client, options), [event(plain=1)])
    config = {"format": "protobuf", "registry": {"url": registry.url}, "rows_at": "rows"}

    selected = decode(
        messages, {"x": "number"}, message_type="Outer.Batch", where={"model": "a"}, **config
    )
    unfiltered = decode(messages, {"x": "number"}, **config)

    assert (selected.columns["x"], selected.skipped_count) == ([1, 0], 2)
    assert (unfiltered.columns["x"], unfiltered.rejected) == ([1, 0, 2], {2: "malformed"})


def test_too_many_rows_are_rejected(types, directory):
    config = {"schema_file": directory / "event.binpb", "message_type": "Batch", "rows_at": "rows"}

    assert decode([b"\x12\0" * 100_001], {"x": "number"}, format="protobuf", **config).rejected == {
        0: "too_large"
    }


@pytest.mark.parametrize(
    ("file", "name", "message_pattern"),
    [
        ("event.binpb", None, "message_type is needed.*app.Event, app.Outer"),
        ("event.binpb", "app.Evnt", "did you mean 'app.Event'"),
        ("absent.proto", None, "No such file"),
        ("broken.proto", None, r"does not compile: .*broken\.proto:1"),
        ("broken.txt", None, r"must be a \.proto file"),
    ],
)
def test_invalid_schema_or_type_is_named(types, directory, file, name, message_pattern):
    for broken in ("broken.proto", "broken.txt"):
        (directory / broken).write_text('syntax = "proto3"; message {')

    with pytest.raises(InputError, match=message_pattern):
        decode([], SCHEMA, format="protobuf", schema_file=directory / file, message_type=name)


def test_wrong_wire_type_is_rejected(types, directory, tmp_path):
    other_types = protobuf_types(
        tmp_path,
        'syntax = "proto3"; message E { float plain = 1; int32 left = 6; int32 new = 99; }',
    )
    values = [
        other_types("E")(plain=1, left=2).SerializeToString(),
        other_types("E")(left=2, new=3).SerializeToString(),
    ]

    result = decode(
        values,
        {"left": "number"},
        format="protobuf",
        schema_file=directory / "event.binpb",
        message_type="Event",
    )

    assert (result.columns["left"], result.rejected) == ([2], {0: "malformed"})
    assert "has plain in another type" in result.causes[0]


PROTO2 = """
syntax = "proto2";
message Row { optional int32 x = 1; }
message Event {
  repeated Row listed = 1; map<string, Row> named = 2;
  map<int32, Event> nested = 3; map<string, int32> m = 4;
}
"""


def test_paths_reach_into_lists_and_maps(tmp_path):
    event = protobuf_types(tmp_path, PROTO2)("Event")
    value = event(
        listed=[{"x": 1}, {"x": 2}], named={"a": {"x": 3}}, nested={7: {"listed": [{"x": 4}]}}
    )
    values = [
        value.SerializeToString(),
        event(m={"a": 1}).SerializeToString().replace(b"\x01a", b"\x09a"),
    ]
    config = {
        "format": "protobuf",
        "schema_file": tmp_path / "event.binpb",
        "message_type": "Event",
    }
    paths = ["listed[1].x", "listed[2].x", "listed.x", "named.a.x", "m.a", "nested.7.listed[0].x"]

    result = decode(values, dict.fromkeys(paths, "number"), **config)

    assert (list(result.rows[0].values()), result.rejected) == (
        [2, None, None, 3, None, 4],
        {1: "malformed"},
    )
    assert decode(values[:1], {"x": "number"}, rows_at="nested.7.listed", **config).rows == [
        {"x": 4}
    ]
    assert decode(values[:1], {"a.x": "number"}, rows_at="named", **config).rows == [{"a.x": 3}]


COMMON_TYPES = """
syntax = "proto3";
import "confluent/type/decimal.proto";
import "google/protobuf/duration.proto";
import "google/type/date.proto";
message Event {
  google.type.Date day = 1;
  confluent.type.Decimal amount = 2;
  google.protobuf.Duration wait = 3;
}
"""


def test_common_imports_need_no_files(tmp_path):
    (tmp_path / "event.proto").write_text(COMMON_TYPES)
    fields = [
        date_pb2.Date(year=2013, month=2, day=9),
        decimal_pb2.Decimal(value=(1250).to_bytes(2), scale=2),
        duration_pb2.Duration(seconds=1, nanos=500_000_000),
    ]
    payload = b"".join(
        bytes([number << 3 | 2, field.ByteSize()]) + field.SerializeToString()
        for number, field in enumerate(fields, 1)
    )
    schema = {"day": "time", "amount": "number", "wait": "number"}

    result = decode([payload], schema, format="protobuf", schema_file=tmp_path / "event.proto")

    assert result.rows == [{"day": 1_360_386_000_000, "amount": 12.5, "wait": 1.5}]


def test_other_oneof_member_is_featureless(tmp_path):
    event_class = protobuf_types(
        tmp_path,
        'syntax = "proto3"; message Scored { double x = 1; } message Ping {} '
        "message Event { oneof body { Scored scored = 1; Ping ping = 2; } }",
    )("Event")
    payloads = [event_class(**body).SerializeToString() for body in ({"ping": {}}, {"scored": {}})]
    config = {"schema_file": tmp_path / "event.binpb", "message_type": "Event"}

    result = decode(payloads, {"scored.x": "number"}, format="protobuf", **config)

    assert (result.columns["scored.x"], result.featureless) == ([0], [0])


MEMORY_SCRIPT = """
import json, resource, sys
from stream_psi.formats import RecordDecoder
from tests.formats.helpers import decode, make_monitor

rows_at, feature_count = json.loads(sys.argv[2])
schema = {f"f{index}": "number" for index in range(1, feature_count + 1)}
config = dict(format="protobuf", schema_file=sys.argv[1], message_type="Batch", rows_at=rows_at)
decode([b"\\x0a\\0"], schema, **config)
start_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
result = decode([b"\\x0a\\0", b"\\x0a\\0" * 2**21], schema, **config)
growth_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_kb) / 1024
print(json.dumps([result.message_indices, list(result.rejected.items()), growth_mb]))
"""


@pytest.mark.parametrize(
    ("rows_at", "feature_count", "expected"),
    [("rows", 202, [[0], [[1, "too_large"]]]), (None, 1, [[0, 1], []])],
    ids=["rows", "unread"],
)
def test_long_list_takes_bounded_memory(tmp_path, rows_at, feature_count, expected):
    """Parsed with its own type, this 4 MiB list of empty records takes over 3 GB."""
    fields = " ".join(f"double f{index} = {index};" for index in range(1, 203))
    protobuf_types(
        tmp_path,
        f'syntax = "proto3"; message Row {{ {fields} }} '
        "message Batch { repeated Row rows = 1; double f1 = 2; }",
    )
    arguments = [tmp_path / "event.binpb", json.dumps([rows_at, feature_count])]

    *outcome, growth_mb = json.loads(
        run_command(sys.executable, "-c", MEMORY_SCRIPT, *arguments, cwd=ROOT)
    )

    assert outcome == expected
    assert growth_mb < 150


def test_cut_first_frame_is_rejected_alone(tmp_path, registry):
    rows = [{"x": 1.5}, {"x": 2.5}]
    topic = encode_messages("protobuf-registry", rows, tmp_path, registry.url)
    schema_id = topic.messages[0][0][:5]

    result = decode([schema_id, *topic.messages], {"x": "number"}, **topic.monitor_config)

    assert (result.rows, result.rejected) == (rows, {0: "malformed"})


@pytest.mark.parametrize(("label", "part_count"), [("", 1), ("repeated", 50)])
def test_only_row_lists_are_split(tmp_path, label, part_count):
    protobuf_types(tmp_path, f'syntax = "proto3"; message Event {{ {label} Event rows = 1; }}')
    monitor = make_monitor(format="protobuf", schema_file=tmp_path / "event.binpb", rows_at="rows")

    decoder = RecordDecoder(monitor, {f"x{index}": "number" for index in range(1000)})

    assert len(decoder.split([b"\x0a\0" * 3000] * 50)) == part_count
    assert len(decoder.split([b"\x0a\xf0\x2e" + b"\x10\x01" * 3000] * 50)) == 1  # One wide row.
