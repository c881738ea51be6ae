"""Choosing a categorical feature's bins from the counts of its levels."""

import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from stream_psi import limits
from stream_psi.data.value_parser import BOOLEAN_ALIASES

# If a bin holds more than this, a fifth of the rows can move into it with a PSI under 0.25.
MAX_POOLED_SHARE = 0.07
# Among hundreds of levels, some exceed 1% of a small baseline by chance.
MIN_RELIABLE_COUNT = 20

_MIN_LEVEL_SHARE = 0.01
_OTHER_ROWS_PER_SINGLETON = 4
# Fine groups show a collapse to a few levels, which leaves coarse groups about equally full.
_MAX_DEFAULT_GROUP_COUNT = 50
_MIN_DEFAULT_GROUP_ROWS = 100

type LevelGroups = list[tuple[str, ...]]


def find_similar_levels(levels: Iterable[str]) -> tuple[str, str] | None:
    """Return two levels that differ only in letter case, character width or a final point."""
    first_spellings: dict[str, str] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (first := first_spellings.setdefault(key, level)) != level:
            return first, level
    return None


def get_default_group_count(row_count: float, min_count: int) -> int:
    """Return the number of groups for a column of `row_count` rows with only rare levels."""
    return max(min(int(row_count) // _MIN_DEFAULT_GROUP_ROWS, _MAX_DEFAULT_GROUP_COUNT), min_count)


def group_levels(counts: Mapping[str, float], row_count: float, group_count: int) -> LevelGroups:
    """Return the levels of each bin, most frequent first. Omitted levels share the other bin.

    Args:
        counts: The rows of each level.
        row_count: The rows that hold any level.
        group_count: The number of groups if all levels were rare. It is scaled by their share.

    >>> group_levels({"a": 30, "b": 169, "c": 1}, 200, 10)
    [('b',), ('a',)]
    """
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    if BOOLEAN_ALIASES.keys() >= counts.keys():
        # A flag that is spelled in two ways has two bins, not four.
        spellings = ({level, BOOLEAN_ALIASES[level]} & counts.keys() for level in ranked)
        return list(dict.fromkeys(tuple(sorted(group)) for group in spellings))
    frequent = [level for level in ranked if counts[level] >= _MIN_LEVEL_SHARE * row_count]
    pooled_share = 1 - sum(counts[level] for level in frequent) / row_count
    if pooled_share <= MAX_POOLED_SHARE:
        return [(level,) for level in frequent]
    if pooled_share > 0.5:
        frequent = [level for level in frequent if counts[level] >= MIN_RELIABLE_COUNT]
    rare = {level: counts[level] for level in sorted(ranked[len(frequent) : limits.MAX_LEVELS])}
    rare_rows = sum(rare.values())
    rare_group_count = max(round(group_count * rare_rows / row_count), 1)
    # The number of levels seen once estimates the rows that will have an unseen level (Good, 1953).
    # Those rows fall in the other bin, so it gets known levels of several times their mass, and
    # they do not look like drift.
    singleton_count = sum(count < 1.5 for count in counts.values())
    other_rows = min(_OTHER_ROWS_PER_SINGLETON * singleton_count, rare_rows // 2)
    rare_groups = _split_in_order(
        rare, min(rare_group_count, limits.MAX_BINS - len(frequent)), rare_rows - other_rows
    )
    return [*((level,) for level in frequent), *rare_groups]


def _split_in_order(counts: Mapping[str, float], group_count: int, row_count: float) -> LevelGroups:
    """Split the leading levels that hold `row_count` rows into groups of similar mass.

    The order is by name. An order by count would reflect chance, which the next sample undoes.
    """
    sizes = np.array(list(counts.values()))
    group_indices = ((np.cumsum(sizes) - sizes / 2) * group_count // row_count).astype(int)
    groups: dict[int, list[str]] = {}
    for level, group_index in zip(counts, group_indices.tolist(), strict=True):
        if group_index < group_count:
            groups.setdefault(group_index, []).append(level)
    return list(map(tuple, groups.values()))
