"""The baseline in the Python API: fit, save, load and compare."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, Self

from pydantic import ValidationError

from stream_psi.baselines.diff import diff_baselines
from stream_psi.baselines.fitting.options import BinningMethod, FitOptions
from stream_psi.baselines.model import ALL_SEGMENT, Feature, FrozenBaseline
from stream_psi.baselines.scorecard import BinSpec, ClosedSide, parse_bin_mapping
from stream_psi.baselines.seasonality import Cycle
from stream_psi.drift.compare import get_segment_index
from stream_psi.drift.policy import Policy
from stream_psi.drift.report import Report
from stream_psi.errors import InputError
from stream_psi.tables import Table, open_dataframe, open_table
from stream_psi.tables.operations import compare_table, fit_table
lazy from stream_psi.config import format_validation_error
lazy from stream_psi.config.baseline_file import load_baseline, save_baseline
lazy from stream_psi.tables.fit_files import read_bins_file, read_importance_file

type FilePath = str | PathLike[str]

_LOGGER = logging.getLogger("stream_psi")


class Baseline:
    """Frozen bins, and the number of rows that normal data has in each.

    Create one with `fit` or `load`. A table is a pandas, Polars or Arrow frame, a mapping of
    columns, or the path of a file.

    Attributes:
        skipped: The reason for each column that `fit` left out. The file does not store it.
    """

    def __init__(self, frozen: FrozenBaseline, skipped: Mapping[str, str] | None = None) -> None:
        self.frozen = frozen
        self.skipped = dict(skipped or {})

    @classmethod
    def fit(
        cls,
        table: object,
        features: Iterable[str] | None = None,
        *,
        exclude: Iterable[str] = (),
        categorical: Iterable[str] = (),
        numeric: Iterable[str] = (),
        bins: int | Mapping[str, int] | None = None,
        method: BinningMethod | Mapping[str, BinningMethod] = "quantile",
        edges: Mapping[str, Iterable[float]] | None = None,
        closed: ClosedSide | Mapping[str, ClosedSide] | None = None,
        bins_file: FilePath | Mapping[str, Mapping[str, Any]] | None = None,
        missing_values: Iterable[str | float] | Mapping[str, object] = (),
        segment: str | None = None,
        by: Cycle | Sequence[Cycle] = (),
        time_field: str | None = None,
        timezone: str = "UTC",
        weight: str | None = None,
        output: str | None = None,
        label: str | None = None,
        importance: FilePath | Mapping[str, float] | None = None,
        vector: Iterable[str] = (),
        text: Iterable[str] = (),
        multivariate: bool = False,
        update: Baseline | FilePath | None = None,
    ) -> Self:
        """Fit a baseline. The arguments are the options of `stream-psi fit`.

        Skipped columns and invalid values are logged as warnings on the logger `stream_psi`.

        Args:
            table: Rows that show the model's normal traffic.
            features: The columns to monitor. Default: all but ids, times and personal values.
            exclude: Columns to leave out.
            categorical: Columns to read as categories.
            numeric: Columns to read as numbers.
            bins: The number of bins, for all features or by feature.
            method: `quantile` or `width`, for all features or by feature.
            edges: Exact edges, by feature.
            closed: The side of a range that includes its edge, for all features or by feature.
            bins_file: A scorecard's bins: a YAML or CSV file, or the YAML file's mapping.
            missing_values: More values that mean missing, for all features or by feature.
            segment: A column whose values each get their own counts.
            by: The cycles whose seasons each get their own counts.
            time_field: The column of times. Default: the table's only one. "" selects none.
            timezone: The zone of seasons, and of times without an offset.
            weight: The column of row weights. Default: that of `update`. "" selects none.
            output: The column of the model's output.
            label: The column of binary outcomes. It is never a feature.
            importance: Importance by feature: a mapping, a pandas Series or a file.
            vector: Columns of embeddings or class probabilities.
            text: Columns of free text.
            multivariate: Whether to also monitor how the features vary together.
            update: A baseline whose features are kept, except for those in `features`.

        Raises:
            InputError: The table is unreadable, or the arguments do not suit it.
        """
        if isinstance(update, str | PathLike):
            update = cls.load(update)
        options = FitOptions(
            features=None if features is None else _to_strings(features),
            exclude=_to_strings(exclude),
            categorical=_to_strings(categorical),
            numeric=_to_strings(numeric),
            bins=None if isinstance(bins, Mapping) else bins,
            feature_bins=_get_feature_settings(bins),
            method="quantile" if isinstance(method, Mapping) else method,
            feature_methods=_get_feature_settings(method),
            closed=None if isinstance(closed, Mapping) else closed,
            feature_closed=_get_feature_settings(closed),
            edges={name: list(values) for name, values in _get_feature_settings(edges).items()},
            bin_specs=_read_bin_specs(bins_file),
            missing_values=()
            if isinstance(missing_values, Mapping)
            else _to_strings(missing_values),
            feature_missing_values={
                name: _to_strings(values)
                for name, values in _get_feature_settings(missing_values).items()
            },
            segment=_to_column_name(segment),
            by=[by] if isinstance(by, str) else by,
            time_field=_to_column_name(time_field),
            timezone=timezone,
            weight=_to_column_name(weight),
            output=_to_column_name(output),
            label=_to_column_name(label),
            importance=_read_importance(importance),
            vector=_to_strings(vector),
            text=_to_strings(text),
            multivariate=multivariate,
            update=update.frozen if update else None,
        )
        fitted = fit_table(_open_table(table), options)
        for name, reason in fitted.skipped.items():
            _LOGGER.warning("skipped %r: %s", name, reason)
        for note in fitted.notes:
            _LOGGER.warning("%s", note)
        if update:
            for sentence in diff_baselines(update.frozen, fitted.baseline).describe():
                _LOGGER.info("%s", sentence)
        return cls(fitted.baseline, fitted.skipped)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read the baseline file at `path`."""
        return cls(load_baseline(fspath(path)))

    def save(self, path: FilePath) -> None:
        """Write the baseline to `path`, replacing any file there atomically."""
        save_baseline(self.frozen, fspath(path))

    def compare(
        self,
        table: object,
        policy: Policy | Mapping[str, Any] | None = None,
        *,
        segment: str = ALL_SEGMENT,
        time_field: str | None = None,
        period: str | None = None,
        expect: Iterable[object] | None = None,
    ) -> Report:
        """Return the report of `table`, as `stream-psi compare --json` prints it.

        Args:
            table: The rows to score.
            policy: A `Policy`, or a mapping with the keys of a monitor's `policy`.
            segment: The segment to report on, such as `region=north`.
            time_field: The column of times, which selects the baseline's seasons.
            period: A column that must hold each key of `expect` once.
            expect: The expected keys.
        """
        get_segment_index(self.frozen, segment)
        comparison = compare_table(
            self.frozen,
            _open_table(table),
            _parse_policy(policy),
            period=_to_column_name(period),
            expect=expect,
            time_field=_to_column_name(time_field),
        )
        for note in comparison.notes:
            _LOGGER.warning("%s", note)
        return comparison.build_report(segment)

    @property
    def id(self) -> str:
        """A hash of the content."""
        return self.frozen.id

    @property
    def rows(self) -> int:
        """The number of fitted rows. With weights, it is the effective sample size."""
        return self.frozen.row_count

    @property
    def features(self) -> dict[str, Feature]:
        """Each feature by name, with the fields that the file has."""
        return {feature.name: feature for feature in self.frozen.features}

    @property
    def segments(self) -> tuple[str, ...]:
        """`all`, then each `column=value`."""
        return self.frozen.segments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Baseline) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Baseline {self.id}: {len(self.frozen.features)} features, {self.rows:,} rows>"


