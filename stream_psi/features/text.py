"""Derived features of a text column. They hold counts of characters, never the text."""

import sys
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import Column, ColumnType, DictionaryColumn, IntArray, RowBatch, to_list
from stream_psi.data.value_parser import INVALID, InvalidValueError, ValueParser
from stream_psi.features.base import FeatureTransform, Part, mark_invalid_rows

# A letter's script is the first word of its Unicode name.
_SCRIPTS = (
    *("other", "latin", "cyrillic", "greek", "arabic", "hebrew", "devanagari", "thai"),
    *("hangul", "cjk"),
)
_SCRIPT_ALIASES = {"hiragana": "cjk", "katakana": "cjk"}
_NO_SCRIPT = "no letters"

# A character's class is an index into an array of this shape: category, uppercase, non-ASCII.
# The categories are the scripts, then the three below.
_DIGIT, _WHITESPACE, _SYMBOL = range(len(_SCRIPTS), len(_SCRIPTS) + 3)
_CLASS_SHAPE = (len(_SCRIPTS) + 3, 2, 2)
_CLASS_COUNT = 4 * _CLASS_SHAPE[0]
_UNCLASSIFIED = 255

_BLOCK_CHARACTERS = 2**17  # Keeps the intermediate arrays in the CPU cache.
_BLOCK_ROWS = 2**12


class TextTransform(FeatureTransform, frozen=True, kw_only=True, tag="text"):
    """The length, the character classes and the script of a text. It has nothing to fit."""

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        return {self.name: "text"}

    def _define_parts(self) -> dict[str, Part]:
        return {
            "length": Part("the text's length in characters; an empty text is missing"),
            "digits": Part("the share of the text's characters that are digits"),
            "whitespace": Part("the share of the text's characters that are whitespace"),
            "symbols": Part("the share of the text's characters that are punctuation or symbols"),
            "uppercase": Part("the share of the text's characters that are uppercase letters"),
            "non_ascii": Part("the share of the text's characters that are not ASCII"),
            "script": Part("the script of most of the text's letters", "level"),
        }

    def _compute_parts(self, batch: RowBatch, parser: ValueParser) -> list[Column]:
        column = batch.columns[self.name]
        rows: slice | NDArray[np.integer] = slice(None)
        if isinstance(column, DictionaryColumn):  # Each distinct text is measured once.
            rows = column.codes
            column = column.values
        values = [_parse_text(value, parser) for value in to_list(column)]
        invalid = np.array([value is None for value in values], np.bool_)[rows]
        counts = _count_classes([value or "" for value in values])
        category_counts = counts.sum(axis=(2, 3))
        lengths = category_counts.sum(axis=1).astype(np.float64)
        lengths[lengths == 0] = np.nan
        class_counts = (
            category_counts[:, _DIGIT],
            category_counts[:, _WHITESPACE],
            category_counts[:, _SYMBOL],
            counts[:, :, 1, :].sum(axis=(1, 2)),
            counts[:, :, :, 1].sum(axis=(1, 2)),
        )
        numbers = (lengths, *(class_count / lengths for class_count in class_counts))

        letter_counts = category_counts[:, : len(_SCRIPTS)]
        script_codes = letter_counts.argmax(axis=1)
        script_codes[~letter_counts.any(axis=1)] = len(_SCRIPTS)
        script_codes[np.isnan(lengths)] = len(_SCRIPTS) + 1
        scripts = DictionaryColumn(
            (*_SCRIPTS, _NO_SCRIPT, None, INVALID),
            np.where(invalid, len(_SCRIPTS) + 2, script_codes[rows]),
        )
        return [*(mark_invalid_rows(values[rows], invalid) for values in numbers), scripts]


def _parse_text(value: object, parser: ValueParser) -> str | None:
    """Return the normalized text, "" if `value` is missing, or None if it is invalid."""
    if type(value) is str:
        text = unicodedata.normalize("NFC", value.strip())
        return "" if text in parser.missing_tokens else text
    try:
        return parser.parse_level(value) or ""
    except InvalidValueError:
        return None


def _count_classes(texts: Sequence[str]) -> IntArray:
    """Return the characters of each class in each text, with shape (texts, *_CLASS_SHAPE)."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    end_offsets = lengths.cumsum()
    counts = np.empty((len(texts), _CLASS_COUNT), np.int64)
    start = 0
    while start < len(texts):
        stop = int(end_offsets.searchsorted(end_offsets[start] + _BLOCK_CHARACTERS))
        stop = min(max(stop, start + 1), start + _BLOCK_ROWS)
        size = (stop - start) * _CLASS_COUNT
        indices = np.arange(0, size, _CLASS_COUNT).repeat(lengths[start:stop])
        indices += _classify_characters("".join(texts[start:stop]))
        counts[start:stop] = np.bincount(indices, minlength=size).reshape(-1, _CLASS_COUNT)
        start = stop
    return counts.reshape(-1, *_CLASS_SHAPE)


def _classify_characters(text: str) -> NDArray[np.uint8]:
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    class_table = _get_class_table()
    classes = class_table.take(code_points)
    if classes.max(initial=0) == _UNCLASSIFIED:
        for code_point in np.unique(code_points[classes == _UNCLASSIFIED]).tolist():
            class_table[code_point] = _classify_character(chr(code_point))
        classes = class_table.take(code_points)
    return classes


@cache
def _get_class_table() -> NDArray[np.uint8]:
    """Return the class of each code point, which is filled in as characters are first seen."""
    return np.full(sys.maxunicode + 1, _UNCLASSIFIED, np.uint8)


def _classify_character(character: str) -> int:
    if character.isspace():
        category = _WHITESPACE
    elif character.isdecimal():
        category = _DIGIT
    elif unicodedata.category(character)[0] in "LM":  # Letters, and marks such as vowel signs.
        script = unicodedata.name(character, "").partition(" ")[0].lower()
        script = _SCRIPT_ALIASES.get(script, script)
        category = _SCRIPTS.index(script) if script in _SCRIPTS else 0
    else:
        category = _SYMBOL
    return 4 * category + 2 * character.isupper() + (not character.isascii())
