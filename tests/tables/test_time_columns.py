"""A time column names the same instants however it was saved."""

import subprocess
import sys
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_psi import Baseline, InputError
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.tables import open_dataframe, open_table
from stream_psi.tables.csv import reader
from stream_psi.tables.time_field import detect_time_field

ZONE = "America/New_York"
NAIVE = pd.Series(pd.date_range("2013-02-01", "2013-02-14", freq="1h"))
AWARE = NAIVE.dt.tz_localize(ZONE)
EXPECTED = AWARE.dt.as_unit("ms").astype("int64").tolist()


def parse_batches(batches, name="t"):
    return np.concatenate(
        [parse_timestamps(rows.columns[name], ZoneInfo(ZONE)) for rows in batches]
    ).tolist()


def read_csv_times(tmp_path, times):
    pd.DataFrame({"t": times, "x": 1}).to_csv(tmp_path / "t.csv", index=False)
    return parse_batches(open_table(tmp_path / "t.csv").read({"t": "time"}))


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S%z",
        "%Y/%m/%d %H:%M",
        "%Y/%m/%d %H:%M:%S.%f %z",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%Y %-I:%M %p",
        "%-m/%-d/%y %-H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %-d, %Y %I:%M:%S %p",
    ],
)
def test_date_formats_give_same_instants(tmp_path, monkeypatch, date_format):
    # Only a later block shows whether the day comes first.
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 2**10)
    monkeypatch.setattr(reader, "_MAX_BATCH_BLOCKS", 2)
    assert read_csv_times(tmp_path, AWARE.dt.strftime(date_format)) == EXPECTED


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_epochs_give_same_instants(tmp_path, unit):
    assert read_csv_times(tmp_path, [*AWARE.dt.as_unit(unit).astype("int64").map(str), ""]) == [
        *EXPECTED,
        INVALID_TIMESTAMP,
    ]


@pytest.mark.parametrize(
    "days",
    [
        ["20130201", "20130202"],
        ["2013020100", "2013020200"],
        ["01Feb2013", "02Feb2013"],
        ["01.02.2013", "02.02.2013"],
    ],
)
def test_date_is_local_midnight(tmp_path, days):
    assert read_csv_times(tmp_path, days) == EXPECTED[:25:24]


@pytest.mark.parametrize(
    "times", [NAIVE, AWARE, AWARE.dt.tz_convert("Asia/Tokyo")], ids=["naive", "local", "Tokyo"]
)
def test_typed_times_give_same_instants(tmp_path, times):
    frame = pd.DataFrame({"t": times}).reindex(range(len(times) + 1))
    frame.to_parquet(tmp_path / "t.parquet")
    assert parse_batches(open_table(tmp_path / "t.parquet").read({"t": "time"})) == [
        *EXPECTED,
        INVALID_TIMESTAMP,
    ]
    for table in (frame, pl.from_pandas(frame), {"t": frame["t"].tolist()}):
        assert parse_batches(open_dataframe(table).read({"t": "time"})) == [
            *EXPECTED,
            INVALID_TIMESTAMP,
        ]


