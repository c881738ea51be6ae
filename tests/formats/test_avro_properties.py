"""For random schemas, the Avro decoder agrees with Apache Avro, also beside damaged messages."""

import io
import itertools
import json
import random

import avro.io
import avro.schema
import fastavro
import pytest

from stream_psi.formats.avro.reader import MIN_FLATTENED_MESSAGES
from stream_psi.formats.field_path import format_path
from tests.formats.helpers import decode
from tests.formats.messages import avro_datum, avro_schema
from tests.formats.oracle import damage, has_key, list_paths, parse_at

PRIMITIVES = ["boolean", "int", "long", "bytes", "string", *["float", "double"] * 2]
LONGS = [0, 1, -1, 63, 64, -65, 2**31, 2**53 + 1, 2**56, -(2**63), 2**63 - 1]
STRINGS = ["", "a", "b", "é", "NA", "7", "x" * 70, "y" * 9000]


class SchemaGenerator:
    def __init__(self, rng):
        self._rng = rng
        self._names = (f"Type{index}" for index in itertools.count())

    def make_record(self, depth):
        fields = [
            {"name": name, "type": self.make_type(depth - 1)}
            for name in "abcde"[: self._rng.randint(1, 5)]
        ]
        return {"type": "record", "name": next(self._names), "fields": fields}

    def make_type(self, depth, allows_union=True):
        kinds = ["primitive"] * 4 + ["enum", "fixed"] + ["union"] * 3 * allows_union
        match self._rng.choice(kinds + ["record", "array", "map"] * (depth > 0)):
            case "primitive":
                return self._rng.choice(PRIMITIVES)
            case "enum":
                return {"type": "enum", "name": next(self._names), "symbols": ["A", "B", "C"]}
            case "fixed":
                return {"type": "fixed", "name": next(self._names), "size": self._rng.randint(1, 9)}
            case "record":
                return self.make_record(depth)
            case "array":
                return {"type": "array", "items": self.make_type(depth - 1)}
            case "map":
                return {"type": "map", "values": self.make_type(depth - 1)}
        branches = ["null", self.make_type(depth, allows_union=False)]
        if "string" not in branches and self._rng.random() < 0.3:
            branches.append("string")
        return self._rng.sample(branches, len(branches))


def make_value(rng, schema, structure_rng=None):
    """`structure_rng` chooses the union branches, array lengths and map keys."""
    structure_rng = structure_rng or rng

    def make_member(member_schema):
        return make_value(rng, member_schema, structure_rng)

    if isinstance(schema, list):
        return make_member(structure_rng.choice(schema))
    match schema if isinstance(schema, str) else schema["type"]:
        case "boolean":
            return rng.random() < 0.5
        case "int":
            return rng.choice([0, -3, 300, 2**31 - 1])
        case "long":
            return rng.choice(LONGS)
        case "float" | "double":
            return rng.choice([0.0, -1.5, 0.1, float("inf"), float("nan")])
        case "string":
            return rng.choice(STRINGS)
        case "bytes":
            return rng.choice([b"", b"a", b"\xff\0"])
        case "enum":
            return rng.choice(schema["symbols"])
        case "fixed":
            return rng.randbytes(schema["size"])
        case "record":
            return {field["name"]: make_member(field["type"]) for field in schema["fields"]}
        case "array":
            return [make_member(schema["items"]) for _ in range(structure_rng.randrange(4))]
        case "map":
            return {key: make_member(schema["values"]) for key in structure_rng.sample("klm", 2)}
    return None


def make_envelope(rows_type):
    return {"type": "record", "name": "Envelope", "fields": [{"name": "rows", "type": rows_type}]}


