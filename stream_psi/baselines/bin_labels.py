"""Labels of bins, as reports and metrics show them."""

from collections.abc import Sequence
from itertools import pairwise

OTHER_LABEL = "(other)"
MISSING_LABEL = "(missing)"

_MAX_LISTED_MEMBERS = 3


def format_range_labels(edges: Sequence[float], *, right_closed: bool = False) -> list[str]:
    """Return the interval notation of each range, with enough digits to tell the edges apart.

    >>> format_range_labels([0.5, 2])
    ['(-inf, 0.5)', '[0.5, 2)', '[2, inf)']
    >>> format_range_labels([0.5, 2], right_closed=True)
    ['(-inf, 0.5]', '(0.5, 2]', '(2, inf)']
    """
    for digit_count in (7, 12, 17):
        bounds = [f"{edge:.{digit_count}g}" for edge in edges]
        if len(set(bounds)) == len(bounds):
            break
    labels = []
    for low, high in pairwise(["-inf", *bounds, "inf"]):
        opening = "(" if right_closed or low == "-inf" else "["
        closing = "]" if right_closed and high != "inf" else ")"
        labels.append(f"{opening}{low}, {high}{closing}")
    return labels


def format_special_labels(groups: Sequence[Sequence[float]]) -> list[str]:
    """Return the label of each group of special values.

    >>> format_special_labels([[-9.0], [-8.0, -7.5]])
    ['-9', '-8, -7.5']
    """
    return format_level_labels(
        [[str(value).removesuffix(".0") for value in group] for group in groups]
    )


def format_level_labels(groups: Sequence[Sequence[str]]) -> list[str]:
    """Return the label of each group of levels. A label that is already in use is quoted.

    >>> format_level_labels([["(other)"], list("abcde")])
    ['"(other)"', 'a, b, c and 2 more']
    """
    labels: list[str] = []
    for group in groups:
        label = ", ".join(group[:_MAX_LISTED_MEMBERS])
        if len(group) > _MAX_LISTED_MEMBERS:
            label += f" and {len(group) - _MAX_LISTED_MEMBERS} more"
        while label in (*labels, OTHER_LABEL, MISSING_LABEL):
            label = f'"{label}"'
        labels.append(label)
    return labels
