"""Vectors, text and extra fields, in every format."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_psi.data.batch import to_list
from stream_psi.formats import RecordDecoder, discover_fields
from stream_psi.tables import open_table
from tests.formats.helpers import decode, make_monitor, parse_column, unzip_messages
from tests.formats.messages import (
    FORMATS,
    arrow_stream,
    avro_datum,
    dumps,
    encode_messages,
    make_events,
    protobuf_types,
)

ROWS = [
    {"x": 1.0, "embedding": [0.5, 1.0, 2.0], "review": " Good\n", "meta": {"app": "7.1"}},
    {"x": 2.0, "embedding": [1.5, 0.0, 4.0], "review": "", "meta": {"app": "7.2"}},
    {"x": 3.0, "embedding": [2.5, 8.0, 0.0], "review": "süß", "meta": {"app": "7.2"}},
]
AVRO_TYPES = {
    "x": "double",
    "embedding": ["null", {"type": "array", "items": "float"}],
    "review": "string",
    "meta": {"type": "map", "values": "string"},
}
PROTO = """
syntax = "proto3";
message Event {
  double x = 1; repeated float embedding = 2; string review = 3; map<string, string> meta = 4;
}
"""


def encode_rows(format_name, rows, directory):
    """Return the payloads and the monitor's config."""
    if format_name == "json":
        return list(map(dumps, rows)), {}
    if format_name == "kserve":
        return [dumps({"instances": [row]}) for row in rows], {"format": "kserve"}
    if format_name == "arrow":
        return [arrow_stream(pa.Table.from_pylist(rows))], {"format": "arrow"}
    if format_name == "avro":
        fields = [{"name": name, "type": avro_type} for name, avro_type in AVRO_TYPES.items()]
        schema = {"type": "record", "name": "Event", "fields": fields}
        (directory / "event.avsc").write_text(json.dumps(schema))
        config = {"format": "avro", "schema_file": directory / "event.avsc"}
        return [avro_datum(schema, row) for row in rows], config
    event_class = protobuf_types(directory, PROTO)("Event")
    config = {"format": "protobuf", "schema_file": directory / "event.binpb"}
    return [event_class(**row).SerializeToString() for row in rows], config


parametrize_formats = pytest.mark.parametrize(
    "format_name", ["json", "kserve", "avro", "protobuf", "arrow"]
)


@parametrize_formats
def test_vectors_and_text_are_unchanged(format_name, tmp_path):
    payloads, config = encode_rows(format_name, ROWS, tmp_path)
    schema = {"embedding": "vector", "review": "text"}

    columns = RecordDecoder(make_monitor(**config), schema).decode(payloads).rows.columns

    for name in schema:
        assert to_list(columns[name]) == [row[name] for row in ROWS]
    assert isinstance(columns["embedding"], np.ndarray) == (format_name in ("protobuf", "arrow"))


@parametrize_formats
def test_irregular_vectors_keep_their_rows(format_name, tmp_path):
    embeddings = [[0.5, 1.0, 2.0], [1.0], None]
    rows = [row | {"embedding": vector} for row, vector in zip(ROWS, embeddings, strict=True)]
    payloads, config = encode_rows(format_name, rows, tmp_path)

    result = decode(payloads, {"x": "number", "embedding": "vector"}, **config)

    assert result.columns == {"x": [1, 2, 3], "embedding": embeddings}


@parametrize_formats
def test_discovered_fields_match_parquet(format_name, tmp_path):
    payloads, config = encode_rows(format_name, ROWS, tmp_path)
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")

    names = discover_fields(make_monitor(**config), payloads)

    assert names == ["x", "embedding", "review", "meta.app"]
    assert names == list(open_table(tmp_path / "rows.parquet").column_names)


def test_tensor_is_read_as_vector():
    tensor = {"name": "embedding", "shape": [2, 2], "datatype": "FP32", "data": [1, 2, 3, 4]}

    result = decode([dumps({"inputs": [tensor]})] * 2, {"embedding": "vector"}, format="kserve")

    assert result.columns["embedding"] == [[1, 2], [3, 4]] * 2


@pytest.mark.parametrize("format_name", FORMATS)
def test_extra_fields_align_with_rows(format_name, tmp_path, registry):
    rows = make_events(30, numeric=2, categorical=2, missing=0.2)
    topic = encode_messages(format_name, rows, tmp_path, registry.url, rows_per_message=4)
    where = topic.monitor_config.get("where", {}) | {"cat_1": ["level_1", "level_2", None]}
    monitor = make_monitor(**topic.monitor_config | {"where": where})
    schema = {"num_00": "number"}
    payloads, headers = unzip_messages(topic.messages)
    names = discover_fields(monitor, payloads, headers, schema=schema)

    records = RecordDecoder(monitor, schema, extra_fields=names).decode(payloads, headers)

    expected = [row for row in rows if row["cat_1"] in where["cat_1"]]
    extra = {name.removeprefix("features."): c for name, c in records.extra_columns.items()}
    assert list(extra) == list(rows[0])
    assert parse_column(extra["cat_0"], "level") == [row["cat_0"] for row in expected]
    assert parse_column(records.rows.columns["num_00"], "number") == [
        row["num_00"] for row in expected
    ]


def test_metadata_fields_are_discovered():
    monitor = make_monitor(rows_at="data")
    payloads = [dumps({"source": {"db": "a"}, "data": [{"x": 1}, {"x": 2}]}), b'{"ping": 1}']
    headers = [[("producer", b"p1")], [("probe", b"1")]]
    names = discover_fields(monitor, payloads, headers, include_metadata=True)

    records = RecordDecoder(monitor, {"x": "number"}, extra_fields=names).decode(payloads, headers)

    assert {name: parse_column(c, "level") for name, c in records.extra_columns.items()} == {
        "$.source.db": ["a", "a"],
        "x": ["1", "2"],
        "header:producer": ["p1", "p1"],
    }
