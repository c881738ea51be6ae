"""The public Python classes, `Baseline` and `Monitor`."""
