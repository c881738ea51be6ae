import io
import struct
from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from stream_psi import limits
from stream_psi.formats import RecordDecoder
from tests.formats.helpers import INVALID, decode, make_monitor
from tests.formats.messages import arrow_stream

X = {"x": "number"}
VALID = arrow_stream(pa.table({"x": [1.0]}))


def decode_arrow(values, schema=X, **config):
    return decode(values, schema, format="arrow", **config)


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
@pytest.mark.parametrize("write", [pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream])
def test_polars_ipc_is_read(write, compression):
    frame = pl.DataFrame(
        {"x": [1, None], "c": ["a", None], "d": pl.Series(["u", "v"], dtype=pl.Categorical)}
    )
    write(frame, sink := io.BytesIO(), compression=compression)

    result = decode_arrow([sink.getvalue()] * 2, X | {"c": "level", "d": "level"})

    assert result.rows == [{"x": 1, "c": "a", "d": "u"}, {"x": None, "c": None, "d": "v"}] * 2


def test_pyarrow_file_is_read():
    with pa.ipc.new_file(sink := io.BytesIO(), pa.schema({"x": pa.int8()})) as writer:
        writer.write_table(pa.table({"x": pa.array([1, 2, 3], pa.int8())}), max_chunksize=2)

    result = decode_arrow([sink.getvalue(), sink.getvalue()[:-9]])

    assert (result.columns["x"], result.rejected) == ([1, 2, 3], {1: "malformed"})


def test_paths_reach_into_structs_lists_and_maps():
    columns = {
        "s": [{"a": 1}, None, {"a": 3}],
        "v": [[0, 1], None, [0]],
        "w": [None, [7, 8], [9, 10]],
    }
    maps = pa.array([[("k", 5)], [], None], pa.map_(pa.string(), pa.int64()))
    schema = dict.fromkeys(["s.a", "v.1", "w[1]", "m.k", "s.absent", "v"], "number")

    result = decode_arrow([arrow_stream(pa.table(columns | {"m": maps}))], schema)

    assert list(result.columns.values()) == [
        [1, None, 3],
        [1, None, None],
        [None, 8, 10],
        [5, None, None],
        [None] * 3,
        [INVALID, None, INVALID],
    ]


def test_mixed_schemas_keep_naive_times():
    noon = datetime(2013, 2, 9, 12)
    tables = [
        pa.table({"x": [1], "t": pa.array([noon], pa.timestamp("ns", "UTC"))}),
        pa.table({"t": pa.array([noon], pa.timestamp("ms")), "x": ["2.5"]}),
        pa.table({"other": [1, 2]}),
        pa.table({"x": [3.0]}),
    ]

    result = decode_arrow(list(map(arrow_stream, tables)), X | {"t": "time"}, time={"field": "t"})

    assert result.columns == {"x": [1, 2.5, 3], "t": [1360411200000, 1360429200000, None]}
    assert (result.featureless, result.rejected) == ([2], {})


def make_invalid_offsets():
    stream = arrow_stream(pa.table({"x": ["ab", "cd", "ef"]}))
    return stream.replace(struct.pack("<4i", 0, 2, 4, 6), struct.pack("<4i", 0, 2**30, 4, 6))


def make_invalid_index():
    return arrow_stream(pa.table({"x": pa.DictionaryArray.from_arrays([0, 99], ["1"], safe=False)}))


@pytest.mark.parametrize(
    "make", [make_invalid_offsets, make_invalid_index, lambda: VALID + VALID, lambda: b""]
)
def test_invalid_buffers_are_malformed(make):
    result = decode_arrow([VALID, make(), VALID])

    assert (result.columns["x"], result.rejected) == ([1, 1], {1: "malformed"})


def test_truncated_stream_is_malformed():
    assert (
        len(decode_arrow([VALID[:size] for size in range(len(VALID) - 8)]).rejected)
        == len(VALID) - 8
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: arrow_stream(pa.table({"x": np.zeros(limits.MAX_MESSAGE_ROWS + 1)})),
        lambda: arrow_stream(pa.table({"x": ["a" * 70_000_000]}), compression="zstd"),
        lambda: arrow_stream(
            pa.table({"x": pa.RunEndEncodedArray.from_arrays([50_000], ["a" * 100_000])})
        ),
    ],
    ids=["rows", "compressed", "repeated"],
)
def test_decompression_limit_rejects(make):
    result = decode_arrow([VALID, make()])

    assert (result.columns["x"], result.rejected) == ([1], {1: "too_large"})


def test_split_uses_decompressed_size():
    value = arrow_stream(pa.table({"x": np.zeros(100_000)}), compression="zstd")

    assert len(RecordDecoder(make_monitor(format="arrow"), X).split([value] * 200)) >= 5


@pytest.mark.parametrize(
    "vectors",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[0, 1], [0, 2]])),
        pa.array([[0, 1], [0, 2]], pa.list_view(pa.int8())),
        pa.array([["0", "1"], ["0", "2"]], pa.large_list(pa.string_view())),
    ],
    ids=["tensor", "view", "polars-text"],
)
def test_index_reads_every_list_type(vectors):
    assert (
        decode_arrow([arrow_stream(pa.table({"v": vectors}))] * 2, {"v[1]": "number"}).columns[
            "v[1]"
        ]
        == [1, 2] * 2
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda lists: pa.DictionaryArray.from_arrays([0], lists),
        lambda lists: pa.RunEndEncodedArray.from_arrays([1], lists),
        lambda lists: pa.ExtensionArray.from_storage(pa.opaque(lists.type, "a", "b"), lists),
    ],
    ids=["dictionary", "runs", "extension"],
)
def test_encoded_list_is_not_expanded(wrap):
    lists = pa.ListArray.from_arrays(
        [0, 2**31 - 1], pa.Array.from_buffers(pa.null(), 2**31 - 1, [None])
    )

    assert decode_arrow([arrow_stream(pa.table({"x": wrap(lists)})), VALID]).columns["x"] == [
        INVALID,
        1,
    ]


def test_runs_are_not_expanded():
    runs = pa.RunEndEncodedArray.from_arrays(
        [100_000], pa.array([b"a" * 100_000], pa.binary(100_000))
    )

    assert decode_arrow([arrow_stream(pa.table({"x": runs})), VALID]).columns["x"] == [
        INVALID
    ] * 100_000 + [1]
