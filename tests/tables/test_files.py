"""Compressed files, JSON Lines and Parquet give the same baseline as the data frame."""

import bz2
import gzip
import json
import lzma
import os
import threading
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi import Baseline, InputError, limits
from stream_psi.data.batch import parse_numbers
from stream_psi.data.value_parser import ValueParser
from stream_psi.tables import open_dataframe, open_table
from tests.tables.sample import (
    BASELINE,
    FRAME,
    RANDOM,
    TEXT,
    assert_matches_frame,
    format_csv,
    read_values,
)

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_compressed_files(write_file, codec):
    for kind, text in (
        ("TSV", format_csv(sep="\t")),
        ("jsonl", FRAME.to_json(orient="records", lines=True)),
    ):
        compressed = COMPRESSORS[codec](text.encode())
        assert_matches_frame(write_file(compressed, f"table.{kind}.{codec}"))
        with pytest.raises(InputError, match="cannot be read"):
            Baseline.fit(write_file(compressed[:-200], f"short.{kind}.{codec}"))


def test_zip_and_pipe(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("table.csv", TEXT)
    assert_matches_frame(tmp_path / "export.zip")
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[TEXT.encode()], daemon=True
    ).start()
    assert Baseline.fit(tmp_path / "pipe") == BASELINE


def test_parquet_file_and_directory(tmp_path):
    FRAME.set_index(RANDOM.normal(size=400)).to_parquet(tmp_path / "no suffix", row_group_size=150)
    assert_matches_frame(tmp_path / "no suffix")
    (tmp_path / "parts").mkdir()
    FRAME[:100].to_parquet(tmp_path / "parts" / "0.parquet")
    FRAME[100:].to_parquet(tmp_path / "parts" / "1.parquet")
    assert_matches_frame(tmp_path / "parts")
    assert open_table(tmp_path / "parts").row_count == 400


def test_nested_and_late_keys(write_file, tmp_path):
    records = [{"in": {"x": 1.5}, "pad": "." * 100}] * 12_000 + [
        {"in": None, "late": "a"},
        {"in": {"x": float("nan")}},
    ]
    path = write_file("\n".join(map(json.dumps, records)), "log.jsonl")
    assert read_values(path, "LATE")[-2:] == ["a", None]
    assert Baseline.fit(path).features["in.x"].counts == (0, 12_000, 0, 2)
    pd.DataFrame(records).to_parquet(tmp_path / "log.parquet")
    assert Baseline.fit(tmp_path / "log.parquet") == Baseline.fit(path)


def test_absent_file_or_column_raises(write_file, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="no column 'amont'; did you mean 'amount'"):
        open_table(write_file(TEXT)).read({"amont": "number"})


def test_progress_reaches_one(write_file):
    shares = []
    assert (
        sum(rows.row_count for rows in open_table(write_file(TEXT)).read(None, shares.append))
        == 400
    )
    assert (shares[-1], shares) == (1, sorted(shares))


CSV_TOKENS = [
    *',,;\t\n\n\n"" .\r\x00-',
    "a",
    "b",
    "x,y\n",
    "1",
    "22",
    "1,5",
    "1.234",
    "(3)",
    "NA",
    "Total",
    "é",
    "2/9/2013",
    "1e999",
]
JSON_TOKENS = [
    *"{}[]\n\n",
    '{"a":1}\n',
    '{"a":{"b":null}}\n',
    '{"a.b":"x"}\n',
    '{"":[1]}\n',
    "{}\n",
    '{"a":1e999}\n',
    "3\n",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.tuples(st.just("t.csv"), st.lists(st.sampled_from(CSV_TOKENS), max_size=30))
    | st.tuples(st.just("t.jsonl"), st.lists(st.sampled_from(JSON_TOKENS), max_size=5))
)
def test_fuzzed_file_is_read_consistently(tmp_path_factory, file):
    path = tmp_path_factory.getbasetemp() / file[0]
    path.write_bytes("".join(file[1]).encode())
    try:
        baseline = Baseline.fit(path)
    except InputError as error:
        assert "\n" not in str(error)
        return
    for feature in baseline.compare(path)["features"].values():
        assert [b["baseline_count"] for b in feature["bins"]] == [
            b["current_count"] for b in feature["bins"]
        ]


@pytest.mark.parametrize("name", ["t.csv.zst", "t.jsonl.zst", "t.csv.xz"])
@pytest.mark.parametrize("line_count", [0, 300_000], ids=["first line", "late line"])
def test_overlong_line_raises(write_file, monkeypatch, name, line_count):
    monkeypatch.setattr(limits, "MAX_TABLE_LINE_BYTES", 2**21)
    prefix = b'{"a": 1}\n' * line_count if "jsonl" in name else b"a,b\n" + b"1,2\n" * line_count
    content = prefix + b"x" * 2**23
    compress = partial(lzma.compress, preset=0) if name.endswith("xz") else COMPRESSORS["zst"]
    with pytest.raises(InputError, match="longer than 2 MiB"):
        Baseline.fit(write_file(compress(content), name))


def test_partitioned_parquet_has_partition_columns(tmp_path):
    frame = FRAME.assign(month=np.arange(400) % 12 + 1, city=FRAME["city"].replace("a;b", None))
    frame.to_parquet(tmp_path / "table", partition_cols=["month", "city"], index=False)
    (tmp_path / "table" / "_SUCCESS").touch()
    baseline = Baseline.fit(tmp_path / "table", list(frame))
    assert baseline == Baseline.fit(frame, list(frame))
    assert list(map(int, read_values(tmp_path / "table", "month"))) == sorted(frame["month"])


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_transactional_table_raises(tmp_path, marker, table_format):
    for name in (marker, "data/day=1/0.parquet"):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        FRAME.to_parquet(tmp_path / "table" / name)
    for directory in (tmp_path, tmp_path / "table", tmp_path / "table/data/day=1"):
        with pytest.raises(InputError, match=table_format):
            open_table(directory)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(tmp_path, encoding):
    levels = ["a"] * 3000 + ["b"] * 1000
    pd.DataFrame({"c": levels}).to_parquet(
        tmp_path / "t.parquet", use_dictionary=False, column_encoding={"c": encoding}
    )
    assert read_values(tmp_path / "t.parquet", "c") == levels


def test_list_elements_by_name(tmp_path):
    frame = pd.DataFrame({"scores": [[1.5, 2.5], None, [3.5, 4.5]], "age": 1})
    frame["items"] = [[{"price": 7}], [], None]
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.map(json.dumps).to_csv(tmp_path / "t.csv")
    expected = {
        "scores.1": [2.5, np.nan, 4.5],
        "scores.2": [np.nan] * 3,
        "items.0.price": [7, np.nan, np.nan],
    }
    for table in (*map(open_table, tmp_path.iterdir()), open_dataframe(frame)):
        (batch,) = table.read(dict.fromkeys(expected, "number"))
        for name, numbers in expected.items():
            np.testing.assert_equal(parse_numbers(batch.columns[name], ValueParser())[0], numbers)
        with pytest.raises(InputError, match=r"no column 'age\.0'"):
            table.read({"age.0": "number"})


def test_unusual_json_keys(write_file):
    row = {'size 15"': 1, "a": {"b\\c": 2}, "unmatched": 3}
    table = open_table(write_file(json.dumps(row) + '\n{"unmatched": null}', "t.jsonl"))
    (batch,) = table.read()
    assert batch.columns == {'size 15"': [1, None], "a.b\\c": [2, None], "unmatched": [3, None]}
