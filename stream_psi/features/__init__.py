"""Derived features: transforms that are fitted once and turn raw columns into ordinary ones."""
