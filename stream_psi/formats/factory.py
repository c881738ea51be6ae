"""Chooses the decoder for a monitor's `format`."""

from stream_psi.errors import InputError
from stream_psi.formats.base import FormatDecoder
from stream_psi.formats.projection import Projection
from stream_psi.formats.query import MonitorQuery

# These import slow or optional libraries.
lazy from stream_psi.formats.arrow.decoder import ArrowDecoder
lazy from stream_psi.formats.avro.decoder import AvroDecoder
lazy from stream_psi.formats.json.decoder import JsonDecoder
lazy from stream_psi.formats.kserve.decoder import KServeDecoder
lazy from stream_psi.formats.protobuf.decoder import ProtobufDecoder


def create_format_decoder(query: MonitorQuery, projection: Projection) -> FormatDecoder:
    """Create the decoder for the format settings of `query`.

    Raises:
        InputError: The settings or the schema are not valid, or an extra is not installed.
    """
    monitor = query.monitor
    if monitor.columns and monitor.format != "kserve":
        raise InputError(
            "columns is for format kserve; "
            "elsewhere name a position in fields, as in age: features[0]"
        )
    try:
        match monitor.format:
            case "json":
                return JsonDecoder(projection)
            case "kserve":
                return KServeDecoder(projection, query)
            case "arrow":
                return ArrowDecoder(projection)
            case "avro":
                return AvroDecoder(projection, monitor)
            case "protobuf":
                return ProtobufDecoder(projection, monitor)
    except ImportError as error:
        raise InputError(
            f"format {monitor.format} needs {error.name or 'an extra'}, which is not installed; "
            f"run pip install '.[{monitor.format}]' in the stream-psi checkout"
        ) from None
