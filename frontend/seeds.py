"""Where unseeded initializers, layers and shuffles get their seeds."""

import random

_source = random.Random()


def reseed(seed: int) -> None:
    _source.seed(seed)


def or_fresh(seed: int | None) -> int:
    return _source.getrandbits(63) if seed is None else int(seed) % 2**64
