"""Implementations of the `Source` interface."""
