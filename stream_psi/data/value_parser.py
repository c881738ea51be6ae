"""Parsing of single values, shared by files, data frames and messages."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np

INVALID = sentinel("INVALID")
"""Replaces a value that is present but is not a scalar. Every parser counts it as invalid."""

MISSING_TOKENS = (
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"),
    *("NaN", "nan", "NAN", r"\N"),
)

# Upper bound of the relative error from rounding a number to float32.
FLOAT32_EPSILON = 2.0**-23

# A boolean that was true/false in training and is 1/0 in serving has not drifted.
BOOLEAN_ALIASES = {"true": "1", "1": "true", "false": "0", "0": "false"}
# PostgreSQL exports booleans as t and f.
_BOOLEAN_TOKENS = ({"true", "1", "t", "T"}, {"false", "0", "f", "F"})
_BOOLEAN_NUMBERS = {"true": 1.0, "false": 0.0}

# Does not match 12E4, which is more likely a code than a number.
_DECIMAL_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)|-0")
# pandas writes a timedelta as "-1 days +23:59:30.5" in CSV, and as "P1DT2H3M4.5S" in JSON.
_TIMEDELTA_PATTERN = re.compile(
    r"(-?\d{1,9}) days?(?:,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?))?"
    r"|P(-?\d{1,9})DT(\d\d?)H(\d\d?)M(\d\d?(?:\.\d+)?)S"
)
_SECONDS_PER_TIMEDELTA_FIELD = (86_400, 3_600, 60, 1)
# Money as a spreadsheet saves it: -$1,613.16, ($1,613.16) or 1.613,16 €.
_AMOUNT_PATTERN = re.compile(
    r"(?:(?P<parenthesis>\()|-)?"
    r"(?:[$€£¥]\s*-?(?P<after_sign>\d[\d.,]{0,30})|(?P<before_sign>\d[\d.,\s]{0,30})[$€£¥])"
    r"(?(parenthesis)\))"
)
_DECIMAL_POINT_PATTERN = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_DECIMAL_COMMA_PATTERN = re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?")
_TYPOGRAPHIC_TO_ASCII = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--."
)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_DECIMAL_BYTES = 1024  # The conversion time is quadratic in the length.
_NORMALIZED_TYPES = frozenset({type(None), bool, int, float, str, Decimal, datetime, date, time})


class InvalidValueError(ValueError):
    """The value is present, but cannot be parsed as the feature's type."""


class ValueParser:
    """Parses single values as numbers or as categorical levels.

    Args:
        missing_values: Tokens that mean "missing", in addition to `MISSING_TOKENS`.

    >>> parser = ValueParser(["-200"])
    >>> [parser.parse_level(value) for value in (1, 1.0, "1", "01", True, "True", "NA", -200.0)]
    ['1', '1', '1', '01', 'true', 'true', None, None]
    >>> [parser.parse_number(value) for value in ("12.5", "13.5%", "$1,613", True, None, "-200.0")]
    [12.5, 13.5, 1613.0, 1.0, nan, nan]
    """

    def __init__(self, missing_values: Iterable[str] = ()) -> None:
        tokens = [token.strip() for token in missing_values]
        self.missing_tokens = frozenset((*MISSING_TOKENS, *map(_canonicalize_text, tokens)))
        self.missing_to_nan: dict[object, float] = dict.fromkeys(
            (None, *self.missing_tokens), math.nan
        )
        numbers = {number for number in map(_parse_number_text, tokens) if number is not None}
        self.missing_numbers = tuple(sorted(numbers))

    def parse_number(self, value: object) -> float:
        """Return `value` as a float, or NaN if it is missing.

        Raises:
            InvalidValueError: `value` is not a number.
        """
        value = normalize_scalar(value)
        if value is None:
            return math.nan
        number = None
        if isinstance(value, str):
            text = value.strip()
            if text in self.missing_tokens or text == "NaT":
                return math.nan
            number = _BOOLEAN_NUMBERS.get(text.lower(), _parse_number_text(text))
        elif isinstance(value, int | float | Decimal):
            number = _to_float(value)
        if number is None:
            raise InvalidValueError
        return math.nan if number in self.missing_numbers else number

    def parse_level(self, value: object) -> str | None:
        """Return the canonical text of `value`, or None if it is missing.

        Raises:
            InvalidValueError: `value` is not a scalar.
        """
        value = normalize_scalar(value)
        if value is None:
            return None
        if value is INVALID:
            raise InvalidValueError
        if isinstance(value, str):
            level = _canonicalize_text(value.strip())
        elif isinstance(value, Decimal) and value.same_quantum(1):
            level = f"{value or 0:f}"  # An integer code, which a float could round.
        elif isinstance(value, float | Decimal):
            level = _format_float(_to_float(value))
        elif isinstance(value, bool):
            level = str(value).lower()
        else:
            level = str(value)
        return None if level in self.missing_tokens else level


