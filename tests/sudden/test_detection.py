"""What the sudden window pages on, how soon, and for how long."""

from copy import replace

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS
from tests.sudden.helpers import (
    FEATURES,
    fit_baseline,
    inject_fault,
    list_changes,
    make_traffic,
    parse_ms,
    run_backtest,
    set_null,
    to_ms,
)

ONSET_MS = to_ms(0, 9, 2)


def fill_fifth(value):
    return lambda values: values.mask(values.index % 5 == 0, value)


FAULTS = {
    "null": ("age", set_null),
    "fifth null": ("amount", fill_fifth(None)),
    "sentinel": ("age", fill_fifth(-999)),
    "unit": ("age", lambda values: values * 1.6),
    "stuck": ("amount", lambda values: 0.5),
    "shift": ("age", lambda values: values + 12),
    "new level": ("channel", fill_fifth("kiosk")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_pages_once_and_holds(fault):
    name, transform = FAULTS[fault]
    reports = run_backtest(inject_fault(make_traffic(0, 3), name, transform, ONSET_MS))
    ((paged_ms, level),) = list_changes(reports, name)
    assert (len(reports), level) == (1, 2)
    assert ONSET_MS < paged_ms <= ONSET_MS + HOUR_MS
    assert reports[0]["features"][name]["psi"] > 0.25


@pytest.mark.parametrize("has_times", [True, False])
def test_daily_cycle_never_pages(has_times):
    assert run_backtest(make_traffic(0, 20), fit_baseline(has_times)) == []


def test_report_matches_rows():
    frame = inject_fault(make_traffic(0, 1), "age", set_null, ONSET_MS)
    (report,) = run_backtest(frame)
    rows = frame[frame["time"].between(parse_ms(report["start"]), parse_ms(report["end"]) - 1)]
    feature = report["features"]["age"]
    assert feature["sudden"] == {
        "start": report["start"],
        "end": report["end"],
        "rows": len(rows),
        "bin": "(missing)",
        "share": pytest.approx(rows["age"].isna().mean()),
        "usual_low": 0,
        "usual_high": 0,
        "history_days": 28,
    }
    assert (report["rows"], feature["status"], feature["crossing"]) == (len(rows), "page", "page")
    assert parse_ms(report["end"]) <= ONSET_MS + 10 * MINUTE_MS


def test_normal_value_at_wrong_hour_pages():
    frame = inject_fault(make_traffic(0, 1), "amount", lambda values: values - 2, to_ms(0, 5))
    assert list_changes(run_backtest(frame), "amount")[0][0] <= to_ms(0, 6)


def test_recovery_resolves_page():
    end_ms = ONSET_MS + 3 * HOUR_MS
    frame = inject_fault(make_traffic(0, 2), "age", set_null, ONSET_MS, end_ms)
    (_, _), (resolved_ms, level) = list_changes(run_backtest(frame), "age")
    assert level == 0
    assert end_ms < resolved_ms <= end_ms + 1.5 * HOUR_MS


def test_silence_keeps_page():
    frame = pd.concat([make_traffic(0, 1), make_traffic(5, 1)], ignore_index=True)
    reports = run_backtest(inject_fault(frame, "age", set_null, ONSET_MS))
    assert [level for _, level in list_changes(reports, "age")] == [2]


def test_page_outlasts_history():
    frame = make_traffic(0, 45, rows_per_day=1500)
    frame = inject_fault(frame, "age", lambda values: values + 15, ONSET_MS, to_ms(42))
    frame = inject_fault(frame, "age", lambda values: values + 15, to_ms(44, 9))
    changes = list_changes(run_backtest(frame), "age")
    assert [(time_ms - to_ms(0)) // (24 * HOUR_MS) for time_ms, _ in changes] == [0, 42, 44]


@pytest.mark.parametrize(
    ("transform", "page_count"),
    [
        (lambda values: values.mask(values.index % 3 > 0, "shop"), 3),
        (lambda _: "shop", 7),
        (set_null, 7),
        (fill_fifth("kiosk"), 7),
    ],
    ids=["mix", "stuck", "null", "new level"],
)
def test_only_recurring_mix_is_learned(transform, page_count):
    frame = make_traffic(0, 14)
    for day in range(0, 14, 2):
        frame = inject_fault(frame, "channel", transform, to_ms(day, 9, 2), to_ms(day, 11))
    levels = [level for _, level in list_changes(run_backtest(frame), "channel")]
    assert levels == [2, 0] * page_count


@pytest.mark.parametrize("onset_hour", [9.03, 23.9])
def test_repeated_fault_pages_again(onset_hour):
    frame = make_traffic(0, 23)
    onsets_ms = [to_ms(7 * week, onset_hour) for week in range(4)]
    for onset_ms in onsets_ms:
        frame = inject_fault(frame, "age", fill_fifth(None), onset_ms, onset_ms + 3 * HOUR_MS)
    pages_ms = [time_ms for time_ms, level in list_changes(run_backtest(frame), "age") if level]
    assert len(pages_ms) == 4
    assert max(np.subtract(pages_ms, onsets_ms)) <= 20 * MINUTE_MS


@pytest.mark.parametrize("onset_ms", [to_ms(0), ONSET_MS])
@pytest.mark.parametrize("fault", ["null", "stuck"])
def test_gross_fault_needs_no_history(fault, onset_ms):
    name, transform = FAULTS[fault]
    frame = inject_fault(make_traffic(0, 1), name, transform, onset_ms)
    (report,) = run_backtest(frame, fit_baseline(has_times=False))
    assert parse_ms(report["end"]) <= onset_ms + 30 * MINUTE_MS
    assert report["features"][name]["sudden"]["history_days"] == 0


@pytest.mark.parametrize("rows_per_day", [600, 8000])
def test_clock_features_never_page(rows_per_day):
    def make_calendar(first_day, day_count):
        times_ms = make_traffic(first_day, day_count, rows_per_day)["time"]
        local = pd.to_datetime(times_ms, unit="ms", utc=True).dt.tz_convert("Asia/Tokyo").dt
        columns = {"hour": local.hour, "day": local.day_name(), "weekend": local.day_of_week > 4}
        columns["hour_sine"] = np.sin(local.hour * np.pi / 12)
        return pd.DataFrame({"time": times_ms, **columns})

    baseline = Baseline.fit(make_calendar(-7, 7).drop(columns="time")).frozen
    assert run_backtest(make_calendar(0, 9), baseline) == []


def test_sessions_never_page():
    def make_sessions(first_day, seed):
        """Each of 12 users a day sends 100 rows within half an hour."""
        random = np.random.default_rng(seed)
        starts_ms = random.integers(to_ms(first_day), to_ms(first_day + 21), 21 * 12).repeat(100)
        columns = {
            "time": starts_ms + random.integers(30 * MINUTE_MS, size=len(starts_ms)),
            "job": random.choice(list("abcdefghijklmnopqrst"), 21 * 12).repeat(100),
        }
        return pd.DataFrame(columns)

    baseline = Baseline.fit(make_sessions(-21, 0), time_field="time").frozen
    assert run_backtest(make_sessions(0, 1), baseline) == []


def test_rare_new_level_never_pages():
    def make_shops(first_day, day_count):
        frame = make_traffic(first_day, day_count)
        return frame.assign(shop=np.where(frame["amount"] > 0, "north", "south"))

    baseline = Baseline.fit(make_shops(-21, 21), ["shop"], time_field="time").frozen
    frame = make_shops(0, 1)
    frame.loc[::50, "shop"] = "west"
    assert run_backtest(frame, baseline) == []


def test_shift_in_thin_traffic_pages():
    baseline = Baseline.fit(make_traffic(-28, 28, 400, seed=0), ["age"], time_field="time").frozen
    frame = inject_fault(make_traffic(0, 2, 400), "age", lambda values: values + 7, ONSET_MS)
    ((paged_ms, _),) = list_changes(run_backtest(frame, baseline), "age")
    assert paged_ms <= ONSET_MS + 12 * HOUR_MS


def make_stormy_traffic(first_day, day_count, seed):
    """On every fifth day `age` and `amount` are missing together, in 35% of the rows."""
    frame = make_traffic(first_day, day_count, seed=seed)
    is_storm = (frame["time"] - to_ms(0)) // DAY_MS % 5 == 4
    is_missing = np.random.default_rng(seed).random(len(frame)) < np.where(is_storm, 0.35, 0.01)
    frame.loc[is_missing, ["age", "amount"]] = np.nan
    return frame


def test_excess_missing_pages():
    baseline = Baseline.fit(make_stormy_traffic(-28, 28, 0), FEATURES, time_field="time").frozen
    frame = make_stormy_traffic(0, 6, 1)
    assert run_backtest(frame, baseline) == []

    end_ms = ONSET_MS + 6 * HOUR_MS
    frame = inject_fault(
        frame, "age", lambda ages: ages.mask(ages.index % 3 == 0), ONSET_MS, end_ms
    )
    reports = run_backtest(frame, baseline)
    (paged_ms, _), (resolved_ms, _) = list_changes(reports, "age")
    assert paged_ms <= ONSET_MS + HOUR_MS
    assert end_ms <= resolved_ms <= end_ms + 2 * HOUR_MS
    assert reports[0]["features"]["age"]["sudden"]["bin"] == "(excess missing)"
    assert list_changes(reports, "amount") == []


@pytest.mark.parametrize("has_times", [True, False])
def test_independent_nulls_never_page(has_times):
    def make_sparse_traffic(first_day, day_count, rows_per_day, seed):
        frame = make_traffic(first_day, day_count, rows_per_day, seed)
        is_missing = np.random.default_rng(seed + 9).random((len(frame), len(FEATURES))) < 0.3
        frame[FEATURES] = frame[FEATURES].mask(is_missing)
        return frame

    rows = make_sparse_traffic(-28, 28, 10_000, 0)
    baseline = Baseline.fit(rows if has_times else rows[FEATURES], FEATURES).frozen
    assert run_backtest(make_sparse_traffic(0, 14, 3000, 1), baseline) == []


def test_volatile_shift_pages_and_holds():
    def make_volatile_traffic(first_day, day_count, seed):
        frame = make_traffic(first_day, day_count, 10_000, seed)
        frame["age"] += 7 * np.sin(2 * np.pi * (frame["time"] - to_ms(0)) / (0.7 * DAY_MS))
        return frame

    baseline = Baseline.fit(make_volatile_traffic(-28, 28, 0), FEATURES, time_field="time").frozen
    frame = make_volatile_traffic(0, 2, 1)
    assert run_backtest(frame, baseline) == []
    reports = run_backtest(inject_fault(frame, "age", lambda ages: ages + 12, ONSET_MS), baseline)
    ((paged_ms, _),) = list_changes(reports, "age")
    assert paged_ms <= ONSET_MS + DAY_MS


def test_volatile_pair_needs_larger_shift():
    def make_weather_traffic(first_day, day_count, seed):
        frame = make_traffic(first_day, day_count, 10_000, seed)
        weather = 0.7 * np.sin(2 * np.pi * (frame["time"] - to_ms(0)) / (0.7 * DAY_MS))
        noise = np.random.default_rng(seed + 9).normal(size=(len(names), len(frame)))
        return frame.assign(a=noise[0] + weather, b=noise[1] + weather, c=noise[2], d=noise[3])

    def list_paged_features(shifted_names, shift=0.7, output=None):
        baseline = Baseline.fit(baseline_rows, names, time_field="time", output=output).frozen
        frame = make_weather_traffic(0, 1, 1)
        for name in shifted_names:
            frame = inject_fault(frame, name, lambda values: values + shift, ONSET_MS)
        reports = run_backtest(frame, baseline)
        return "".join(name for name in names if list_changes(reports, name))

    names = ["a", "b", "c", "d"]
    baseline_rows = make_weather_traffic(-28, 28, 0)
    assert list(map(list_paged_features, ["", "a", "ab", "cd"])) == ["", "a", "", "cd"]
    assert list_paged_features("ab", shift=1.3) == "ab"
    assert list_paged_features("ac") == "c"
    assert list_paged_features("ac", output="c") == "ac"


def test_page_starts_at_first_rows():
    frame = make_traffic(0, 1)
    frame = frame[frame["time"] >= ONSET_MS]
    (report,) = run_backtest(inject_fault(frame, "age", lambda values: values + 12, ONSET_MS))
    assert parse_ms(report["start"]) >= to_ms(0, 9)


def test_sensitivity_grows_with_history():
    def count_pages(day):
        frame = inject_fault(make_traffic(0, day + 1), *FAULTS["shift"], to_ms(day, 9))
        return len(run_backtest(frame, fit_baseline(has_times=False)))

    assert (count_pages(0), count_pages(8)) == (0, 1)


def test_broken_baseline_day_is_not_usual():
    rows = inject_fault(make_traffic(-28, 28, seed=0), "age", set_null, to_ms(-9), to_ms(-8))
    baseline = Baseline.fit(rows, FEATURES, time_field="time").frozen
    reports = run_backtest(inject_fault(make_traffic(0, 1), "age", set_null, ONSET_MS), baseline)
    assert list_changes(reports, "age")[0][0] <= ONSET_MS + 10 * MINUTE_MS


def test_history_follows_monitor_zone():
    assert run_backtest(make_traffic(0, 2), time={"timezone": "Asia/Tokyo"}) == []


@pytest.mark.parametrize("every", ["1m", "15m", "1h"])
def test_other_pane_lengths_page(every):
    frame = inject_fault(make_traffic(0, 2), "age", set_null, to_ms(1, 9))
    (report,) = run_backtest(frame, windows={"w": {"every": every, "history": "7d"}})
    assert to_ms(1, 9) < parse_ms(report["end"]) <= to_ms(1, 10)


def test_fault_in_segment_pages():
    frame = make_traffic(0, 1)
    frame.loc[(frame["time"] >= ONSET_MS) & (frame["region"] == "east"), "age"] += 20
    reports = run_backtest(frame, fit_baseline(segment="region"), segment=None)
    paging = {report["segment"] for report in reports if report["features"]["age"]["alert_level"]}
    assert "region=east" in paging <= {"all", "region=east"}


def test_many_segments_stay_quiet():
    def make_wide_traffic(first_day, seed):
        frame = make_traffic(first_day, 10, seed=seed)
        random = np.random.default_rng(seed)
        columns = {f"x{index}": random.normal(size=len(frame)) for index in range(8)}
        return frame.assign(**columns, region=random.choice(list("abcdefgh"), len(frame)))

    baseline = Baseline.fit(make_wide_traffic(-10, 0), segment="region", time_field="time").frozen
    assert run_backtest(make_wide_traffic(0, 1), baseline) == []


@pytest.mark.parametrize(
    "policy", [{"page": 1000}, {"features": {"ag*": {"mute": True}}}, {"missing": "drop"}]
)
def test_policy_suppresses_page(policy):
    frame = inject_fault(make_traffic(0, 1), "age", fill_fifth(None), ONSET_MS)
    assert run_backtest(frame, policy=policy) == []


def test_row_order_is_irrelevant():
    frame = inject_fault(make_traffic(0, 3), "age", set_null, ONSET_MS, to_ms(1, 3))
    assert run_backtest(frame.sample(frac=1, random_state=0)) == run_backtest(frame) != []


def test_damaged_history_is_rejected(tmp_path):
    baseline = fit_baseline()
    amount, age, channel = baseline.features
    for history in (b"not zlib", amount.history):
        features = (amount, age, replace(channel, history=history))
        Baseline(replace(baseline, features=features)).save(tmp_path / "baseline.json")
        with pytest.raises(ValueError, match="'channel': its history is damaged"):
            Baseline.load(tmp_path / "baseline.json")
