"""Whether the baseline and the windows hold enough rows to page."""

from collections.abc import Iterator
from statistics import median

from stream_psi.baselines.diff import format_names
from stream_psi.checks.result import CheckResult
from stream_psi.checks.topic_sample import TopicSample
from stream_psi.data import timezones
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.drift.scorer import Scorer, Status
from stream_psi.streaming.timestamp_outliers import find_max_timestamp, find_min_timestamp
from stream_psi.streaming.windows.spec import WindowSpec

_MONTH_MS = 30 * timezones.DAY_MS
_MIN_SAMPLE_BATCHES = 5  # The first and the last batch of a sample are incomplete.


def check_baseline_size(scorer: Scorer) -> Iterator[CheckResult]:
    """Report the features that cannot page at their threshold, whatever the window."""
    baseline = scorer.baseline
    statuses = scorer.score(baseline.counts).status[0]
    min_row_counts = scorer.compute_min_page_rows()
    constant = []
    noisy = []
    for name, status, min_row_count in zip(
        baseline.feature_names, statuses, min_row_counts, strict=True
    ):
        if status == Status.CONSTANT_BASELINE:
            constant.append(name)
        elif min_row_count is None:
            noisy.append(name)
    if noisy:
        yield CheckResult.warning(
            f"the baseline's {baseline.row_count:,} rows are too few to tell the page threshold "
            f"from noise in {format_names(noisy)}; only a larger PSI will page, "
            "so fit more rows, or fewer bins"
        )
    if constant:
        yield CheckResult.warning(
            f"the baseline is constant in {format_names(constant)}, "
            "which will have no PSI; only outside_ratio"
        )


def check_window_sizes(sample: TopicSample, scorer: Scorer) -> Iterator[CheckResult]:
    """Compare each window's expected rows with the rows that it needs to page."""
    min_rows = scorer.policy.min_rows
    required_count = max(filter(None, scorer.compute_min_page_rows()), default=min_rows)
    requirement = f"needs {required_count:,} rows to page at the threshold"
    rows_per_ms = _estimate_rows_per_ms(sample)
    for name, window in sample.monitor.windows.items():
        if window.kind == "sudden":  # It chooses its own span.
            yield _check_history(name, scorer)
            continue
        row_count = _estimate_window_rows(sample, window, rows_per_ms)
        if row_count is None:
            yield CheckResult.ok(f"window {name} {requirement}; its size is not known yet")
            continue
        text = f"window {name} holds about {row_count:,.0f} rows, and {requirement}"
        if row_count < min_rows:
            yield CheckResult.warning(
                f"{text}; under policy.min_rows ({min_rows}) it has no score, so make it longer"
            )
        elif row_count < required_count:
            yield CheckResult.warning(
                f"{text}; only a larger PSI will page, so make it longer, or fit fewer bins"
            )
        else:
            yield CheckResult.ok(text)


def _check_history(name: str, scorer: Scorer) -> CheckResult:
    if any(feature.history for feature in scorer.baseline.features):
        return CheckResult.ok(f"window {name} starts from the baseline's history")
    return CheckResult.ok(
        f"window {name} has no history in the baseline, so it grows more sensitive as it runs; "
        "to give it one, fit rows that have times"
    )


def _estimate_rows_per_ms(sample: TopicSample) -> float | None:
    """Return the mean over the whole topic: the sample alone may be one burst, or one night."""
    times_ms = sample.times_ms[sample.times_ms != INVALID_TIMESTAMP].tolist()
    row_count = sample.topic_message_count * sample.row_count / max(sample.message_count, 1)
    first_ms = find_min_timestamp(sample.oldest_times_ms.tolist())
    if first_ms is None:  # The oldest messages are not this monitor's, as with a canary.
        row_count = sample.row_count
        first_ms = find_min_timestamp(times_ms)
    last_ms = find_max_timestamp(times_ms)
    if first_ms is None or last_ms is None or last_ms - first_ms < timezones.SECOND_MS:
        return None
    return row_count / (last_ms - first_ms)


def _estimate_window_rows(
    sample: TopicSample, window: WindowSpec, rows_per_ms: float | None
) -> float | None:
    if window.rows or window.expected_rows:
        return window.rows or window.expected_rows
    if window.batch:
        row_counts = sample.batch_row_counts[window.batch]
        sizes = [row_count for batch_id, row_count in row_counts.items() if batch_id]
        return median(sizes) if len(sizes) >= _MIN_SAMPLE_BATCHES else None
    length = window.span or window.every
    if not (rows_per_ms and length):
        return None
    return rows_per_ms * length.amount * (_MONTH_MS if length.is_months else 1)
