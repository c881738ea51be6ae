import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import avro.io
import avro.schema
import fastavro
import pytest

from stream_psi.errors import InputError
from stream_psi.formats import RecordDecoder, discover_fields
from stream_psi.formats.avro.flat_schema import FlatSchema
from stream_psi.formats.avro.schema import AvroSchema
from stream_psi.formats.projection import Projection
from stream_psi.formats.query import MonitorQuery
from tests.formats.helpers import INVALID, decode, make_monitor
from tests.formats.messages import avro_datum

X = {"x": "number"}


def make_record(name="Event", **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": avro_type} for key, avro_type in fields.items()],
    }


def make_logical(avro_type, name, **attributes):
    return {"type": avro_type, "logicalType": name, **attributes}


@pytest.fixture
def write_schema(tmp_path):
    def write(schema):
        (tmp_path / "event.avsc").write_text(json.dumps(schema))
        return {"format": "avro", "schema_file": tmp_path / "event.avsc"}

    return write


def frame_datum(registry, schema, datum):
    return (
        b"\0"
        + registry.register("s", {"schema": json.dumps(schema)}).to_bytes(4)
        + avro_datum(schema, datum)
    )


def test_apache_avro_types_are_read(write_schema):
    schema = make_record(
        amount=make_logical("bytes", "decimal", precision=6, scale=2),
        either=["null", "long", "string"],
        grade={"type": "enum", "name": "Grade", "symbols": ["A", "B"]},
        at=["null", make_logical("long", "timestamp-micros")],
        day=make_logical("int", "date"),
        inner=["null", make_record("Inner", v={"type": "array", "items": "float"})],
        tags={"type": "map", "values": "boolean"},
    )
    datum = {
        "amount": Decimal("-12.50"),
        "either": "7",
        "grade": "B",
        "at": datetime(1970, 1, 2, tzinfo=UTC),
    }
    datum |= {"day": date(1970, 1, 2), "inner": {"v": [0, 0.5]}, "tags": {"new": True}}
    avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))).write(
        datum, avro.io.BinaryEncoder(out := io.BytesIO())
    )
    types = {"amount": "number", "either": "number", "grade": "level", "at": "time", "day": "time"}

    result = decode(
        [out.getvalue()],
        types | {"inner.v.1": "number", "tags.new": "level"},
        **write_schema(schema),
    )

    assert list(result.rows[0].values()) == [
        -12.5,
        7,
        "B",
        86_400_000,
        86_400_000 + 5 * 3_600_000,
        0.5,
        "true",
    ]


@pytest.mark.parametrize(("unit", "per_ms"), [("millis", 1), ("micros", 1000), ("nanos", 10**6)])
def test_local_timestamp_uses_timezone(write_schema, unit, per_ms):
    schema = make_record(
        x="int",
        utc=make_logical("long", f"timestamp-{unit}"),
        wall=make_logical("long", f"local-timestamp-{unit}"),
    )
    time_ms = 1_360_368_000_000
    value = avro_datum(schema, {"x": 1, "utc": time_ms * per_ms, "wall": time_ms * per_ms})

    result = decode([value], {"utc": "time", "wall": "time"}, **write_schema(schema))

    assert result.rows == [{"utc": time_ms, "wall": time_ms + 5 * 3_600_000}]


def test_schema_versions_mix_in_batch(registry):
    values = [
        frame_datum(registry, make_record(x="int"), {"x": 1}),
        frame_datum(registry, make_record(y="string", x="double"), {"x": 2.5, "y": "new"}),
        frame_datum(registry, make_record("Click", page="string"), {"page": "home"}),
    ]

    result = decode(values, X | {"y": "level"}, format="avro", registry={"url": registry.url})

    assert (result.columns, result.featureless) == (
        {"x": [1, 2.5], "y": [None, "new"]},
        [2],
    )


