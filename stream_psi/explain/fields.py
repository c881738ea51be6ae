"""Turning each message field into a few levels, and deciding which values may be disclosed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stream_psi.baselines.model import MISSING_LABEL
from stream_psi.baselines.personal_values import detect_personal_values, is_personal_value
from stream_psi.data.batch import (
    FloatArray,
    IntArray,
    dictionary_encode,
    parse_numbers,
)
from stream_psi.data.value_parser import ValueParser
from stream_psi.explain.sample import MAX_VALUE_CHARACTERS, ObjectArray

PARTITION_FIELD = "(partition)"

_PARSER = ValueParser(())
_MAX_DISCLOSED_LEVELS = 50
_MAX_CANDIDATE_LEVELS = 64
_MIN_LEVEL_SHARE = 0.002
_QUANTILE_COUNT = 10
_MAX_TIME_CORRELATION = 0.9
# A credential identifies its sender as an id does, and a finding goes to Prometheus and to chat.
_ID_NAME = re.compile(
    r"(?:^|[^a-zA-Z])(?i:id|uid|uuid|guid|key|token|auth|pwd|jwt)$|[a-z](?:Id|ID|Key|Token)$"
    r"|(?i:password|passwd|passphrase|secret|credential|cookie|apikey|authorization$)"
)
_OPAQUE_VALUE = re.compile(r"[0-9a-fA-F-]{16,}|.*\d{6}.*")


@dataclass(frozen=True, slots=True)
class CandidateField:
    """A field whose levels may be causes.

    Attributes:
        name: The field's name.
        codes: Each sampled row's index into `labels`.
        labels: The levels. The last stands for all rare values, and is never a cause.
        is_disclosed: Whether the labels may be stored or shown.
        quantile_count: How many of the first levels are ranges of a number, in rising order.
    """

    name: str
    codes: IntArray
    labels: Sequence[str]
    is_disclosed: bool
    quantile_count: int = 0

    def list_slices(self, leading_levels: list[int]) -> Iterator[list[int]]:
        """Yield the sets of levels to test. `leading_levels` are those to try in combination."""
        named_levels = range(self.quantile_count, len(self.labels) - 1)
        yield from ([level] for level in named_levels)
        combined = [level for level in leading_levels if level in named_levels]
        if self.is_disclosed:
            yield from (combined[:size] for size in range(2, len(combined) + 1))
        for cut in range(1, self.quantile_count):
            yield list(range(cut))
            yield list(range(cut, self.quantile_count))

    def is_range(self, levels: list[int]) -> bool:
        """Return whether the slice is a range of a number."""
        return levels[0] < self.quantile_count

    def count_parameters(self, levels: list[int]) -> int:
        """Return how many choices define a slice. A range takes one."""
        return 1 if self.is_range(levels) else len(levels)

    def is_named_level(self, levels: list[int]) -> bool:
        """Return whether the slice is one level that is disclosed and is not a missing value."""
        return self.is_disclosed and len(levels) == 1 and self.labels[levels[0]] != MISSING_LABEL

    def is_single_sender(self, levels: list[int]) -> bool:
        """Return whether the slice is one value of an id."""
        return self.format_value(levels) is None

    def format_value(self, levels: list[int]) -> str | None:
        """Return the slice's name, or None if that would disclose an id or a personal value."""
        if self.is_range(levels):
            return "(low)" if levels[0] == 0 else "(high)"
        labels = [self.labels[level] for level in levels]
        return ", ".join(labels) if self.is_disclosed or labels == [MISSING_LABEL] else None


def encode_field(name: str, values: ObjectArray) -> CandidateField | None:
    """Return a field's levels, or None for one that only follows time, such as a sequence number.

    Args:
        name: The field's name.
        values: Its raw values, in time order.
    """
    labels, codes, numbers = encode_levels(values)
    counts = np.bincount(codes, minlength=len(labels))
    frequent = np.argsort(-counts, kind="stable")[:_MAX_CANDIDATE_LEVELS]
    frequent = frequent[counts[frequent] >= max(_MIN_LEVEL_SHARE * len(codes), 2)]
    frequent_labels = [format_label(labels[index]) for index in frequent.tolist()]
    is_disclosed = name == PARTITION_FIELD or (
        len(labels) <= _MAX_DISCLOSED_LEVELS
        and not _ID_NAME.search(name)
        and not any(map(_OPAQUE_VALUE.fullmatch, frequent_labels))
        and is_safe_to_disclose(name, frequent_labels)
    )
    level_indices = np.full(len(labels), len(frequent))
    level_indices[frequent] = np.arange(len(frequent))
    field_codes = level_indices[codes]
    if numbers is None or is_disclosed or _ID_NAME.search(name):
        return CandidateField(name, field_codes, [*frequent_labels, ""], is_disclosed)

    is_present = ~np.isnan(numbers)
    if not is_present.any() or _follows_time(codes[is_present]):
        return None
    # A number's values are ranges, apart from the missing ones and any one that dominates.
    is_named = (counts[codes] >= 2 * len(codes) / _QUANTILE_COUNT) | ~is_present
    probabilities = np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT
    edges = np.quantile(numbers[is_present], probabilities, method="lower")
    quantiles = np.searchsorted(edges, numbers, side="right")
    return CandidateField(
        name,
        np.where(is_named, _QUANTILE_COUNT + field_codes, quantiles),
        [*[""] * _QUANTILE_COUNT, *frequent_labels, ""],
        is_disclosed=False,
        quantile_count=_QUANTILE_COUNT,
    )


def encode_levels(values: ObjectArray) -> tuple[Sequence[str | float], IntArray, FloatArray | None]:
    """Return the distinct values, each row's index among them, and the rows as floats or None."""
    raw_values = values.tolist()
    # Text keeps its spelling while it has few levels: version 7.10 is not the number 7.1.
    is_text = not {str, bool}.isdisjoint(map(type, raw_values))
    if not is_text or len(set(raw_values)) > _MAX_DISCLOSED_LEVELS:
        numbers, invalid = parse_numbers(raw_values, _PARSER)
        if invalid is None:
            distinct, codes = np.unique(numbers, return_inverse=True)
            return distinct.tolist(), codes, numbers
    column = dictionary_encode(raw_values)
    texts = [format_label(value) for value in column.values]
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    return list(indices), np.array([indices[text] for text in texts], np.int64)[column.codes], None


def is_safe_to_disclose(name: str, labels: Sequence[str]) -> bool:
    """Return whether a field's `labels` are short, and none of them is a personal value."""
    return not detect_personal_values(name, labels) and not any(
        len(label) > MAX_VALUE_CHARACTERS or is_personal_value(label) for label in labels
    )


def format_label(value: object) -> str:
    """Return a raw value as text."""
    return (value if isinstance(value, str) else _PARSER.parse_level(value)) or MISSING_LABEL


def _follows_time(ranks: IntArray) -> bool:
    if ranks.min() == ranks.max():
        return False
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _MAX_TIME_CORRELATION)
