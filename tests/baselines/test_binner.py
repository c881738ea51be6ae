"""The binner parses a value in one way, whatever form its column takes."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi import Baseline
from stream_psi.baselines.binner import Binner
from stream_psi.data.batch import RowBatch, dictionary_encode, parse_numbers
from stream_psi.data.value_parser import InvalidValueError, ValueParser

PARSER = ValueParser(["-200", "?"])
VALUES = st.one_of(
    st.sampled_from(
        [
            None,
            True,
            False,
            0,
            1,
            1.0,
            -200,
            10**400,
            "1",
            "01",
            " a ",
            "b",
            "True",
            "NA",
            "?",
            "1_0",
            "-200.0",
        ]
    ),
    st.sampled_from([b"1", [1], {}, "inf", "nan", "", Decimal("1.5")]),
    st.floats(),
    st.floats().map(str),
    st.text(max_size=3),
)


@pytest.mark.parametrize(
    "spellings",
    [
        (1, 1.0, "1", "1.00", " 1 ", "1.0e0", np.int8(1), Decimal("1.0"), b"1"),
        (True, "true", "True", "TRUE", np.True_),
        (0.1, np.float32(0.1), "0.10", "1e-1"),
        ("Z\u00fcrich", "Zu\u0308rich"),
        (
            None,
            math.nan,
            "",
            "NA",
            "N/A",
            "null",
            "None",
            "NaN",
            pd.NA,
            pd.NaT,
            Decimal("sNaN"),
            -200,
            "?",
        ),
    ],
)
def test_spellings_give_one_level(spellings):
    assert len(set(map(PARSER.parse_level, spellings))) == 1


def test_codes_differ_from_numbers():
    assert (
        len(
            set(
                map(
                    PARSER.parse_level,
                    ["1", "01", "12E4", 120000, "9007199254740993", "9007199254740992"],
                )
            )
        )
        == 6
    )


def test_typographic_numbers_are_parsed():
    assert [PARSER.parse_number(text) for text in ("−1.5", "１２．５", " 1e3 ")] == [
        -1.5,
        12.5,
        1000,
    ]


@pytest.mark.parametrize(
    ("reference", "current"), [("tf", (True, False)), ((True, False), "tf"), ("TF", (1, 0))]
)
def test_letter_flags_match_booleans(reference, current):
    baseline = Baseline.fit({"flag": [reference[0]] * 300 + [reference[1]] * 700})

    same = baseline.compare({"flag": [current[0]] * 300 + [current[1]] * 700})["features"]["flag"]
    flipped = baseline.compare({"flag": [current[1]] * 300 + [current[0]] * 700})["features"][
        "flag"
    ]

    assert (same["psi"], same["outside_ratio"], flipped["status"]) == (0, 0, "page")


def try_parse(parse, value):
    try:
        return parse(value), False
    except InvalidValueError:
        return None, True


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(VALUES, max_size=8))
def test_column_parse_matches_scalar_parse(values):
    expected = [try_parse(PARSER.parse_number, value) for value in values]
    for column in (values, tuple(values), dictionary_encode(values)):
        numbers, invalid = parse_numbers(column, PARSER)
        np.testing.assert_array_equal(numbers, np.array([number for number, _ in expected], float))
        assert ([False] * len(values) if invalid is None else invalid.tolist()) == [
            is_invalid for _, is_invalid in expected
        ]


BASELINE = Baseline.fit(
    {"x": [-1, 0, 1, 2] * 5, "c": ["a", "b", 1, True] * 5, "s": [1, 0] * 10},
    ["x", "c"],
    edges={"x": [0, 1]},
    segment="s",
    missing_values=["-200", "?"],
).frozen
BINNER = Binner(BASELINE)  # Shared, so that its cache carries over between examples.


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=8))
def test_binner_matches_a_plain_loop(rows):
    expected = BASELINE.layout.create_counts()
    invalid_counts = np.zeros(2, int)
    levels = [group[0] for group in BASELINE.features[1].levels]
    for raw_number, raw_level, raw_segment in rows:
        number, is_invalid_number = try_parse(PARSER.parse_number, raw_number)
        level, is_invalid_level = try_parse(PARSER.parse_level, raw_level)
        segment_value, _ = try_parse(PARSER.parse_level, raw_segment)
        number = math.nan if is_invalid_number else number
        number_bin = 3 if math.isnan(number) else (number >= 0) + (number >= 1)
        level_bin = 5 if level is None else [*levels, level].index(level)
        segment = {"0": 1, "false": 1, "1": 2, "true": 2}.get(segment_value, 0)
        for segment_index in {0, segment}:
            counts = expected[segment_index]
            counts[[number_bin, 4 + level_bin]] += 1
            counts[-2:] += [number < -1.000001 or number > 2.000001, level not in (None, *levels)]
        invalid_counts += [is_invalid_number, is_invalid_level]
    columns = dict(zip("xcs", zip(*rows, strict=True), strict=True))
    binned = BINNER.bin_rows(RowBatch(len(rows), columns))
    groups = np.arange(len(rows)) % 3
    np.testing.assert_array_equal(BINNER.count_rows(binned), expected)
    np.testing.assert_array_equal(binned.invalid_counts, invalid_counts)
    np.testing.assert_array_equal(sum(BINNER.count_groups(binned, groups, 3)), expected)
