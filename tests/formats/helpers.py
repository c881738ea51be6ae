"""Decodes as a monitor does, and gives the result in a form that tests can compare."""

import math

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import parse_levels, parse_numbers, to_list
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.data.timezones import get_timezone
from stream_psi.data.value_parser import ValueParser
from stream_psi.formats import RecordDecoder

INVALID = "(invalid)"
PARSER = ValueParser(["-200", "?"])


def make_monitor(**config):
    return MonitorConfig(topic="inferences", baseline="baseline.json", **config)


def unzip_messages(messages):
    """Return the payloads and headers of `messages`, which are payloads or (payload, headers)."""
    pairs = [message if isinstance(message, tuple) else (message, None) for message in messages]
    return [payload for payload, _ in pairs], [headers for _, headers in pairs]


def decode(messages, schema, decoder=None, **config):
    decoder = decoder or RecordDecoder(make_monitor(**config), schema)
    payloads, headers = unzip_messages(messages)
    records = decoder.decode(payloads, headers if decoder.needs_headers else None)
    return ParsedRecords(records, schema, len(payloads))


class ParsedRecords:
    """Parsed values, with None for missing. A time without an offset is in New York."""

    def __init__(self, records, schema, message_count):
        self.columns = {
            name: parse_column(records.rows.columns[name], column_type)
            for name, column_type in schema.items()
        }
        self.rows = [
            dict(zip(schema, values, strict=True))
            for values in zip(*self.columns.values(), strict=True)
        ]
        self.message_indices = records.message_indices.tolist()
        self.skipped_count = records.skipped_count
        self.featureless = records.featureless_indices.tolist()
        self.rejected = {index: reason for index, reason, _ in records.rejections}
        self.causes = [rejection.cause for rejection in records.rejections]

        counted = set(self.message_indices)
        assert len(self.rows) == records.rows.row_count == len(self.message_indices)
        assert self.message_indices == sorted(self.message_indices)
        assert counted.isdisjoint(self.rejected)
        assert set(self.featureless).isdisjoint({*counted, *self.rejected})
        assert self.skipped_count >= len(self.featureless)
        assert len(counted) + self.skipped_count + len(self.rejected) == message_count


def parse_column(column, column_type):
    if column_type == "vector":
        return list(map(_parse_vector, to_list(column)))
    if column_type == "time":
        times_ms = parse_timestamps(column, get_timezone("America/New_York")).tolist()
        return [None if time_ms == INVALID_TIMESTAMP else time_ms for time_ms in times_ms]
    if column_type == "number":
        numbers, invalid_mask = parse_numbers(column, PARSER)
        values = [None if math.isnan(number) else number for number in numbers.tolist()]
    else:
        levels, invalid_mask = parse_levels(column, PARSER)
        values = to_list(levels)
    for index in () if invalid_mask is None else np.flatnonzero(invalid_mask):
        values[index] = INVALID
    return values


def _parse_vector(value):
    if isinstance(value, list):
        return None if value and all(item != item for item in value) else value
    return None if value is None or value != value else INVALID
