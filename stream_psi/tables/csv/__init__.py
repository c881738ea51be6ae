"""Delimited text files: CSV, TSV and their variants."""
