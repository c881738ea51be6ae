"""Applies Protobuf's rule for a oneof to transposed messages: each member clears the others."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_psi.formats.columns import take_rows
from stream_psi.formats.protobuf.transposer import FieldValues


def find_oneofs(descriptor: Any, field_names: Collection[str]) -> list[Any]:
    """Return the oneofs of `descriptor` that have several members, and one in `field_names`."""
    return [
        oneof
        for oneof in descriptor.oneofs
        if len(oneof.fields) > 1 and any(field.name in field_names for field in oneof.fields)
    ]


def drop_cleared_members(
    oneof: Any, fields: dict[str, FieldValues], payloads: Sequence[bytes], offset: int
) -> None:
    """Remove each value that another member of `oneof` follows in its message.

    Args:
        oneof: Its descriptor.
        fields: The values of every member, by name. Modified in place.
        payloads: The messages that were transposed.
        offset: The number of bytes before each message.
    """
    counts = {
        field.number: fields[field.name].count_by_owner(len(payloads)) for field in oneof.fields
    }
    conflicts = np.flatnonzero(np.count_nonzero(list(counts.values()), axis=0) > 1).tolist()
    if not conflicts:
        return
    kept_counts = {number: member_counts.copy() for number, member_counts in counts.items()}
    for index in conflicts:
        # Columns lose the order of the fields, which unknown fields keep.
        occurrences: Any = UnknownFieldSet(Empty.FromString(payloads[index][offset:]))
        numbers = [item.field_number for item in occurrences if item.field_number in counts]
        last_number, last_run = next(groupby(reversed(numbers)))
        for member_counts in kept_counts.values():
            member_counts[index] = 0
        kept_counts[last_number][index] = len(list(last_run))
    for field in oneof.fields:
        owners = np.arange(len(payloads)).repeat(counts[field.number])
        first_kept = counts[field.number].cumsum() - kept_counts[field.number]
        kept_indices = np.flatnonzero(np.arange(len(owners)) >= first_kept[owners])
        values = take_rows(fields[field.name].values, kept_indices)
        fields[field.name] = FieldValues(values, owners[kept_indices])
