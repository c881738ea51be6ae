"""Encode the same rows in each message format, with that format's own library if it has one.

A row is a dict whose values are floats, ints, strings or None.
"""

import io
import json
import random
from itertools import pairwise
from typing import NamedTuple

REQUEST = [("ce_type", b"org.kubeflow.serving.inference.request")]
RESPONSE = [("ce_type", b"org.kubeflow.serving.inference.response")]


class EncodedTopic(NamedTuple):
    monitor_config: dict
    messages: list


def make_events(
    row_count,
    numeric=16,
    categorical=4,
    missing=0.0,
    seed=0,
    start_ms=1_700_000_000_000,
    step_ms=10,
):
    """Rows with an unread id, an epoch time `ts`, and the features num_00, ... and cat_0, ..."""
    rng = random.Random(seed)

    def maybe_null(value):
        return None if rng.random() < missing else value

    return [
        {"id": f"{rng.getrandbits(64):016x}", "ts": start_ms + index * step_ms}
        | {f"num_{n:02}": maybe_null(round(rng.gauss(0, 1), 4)) for n in range(numeric)}
        | {f"cat_{n}": maybe_null(f"level_{rng.randrange(8)}") for n in range(categorical)}
        for index in range(row_count)
    ]


def encode_messages(name, rows, directory=None, registry_url=None, rows_per_message=50):
    """Return an EncodedTopic. `rows_per_message` applies to the formats that hold batches."""
    batches = [
        rows[start:end]
        for start, end in pairwise([*range(0, len(rows), rows_per_message), len(rows)])
    ]
    return FORMATS[name](rows=rows, batches=batches, directory=directory, registry_url=registry_url)


def dumps(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _without_headers(values, **monitor_config):
    return EncodedTopic(monitor_config, [(value, None) for value in values])


def _infer_types(rows):
    return {
        name: next((type(row[name]) for row in rows if row[name] is not None), float)
        for name in rows[0]
    }


def _encode_json(rows, **_):
    return _without_headers(map(dumps, rows))


def _encode_json_arrays(batches, **_):
    return _without_headers(map(dumps, batches))


def _encode_json_nested(rows, **_):
    return _without_headers(
        (dumps({"features": row}) for row in rows),
        fields={name: f"features.{name}" for name in rows[0]},
    )


def _encode_connect(rows, **_):
    names = {float: "double", int: "int64", str: "string"}
    fields = [
        {"type": names[value_type], "optional": True, "field": name}
        for name, value_type in _infer_types(rows).items()
    ]
    schema = {"type": "struct", "fields": fields, "optional": False}
    return _without_headers(
        (dumps({"schema": schema, "payload": row}) for row in rows), rows_at="payload"
    )


def _encode_debezium(rows, **_):
    """Every tenth row is then deleted, which gives a change event and a tombstone."""
    values = []
    for index, row in enumerate(rows):
        values.append(
            dumps({"before": None, "after": row, "source": {"table": "scores"}, "op": "c"})
        )
        if index % 10 == 9:
            values += [
                dumps({"before": row, "after": None, "source": {"table": "scores"}, "op": "d"}),
                None,
            ]
    return _without_headers(values, rows_at="after")


def _encode_cloudevents(rows, **_):
    from cloudevents.v1.http import CloudEvent
    from cloudevents.v1.kafka import to_structured

    sent = [to_structured(CloudEvent({"type": "scored", "source": "/model"}, row)) for row in rows]
    monitor_config = {"rows_at": "data", "where": {"type": "scored"}}
    return EncodedTopic(
        monitor_config, [(message.value, list(message.headers.items())) for message in sent]
    )


def _encode_kserve_v1(rows, batches, **_):
    messages = []
    for batch in batches:
        messages.append((dumps({"instances": [list(row.values()) for row in batch]}), REQUEST))
        messages.append((dumps({"predictions": [1] * len(batch)}), RESPONSE))
    return EncodedTopic({"format": "kserve", "columns": list(rows[0])}, messages)


def _encode_kserve_v2(rows, batches, **_):
    names = {float: "FP64", int: "INT64", str: "BYTES"}
    types = _infer_types(rows)
    messages = []
    for batch in batches:
        inputs = [
            {
                "name": name,
                "shape": [len(batch), 1],
                "datatype": names[value_type],
                "data": [row[name] for row in batch],
            }
            for name, value_type in types.items()
        ]
        output = {
            "name": "predict",
            "shape": [len(batch)],
            "datatype": "INT64",
            "data": [1] * len(batch),
        }
        messages.append((dumps({"inputs": inputs, "outputs": [{"name": "predict"}]}), REQUEST))
        messages.append((dumps({"model_name": "m", "id": "1", "outputs": [output]}), RESPONSE))
    return EncodedTopic({"format": "kserve"}, messages)


def avro_schema(rows):
    names = {float: "double", int: "long", str: "string"}
    fields = [
        {"name": name, "type": ["null", names[value_type]]}
        for name, value_type in _infer_types(rows).items()
    ]
    return {"type": "record", "name": "Event", "fields": fields}


def avro_datum(schema, record):
    import fastavro

    fastavro.schemaless_writer(stream := io.BytesIO(), schema, record)
    return stream.getvalue()


def serialize(serializer, records, topic="inferences"):
    """Messages from one of confluent-kafka's serializers."""
    from confluent_kafka.serialization import MessageField, SerializationContext

    contexts = [SerializationContext(topic, MessageField.VALUE, []) for _ in records]
    return [
        (serializer(r, context), context.headers or None)
        for r, context in zip(records, contexts, strict=True)
    ]


def registry_client(url):
    from confluent_kafka.schema_registry import SchemaRegistryClient

    return SchemaRegistryClient({"url": url})


def _encode_avro_file(rows, directory, **_):
    import fastavro

    (path := directory / "event.avsc").write_text(json.dumps(avro_schema(rows)))
    schema = fastavro.parse_schema(avro_schema(rows))
    return _without_headers(
        (avro_datum(schema, row) for row in rows), format="avro", schema_file=str(path)
    )


def _encode_avro_registry(rows, registry_url, **_):
    from confluent_kafka.schema_registry.avro import AvroSerializer

    serializer = AvroSerializer(registry_client(registry_url), json.dumps(avro_schema(rows)))
    return EncodedTopic(
        {"format": "avro", "registry": {"url": registry_url}}, serialize(serializer, rows)
    )


def protobuf_types(directory, text, name="event.proto"):
    """Write a .proto file, and return a function from a type's full name to its class."""
    import importlib.resources

    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    from grpc_tools import protoc

    (directory / name).write_text(text)
    included = importlib.resources.files("grpc_tools") / "_proto"
    output = (directory / name).with_suffix(".binpb")
    assert (
        protoc.main(
            ["", f"-I{directory}", f"-I{included}", "--include_imports", f"-o{output}", name]
        )
        == 0
    )
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file:
        pool.Add(file)
    return lambda full_name: message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))


