"""`stream-psi fit --config`: fit a baseline on a monitor's own topic."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from zoneinfo import ZoneInfo

from stream_psi import console
from stream_psi.baselines.fitting.fit import PASS_COUNT, FitOptions, FitResult
from stream_psi.baselines.fitting.update import inherit_options
from stream_psi.cli.options import TimeRange, parse_time_range
from stream_psi.config import Config, MonitorConfig, load_config
from stream_psi.data.timezones import format_timestamp
from stream_psi.errors import InputError
from stream_psi.formats import DecoderUnavailableError
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.sources.kafka.topic_table import KAFKA_TIME, TopicTable
from stream_psi.tables.operations import fit_table

_TOPIC_PASS_COUNT = PASS_COUNT + 1  # A first pass finds the offsets and the fields.
_MIN_NOTED_GAP_RATIO = 0.1


def fit_topic(args: argparse.Namespace, options: FitOptions) -> tuple[FitResult, Path]:
    """Return the fit, and the path to write its baseline to.

    Args:
        args: The arguments of `fit`.
        options: Parsed from `args`. The time field and the default zone come from the monitor.
    """
    if args.time_field:
        raise InputError(
            "--time-field is for a table; a topic's times are those of the monitor's time.field"
        )
    config = load_config(args.config)
    name, monitor = config.select_monitor(args.monitor)
    if not monitor.topic:
        raise InputError(f"monitor {name} has no topic; fit its baseline on a table")
    path = Path(args.output_file or args.update or monitor.baseline)
    is_update_in_place = bool(args.update and path.exists() and path.samefile(args.update))
    _validate_output_path(config, path, may_replace=args.force or is_update_in_place)
    time_range = parse_time_range(args.start, args.end, include_end_day=False)
    options = replace(
        options,
        time_field=monitor.time.field or KAFKA_TIME,
        timezone=args.timezone or monitor.time.timezone,
    )
    group_id = f"{config.kafka.group_prefix}.{name}.fit"
    consumer = BoundedConsumer(ClientFactory(config.kafka), monitor.topic, group_id)
    table = TopicTable(consumer, monitor, time_range.to_milliseconds(monitor.time.zone))
    try:
        fitted = _scan_and_fit(table, monitor, options)
    except (BrokerError, DecoderUnavailableError) as error:
        raise InputError(f"cannot read {table.name}: {error}") from None
    range_notes = _describe_range(table, time_range, monitor.time.zone)
    return replace(fitted, notes=[*range_notes, *fitted.notes]), path


def _scan_and_fit(table: TopicTable, monitor: MonitorConfig, options: FitOptions) -> FitResult:
    with console.show_progress(f"fitting {table.name}") as set_progress:
        pass_indices = count()

        def start_pass() -> Callable[[float], None]:
            pass_index = min(next(pass_indices), _TOPIC_PASS_COUNT - 1)
            return lambda share: set_progress((pass_index + share) / _TOPIC_PASS_COUNT)

        table.scan(inherit_options(options).named_columns, start_pass())
        batch_fields = []
        if not options.update:
            # Message keys are case-sensitive, so each feature must take the key's own spelling.
            options = options.resolve_column_names(table.column_names, table.name)
        if not options.update and options.features is None:
            # Every batch has a new id, so as a feature it would page every time.
            window_fields = {window.batch for window in monitor.windows.values()}
            batch_fields = [
                name
                for name in table.column_names
                if name in window_fields and name not in options.configured_columns
            ]
        options = replace(options, exclude=[*options.exclude, *batch_fields])
        fitted = fit_table(table, options, start_pass)
    skipped = {name: reason for name, reason in fitted.skipped.items() if name != KAFKA_TIME}
    return replace(fitted, skipped=skipped | dict.fromkeys(batch_fields, "the batch id"))


def _validate_output_path(config: Config, path: Path, *, may_replace: bool) -> None:
    """Fail before the topic is read, which may take long."""
    if not path.parent.is_dir():
        raise InputError(
            f"cannot write {path}: its directory does not exist; create it, or pass another -o"
        )
    if may_replace or not path.is_file():
        return
    for name, monitor in config.monitors.items():
        if monitor.baseline.exists() and path.samefile(monitor.baseline):
            raise InputError(
                f"{path} is the baseline of monitor {name}, and a new one restarts its counts; "
                "write to another file with -o, or replace it with --force"
            )


def _describe_range(table: TopicTable, time_range: TimeRange, timezone: ZoneInfo) -> list[str]:
    first_ms, last_ms = table.time_bounds_ms
    range_ms = time_range.to_milliseconds(timezone)
    min_gap_ms = (last_ms - first_ms) * _MIN_NOTED_GAP_RATIO
    unreached_options = []
    if time_range.start and first_ms - range_ms.start > min_gap_ms:
        unreached_options.append("--from")
    if time_range.end and range_ms.stop - last_ms > min_gap_ms:
        unreached_options.append("--to")
    notes = [f"read the range {time_range.describe(timezone)}"]
    if unreached_options:
        notes.append(
            f"the rows are from {format_timestamp(first_ms, timezone)} to "
            f"{format_timestamp(last_ms, timezone)}, well short of "
            f"{' and '.join(unreached_options)}; the topic holds no more of the range"
        )
    return notes
