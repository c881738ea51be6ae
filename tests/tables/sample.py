"""A sample table, and helpers that compare files with it."""

import numpy as np
import pandas as pd

from stream_psi import Baseline
from stream_psi.data.batch import DictionaryColumn
from stream_psi.tables import open_table

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "amount": np.where(
            RANDOM.random(400) < 0.1, np.nan, RANDOM.normal(1500, 900, 400).round(2)
        ),
        "city": RANDOM.choice(["Zürich", "Paris, TX", "a;b"], 400),
        "code": RANDOM.choice(["01", "1", "12E4"], 400),
        "rate": RANDOM.integers(1000, 9999, 400) / 1000,
        "flag": RANDOM.random(400) < 0.3,
    }
)
BASELINE = Baseline.fit(FRAME)
TEXT = FRAME.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)


def format_csv(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def assert_matches_frame(path):
    assert Baseline.fit(path).frozen == BASELINE.frozen
    assert BASELINE.compare(path) == BASELINE.compare(FRAME)


def read_values(path, name, column_type="any"):
    values = []
    for rows in open_table(path).read({name: column_type}):
        column = rows.columns[name]
        values += (
            [column.values[code] for code in column.codes]
            if isinstance(column, DictionaryColumn)
            else list(column)
        )
    return values
