"""Seeded data for a collective, and its result as numpy computes it with no messages at all."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from emu.base.randomness import Stream
from emu.collectives.plan import ENDING_AT_ROOT, REDUCING
from emu.collectives.program import OPERATIONS, Array, Operation

_DRAW_BYTES = 1 << 20


def element_bytes(message_bytes: int) -> int:
    """The widest integer of which the message holds a whole number."""
    return math.gcd(message_bytes, 8)


def sample_data(collective: str, ranks: int, message_bytes: int, seed: int, operation: Operation) -> Array:
    """Unsigned integers, whose sums are exact in any order."""
    rows = {"bcast": 1, "alltoall": ranks * ranks}.get(collective, ranks)
    row_bytes = 0 if collective == "barrier" else message_bytes
    stream, raw = Stream(seed, "collective data"), bytearray(rows * row_bytes)
    for start in range(0, len(raw), _DRAW_BYTES):
        size = min(_DRAW_BYTES, len(raw) - start)
        raw[start : start + size] = stream.bits(8 * size).to_bytes(size, "little")
    width = element_bytes(row_bytes)
    data = np.frombuffer(raw, f"<u{width}").reshape(rows, row_bytes // width)
    if collective in REDUCING:
        _keep_telling(data, operation)
    if collective == "alltoall":
        return data.reshape(ranks, ranks, row_bytes // width)
    return data[0] if collective == "bcast" else data


def _keep_telling(data: Array, operation: Operation) -> None:
    """Many random operands make a product 0 and a mask full, which would hide one that is lost or out of order."""
    if operation.function is np.multiply:
        data |= 1
    elif operation in (OPERATIONS["band"], OPERATIONS["bor"], OPERATIONS["first"]):
        neutral, ranks = np.iinfo(data.dtype).max if operation is OPERATIONS["band"] else 0, len(data)
        for rank, row in enumerate(data):  # each element keeps the operands of two neighbouring ranks
            drawn, row[:] = row.copy(), neutral
            for start in (rank, (rank - 1) % ranks):
                row[start::ranks] = drawn[start::ranks]


def is_correct(collective: str, data: Array, root: int, operation: Operation, values: Sequence[Array | None]) -> bool:
    whole = functools.reduce(operation.function, data) if collective in REDUCING else data
    ranks = [root] if collective in ENDING_AT_ROOT else range(len(values))
    own = data.swapaxes(0, 1) if collective == "alltoall" else data if collective == "scatter" else None
    return all(np.array_equal(np.asarray(values[rank]), whole if own is None else own[rank]) for rank in ranks)
