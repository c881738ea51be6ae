"""`stream-psi reports`: stored reports as JSON Lines, CSV or a stability report.

It opens the store read-only and never creates one.
"""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import closing
from zoneinfo import ZoneInfo

lazy import msgspec

from stream_psi.cli import options
from stream_psi.errors import InputError, suggest_name
lazy from stream_psi import console
lazy from stream_psi.config import load_config
lazy from stream_psi.drift.csv_export import write_csv
lazy from stream_psi.drift.monitor_result import MonitorResult
lazy from stream_psi.store import migrations
lazy from stream_psi.store.database import StoreUnavailableError
lazy from stream_psi.store.results import read_monitor_timezones, read_results, validate_filters
lazy from stream_psi.store.state_store import StateStore
lazy from stream_psi.web.stability.report import find_latest_month, render_stability_report


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_config_argument(parser)
    parser.add_argument("--monitor", metavar="NAME", help="default: every monitor in the store")
    parser.add_argument("--window", metavar="NAME", help="default: every window")
    parser.add_argument(
        "--segment", metavar="SEGMENT", help="all, or COLUMN=VALUE; default: each of them"
    )
    parser.add_argument(
        "--from",
        dest="start",
        metavar="DATE",
        help="such as 2013-02-08 or 2013-02-08T06:00, in the monitor's time zone",
    )
    parser.add_argument(
        "--to", dest="end", metavar="DATE", help="like --from; a date includes that whole day"
    )
    parser.add_argument(
        "--format",
        choices=("jsonl", "csv", "html"),
        default="jsonl",
        help="default: jsonl; html is one monitor's printable stability report, "
        "for the last complete month unless --from or --to is given",
    )


def run(args: argparse.Namespace) -> int:
    time_range = options.parse_time_range(args.start, args.end, include_end_day=True)
    store_url = load_config(args.config).store.url.get_secret_value()
    try:
        with closing(StateStore(store_url, read_only=True)) as store:
            _validate_store(store)
            validate_filters(store, args.monitor, args.window, args.segment)
            timezones = {
                monitor: timezone
                for monitor, timezone in read_monitor_timezones(store).items()
                if args.monitor in (None, monitor)
            }
            if args.format == "html":
                _print_stability_report(store, args, time_range, timezones)
            else:
                _print_reports(store, args, time_range, set(timezones.values()))
    except StoreUnavailableError as error:
        raise InputError(
            f"the store cannot be read: {error}; check store.url, and export again"
        ) from None
    sys.stdout.flush()
    return 0


def _validate_store(store: StateStore) -> None:
    database = store.database
    version = None
    # Connecting to a SQLite file that is absent or empty would create a database.
    if not database.file or (database.file.is_file() and database.file.stat().st_size):
        with database.begin_read() as connection:
            version = migrations.read_stored_version(connection, database.name)
    if version is None:
        raise InputError(
            f"there is no store at {database.name}; "
            "check store.url, or start `stream-psi run` first"
        )


def _print_stability_report(
    store: StateStore,
    args: argparse.Namespace,
    time_range: options.TimeRange,
    timezones: dict[str, ZoneInfo],
) -> None:
    if len(timezones) != 1:
        raise InputError(f"--format html needs one --monitor; {suggest_name('', timezones)}")
    [(monitor, timezone)] = timezones.items()
    if not (time_range.start or time_range.end):
        time_range = options.TimeRange(*find_latest_month(store, monitor, args.window))
    console.print_note(f"windows that start in the range {time_range.describe(timezone)}")
    range_ms = time_range.to_milliseconds(timezone)
    sys.stdout.buffer.write(
        render_stability_report(store, monitor, range_ms, args.window, args.segment)
    )


def _print_reports(
    store: StateStore,
    args: argparse.Namespace,
    time_range: options.TimeRange,
    timezones: set[ZoneInfo],
) -> None:
    if time_range.start or time_range.end:
        for description in sorted(set(map(time_range.describe, timezones))):
            console.print_note(f"windows that overlap the range {description}")
    results = _read_overlapping_results(store, args, time_range)
    if args.format == "csv":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        escape_text = console.escape_text if sys.stdout.isatty() else str
        write_csv(sys.stdout, results, args.segment, escape_text)
    else:
        encoder = msgspec.json.Encoder()
        for result in results:
            sys.stdout.buffer.write(encoder.encode_lines(result.build_reports(args.segment)))


def _read_overlapping_results(
    store: StateStore, args: argparse.Namespace, time_range: options.TimeRange
) -> Iterator[MonitorResult]:
    # A naive bound is earliest at UTC+14. A batch whose rows all have one time may end on it.
    after_ms = time_range.to_milliseconds(ZoneInfo("Etc/GMT-14")).start - 1
    has_matches = False
    for result in read_results(
        store, args.monitor, args.window, segment=args.segment, after_ms=after_ms, oldest_first=True
    ):
        range_ms = time_range.to_milliseconds(result.timezone)
        start_ms = result.result.start_ms or 0
        end_ms = max(result.result.end_ms or 0, start_ms + 1)
        if end_ms > range_ms.start and start_ms < range_ms.stop:
            has_matches = True
            yield result
    if not has_matches:
        console.print_note("no stored report matches")
