"""The data of a call: the caller's arrays laid out as one flat buffer for each rank, and test data.

A measurement runs on `sample_data`, and `is_correct` compares its outputs with what numpy computes without messages.
"""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.collectives.plan import ENDING_AT_ROOT, REDUCING, Call, require_size
from emu.collectives.ranks import OPERATIONS, Array, Operation, placeholder

_DRAW_BYTES = 1 << 20
"""Random data is drawn in pieces of this size, so that no huge integer is built."""


@attrs.frozen(eq=False)
class Buffers:
    call: Call
    inputs: list[Array]
    output_shape: tuple[int, ...]

    def values(self, outputs: dict[int, Array]) -> tuple[Array | None, ...]:
        """Each rank's output in the caller's shape, or None. Ranks may share memory, so the arrays are read-only."""
        collective = self.call.collective
        values: list[Array | None] = []
        for rank in range(len(self.inputs)):
            if collective == "barrier" or (collective in ENDING_AT_ROOT and rank != self.call.root):
                values.append(None)
            else:
                value = outputs[rank].reshape(self.output_shape)
                value.flags.writeable = False
                values.append(value)
        return tuple(values)


def lay_out(collective: str, data: ArrayLike, ranks: int, root: int, operation: Operation) -> Buffers:
    """Split `data` into inputs. For bcast it is the root's buffer, and otherwise its first axis runs over the ranks."""
    array = _as_array(data)
    if collective != "bcast" and array.shape[:1] != (ranks,):
        raise UsageError(
            f"{collective} takes a row for each of the {ranks:,} ranks, not an array of shape {array.shape}"
        )
    shape = array.shape if collective == "bcast" else array.shape[1:]
    if collective == "alltoall" and shape[:1] != (ranks,):
        raise UsageError(
            f"alltoall takes a block for each of the {ranks:,} ranks in each row, not a shape of {array.shape}"
        )
    count = math.prod(shape[1:] if collective == "alltoall" else shape)
    call = Call(collective, count, array.itemsize, root, operation)
    require_size(collective, ranks, call.message_bytes)
    flat = array.flatten()  # a copy, so that the caller may go on using the array
    if collective in REDUCING:
        _require_operands(operation, flat[:0])
    if collective in ("bcast", "scatter"):
        awaited = placeholder(call.count, flat.dtype)
        inputs = [flat if rank == root else awaited for rank in range(ranks)]
    else:
        inputs = list(flat.reshape(ranks, math.prod(shape)))
    return Buffers(call, inputs, array.shape if collective in ("gather", "allgather") else shape)


def _as_array(data: ArrayLike) -> Array:
    try:
        array = np.asarray(memoryview(data) if isinstance(data, bytes) else data)  # numpy takes bytes for one string
    except ValueError:
        raise UsageError("the data of every rank must have the same shape") from None
    if array.dtype.hasobject or not array.itemsize:
        raise UsageError(f"elements of type {array.dtype} cannot be sent as bytes")
    return array


def _require_operands(operation: Operation, sample: Array) -> None:
    if isinstance(operation.function, np.ufunc):
        try:
            operation.function(sample, sample)
        except TypeError:
            raise UsageError(
                f"{operation.function.__name__} does not apply to elements of type {sample.dtype}"
            ) from None


def element_bytes(message_bytes: int) -> int:
    """The widest element, of 1, 2, 4 or 8 bytes, that divides the message evenly."""
    return math.gcd(message_bytes, 8)


def sample_data(collective: str, ranks: int, message_bytes: int, seed: int, operation: Operation) -> Array:
    """Seeded input for a collective. It holds unsigned integers, whose sums are exact in any order."""
    rows = {"bcast": 1, "alltoall": ranks * ranks}.get(collective, ranks)
    row_bytes = 0 if collective == "barrier" else message_bytes
    stream = Stream(seed, "collective data")
    raw = bytearray(rows * row_bytes)
    for start in range(0, len(raw), _DRAW_BYTES):
        size = min(_DRAW_BYTES, len(raw) - start)
        raw[start : start + size] = stream.bits(8 * size).to_bytes(size, "little")
    width = element_bytes(row_bytes)
    data = np.frombuffer(raw, f"<u{width}").reshape(rows, row_bytes // width)
    if collective in REDUCING:
        _make_every_operand_count(data, operation)
    if collective == "alltoall":
        return data.reshape(ranks, ranks, row_bytes // width)
    return data[0] if collective == "bcast" else data


def _make_every_operand_count(data: Array, operation: Operation) -> None:
    """Change the data in place, so that the result shows if an operand is lost or out of order.

    With many random operands, a product or a bitwise AND would always be 0, and a bitwise OR all ones.
    """
    if operation.function is np.multiply:
        data |= 1
    elif operation in (OPERATIONS["band"], OPERATIONS["bor"], OPERATIONS["first"]):
        neutral = np.iinfo(data.dtype).max if operation is OPERATIONS["band"] else 0
        ranks = len(data)
        for rank, row in enumerate(data):  # each element keeps the operands of two neighbouring ranks
            drawn = row.copy()
            row[:] = neutral
            for start in (rank, (rank - 1) % ranks):
                row[start::ranks] = drawn[start::ranks]


def is_correct(collective: str, data: Array, root: int, operation: Operation, values: Sequence[Array | None]) -> bool:
    expected: Sequence[Array] | Array
    if collective == "scatter":
        expected = data
    elif collective == "alltoall":
        expected = data.swapaxes(0, 1)
    else:
        expected = [functools.reduce(operation.function, data) if collective in REDUCING else data] * len(values)
    ranks = [root] if collective in ENDING_AT_ROOT else range(len(values))
    return all(np.array_equal(np.asarray(values[rank]), expected[rank]) for rank in ranks)
