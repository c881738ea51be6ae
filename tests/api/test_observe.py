"""What `observe` takes, and that it counts as numpy and `compare` do."""

import collections
import dataclasses
import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_psi import Baseline, clock
from tests.api.helpers import (
    DAY_MS,
    START_MS,
    count_with_numpy,
    get_counts,
    make_columns,
    make_day,
    select_rows,
    to_dicts,
)

Pair = collections.namedtuple("Pair", "x kind")
Record = dataclasses.make_dataclass("Record", ["x", "kind"])
Request = pydantic.create_model("Request", x=(float, ...), kind=(str, ...))
Kind = enum.Enum("Kind", {"FIRST": "a", "SECOND": "b", "THIRD": "c"})
EnumRequest = pydantic.create_model("EnumRequest", x=(float, ...), kind=(Kind, ...))

FORMS = {
    "dicts": to_dicts,
    "a list of dicts": lambda table: [to_dicts(table)],
    "numpy scalars": lambda table: [
        {"x": x, "kind": kind} for x, kind in zip(*table.values(), strict=True)
    ],
    "an array of one beside plain values": lambda table: [
        row | {"x": np.array([row["x"]])} for row in to_dicts(table)
    ],
    "named tuples": lambda table: [Pair(**row) for row in to_dicts(table)],
    "dataclasses": lambda table: [Record(**row) for row in to_dicts(table)],
    "pydantic models": lambda table: [Request(**row) for row in to_dicts(table)],
    "pydantic models with an enum": lambda table: [EnumRequest(**row) for row in to_dicts(table)],
    "dicts with an enum": lambda table: [
        row | {"kind": Kind(row["kind"])} for row in to_dicts(table)
    ],
    "a column of enums": lambda table: [table | {"kind": list(map(Kind, table["kind"]))}],
    "pandas rows": lambda table: [row for _, row in pd.DataFrame(table).iterrows()],
    "arrays": lambda table: [table],
    "a column vector": lambda table: [table | {"x": table["x"][:, None]}],
    "lists": lambda table: [{name: column.tolist() for name, column in table.items()}],
    "pandas": lambda table: [pd.DataFrame(table)],
    "small pandas frames": lambda table: [
        pd.DataFrame(table)[start : start + 7] for start in range(0, 200, 7)
    ],
    "polars": lambda table: [pl.DataFrame(table)],
    "arrow": lambda table: [pa.table(table)],
    "a record array": lambda table: [pd.DataFrame(table).to_records(index=False)],
}


def make_rows_window(row_count):
    return {"windows": {"w": {"rows": row_count}}}


@pytest.mark.parametrize("form", FORMS)
def test_every_input_form_matches_numpy(create_monitor, form):
    table = make_columns(200, shift=0.5)
    monitor = create_monitor(**make_rows_window(200))
    for rows in FORMS[form](table):
        monitor.observe(rows)
    assert monitor.flush()
    assert [get_counts(report) for report in monitor.reports()] == [count_with_numpy(table)]


def test_caller_may_reuse_its_buffers(create_monitor):
    table = make_columns(300)
    monitor = create_monitor(**make_rows_window(300))
    row = {}
    for values in to_dicts(table)[:100]:
        row.update(values)
        monitor.observe(row)
    for part in (slice(100, 110), slice(110, 300)):
        buffers = {name: column[part].copy() for name, column in table.items()}
        monitor.observe(buffers)
        buffers["x"][:] = 9
        buffers["kind"][:] = "z"
    row.clear()
    assert monitor.flush()
    assert get_counts(monitor.reports()[0]) == count_with_numpy(table)


def test_threads_lose_no_row(create_monitor):
    table = make_columns(40_000)
    monitor = create_monitor(**make_rows_window(40_000))
    rows = to_dicts(table)

    def observe_share(thread_index):
        for index, row in enumerate(rows[thread_index::8]):
            monitor.observe(row)
            assert index % 2000 or monitor.flush(60)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(observe_share, range(8)))
    assert monitor.flush(60)
    assert get_counts(monitor.reports()[0]) == count_with_numpy(table)


@pytest.mark.parametrize("seed", range(3))
def test_rows_windows_are_cut_exactly(create_monitor, seed):
    table = make_columns(12_000, seed)
    monitor = create_monitor(**make_rows_window(1500))
    random = np.random.default_rng(seed)
    start = 0
    while start < 12_000:
        size = int(random.choice([1, 30, 700, 2100]))
        part = select_rows(table, slice(start, start + size))
        for rows in to_dicts(part) if random.random() < 0.5 else [part]:
            monitor.observe(rows)
        monitor.flush(0 if random.random() < 0.7 else 60)
        start += size
    assert monitor.flush(60)
    parts = [select_rows(table, slice(start, start + 1500)) for start in range(0, 12_000, 1500)]
    assert [get_counts(report) for report in monitor.reports()][::-1] == list(
        map(count_with_numpy, parts)
    )


