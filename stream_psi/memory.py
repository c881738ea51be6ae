"""When glibc returns freed memory to the operating system."""

import ctypes
import gc
import platform

import numpy as np

_M_ARENA_MAX = -8  # From malloc.h.


def raise_mmap_threshold() -> None:
    """Make glibc reuse the memory of each batch, which saves its page faults.

    Freeing a block of under 32 MiB raises its dynamic mmap and trim thresholds: see mallopt(3).
    The block is never written, so it takes no memory.
    """
    np.empty(2**24, np.uint8)


def configure_allocator() -> None:
    """Set up glibc for a process of the service. Call it before any thread starts.

    Each new consumer has new threads, to which glibc would assign other arenas. Every arena would
    keep the free memory below the trim threshold, which `malloc_trim` releases only in the first.
    """
    if _is_glibc():
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    raise_mmap_threshold()


def release_memory() -> None:
    """Release the memory of a consumer that has been closed."""
    gc.collect()
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