def _compile_event_class(rows, directory):
    names = {float: "double", int: "int64", str: "string"}
    fields = [
        f"optional {names[value_type]} {name} = {index};"
        for index, (name, value_type) in enumerate(_infer_types(rows).items(), 1)
    ]
    return protobuf_types(directory, f'syntax = "proto3"; message Event {{ {" ".join(fields)} }}')(
        "Event"
    )


def _encode_protobuf_file(rows, directory, **_):
    event = _compile_event_class(rows, directory)
    values = (event(**row).SerializeToString() for row in rows)
    return _without_headers(values, format="protobuf", schema_file=str(directory / "event.proto"))


def _encode_protobuf_registry(rows, directory, registry_url, **_):
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

    event = _compile_event_class(rows, directory)
    messages = serialize(
        ProtobufSerializer(event, registry_client(registry_url)), [event(**row) for row in rows]
    )
    return EncodedTopic({"format": "protobuf", "registry": {"url": registry_url}}, messages)


def arrow_stream(table, **options):
    import pyarrow as pa

    with pa.ipc.new_stream(
        sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _encode_arrow(rows, batches, **_):
    import pyarrow as pa

    names = {float: pa.float64(), int: pa.int64(), str: pa.string()}
    schema = pa.schema({name: names[value_type] for name, value_type in _infer_types(rows).items()})
    return _without_headers(
        (arrow_stream(pa.Table.from_pylist(batch, schema)) for batch in batches), format="arrow"
    )


FORMATS = {
    "json": _encode_json,
    "json-arrays": _encode_json_arrays,
    "json-nested": _encode_json_nested,
    "connect": _encode_connect,
    "debezium": _encode_debezium,
    "cloudevents": _encode_cloudevents,
    "kserve-v1": _encode_kserve_v1,
    "kserve-v2": _encode_kserve_v2,
    "avro-file": _encode_avro_file,
    "avro-registry": _encode_avro_registry,
    "protobuf-file": _encode_protobuf_file,
    "protobuf-registry": _encode_protobuf_registry,
    "arrow": _encode_arrow,
}
