"""`stream-psi run`: the service."""

import argparse
import signal

from stream_psi.cli import options
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts
lazy from stream_psi.config import load_config
lazy from stream_psi.logs import log_to_stderr
lazy from stream_psi.service import Service

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_config_argument(parser)
    parser.add_argument(
        "--workers",
        type=options.make_integer_parser(1, 256),
        default=1,
        metavar="N",
        help="processes that read Kafka (default: 1)",
    )


def run(args: argparse.Namespace, timeouts: Timeouts = DEFAULT_TIMEOUTS) -> int:
    """Run the service that `args` configure, with `timeouts`, until a signal stops it."""
    # Until the service exists there is nothing to checkpoint.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: options.exit_process(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    log_to_stderr()
    service = Service(lambda: load_config(args.config), args.workers, timeouts)
    # The handlers only queue a request: an exception could interrupt any line of the service.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: service.stop())
    signal.signal(signal.SIGHUP, lambda *_: service.reload())
    service.run()
    options.exit_process(0)
