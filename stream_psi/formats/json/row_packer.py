"""Converts regular JSON objects to rows of doubles. It affects speed, never the result.

A key that holds numbers is decoded as a float. One that holds a few strings is decoded as an enum
whose members are floats too: the index of each string. One `struct` call then packs a whole object,
and no string is allocated or hashed. An object that does not fit is left to the general parser.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import starmap, tee
from operator import itemgetter
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_psi.data.batch import BoolArray, DictionaryColumn, IntArray
from stream_psi.data.iteration import extend_and_yield_failures
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import ProjectedStruct, concatenate, extract_row_major
from stream_psi.formats.columns import get_absent_mask
from stream_psi.formats.projection import ProjectionNode

_MIN_FAILURE_LIMIT = 8


class _Level(float, Enum):
    """Its value is a string, and as a float it is the index of that string."""

    def __new__(cls, text: str, index: int) -> Self:
        member = float.__new__(cls, index)
        member._value_ = text
        return member


class RowPacker:
    """Decodes the messages that are one object with the expected values.

    Args:
        struct_type: The general type of such an object.
        levels: For each key to pack, its strings; none if it holds numbers.

    Attributes:
        has_failed: Whether some message did not fit.
    """

    def __init__(
        self, struct_type: type[ProjectedStruct], levels: Mapping[str, tuple[str, ...]]
    ) -> None:
        self.has_failed = False
        self._levels = levels
        self._keys = struct_type.keys
        fields = [
            (field.name, _define_type(levels[field.encode_name]))
            if field.encode_name in levels
            else (field.name, field.type, field.default)
            for field in msgspec.structs.fields(struct_type)
        ]
        names = dict(zip(struct_type.__struct_fields__, self._keys, strict=True))
        packed_type = msgspec.defstruct("Packed", fields, kw_only=True, rename=names, gc=False)
        self._parse = msgspec.json.Decoder(packed_type).decode
        # "?" takes any object, and is padded to the size of a double.
        row_format = "".join("d" if key in levels else "?7x" for key in self._keys)
        self._pack = struct.Struct(row_format).pack
        self._other_indices = [i for i, key in enumerate(self._keys) if key not in levels]
        self._other_keys = [self._keys[index] for index in self._other_indices]

    def extract_rows(self, builder: ColumnBuilder, payloads: Sequence[bytes]) -> IntArray:
        """Write the messages that fit to `builder`, and return the indices of the others."""
        rows, other_values, is_parsed = self._parse_rows(payloads)
        self.has_failed |= len(rows) < len(payloads)
        if rows:
            node, ids = builder.open_records(builder.projection.root, is_parsed.nonzero()[0])
            columns = np.frombuffer(b"".join(rows)).reshape(len(rows), -1).T
            for key, column in zip(self._keys, columns, strict=True):
                if levels := self._levels.get(key):
                    codes = column.astype(np.intp)
                    builder.add_values(node.children[key], ids, DictionaryColumn(levels, codes))
                elif key in self._levels:
                    builder.add_values(node.children[key], ids, column)
            if self._other_keys:
                extract_row_major(builder, node, ids, self._other_keys, other_values)
        return (~is_parsed).nonzero()[0]

    def _parse_rows(self, payloads: Sequence[bytes]) -> tuple[list[bytes], list[Any], BoolArray]:
        """Return the packed rows, their other values in row-major order, and which have parsed."""
        # Freeing each object at once lets the next reuse its memory.
        tuples: Iterator[Any] = map(astuple, map(self._parse, payloads))
        if not self._other_keys:
            rows, is_parsed = _collect_results(starmap(self._pack, tuples), len(payloads))
            return rows, [], is_parsed
        tuples, same_tuples = tee(tuples)
        other_tuples = map(itemgetter(*self._other_indices), same_tuples)
        pairs, is_parsed = _collect_results(
            zip(starmap(self._pack, tuples), other_tuples, strict=False), len(payloads)
        )
        items = concatenate(pairs)
        others = items[1::2]
        return items[::2], concatenate(others) if len(self._other_keys) > 1 else others, is_parsed


def create_row_packer(root: ProjectionNode, samples: Sequence[Any]) -> RowPacker | None:
    """Return a packer for messages like the parsed `samples`, or None if it would not be faster."""
    objects = [sample for sample in samples if isinstance(sample, ProjectedStruct)]
    if root.element is None or 2 * len(objects) <= len(samples):
        return None
    struct_type = type(objects[0])
    columns = zip(*map(astuple, objects), strict=True)
    levels: dict[str, tuple[str, ...]] = {}
    for key, values in zip(struct_type.keys, columns, strict=True):
        node = root.element.children[key]
        if node.children or node.element or get_absent_mask(values).any():
            continue
        types = set(map(type, values))
        if node.column_type == "number" and types <= {int, float}:
            levels[key] = ()
        elif node.column_type in ("level", "any") and types == {str}:
            counts = Counter(values)
            if min(counts.values()) > 1:  # Otherwise the sample probably lacks some strings.
                levels[key] = tuple(counts)
    is_faster = 2 * len(levels) > len(struct_type.keys)
    return RowPacker(struct_type, levels) if is_faster else None


def _define_type(levels: Sequence[str]) -> Any:
    members = {f"level_{index}": (text, index) for index, text in enumerate(levels)}
    return _Level("Level", members) if levels else float  # type: ignore[arg-type]


def _collect_results[Result](
    results: Iterator[Result], count: int
) -> tuple[list[Result], BoolArray]:
    """Return those of the `count` results that raise no error, and their mask.

    It stops early if about a quarter fail.
    """
    collected: list[Result] = []
    is_collected = np.ones(count, np.bool_)
    failures = extend_and_yield_failures(collected, results, ValueError, RecursionError)
    for failure_count, collected_count in enumerate(failures):
        index = collected_count + failure_count
        is_collected[index] = False
        if failure_count >= _MIN_FAILURE_LIMIT + index // 4:
            is_collected[index:] = False
            break
    return collected, is_collected
