"""Derived features give in `Monitor` what they give in `compare`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_psi import Baseline
from tests.api.helpers import get_counts, to_dicts


def make_table(row_count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=row_count)
    return {
        "x": x,
        "y": x + random.normal(0, 0.3, row_count),
        "embedding": random.normal(size=(row_count, 8)) * np.arange(1, 9),
        "review": np.array(["good " * length for length in random.integers(1, 30, row_count)]),
    }


def split_rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


FORMS = {
    "dicts with lists": to_dicts,
    "dicts with arrays": split_rows,
    "arrays of one row": lambda table: [
        row | {"embedding": row["embedding"][None]} for row in split_rows(table)
    ],
    "a list of dicts": lambda table: [to_dicts(table)],
    "a matrix among columns": lambda table: [table],
    "small matrices": lambda table: [
        {name: column[start : start + 10] for name, column in table.items()}
        for start in range(0, 200, 10)
    ],
    "pandas": lambda table: [pd.DataFrame(split_rows(table))],
    "polars": lambda table: [pl.DataFrame(to_dicts(table))],
}


@pytest.fixture(scope="module")
def baseline():
    table = make_table(2000, seed=0)
    return Baseline.fit(table, vector=["embedding"], text=["review"], multivariate=True)


@pytest.mark.parametrize("form", FORMS)
def test_derived_counts_match_compare(create_monitor, baseline, form):
    table = make_table(200, seed=1)
    expected_counts = get_counts(baseline.compare(table))
    assert {"embedding:norm", "review:length", "multivariate:x~y"} <= expected_counts.keys()
    monitor = create_monitor(windows={"w": {"rows": 200}})
    for rows in FORMS[form](table):
        monitor.observe(rows)
    table["embedding"][:] = 0  # The caller may reuse its buffer.
    assert monitor.flush()
    assert [get_counts(report) for report in monitor.reports()] == [expected_counts]


def test_wrong_vector_length_is_invalid(create_monitor, registry):
    monitor = create_monitor()
    row = to_dicts(make_table(1, seed=1))[0]
    for embedding in ([1.0, 2.0], np.ones(9), "text", None, row["embedding"]):
        monitor.observe(row | {"embedding": embedding})
    assert monitor.flush()
    assert registry.get_value("rows_total") == 5
    assert registry.get_value("invalid_values_total", feature="embedding:norm") == 3
