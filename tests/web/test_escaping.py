"""Names from the user's data stay text, and links that contain them still work."""

import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from tests.web.browser import click, fits_viewport, get_text, open_url
from tests.web.fixture import make_day

FEATURE = "</script><script>alert(1)</script>&x=1#{{7*7}}"
LEVEL = "</title></svg><img src=x onerror=alert(2)>"
SEGMENT_COLUMN = "<b>"
SEGMENT_VALUE = "\"'><i onclick=alert(3)>+%41"
BATCH_PREFIX = "</style><u>../?period=" + "Ünbroken" * 15
BIDI_FEATURE = "price\u202e"


def make_rows(index, has_drift=False):
    frame = make_day(index, 600)
    return pd.DataFrame(
        {
            FEATURE: LEVEL if has_drift else frame["channel"].replace("web", LEVEL),
            BIDI_FEATURE: frame["amount"] + 2 * has_drift,
            "constructor": frame["age"],
            SEGMENT_COLUMN: frame["region"].replace("south", SEGMENT_VALUE),
            "lot": f"{BATCH_PREFIX}{index}",
            "time": frame["time"],
        }
    )


@pytest.fixture
def markup_service(service):
    features = [FEATURE, BIDI_FEATURE, "constructor"]
    baseline = Baseline.fit(make_rows(-1), features, segment=SEGMENT_COLUMN)
    service.add_monitor(baseline, windows={"lot": {"batch": "lot", "expected_rows": 600}})
    return service.feed(make_rows(0), make_rows(1, has_drift=True), make_rows(2))


def assert_no_markup(page):
    assert not page.locator("img, i, u, body style, script:not([type]), [onclick]").count()
    assert "\u202e" not in page.inner_text("body")
    assert fits_viewport(page)


def test_linked_views_escape_names(phone, markup_service):
    pending_urls = [f"{markup_service.url}/"]
    seen_urls = set()
    for _ in range(12):
        assert open_url(phone, pending_urls.pop(0)).status == 200
        assert_no_markup(phone)
        assert not phone.locator("main .banner:visible").count()
        urls = phone.eval_on_selector_all("a[href^='?']", "all => all.map(link => link.href)")
        pending_urls += sorted(set(urls) - seen_urls)
        seen_urls.update(urls)


def test_names_are_not_truncated(phone, markup_service):
    segment = f"{SEGMENT_COLUMN}={SEGMENT_VALUE}"
    open_url(phone, markup_service.get_url(monitor="shop", segment=segment, feature=FEATURE))
    assert get_text(phone, "#findings h2") == f"{FEATURE} page"
    assert get_text(phone, ".location") == f"lot · {BATCH_PREFIX}1 · {segment}"
    assert f"{LEVEL} rose from" in get_text(phone, "#findings")
    assert phone.title().startswith(FEATURE)


def test_query_parameters_are_escaped(phone, markup_service):
    for name in ("monitor", "window", "segment", "feature", "period", "end", "baseline"):
        open_url(phone, markup_service.get_url(**{"monitor": "shop", "period": "x", name: LEVEL}))
        assert_no_markup(phone)


def test_exported_files_escape_names(phone, markup_service, tmp_path, capsys):
    table = tmp_path / "<i>rows.csv"
    pd.concat([make_rows(0), make_rows(1, has_drift=True)]).to_csv(table, index=False)
    baseline = tmp_path / f"{markup_service.spec.baseline.id}.json"
    config = ["--config", markup_service.config]
    for command in (["compare", baseline, table], ["backtest", table, *config]):
        html = tmp_path / f"{command[0]}.html"
        assert main([*map(str, command), "--html", str(html)]) == 0
        open_url(phone, html.as_uri())
        assert_no_markup(phone)
        assert "<i>rows.csv" in get_text(phone, "h1")
        click(phone, ".feature a:has-text('alert(1)')")
        assert f"{LEVEL} rose from" in get_text(phone, "#findings")
        assert_no_markup(phone)
    capsys.readouterr()
    assert main(["reports", *map(str, config), "--format", "html"]) == 0
    (tmp_path / "report.html").write_text(capsys.readouterr().out)
    open_url(phone, (tmp_path / "report.html").as_uri())
    assert_no_markup(phone)
    assert LEVEL in get_text(phone, "#bins")
