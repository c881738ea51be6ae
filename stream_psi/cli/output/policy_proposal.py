"""`backtest --pages-per-month`: a policy as YAML, below comments on its pages and its misses."""

import math
import sys
import textwrap
from collections.abc import Iterator
from datetime import date

import numpy as np
import yaml

from stream_psi import console
from stream_psi.baselines.diff import format_names
from stream_psi.calibration.alert_volume import AlertTimeline, AlertVolume, merge_features
from stream_psi.calibration.backtest import Backtest
from stream_psi.calibration.holdout import EvaluatedProposal, evaluate_proposal
from stream_psi.calibration.threshold_search import THRESHOLDS
from stream_psi.cli.output.alert_volume import format_days, format_volume
from stream_psi.data import timezones
from stream_psi.drift.formatting import format_psi, pluralize
from stream_psi.drift.policy import Policy
from stream_psi.streaming.monitor_spec import MonitorSpec

_INDENT = " " * 4  # That of a monitor's keys.
_MAX_MISSED_LINES = 5


def print_proposal(backtest: Backtest, pages_per_month: float, holdout_start: date | None) -> bool:
    """Print a policy to standard output and return True, or explain why there is none.

    Args:
        backtest: The counted history.
        pages_per_month: The budget.
        holdout_start: The value of `--unseen-from`.
    """
    spec = backtest.spec
    proposal = evaluate_proposal(backtest, pages_per_month, holdout_start)
    if not proposal.meets_budget:
        for line in _describe_failure(spec, proposal, pages_per_month):
            console.print_line(line, stderr=True)
        return False
    budget = f"{pages_per_month:g} {'page' if pages_per_month == 1 else 'pages'} a month"
    comments = [
        f"A policy for {budget}. Put it in monitors.{spec.name}.",
        "",
        *_format_rate_table(spec, proposal),
        "",
        _describe_holdout(proposal, pages_per_month),
        *_describe_sources(spec, proposal.proposed.timeline, proposal.proposed.holdout),
        *_describe_missed_incidents(spec, proposal),
    ]
    header = "".join(f"# {console.escape_text(line)}".rstrip() + "\n" for line in comments)
    sys.stdout.buffer.write(textwrap.indent(header + _dump_yaml(proposal.policy), _INDENT).encode())
    sys.stdout.buffer.flush()
    return True


def _count_overall(timeline: AlertTimeline, closes: slice) -> AlertVolume:
    return timeline.count_alerts(merge_features(timeline.is_paging), closes)


def _describe_failure(
    spec: MonitorSpec, proposal: EvaluatedProposal, pages_per_month: float
) -> Iterator[str]:
    timeline = proposal.proposed.timeline
    closes = proposal.proposed.training
    months = timeline.count_months(closes)
    yield (
        f"--pages-per-month {pages_per_month:g} cannot be met. With thresholds up to "
        f"{max(THRESHOLDS):g} and the longest persistence, the earlier {format_days(months)} still "
        f"page {_count_overall(timeline, closes).pages / months:.1f} times a month."
    )
    yield from _describe_sources(spec, timeline, closes)
    yield (
        "Fit a newer baseline or one with --by, score against an earlier window, "
        "or mute those features permanently."
    )


def _describe_sources(spec: MonitorSpec, timeline: AlertTimeline, closes: slice) -> Iterator[str]:
    rates = timeline.count_alerts(timeline.is_paging, closes).pages / timeline.count_months(closes)
    sources = [
        f"{spec.baseline.feature_names[index]} ({rates[index]:.1f})"
        for index in np.argsort(-rates)
        if rates[index]
    ]
    if sources:
        yield f"The pages come from {format_names(sources)}."


def _format_rate_table(spec: MonitorSpec, proposal: EvaluatedProposal) -> Iterator[str]:
    yield f"{'':41}{'present policy':>20}{'proposed policy':>20}"
    yield f"{'a month':41}" + f"{'pages':>9}{'incidents':>11}" * 2
    splits = (proposal.present, proposal.proposed)
    for name, parts in (
        ("fitted", [(split.timeline, split.training) for split in splits]),
        ("unseen", [(split.timeline, split.holdout) for split in splits]),
    ):
        cells = ""
        for timeline, closes in parts:
            pages, incidents = np.array(_count_overall(timeline, closes))
            months = timeline.count_months(closes)
            cells += f"{pages / months:9.2f}{incidents / months:11.2f}"
        first_day, last_day = (
            timezones.to_datetime(end_ms - 1, spec.time.zone).date()
            for end_ms in timeline.end_ms[closes][[0, -1]].tolist()
        )
        yield f"{f'{name}, {first_day} to {last_day}':41}{cells}"


def _describe_holdout(proposal: EvaluatedProposal, pages_per_month: float) -> str:
    split = proposal.proposed
    months = split.timeline.count_months(split.holdout)
    page_count, incident_count = map(int, _count_overall(split.timeline, split.holdout))
    outcome = "within the target"
    if page_count > pages_per_month * months:
        outcome = "OVER THE TARGET, so expect more than you asked for"
    volume = format_volume(page_count, incident_count)
    return f"The unseen {format_days(months)} had {volume}: {outcome}."


def _describe_missed_incidents(spec: MonitorSpec, proposal: EvaluatedProposal) -> Iterator[str]:
    feature_names = spec.baseline.feature_names
    incidents = proposal.present.timeline.find_incidents(feature_names)
    remaining = proposal.proposed.timeline.find_incidents(feature_names)
    missed = [incident for incident in incidents if not any(map(incident.overlaps, remaining))]
    if not missed:
        yield "It misses none of the present policy's incidents."
        return
    total = pluralize(len(incidents), "incident")
    yield f"It misses {len(missed):,} of the present policy's {total}. The largest:"
    for incident in sorted(missed, key=lambda incident: -incident.peak_psi)[:_MAX_MISSED_LINES]:
        yield f"  {incident.period}: {incident.features[0]}, PSI {format_psi(incident.peak_psi)}"


def _dump_yaml(policy: Policy) -> str:
    content = {"policy": policy.model_dump(mode="json", exclude_unset=True)}
    # Escapes keep control characters out of the terminal, and still load as the same name.
    is_printable = all(map(str.isprintable, policy.features))
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=is_printable, width=math.inf)
