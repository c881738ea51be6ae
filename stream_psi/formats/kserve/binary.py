"""Converts the Open Inference Protocol's binary encodings to its JSON form.

In the binary tensor extension, a JSON body is followed by the raw data of its tensors. The gRPC
messages, which Seldon Core 2 writes to Kafka, are Protobuf.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
lazy from google.protobuf.message import DecodeError

from stream_psi import limits
from stream_psi.formats.base import MessageRejectedError
from stream_psi.formats.json.nesting import scan_depths
from stream_psi.formats.json.parser import check_limits, parse_payloads
from stream_psi.formats.kserve.tensors import TENSOR_ERRORS, Tensor
from stream_psi.formats.projection import MAX_BATCH_VALUES

_DTYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": "<u2",
}
# The first byte of a gRPC message: the tag of its name, version, id, parameters or tensors.
_PROTOBUF_TAGS = (b"\x0a", b"\x12", b"\x1a", b"\x22", b"\x2a")
# ModelInferRequest and ModelInferResponse differ only in fields 6 and 7, so one type reads both.
# The number of each field is its position, from 1. A leading "*" marks a repeated field.
_MESSAGE_FIELDS = {
    "Body": "model_name:string model_version:string id:string parameters:*Entry tensors:*bytes "
    "raw_outputs:*bytes raw_inputs:*bytes",
    "Entry": "key:string value:Parameter",
    "Parameter": "flag:bool integer:int64 text:string number:double unsigned:uint64",
    "Tensor": "name:string datatype:string shape:*int64 parameters:*bytes contents:Contents",
    "Contents": "bools:*bool ints:*int32 int64s:*int64 uints:*uint32 uint64s:*uint64 "
    "floats:*float doubles:*double strings:*bytes",
}
_MAX_TENSORS = 2 * limits.MAX_FEATURES
_DATA_ERRORS = (*TENSOR_ERRORS, AttributeError, struct.error)


class BinaryBodyParser:
    """Parses one message in a binary encoding.

    Args:
        is_read: Whether the data of the tensor with a given name is needed.
        content_key: The key under which to put a gRPC message's tensors, if they have no raw
            data. Nothing else in the encoding distinguishes a request from a response.
    """

    def __init__(self, is_read: Callable[[str], bool], content_key: str) -> None:
        self._is_read = is_read
        self._content_key = content_key

    def parse(self, payload: bytes) -> dict[str, Any] | MessageRejectedError | None:
        """Return the body or the error of `payload`, or None if it is in no binary encoding."""
        try:
            if payload.lstrip().startswith(b'{"') or payload.startswith(b"{"):
                return self._parse_raw_tensors(payload)
            return self._parse_protobuf(payload) if payload.startswith(_PROTOBUF_TAGS) else None
        except MessageRejectedError as error:
            return error.clear_traceback()
        except _DATA_ERRORS:
            return MessageRejectedError("has binary tensor data that disagrees with its tensors")

    def _parse_raw_tensors(self, payload: bytes) -> dict[str, Any] | None:
        if b'"binary_data_size"' not in payload:
            return None
        offsets, depths = scan_depths(payload)
        offset = int(offsets[depths == 0][0]) + 1
        json_parts = [payload[:offset]]
        (body,) = parse_payloads(json_parts, check_limits(json_parts))
        if isinstance(body, MessageRejectedError):
            raise body
        value_count = 0
        for tensor in body.get("inputs") or body["outputs"]:
            size = (tensor.get("parameters") or {}).get("binary_data_size")
            if size is None:
                continue
            if size < 0:
                raise ValueError("binary_data_size is negative")
            value_count += self._set_raw_data(tensor, payload[offset : offset + size])
            _check_value_count(value_count)
            offset += size
        if offset != len(payload):
            raise ValueError("the sizes of the tensors do not add up to the size of the data")
        return dict(body)

    def _parse_protobuf(self, payload: bytes) -> dict[str, Any] | None:
        try:
            body_class, tensor_class = _create_message_classes()
        except ImportError:
            raise MessageRejectedError(
                "is not JSON; to read gRPC inference messages, "
                "run pip install '.[protobuf]' in the stream-psi checkout"
            ) from None
        try:
            message = body_class.FromString(payload)
            if len(message.tensors) + len(message.parameters) > _MAX_TENSORS:
                raise MessageRejectedError(f"has more than {_MAX_TENSORS} tensors", "too_large")
            tensor_messages = list(map(tensor_class.FromString, message.tensors))
        except DecodeError:
            return None
        if not tensor_messages:
            return None
        raw_contents = message.raw_inputs or message.raw_outputs
        content_key = self._content_key
        tensors = []
        value_count = 0
        for index, item in enumerate(tensor_messages):
            tensor = {"name": item.name, "datatype": item.datatype, "shape": item.shape[:]}
            if contents := item.contents.ListFields():
                _check_value_count(value_count := value_count + len(contents[0][1]))
                tensor["data"] = contents[0][1][:]
            elif 0 in tensor["shape"]:
                tensor["data"] = []
            else:
                content_key = "inputs" if message.raw_inputs else "outputs"
                value_count += self._set_raw_data(tensor, raw_contents[index])
                _check_value_count(value_count)
            tensors.append(tensor)
        return {
            "model_name": message.model_name,
            "model_version": message.model_version,
            "id": message.id,
            "parameters": {
                entry.key: value
                for entry in message.parameters
                for _, value in entry.value.ListFields()
            },
            content_key: tensors,
        }

    def _set_raw_data(self, tensor: Tensor, raw_data: bytes) -> int:
        """Set the `data` of `tensor` if it is read, and return the number of values."""
        if not self._is_read(tensor["name"]):
            return 0
        if tensor["datatype"] == "BYTES":
            tensor["data"] = _split_strings(raw_data)
            return len(tensor["data"])
        values = np.frombuffer(raw_data, _DTYPES[tensor["datatype"]])
        _check_value_count(len(values))
        if tensor["datatype"] == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        tensor["data"] = values.tolist()
        return len(values)


def _check_value_count(value_count: int) -> None:
    if value_count > MAX_BATCH_VALUES:
        raise MessageRejectedError(
            f"holds more than {MAX_BATCH_VALUES} values; publish smaller batches", "too_large"
        )


def _split_strings(raw_data: bytes) -> list[str]:
    """Split a BYTES tensor, in which each string follows its length."""
    strings = []
    end = 0
    while end < len(raw_data):
        start = end + 4
        end = start + struct.unpack_from("<I", raw_data, end)[0]
        strings.append(raw_data[start:end].decode(errors="replace"))
    if end != len(raw_data):
        raise ValueError("a string is truncated")
    return strings


@cache
def _create_message_classes() -> tuple[Any, Any]:
    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto")
    for message_name, declarations in _MESSAGE_FIELDS.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in enumerate(declarations.split(), 1):
            name, type_text = declaration.split(":")
            type_name = type_text.removeprefix("*")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if type_name == type_text else field.LABEL_REPEATED
            if type_name in _MESSAGE_FIELDS:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".{type_name}"
            else:
                field.type = field_class.Type.Value(f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    body_type, tensor_type = map(pool.FindMessageTypeByName, ("Body", "Tensor"))
    return message_factory.GetMessageClass(body_type), message_factory.GetMessageClass(tensor_type)
