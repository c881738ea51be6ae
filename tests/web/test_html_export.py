"""`compare --html` and `backtest --html`."""

import json
import re
import weakref
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from stream_psi.cli import main
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.policy import Policy
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer, Status
from stream_psi.web.pages import html_export, write_html
from tests.web.browser import (
    click,
    click_column,
    fits_viewport,
    get_feature_plot,
    get_text,
    get_texts,
    open_url,
)
from tests.web.fixture import FIRST_DAY, make_baseline, make_day

STEP_MS = 900_000


def generate_results(count, paging_features, window="recent"):
    """Yield results 15 minutes apart. `paging_features` maps a step to the feature that pages."""
    scorer = Scorer(make_baseline().frozen, Policy())
    layout = scorer.layout
    start_ms = FIRST_DAY.value // 10**6
    for step in range(count):
        counts = layout.create_counts()
        counts[:, : layout.bin_count] = scorer.baseline.counts
        levels = np.zeros((layout.segment_count, layout.feature_count), np.int8)
        if step in paging_features:
            bins = layout.feature_slices[paging_features[step]]
            counts[:, bins] = 0
            counts[:, bins.start + 1] = scorer.baseline.row_count
            levels[:, paging_features[step]] = Status.PAGE
        result = WindowResult(
            period=f"step {step}",
            start_ms=start_ms + step * STEP_MS,
            end_ms=start_ms + (step + 1) * STEP_MS,
            row_count=scorer.baseline.row_count,
            counts=counts,
            policy_version=scorer.policy.version,
            status=levels,
            alert_level=levels,
            max_raised_level=levels,
        )
        yield MonitorResult("shop", window, ZoneInfo("UTC"), scorer, result)


def shift_south(frame, shift):
    return frame.assign(amount=frame["amount"] + shift * (frame["region"] == "south"))


@pytest.fixture
def compare_inputs(tmp_path):
    make_baseline(segment="region").save(tmp_path / "baseline.json")
    rows = shift_south(make_day(1, 2000), 2).astype({"age": object})
    rows.loc[0, "age"] = "old"
    rows.loc[:300, "channel"] = "kiosk"
    rows.to_csv(tmp_path / "rows.csv")
    return tmp_path / "baseline.json", tmp_path / "rows.csv"


@pytest.mark.parametrize("segment", ["all", "region=north"])
def test_compare_file_matches_json(desktop, compare_inputs, tmp_path, segment, capsys):
    html = tmp_path / "out.html"
    options = ["--segment", segment, "--json", "--html", html]
    assert main(["compare", *map(str, [*compare_inputs, *options])]) == 0
    features = json.loads(capsys.readouterr().out)["features"]
    open_url(desktop, html.as_uri())
    scores = zip(get_texts(desktop, ".feature a"), get_texts(desktop, ".feature .psi"), strict=True)
    assert dict(scores) == {name: f"{feature['psi']:.3f}" for name, feature in features.items()}
    notes = " ".join(get_texts(desktop, ".banner:visible"))
    assert "'old'" in notes
    assert "'kiosk'" in notes
    click(desktop, ".feature >> text=amount")
    click(desktop, "#segments >> text=region=south")
    assert get_text(desktop, "#findings h2") == "amount page"
    assert get_text(desktop, ".location") == "region=south"
    assert fits_viewport(desktop)


def test_compare_refuses_bad_output_path(compare_inputs, tmp_path, capsys):
    table = compare_inputs[1]
    content = table.read_bytes()
    for html, cause in (
        (table, "would overwrite"),
        (tmp_path / "no/out.html", "cannot be written"),
    ):
        assert main(["compare", *map(str, compare_inputs), "--html", str(html)]) == 2
        assert cause in capsys.readouterr().err
    assert table.read_bytes() == content


