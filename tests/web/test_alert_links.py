"""Where the links in alerts lead."""

import re

import numpy as np
import pytest

from stream_psi import Baseline, clock
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.explanation import Cause, Explanation, RecordLocation
from tests.servers.flights import ZONE, select_days
from tests.servers.process import ROOT, fetch_url
from tests.web.browser import click, fits_viewport, get_text, get_texts, open_url
from tests.web.fixture import PageFixture, make_baseline, make_day

BATCH_WINDOWS = {"lot": {"batch": "lot", "expected_rows": 200}}


def follow_link(page, service, window="daily", feature="amount", monitor="shop"):
    """Open an alert's link, and return the window and segment that it shows."""
    open_url(page, service.get_url(monitor=monitor, window=window, segment="all", feature=feature))
    return get_text(page, ".location")


def test_blizzard_is_on_first_phone_screen(phone, service, flights):
    january = select_days(flights, "2013-01-01", "2013-01-28")
    blizzard = select_days(flights, "2013-02-09", "2013-02-09")
    baseline = Baseline.fit(january[["dep_delay", "arr_delay", "distance"]])
    service.add_monitor(baseline, "flights", "scheduled", ZONE)
    service.feed(select_days(flights, "2013-02-01", "2013-02-11").sort_values("scheduled"))

    assert "2013-02-09" in follow_link(phone, service, monitor="flights", feature="dep_delay")
    shares = [frame["dep_delay"].isna().mean() for frame in (january, blizzard)]
    change = f"(missing) rose from {shares[0]:.1%} to {shares[1]:.1%}"
    findings = get_text(phone, "#findings")
    assert f"{change} of {len(blizzard)} rows, since Fri 8 Feb 2013" in get_text(phone, "#alerts")
    assert change in findings
    assert "Other driftarr_delay" in findings
    assert "distance" not in findings
    assert re.search(r"Last page2013-02-08Latest2013-02-10: PSI [\d.]+ stable", findings)
    box = phone.locator("#findings p", has_text=change).bounding_box()
    assert box["y"] + box["height"] < phone.viewport_size["height"]
    assert fits_viewport(phone)


def test_bad_batch_is_found_in_history(phone, service):
    service.add_monitor(make_baseline(), windows=BATCH_WINDOWS)
    service.feed(*(make_day(index, 200, shift=2 * (index in (3, 120))) for index in range(260)))
    assert "lot-120" in follow_link(phone, service, "lot")
    assert "This window raised the alert to page" in get_text(phone, "#findings")
    click(phone, "#latest")
    assert "lot-259" in get_text(phone, ".location")
    assert "Last pagelot-120" in get_text(phone, "#findings")
    open_url(phone, service.get_url(monitor="shop", feature="amount", period="lot-3"))
    assert get_text(phone, "#findings h2") == "amount page"


def test_row_batches_follow_arrival_order(phone, service):
    service.add_monitor(make_baseline(), windows={"chunk": {"rows": 200}})
    # The times repeat, as when one partition is read after another.
    service.feed(*(make_day(index % 35, 200) for index in range(70)), make_day(5, 200, shift=2))
    assert follow_link(phone, service, "chunk") == "chunk · 71"
    columns = service.fetch_resource("timeline", window="chunk", period="30")["columns"]
    assert [column["label"] for column in columns] == [str(index) for index in range(1, 72)]
    assert phone.locator("#later").is_disabled()
    click(phone, "#earlier")
    assert get_text(phone, ".location") == "chunk · 70"


def test_ongoing_page_shows_stored_cause(phone, service):
    service.add_monitor(make_baseline())
    service.feed(*(make_day(index, shift=index >= 2) for index in range(6)))
    cause = Cause(field="app", value="7.2", share=0.98, mechanism="within", traffic_share=0.3)
    explanation = Explanation(
        feature="amount",
        conclusion="localized",
        onset="2024-03-03T14:05:00Z",
        causes=(cause,),
        records=(RecordLocation(2, 1300),),
    )
    service.store_explanation("daily", explanation)
    assert "2024-03-05" in follow_link(phone, service)
    assert "SinceSun 3 Mar 2024 00:00 UTC" in get_text(phone, "#findings")
    assert "98% of it in app=7.2" in get_text(phone, "#alerts")
    for expected_text in ("98% of it in app=7.2", "3 Mar 2024 14:05", "partition 2 offset 1300"):
        assert expected_text in get_text(phone, "#cause")
    assert b'"value":"7.2"' in fetch_url(f"{service.url}/api/reports")
    open_url(phone, service.get_url(monitor="shop", feature="amount", period="2024-03-02"))
    assert phone.locator("#cause").is_hidden()


def test_sudden_page_shows_evidence(phone, service):
    service.add_monitor(make_baseline(), windows={"sudden": {"every": "5m", "history": "28d"}})
    service.feed(make_day(0, 4800))
    open_url(phone, service.get_url(monitor="shop"))
    assert get_text(phone, "h1") == "shop no drift alert"
    assert "has raised no alert" in get_text(phone, "#explorer-message")
    service.feed(make_day(1, 4800)[:200].assign(amount=np.nan))
    assert follow_link(phone, service, "sudden").startswith("sudden")
    assert "(missing) holds" in get_text(phone, "#alerts")
    pattern = r"Trigger\(missing\) holds [\d.]+% of \d+ rows, in the .* to Sat 2 Mar 2024 00:"
    assert re.search(pattern, get_text(phone, "#findings"))
    assert "Other drift" not in get_text(phone, "#findings")


