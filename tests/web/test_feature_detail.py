"""What the explorer says of one feature's score, and of the reasons to doubt it."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import chi2_contingency

from stream_psi import Baseline
from stream_psi.drift.result import PARTIAL_FLAGS
from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES
from stream_psi.streaming.alerts.liveness import BlockedCause
from stream_psi.web.explorer import messages
from stream_psi.web.pages.monitor_summary import BLOCKED_CAUSES
from tests.web.fixture import make_baseline, make_day

MUTED = {"features": {"amount": {"mute": True}}}


def fetch_detail(service, column_index=-1, window="daily", feature="amount"):
    """Return the feature's entry, with every sentence that is shown with it joined as `text`."""
    column = service.fetch_resource("timeline", window=window)["columns"][column_index]
    query = {"window": window, "period": column["period"], "end": column["end"]}
    report = service.fetch_resource("report", **query)
    detail = report["features"][feature]
    sentences = [
        report["summary"],
        *[*lines for _, lines in detail["findings"]],
        *detail["warnings"],
        *service.fetch_resource("result", **query)["warnings"],
    ]
    return detail | {"text": " ".join(sentences), "facts": dict(report["facts"])}


def test_every_reason_has_message():
    assert set(messages.WITHHELD_REASONS) == set(STATUS_NAMES[FIRST_WITHHELD:])
    assert set(messages.PARTIAL_REASONS) == {flag.name.lower() for flag in PARTIAL_FLAGS}
    assert set(BLOCKED_CAUSES) == set(BlockedCause)


def test_statistics_match_scipy(service):
    baseline = make_baseline()
    rows = make_day(1, 150, shift=0.45)
    service.add_monitor(baseline).feed(make_day(0, 150), rows, make_day(2))
    edges = [-np.inf, *baseline.features["amount"].edges, np.inf]
    frames = (make_day(0, 4000, seed=0), rows)
    counts = np.array([np.histogram(frame["amount"], edges)[0] for frame in frames])
    counts = counts[:, counts.any(axis=0)]
    p, q = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    contributions = (q - p) * np.log(q / p)

    detail = fetch_detail(service)
    bins = detail["bins"]
    statistics = dict(detail["statistics"])
    assert "Values shifted up" in detail["text"]
    assert detail["psi"] == f"{contributions.sum():.3f}"
    assert [bins["reference_counts"][:-1], bins["counts"][:-1]] == counts.tolist()
    assert bins["contributions"][:-1] == [f"{value:.3f}" for value in contributions]
    assert detail["summary"].startswith(bins["labels"][contributions.argmax()])
    assert statistics["Jensen-Shannon distance"] == f"{jensenshannon(*counts):.3f}"
    assert statistics["Chi-square p-value"] == f"{chi2_contingency(counts).pvalue:.2g}"


def test_emptied_bin_is_said_to_fall(service):
    rows = make_day(1, 2000)
    rows = rows[rows["amount"] > make_day(0, 4000, seed=0)["amount"].quantile(0.1)]
    service.add_monitor(make_baseline()).feed(make_day(0, 2000), rows, make_day(2))
    assert " fell from 10.0% to 0.0%" in fetch_detail(service)["summary"]
    assert f" fell from 10.0% to 0.0% of {len(rows):,} rows" in service.fetch_html(monitor="shop")


def test_mix_shift_is_identified(service):
    def shift_south(frame):
        return frame.assign(amount=frame["amount"] + 3 * (frame["region"] == "south"))

    baseline = Baseline.fit(shift_south(make_day(0, 4000)), ["amount"], segment="region")
    all_south = make_day(1, 2000).assign(region="south")
    service.add_monitor(baseline)
    service.feed(shift_south(make_day(0)), shift_south(all_south), make_day(2))
    detail = fetch_detail(service)
    statistics = dict(detail["statistics"])
    assert "The mix of segments changed, more than any one segment" in detail["text"]
    within_psi = float(statistics["PSI within segments"])
    assert float(statistics["PSI from the mix of segments"]) > 10 * within_psi


@pytest.mark.parametrize(
    ("rows", "policy", "status", "expected_text"),
    [
        (make_day(1, 5), {}, "withheld", "No score. Too few rows: a score needs 10."),
        (make_day(1, 20), {}, "inconclusive", "Within sampling noise, which can reach"),
        (make_day(1, shift=2), {}, "page", "with 400 rows), if rows are independent"),
        (make_day(1, 150, 2), {}, "page", "Partial window: it has under half the usual"),
        (make_day(1, shift=2), {"persist": 3}, "page", "waits for 3 such windows in a row"),
        (make_day(1, shift=2), {"false_alarm_rate": None}, "page", "sets no noise ceiling"),
        (make_day(1, shift=2), MUTED, "page", "Muted by the policy: it is"),
        (
            make_day(1, shift=2),
            {"features": {"am*": {"mute": "2999-01-01"}}},
            "page",
            "until Tue 1 Jan 2999",
        ),
        (
            make_day(1).assign(amount=np.nan),
            {"missing": "drop"},
            "withheld",
            "100.0% of rows are missing",
        ),
        (make_day(1, shift=50), {}, "page", "100.0% of rows are outside the baseline"),
    ],
)
def test_doubtful_score_gives_reason(service, rows, policy, status, expected_text):
    service.add_monitor(make_baseline(), policy=policy)
    service.feed(make_day(-1), make_day(0), rows, make_day(2))
    detail = fetch_detail(service)
    assert detail["status"] == status
    assert expected_text in detail["text"]
    assert ("muted" in detail["tags"]) == ("features" in policy)


