"""Ranks as generators, and the scheduler that runs them in virtual time.

Each rank's part in a collective is a `Program`: a generator that yields a request (`Send`, `Receive`, `Compute` or
`Together`) and is sent the result. It does no I/O, and never changes an array in place, so ranks can share arrays
without a copy. `Run` advances the programs from timer callbacks, charges each request to the rank's one core as
`HostModel` says, and hands messages between hosts to a `Transport`. No rank is a task, so nothing depends on the order
in which trio wakes them.
"""

import collections
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from emu.base.attachment import Timers
from emu.base.errors import UsageError
from emu.collectives.names import require_name

Array: TypeAlias = NDArray[Any]


@attrs.frozen
class Operation:
    """An associative function of two arrays, element by element. It must leave its arguments unchanged."""

    function: Callable[[Array, Array], Array]
    commutative: bool = True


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


class Send(NamedTuple):
    destination: int
    channel: int
    data: Array


class Receive(NamedTuple):
    """Waits for the oldest message from `source` on `channel` that no earlier request took."""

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
    """One rank's view of the group in which it runs an algorithm.

    Members address each other by *place*: an index into `ranks`, taken modulo the size. `place` is this member's own,
    and `root` is the root's. `channel` keeps the messages of this step of the plan apart from those of other steps.
    """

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
"""Takes a rank's flat input and gives its flat output. If the rank has no output, the result is to be ignored."""

Stage: TypeAlias = Callable[[Array], Program]
"""One stage of a `pipeline`, from a segment to what the next stage gets."""


def at_once(data: Array) -> Program:
    """A program that makes no request, and so returns `data` in no time."""
    yield from ()
    return data