def normalize_scalar(value: Any) -> object:
    """Convert a value from any library to an immutable scalar of the standard library.

    Returns:
        None, a bool, int, float, str, Decimal, datetime, date or time; or else `INVALID`.

    >>> values = (np.float32(0.5), np.array([3]), b"a", timedelta(minutes=1), [1])
    >>> [normalize_scalar(value) for value in values]
    [0.5, 3, 'a', 60.0, INVALID]
    """
    if type(value) in _NORMALIZED_TYPES:
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # The nulls of pandas.
        return None
    match value:
        case np.datetime64() | np.timedelta64():
            return _normalize_numpy_time(value)
        case Enum():
            return normalize_scalar(value.value)
        case str():
            return str(value)
        case bytes():
            return value.decode(errors="replace")
        case Integral():
            return int(value)
        case Real() | Decimal():
            return float(value)
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case date() | time():
            return value
        case timedelta():
            return value.total_seconds()
    if isinstance(value, UUID) or type(value).__name__ == "Period":
        return str(value)
    # Models return arrays or tensors of one element; each library raises its own error for more.
    with suppress(Exception):
        return normalize_scalar(value.item())
    return INVALID


def get_boolean_aliases(levels: Collection[str]) -> dict[str, str]:
    """Map alternative boolean tokens to the baseline's `levels`.

    The letters t and f are booleans only if all `levels` are boolean tokens.

    >>> get_boolean_aliases(["t", "f"])["true"], get_boolean_aliases(["m", "f", "1"])
    ('t', {'true': '1'})
    """
    if set.union(*_BOOLEAN_TOKENS).issuperset(levels):
        return {
            token: level
            for tokens in _BOOLEAN_TOKENS
            for level in levels
            if level in tokens
            for token in tokens
        }
    return {BOOLEAN_ALIASES[level]: level for level in levels if level in BOOLEAN_ALIASES}


def decode_decimal(unscaled: bytes, scale: int) -> Decimal:
    """Decode a decimal as Avro, Debezium and Confluent's Protobuf type encode it.

    Args:
        unscaled: A big-endian two's-complement integer.
        scale: The number of digits after the decimal point.

    Raises:
        ValueError: `unscaled` is too long.
        ArithmeticError: `scale` is out of range.
    """
    if len(unscaled) > _MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal has {len(unscaled)} bytes; the limit is {_MAX_DECIMAL_BYTES}")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def _normalize_numpy_time(value: np.datetime64[Any] | np.timedelta64[Any]) -> object:
    if np.isnat(value):
        return None
    if isinstance(value, np.timedelta64):
        return float(value.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    has_time = np.datetime_data(value.dtype)[0] not in ("Y", "M", "W", "D")
    item = value.astype("datetime64[us]" if has_time else "datetime64[D]").item()
    if isinstance(item, datetime):
        return item.replace(tzinfo=UTC)
    return item if isinstance(item, date) else INVALID


def _to_float(number: int | float | Decimal) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
    except ValueError:  # A signalling NaN.
        return math.nan


def _parse_number_text(text: str) -> float | None:
    # float() accepts Python's digit separators, which would turn the code 10_20 into a number.
    if "_" in text:
        return None
    if not text.isascii():
        text = text.translate(_TYPOGRAPHIC_TO_ASCII)
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        if match := _AMOUNT_PATTERN.fullmatch(text):
            return _parse_amount(match)
    if match := _TIMEDELTA_PATTERN.fullmatch(text):
        fields = match.groups("0")[4:] if text[0] == "P" else match.groups("0")[:4]
        return math.sumprod(map(float, fields), _SECONDS_PER_TIMEDELTA_FIELD)
    return None


def _parse_amount(match: re.Match[str]) -> float | None:
    """Parse a match of `_AMOUNT_PATTERN`, whose digits may have either decimal mark."""
    digits = "".join((match["after_sign"] or match["before_sign"]).split())
    has_decimal_point = _DECIMAL_POINT_PATTERN.fullmatch(digits)
    has_decimal_comma = _DECIMAL_COMMA_PATTERN.fullmatch(digits)
    # 1,613 and 1.613 match both. They have a decimal point if they follow $, £ or ¥.
    is_ambiguous = has_decimal_point and has_decimal_comma and not digits.isdecimal()
    if is_ambiguous and (match["before_sign"] or "€" in match.string):
        return None
    if has_decimal_point:
        amount = float(digits.replace(",", ""))
    elif has_decimal_comma:
        amount = float(digits.replace(".", "").replace(",", "."))
    else:
        return None
    return -amount if "-" in match.string or match["parenthesis"] else amount


def _canonicalize_text(text: str) -> str:
    if _DECIMAL_PATTERN.fullmatch(text):
        return _format_float(float(text))
    if not text.isascii():
        # A lone surrogate cannot be stored or exported, and an accent has two Unicode forms.
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return text.lower() if text.lower() in _BOOLEAN_NUMBERS else text


def _format_float(value: float) -> str:
    if value.is_integer():
        return str(int(value))
    # A widened float32 gets its shortest form back, so that 0.1 is one level in both widths.
    if abs(value) < _FLOAT32_MAX and float(narrowed := np.float32(value)) == value:
        return repr(float(str(narrowed)))
    return repr(value)