def test_noise_is_not_called_change(service):
    service.add_monitor(make_baseline()).feed(make_day(0), make_day(1, 20), make_day(2))
    detail = fetch_detail(service)
    assert "Change" not in dict(detail["findings"])
    assert detail["summary"] == "within sampling noise"
    assert "changed with no drift alert" not in service.fetch_html()


def test_random_nulls_give_no_direction(service):
    days = [make_day(index, 100) for index in range(12)]
    for rows in days:
        rows.loc[::2, "amount"] = np.nan
    service.add_monitor(make_baseline()).feed(*days)
    for column_index in range(11):
        changes = dict(fetch_detail(service, column_index)["findings"])["Change"]
        assert changes == ["(missing) rose from 0.0% to 50.0% of rows."]


def test_past_mute_is_reported(service):
    service.add_monitor(make_baseline(), policy=MUTED)
    service.feed(make_day(0), make_day(1, shift=2), make_day(2), make_day(3))
    service.add_monitor(make_baseline())
    assert "the feature was muted then" in fetch_detail(service, 1)["text"]


def test_partial_window_gives_lower_bound(service):
    service.add_monitor(make_baseline()).feed(make_day(0, 4000, shift=1)[3000:], make_day(1))
    detail = fetch_detail(service)
    assert detail["status"] == "inconclusive"
    assert "began before the first event" in detail["text"]
    assert "With the rows that this window lacks, PSI could be as low as" in detail["text"]


def test_backfill_explains_absent_alert(service):
    days = (make_day(index, shift=2 * (index == 1)) for index in range(4))
    service.add_monitor(make_baseline()).feed(*days, is_live=False)
    assert "before the monitor first ran" in fetch_detail(service, 1)["text"]


def test_duplicate_batch_has_no_score(service):
    service.add_monitor(make_baseline(), windows={"lot": {"batch": "lot", "expected_rows": 400}})
    detail = fetch_detail(service.feed(make_day(0), make_day(0)), window="lot")
    assert "probably published twice" in detail["text"]
    assert detail["psi"] == "-"


def test_earlier_window_reference_is_named(service):
    service.add_monitor(make_baseline(), windows={"daily": {"every": "1d", "against": "2d"}})
    service.feed(*map(make_day, range(5)))
    assert "compared with the earlier window 2024-03-02" in fetch_detail(service)["text"]
    assert "The reference has no rows" in fetch_detail(service, 0)["text"]


def test_seasonal_reference_is_named(service):
    week = pd.concat(make_day(index, 1000) for index in range(-7, 0))
    baseline = Baseline.fit(week, ["amount"], by="weekday", time_field="time")
    service.add_monitor(baseline).feed(*map(make_day, range(3)))
    assert "with the baseline for sat" in fetch_detail(service)["text"].lower()


def test_learned_ceiling_is_named(service):
    month = pd.concat(make_day(index, shift=index % 3 - 1) for index in range(-28, 0))
    service.add_monitor(Baseline.fit(month, ["amount"], time_field="time"))
    service.feed(make_day(0), make_day(1, shift=1), make_day(2, shift=9), make_day(3))
    held_back = fetch_detail(service, 1)
    assert held_back["status"] == "warn"
    assert float(held_back["psi"]) > 0.25
    assert "own windows, so it warns and does not page" in held_back["text"]
    assert "learned from the baseline's own windows" in fetch_detail(service, 2)["text"]
    assert "11,200 rows from 2 Feb 2024 to 29 Feb 2024" in service.fetch_html(monitor="shop")


def test_impact_names_output_and_rank(service):
    def add_score(frame):
        return frame.assign(score=frame["amount"] / 2, bad=frame["amount"] > 1)

    importance = {"age": 0.7, "amount": 0.3}
    baseline = Baseline.fit(
        add_score(make_day(0, 4000)),
        ["amount", "age", "score"],
        output="score",
        label="bad",
        importance=importance,
    )
    service.add_monitor(baseline)
    service.feed(*(add_score(make_day(index, shift=index)) for index in range(3)))
    detail = fetch_detail(service)
    output = fetch_detail(service, feature="score")
    assert "Importance rank 2" in detail["text"]
    assert f"The model output score has status page (PSI {output['psi']})" in detail["text"]
    assert output["tags"] == ["output"]
    assert detail["facts"]["Estimates assume"] == "no concept drift"


def test_derived_part_is_described(service):
    def add_review(frame, length):
        return frame.assign(review=["word " * (length + index % 9) for index in range(len(frame))])

    baseline = Baseline.fit(add_review(make_day(0, 2000), 20), ["amount"], text=["review"])
    service.add_monitor(baseline).feed(*(add_review(make_day(index), 1) for index in range(2)))
    detail = fetch_detail(service, feature="review:length")
    assert detail["status"] == "page"
    assert dict(detail["findings"])["Measures"][0].startswith("review: ")


def test_rolling_gap_gives_lower_bound(service):
    def make_cyclic_day(index):
        frame = make_day(index, 2400)
        return frame.assign(amount=frame["amount"] + 4 * (frame["time"].dt.hour >= 12))

    baseline = Baseline.fit(make_cyclic_day(0)[["amount"]])
    service.add_monitor(baseline, windows={"recent": {"span": "24h", "every": "1h"}})
    service.feed(*map(make_cyclic_day, range(3)), make_cyclic_day(5)[:1000])
    detail = fetch_detail(service, window="recent")
    assert detail["status"] == "inconclusive"
    assert "With the rows that this window lacks, PSI could be as low as" in detail["text"]
