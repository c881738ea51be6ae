"""The Schema Registry client and wire format."""
