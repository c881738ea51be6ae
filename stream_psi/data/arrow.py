"""Conversion of Arrow arrays to columns, without a copy where the types allow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_psi.data.batch import Column, DictionaryColumn, wrap_naive_datetimes

_VIEW_REPLACEMENTS = ((pa.string_view(), pa.large_string()), (pa.binary_view(), pa.large_binary()))
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def convert_arrow_array(array: Any) -> Column:
    """Convert an Arrow array or chunked array of any type.

    Only a timestamp with a time zone becomes a datetime64 array, since that dtype means UTC.
    """
    array = _combine_chunks(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _convert_dictionary(array)
    if pa.types.is_null(data_type):
        return np.full(len(array), np.nan)
    if pa.types.is_timestamp(data_type):
        return _to_numpy(array) if data_type.tz else wrap_naive_datetimes(_to_numpy(array))
    if pa.types.is_date(data_type):
        return _convert_dates(array)
    if pa.types.is_duration(data_type):
        return np.asarray(_to_numpy(array) / np.timedelta64(1, "s"))
    if pa.types.is_decimal(data_type):
        # Through text, because the direct cast does not round to the nearest float.
        numbers = _to_numpy(array.cast(pa.string()).cast(pa.float64()))
        has_long_codes = data_type.scale == 0 and (np.abs(numbers) >= 2**53).any()
        return list(array.to_pylist()) if has_long_codes else numbers
    if pa.types.is_floating(data_type) or _is_lossless_in_numpy(array):
        return _to_numpy(array)
    if pa.types.is_run_end_encoded(data_type):
        rows = np.arange(len(array)) + array.offset
        run_indices = np.searchsorted(_to_numpy(array.run_ends), rows, side="right")
        return _convert_dictionary(pa.DictionaryArray.from_arrays(run_indices, array.values))
    if pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return list(array.to_pylist())
    if pa.types.is_string_view(data_type) and array.null_count:
        array = array.cast(pa.large_string())  # Encoding a view turns nulls into empty strings.
    return _convert_dictionary(pc.dictionary_encode(array))


def convert_arrow_vectors(array: Any) -> Column:
    """Convert an Arrow array for the column type "vector".

    Returns:
        A 2-D array, with NaN rows for nulls, if `array` holds numeric lists of one length. For
        any other array, the result of `convert_arrow_array`.
    """
    array = _combine_chunks(array)
    if isinstance(array.type, pa.FixedShapeTensorType):
        array = array.storage
    if not is_numeric_list(array.type):
        return convert_arrow_array(array)
    lengths = pc.unique(pc.list_value_length(array).drop_null())
    if len(lengths) != 1 or not lengths[0].as_py():
        return convert_arrow_array(array)
    vectors = _to_numpy(array.flatten()).reshape(-1, lengths[0].as_py())
    if not array.null_count:
        return vectors
    matrix = np.full((len(array), vectors.shape[1]), np.nan)
    matrix[_to_numpy(array.is_valid())] = vectors
    return matrix


def is_numeric_list(data_type: Any) -> bool:
    """Return whether the Arrow type `data_type` is a list of integers or floats."""
    return isinstance(data_type, _LIST_TYPES) and (
        pa.types.is_floating(data_type.value_type) or pa.types.is_integer(data_type.value_type)
    )


def iter_leaf_fields(
    name: str, data_type: Any, path: tuple[int, ...] = ()
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the dotted name of each non-struct field, with its `path` for `get_leaf_array`."""
    if not pa.types.is_struct(data_type):
        yield name, path
        return
    for index, field in enumerate(data_type):
        yield from iter_leaf_fields(f"{name}.{field.name}", field.type, (*path, index))


def get_leaf_array(array: Any, path: tuple[int, ...]) -> Any:
    """Return the nested field of `array` at the field indices `path`."""
    return pc.struct_field(array, list(path)) if path else array


def take_values(array: Any, indices: Any) -> Any:
    """Return `array.take(indices)`, which pyarrow lacks for the view types that Polars writes."""
    for view_type, replacement_type in _VIEW_REPLACEMENTS:
        if array.type == view_type:
            array = array.cast(replacement_type)
    return array.take(indices)


def _combine_chunks(array: Any) -> Any:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _to_numpy(array: Any) -> NDArray[Any]:
    result: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return result


def _is_lossless_in_numpy(array: Any) -> bool:
    """With nulls, numpy converts integers to floats, which would round a long code."""
    if pa.types.is_integer(array.type):
        return not array.null_count or all(
            abs(bound or 0) <= 2**53 for bound in pc.min_max(array).as_py().values()
        )
    return bool(pa.types.is_boolean(array.type) and not array.null_count)


def _convert_dates(array: Any) -> DictionaryColumn:
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    dates = _to_numpy(encoded.dictionary).astype("datetime64[D]")
    return DictionaryColumn(dates.tolist(), _to_numpy(encoded.indices))


def _convert_dictionary(array: Any) -> Column:
    value_type = array.type.value_type
    if (
        pa.types.is_floating(value_type)
        or pa.types.is_timestamp(value_type)
        or pa.types.is_duration(value_type)
    ):
        return convert_arrow_array(array.dictionary_decode())
    if len(array.dictionary) > len(array):  # Convert only the values that the rows refer to.
        used = pc.dictionary_encode(array.indices)
        dictionary = take_values(array.dictionary, used.dictionary)
        array = pa.DictionaryArray.from_arrays(used.indices, dictionary)
    is_text = pa.types.is_string(value_type) or pa.types.is_large_string(value_type)
    values = _to_numpy(array.dictionary).tolist() if is_text else array.dictionary.to_pylist()
    if not array.indices.null_count:
        return DictionaryColumn(values, _to_numpy(array.indices))
    codes = array.indices.cast(pa.int32()).fill_null(len(values))
    return DictionaryColumn([*values, None], _to_numpy(codes))
