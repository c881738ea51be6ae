"""Resolution of the column names that a user, a config or a baseline gives."""

import unicodedata
from collections.abc import Collection

from stream_psi.errors import InputError, suggest_name


def find_column(name: str, column_names: Collection[str], table_name: str) -> str:
    """Return the column called `name`, ignoring case and whitespace if none matches exactly.

    Args:
        name: The requested name.
        column_names: The names in the table.
        table_name: Identifies the table in error messages.

    Raises:
        InputError: No column matches, or several do.

    >>> find_column("dep delay", ["Dep  Delay", "origin"], "the table")
    'Dep  Delay'
    """
    matches = match_columns(name, column_names)
    if len(matches) > 1:
        raise InputError(
            f"{table_name} has both {matches[0]!r} and {matches[1]!r}, "
            f"so {name!r} could be either; rename one"
        )
    if not matches:
        raise InputError(f"{table_name} has no column {name!r}; {suggest_name(name, column_names)}")
    return matches[0]


def match_columns(name: str, column_names: Collection[str]) -> list[str]:
    """Return the exact match for `name`, or else all that differ only in case and whitespace."""
    if name in column_names:
        return [name]
    folded_name = _fold_name(name)
    return [candidate for candidate in column_names if _fold_name(candidate) == folded_name]


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
