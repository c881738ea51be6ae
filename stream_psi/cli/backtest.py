"""`stream-psi backtest`: the service's windows and policy over a table, with no broker."""

import argparse
import math
import sys
from contextlib import suppress
from copy import replace
from datetime import date, datetime
from pathlib import Path

lazy import msgspec

from stream_psi.cli import options
from stream_psi.cli.output.paths import validate_output_path
from stream_psi.errors import InputError, suggest_name
lazy from stream_psi import clock, console
lazy from stream_psi.calibration.backtest import Backtest
lazy from stream_psi.cli.output.alert_volume import print_alert_volume
lazy from stream_psi.cli.output.policy_proposal import print_proposal
lazy from stream_psi.cli.output.score_series import print_series
lazy from stream_psi.config import load_config
lazy from stream_psi.config.monitor_spec import load_monitor_spec
lazy from stream_psi.drift.compare import get_segment_index
lazy from stream_psi.streaming.monitor_spec import MonitorSpec
lazy from stream_psi.tables import open_table
lazy from stream_psi.web.pages import write_html


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, with its rows in any order"
    )
    options.add_config_argument(parser, monitor=True)
    options.add_time_field_argument(parser)
    parser.add_argument(
        "--window", action="append", metavar="NAME", help="this window alone; may be repeated"
    )
    parser.add_argument(
        "--segment", metavar="COLUMN=VALUE", help="this segment alone, or all for the unsplit rows"
    )
    parser.add_argument("--html", metavar="FILE", help="also write the results as an HTML file")
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--full", action="store_true", help="list every result, incident and feature"
    )
    output.add_argument(
        "--json", action="store_true", help="print one report a line, and nothing else"
    )
    output.add_argument(
        "--pages-per-month",
        type=_parse_rate,
        metavar="N",
        help="propose a policy that pages this often, as YAML to paste",
    )
    parser.add_argument(
        "--unseen-from",
        type=_parse_day,
        metavar="DAY",
        help="test the proposal from this day on (default: the last third)",
    )


def run(args: argparse.Namespace) -> int:
    _validate_options(args)
    spec = _load_spec(args)
    segment = None if args.segment is None else get_segment_index(spec.baseline, args.segment)
    with console.show_progress(f"reading {args.file}") as progress:
        backtest = Backtest(spec, open_table(args.file), args.time_field, clock.now_ms(), progress)
    has_only_batch_windows = all(window.batch for window in spec.windows.values())
    if has_only_batch_windows and not any(backtest.aggregate.accumulators.values()):
        raise InputError(f"{args.file}: {backtest.notes[-1]}; check the window's batch column")
    notes = [*backtest.notes, *_describe_mutes(spec)]
    try:
        if args.html:
            write_html(
                args.html,
                f"Backtest of {spec.name} on {Path(args.file).name}",
                backtest.iter_results(),
                segment=args.segment,
                notes=notes,
            )
        if args.pages_per_month:
            return 0 if print_proposal(backtest, args.pages_per_month, args.unseen_from) else 1
        if args.json:
            _print_reports(backtest, args.segment)
        else:
            _print_tables(backtest, segment, args.full)
        return 0
    finally:
        for note in notes:
            console.print_note(note)


def _validate_options(args: argparse.Namespace) -> None:
    if args.unseen_from and not args.pages_per_month:
        raise InputError("--unseen-from is for testing a proposal; add --pages-per-month N")
    if args.pages_per_month and (args.window or args.segment):
        raise InputError(
            "--pages-per-month proposes one policy for all windows and segments; "
            "remove --window and --segment"
        )


def _load_spec(args: argparse.Namespace) -> MonitorSpec:
    """Load the monitor, with only the windows that `--window` selects."""
    config = load_config(args.config)
    monitor_name, monitor = config.select_monitor(args.monitor)
    spec = load_monitor_spec(config, monitor_name)
    if args.html:
        validate_output_path("--html", args.html, args.file, args.config, monitor.baseline)
    for name in args.window or ():
        if name not in spec.windows:
            raise InputError(
                f"--window: monitor {spec.name} has no window {name!r}; "
                f"{suggest_name(name, spec.windows)}"
            )
    return replace(spec, windows={name: spec.windows[name] for name in args.window or spec.windows})


def _print_reports(backtest: Backtest, segment_name: str | None) -> None:
    encoder = msgspec.json.Encoder()
    for result in backtest.iter_results():
        sys.stdout.buffer.write(encoder.encode_lines(result.build_reports(segment_name)))
    sys.stdout.buffer.flush()


def _print_tables(backtest: Backtest, segment: int | None, is_full: bool) -> None:
    all_series = backtest.compute_series(segment=segment)
    segment_names = backtest.spec.baseline.segments
    if segment is not None:
        segment_names = (segment_names[segment],)
    for series in all_series:
        print_series(backtest.spec, series, segment_names, is_full)
    print_alert_volume(backtest, all_series, backtest.compute_permuted_series(segment), is_full)


def _describe_mutes(spec: MonitorSpec) -> list[str]:
    return [
        f"{key} is muted in the windows that end before {overrides.mute.isoformat()}"
        if isinstance(overrides.mute, datetime)
        else f"{key} is muted, so it causes no pages here"
        for key, overrides in spec.policy.features.items()
        if overrides.mute
    ]


def _parse_rate(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number above 0, such as 2 or 0.5")


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("must be a day, such as 2013-09-01") from None
