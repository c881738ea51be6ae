"""Exploring a history: the heat map, the time axis, zooming and stepping."""

import json
import re

import numpy as np
import pandas as pd

from stream_psi import Baseline
from stream_psi.data.timezones import HOUR_MS
from stream_psi.drift.formatting import format_percent
from stream_psi.web.explorer import live
from tests.servers.process import ROOT, fetch_url
from tests.web.browser import (
    click,
    click_column,
    fits_viewport,
    get_cell_shapes,
    get_column_position,
    get_feature_plot,
    get_text,
    get_texts,
    open_url,
)
from tests.web.fixture import FIRST_DAY, get_day_start_ms, make_baseline, make_day

PSI_CHART = "#history .plot"


def test_each_status_has_distinct_shape(desktop, service):
    service.add_monitor(make_baseline()).feed(
        make_day(0, 2000),
        make_day(1, 2000, 0.42),
        make_day(2, 2000, 2),
        make_day(3, 20, seed=1001),
        make_day(4, 5),
        make_day(5),
    )
    open_url(desktop, service.get_url(monitor="shop"))
    assert get_cell_shapes(desktop, "amount") == ["#...", "###.", "####", "#..#", "..#."]


def test_year_is_explorable(desktop, service):
    days = (make_day(index, shift=3 * (index == 100)) for index in range(366))
    service.add_monitor(make_baseline()).feed(*days)
    open_url(desktop, service.get_url(monitor="shop"))
    assert {"Apr", "Jun", "Sep", "Dec", "2025"} <= set(get_texts(desktop, "#heatmap .axis span"))
    assert "1 page in 1 incident" in get_text(desktop, "#incidents")

    plot = get_feature_plot("amount")
    desktop.hover(plot, position=get_column_position(desktop, plot, 101))  # It snaps to the spike.
    assert get_text(desktop, "#tooltip").startswith("2024-06-09amount: PSI")
    click_column(desktop, plot, 101)
    assert get_text(desktop, ".location") == "daily · 2024-06-09"
    assert get_text(desktop, "#findings h2") == "amount page"

    for _ in range(4):
        click(desktop, "#zoom-in")
    assert "2024-05-29 – 2024-06-20" in get_text(desktop, "#range")
    desktop.keyboard.press("ArrowRight")
    desktop.keyboard.press("ArrowRight")
    desktop.reload()
    assert get_text(desktop, ".location") == "daily · 2024-06-11"
    click(desktop, "#incidents a")
    assert get_text(desktop, ".location") == "daily · 2024-06-09"

    desktop.drag_and_drop(
        ".range-selector",
        ".range-selector",
        source_position=get_column_position(desktop, ".range-selector", 200),
        target_position=get_column_position(desktop, ".range-selector", 230),
    )
    assert re.match(r"2024-09-1[678] – 2024-10-1[567]", get_text(desktop, "#range"))


def test_phone_selection_keeps_scroll(phone, service):
    service.add_monitor(make_baseline()).feed(*(make_day(index, 100) for index in range(60)))
    open_url(phone, service.get_url(monitor="shop", feature="age"))
    first, second = (get_column_position(phone, PSI_CHART, index)["x"] for index in (50, 51))
    assert second - first >= 23  # WCAG 2.2 asks for targets of 24 px.
    phone.locator(PSI_CHART).first.evaluate("svg => svg.scrollIntoView({block: 'center'})")
    top = phone.locator(PSI_CHART).first.bounding_box()["y"]
    assert phone.evaluate("scrollY") > 0
    click_column(phone, PSI_CHART, 55)
    click(phone, "#earlier")
    assert get_text(phone, "#period") == "2024-04-24"
    assert abs(phone.locator(PSI_CHART).first.bounding_box()["y"] - top) < 2
    click(phone, "#all-features")
    assert phone.locator("#heatmap").is_visible()
    phone.go_back()
    assert get_text(phone, ".location") == "daily · 2024-04-24"
    assert phone.locator("#heatmap").is_hidden()


def test_stepping_loads_earlier_results(phone, service, monkeypatch):
    monkeypatch.setattr(live, "MAX_COLUMNS", 12)
    service.add_monitor(make_baseline()).feed(*(make_day(index, 30) for index in range(40)))
    open_url(phone, service.get_url(monitor="shop", feature="age", period="2024-03-20"))
    for _ in range(7):
        click(phone, "#earlier")
    assert get_text(phone, "#period") == "2024-03-13"
    click(phone, "#latest")
    assert get_text(phone, "#period") == "2024-04-08"
    open_url(phone, service.get_url(monitor="shop", period="1999-01-01", end="x"))
    assert "The store has no window 1999-01-01, so this opened on the latest" in get_text(phone)


def test_history_shows_reports_in_force(desktop, service):
    old = make_baseline()
    new = Baseline.fit(make_day(0, 4000, shift=2)[["amount", "region"]])
    days = [make_day(index, shift=2 * (index >= 2)) for index in range(7)]
    reload_ms = get_day_start_ms(3) + 4 * HOUR_MS
    service.add_monitor(old, now_ms=get_day_start_ms(0))
    service.feed(*days[:3], days[3][:50], now_ms=reload_ms)
    # A new baseline reads the topic from its start.
    service.add_monitor(new, now_ms=reload_ms).feed(*days, now_ms=get_day_start_ms(7) - 1)
    open_url(desktop, service.get_url(monitor="shop"))
    assert get_cell_shapes(desktop, "amount") == ["#...", "#...", "####", "#...", "#...", "#..."]
    assert get_cell_shapes(desktop, "region") == ["....", "....", "....", "#...", "#...", "#..."]
    click_column(desktop, get_feature_plot("amount"), 2)
    assert f"(id {old.id})" in get_text(desktop, "#window-detail")
    click(desktop, "text=Open the report that was not in force")
    assert get_text(desktop, "#findings h2") == "amount stable"
    assert "This report was not in force" in get_text(desktop, "#findings")
    reports = json.loads(fetch_url(f"{service.url}/api/reports"))
    in_force = {r["baseline_id"]: r["in_force"] for r in reports if r["period"] == "2024-03-03"}
    assert in_force == {old.id: True, new.id: False}


def test_wide_model_lists_worst_first(phone, service):
    generator = np.random.default_rng(0)
    names = [f"f{index}" for index in range(500)]
    baseline = Baseline.fit(pd.DataFrame(generator.normal(size=(1000, 500)), columns=names))
    rows = pd.DataFrame(generator.normal(size=(1400, 500)), columns=names)
    rows.loc[1200:, "f321"] += 3
    times = FIRST_DAY + pd.to_timedelta(rows.index * 864, "s")
    service.add_monitor(baseline).feed(rows.assign(time=times))
    open_url(phone, service.get_url(monitor="shop"))
    assert get_text(phone, ".feature a") == "f321"
    click(phone, "#show-all")
    assert phone.locator(".feature").count() == 500
    assert fits_viewport(phone)
    phone.fill("#feature-filter", "F499")
    assert get_texts(phone, ".feature a") == ["f499"]


def test_script_formats_percent_like_python(phone):
    shares = [0, 1, 0.0004, 0.0006, 0.9994, 0.9996, *np.random.default_rng(0).random(200).tolist()]
    script = (ROOT / "stream_psi/web/pages/scripts/dom.js").read_text()
    texts = phone.evaluate(f"shares => {{ {script}; return shares.map(formatPercent); }}", shares)
    assert texts == list(map(format_percent, shares))
