"""`stream-psi compare`: score one table against a baseline."""

import argparse
import json
from pathlib import Path
from typing import Any

lazy from pydantic import ValidationError

from stream_psi import clock
from stream_psi.cli.fit import fit_file
from stream_psi.cli.fit_options import BINNING_OPTIONS, add_binning_options, parse_fit_options
from stream_psi.cli.output.paths import validate_output_path
from stream_psi.errors import InputError
lazy from stream_psi import console
lazy from stream_psi.baselines.diff import format_names
lazy from stream_psi.baselines.model import ALL_SEGMENT, FrozenBaseline
lazy from stream_psi.cli.output.report import print_comparison
lazy from stream_psi.config import format_validation_error, load_config
lazy from stream_psi.config.baseline_file import is_baseline_file, load_baseline
lazy from stream_psi.drift.compare import Comparison, get_segment_index
lazy from stream_psi.drift.monitor_result import MonitorResult
lazy from stream_psi.drift.policy import Policy
lazy from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES, Status
lazy from stream_psi.tables import open_table
lazy from stream_psi.tables.files import translate_read_errors
lazy from stream_psi.tables.operations import compare_table
lazy from stream_psi.web.pages import write_html


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "baseline", metavar="BASELINE", help="a file made by fit, or a table to fit now"
    )
    parser.add_argument(
        "file", metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, maybe compressed"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write the result as an HTML file")
    parser.add_argument(
        "--fail-on",
        choices=("warn", "page"),
        help="exit with 1 at this status, or if nothing can be scored",
    )
    parser.add_argument(
        "--segment", default="all", metavar="COLUMN=VALUE", help="report on this segment only"
    )
    parser.add_argument(
        "--time-field", metavar="NAME", help="the column of times, to select the baseline's seasons"
    )
    parser.add_argument(
        "--period", metavar="COLUMN", help="a column that must hold each expected key once"
    )
    parser.add_argument("--expect", metavar="FILE", help="the expected keys, one on each line")
    policy = parser.add_argument_group("policy")
    policy.add_argument("--config", metavar="FILE", help="start from a monitor's policy")
    policy.add_argument("--monitor", metavar="NAME", help="which, if the config has several")
    policy.add_argument("--warn", metavar="PSI", help="default: 0.1")
    policy.add_argument("--page", metavar="PSI", help="default: 0.25")
    policy.add_argument("--min-rows", metavar="N", help="default: 10")
    policy.add_argument(
        "--false-alarm-rate", metavar="RATE", help="default: 0.01; null removes the noise ceiling"
    )
    policy.add_argument(
        "--smoothing",
        metavar="METHOD[=VALUE]",
        help="laplace, floor, epsilon, empty or none; default: laplace=0.5",
    )
    policy.add_argument("--missing", choices=("bin", "drop"), help="default: bin")
    add_binning_options(parser, ", if BASELINE is a table")


def run(args: argparse.Namespace) -> int:
    policy = _parse_policy(args)
    if args.html:
        option_files = (args.config, args.expect, args.bins_file, args.importance)
        validate_output_path("--html", args.html, args.baseline, args.file, *option_files)
    expected_keys = _read_expected_keys(args.expect) if args.expect else None
    table = open_table(args.file)
    baseline = _load_or_fit_baseline(args)
    segment = args.segment
    if baseline.segmentation and segment == baseline.segmentation.column:
        segment = ALL_SEGMENT
    get_segment_index(baseline, segment)
    with console.show_progress(f"reading {args.file}") as set_progress:
        comparison = compare_table(
            baseline,
            table,
            policy,
            period=args.period,
            expect=expected_keys,
            time_field=args.time_field,
            progress=set_progress,
        )
    if args.html:
        _export_html(args, comparison, segment)
    if args.json:
        print(json.dumps(comparison.build_report(segment), allow_nan=False))
    else:
        print_comparison(comparison, segment)
    for note in comparison.notes:
        console.print_note(note)
    if args.fail_on and (reason := _find_failure(comparison, segment, args.fail_on)):
        console.print_line(f"--fail-on {args.fail_on}: {reason}", "red", stderr=True)
        return 1
    return 0


def _export_html(args: argparse.Namespace, comparison: Comparison, segment: str) -> None:
    result = MonitorResult("", "", comparison.timezone, comparison.scorer, comparison.result)
    title = f"{Path(args.file).name} against {Path(args.baseline).name}"
    write_html(args.html, title, [result], segment=segment, notes=comparison.notes)


def _load_or_fit_baseline(args: argparse.Namespace) -> FrozenBaseline:
    if is_baseline_file(args.baseline):
        if name := next((name for name in BINNING_OPTIONS if getattr(args, name)), None):
            raise InputError(
                f"{args.baseline} is frozen, so --{name.replace('_', '-')} cannot change it; "
                "give that option to fit"
            )
        return load_baseline(args.baseline)
    segment_column = None if args.segment == ALL_SEGMENT else args.segment.partition("=")[0]
    fitted = fit_file(args.baseline, parse_fit_options(args, segment_column))
    for name, reason in fitted.skipped.items():
        console.print_note(f"baseline: skipped {name}: {reason}")
    for note in fitted.notes:
        console.print_note(f"baseline: {note}")
    return fitted.baseline


def _parse_policy(args: argparse.Namespace) -> Policy:
    settings: dict[str, Any] = {}
    if args.config:
        _, monitor = load_config(args.config).select_monitor(args.monitor)
        settings = monitor.policy.model_dump(exclude_unset=True)
    for key in ("warn", "page", "min_rows", "false_alarm_rate", "missing"):
        if (value := getattr(args, key)) is not None:
            settings[key] = None if value.lower() in ("null", "none") else value
    if args.smoothing:
        method, _, value = args.smoothing.replace(":", "=").partition("=")
        settings["smoothing"] = {"value": 0} if method == "none" else {"method": method}
        if value:
            settings["smoothing"]["value"] = value
    try:
        return Policy(**settings)
    except ValidationError as error:
        message = format_validation_error(error)
        key, separator, cause = message.partition(": ")
        option = key.replace("_", "-").replace(".", " ")
        raise InputError(f"--{option}: {cause}" if separator else message) from None


def _read_expected_keys(path: str) -> list[str]:
    with translate_read_errors(path):
        return Path(path).read_text(encoding="utf-8-sig").splitlines()


def _find_failure(comparison: Comparison, segment: str, threshold: str) -> str | None:
    """As in the service, every segment counts, and a muted feature does not."""
    baseline = comparison.scorer.baseline
    status = comparison.result.status
    if segment != ALL_SEGMENT:
        status = status[[baseline.segments.index(segment)]]
    if status.min() >= FIRST_WITHHELD:
        return f"no feature could be scored ({STATUS_NAMES[status[0, 0]]})"
    has_failed = ((status >= Status[threshold.upper()]) & (status <= Status.PAGE)).any(axis=0)
    has_failed &= ~comparison.scorer.get_muted_mask(clock.now_ms())
    names = [baseline.feature_names[index] for index in has_failed.nonzero()[0]]
    return f"reached by {format_names(names)}" if names else None
