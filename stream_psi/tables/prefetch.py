"""Runs an iterator in a thread. Arrow and numpy release the GIL, so a second core does its work."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[Item](items: Iterator[Item], depth: int = 1) -> Iterator[Item]:
    """Yield `items`, computing the next ones while the caller uses the current one.

    Args:
        items: None of them may be None. An exception is raised in its item's position.
        depth: The number of items to compute ahead.
    """
    executor = ThreadPoolExecutor(1, thread_name_prefix="stream-psi-prefetch")
    try:
        item = next(items, None)
        futures = deque(executor.submit(next, items, None) for _ in range(depth - 1))
        while item is not None:
            futures.append(executor.submit(next, items, None))
            yield item
            item = futures.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
