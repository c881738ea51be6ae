from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi.data.batch import DictionaryColumn
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps

NEW_YORK = ZoneInfo("America/New_York")
TIME_MS = 1_360_386_000_123  # 2013-02-09T00:00:00.123 in New York.
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

VALID = [
    *(
        TIME_MS,
        TIME_MS * 1000 + 999,
        TIME_MS * 10**6 + 999_999,
        TIME_MS / 1000,
        float(TIME_MS),
        str(TIME_MS),
        f" {TIME_MS} ",
        "1360386000.123",
    ),
    *(
        "2013-02-09T05:00:00.123Z",
        "2013-02-09t05:00:00.123z",
        "2013-02-09 00:00:00.123",
        "20130209T050000.123Z",
    ),
    *(
        "2013-02-09T05:00:00.123999999+00:00",
        "2013-02-09T10:30:00,123+0530",
        "2013-02-09 05:00:00.123 UTC",
    ),
    *(
        "2013-02-09T06:00:00.123+01:00[Europe/Paris]",
        b"2013-02-09T05:00:00.123Z",
        Decimal("1360386000.123"),
    ),
    *("2013-02-09 00:00:00.123 -0500 EST", "2013-02-09 05:00:00.123 +0000 UTC m=+0.000101883"),
    "2013-02-09 06:00:00.123 +01:00",
    *("2013-02-09 12:00:00.123 AM", "Sat, 9 Feb 2013 05:00:00.123 GMT", "09FEB2013:00:00:00.123"),
    *(
        np.int64(TIME_MS),
        np.float64(TIME_MS),
        np.str_(TIME_MS),
        np.datetime64(TIME_MS, "ms"),
        pd.Timestamp(TIME_MS, unit="ms", tz="Asia/Tokyo"),
    ),
    *(datetime(2013, 2, 9, 0, 0, 0, 123_000), pd.Timestamp("2013-02-09 00:00:00.123")),
]
INVALID = [
    None,
    "",
    "soon",
    "2013-02-30",
    "09/02/2013",
    "1_360_386_000",
    True,
    [TIME_MS],
    {},
    float("nan"),
    float("inf"),
]
INVALID += [
    "2013-02-09 00:00:00 EST",
    "2013-02-09 05:00:00 XM",
    "Foo-2018",
    "2018-13",
    20130230,
    201813,
]
INVALID += [
    19_000,
    2**63,
    -(2**63),
    10**400,
    "9" * 5000,
    1e300,
    "0001-01-01T00:00+14:00",
    "9999-12-31",
    pd.NaT,
    "²",
    "1.2.3",
    "-",
]


def parse_column(column, tz=NEW_YORK):
    return parse_timestamps(column, tz).tolist()


@pytest.mark.parametrize("value", VALID, ids=repr)
def test_formats_give_same_instant(value):
    assert parse_column([value, value]) == [TIME_MS, TIME_MS]


@pytest.mark.parametrize("value", INVALID, ids=lambda value: repr(value)[:30])
def test_non_time_is_invalid(value):
    assert parse_column([value]) == [INVALID_TIMESTAMP]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from(
            [(value, TIME_MS) for value in VALID]
            + [(value, INVALID_TIMESTAMP) for value in INVALID]
        ),
        max_size=6,
    )
)
def test_rows_are_independent(pairs):
    assert parse_column([value for value, _ in pairs]) == [time for _, time in pairs]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.datetimes(datetime(1974, 1, 1), datetime(2100, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]).map(
        ZoneInfo
    ),
    st.integers(-720, 720).map(lambda minutes: timezone(timedelta(minutes=minutes))),
)
def test_columns_match_datetime(local_times, tz, offset):
    instants = [
        local_time.replace(tzinfo=tz, fold=0).astimezone(offset) for local_time in local_times
    ]
    micros = [(instant - EPOCH) // timedelta(microseconds=1) for instant in instants]
    columns = [
        [local_time.isoformat() for local_time in local_times],
        [instant.isoformat() for instant in instants],
        [instant.timestamp() for instant in instants],
        [str(micro * 1000) for micro in micros],
        instants,
        micros,
        np.array(micros),
        np.array(micros, "datetime64[us]"),
    ]

    assert [parse_column(column, tz) for column in columns] == [
        [micro // 1000 for micro in micros]
    ] * len(columns)


def test_date_is_local_midnight():
    assert parse_column(["2013-02-09", "20130209", date(2013, 2, 9)]) == [TIME_MS - 123] * 3


def test_date_like_epoch_stays_epoch():
    assert parse_column(["1901011200000", "1901011200000.5"]) == [1901011200000] * 2


def test_nulls_in_arrays_are_invalid():
    assert (
        parse_column(np.array([TIME_MS, np.nan]))
        == parse_column(np.array([TIME_MS, "NaT"], "datetime64[ms]"))
        == [TIME_MS, INVALID_TIMESTAMP]
    )
    assert (
        parse_column(np.array([TIME_MS, 2**64 - 1], np.uint64))
        == parse_column(DictionaryColumn([None, TIME_MS], np.array([1, 0])))
        == [TIME_MS, INVALID_TIMESTAMP]
    )
    assert parse_column(np.array([1_360_386_000], np.int32)) == [TIME_MS - 123]
    assert parse_column([]) == parse_column(np.array([], np.int64)) == []


@pytest.mark.parametrize(
    "value",
    [
        *(201804, "201804", 201804.0, 20180401, 201804010000, "20180401000000"),
        *("2018-04", "2018/4", "2018M04", "04/2018", "Apr-2018", "April 2018", "2018-Apr"),
        *("01Apr2018", "1 April 2018", "Apr 1, 2018", "1.4.2018", "2018Q2", "Q2 2018"),
        *(pd.Period("2018-04"), pd.Period("2018Q2"), pd.Period("2018-04-01", "W-SAT")),
    ],
    ids=repr,
)
def test_period_is_its_local_start(value):
    expected = datetime(2018, 4, 1, tzinfo=NEW_YORK).timestamp() * 1000
    assert parse_column([value]) == [expected]


def test_year_is_its_local_start():
    expected = datetime(2018, 1, 1, tzinfo=NEW_YORK).timestamp() * 1000
    assert parse_column([2018, "2018", pd.Period("2018")]) == [expected] * 3
