"""`stream-psi check`: find mistakes in a config, a baseline or the messages before they page."""

import argparse
from collections import Counter

from stream_psi.cli import options
from stream_psi.errors import InputError
lazy from stream_psi import console
lazy from stream_psi.checks.features import FeatureStatistics
lazy from stream_psi.checks.runner import run_checks
lazy from stream_psi.drift.formatting import format_percent, format_psi, pluralize

_LEVEL_STYLES = frozendict(ok="green", warning="yellow", error="bold red")
_NUMERIC_HEADINGS = ("present", "missing", "in baseline", "invalid", "outside", "PSI")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    options.add_config_argument(parser)
    parser.add_argument("--monitor", metavar="NAME", help="only this monitor (default: all)")
    parser.add_argument(
        "--messages",
        type=options.make_integer_parser(1, 1_000_000),
        default=2000,
        metavar="N",
        help="how many of each topic's newest messages to sample (default: 2000)",
    )


def run(args: argparse.Namespace) -> int:
    """Print every result. Raises InputError if any is an error."""
    level_counts: Counter[str] = Counter()
    for output in run_checks(args.config, args.monitor, args.messages):
        if isinstance(output, str):
            console.print_line()
            console.print_line(output, "bold")
        elif isinstance(output, list):
            _print_features(output)
        else:
            level_counts[output.level] += 1
            level = console.style_text(f"{output.level:9}", _LEVEL_STYLES[output.level])
            console.create_console().print(level + console.style_text(output.text), soft_wrap=True)
    console.print_line()
    summary = " and ".join(pluralize(level_counts[level], level) for level in ("error", "warning"))
    if level_counts["error"]:
        raise InputError(f"{args.config} has {summary}")
    console.print_line(f"Ready to run, with {summary}.", "bold")
    return 0


def _print_features(statistics: list[FeatureStatistics]) -> None:
    rows = [
        (
            feature.name,
            format_percent(feature.present_share),
            format_percent(feature.missing_share),
            format_percent(feature.baseline_missing_share),
            format_percent(feature.invalid_share),
            format_percent(feature.outside_share),
            format_psi(feature.psi),
            console.style_text(feature.status, console.STATUS_STYLES.get(feature.status, "")),
        )
        for feature in statistics
    ]
    headings = ("feature", *_NUMERIC_HEADINGS, "status")
    console.print_line()
    console.create_console().print(console.create_table(headings, rows, _NUMERIC_HEADINGS))
    console.print_line()