def _open_table(table: object) -> Table:
    return open_table(fspath(table)) if isinstance(table, str | PathLike) else open_dataframe(table)


def _to_strings(values: object) -> list[str]:
    """A single value stands for a list of one."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(map(str, values))
    return [str(values)]


def _to_column_name(name: object) -> str | None:
    """A frame's columns may be named by numbers."""
    return None if name is None else str(name)


def _get_feature_settings(argument: object) -> dict[str, Any]:
    if not isinstance(argument, Mapping):
        return {}
    return {str(name): value for name, value in argument.items()}


def _read_bin_specs(source: FilePath | Mapping[str, Any] | None) -> dict[str, BinSpec]:
    if isinstance(source, str | PathLike):
        return read_bins_file(fspath(source))
    return {} if source is None else parse_bin_mapping(source, "bins_file")


def _read_importance(source: FilePath | Mapping[str, float] | None) -> dict[str, float]:
    if source is None:
        return {}
    if isinstance(source, str | PathLike):
        return read_importance_file(fspath(source))
    if not hasattr(source, "items"):
        raise InputError("importance must map names to numbers, as dict(zip(names, values)) does")
    return {str(name): value for name, value in source.items()}


def _parse_policy(policy: Policy | Mapping[str, Any] | None) -> Policy:
    try:
        return Policy.model_validate({} if policy is None else policy)
    except ValidationError as error:
        raise InputError(f"policy: {format_validation_error(error)}") from None
