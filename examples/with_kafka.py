"""The model's server publishes each prediction to Kafka, and `stream-psi run` counts them."""

import json
import os
import sys

from confluent_kafka import Producer
from model import make_app, serve_app

BOOTSTRAP_SERVERS = os.environ.get("STREAM_PSI_KAFKA__BOOTSTRAP_SERVERS", "localhost:9092")

# With idempotence, a retry does not write a row twice.
producer = Producer({"bootstrap.servers": BOOTSTRAP_SERVERS, "enable.idempotence": True})


def publish_row(row):
    try:
        producer.produce("loans", json.dumps(row))
    except BufferError:
        # The broker has long been unreachable. The prediction matters more than its record.
        print("Kafka's queue is full; a row is not monitored", file=sys.stderr)
    producer.poll(0)


if __name__ == "__main__":
    try:
        serve_app(make_app(publish_row))
    finally:
        producer.flush(10)