def test_reader_schema_gives_defaults(registry, write_schema):
    fields = [
        {"name": "x", "type": "double", "aliases": ["old"]},
        {"name": "y", "type": "int", "default": 9},
    ]
    config = write_schema(make_record() | {"fields": fields}) | {"registry": {"url": registry.url}}

    result = decode(
        [frame_datum(registry, make_record(old="int"), {"old": 1})], X | {"y": "number"}, **config
    )

    assert result.rows == [{"x": 1, "y": 9}]


def test_references_are_followed(registry):
    inner = make_record("lib.Inner", x="int")
    registry.register("inner", {"schema": json.dumps(inner)})
    references = [{"name": "lib.Inner", "subject": "inner", "version": 1}]
    outer = make_record(before=["null", "lib.Inner"], after=["null", "lib.Inner"])
    frame = b"\0" + registry.register(
        "s", {"schema": json.dumps(outer), "references": references}
    ).to_bytes(4)

    values = [frame + b"\0\2\6", frame + b"\2\6\0"]  # An insert of 3, then its delete.
    result = decode(values, X, format="avro", registry={"url": registry.url}, rows_at="after")

    assert (result.rows, result.skipped_count) == ([{"x": 3}], 1)


def test_deep_recursion_is_rejected(write_schema):
    result = decode(
        [b"\2\0", b"\2\2" * 1_000_000],
        X,
        **write_schema(make_record(x="int", next=["null", "Event"])),
    )

    assert (result.rows, result.rejected) == ([{"x": 1}], {1: "too_large"})


def test_framed_message_suggests_registry(registry, write_schema):
    schema = make_record(x="int")

    assert (
        "set registry.url"
        in decode([frame_datum(registry, schema, {"x": 1})], X, **write_schema(schema)).causes[0]
    )


@pytest.mark.parametrize(
    "schema",
    [{"type": "nothing"}, 3, make_record(x={"type": "array", "items": make_record("Empty")})],
)
def test_invalid_schema_file_is_named(write_schema, schema):
    with pytest.raises(InputError, match=r"schema_file: .*event\.avsc is not a usable Avro schema"):
        decode([], X, **write_schema(schema))


@pytest.mark.parametrize(
    ("avro_type", "value", "level"),
    [
        (make_logical("long", "timestamp-micros"), 2**63 - 1, INVALID),
        (make_logical("int", "date"), -(2**31), INVALID),
        (make_logical("string", "uuid"), "", None),
        (make_logical("bytes", "decimal", precision=9), b"\x7f" * 900_000, INVALID),
    ],
    ids=["timestamp", "date", "uuid", "decimal"],
)
def test_bad_logical_value_keeps_row(write_schema, avro_type, value, level):
    datum = avro_datum(make_record(x="int", odd=avro_type["type"]), {"x": 1, "odd": value})

    result = decode(
        [datum], X | {"odd": "level"}, **write_schema(make_record(x="int", odd=avro_type))
    )

    assert result.rows == [{"x": 1, "odd": level}]


def test_debezium_types_are_read(write_schema):
    decimal = make_record("Decimal", scale="int", value="bytes") | {
        "connect.name": "io.debezium.data.VariableScaleDecimal"
    }
    schema = make_record(
        x=["null", decimal],
        y="Decimal",
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
    )
    datum = {
        "x": {"scale": 2, "value": b"\x04\xe2"},
        "y": {"scale": -1, "value": b"\xff"},
        "day": 15745,
    }

    result = decode(
        [avro_datum(schema, datum)], X | {"y": "number", "day": "time"}, **write_schema(schema)
    )

    assert result.rows == [{"x": 12.5, "y": -10, "day": 1_360_386_000_000}]


def test_other_encodings_are_named(write_schema, registry):
    schema = make_record(x="int")
    fastavro.writer(container := io.BytesIO(), schema, [{"x": 1}])
    fastavro.json_writer(text := io.StringIO(), schema, [{"x": 1}])

    for config in (write_schema(schema), {"format": "avro", "registry": {"url": registry.url}}):
        first, second = decode([container.getvalue(), text.getvalue().encode()], X, **config).causes

        assert "container file" in first
        assert "format: json" in second


