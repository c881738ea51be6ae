"""The options of a fit."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Literal

from stream_psi import limits
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.scorecard import BinSpec, ClosedSide
from stream_psi.baselines.seasonality import CYCLE_LABELS, Cycle, Seasons
from stream_psi.data import timezones
from stream_psi.data.column_names import find_column, match_columns
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

type BinningMethod = Literal["quantile", "width"]

_NAME_FIELDS = ("segment", "weight", "output", "label")
_LIST_FIELDS = ("features", "exclude", "categorical", "numeric", "vector", "text")
_MAPPING_FIELDS = (
    "feature_bins",
    "feature_methods",
    "feature_closed",
    "feature_missing_values",
    "edges",
    "bin_specs",
)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of `stream-psi fit`. The `feature_` fields hold the NAME=VALUE forms.

    Attributes:
        features: None selects every column that looks like a feature.
        bin_specs: The content of `--bins-file`.
        importance: The content of `--importance`. It may name columns that are not features.
        time_field: The name of the time column in the batches.
        time_columns: The table's columns from which `time_field` is built, if there are several.
        update: The baseline whose other features are kept.
    """

    features: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    bins: int | None = None
    feature_bins: Mapping[str, int] = frozendict()
    method: BinningMethod = "quantile"
    feature_methods: Mapping[str, BinningMethod] = frozendict()
    closed: ClosedSide | None = None
    feature_closed: Mapping[str, ClosedSide] = frozendict()
    edges: Mapping[str, Sequence[float]] = frozendict()
    bin_specs: Mapping[str, BinSpec] = frozendict()
    missing_values: Sequence[str] = ()
    feature_missing_values: Mapping[str, Sequence[str]] = frozendict()
    segment: str | None = None
    by: Sequence[Cycle] = ()
    time_field: str | None = None
    time_columns: Sequence[str] = ()
    timezone: str = "UTC"
    weight: str | None = None
    output: str | None = None
    label: str | None = None
    importance: Mapping[str, float] = frozendict()
    vector: Sequence[str] = ()
    text: Sequence[str] = ()
    multivariate: bool = False
    update: FrozenBaseline | None = None

    def __post_init__(self) -> None:
        if self.features is not None:  # A bins file may cover more features than are selected.
            selected = {*self.features, *filter(None, [self.output])}
            specs = {n: spec for n, spec in self.bin_specs.items() if match_columns(n, selected)}
            object.__setattr__(self, "bin_specs", specs)
        self._validate_bins()
        self._validate_roles()
        _validate_choices("--by", self.by, CYCLE_LABELS)
        try:
            timezones.get_timezone(self.timezone)
            _ = self.seasons
        except ValueError as error:
            raise InputError(f"--by and --timezone: {error}") from None
        for name, value in self.importance.items():
            if not (isinstance(value, Real) and abs(value) <= 1e100):
                raise InputError(f"--importance of {name!r} must be a finite number, not {value!r}")

    @property
    def configured_columns(self) -> set[str]:
        """The columns with a setting of their own. They are features, whatever they look like."""
        names = {*self.categorical, *self.numeric, *[*getattr(self, f) for f in _MAPPING_FIELDS]}
        return names | {self.output} if self.output and not self.update else names

    @property
    def named_columns(self) -> list[str]:
        """Every column that the options name and that must be read, except for the time."""
        names = [*(self.features or ()), *sorted(self.configured_columns), *self.vector, *self.text]
        if self.update and self.multivariate:
            names += self.update.plain_feature_names
        return list(dict.fromkeys(filter(None, [*names, self.segment, self.weight, self.label])))

    @property
    def seasons(self) -> Seasons | None:
        return Seasons(tuple(self.by), self.timezone) if self.by else None

    def is_named_feature(self, name: str) -> bool:
        """Return whether the user asked for the feature `name`, rather than `fit` selecting it."""
        return self.features is not None or name in self.configured_columns

    def get_bin_spec(self, name: str) -> BinSpec | None:
        """Return the bins that the user gave for the feature `name`, if any."""
        if name in self.edges:
            return BinSpec(edges=tuple(map(float, self.edges[name])))
        return self.bin_specs.get(name)

    def create_parser(self, name: str) -> ValueParser:
        """Return a parser with the missing values of the column `name`."""
        return ValueParser([*self.missing_values, *self.feature_missing_values.get(name, ())])

    def resolve_column_names(self, columns: Collection[str], table_name: str) -> FitOptions:
        """Return these options with each name spelled as in `columns`.

        Args:
            columns: The available column names.
            table_name: For error messages.

        Raises:
            InputError: A name matches no column, or a configured column is not in `features`.
        """

        def resolve(name: str) -> str:
            return find_column(name, columns, table_name)

        changes: dict[str, Any] = {}
        for key in _NAME_FIELDS:
            # An update may mark an output, or exclude a feature, that the table does not hold.
            if (name := getattr(self, key)) and not (self.update and key == "output"):
                changes[key] = resolve(name)
        for key in _LIST_FIELDS:
            if (names := getattr(self, key)) and not (self.update and key == "exclude"):
                changes[key] = list(dict.fromkeys(map(resolve, names)))
        for key in _MAPPING_FIELDS:
            changes[key] = {}
            for name, value in getattr(self, key).items():
                if (column := resolve(name)) in changes[key]:
                    raise InputError(
                        f"{column!r} is configured twice, under different spellings; use one"
                    )
                changes[key][column] = value
        if self.time_field and not self.time_columns:
            changes["time_field"] = resolve(self.time_field)
        resolved = replace(self, **changes)
        if resolved.features is not None:
            selected = {*resolved.features, *resolved.vector, *resolved.text, resolved.output}
            if unselected := resolved.configured_columns - selected:
                raise InputError(
                    f"{min(unselected)!r} has a setting of its own, and is not a feature; "
                    "add it to --features"
                )
        return resolved

    def _validate_bins(self) -> None:
        for count in (self.bins, *self.feature_bins.values()):
            is_valid = isinstance(count, Integral) and 2 <= count <= limits.MAX_BINS
            if count is not None and not is_valid:
                raise InputError(
                    f"--bins must be an integer from 2 to {limits.MAX_BINS}, not {count!r}"
                )
        methods = (self.method, *self.feature_methods.values())
        _validate_choices("--method", methods, ("quantile", "width"))
        sides = (self.closed or "left", *self.feature_closed.values())
        _validate_choices("--closed", sides, ("left", "right"))
        for name, edges in self.edges.items():
            if name in self.bin_specs:
                raise InputError(f"{name!r} has bins in --edges and in --bins-file; remove one")
            is_finite = all(isinstance(edge, Real) and math.isfinite(edge) for edge in edges)
            is_increasing = is_finite and all(low < high for low, high in pairwise(edges))
            if not (is_increasing and 0 < len(edges) < limits.MAX_BINS):
                raise InputError(
                    f"--edges of {name!r} must be 1 to {limits.MAX_BINS - 1} finite numbers in "
                    "increasing order; the outer bins are already unbounded"
                )

    def _validate_roles(self) -> None:
        with_levels = {name for name, spec in self.bin_specs.items() if spec.levels}
        roles = {
            "categorical": {*self.categorical, *with_levels},
            "numeric": {*self.numeric, *self.edges, *(self.bin_specs.keys() - with_levels)},
            "a vector": set(self.vector),
            "text": set(self.text),
        }
        role_by_name: dict[str, str] = {}
        for role, names in roles.items():
            for name in sorted(names):
                if (other_role := role_by_name.setdefault(name, role)) != role:
                    raise InputError(f"{name!r} cannot be both {other_role} and {role}; choose one")
        if self.label and self.label in {
            *(self.features or ()),
            *self.configured_columns,
            *role_by_name,
            self.output,
            self.segment,
        }:
            raise InputError(
                f"--label {self.label!r} cannot be a feature, the output or the segment, since "
                "it is unknown at prediction time; remove it from those options"
            )
        if self.label and not (self.output or self.update):
            raise InputError("--label needs the column of the model's output; name it in --output")
        if self.output in self.exclude:
            raise InputError(
                f"--output {self.output!r} must be a feature; remove it from --exclude"
            )


def _validate_choices(option: str, values: Iterable[object], choices: Collection[str]) -> None:
    *leading, last = choices
    for value in values:
        if value not in (*leading, last):
            raise InputError(f"{option} must be {', '.join(leading)} or {last}, not {value!r}")
