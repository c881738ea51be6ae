"""`stream-psi demo`: the service on a mock broker, with nothing to install or configure."""

import argparse
import signal
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from threading import Event, Timer
lazy from logging import ERROR

from stream_psi.cli import fit_options, options
from stream_psi.errors import InputError
lazy from stream_psi import console
lazy from stream_psi.baselines.fitting.fit import FitOptions
lazy from stream_psi.config import KafkaConfig
lazy from stream_psi.data.durations import parse_duration
lazy from stream_psi.data.timezones import get_timezone
lazy from stream_psi.demo.credit_scenario import create_credit_scenario
lazy from stream_psi.demo.producer import publish_messages
lazy from stream_psi.demo.runner import run_demo
lazy from stream_psi.demo.scenario import Scenario
lazy from stream_psi.demo.table_scenario import open_table_scenario
lazy from stream_psi.logs import log_to_stderr
lazy from stream_psi.sources.kafka.admin import TopicAdmin
lazy from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
lazy from stream_psi.sources.kafka.producer import TopicProducer
lazy from stream_psi.tables import open_table

_TABLE_REPLAY_S = 15.0


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a table to play (default: a simulated credit model)",
    )
    parser.add_argument(
        "--time-field", metavar="NAME", help="its column of times (default: use the row order)"
    )
    parser.add_argument(
        "--timezone", default="UTC", metavar="ZONE", help="the zone of its days (default: UTC)"
    )
    parser.add_argument("--duration", metavar="30s", help="stop after this long (default: Ctrl-C)")
    parser.add_argument(
        "--port",
        type=options.make_integer_parser(0, 65535),
        default=9774,
        metavar="N",
        help="default: 9774; 0 takes a free one",
    )
    fit_options.add_column_options(parser.add_argument_group("the columns of FILE, as for fit"))
    modes = parser.add_argument_group("for a broker of your own").add_mutually_exclusive_group()
    modes.add_argument(
        "--write-files",
        metavar="DIR",
        help="write the demo's config.yaml and baseline.json, and exit",
    )
    modes.add_argument(
        "--feed-only", action="store_true", help="only publish the traffic, to --bootstrap-servers"
    )
    parser.add_argument(
        "--bootstrap-servers", metavar="HOST:PORT", help="the broker for --feed-only"
    )


def run(args: argparse.Namespace) -> int:
    """Run the demo until `--duration` has passed or a signal arrives."""
    if args.feed_only != bool(args.bootstrap_servers):
        raise InputError("--feed-only and --bootstrap-servers go together")
    try:
        duration_s = parse_duration(args.duration) / 1000 if args.duration else None
    except ValueError as error:
        raise InputError(f"--duration {error}") from None
    log_to_stderr(ERROR)
    replay_s = min(_TABLE_REPLAY_S, duration_s / 3) if duration_s else _TABLE_REPLAY_S
    with _open_scenario(args, replay_s) as scenario:
        if args.write_files:
            scenario.write_files(Path(args.write_files))
            console.print_line(f"Wrote config.yaml and baseline.json to {args.write_files}.")
            return 0
        stop = _create_stop_event(duration_s)
        if args.feed_only:
            _publish_only(scenario, args.bootstrap_servers, stop)
        else:
            run_demo(scenario, args.port, stop)
    options.exit_process(0)


def _create_stop_event(duration_s: float | None) -> Event:
    stop = Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # Setting an event inside a signal handler can deadlock.
        signal.signal(signal_number, lambda *_: Timer(0, stop.set).start())
    if duration_s is not None:
        timer = Timer(duration_s, stop.set)
        timer.daemon = True
        timer.start()
    return stop


def _open_scenario(args: argparse.Namespace, replay_s: float) -> AbstractContextManager[Scenario]:
    columns = fit_options.parse_column_options(args)
    if args.file is None:
        if columns or args.time_field:
            option = next(iter(columns), "time_field").replace("_", "-")
            raise InputError(f"--{option} is about the columns of FILE; give the file too")
        return nullcontext(create_credit_scenario())
    try:
        get_timezone(args.timezone)
    except ValueError as error:
        raise InputError(f"--timezone: {error}") from None
    settings = FitOptions(time_field=args.time_field, timezone=args.timezone, **columns)
    return open_table_scenario(open_table(args.file), settings, replay_s)


def _publish_only(scenario: Scenario, bootstrap_servers: str, stop: Event) -> None:
    clients = ClientFactory(KafkaConfig(bootstrap_servers=bootstrap_servers))
    try:
        TopicAdmin(clients, scenario.name).fetch_end_offsets()
        console.print_line(f"Publishing to topic {scenario.name}. {scenario.description}")
        publish_messages(scenario, TopicProducer(clients, scenario.name), stop)
    except BrokerError as error:
        raise InputError(f"cannot send to topic {scenario.name}: {error}") from None