def test_page_held_in_silence_opens_cause(phone, service):
    service.add_monitor(make_baseline())
    service.feed(make_day(0), make_day(1, shift=1), make_day(9), now_ms=clock.now_ms() - 9 * DAY_MS)
    assert "2024-03-02" in follow_link(phone, service)
    assert "amount paging" in get_text(phone, "#alerts")
    assert "Latest2024-03-09: no score" in get_text(phone, "#findings")
    click(phone, "#findings >> text=2024-03-09")
    assert "A run of empty windows is stored as its last one" in get_text(phone, "#findings")
    assert "only a conclusive score can resolve" in get_text(phone, "#findings")


def test_old_page_opens_latest_window(phone, service):
    days = (make_day(index, shift=index == 1) for index in range(9))
    service.add_monitor(make_baseline()).feed(*days, now_ms=clock.now_ms() - 3 * DAY_MS)
    assert "2024-03-08" in follow_link(phone, service)
    assert get_text(phone, "h1") == "shop no drift alert"
    click(phone, "#findings a")
    assert "2024-03-02" in get_text(phone, ".location")


def test_resolved_page_opens_last_window(phone, service):
    days = (make_day(index, shift=index >= 1) for index in range(5))
    service.add_monitor(make_baseline()).feed(*days, now_ms=clock.now_ms() - 3 * DAY_MS)
    service.feed(make_day(5), make_day(6))
    assert "2024-03-05" in follow_link(phone, service)


def test_past_warning_opens_its_window(phone, service):
    days = (make_day(index, 2000, shift=0.42 * (index == 1)) for index in range(7))
    service.add_monitor(make_baseline()).feed(*days)
    assert "2024-03-02" in follow_link(phone, service)
    assert "This window raised the alert to warn" in get_text(phone, "#findings")


def test_late_rows_open_their_own_day(phone, service):
    service.add_monitor(make_baseline())
    service.feed(*(make_day(index, shift=index == 4) for index in range(8)))
    service.feed(make_day(1, 2000, shift=2), make_day(7, seed=1))
    service.feed(make_day(7, seed=2), now_ms=clock.now_ms() + 120_000)  # Past `idle_after`.
    assert "2024-03-02" in follow_link(phone, service)
    assert "Revision 2" in get_text(phone, "#findings")


def test_rolling_page_opens_crossing_step(phone, service):
    service.add_monitor(make_baseline(), windows={"recent": {"span": "24h", "every": "6h"}})
    service.feed(*(make_day(index, shift=3 * (index == 2)) for index in range(7)))
    assert "to 2024-03-03 06:00 UTC" in follow_link(phone, service, "recent")
    assert get_text(phone, "#findings h2") == "amount page"
    assert "not evenly spaced" in get_text(phone, "#result")


def test_segment_alert_opens_segment(phone, service):
    rows = make_day(1, 2000)
    rows.loc[rows["region"] == "south", "amount"] += 0.7
    service.add_monitor(make_baseline(segment="region"))
    service.feed(make_day(0), rows, make_day(2), make_day(3))
    open_url(phone, service.url)
    click(phone, ".alerts li > a")
    assert get_text(phone, ".location") == "daily · 2024-03-02 · region=south"
    assert re.search(r"region=north[\d,.]+stable", get_text(phone, "#segments"))


def test_runbook_has_every_linked_anchor(phone, service):
    paths = [ROOT / "deploy/prometheus/rules.yaml", *(ROOT / "stream_psi/web").rglob("*.html")]
    sources = "".join(path.read_text() for path in paths)
    anchors = set(re.findall(r'runbook(?:\.md)?#(\w+)(?=["\s.])', sources))
    open_url(phone, f"{service.url}/runbook")
    assert {"featuredrifthigh", "featuredriftmoderate"} <= anchors
    assert anchors <= set(phone.eval_on_selector_all("[id]", "all => all.map(node => node.id)"))
    assert get_texts(phone, "table")
    assert fits_viewport(phone)


@pytest.mark.parametrize("period", ["lot-1", "nul\0"])
def test_postgresql_serves_same_views(tmp_path, postgres, period):
    with PageFixture(tmp_path, postgres.create_database()).serve() as service:
        service.add_monitor(make_baseline(), windows=BATCH_WINDOWS)
        service.feed(make_day(0, 200), make_day(1, 200, shift=1), make_day(2, 200))
        html = service.fetch_html(monitor="shop", feature="amount", period=period)
        timeline = service.fetch_resource("timeline", window="lot", period=period)
    assert "Cannot reach the database" not in html
    assert ("The store has no window" in html) == (period != "lot-1")
    assert timeline["features"][0]["raised_level"] == [0, 2, 0]
