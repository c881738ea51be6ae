"""The demo's terminal view: the newest closed window, and the pages that are firing."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from stream_psi import console
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.demo.scenario import Scenario
from stream_psi.drift.explanation import Explanation
from stream_psi.drift.formatting import format_psi, format_share_change
from stream_psi.drift.report import FeatureReport, Report
from stream_psi.drift.scorer import Status
from stream_psi.runtime.status import StatusProvider
from stream_psi.store.results import read_results
from stream_psi.store.snapshot import Snapshot

_MAX_WINDOWS = 16
_MAX_FEATURES = 20
_MAX_PAGES = 3
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_THRESHOLDS = (0.03, 0.1, 0.17, 0.25, 0.5, 1, 2)
_HEADINGS = ("feature", "PSI", "status", "history", "bin that moved most")


class View(NamedTuple):
    """What to show, and a `version` that changes with anything but the running row count."""

    content: Group
    version: object


def render_view(scenario: Scenario, provider: StatusProvider) -> View:
    """Return the current view of the scenario's monitor."""
    (status,) = provider.get_statuses()
    snapshot = status.snapshot
    row_count = snapshot.state.row_count if snapshot else 0
    total = f" of {scenario.row_count:,}" if scenario.row_count else ""
    progress = f"{row_count:,}{total} rows counted"
    window = next(iter(status.spec.windows))
    results = read_results(provider.store, scenario.name, window) if snapshot else iter(())
    results = islice((result for result in results if result.result.row_count), _MAX_WINDOWS)
    reports = [result.build_report() for result in results]
    if not (snapshot and reports):
        text = console.style_text(f"{progress}; waiting for the first window to close", "dim")
        return View(Group(text), None)
    latest = reports[0]
    heading = f"{window} {latest['period']}: {latest['rows']:,} rows ({progress})"
    is_finished = row_count == scenario.row_count
    notes = [*_describe_open_window(snapshot, window)] if is_finished else []
    notes += _describe_pages(snapshot, provider.url)
    content = Group(console.style_text(heading, "bold"), *_render_table(reports), *notes)
    return View(content, (latest["period"], is_finished, [note.plain for note in notes]))


def _render_table(reports: list[Report]) -> Iterator[RenderableType]:
    features = sorted(reports[0]["features"].items(), key=lambda item: -(item[1]["psi"] or 0))
    rows = []
    for name, feature in features[:_MAX_FEATURES]:
        status = feature["status"] or str(feature["withheld"])
        rows.append(
            (
                name,
                format_psi(feature["psi"]),
                console.style_text(status, console.STATUS_STYLES.get(status, "dim")),
                _format_sparkline(name, reports),
                _format_top_bin(feature),
            )
        )
    yield console.create_table(_HEADINGS, rows, right_aligned=["PSI"])
    if len(features) > _MAX_FEATURES:
        yield Text(f"and {len(features) - _MAX_FEATURES} features with a lower PSI")


def _format_sparkline(feature_name: str, reports: list[Report]) -> str:
    scores = [report["features"][feature_name]["psi"] for report in reversed(reports)]
    return "".join(
        " " if psi is None else _SPARKLINE_BARS[np.searchsorted(_SPARKLINE_THRESHOLDS, psi)]
        for psi in scores
    )


def _format_top_bin(feature: FeatureReport) -> str:
    if not feature["top_bins"]:
        return ""
    top = feature["top_bins"][0]
    return format_share_change(top["label"], top["baseline_share"], top["current_share"], digits=0)


def _describe_open_window(snapshot: Snapshot, window: str) -> Iterator[Text]:
    """A table seldom ends where a window does, and its last rows may be the ones that matter."""
    if (scores := snapshot.windows[window].provisional) is None:
        return
    names = snapshot.spec.baseline.feature_names
    psi = scores.psi[0]
    indices = [index for index in np.argsort(-psi)[:3] if not np.isnan(psi[index])]
    highest = ", ".join(f"{names[index]} {format_psi(psi[index])}" for index in indices)
    yield console.style_text(
        "The last window is still open, and does not alert. "
        f"Highest PSI so far: {highest or 'too few rows to score'}"
    )


def _describe_pages(snapshot: Snapshot, url: str) -> Iterator[Text]:
    """Yield the pages of the segment `all`, inputs before the model's output."""
    spec = snapshot.spec
    pages = [
        (window_name, feature)
        for window_name, window in snapshot.windows.items()
        for feature, level in zip(
            spec.baseline.feature_names, window.alerts.current.level[0], strict=True
        )
        if level == Status.PAGE
    ]
    pages.sort(key=lambda page: page[1] == spec.baseline.output_name)
    for window_name, feature in pages[:_MAX_PAGES]:
        page_psi = snapshot.windows[window_name].alerts.cause_psi[-1, 0]
        feature_index = spec.baseline.feature_names.index(feature)
        text = f"{spec.name}: {feature} PSI {page_psi[feature_index]:.2f}"
        if explanation := snapshot.windows[window_name].explanations.get((ALL_SEGMENT, feature)):
            text += _format_explanation(explanation, spec.time.zone)
        label = console.style_text(f"PAGE ({window_name}) ", console.STATUS_STYLES["page"])
        yield Text("\n") + label + console.style_text(text)
        query = {
            "monitor": spec.name,
            "window": window_name,
            "segment": ALL_SEGMENT,
            "feature": feature,
        }
        yield console.style_text(f"{url}/?{urlencode(query)}", "dim")


def _format_explanation(explanation: Explanation, timezone: ZoneInfo) -> str:
    text = ""
    shares = (explanation.reference_bin_share, explanation.bin_share)
    if explanation.bin and shares[0] is not None and shares[1] is not None:
        text += f", {format_share_change(explanation.bin, shares[0], shares[1], digits=0)}"
    if explanation.onset:
        onset = datetime.fromisoformat(explanation.onset).astimezone(timezone)
        text += f" since {onset:%H:%M %Z}"
    return f"{text}; {explanation.format_cause()}"
