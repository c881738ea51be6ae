"""The explorer as one HTML file that needs no server."""

import base64
import gzip
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np

from stream_psi import clock
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.calibration.alert_volume import AlertSummary, summarize_alerts
from stream_psi.drift.formatting import format_integer, format_time, pluralize
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Status
from stream_psi.errors import InputError
from stream_psi.web.explorer import resources
from stream_psi.web.explorer.feature_detail import build_report_resource
from stream_psi.web.explorer.messages import SUDDEN_WINDOW_NOTE, describe_baseline, is_sudden_result
from stream_psi.web.pages.render import render_template

# For each window. They bound the file's size, and the time and memory to write it.
MAX_RESULTS = 2_000
MAX_SCORES = 100_000  # Results times segments times features.


class ResultSample:
    """Keeps a bounded, evenly spaced subset of one window's results.

    Past the limit, consecutive results form groups of `group_size`, and each group is
    represented by its most severe result.
    """

    def __init__(self) -> None:
        self.results: list[MonitorResult] = []
        self.group_size = 1
        self.total_count = 0

    def add(self, result: MonitorResult) -> None:
        layout = result.scorer.layout
        max_count = min(MAX_SCORES // (layout.segment_count * layout.feature_count), MAX_RESULTS)
        if self.total_count % self.group_size == 0 and len(self.results) >= max(max_count, 2):
            pairs = batched(self.results, 2, strict=False)
            self.results = [max(pair, key=compute_severity) for pair in pairs]
            self.group_size *= 2
        if self.total_count % self.group_size == 0:
            self.results.append(result)
        else:
            self.results[-1] = max(self.results[-1], result, key=compute_severity)
        self.total_count += 1


def compute_severity(result: MonitorResult) -> tuple[bool, bool, float]:
    """Order results by whether they raised a page, then by status, then by their highest PSI."""
    stored = result.result
    has_paged = stored.max_raised_level is not None and stored.max_raised_level.max() == Status.PAGE
    is_page = stored.status == Status.PAGE
    is_relevant = is_page if is_page.any() else stored.status <= Status.WARN
    peak_psi = np.max(result.scores.psi, where=is_relevant, initial=0)
    return bool(has_paged), bool(is_page.any()), float(peak_psi)


def write_html(
    path: str | PathLike[str],
    title: str,
    results: Iterable[MonitorResult],
    *,
    segment: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the explorer with its data to `path`.

    Args:
        path: The file to write.
        title: The document's heading.
        results: The results of one monitor and baseline, each window's oldest first.
        segment: The segment to open on and to count incidents in. None counts all segments.
        notes: Sentences to show under the heading.

    Raises:
        InputError: `path` cannot be written.
    """
    samples: dict[str, ResultSample] = {}

    def sample_results() -> Iterator[MonitorResult]:
        for result in results:
            samples.setdefault(result.window, ResultSample()).add(result)
            if result.result.alert_level is not None:  # A compared table has no alerts.
                yield result

    alerts: AlertSummary | None = summarize_alerts(sample_results(), segment)
    now_ms = clock.now_ms()
    values: dict[str, object] = {"explorer_config": None}
    if samples:
        window, sample = max(samples.items(), key=lambda item: item[1].total_count)
        worst = max(sample.results, key=lambda result: compute_severity(result)[1:])
        if worst.result.alert_level is None:
            alerts = None
        state = {"window": window, "segment": segment or ALL_SEGMENT, "feature": None}
        state |= resources.get_result_key(worst)
        values = {
            "explorer_config": {"monitor": None, "windows": list(samples), "state": state},
            "explorer_data": _encode_resources(samples, alerts, now_ms),
            "alert_totals": alerts and resources.describe_alert_totals(alerts),
            "baseline_description": describe_baseline(worst.scorer.baseline, worst.timezone),
            "written_time": format_time(now_ms, worst.timezone),
        }
    content = render_template("file.html", title=title, notes=notes, **values)
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}; choose another path"
        ) from None


def _encode_resources(
    samples: dict[str, ResultSample], alerts: AlertSummary | None, now_ms: int
) -> str:
    """Return every resource in the format that `EmbeddedSource` in scripts/source.js reads."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        for window, sample in samples.items():
            for key, resource in _build_resources(window, sample, alerts, now_ms):
                file.write(b"%s\t%s\n" % (msgspec.json.encode(key), msgspec.json.encode(resource)))
    return base64.b64encode(buffer.getvalue()).decode()


def _build_resources(
    window: str, sample: ResultSample, alerts: AlertSummary | None, now_ms: int
) -> Iterator[tuple[tuple[str, ...], resources.Resource]]:
    results = sample.results
    scorer = results[-1].scorer
    notes = [SUDDEN_WINDOW_NOTE] if is_sudden_result(results[0]) else []
    if sample.group_size > 1:
        notes.append(
            f"Of {pluralize(sample.total_count, 'window')}, this file holds the most severe of "
            f"each {format_integer(sample.group_size)} in a row. The incidents cover them all."
        )
    for segment_index, segment in enumerate(scorer.baseline.segments):
        yield (
            ("timeline", window, segment),
            resources.build_timeline(results, segment, alerts, notes),
        )
        for feature in scorer.baseline.feature_names:
            series = resources.build_series(results, segment, feature)
            yield ("series", window, segment, feature), series
        for result in results:
            report = build_report_resource(result, segment_index, scorer.policy, now_ms)
            yield ("report", window, *resources.get_result_key(result).values(), segment), report
    for result in results:
        key = ("result", window, *resources.get_result_key(result).values())
        yield key, resources.build_result_resource(result)
