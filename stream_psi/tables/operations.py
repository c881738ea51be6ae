"""Fitting and comparing a `Table`: which columns to read, and as which types."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from stream_psi.baselines.fitting.fit import FitOptions, FitResult, fit_baseline
from stream_psi.baselines.fitting.update import inherit_options
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import ColumnType
from stream_psi.data.column_names import find_column, match_columns
from stream_psi.drift.compare import Comparison, compare_batches
from stream_psi.drift.period_validation import PeriodValidator
from stream_psi.drift.policy import Policy
from stream_psi.errors import InputError
from stream_psi.tables.base import ProgressCallback, Table
from stream_psi.tables.time_field import find_time_field

type PassCallback = Callable[[], ProgressCallback | None]


def fit_table(
    table: Table, options: FitOptions, start_pass: PassCallback = lambda: None
) -> FitResult:
    """Fit a baseline on `table`.

    Args:
        table: Read up to three times.
        options: A feature is named as `features` spells it, or else as the header does. A
            `time_field` of None selects the table's only time column, and "" selects none.
        start_pass: Called before each pass. It returns that pass's progress callback.
    """
    options = inherit_options(options)
    if options.time_field is not None:
        return _fit_columns(table, options, start_pass)
    time_field = None
    try:
        time_field = find_time_field(table)
        if time_field and not match_columns(time_field, options.named_columns):
            return _fit_columns(table, replace(options, time_field=time_field), start_pass)
        notes = []
    except InputError as error:
        # A time column that the options do not name must not fail the fit.
        time_columns = table.split_time_field(time_field) if time_field else []
        if options.by or (time_columns and not any(name in str(error) for name in time_columns)):
            raise
        notes = [f"the rows' times are not used: {error}"]
    fitted = _fit_columns(table, options, start_pass)
    return replace(fitted, notes=[*fitted.notes, *notes])


def compare_table(
    baseline: FrozenBaseline,
    table: Table,
    policy: Policy,
    *,
    period: str | None = None,
    expect: Iterable[object] | None = None,
    time_field: str | None = None,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """Score `table` as one window.

    Args:
        baseline: The bins and the reference counts.
        table: Read once.
        policy: The thresholds.
        period: A column that must hold each key of `expect` once.
        expect: The expected keys.
        time_field: The column of times, which selects the seasons.
        progress: Receives the share that has been read.
    """
    if (period is None) != (expect is None):
        raise InputError(
            "--period names the column of keys, and --expect lists the keys; give both or neither"
        )
    schema = baseline.get_input_schema([(time_field, "time")] if time_field else [])
    periods = None
    if period is not None and expect is not None:
        periods = PeriodValidator(period, expect)
        schema[period] = "time" if schema.get(period) == "time" else "any"
    comparison = compare_batches(
        baseline,
        table.read(schema, progress),
        policy,
        periods=periods,
        time_field=time_field,
        format_location=table.format_row_location,
    )
    return replace(comparison, notes=[*table.notes.values(), *comparison.notes])


def _fit_columns(table: Table, options: FitOptions, start_pass: PassCallback) -> FitResult:
    header = dict.fromkeys(table.column_names)
    if options.output and not options.update and not match_columns(options.output, header):
        raise InputError(
            f"--output names the column of the model's output, and {table.name} has no column "
            f"{options.output!r}; to name the baseline's file, use -o"
        )
    old_weight = options.update.weight if options.update else None
    if old_weight and options.weight == old_weight and not match_columns(old_weight, header):
        raise InputError(
            f"the baseline's rows were weighted by {options.weight!r}, and {table.name} has no "
            "such column; name another in --weight, or pass --weight '' for unweighted rows"
        )
    # From the header's spelling to the baseline's.
    names = {name: name for name in header} if options.features is None else {}
    requested = [*options.named_columns, *(() if options.update else options.exclude)]
    time_columns = table.split_time_field(options.time_field) if options.time_field else []
    if len(time_columns) > 1:
        time_columns = [find_column(name, header, table.name) for name in time_columns]
        options = replace(options, time_columns=time_columns)
    for name in [*requested, *(() if options.time_columns else time_columns)]:
        # A name outside the header may be a list element, such as `scores.0`. `read` checks it.
        is_in_header = match_columns(name, header)
        names.setdefault(find_column(name, header, table.name) if is_in_header else name, name)
    schema: dict[str, ColumnType] = dict.fromkeys(names.values(), "any")
    options = options.resolve_column_names(schema, table.name)
    schema |= dict.fromkeys(options.vector, "vector")
    schema |= dict.fromkeys(options.text, "text")
    if options.time_field and options.time_field not in options.named_columns:
        schema[options.time_field] = "time"
    fitted = fit_baseline(
        lambda: table.read(schema, start_pass()),
        options,
        read_columns=lambda used: table.read({name: schema[name] for name in used}, start_pass()),
        row_count=table.row_count,
        source=table.name,
        format_location=table.format_row_location,
    )
    return replace(fitted, notes=[*table.notes.values(), *fitted.notes])
