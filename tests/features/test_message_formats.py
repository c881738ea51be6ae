"""Vector and text columns give the same parts from every message format."""

import io
import json

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from stream_psi import Baseline
from stream_psi.baselines.binner import Binner
from stream_psi.config import MonitorConfig
from stream_psi.data.batch import RowBatch
from stream_psi.formats import RecordDecoder
from tests.formats import messages

VECTORS = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32).tolist()
TEXTS = ["ab é"[: 1 + index % 4] * (1 + index % 7) for index in range(200)]
ROWS = [{"v": vector, "t": text} for vector, text in zip(VECTORS, TEXTS, strict=True)]


def encode_json(directory):
    return {}, [json.dumps(row).encode() for row in ROWS]


def encode_avro(directory):
    vector_type = ["null", {"type": "array", "items": "float"}]
    fields = [{"name": "v", "type": vector_type}, {"name": "t", "type": "string"}]
    schema = {"type": "record", "name": "Event", "fields": fields}
    (directory / "event.avsc").write_text(json.dumps(schema))
    streams = [io.BytesIO() for _ in ROWS]
    for stream, row in zip(streams, ROWS, strict=True):
        fastavro.schemaless_writer(stream, schema, row)
    config = {"format": "avro", "schema_file": directory / "event.avsc"}
    return config, [stream.getvalue() for stream in streams]


def encode_protobuf(directory):
    source = 'syntax = "proto3"; message Event { repeated float v = 1; string t = 2; }'
    event_class = messages.protobuf_types(directory, source)("Event")
    config = {"format": "protobuf", "schema_file": directory / "event.proto"}
    return config, [event_class(**row).SerializeToString() for row in ROWS]


def encode_arrow(directory):
    table = pa.Table.from_pylist(ROWS)
    with pa.ipc.new_stream(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return {"format": "arrow"}, [stream.getvalue()]


def encode_kserve_v1(directory):
    return {"format": "kserve"}, [json.dumps({"instances": ROWS}).encode()]


def encode_kserve_v2(directory):
    inputs = [
        {"name": "v", "datatype": "FP32", "shape": [200, 6], "data": np.ravel(VECTORS).tolist()},
        {"name": "t", "datatype": "BYTES", "shape": [200], "data": TEXTS},
    ]
    return {"format": "kserve"}, [json.dumps({"inputs": inputs}).encode()]


@pytest.mark.parametrize(
    "encode",
    [encode_json, encode_avro, encode_protobuf, encode_arrow, encode_kserve_v1, encode_kserve_v2],
)
def test_format_gives_same_bins(encode, tmp_path):
    columns = {"v": VECTORS, "t": TEXTS}
    baseline = Baseline.fit(columns, vector=["v"], text=["t"]).frozen
    config, payloads = encode(tmp_path)
    monitor = MonitorConfig(topic="events", baseline="baseline.json", **config)
    decoder = RecordDecoder(monitor, baseline.required_columns)

    rows = decoder.decode(payloads, [None] * len(payloads), np.zeros(len(payloads), np.int64)).rows

    expected = Binner(baseline).bin_rows(RowBatch(len(ROWS), columns))
    np.testing.assert_array_equal(Binner(baseline).bin_rows(rows).codes, expected.codes)
