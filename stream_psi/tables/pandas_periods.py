"""Columns of `pandas.Period`, which Parquet stores as a count of periods since 1970."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from stream_psi.data.arrow import convert_arrow_array
from stream_psi.data.batch import DictionaryColumn, dictionary_encode

_EXTENSION_NAME = "pandas.period"
_NUMPY_UNITS = {
    **dict.fromkeys(("Y", "A"), "Y"),
    **dict.fromkeys(("h", "H"), "h"),
    **dict.fromkeys(("min", "T"), "m"),
    **dict.fromkeys(("s", "S"), "s"),
    **{unit: unit for unit in ("M", "D", "ms", "us", "ns")},
}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_END_OF_WEEK_ZERO = np.datetime64("1969-12-28")  # For weeks that end on a Sunday.


def get_period_frequency(field: Any) -> str | None:
    """Return the frequency of the Arrow `field`, such as "M", or None if it holds no periods."""
    # The extension type is registered only after pandas has used it in this process.
    if getattr(field.type, "extension_name", None) == _EXTENSION_NAME:
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == _EXTENSION_NAME.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def convert_periods(array: Any, frequency: str) -> DictionaryColumn:
    """Return the periods of `array` as the text that pandas writes to CSV, such as "2018-01"."""
    storage = array.storage if isinstance(array, pa.ExtensionArray) else array
    ordinals = dictionary_encode(convert_arrow_array(storage))
    texts = [
        _format_period(int(ordinal), frequency)
        if isinstance(ordinal, int | float) and ordinal == ordinal
        else None
        for ordinal in ordinals.values
    ]
    return DictionaryColumn(texts, ordinals.codes)


def _format_period(ordinal: int, frequency: str) -> str:
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit == "Q":
        return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if unit == "W":
        last_day = _END_OF_WEEK_ZERO + 7 * ordinal + (_WEEKDAYS.index(anchor) + 1) % 7
        return f"{last_day - 6}/{last_day}"
    if unit == "B":
        return str(np.busday_offset("1970-01-01", ordinal))
    if unit not in _NUMPY_UNITS:
        raise NotImplementedError(f"pandas periods of frequency {frequency}")
    text = str(np.datetime64(ordinal, _NUMPY_UNITS[unit])).replace("T", " ")  # type: ignore[call-overload]
    return f"{text}:00" if _NUMPY_UNITS[unit] == "h" else text
