"""The error type whose message is written for users."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

_MAX_LISTED_NAMES = 12


class InputError(ValueError):
    """Invalid usage, config or data. The message names the location, the cause and the fix."""


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return the end of an error message about an unknown name.

    Args:
        name: The name that was not found.
        known: The valid names. The most similar is suggested, or else the first few are listed.
    """
    candidates = {candidate.casefold(): candidate for candidate in known}
    if matches := get_close_matches(name.casefold(), candidates, n=1):
        return f"did you mean {candidates[matches[0]]!r}?"
    if not candidates:
        return "there are none"
    quoted_names = [repr(candidate) for candidate in candidates.values()]
    ellipsis = ", ..." if len(quoted_names) > _MAX_LISTED_NAMES else ""
    return f"choose from {', '.join(quoted_names[:_MAX_LISTED_NAMES])}{ellipsis}"
