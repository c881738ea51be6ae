"""An `Explanation` as terminal text."""

from stream_psi.console import create_console, create_table, print_line
from stream_psi.drift.explanation import Cause, Explanation, RecordLocation
from stream_psi.drift.formatting import format_percent, format_psi, format_share_change, pluralize

_MECHANISMS = frozendict(
    within="the feature differs within this slice",
    mix="this slice's share of the traffic changed",
    single_sender="one sender dominates the traffic",
)


def print_explanation(explanation: Explanation) -> None:
    """Print the conclusion, then the causes, values and records that support it."""
    print_line(f"{explanation.feature}: {explanation.format_cause()}", "bold")
    if explanation.bin is not None:
        change = format_share_change(
            explanation.bin, explanation.reference_bin_share or 0, explanation.bin_share or 0
        )
        print_line(f"PSI {format_psi(explanation.psi)}: {change}")
        print_line(f"Onset: {explanation.onset or 'unknown; the sample shows no change point'}")
    if explanation.causes:
        headings = ("cause", "share of drift", "rows before", "rows since", "mechanism")
        print_line()
        table = create_table(headings, map(_format_cause_row, explanation.causes), headings[1:4])
        create_console().print(table)
    if explanation.values:
        headings_of_values = ("value", "rows before", "rows since")
        rows = [
            (entry.value, format_percent(entry.previous_share), format_percent(entry.share))
            for entry in explanation.values
        ]
        print_line()
        create_console().print(create_table(headings_of_values, rows, headings_of_values[1:]))
    print_line()
    if explanation.records:
        print_line(f"Examples: {', '.join(map(_format_location, explanation.records))}")
    row_count = pluralize(explanation.sampled_rows, "row")
    print_line(
        f"Sampled {row_count}, and ranked {pluralize(explanation.candidate_fields, 'field')}."
    )


def _format_cause_row(cause: Cause) -> tuple[str, ...]:
    return (
        cause.format_slice(),
        format_percent(cause.share, 0),
        format_percent(cause.previous_traffic_share),
        format_percent(cause.traffic_share),
        _MECHANISMS[cause.mechanism],
    )


def _format_location(record: RecordLocation) -> str:
    if record.partition is None:
        return f"row {record.offset}"
    return f"partition {record.partition} offset {record.offset}"