def test_drifted_day_scores_as_compare(create_monitor, baseline, registry):
    monitor = create_monitor(time={"field": "at"})
    days = [make_day(0, 500, 1), make_day(1, 500, 2, shift=1), make_day(2, 500, 3)]
    for table in days:
        monitor.observe(table)
    assert monitor.flush()
    labels = {"window": "daily", "segment": "all"}
    assert (
        registry.get_value("value", feature="x", **labels)
        == baseline.compare(days[1])["features"]["x"]["psi"]
    )
    assert [
        registry.get_value("alert_level", feature=name, **labels) for name in ("x", "kind")
    ] == [
        2,
        0,
    ]
    assert [report["period"] for report in monitor.reports("daily")] == ["2023-11-16", "2023-11-15"]


def test_flush_ends_a_job(create_monitor):
    monitor = create_monitor(time={"field": "at"})
    today_index = (clock.now_ms() - START_MS) // DAY_MS
    days = [make_day(today_index - age, 500, age) for age in (5, 4, 3)]
    for table in days:
        monitor.observe(table)
    assert monitor.flush()
    reports = monitor.reports("daily")[::-1]
    assert [get_counts(report) for report in reports[:2]] == list(map(count_with_numpy, days[:2]))


def test_default_time_is_the_call_time(create_monitor, advance_clock):
    monitor = create_monitor(windows={"w": {"every": "12mo"}})
    table = make_columns(100)
    monitor.observe(table)
    advance_clock(370 * 86_400)
    monitor.observe({"x": 1.0, "kind": "a"})
    assert monitor.flush()
    assert get_counts(monitor.reports()[-1]) == count_with_numpy(table)


def test_eight_digit_time_is_a_date(create_monitor):
    monitor = create_monitor(time={"field": "at"})
    monitor.observe(
        [{"x": 1.0, "kind": "a", "at": date} for date in [20231115] * 20 + [20231117] * 20]
    )
    assert monitor.flush()
    report = monitor.reports("daily")[-1]
    assert (report["period"], report["rows"]) == ("2023-11-15", 20)


def test_one_batch_id_covers_a_table(create_monitor):
    monitor = create_monitor(windows={"lot": {"batch": "lot", "expected_rows": 100}})
    table = make_columns(100)
    monitor.observe(table | {"lot": "first"})
    assert monitor.flush()
    assert [(report["period"], get_counts(report)) for report in monitor.reports()] == [
        ("first", count_with_numpy(table))
    ]


def test_dotted_feature_in_nested_row(create_monitor):
    monitor = create_monitor(
        baseline=Baseline.fit({"in.x": np.arange(100) / 100}, edges={"in.x": [0.5]}),
        **make_rows_window(4),
    )
    for row in ({"in": {"x": 0.1}}, {"in": Record(0.2, "a")}, {"in.x": 0.9}, {"in": 4}):
        monitor.observe(row)
    assert monitor.flush()
    assert get_counts(monitor.reports()[0]) == {"in.x": [2, 1, 1]}


class FailingAttributes:
    def __getattr__(self, name):
        raise RuntimeError("s3cret")


class FailingNumber(float):
    def __float__(self):
        raise RuntimeError("s3cret")


def test_invalid_row_costs_no_other_row(create_monitor, registry, caplog):
    monitor = create_monitor(time={"field": "at"})
    valid = {"x": 0.5, "kind": "a", "at": START_MS}
    nameless = [
        None,
        3,
        "s3cret",
        np.ones((2, 2)),
        [1, 2],
        FailingAttributes(),
        {"x": [1, 2], "kind": ["a"]},
    ]
    failing = [valid | {"x": FailingNumber(1)}]
    for rows in [
        valid,
        *nameless,
        *failing,
        valid | {"x": {"s3cret": 1}},
        valid | {"x": "s3cret"},
        valid | {"at": "?"},
    ]:
        monitor.observe(rows)
    assert monitor.flush()
    assert registry.get_value("rows_total") == 3
    assert registry.get_value("rejected_total", reason="malformed") == len(nameless) + len(failing)
    assert registry.get_value("rejected_total", reason="bad_time") == 1
    assert registry.get_value("invalid_values_total", feature="x") == 2
    assert "rejected" in caplog.text
    assert "s3cret" not in caplog.text


VALUES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.decimals()
    | st.dates()
)


def test_any_row_is_counted_or_rejected(create_monitor, registry):
    monitor = create_monitor()
    sent = []

    @settings(
        max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(
        st.dictionaries(
            st.sampled_from(["x", "kind", "other"]), VALUES | st.dictionaries(st.text(), VALUES)
        )
    )
    def observe(row):
        monitor.observe(row)
        sent.append(row)

    observe()
    assert monitor.flush()
    totals = [
        registry.get_value("rows_total"),
        registry.get_value("skipped_total"),
        registry.get_value("rejected_total", reason="malformed"),
    ]
    assert sum(totals) == len(sent)


def test_featureless_rows_are_skipped(create_monitor, registry):
    monitor = create_monitor(**make_rows_window(2))
    heartbeat = {"alive": True}
    for rows in (heartbeat, [heartbeat, {"x": None}], pd.DataFrame([heartbeat] * 3), {"kind": "a"}):
        monitor.observe(rows)
    assert monitor.flush()
    assert (registry.get_value("rows_total"), registry.get_value("skipped_total")) == (2, 5)
    assert get_counts(monitor.reports()[0])["x"] == [0, 0, 0, 0, 2]
