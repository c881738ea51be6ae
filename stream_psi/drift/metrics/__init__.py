"""Formulas that compare two histograms."""
