"""`stream-psi fit`: fit a baseline, write it, and print what it holds."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from stream_psi.cli.fit_options import add_binning_options, parse_fit_options
from stream_psi.cli.output.paths import validate_output_path
from stream_psi.errors import InputError
lazy from stream_psi import console
lazy from stream_psi.baselines.fitting.fit import PASS_COUNT, FitOptions, FitResult
lazy from stream_psi.baselines.model import FrozenBaseline
lazy from stream_psi.cli.fit_topic import fit_topic
lazy from stream_psi.cli.output.baseline import print_fit_result
lazy from stream_psi.config.baseline_file import load_baseline, save_baseline
lazy from stream_psi.tables import open_table
lazy from stream_psi.tables.operations import fit_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, maybe compressed"
    )
    parser.add_argument(
        "-o",
        "--output-file",
        metavar="FILE",
        help="default: the file of --update, the monitor's baseline, or baseline.json",
    )
    parser.add_argument(
        "--update", metavar="OLD", help="fit only --features, and keep this baseline's other ones"
    )
    parser.add_argument(
        "--segment", metavar="COLUMN", help="also keep counts for each value of this column"
    )
    parser.add_argument(
        "--time-field",
        metavar="NAME",
        help="the column of event times, or several, as in year,month,day; "
        "default: the table's only time column; '' for none",
    )
    topic = parser.add_argument_group("from a monitor's topic, instead of FILE")
    topic.add_argument("--config", metavar="FILE", help="the config that describes the topic")
    topic.add_argument("--monitor", metavar="NAME", help="which monitor, if the config has several")
    topic.add_argument(
        "--from", dest="start", metavar="DATE", help="the first event time, in the monitor's zone"
    )
    topic.add_argument(
        "--to", dest="end", metavar="DATE", help="the first event time that is excluded"
    )
    topic.add_argument(
        "--force", action="store_true", help="replace a baseline that the config names"
    )
    add_binning_options(parser)


def run(args: argparse.Namespace) -> int:
    if (args.file is None) == (args.config is None):
        raise InputError(
            "name a table as FILE, or a monitor's topic with --config; give one of the two"
        )
    if args.output and args.output.lower().endswith(".json") and not args.output_file:
        raise InputError(
            "--output names the column of the model's output; to name the baseline's file, "
            f"use -o {args.output} or --output-file {args.output}"
        )
    options = parse_fit_options(args, args.segment)
    if args.update:
        options = replace(options, update=load_baseline(args.update))
    if args.config:
        fitted, path = fit_topic(args, options)
    else:
        if args.monitor or args.start or args.end:
            raise InputError("--monitor, --from and --to are for a topic; a table is fitted whole")
        path = Path(args.output_file or args.update or "baseline.json")
        validate_output_path("-o", path, args.file, args.bins_file, args.importance)
        fitted = fit_file(args.file, options)
    previous = options.update or _load_replaced_baseline(path)
    save_baseline(fitted.baseline, path)
    if path.is_file():  # Otherwise it may be standard output, which must hold only the baseline.
        print_fit_result(fitted, path, previous)
    return 0


def fit_file(path: str, options: FitOptions) -> FitResult:
    """Fit a baseline on the table at `path`, showing progress."""
    with console.show_progress(f"fitting {path}") as set_progress:
        pass_indices = count()

        def start_pass() -> Callable[[float], None]:
            pass_index = next(pass_indices) % PASS_COUNT
            return lambda share: set_progress((pass_index + share) / PASS_COUNT)

        return fit_table(open_table(path), options, start_pass)


def _load_replaced_baseline(path: Path) -> FrozenBaseline | None:
    with suppress(InputError):
        if path.is_file():
            return load_baseline(path)
    return None