def test_int96_is_utc(tmp_path):
    frame = pd.DataFrame({"t": AWARE, "lists": [[time] for time in AWARE]})
    frame.to_parquet(
        tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert (
        parse_batches(open_table(tmp_path / "t.parquet").read({"t": "time", "lists": "any"}))
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (
            ["2/9/2013 5:00 AM", "2/10/2013 5:00 AM"],
            "column 't', line 2: day and month are ambiguous.*no day is above",
        ),
        (["13/2/2013", "2/13/2013"], "has both '13/2/2013' and '2/13/2013'"),
        (["41314.25", "41315"], "serial date"),
        ([180105, 180106], "180105 is neither a date nor an epoch"),
        (range(1, 3000), "neither a date nor an epoch"),
    ],
)
def test_ambiguous_times_raise(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        read_csv_times(tmp_path, times)


PARTS = pd.DataFrame(
    {
        **{field: getattr(NAIVE.dt, field) for field in ("year", "month", "day", "hour", "minute")},
        "month_name": NAIVE.dt.strftime("%b"),
        "week": 5,
        "date": NAIVE.dt.date,
        "us_date": NAIVE.dt.strftime("%m/%d/%Y"),
        "time": NAIVE.dt.time,
        "clock": NAIVE.dt.strftime("%-I:%M %p"),
        "dotted": NAIVE.dt.strftime("%H.%M.%S"),
        "hhmm": NAIVE.dt.hour * 100,
        "fraction": NAIVE.dt.hour / 24,
    }
)


@pytest.mark.parametrize(
    "time_field",
    [
        *("year,month,day,hour", "hour, Day, month, year", "year,month,day,hour,minute"),
        *("year,month_name,day,time", "date,time", "us_date,clock", "date,dotted"),
        *("date,hour", "date,hour,minute", "date,hhmm", "date,fraction"),
    ],
)
def test_several_columns_form_one_time(tmp_path, time_field):
    PARTS.to_csv(tmp_path / "t.csv")
    PARTS.to_parquet(tmp_path / "t.parquet")
    for table in (*map(open_table, tmp_path.iterdir()), open_dataframe(PARTS)):
        assert parse_batches(table.read({time_field: "time"}), time_field) == EXPECTED


@pytest.mark.parametrize(
    ("time_field", "message"),
    [
        ("year,week", "does not list the fields"),
        ("year,day", "does not list the fields"),
        ("date,month_name", "has .*'Feb' at row 1"),
        ("year,mnoth", "did you mean 'month'"),
    ],
)
def test_invalid_time_parts_raise(time_field, message):
    with pytest.raises(InputError, match=message):
        list(open_dataframe(PARTS).read({time_field: "time"}))


def test_parquet_periods_match_pandas(tmp_path):
    """In a process without pandas, Arrow does not know the extension type."""
    frequencies = ("Y", "Q", "M", "W", "W-WED", "D", "h", "min", "s")
    frame = pd.DataFrame(
        {name: [*pd.period_range("2018-03-07", periods=2, freq=name), None] for name in frequencies}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    expected = {name: [*map(str, frame[name][:2]), None] for name in frame}
    script = (
        "import sys; from stream_psi.data.batch import to_list;"
        "from stream_psi.tables import open_table; batch, = open_table(sys.argv[1]).read();"
        "print({name: to_list(column) for name, column in batch.columns.items()})"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.parquet"])
    assert output.decode().strip() == str(expected)
    for table in (open_table(tmp_path / "t.parquet"), open_dataframe(frame)):
        start = pd.Timestamp("2018-03", tz=ZONE).timestamp() * 1000
        assert parse_batches(table.read({"M": "time"}), "M")[0] == start


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["date", "hhmm"], "date"),
        (["time", "date"], "date,time"),
        (["day", "hour", "month", "year"], "year,month,day,hour"),
        (["year", "month", "day", "clock"], "year,month,day,clock"),
        (["date", "us_date"], None),
        (["year", "hour", "time"], None),
    ],
)
def test_detect_time_field(tmp_path, names, expected):
    PARTS[names].to_csv(tmp_path / "t.csv")
    assert detect_time_field(open_table(tmp_path / "t.csv")) == expected
    assert detect_time_field(open_dataframe(PARTS[names])) == expected


def test_ambiguous_dates_are_not_detected():
    assert detect_time_field(open_dataframe(PARTS[["us_date"]][:100])) is None


def test_fit_notes_ambiguous_times(caplog):
    table = {"date": ["1/2/2018", "2/2/2018"] * 50, "x": np.linspace(0, 1, 100)}
    baseline = Baseline.fit(table)
    assert (list(baseline.features), baseline.frozen.time_range_ms) == (["x"], None)
    assert "times are not used" in caplog.text
    assert "day and month are ambiguous" in caplog.text
