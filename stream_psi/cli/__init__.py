"""The `stream-psi` command. Each subcommand is a module with `configure(parser)` and `run(args)`.

Only the chosen module is imported, and its heavy imports are lazy, so that `--help` is fast.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
lazy import traceback
lazy from importlib.metadata import version

from stream_psi.errors import InputError

COMMANDS = frozendict(
    demo="run the service on an embedded broker, fed by a simulated model or your table",
    fit="freeze a baseline from a table or a topic",
    compare="score one table against a baseline",
    backtest="run the service's windows and policy over a table",
    check="validate the config, reach the broker and the store, and read sample messages",
    run="run the service",
    explain="find since when a feature has drifted, and in which part of the traffic",
    send="publish a table's rows to a monitor's topic",
    reports="export stored reports as JSON lines, CSV or a printable stability report",
)

# Exit status 1 means "drift found", so no failure may return it.
_EXIT_INPUT_ERROR = 2
_EXIT_INTERNAL_ERROR = 70  # EX_SOFTWARE
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Args:
        argv: The arguments after the program's name. Defaults to those of the process.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    prefix = " ".join(["stream-psi", *arguments[:1]])
    # No matrix here is large, and a thread pool would cost start-up time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        return _run_command(arguments)
    except InputError as error:
        print(f"{prefix}: {error}", file=sys.stderr)
        return _EXIT_INPUT_ERROR
    except OSError as error:
        # The interpreter flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _EXIT_BROKEN_PIPE
        print(f"{prefix}: {error}", file=sys.stderr)
        return _EXIT_INPUT_ERROR
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except SystemExit:
        raise
    except BaseException:  # A panic in a Rust extension is not an Exception.
        traceback.print_exc()
        print(f"{prefix}: internal error; the result is incomplete", file=sys.stderr)
        return _EXIT_INTERNAL_ERROR


def _run_command(arguments: list[str]) -> int:
    parser = _create_parser(arguments[0] if arguments else None)
    args = parser.parse_args(arguments)
    if args.version:
        print("stream-psi", version("stream-psi"))
        return 0
    if args.command is None:
        parser.print_help(sys.stderr)
        return _EXIT_INPUT_ERROR
    if sys.stdout is None:
        parser.error("standard output is closed; send it to /dev/null instead")
    status = int(args.run(args))
    sys.stdout.flush()
    return status


def _create_parser(selected_command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stream-psi",
        description="Watch a model's inputs and outputs for drift.",
        epilog="Start with: demo",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(name, help=summary, description=description)
        if name == selected_command:
            module = importlib.import_module(f"stream_psi.cli.{name}")
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser
