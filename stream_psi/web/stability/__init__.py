"""The printable stability report that `stream-psi reports --format html` writes."""
