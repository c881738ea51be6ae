import threading

import pytest

from stream_psi.tables.prefetch import prefetch


@pytest.mark.parametrize("depth", [1, 3, 20])
def test_order_is_preserved(depth):
    assert list(prefetch(iter(range(10)), depth)) == list(range(10))


def test_error_follows_earlier_items():
    def generate_items():
        yield from "ab"
        raise KeyError("c")

    items = prefetch(generate_items(), depth=5)
    assert [next(items), next(items)] == ["a", "b"]
    with pytest.raises(KeyError):
        next(items)


def test_reads_ahead_by_depth():
    has_read_ahead = threading.Event()
    produced = []

    def generate_items():
        for item in range(100):
            produced.append(item)
            if item == 3:
                has_read_ahead.set()
            yield item

    items = prefetch(generate_items(), depth=3)
    assert next(items) == 0
    assert has_read_ahead.wait(30)
    items.close()
    assert produced == [0, 1, 2, 3]
