"""Baseline files: round trips, stored names, atomic writes, and damaged files."""

import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi import Baseline, InputError, limits
from stream_psi.baselines.model import Feature, FrozenBaseline
from stream_psi.baselines.serde import deserialize_baseline, serialize_baseline

# Written by release 0.1.0, and never regenerated: it must open with the same id and scores.
VERSION_1 = Path(__file__).with_name("baseline_format_1.json")
TABLE = {
    "amount": [-1, 5, 15, 500, None] * 20,
    "city": ["Oslo", "Zürich"] * 50,
    "note": ["paid late"] * 100,
    "paid": [True, False, False, True] * 25,
    "at": ["2024-01-06"] * 100,
}
DELETE = object()
REPLACEMENTS = [
    *(None, True, -1, 0, 2, 2**53, 2**70, 1.5, 1e308, "", "numeric", "\x1b"),
    *([], [[]], [1, 0], ["a"], {}, DELETE),
]
CURRENT_CONTENT = serialize_baseline(
    Baseline.fit(
        TABLE | {"at": pd.date_range("2024-01-01", periods=100, freq="h")},
        bins_file={"amount": {"edges": [5], "closed": "right", "special": [-1], "points": [1] * 4}},
        missing_values={"city": ["?"]},
        output="amount",
        label="paid",
        importance={"city": 1},
        text=["note"],
    ).frozen
)


def list_paths(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 2)):
            yield (*path, key)
            yield from list_paths(node[key], (*path, key))


def test_version_1_keeps_id_and_scores():
    baseline = Baseline.load(VERSION_1)
    report = baseline.compare(TABLE, time_field="at")
    assert baseline.id == "8d3a70ad2ed0"
    assert baseline.segments[1:] == ("city=Bern", "city=Oslo", "city=Zürich")
    assert report["against"] == "baseline Sat"
    assert round(report["features"]["amount"]["psi"], 6) == 1.938342


def test_id_ignores_file_formatting(tmp_path):
    path = tmp_path / "saved on Windows"
    path.write_text(json.dumps(json.loads(VERSION_1.read_bytes()), sort_keys=True), "utf-8-sig")
    assert Baseline.load(path) == Baseline.load(VERSION_1)


def test_new_defaulted_fields_keep_the_id():
    class NewFeature(Feature, frozen=True, kw_only=True):
        unit: str | None = None

    class NewBaseline(FrozenBaseline, frozen=True, kw_only=True):
        owners: tuple[str, ...] = ()
        is_approved: bool = False
        features: tuple[NewFeature, ...]

    assert msgspec.json.decode(VERSION_1.read_bytes(), type=NewBaseline).id == "8d3a70ad2ed0"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.floats(), st.text() | st.just("[\n1,\n2]")), min_size=1, max_size=30))
def test_round_trip_keeps_the_baseline(rows):
    table = dict(zip("xc", zip(*rows, strict=True), strict=True))
    frozen = Baseline.fit(table, ["x", "c"], categorical=["c"]).frozen
    loaded = deserialize_baseline(serialize_baseline(frozen), "file")
    assert (loaded, loaded.id) == (frozen, frozen.id)


@pytest.mark.parametrize("content", [VERSION_1.read_bytes(), CURRENT_CONTENT], ids=["1", "current"])
@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.data(), st.sampled_from(REPLACEMENTS))
def test_edited_file_works_or_is_refused(content, data, value):
    document = json.loads(content)
    *parent_path, key = data.draw(st.sampled_from(list(list_paths(document))))
    parent = reduce(getitem, parent_path, document)
    if value is DELETE:
        del parent[key]
    else:
        parent[key] = value
    try:
        baseline = Baseline(deserialize_baseline(json.dumps(document), "file"))
        report = baseline.compare(TABLE, time_field="at")
    except InputError as error:
        assert str(error).startswith(("file ", "the table has no column"))
    else:
        assert json.loads(json.dumps(report, allow_nan=False))["rows"] == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format_version": 2}', "format version 2.*upgrade"),
        (VERSION_1.read_bytes()[:300], "not a valid baseline"),
        (b"[" * 100_000, "not a valid baseline"),
        (b"\xff\xfe{\x00", "not UTF-8"),
        (b" " * 200_001, "is over 200000 bytes"),
    ],
    ids=["newer", "truncated", "nested", "UTF-16", "huge"],
)
def test_invalid_file_names_the_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "MAX_BASELINE_BYTES", 200_000)
    (tmp_path / "b.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Baseline.load(tmp_path / "b.json")


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "baseline.json"
    path.write_bytes(CURRENT_CONTENT)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        Baseline.load(VERSION_1).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], CURRENT_CONTENT)


def test_save_keeps_link_mode_and_readers(tmp_path):
    target = tmp_path / "v1.json"
    target.write_bytes(CURRENT_CONTENT)
    target.chmod(0o640)
    link = tmp_path / "current.json"
    link.symlink_to(target)
    with target.open("rb") as reader:
        Baseline.load(VERSION_1).save(link)
        assert reader.read() == CURRENT_CONTENT
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert Baseline.load(target) == Baseline.load(VERSION_1)