def test_backtest_file_matches_command(desktop, deployment, tmp_path, capsys):
    shifts = {3: 2, 4: 2, 5: 2, 20: 5}
    days = [shift_south(make_day(index), shifts.get(index, 0)) for index in range(30)]
    pd.concat(days).to_csv(tmp_path / "rows.csv", index=False)
    deployment.add_monitor(make_baseline(segment="region"))
    html = tmp_path / "out.html"
    arguments = [tmp_path / "rows.csv", "--config", deployment.config, "--html", html]
    assert main(["backtest", *map(str, arguments)]) == 0
    totals = re.search(r"\d+ pages in \d+ incidents", capsys.readouterr().out)[0]
    open_url(desktop, html.as_uri())
    assert get_text(desktop, "#alert-totals") == f"{totals}." == "4 pages in 2 incidents."
    assert len(get_texts(desktop, "#incidents tbody tr")) == 2

    click_column(desktop, get_feature_plot("amount"), 4)
    click(desktop, "#segments >> text=region=south")
    assert get_text(desktop, ".location") == "daily · 2024-03-05 · region=south"
    click_column(desktop, get_feature_plot("channel"), 11)
    desktop.reload()
    counts = days[11].query("region == 'south'")["channel"].value_counts()
    labels = get_texts(desktop, ".bins tbody th")
    shown = dict(zip(labels, map(int, get_texts(desktop, ".current .count")), strict=True))
    assert shown == {**counts, "(missing)": 0}


def test_long_history_stays_bounded(desktop, tmp_path, monkeypatch):
    monkeypatch.setattr(html_export, "MAX_RESULTS", 50)
    live_counts = weakref.WeakValueDictionary()
    paging_features = {1: 0, 1_701: 1, 2_999: 1}

    def track_results():
        for step, result in enumerate(generate_results(3_000, paging_features)):
            live_counts[step] = result.result.counts
            assert len(live_counts) < 60
            yield result

    html = tmp_path / "long.html"
    write_html(html, "A long history", track_results())
    assert html.stat().st_size < 150_000
    open_url(desktop, html.as_uri())
    assert "Of 3,000 windows" in get_text(desktop, "#result")
    for row, step in enumerate(reversed(paging_features)):
        click(desktop, f"#incidents a >> nth={row}")
        assert get_text(desktop, "#period") == f"step {step}"


@pytest.mark.parametrize("seed", range(5))
def test_sample_keeps_worst_of_each_group(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    max_count = int(generator.integers(2, 30))
    monkeypatch.setattr(html_export, "MAX_RESULTS", max_count)
    count = int(generator.integers(1, 300))
    paging_features = {int(step): step % 3 for step in generator.integers(count, size=20)}
    results = list(generate_results(count, paging_features))
    sample = html_export.ResultSample()
    for result in results:
        sample.add(result)
    peaks = [result.scores.psi.max() for result in results]
    starts = range(0, count, sample.group_size)
    assert len(sample.results) <= max_count
    assert [result.scores.psi.max() for result in sample.results] == [
        max(peaks[start : start + sample.group_size]) for start in starts
    ]


def test_interleaved_windows_get_tabs(phone, tmp_path):
    pairs = zip(generate_results(20, {4: 0}), generate_results(20, {}, "daily"), strict=True)
    write_html(tmp_path / "two.html", "Two windows", (*pair for pair in pairs))
    open_url(phone, (tmp_path / "two.html").as_uri())
    assert get_texts(phone, "#window-tabs a") == ["recent", "daily"]
    assert "page: 1" in get_text(phone, "#result")
    click(phone, "#window-tabs >> text=daily")
    assert get_text(phone, "#period") == "step 4"
    assert "stable: 3" in get_text(phone, "#result")


def test_no_results_are_reported(tmp_path):
    write_html(tmp_path / "none.html", "Nothing", [])
    assert "There is no window to show" in (tmp_path / "none.html").read_text()


def test_rows_without_times_use_numbers(desktop, deployment, tmp_path):
    days = [make_day(index, shift=2 * (index == 3)) for index in range(6)]
    pd.concat(days).drop(columns="time").to_csv(tmp_path / "rows.csv", index=False)
    deployment.add_monitor(make_baseline(), field=None, windows={"chunk": {"rows": 400}})
    html = tmp_path / "out.html"
    arguments = [tmp_path / "rows.csv", "--config", deployment.config, "--html", html]
    assert main(["backtest", *map(str, arguments)]) == 0
    open_url(desktop, html.as_uri())
    assert get_texts(desktop, "#heatmap .axis span") == list("123456")
    click(desktop, "#latest")
    click(desktop, "#incidents a")
    assert get_text(desktop, ".location") == "chunk · 4"
    assert "1970" not in desktop.inner_text("main")
