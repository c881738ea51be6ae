"""Rows for `stream-psi check` to sample, and a parser of its output."""

import time

import numpy as np


def make_rows(row_count, seed=1):
    """Return rows that are a second apart and end now."""
    random = np.random.default_rng(seed)
    start_ms = int(time.time() * 1000) - row_count * 1000
    ages = random.normal(40, 10, row_count).tolist()
    cities = random.choice(["Oslo", "Rome"], row_count).tolist()
    return [
        {"age": ages[index], "city": cities[index], "ts": start_ms + index * 1000}
        for index in range(row_count)
    ]


def to_columns(sent, names=("age", "city")):
    return {name: [row[name] for row in sent] for name in names}


def get_lines(output, level):
    return [line[9:] for line in output.splitlines() if line.startswith(f"{level} ")]
