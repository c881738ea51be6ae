"""`stream-psi explain`: since when a feature has drifted, and in which part of the traffic."""

import argparse
from copy import replace
from itertools import islice

lazy import msgspec

from stream_psi.cli import options
from stream_psi.errors import InputError, suggest_name
lazy from stream_psi import clock
lazy from stream_psi.baselines.model import FrozenBaseline
lazy from stream_psi.cli.output.explanation import print_explanation
lazy from stream_psi.config import Config, load_config
lazy from stream_psi.config.monitor_spec import load_monitor_spec
lazy from stream_psi.console import print_note
lazy from stream_psi.data import timezones
lazy from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
lazy from stream_psi.drift.compare import get_segment_index
lazy from stream_psi.drift.explanation import Explanation
lazy from stream_psi.drift.monitor_result import MonitorResult
lazy from stream_psi.drift.result import WindowResult
lazy from stream_psi.drift.scorer import Status
lazy from stream_psi.explain.operations import explain_window, open_topic_sampler
lazy from stream_psi.explain.table_sampler import TableSampler
lazy from stream_psi.formats import DecoderUnavailableError
lazy from stream_psi.sources.kafka.client_factory import BrokerError
lazy from stream_psi.store.database import StoreUnavailableError
lazy from stream_psi.store.results import read_results
lazy from stream_psi.store.state_store import StateStore
lazy from stream_psi.streaming.monitor_spec import MonitorSpec
lazy from stream_psi.streaming.windows.assigner import WindowAssigner
lazy from stream_psi.tables import open_table
lazy from stream_psi.tables.time_field import detect_time_field

_ALL_TIMES_MS = range(-(2**61), 2**61)
_MAX_SEARCHED_RESULTS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    options.add_config_argument(parser, monitor=True)
    parser.add_argument("--feature", required=True, metavar="NAME", help="the feature to explain")
    parser.add_argument("--window", metavar="NAME", help="default: any window")
    parser.add_argument(
        "--period",
        help="such as 2027-01-05; default: the feature's newest page, or else all events",
    )
    parser.add_argument("--segment", default="all", metavar="COLUMN=VALUE", help="default: all")
    parser.add_argument("--file", metavar="TABLE", help="read this table instead of the topic")
    options.add_time_field_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the finding as JSON")


def run(args: argparse.Namespace) -> int:
    """Print the finding, and return the exit status."""
    config = load_config(args.config)
    monitor_name, monitor = config.select_monitor(args.monitor)
    spec = load_monitor_spec(config, monitor_name)
    if args.window is not None and args.window not in spec.windows:
        raise InputError(f"--window {args.window!r}: {suggest_name(args.window, spec.windows)}")
    if not args.file and monitor.source != "kafka":
        raise InputError(f"monitor {spec.name} has no topic to read events from; pass --file")
    baseline, window = _select_window(args, config, spec)
    if args.feature not in baseline.feature_names:
        hint = suggest_name(args.feature, baseline.feature_names)
        raise InputError(f"the baseline has no feature {args.feature!r}; {hint}")
    subject = (baseline.segments[get_segment_index(baseline, args.segment)], args.feature)

    if args.file:
        explanation = _explain_table(args, spec, baseline, subject, window)
    else:
        try:
            with open_topic_sampler(config, spec.name, baseline) as sampler:
                (explanation,) = explain_window(sampler, baseline, [subject], window)
        except (BrokerError, DecoderUnavailableError) as error:
            raise InputError(str(error)) from None
    if explanation.conclusion == "unavailable":
        raise InputError(f"{explanation.detail}; check --period, or pass --file")
    if args.json:
        print(msgspec.json.encode(explanation).decode())
    else:
        print_explanation(explanation)
    return 0


def _explain_table(
    args: argparse.Namespace,
    spec: MonitorSpec,
    baseline: FrozenBaseline,
    subject: tuple[str, str],
    window: WindowResult | range,
) -> Explanation:
    table = open_table(args.file)
    time_field = args.time_field or spec.time.field or detect_time_field(table)
    if time_field is None and window != _ALL_TIMES_MS:
        raise InputError(f"--period needs event times, and {args.file} has none; pass --time-field")
    sampler = TableSampler(table, baseline.required_columns, time_field, spec.time.zone)
    (explanation,) = explain_window(sampler, baseline, [subject], window)
    return explanation if time_field else replace(explanation, onset=None)


def _select_window(
    args: argparse.Namespace, config: Config, spec: MonitorSpec
) -> tuple[FrozenBaseline, WindowResult | range]:
    """Return a stored result with its baseline, or else event times with the configured one."""
    if (args.period or not args.file) and (stored := _find_stored_result(args, config, spec)):
        print_note(f"explaining {stored.window} {stored.result.period}")
        return stored.scorer.baseline, stored.result
    if args.period:
        return spec.baseline, _parse_period(args.period, args.window, spec)
    if not args.file:
        print_note(f"the store has no page for {args.feature}; explaining all events in the topic")
    return spec.baseline, _ALL_TIMES_MS


def _find_stored_result(
    args: argparse.Namespace, config: Config, spec: MonitorSpec
) -> MonitorResult | None:
    store = StateStore(config.store.url.get_secret_value(), read_only=True)
    if store.database.file and not store.database.file.exists():
        return None
    try:
        results = read_results(store, spec.name, args.window, segment=args.segment)
        for stored in islice(results, _MAX_SEARCHED_RESULTS):
            if stored.result.period == args.period if args.period else _is_page(stored, args):
                return stored
    except StoreUnavailableError as error:
        print_note(f"cannot read the store, so the configured baseline is the reference: {error}")
    finally:
        store.close()
    return None


def _is_page(stored: MonitorResult, args: argparse.Namespace) -> bool:
    baseline = stored.scorer.baseline
    if args.feature not in baseline.feature_names:
        return False
    index = (baseline.segments.index(args.segment), baseline.feature_names.index(args.feature))
    return bool(stored.result.status[index] == Status.PAGE)


def _parse_period(period: str, window_name: str | None, spec: MonitorSpec) -> range:
    """Return the event times of the calendar window that `period` names or lies in."""
    start_ms = int(parse_timestamps([period], spec.time.zone)[0])
    assigners = [
        WindowAssigner(window.every, spec.time.zone)
        for name, window in spec.windows.items()
        if window.every and (name == window_name or (not window_name and window.kind == "calendar"))
    ]
    if start_ms == INVALID_TIMESTAMP or not assigners:
        example = timezones.format_timestamp(clock.now_ms(), spec.time.zone)[:10]
        raise InputError(
            f"--period {period!r} is not in the store, and names no calendar window; "
            f"write it as `stream-psi reports` does, such as {example}"
        )
    named = (a for a in assigners if a.format_label(a.get_index(start_ms)) == period)
    assigner = next(named, assigners[0])
    index = assigner.get_index(start_ms)
    return range(assigner.get_start_ms(index), assigner.get_start_ms(index + 1))
