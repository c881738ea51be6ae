"""The running service: workers that move Kafka records into the store, and their supervision."""
