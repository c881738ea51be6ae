"""`stream-psi send`: publish a table's rows to a monitor's topic, in time order."""

import argparse

from stream_psi.cli import options
from stream_psi.errors import InputError
lazy from stream_psi import console
lazy from stream_psi.config import load_config
lazy from stream_psi.config.baseline_file import load_baseline
lazy from stream_psi.sources.kafka.admin import TopicAdmin
lazy from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
lazy from stream_psi.sources.kafka.producer import TopicProducer
lazy from stream_psi.sources.kafka.table_publisher import encode_in_time_order
lazy from stream_psi.tables import open_table

_PROGRESS_INTERVAL_ROWS = 10_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, perhaps compressed"
    )
    options.add_config_argument(parser, monitor=True)
    options.add_time_field_argument(parser)


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    name, monitor = config.select_monitor(args.monitor)
    if monitor.source != "kafka":
        raise InputError(
            f"monitor {name} has source {monitor.source}, and send writes only to Kafka; "
            f"post its rows to /v1/monitors/{name}/events"
        )
    required_columns = [window.batch for window in monitor.windows.values() if window.batch]
    # A topic may be filled first, and the baseline fitted from it afterwards.
    if monitor.baseline.exists():
        required_columns[:0] = load_baseline(monitor.baseline).required_columns
    table = open_table(args.file)
    clients = ClientFactory(config.kafka)
    time_field = args.time_field or monitor.time.field
    with (
        console.show_progress(f"sending {args.file}") as set_progress,
        encode_in_time_order(
            table, monitor, required_columns, time_field, lambda ratio: set_progress(ratio / 2)
        ) as (times_ms, messages),
    ):
        row_count = len(times_ms)
        # Kafka's retention uses its timestamp, so an old one is set only if the monitor reads it.
        timestamps_ms = times_ms * (monitor.time.field is None)
        sent_count = 0
        try:
            # This fails within seconds, where a delivery would take half a minute.
            TopicAdmin(clients, monitor.topic).fetch_end_offsets()
            producer = TopicProducer(clients, monitor.topic)
            for timestamp_ms, (value, headers) in zip(
                map(int, timestamps_ms), messages, strict=True
            ):
                producer.produce(value, headers, timestamp_ms)
                sent_count += 1
                if sent_count % _PROGRESS_INTERVAL_ROWS == 0:
                    set_progress(0.5 + sent_count / row_count / 2)
            producer.flush()
        except BrokerError as error:
            message = f"cannot send to topic {monitor.topic}: {error}"
            if sent_count:
                message += (
                    f"; up to {sent_count:,} of {row_count:,} rows may have been delivered, "
                    "and a retry would repeat those"
                )
            raise InputError(message) from None
    for note in table.notes.values():
        console.print_note(note)
    console.print_line(f"Sent {row_count:,} rows to {monitor.topic}.")
    return 0
