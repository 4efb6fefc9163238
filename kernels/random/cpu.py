"""The CPU twin of philox.cu."""

import numpy as np

from ..dtypes import Array

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_PIECE = 1 << 13  # counters at a time, so that the rounds stay in the cache


def philox(counter: list[Array], key: tuple[int, int]) -> list[Array]:
    """Philox4x32-10, on 32-bit words held in uint64 arrays."""
    a, b, c, d = counter
    for turn in range(10):
        low_key, high_key = (key[0] + turn * 0x9E3779B9) & 0xFFFFFFFF, (key[1] + turn * 0xBB67AE85) & 0xFFFFFFFF
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = second >> _HALF ^ b ^ low_key, second & _LOW, first >> _HALF ^ d ^ high_key, first & _LOW
    return [a, b, c, d]


def random_bits(state: Array, *, out: Array) -> None:
    seed, draw = state.astype(np.uint64)
    words = out.reshape(-1)
    for first in range(0, words.size, 4 * _PIECE):
        piece = words[first : first + 4 * _PIECE]
        group = np.arange(first // 4, (first + piece.size + 3) // 4, dtype=np.uint64)
        counter = [group & _LOW, group >> _HALF, np.full_like(group, draw & _LOW), np.full_like(group, draw >> _HALF)]
        piece[:] = np.stack(philox(counter, (int(seed & _LOW), int(seed >> _HALF))), 1).ravel()[: piece.size]
