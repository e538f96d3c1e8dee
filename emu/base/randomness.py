"""Seeded random streams that are the same on every Python version."""

import hashlib
import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

_CHANCE_BITS = 32


class Stream:
    """Random numbers that depend only on a seed and the stream's name, so that one use does not disturb another.

    It calls only `getrandbits`, since the other methods of `random` may change between Python versions.
    """

    __slots__ = ("bits",)

    def __init__(self, seed: int, name: str) -> None:
        key = hashlib.blake2b(f"{seed}/{name}".encode(errors="replace"), digest_size=16).digest()
        self.bits = random.Random(int.from_bytes(key)).getrandbits

    def below(self, bound: int) -> int:
        """A whole number from 0 to `bound` - 1."""
        # With 32 spare bits, the bias of the remainder is negligible.
        return self.bits(bound.bit_length() + 32) % bound

    def between(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + self.below(high - low + 1)

    def chance(self, probability: float) -> bool:
        # Scaling by a power of two is exact, so no rounding takes part in the decision.
        return self.bits(_CHANCE_BITS) < probability * (1 << _CHANCE_BITS)

    def choice(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        pool = list(items)
        for at in range(count):
            other = at + self.below(len(pool) - at)
            pool[at], pool[other] = pool[other], pool[at]
        return pool[:count]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))
