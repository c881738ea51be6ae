"""Bins that the user supplies, such as a scorecard's: from a mapping, or from table rows."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from stream_psi.baselines.model import Feature, FeatureKind
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

type ClosedSide = Literal["left", "right"]

_INTERVAL = re.compile(r"([(\[])\s*([^\s,;]+)\s*[,;~]\s*([^\s,;]+)\s*([)\]])")
_MISSING_NAMES = ("(missing)", "missing")
_OTHER_NAME = "(other)"


class BinSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One feature's bins. In `special` and `levels`, a nested list is one bin.

    Attributes:
        points: In bin order: the ranges and then the special codes, or the levels and then other;
            missing is last. Trailing entries for other and missing may be omitted.
    """

    edges: tuple[float, ...] = ()
    closed: ClosedSide | None = None
    special: tuple[float | tuple[float, ...], ...] = ()
    levels: tuple[str | tuple[str, ...], ...] = ()
    points: tuple[float | None, ...] = ()

    @property
    def kind(self) -> FeatureKind:
        return "categorical" if self.levels else "numeric"

    def create_feature(self, name: str, parser: ValueParser, closed: ClosedSide) -> Feature:
        """Return a feature with these bins and no rows.

        Args:
            name: The feature's name.
            parser: Gives each level the spelling that rows will have.
            closed: The closed side, if this spec has none.

        Raises:
            InputError: The bins are inconsistent.
        """
        special_values = tuple(g if isinstance(g, tuple) else (g,) for g in self.special)
        groups = [group if isinstance(group, tuple) else (group,) for group in self.levels]
        levels = tuple(tuple(_parse_level(name, level, parser) for level in g) for g in groups)
        listed_count = len(levels) or len(self.edges) + 1 + len(special_values)
        bin_count = listed_count + (2 if levels else 1)
        if self.points and not listed_count <= len(self.points) <= bin_count:
            raise InputError(
                f"feature {name!r} has {listed_count} bins and {len(self.points)} points; "
                "give one number for each bin, and optionally for other and missing"
            )
        numbers = [*filter(None, self.points), *[*group for group in special_values]]
        if not all(abs(number) <= 1e100 for number in numbers):
            raise InputError(f"the points and special codes of {name!r} must be finite numbers")
        try:
            return Feature(
                name=name,
                kind=self.kind,
                edges=self.edges,
                right_closed=not levels and (self.closed or closed) == "right",
                special_values=special_values,
                levels=levels,
                fixed_bins=True,
                points=self.points and self.points + (None,) * (bin_count - len(self.points)),
                counts=(0,) * bin_count,
            )
        except ValueError as error:
            raise InputError(str(error)) from None


def extract_bin_spec(feature: Feature) -> BinSpec:
    """Return the spec that reproduces the bins of `feature`."""
    return BinSpec(
        edges=feature.edges,
        special=feature.special_values,
        levels=feature.levels,
        points=feature.points,
    )


