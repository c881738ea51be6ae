"""The change detector behind the sudden window. docs/sudden.md describes the method."""
