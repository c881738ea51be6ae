"""What `fit` prints: each feature's bins, the skipped columns, and the changes to a baseline."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stream_psi import console
from stream_psi.baselines.diff import diff_baselines
from stream_psi.baselines.fitting.fit import FitResult
from stream_psi.baselines.fitting.selection import LABEL_REASON
from stream_psi.baselines.history import deserialize_history
from stream_psi.baselines.model import Feature, FrozenBaseline
from stream_psi.data.timezones import format_timestamp, get_timezone
from stream_psi.drift.formatting import format_percent, pluralize
from stream_psi.drift.impact import estimate_performance
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import Scorer

_HEADINGS = ("feature", "kind", "bins", "missing", "rows to page")
_TOO_SMALL = "baseline too small"


def print_fit_result(fitted: FitResult, path: Path, previous: FrozenBaseline | None) -> None:
    """Print the summary of a fit, and its notes to standard error.

    Args:
        fitted: The result.
        path: Where the baseline was written.
        previous: The baseline that it updates or replaces, if any.
    """
    baseline = fitted.baseline
    min_page_rows = Scorer(baseline, Policy()).compute_min_page_rows()
    rows = list(map(_format_feature, baseline.features, min_page_rows, strict=True))
    table = console.create_table(_HEADINGS, rows, right_aligned=_HEADINGS[2:])
    console.create_console().print(table)
    lines = [
        "",
        *_describe_skipped_columns(fitted),
        *_describe_times(fitted),
        *_describe_references(baseline),
        *_describe_sample_sizes(min_page_rows, any(row[-1] == _TOO_SMALL for row in rows)),
    ]
    if previous:
        lines.append(f"Compared with baseline {previous.id}:")
        lines += [f"  {sentence}" for sentence in diff_baselines(previous, baseline).describe()]
    for line in lines:
        console.print_line(line)
    size = f"{pluralize(len(rows), 'feature')}, {pluralize(baseline.row_count, 'row')}"
    console.print_line(f"Wrote {path}: baseline {baseline.id}, {size}.", "bold")
    for note in fitted.notes:
        console.print_note(note)


def _format_feature(feature: Feature, min_page_rows: int | None) -> tuple[object, ...]:
    if min_page_rows:
        paging = f"{min_page_rows:,}"
    elif feature.counts[-1] == feature.row_count:
        paging = "all missing"
    else:
        paging = "constant" if feature.constant else _TOO_SMALL
    if feature.kind == "categorical":
        bin_count = len(feature.levels)
    elif feature.fixed_bins:
        bin_count = feature.bin_count - 1
    else:
        bin_count = sum(map(bool, feature.counts[:-1]))
    missing = format_percent(feature.counts[-1] / feature.row_count)
    return feature.name, feature.kind, bin_count, missing, paging


def _describe_skipped_columns(fitted: FitResult) -> Iterator[str]:
    time_columns = {fitted.time_field, *(fitted.time_field or "").split(",")}
    skipped = {name: reason for name, reason in fitted.skipped.items() if name not in time_columns}
    for name, reason in skipped.items():
        yield f"Skipped {name}: {reason}."
    if any("; use --" not in reason and reason != LABEL_REASON for reason in skipped.values()):
        yield "To keep a skipped column, name it in --numeric or --categorical."


def _describe_times(fitted: FitResult) -> Iterator[str]:
    baseline = fitted.baseline
    if fitted.time_range_ms:
        timezone = get_timezone(fitted.timezone)
        first, last = (format_timestamp(time_ms, timezone) for time_ms in fitted.time_range_ms)
        yield f"Times: {fitted.time_field}, from {first} to {last}."
    history = next(filter(None, (feature.history for feature in baseline.features)), None)
    if history is None:
        yield (
            "History: none; it needs a day or more of unweighted rows with times (--time-field), "
            "and at most about 550 features. The noise ceiling assumes independent rows."
        )
    elif deserialize_history(history).spans:
        yield "History: stored, for the noise ceiling and the sudden window."
    else:
        yield "History: stored, for the noise ceiling. The sudden window needs finer times."


def _describe_references(baseline: FrozenBaseline) -> Iterator[str]:
    first_feature = baseline.features[0]
    if segmentation := baseline.segmentation:
        min_rows = min(map(sum, first_feature.segment_counts))
        yield (
            f"Segments: {len(segmentation.values)} values of {segmentation.column}; "
            f"the smallest has {min_rows:,} rows."
        )
    if seasons := baseline.seasons:
        season_rows = [sum(season[0]) for season in first_feature.season_counts]
        min_rows = min(filter(None, season_rows), default=0)
        yield (
            f"Seasons: {seasons.season_count}, by {' and '.join(seasons.by)} in "
            f"{seasons.timezone}; the smallest has {min_rows:,} rows."
        )
    performance = estimate_performance(baseline, baseline.counts[0], baseline.counts[0])
    if performance and performance["auc"] is not None:
        yield (
            f"Output: {baseline.output_name}. Against {performance['label']}, its bins give a "
            f"positive rate of {format_percent(performance['positive_rate'])} and an AUC of "
            f"{performance['auc']:.3f}."
        )
    elif baseline.output:
        yield f"Output: {baseline.output_name}."


def _describe_sample_sizes(
    min_page_rows: Sequence[int | None], is_too_small: bool
) -> Iterator[str]:
    if any(min_page_rows):
        yield (
            f"A window needs {max(filter(None, min_page_rows)):,} rows to page at PSI > 0.25. "
            "A smaller one needs a larger PSI."
        )
    if is_too_small:
        yield (
            "The baseline is too small to tell a PSI of 0.25 from noise; "
            "fit more rows, or fewer bins."
        )
