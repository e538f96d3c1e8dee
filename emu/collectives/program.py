"""What a rank's program may ask for.

A program is a generator: it yields requests and is sent their results. It does no I/O, and never changes an array in
place, so arrays can be shared between ranks without a copy.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from emu.base.errors import UsageError
from emu.collectives.names import require_name

# JOINED program.py
Array: TypeAlias = NDArray[Any]


@attrs.frozen
class Operation:
    """An associative function of two arrays, element by element. It must leave its arguments unchanged."""

    function: Callable[[Array, Array], Array]
    commutative: bool = True


class Send(NamedTuple):
    destination: int
    channel: int
    data: Array


class Receive(NamedTuple):
    """Gives the oldest message from `source` on `channel` that no earlier request took."""

    source: int
    channel: int


class Compute(NamedTuple):
    """Keeps the rank busy for as long as reducing this many bytes takes."""

    size_bytes: int


class Together(NamedTuple):
    """Runs programs side by side on one rank, and gives the list of their results."""

    programs: Sequence["Program"]


Program: TypeAlias = Generator[Send | Receive | Compute | Together, Any, Array]


@attrs.frozen
class Member:
    """One rank's view of the group in which it runs an algorithm. Its peers are named by their place in the group."""

    ranks: Sequence[int]
    place: int
    root: int
    operation: Operation
    channel: int

    @property
    def size(self) -> int:
        return len(self.ranks)

    def send(self, place: int, data: Array) -> Program:
        yield Send(self.ranks[place % self.size], self.channel, data)
        return data

    def receive(self, place: int) -> Program:
        data: Array = yield Receive(self.ranks[place % self.size], self.channel)
        return data

    def exchange(self, destination: int, data: Array, source: int) -> Program:
        results: list[Array] = yield Together([self.send(destination, data), self.receive(source)])
        return results[1]

    def reduce(self, lower: Array, higher: Array) -> Program:
        """Apply the operation, with the part of the lower ranks on the left."""
        yield Compute(lower.nbytes)
        return self.operation.function(lower, higher) if lower.size else lower


Algorithm: TypeAlias = Callable[[Member, Array], Program]
"""Takes a rank's flat input and gives its flat output. What it gives to a rank that has no output means nothing."""

Stage: TypeAlias = Callable[[Array], Program]


def placeholder(count: int, dtype: DTypeLike) -> Array:
    """The input of a rank that only receives. It tells the length, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), count)


def segment_elements(count: int, element_bytes: int, segment_bytes: int) -> int:
    """HAN's rule for the length of a segment: the nearest whole number of elements, rounding a half down."""
    if not element_bytes <= segment_bytes < count * element_bytes:
        return max(count, 1)
    whole, rest = divmod(segment_bytes, element_bytes)
    return whole + (2 * rest > element_bytes)


def pipeline(stages: Sequence[Stage], data: Array, segment_bytes: int | None) -> Program:
    """Pass the data through the stages. While one segment is in a stage, the next is in the stage before."""
    length = segment_elements(data.size, data.itemsize, segment_bytes or 0)
    if length >= data.size:
        for stage in stages:
            data = yield from stage(data)
        return data
    segments = [data[start : start + length] for start in range(0, data.size, length)]
    for beat in range(len(segments) + len(stages) - 1):
        moving = range(max(0, beat - len(stages) + 1), min(beat + 1, len(segments)))
        segments[moving.start : moving.stop] = yield Together([stages[beat - at](segments[at]) for at in moving])
    return np.concatenate(segments)


# JOINED operations.py
# JOINED The operations of reduce and allreduce.
def _first(lower: Array, higher: Array) -> Array:
    return np.where(lower != 0, lower, higher)


OPERATIONS = {
    "sum": Operation(np.add),
    "prod": Operation(np.multiply),
    "min": Operation(np.minimum),
    "max": Operation(np.maximum),
    "band": Operation(np.bitwise_and),
    "bor": Operation(np.bitwise_or),
    "bxor": Operation(np.bitwise_xor),
    "first": Operation(_first, commutative=False),
}
"""`first` keeps the value of the lowest rank at which it is not zero."""


def as_operation(operation: str | Operation) -> Operation:
    if isinstance(operation, str):
        return OPERATIONS[require_name(operation, OPERATIONS, "operation")]
    if not isinstance(operation, Operation):
        raise UsageError("op is a name, or a function wrapped as emu.Operation(function, commutative=...)")
    return operation
