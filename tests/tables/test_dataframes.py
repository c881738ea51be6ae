"""Every kind of table in memory gives the same baseline and the same report."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_psi import Baseline, InputError
from stream_psi.data.arrow import convert_arrow_array
from stream_psi.data.batch import parse_levels
from stream_psi.data.value_parser import ValueParser
from stream_psi.tables import dataframe

RANDOM = np.random.default_rng(0)
LISTS = {
    "x": RANDOM.choice([*RANDOM.normal(size=50).tolist(), None], 300).tolist(),
    "n": RANDOM.choice([1, 2, 3, None], 300).tolist(),
    "c": RANDOM.choice(["a", "b", "a level of more than twelve bytes", None], 300).tolist(),
    "flag": RANDOM.choice([True, False, None], 300).tolist(),
    "empty": [None] * 300,
}
PANDAS, POLARS, ARROW = pd.DataFrame(LISTS), pl.DataFrame(LISTS), pa.table(LISTS)
TABLES = {
    "pandas": PANDAS,
    "pandas objects": PANDAS.astype(object),
    "pandas nullable": PANDAS.convert_dtypes(),
    "pandas nullable as objects": PANDAS.convert_dtypes().astype(object),
    "pandas on Arrow": PANDAS.convert_dtypes(dtype_backend="pyarrow"),
    "pandas categories": PANDAS.astype("category"),
    "pandas sparse": PANDAS.astype({"x": "Sparse[float]"}),
    "pandas with an index": PANDAS.set_index(np.arange(300)[::-1] / 2),
    "Polars": POLARS,
    "Polars categories": POLARS.cast({"c": pl.Categorical}),
    "Polars enum": POLARS.cast({"c": pl.Enum(["unused", *sorted(set(LISTS["c"]) - {None})])}),
    "Polars in chunks": pl.concat([POLARS[:100], POLARS[100:]], rechunk=False),
    "Arrow": ARROW,
    "Arrow in chunks": pa.Table.from_batches(ARROW.to_batches(70)),
    "Arrow batch": ARROW.to_batches()[0],
    "arrays": {name: np.array(values) for name, values in LISTS.items()},
    "series": dict(PANDAS.items()),
    "records": PANDAS.to_records(index=False),
}


@pytest.mark.parametrize("rows", [1000, 64])
@pytest.mark.parametrize("kind", TABLES)
def test_frames_match_lists(monkeypatch, kind, rows):
    expected = Baseline.fit(LISTS)
    monkeypatch.setattr(dataframe, "get_chunk_row_count", lambda columns: rows)
    assert Baseline.fit(TABLES[kind]).frozen == expected.frozen
    assert expected.compare(TABLES[kind]) == expected.compare(LISTS)


@pytest.mark.parametrize(
    ("array", "levels"),
    [
        (pa.array([2**60 + 1, None]), ["1152921504606846977", None]),
        (pa.array([Decimal(2**60 + 1), None]), ["1152921504606846977", None]),
        (pa.array([Decimal("0.70"), None]), ["0.7", None]),
        (pa.array([0.1, None], pa.float32()), ["0.1", None]),
        (pa.array([b"a", None]), ["a", None]),
        (pa.array(["a", None], pa.string_view()), ["a", None]),
        (pa.array([1500, None], pa.duration("ms")), ["1.5", None]),
        (pa.array([1, None], pa.date32()), ["1970-01-02", None]),
        (pa.array([[1], None]), [None, None]),
        (pa.DictionaryArray.from_arrays(pa.array([1, None], pa.int8()), ["a", "b"]), ["b", None]),
        (pa.chunked_array([pa.array([c]).dictionary_encode() for c in "ab"]), ["a", "b"]),
        (pa.chunked_array([], pa.string()), []),
    ],
    ids=lambda given: str(getattr(given, "type", "")),
)
def test_arrow_types_keep_values(array, levels):
    column, _ = parse_levels(convert_arrow_array(array), ValueParser())
    assert [column.values[code] for code in column.codes] == levels


def test_integer_column_names():
    frame = pd.DataFrame(RANDOM.normal(size=(100, 2)))
    assert list(Baseline.fit(frame).compare(frame)["features"]) == ["0", "1"]
    frame[0] = [-1, 1, 2, 2] * 25
    by_text = Baseline.fit(
        frame, segment="0", bins={"1": 4}, method={"1": "width"}, missing_values=["-1"]
    )
    assert (
        Baseline.fit(frame, segment=0, bins={1: 4}, method={1: "width"}, missing_values=-1)
        == by_text
    )


def test_intervals_and_periods_match_csv(tmp_path):
    months = pd.Series(pd.period_range("2020-01", periods=6, freq="M").repeat(50))
    frame = pd.DataFrame(
        {"band": pd.cut(PANDAS["x"], [-9, 0, 1, 9]), "cohort": months, "q": months.dt.asfreq("Q")}
    )
    frame.to_csv(tmp_path / "t.csv")
    baseline = Baseline.fit(frame)
    assert baseline == Baseline.fit(tmp_path / "t.csv")
    assert set(baseline.features["band"].levels) == {("(-9, 0]",), ("(0, 1]",), ("(1, 9]",)}
    assert baseline.skipped == {"cohort": "times", "q": "times"}


def test_empty_table_withholds_scores():
    assert Baseline.fit(PANDAS).compare(PANDAS[:0])["features"]["x"]["withheld"] == "too_few_rows"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows and 'a' has 2"),
        ({"a": 5}, "flat sequence"),
        ({"a": np.zeros((3, 2, 2))}, "flat sequence"),
        ([1, 2], "not a list"),
        (POLARS.lazy(), "collect a lazy frame"),
        ({}, "has no rows"),
    ],
    ids=range(6),
)
def test_invalid_table_raises(table, message):
    with pytest.raises(InputError, match=message):
        Baseline.fit(table)
