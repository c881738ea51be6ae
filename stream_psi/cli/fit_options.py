"""The arguments that decide a baseline's features and bins, for `fit`, `compare` and `demo`."""

import argparse
from collections.abc import Callable
from typing import Any

from stream_psi.errors import InputError
lazy from stream_psi.baselines.fitting.options import FitOptions
lazy from stream_psi.tables.fit_files import read_bins_file, read_importance_file

COLUMN_OPTIONS = ("features", "exclude", "categorical", "numeric", "missing_values")
BINNING_OPTIONS = (
    *COLUMN_OPTIONS,
    *("bins", "method", "edges", "closed", "bins_file", "by", "weight"),
    *("vector", "text", "multivariate", "output", "label", "importance"),
)

_ALL_FEATURES = ""


def add_column_options(group: argparse._ArgumentGroup) -> None:
    """Add the arguments in `COLUMN_OPTIONS`."""
    _add_list(group, "--features", "A,B", "default: all columns but ids, times and personal values")
    _add_list(group, "--exclude", "A,B", "leave these columns out")
    _add_list(group, "--categorical", "A,B", "read these as categories, even if they hold numbers")
    _add_list(group, "--numeric", "A,B", "read these as numbers, and their other values as missing")
    group.add_argument(
        "--missing-values",
        action="extend",
        type=_split_missing_values,
        metavar="[NAME=]A,B",
        help="more values that mean missing, as in --missing-values=-200,? or score=-1,-2",
    )


def add_binning_options(parser: argparse.ArgumentParser, title_suffix: str = "") -> None:
    """Add the arguments in `BINNING_OPTIONS` and `--timezone`, in groups."""
    group = parser.add_argument_group(f"features and bins{title_suffix}")
    add_column_options(group)
    _add_list(group, "--bins", "[NAME=]N", "default: 10, or down to 5 under 200 rows")
    _add_list(group, "--method", "[NAME=]quantile|width", "equal mass (default) or equal widths")
    group.add_argument(
        "--edges",
        action="append",
        metavar="NAME=-1,0,1",
        help="exact edges; repeat for each feature",
    )
    _add_list(
        group, "--closed", "[NAME=]left|right", "the side that includes its edge; default: left"
    )
    group.add_argument(
        "--bins-file", metavar="FILE", help="a scorecard's bins and points, as YAML or CSV"
    )
    group.add_argument("--weight", metavar="COLUMN", help="row weights of a down-sampled table")
    _add_list(group, "--by", "weekday,hour,month", "also keep counts for each of these seasons")
    group.add_argument(
        "--timezone",
        metavar="ZONE",
        help="of seasons, and of times without an offset; default: UTC, or the monitor's",
    )
    group = parser.add_argument_group(f"derived features{title_suffix}")
    _add_list(group, "--vector", "A,B", "columns of embeddings or class probabilities")
    _add_list(group, "--text", "A,B", "columns of free text; no text is stored")
    group.add_argument(
        "--multivariate", action="store_true", help="also monitor how the features vary together"
    )
    group = parser.add_argument_group(f"impact{title_suffix}")
    group.add_argument("--output", metavar="COLUMN", help="the model's output")
    group.add_argument(
        "--label", metavar="COLUMN", help="binary outcomes, to estimate the positive rate and AUC"
    )
    group.add_argument(
        "--importance", metavar="FILE", help="feature importances, as CSV, JSON or YAML"
    )


def parse_fit_options(args: argparse.Namespace, segment: str | None) -> FitOptions:
    """Return the options in `args`, and read the files that they name.

    Args:
        args: Has the arguments of `add_binning_options`, and `time_field`.
        segment: The segment column, if any.
    """
    bins = _parse_by_feature("--bins", args.bins, int, "N or NAME=N")
    methods = _parse_by_feature("--method", args.method, str, "METHOD or NAME=METHOD")
    closed = _parse_by_feature("--closed", args.closed, str, "SIDE or NAME=SIDE")
    edges = _parse_by_feature("--edges", args.edges, _parse_numbers, "NAME=-1,0,1")
    if _ALL_FEATURES in edges:
        raise InputError("--edges needs the feature's name, as in NAME=-1,0,1")
    return FitOptions(
        **parse_column_options(args),
        bins=bins.pop(_ALL_FEATURES, None),
        feature_bins=bins,
        method=methods.pop(_ALL_FEATURES, "quantile"),
        feature_methods=methods,
        closed=closed.pop(_ALL_FEATURES, None),
        feature_closed=closed,
        edges=edges,
        bin_specs=read_bins_file(args.bins_file) if args.bins_file else {},
        segment=segment,
        by=args.by or (),
        time_field=args.time_field,
        timezone=args.timezone or "UTC",
        weight=args.weight,
        output=args.output,
        label=args.label,
        importance=read_importance_file(args.importance) if args.importance else {},
        vector=args.vector or (),
        text=args.text or (),
        multivariate=args.multivariate,
    )


def parse_column_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `FitOptions` for those `COLUMN_OPTIONS` that were given."""
    keywords = {name: values for name in COLUMN_OPTIONS if (values := getattr(args, name))}
    if items := keywords.get("missing_values"):
        values_by_feature: dict[str, list[str]] = {}
        for item in items:
            name, _, value = item.rpartition("=")
            values_by_feature.setdefault(name, []).append(value)
        keywords["missing_values"] = values_by_feature.pop(_ALL_FEATURES, ())
        keywords["feature_missing_values"] = values_by_feature
    return keywords


def _add_list(group: argparse._ArgumentGroup, name: str, metavar: str, help_text: str) -> None:
    group.add_argument(name, action="extend", type=_split_items, metavar=metavar, help=help_text)


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _split_missing_values(text: str) -> list[str]:
    """Turn `?,score=-1,-2` into `?`, `score=-1` and `score=-2`: a name holds until the next one."""
    items = []
    prefix = ""
    for item in _split_items(text):
        name, separator, value = item.rpartition("=")
        if separator:
            prefix = f"{name.strip()}="
        items.append(prefix + value.strip())
    return items


def _parse_numbers(text: str) -> list[float]:
    return list(map(float, _split_items(text)))


def _parse_by_feature(
    option: str, items: list[str] | None, parse: Callable[[str], Any], expected_form: str
) -> dict[str, Any]:
    """Parse NAME=VALUE items. An item without a name has the key `_ALL_FEATURES`."""
    values = {}
    for item in items or ():
        name, _, value = item.rpartition("=")
        try:
            values[name.strip()] = parse(value)
        except ValueError:
            raise InputError(
                f"cannot parse {option} {item!r}; write it as {expected_form}"
            ) from None
    return values