def test_narrow_row_lists_are_split(write_schema):
    schema = make_record(rows={"type": "array", "items": make_record("Row", x0="int")})
    decoder = RecordDecoder(
        make_monitor(rows_at="rows", **write_schema(schema)),
        {f"x{index}": "number" for index in range(1000)},
    )

    assert len(decoder.split([avro_datum(schema, {"rows": [{"x0": 1}] * 3000})] * 10)) == 10


def test_union_of_references_is_read(registry):
    scored = make_record("app.Scored", x="double")
    ping = make_record("app.Ping", host="string")
    references = []
    for schema in (scored, ping):
        registry.register(schema["name"], {"schema": json.dumps(schema)})
        references.append({"name": schema["name"], "subject": schema["name"], "version": 1})
    union = {"schema": '["app.Scored", "app.Ping"]', "references": references}
    frame = b"\0" + registry.register("inferences-value", union).to_bytes(4)
    payloads = [frame + avro_datum([scored, ping], datum) for datum in ({"host": "a"}, {"x": 1.5})]

    result = decode(payloads, X, format="avro", registry={"url": registry.url})

    assert (result.rows, result.featureless) == ([{"x": 1.5}], [0])


def test_array_of_references_is_read(registry):
    scored = make_record("app.Scored", x="double")
    registry.register("scored", {"schema": json.dumps(scored)})
    array = {
        "schema": '{"type": "array", "items": "app.Scored"}',
        "references": [{"name": "app.Scored", "subject": "scored", "version": 1}],
    }
    frame = b"\0" + registry.register("inferences-value", array).to_bytes(4)
    payload = frame + avro_datum({"type": "array", "items": scored}, [{"x": 1}, {"x": 2}])

    result = decode([payload], X, format="avro", registry={"url": registry.url})

    assert result.columns["x"] == [1, 2]


def test_invalid_writer_default_is_ignored(registry):
    schema = make_record() | {"fields": [{"name": "x", "type": "double", "default": None}]}
    frame = b"\0" + registry.register("inferences-value", {"schema": json.dumps(schema)}).to_bytes(
        4
    )
    payload = frame + avro_datum(make_record(x="double"), {"x": 1.5})

    assert decode([payload], X, format="avro", registry={"url": registry.url}).rows == [{"x": 1.5}]


def test_too_many_rows_are_rejected_alone(write_schema):
    schema = {"type": "array", "items": make_record(x="int")}
    payloads = [avro_datum(schema, [{"x": 1}] * count) for count in (2, 100_001)]

    result = decode(payloads, X, **write_schema(schema))

    assert (result.columns["x"], result.rejected) == ([1, 1], {1: "too_large"})


def test_recursive_schema_is_discovered(write_schema):
    config = write_schema(make_record(x="int", next=["null", "Event"]))

    names = discover_fields(make_monitor(**config), [b"\2\2\2\0"])

    assert names == ["x", "next.x", "next.next"]


def test_reader_schema_skips_other_types(registry, write_schema):
    scored = make_record("Scored", x="int")
    union = [scored, make_record("Ping", host="string")]
    payloads = [frame_datum(registry, union, datum) for datum in ({"host": "a"}, {"x": 1})]

    result = decode(payloads, X, **write_schema(scored), registry={"url": registry.url})

    assert (result.rows, result.featureless) == ([{"x": 1}], [0])


@pytest.mark.parametrize("rows_at", ["rows", None], ids=["rows", "unread"])
def test_long_list_is_rejected_early(write_schema, rows_at):
    schema = make_record(x="int", rows={"type": "array", "items": make_record("Row", x="int")})
    row_count = 4_000_000
    payload = b"\2" + avro_datum("long", row_count) + b"\2" * row_count

    # The list has no end, so a decoder that reads all of it finds it malformed.
    result = decode([payload, b"\2\2\2\0"], X, rows_at=rows_at, **write_schema(schema))

    assert (result.rows, result.rejected) == ([{"x": 1}], {0: "too_large"})


