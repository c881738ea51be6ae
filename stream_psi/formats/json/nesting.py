"""Measures the nesting of JSON text without parsing it.

msgspec is bounded only by the C stack, whose size differs between threads and platforms.
"""

from collections.abc import Sequence

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.formats.base import get_sizes

_CASE_BIT = 0x20  # Setting it maps "[" to "{", and "]" to "}".
_WORD_BITS = 64


def count_brackets(payloads: Sequence[bytes], includes_arrays: bool = False) -> IntArray:
    """Return how often "{", and "[" if `includes_arrays`, occurs in each of `payloads`."""
    characters = np.frombuffer(bytearray().join([*payloads, bytes(_WORD_BITS)]), np.uint8)
    if includes_arrays:
        characters |= _CASE_BIT
    # With one bit for each character, numpy counts 64 at a time. bytes.count takes each alone.
    is_bracket = np.equal(characters, ord("{"), out=characters.view(np.bool_))
    words = np.packbits(is_bracket, bitorder="little")[: len(characters) // _WORD_BITS * 8]
    words = words.view("<u8")
    indices, shifts = np.divmod(get_sizes(payloads).cumsum(), _WORD_BITS)
    totals = np.bitwise_count(words).cumsum(dtype=np.int64)[indices]
    totals -= np.bitwise_count(words[indices] >> shifts.astype(np.uint64))
    return np.diff(totals, prepend=0)


def scan_depths(payload: bytes) -> tuple[IntArray, IntArray]:
    """Return the offset of each bracket outside strings, and the nesting depth after it."""
    if b"\\" in payload:
        payload = payload.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    characters = np.frombuffer(payload, np.uint8)
    folded = characters | _CASE_BIT
    offsets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    if len(offsets):
        is_quote = (characters == ord('"')).view(np.uint8)
        # The parity of the quotes before each bracket.
        parities = np.bitwise_xor.reduceat(is_quote, np.concatenate([[0], offsets]))[:-1]
        offsets = offsets[np.bitwise_xor.accumulate(parities) == 0]
    return offsets, np.cumsum(np.where(folded[offsets] == ord("{"), 1, -1))