@pytest.mark.parametrize("is_uniform", [False, True])
@pytest.mark.parametrize("seed", range(45))
def test_batch_matches_apache_avro(seed, is_uniform, tmp_path):
    """In a uniform batch, nearly all messages have one structure, which a flat schema reads."""
    rng = random.Random(seed)
    row_schema = SchemaGenerator(rng).make_record(3)
    rows_type = [{"type": "array", "items": row_schema}, ["null", row_schema], None][seed % 3]
    schema = make_envelope(rows_type) if rows_type else row_schema
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    parsed_schema = fastavro.parse_schema(schema)
    datums = [
        make_value(rng, schema, random.Random(seed) if is_uniform and index < 20 else None)
        for index in range(30)
    ]
    payloads = [avro_datum(parsed_schema, datum) for datum in datums]
    reference = avro.io.DatumReader(avro.schema.parse(json.dumps(schema)))
    datums = [reference.read(avro.io.BinaryDecoder(io.BytesIO(payload))) for payload in payloads]
    messages = list(zip(payloads, datums, strict=True))
    if is_uniform:  # The last ten follow the first message, between two sampled ones.
        messages = [messages[0], *messages[20:], *rng.choices(messages[:20], k=400)]
        assert len(messages) >= MIN_FLATTENED_MESSAGES
    damaged_indices = rng.sample(range(len(messages)), 8 * (seed % 2))
    for index in damaged_indices:
        payload = messages[index][0]
        messages[index] = (rng.choice([payload[:-1], payload + b"\0"]), None)

    def get_rows(datum):
        rows = datum["rows"] if datum and rows_type else datum
        return rows if isinstance(rows, list) else [rows] if rows else []

    first_row = next(row for datum in datums for row in get_rows(datum))
    all_paths = list(list_paths(first_row))
    paths = rng.sample(all_paths, min(len(all_paths), 5))
    types = {format_path(path): rng.choice(["number", "level"]) for path in paths}

    result = decode(
        [payload for payload, _ in messages],
        types,
        format="avro",
        schema_file=tmp_path / "event.avsc",
        rows_at="rows" if rows_type else None,
    )

    assert result.rows == [
        {name: parse_at(row, path, types[name]) for name, path in zip(types, paths, strict=True)}
        for _, datum in messages
        for row in get_rows(datum)
        if any(has_key(row, path) for path in paths)
    ]
    assert list(result.rejected) == sorted(damaged_indices)


@pytest.mark.parametrize("seed", range(20))
def test_batch_size_does_not_change_rows(seed, tmp_path):
    """A damaged message may still be valid, so its oracle is a batch too small to be flattened."""
    rng = random.Random(seed)
    schema = SchemaGenerator(rng).make_record(2)
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    config = {"format": "avro", "schema_file": tmp_path / "event.avsc"}
    datum = make_value(rng, schema)
    payload = avro_datum(schema, datum)
    damaged = [damage(rng, payload) for _ in range(10)]
    types = {
        format_path(path): rng.choice(["number", "level", "vector"]) for path in list_paths(datum)
    }

    small = decode([payload, *damaged, payload], types, **config)
    large = decode([payload, *damaged, *[payload] * 400], types, **config)

    assert repr(large.rows[: len(small.rows)]) == repr(small.rows)
    assert large.rejected == small.rejected


@pytest.mark.parametrize("seed", range(20))
def test_invalid_for_apache_avro_is_rejected(seed, tmp_path):
    rng = random.Random(seed)
    schema = SchemaGenerator(rng).make_record(2)
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    reference = avro.io.DatumReader(avro.schema.parse(json.dumps(schema)))
    originals = [avro_datum(schema, make_value(rng, schema)) for _ in range(10)]
    payloads = [damage(rng, payload) for payload in originals * 10]
    payloads += [payload.replace(b"\2", b"\1", 1) for payload in originals]  # 1 becomes -1.

    def is_invalid(payload):
        stream = io.BytesIO(payload)
        try:
            reference.read(avro.io.BinaryDecoder(stream))
        except UnicodeDecodeError:  # The decoder replaces invalid UTF-8.
            return False
        except Exception as error:  # fastavro has no limit on the size of a varint.
            return "Varint is too long" not in str(error)
        return stream.tell() < len(payload)

    result = decode(payloads, {"a": "level"}, format="avro", schema_file=tmp_path / "event.avsc")

    assert {index for index, item in enumerate(payloads) if is_invalid(item)} <= {*result.rejected}


@pytest.mark.parametrize("seed", range(5))
def test_codes_of_one_size_are_read(seed, tmp_path):
    """The samples have codes of three bytes. The other sizes lie between two sampled messages."""
    rng = random.Random(seed)
    codes = ["JFK", "LGA", "EWR", "éa", "a\0\0", "\0\0a", "€", "007"]
    rare_codes = ["", "AB", "ABCD", None]
    rows = [{"id": rng.randbytes(8).hex(), "code": rng.choice(codes)} for _ in range(400)]
    for index, code in enumerate(rare_codes):
        rows[1 + index]["code"] = code
        rows[5 + index]["id"] = code
    rows[9] = {"id": "x" * 17, "code": "AB"}  # The message has the usual size.
    schema = avro_schema(rows)
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    payloads = [avro_datum(schema, row) for row in rows]

    result = decode(payloads, {"code": "level"}, format="avro", schema_file=tmp_path / "event.avsc")

    assert result.columns == {"code": [parse_at(row, ("code",), "level") for row in rows]}
