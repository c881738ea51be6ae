"""Other tools, each in its own environment and process, some on Python 3.11.

A module is one tool, and its public functions are its tasks. A task prepares, does the timed work
inside `with clock:`, and returns the number of rows that it saw and a score for each feature.
"""
