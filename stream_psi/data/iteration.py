"""Collects the results of a native iterator, such as `map`, of which some raise an exception."""

from collections.abc import Iterator


def extend_and_yield_failures[Result](
    collected: list[Result], results: Iterator[Result], *error_types: type[Exception]
) -> Iterator[int]:
    """Append `results` to `collected`, and yield the length of `collected` at each failure.

    No Python code runs for a result that succeeds. A caller that appends a substitute for each
    failure receives the index of each.

    Args:
        collected: Modified in place.
        results: An iterator that continues with its next item after an exception, unlike a
            generator.
        error_types: The exceptions that are failures. Any other propagates.
    """
    while True:
        try:
            collected.extend(results)  # It keeps the items that precede an exception.
        except error_types:
            pass
        else:
            return
        yield len(collected)
