"""The overview, a replica in trouble, refreshing, and the response headers."""

import re
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, clock
from stream_psi.data.timezones import DAY_MS
from stream_psi.runtime.status import BrokenMonitor
from stream_psi.store.database import StoreUnavailableError
from tests.servers.process import fetch_url
from tests.web.browser import click, get_text, get_texts, open_url
from tests.web.fixture import make_baseline, make_day

DRIFT_DAYS = (make_day(0), make_day(1, shift=2), make_day(2))
VIEWS = [{}, {"monitor": "shop"}, {"monitor": "shop", "feature": "amount"}]


def test_overview_orders_by_urgency(phone, service):
    service.add_monitor(make_baseline(), "stable").feed(*map(make_day, range(3)))
    service.add_monitor(make_baseline(), "new")
    service.add_monitor(make_baseline(), "muted", policy={"features": {"amount": {"mute": True}}})
    service.feed(*DRIFT_DAYS)
    service.add_monitor(make_baseline(segment="region"), "shop").feed(*DRIFT_DAYS)
    open_url(phone, service.url)
    assert get_texts(phone, ":has(> .monitor)") == [
        "shop paging",
        "muted no drift alert",
        "new no score",
        "stable no drift alert",
    ]
    [alert] = get_texts(phone, ".alerts li")
    assert "since Sat 2 Mar 2024 00:00 UTC. Also in region=" in alert
    assert "amount changed with no drift alert" in get_text(phone, "[data-search^=muted]")


def test_overview_lists_broken_and_filters(phone, service):
    service.broken_monitors = [
        BrokenMonitor("fraud", "no file fraud.json", {"team": "risk"}, False)
    ]
    service.add_monitor(make_baseline(), "credit", labels={"team": "risk"})
    service.add_monitor(make_baseline(), "search", labels={"team": "web"})
    open_url(phone, service.get_url(monitor="fraud"))
    assert get_text(phone, "h2") == "fraud broken team=risk"
    assert "no file fraud.json. It counts nothing" in get_text(phone, ".card")
    phone.fill("#monitor-filter", "team=risk")
    assert get_texts(phone, "[data-search]:visible > :first-child bdi") == ["fraud", "credit"]


def test_blocked_window_gives_cause(service):
    service.add_monitor(make_baseline())
    for index in range(5):
        service.feed(make_day(index, 5), now_ms=clock.now_ms() - (4 - index) * DAY_MS)
    for query in ({}, {"monitor": "shop"}):
        html = service.fetch_html(**query)
        assert "window cannot page" in html
        assert "too few rows for a score" in html


@pytest.mark.parametrize("query", VIEWS)
def test_stale_replica_shows_banner(phone, service, query):
    service.add_monitor(make_baseline()).feed(*DRIFT_DAYS, make_day(3))
    open_url(phone, service.get_url(**query))
    assert not phone.get_by_role("alert").count()
    service.health_error = "no broker answers"
    phone.reload()
    assert "This replica is not counting: no broker answers" in get_text(phone, "[role=alert]")
    service.corrupt_store()
    phone.reload()
    assert "Cannot reach the database" in get_text(phone, "[role=alert]")
    assert "amount paged recently" in get_text(phone, ".alerts")
    assert not query or "2024-03-03" in get_text(phone, ".location")


def test_store_failure_keeps_latest_window(phone, service, monkeypatch):
    def fail(*_arguments, **_options):
        raise StoreUnavailableError("connection lost")

    service.add_monitor(make_baseline()).feed(*map(make_day, range(3)))
    monkeypatch.setattr("stream_psi.store.results.read_results", fail)
    open_url(phone, service.get_url(monitor="shop", feature="age"))
    assert "History is unavailable: connection lost" in get_text(phone, "#result")
    assert "2024-03-02" in get_text(phone, ".location")


def test_empty_monitor_is_not_stable(phone, service):
    service.add_monitor(make_baseline())
    open_url(phone, service.get_url(monitor="shop", feature="amount"))
    assert get_text(phone, "h1") == "shop no score"
    assert "No daily window has closed yet" in get_text(phone, "#explorer-message")
    service.add_monitor(make_baseline(1)).corrupt_store()
    phone.reload()
    assert get_text(phone, "h1") == "shop stale"
    assert "This replica has nothing to show" in get_text(phone, "[role=alert]")


