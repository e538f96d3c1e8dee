"""Seeded data for a collective, and its result as numpy computes it with no messages at all."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from emu.base.randomness import Stream
from emu.collectives.program import Array, Operation

_DRAW_BYTES = 1 << 20


def element_bytes(message_bytes: int) -> int:
    """The widest integer of which the message holds a whole number."""
    return math.gcd(message_bytes, 8)


def sample_data(collective: str, ranks: int, message_bytes: int, seed: int) -> Array:
    """Unsigned integers, whose sums are exact in any order."""
    rows = 1 if collective == "bcast" else ranks
    row_bytes = 0 if collective == "barrier" else message_bytes
    stream, raw = Stream(seed, "collective data"), bytearray(rows * row_bytes)
    for start in range(0, len(raw), _DRAW_BYTES):
        size = min(_DRAW_BYTES, len(raw) - start)
        raw[start : start + size] = stream.bits(8 * size).to_bytes(size, "little")
    width = element_bytes(row_bytes)
    data = np.frombuffer(raw, f"<u{width}").reshape(rows, row_bytes // width)
    return data[0] if collective == "bcast" else data


def is_correct(collective: str, data: Array, root: int, operation: Operation, values: Sequence[Array | None]) -> bool:
    whole = functools.reduce(operation.function, data) if collective in ("reduce", "allreduce") else data
    ranks = [root] if collective in ("reduce", "gather") else range(len(values))
    return all(
        np.array_equal(np.asarray(values[rank]), data[rank] if collective == "scatter" else whole) for rank in ranks
    )