def placeholder(count: int, dtype: DTypeLike) -> Array:
    """The input of a rank that only receives: an array that has the right length, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), count)


def segment_elements(count: int, element_bytes: int, segment_bytes: int) -> int:
    """The elements in a segment, by HAN's rule: the nearest whole number, rounding a half down.

    The message is a single segment if `segment_bytes` is less than one element, or holds all `count` of them.
    """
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
    for step in range(len(segments) + len(stages) - 1):
        moving = range(max(0, step - len(stages) + 1), min(step + 1, len(segments)))
        segments[moving.start : moving.stop] = yield Together([stages[step - at](segments[at]) for at in moving])
    return np.concatenate(segments)


_Resume: TypeAlias = Callable[[Any], None]
_Flow: TypeAlias = tuple[int, int, int]
"""The source rank, the destination rank and the channel."""


class _Envelope(NamedTuple):
    """Identifies a message.

    The nth send of a flow matches its nth receive, whatever the order in which messages arrive.
    """

    source: int
    destination: int
    channel: int
    serial: int


class Transport(Protocol):
    """Carries messages between nodes."""

    def carry(
        self, source: int, destination: int, payload: bytes, sent: Callable[[], None], arrived: Callable[[bytes], None]
    ) -> None:
        """Call `sent` when the source may go on and `arrived` at delivery, in any order."""


@attrs.frozen
class HostModel:
    """The time that a collective spends within a host.

    A rank has one core, which does one thing at a time.
    """

    overhead_ns: int = 100
    """The time to start a send, and again to finish a receive."""
    memory_latency_ns: int = 200
    copy_bytes_per_us: int = 20_000
    """Through shared memory, the sender copies in and the receiver copies out."""
    reduce_bytes_per_us: int = 10_000
    eager_bytes: int = 4096
    """The sender of a larger message to another host waits until the message is acknowledged."""

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            least = 1 if name.endswith("_per_us") else 0
            if not isinstance(value, int) or value < least:
                raise UsageError(f"{name} is a whole number from {least}, not {value!r}")


class Run:
    """One call in progress. `finished` is called once: when every rank has its output, or at the first error."""

    def __init__(
        self,
        timers: Timers,
        transport: Transport,
        node_of: Sequence[int],
        host: HostModel,
        finished: Callable[[], None],
    ) -> None:
        self._timers = timers
        self._transport = transport
        self._node_of = node_of
        self._host = host
        self._finished = finished
        self._busy_until_ns = [0] * len(node_of)
        self._send_counts = collections.Counter[_Flow]()
        self._receive_counts = collections.Counter[_Flow]()
        self._unexpected: dict[_Envelope, Array] = {}
        self._posted: dict[_Envelope, _Resume] = {}
        self._is_over = False
        self.outputs: dict[int, Array] = {}
        self.finish_ns = [0] * len(node_of)
        self.fabric_messages = 0
        self.fabric_bytes = 0
        self.error: Exception | None = None

    def start(self, programs: Sequence[Program], delays_ns: Mapping[int, int]) -> None:
        """All ranks start now, except those that have a delay."""
        for rank, program in enumerate(programs):
            self._work(rank, delays_ns.get(rank, 0), partial(self._advance, rank, program, partial(self._end, rank)))

    def stop(self) -> None:
        """Advance no program any further, and send nothing more."""
        self._is_over = True

    def fail(self, error: Exception) -> None:
        if not self._is_over:
            self.error = error
            self.stop()
            self._finished()

    def _end(self, rank: int, output: Array) -> None:
        self.outputs[rank] = output
        self.finish_ns[rank] = self._timers.now_ns
        if len(self.outputs) == len(self._node_of):
            self.stop()
            self._finished()

    def _advance(self, rank: int, program: Program, done: _Resume, value: Any = None) -> None:
        if self._is_over:
            return
        try:
            request = program.send(value)
        except StopIteration as end:
            done(end.value)
            return
        except Exception as error:  # a user's operation failed, and the caller of the collective gets the error
            self.fail(error)
            return
        resume = partial(self._advance, rank, program, done)
        match request:
            case Send():
                self._send(rank, request, resume)
            case Receive():
                self._receive(rank, request, resume)
            case Compute():
                self._work(rank, request.size_bytes * 1000 // self._host.reduce_bytes_per_us, resume)
            case Together():
                self._fork(rank, request.programs, resume)

    def _work(self, rank: int, cost_ns: int, then: _Resume, value: Any = None) -> None:
        """Queue work on the rank's core, and call `then(value)` when it is done."""
        self._busy_until_ns[rank] = max(self._busy_until_ns[rank], self._timers.now_ns) + cost_ns
        self._timers.call_at(self._busy_until_ns[rank], then, value)

    def _fork(self, rank: int, programs: Sequence[Program], resume: _Resume) -> None:
        results: dict[int, Array] = {}

        def join(at: int, result: Array) -> None:
            results[at] = result
            if len(results) == len(programs):
                # Going through the timers keeps the stack flat, however long a pipeline is.
                self._timers.call_at(self._timers.now_ns, resume, [results[each] for each in range(len(programs))])

        for at, program in enumerate(programs):
            self._advance(rank, program, partial(join, at))
        if not programs:
            resume([])

    def _handling_ns(self, envelope: _Envelope, data: Array) -> int:
        copied_bytes = data.nbytes if self._is_local(envelope) else 0
        return self._host.overhead_ns + copied_bytes * 1000 // self._host.copy_bytes_per_us

    def _is_local(self, envelope: _Envelope) -> bool:
        return self._node_of[envelope.source] == self._node_of[envelope.destination]

    def _send(self, rank: int, request: Send, resume: _Resume) -> None:
        envelope = _next_envelope(self._send_counts, (rank, request.destination, request.channel))
        release = self._send_by_memory if self._is_local(envelope) else self._send_by_fabric
        self._work(rank, self._handling_ns(envelope, request.data), partial(release, envelope, resume), request.data)

    def _send_by_memory(self, envelope: _Envelope, resume: _Resume, data: Array) -> None:
        self._timers.call_at(self._timers.now_ns + self._host.memory_latency_ns, partial(self._deliver, envelope), data)
        resume(None)

    def _send_by_fabric(self, envelope: _Envelope, resume: _Resume, data: Array) -> None:
        if self._is_over:
            return
        is_eager = data.nbytes <= self._host.eager_bytes
        dtype = data.dtype  # so that the callback does not keep the array alive
        self.fabric_messages += 1
        self.fabric_bytes += data.nbytes
        self._transport.carry(
            self._node_of[envelope.source],
            self._node_of[envelope.destination],
            data.tobytes(),
            sent=lambda: None if is_eager else resume(None),
            arrived=lambda payload: self._deliver(envelope, np.frombuffer(payload, dtype)),
        )
        if is_eager:
            resume(None)

    def _receive(self, rank: int, request: Receive, resume: _Resume) -> None:
        envelope = _next_envelope(self._receive_counts, (request.source, rank, request.channel))
        self._posted[envelope] = resume
        if envelope in self._unexpected:
            self._deliver(envelope, self._unexpected.pop(envelope))

    def _deliver(self, envelope: _Envelope, data: Array) -> None:
        if envelope in self._posted:
            self._work(envelope.destination, self._handling_ns(envelope, data), self._posted.pop(envelope), data)
        else:
            self._unexpected[envelope] = data


def _next_envelope(counts: collections.Counter[_Flow], flow: _Flow) -> _Envelope:
    counts[flow] += 1
    return _Envelope(*flow, counts[flow])