def parse_bin_mapping(document: object, location: str) -> dict[str, BinSpec]:
    """Return the specs of a mapping from feature name to the fields of `BinSpec`.

    Args:
        document: Its numbers may be text, its levels numbers, and its lists numpy arrays.
        location: Where it came from, for error messages.
    """
    if not isinstance(document, Mapping) or not document:
        raise InputError(f"{location} must map each feature's name to its `edges` or `levels`")
    specs = {}
    for name, fields in document.items():
        try:
            spec = msgspec.convert(_convert_to_text(fields), BinSpec, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{location}: {name}: {error}") from None
        if not (spec.edges or spec.special or spec.levels):
            raise InputError(f"{location}: {name} needs `edges` or `levels`")
        specs[str(name)] = spec
    return specs


def parse_bin_rows(
    rows: Iterable[tuple[str, str, float | None]], location: str
) -> dict[str, BinSpec]:
    """Return the specs of a table with one row for each bin.

    Args:
        rows: The feature, the bin and its points. A bin is an interval, comma-separated levels or
            special codes, `(other)` or `(missing)`.
        location: Where the rows came from, for error messages.

    >>> spec = parse_bin_rows([("x", "(-inf, 5]", 1), ("x", "(5, inf)", 2), ("x", "-9", 0)], "")
    >>> spec["x"]
    BinSpec(edges=(5.0,), closed='right', special=((-9.0,),), levels=(), points=(1, 2, 0, None))
    """
    points_by_feature: dict[str, dict[str, float | None]] = {}
    for name, label, points in rows:
        bins = points_by_feature.setdefault(name, {})
        label = _MISSING_NAMES[0] if label.lower() in _MISSING_NAMES else label
        if label in bins:
            raise InputError(f"{location}: {name} has the bin {label!r} twice; remove one")
        bins[label] = points
    if not points_by_feature:
        raise InputError(f"{location} lists no bins")
    try:
        return {name: _parse_feature_bins(name, bins) for name, bins in points_by_feature.items()}
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _convert_to_text(value: object) -> object:
    """Return `value` as a YAML file is read: mappings and lists whose scalars are text."""
    if isinstance(value, Mapping):
        return {key: _convert_to_text(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(_convert_to_text, value))
    return None if value is None else str(value)


def _parse_feature_bins(name: str, bins: dict[str, float | None]) -> BinSpec:
    has_points = any(points is not None for points in bins.values())
    missing_points = bins.pop(_MISSING_NAMES[0], None)
    intervals = [match for label in bins if (match := _INTERVAL.fullmatch(label))]
    if not intervals:
        other_points = bins.pop(_OTHER_NAME, None)
        if not bins or any(label.startswith(("<", ">", "(-", "[-")) for label in bins):
            raise InputError(f"write each range of {name} as an interval, such as (-inf, 25]")
        return BinSpec(
            levels=tuple(map(_split_members, bins)),
            points=(*bins.values(), other_points, missing_points) if has_points else (),
        )
    intervals.sort(key=lambda match: _parse_bound(name, match[2]))
    range_points = [bins.pop(match[0]) for match in intervals]
    special = [[_parse_bound(name, code) for code in _split_members(label)] for label in bins]
    edges, closed = _join_intervals(name, intervals)
    return BinSpec(
        edges=edges,
        closed=closed,
        special=tuple(map(tuple, special)),
        points=(*range_points, *bins.values(), missing_points) if has_points else (),
    )


def _join_intervals(
    name: str, intervals: Sequence[re.Match[str]]
) -> tuple[tuple[float, ...], ClosedSide]:
    """Return the inner edges and the closed side. The outer ranges become unbounded."""
    brackets = set()
    for below, above in pairwise(intervals):
        brackets.add(below[4] + above[1])
        is_adjacent = _parse_bound(name, below[3]) == _parse_bound(name, above[2])
        if not is_adjacent or brackets not in ({"]("}, {")["}):
            raise InputError(
                f"the ranges {below[0]} and {above[0]} of {name} must share an edge, "
                "and all of its ranges must be closed on the same side"
            )
    edges = tuple(_parse_bound(name, interval[2]) for interval in intervals[1:])
    return edges, "right" if brackets == {"]("} else "left"


def _split_members(label: str) -> tuple[str, ...]:
    return tuple(member.strip() for member in label.split(","))


def _parse_bound(name: str, text: str) -> float:
    try:
        if not math.isnan(number := float(text.replace("\N{MINUS SIGN}", "-"))):
            return number
    except ValueError:
        pass
    raise InputError(
        f"{text!r} in the bins of {name} is not a number; "
        "write a range as (25, 40], and a special code as its number"
    )


def _parse_level(name: str, text: str, parser: ValueParser) -> str:
    if (level := parser.parse_level(text)) is None:
        raise InputError(
            f"the level {text!r} of {name!r} means missing, which has its own bin; remove it"
        )
    return level
