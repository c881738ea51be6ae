"""Kafka: client settings, surveys of a topic, reading, writing, and the embedded broker."""
