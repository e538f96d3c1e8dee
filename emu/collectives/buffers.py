"""Between the arrays that a caller holds for all ranks, and the flat buffer of each rank."""

import math

import attrs
import numpy as np
from numpy.typing import ArrayLike

from emu.base.errors import UsageError
from emu.collectives.plan import ENDING_AT_ROOT, REDUCING, Call, require_size
from emu.collectives.program import Array, Operation, placeholder


@attrs.frozen(eq=False)
class Buffers:
    call: Call
    inputs: list[Array]
    output_shape: tuple[int, ...]

    def values(self, outputs: dict[int, Array]) -> tuple[Array | None, ...]:
        """What each rank is left with. Ranks may share memory, so the arrays are read-only."""
        collective, values = self.call.collective, list[Array | None]()
        for rank in range(len(self.inputs)):
            if collective == "barrier" or (collective in ENDING_AT_ROOT and rank != self.call.root):
                values.append(None)
            else:
                value = outputs[rank].reshape(self.output_shape)
                value.flags.writeable = False
                values.append(value)
        return tuple(values)


def lay_out(collective: str, data: ArrayLike, ranks: int, root: int, operation: Operation) -> Buffers:
    """`data` is the root's buffer for bcast. For the others, its first axis runs over the ranks."""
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
    call = Call(
        collective, math.prod(shape[1:] if collective == "alltoall" else shape), array.itemsize, root, operation
    )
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
        array = np.asarray(memoryview(data) if isinstance(data, bytes) else data)  # else it is one string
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