@pytest.mark.parametrize("query", VIEWS)
def test_every_view_refreshes_in_place(browser, service, query):
    service.add_monitor(make_baseline()).feed(make_day(0), make_day(1, shift=2))
    with browser.new_page() as page:  # A fake clock stays installed in its context.
        page.clock.install()
        open_url(page, service.get_url(**query))
        service.feed(make_day(2))
        page.clock.fast_forward(30_000)
        page.wait_for_selector(".alerts .badge.page")
        if query:
            page.wait_for_selector("#period >> text=2024-03-02")
        page.route("**", lambda route: route.abort())
        page.clock.fast_forward(30_000)
        page.wait_for_selector("#offline")


@pytest.mark.parametrize(
    ("parameter", "typo", "name"),
    [
        ("monitor", "shp", "shop"),
        ("window", "dayly", "daily"),
        ("segment", "al", "all"),
        ("feature", "ag", "age"),
    ],
)
def test_unknown_name_suggests_nearest(phone, service, parameter, typo, name):
    service.add_monitor(make_baseline()).feed(make_day(0), make_day(1))
    assert open_url(phone, service.get_url(**{"monitor": "shop", parameter: typo})).status == 404
    assert f"There is no {parameter} '{typo}'; did you mean '{name}'?" in get_text(phone)
    assert service.fetch_html(**{"monitor": "shop", parameter: name, "utm_source": "chat"})


def test_links_keep_proxy_prefix(phone, service):
    paths = set()

    def forward_request(route):
        paths.add(urlsplit(route.request.url).path)
        body = fetch_url(route.request.url.replace("/drift", ""))
        route.fulfill(body=body, content_type="text/html")

    service.add_monitor(make_baseline(segment="region")).feed(*DRIFT_DAYS, make_day(3))
    phone.route("**", forward_request)
    for suffix in ("", "runbook", "?monitor=shop", "?monitor=shop&feature=amount"):
        open_url(phone, f"{service.url}/drift/{suffix}")
        paths |= set(phone.eval_on_selector_all("a", "all => all.map(link => link.pathname)"))
    click(phone, "#later")
    assert "/drift/explorer/timeline" in paths
    assert all(path.startswith("/drift/") for path in {*paths, urlsplit(phone.url).path})


def test_security_policy_allows_only_hashes(service):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path in ("/", "/runbook"):
        with opener.open(service.url + path) as response:
            policy = response.headers["Content-Security-Policy"]
        assert re.match(r"default-src 'none'; script-src 'sha256-[^']+';", policy)
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_text_contrast_meets_wcag(desktop, service):
    service.add_monitor(make_baseline())
    service.feed(make_day(0), make_day(1, 2000, 0.42).assign(age=1), make_day(2))
    open_url(desktop, service.get_url(monitor="shop"))
    backgrounds = set()
    for scheme in ("light", "dark"):
        desktop.emulate_media(color_scheme=scheme)
        color_pairs = desktop.eval_on_selector_all(
            "h1, p, a, small, dt, .badge",
            """all => all.map(element => {
                const getBackground = node => getComputedStyle(node).backgroundColor;
                let parent = element;
                while (getBackground(parent).startsWith("rgba")) parent = parent.parentElement;
                return [getComputedStyle(element).color, getBackground(parent)];
            })""",
        )
        channels = [[re.findall(r"\d+", color) for color in pair] for pair in color_pairs]
        srgb = np.array(channels, float) / 255
        linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
        luminance = linear @ [0.2126, 0.7152, 0.0722] + 0.05
        assert (luminance.max(axis=1) / luminance.min(axis=1)).min() >= 4.5  # WCAG 2, level AA.
        backgrounds.add(color_pairs[0][1])
    assert len(backgrounds) == 2


def test_unusual_volume_shows_banner(service):
    fortnight = pd.concat(make_day(index, 2400) for index in range(-14, 0))
    baseline = Baseline.fit(fortnight, ["amount"], time_field="time")
    service.add_monitor(baseline, windows={"sudden": {"every": "5m", "history": "28d"}})
    service.feed(make_day(0, 2400)[:500])
    assert "Unusual row volume" not in service.fetch_html()
    service.feed(make_day(0, 24_000)[5000:8500])
    assert re.search(r"Unusual row volume:</b> 1,000 rows in the hour", service.fetch_html())
