"""The frozen baseline, binning rows with it, and fitting it."""