def test_row_limit_counts_only_rows(registry, write_schema):
    rows = {"type": "array", "items": make_record("Row", x="int")}
    schema = make_record(before=rows, after=["null", {"type": "array", "items": "Row"}])
    payload = frame_datum(registry, schema, {"before": [{"x": 0}] * 100_001, "after": [{"x": 1}]})
    reader_schema = make_record(after=["null", rows])

    for config in ({"format": "avro"}, write_schema(reader_schema)):
        result = decode([payload] * 2, X, rows_at="after", registry={"url": registry.url}, **config)

        assert result.rows == [{"x": 1}] * 2


def test_flat_schema_reads_uniform_messages():
    vector = {"type": "array", "items": "float"}
    schema = make_record(x=["null", "double"], v=vector, m={"type": "map", "values": "double"})
    datum = {"x": 1.5, "v": [1.0, 2.0], "m": {"a": 3.0}}
    projection = Projection([MonitorQuery(make_monitor(), X)])

    flat = FlatSchema(AvroSchema([json.dumps(schema)]), projection.root, [datum], offset=5)

    (field,) = flat.parsed["fields"]
    assert field["type"] == {"type": "fixed", "size": 5 + len(avro_datum(schema, datum))}


@pytest.mark.parametrize("is_listed", [False, True])
def test_wide_rows_are_not_split(write_schema, is_listed):
    names = [f"x{index}" for index in range(500)]
    row_type = make_record("Row", **dict.fromkeys(names, "int"))
    row = dict.fromkeys(names, 1)
    schema = make_record(
        rows={"type": "array", "items": row_type} if is_listed else row_type,
        tags={"type": "array", "items": "string"},
    )
    payload = avro_datum(schema, {"rows": [row] if is_listed else row, "tags": []})
    monitor = make_monitor(rows_at="rows", **write_schema(schema))

    decoder = RecordDecoder(monitor, dict.fromkeys(names, "number"))

    assert len(decoder.split([payload] * 1000)) == 1


@pytest.mark.parametrize("unit", ["millis", "micros"])
def test_batch_size_does_not_change_times(write_schema, unit):
    schema = make_record(x="int", at=["null", make_logical("long", f"timestamp-{unit}")])
    epochs = [0, -1, 1_360_368_000_123, 2**63 - 1, -(2**63), 2**61 + 10**12, 3 * 10**17, None]
    payloads = [avro_datum(schema, {"x": 1, "at": epoch}) for epoch in epochs]
    types = X | {"at": "time"}

    small = decode(payloads, types, **write_schema(schema))
    large = decode(payloads + payloads[:1] * 400, types, **write_schema(schema))

    assert large.rows[: len(epochs)] == small.rows


@pytest.mark.parametrize("container", ["array", "map"])
def test_nested_default_is_applied(registry, write_schema, container):
    def make_schema(inner):
        members = {"type": container, "items" if container == "array" else "values": "Inner"}
        return make_record(first=inner, members=members)

    writer = make_schema(make_record("Inner", y="int"))
    fields = [{"name": "x", "type": "int", "default": 9}]
    config = write_schema(make_schema(make_record("Inner") | {"fields": fields}))
    members = [{"y": 1}] if container == "array" else {"0": {"y": 1}}
    payload = frame_datum(registry, writer, {"first": {"y": 1}, "members": members})

    result = decode([payload], {"members.0.x": "number"}, registry={"url": registry.url}, **config)

    assert result.rows == [{"members.0.x": 9}]


def test_reader_enum_default_is_applied(registry, write_schema):
    writer = make_record(x=["null", {"type": "enum", "name": "Grade", "symbols": ["A", "B"]}])
    reader = make_record(
        x=["null", {"type": "enum", "name": "Grade", "symbols": ["A", "X"], "default": "X"}]
    )
    payloads = [frame_datum(registry, writer, {"x": symbol}) for symbol in "AB"]
    payloads.append(payloads[0][:-1] + b"\1")  # The index -1.

    for schema, expected in ((reader, ["A", "X"]), (writer, ["A", "B"])):
        config = write_schema(schema) | {"registry": {"url": registry.url}}
        result = decode(payloads, {"x": "level"}, **config)

        assert (result.columns["x"], result.rejected) == (expected, {2: "malformed"})
