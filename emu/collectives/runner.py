"""Runs the programs of all ranks from timer callbacks.

No rank is a task, so nothing depends on the order in which a scheduler wakes them.
"""

import collections
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from emu.base.attachment import Timers
from emu.base.errors import UsageError
from emu.collectives.placement import Placement
from emu.collectives.program import Array, Compute, Program, Receive, Send, Together

_Resume: TypeAlias = Callable[[Any], None]
_Key: TypeAlias = tuple[int, int, int, int]


class Transport(Protocol):
    """Carries messages between nodes."""

    def carry(
        self, source: int, destination: int, payload: bytes, sent: Callable[[], None], arrived: Callable[[bytes], None]
    ) -> None:
        """Call `sent` when the source may go on and `arrived` at delivery, in any order."""


@attrs.frozen
class HostModel:
    """The time that a collective spends within a host.

    A rank has one core, which does one thing at a time."""

    overhead_ns: int = 100
    """To start a send, and to finish a receive."""
    memory_latency_ns: int = 200
    copy_bytes_per_us: int = 20_000
    """Through shared memory, the sender copies in and the receiver copies out."""
    reduce_bytes_per_us: int = 10_000
    eager_bytes: int = 4096
    """The sender of a larger message to another host waits until it is acknowledged."""

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            least = 1 if name.endswith("_per_us") else 0
            if not isinstance(value, int) or value < least:
                raise UsageError(f"{name} is a whole number from {least}, not {value!r}")


class Run:
    """One call in progress. `finished` is called once: when every rank has its output, or at the first error."""

    def __init__(
        self, timers: Timers, transport: Transport, placement: Placement, host: HostModel, finished: Callable[[], None]
    ) -> None:
        self._timers, self._transport, self._host, self._finished = timers, transport, host, finished
        self._node_of = placement.node_of
        self._busy_until_ns = [0] * placement.size
        self._sent: collections.Counter[tuple[int, int, int]] = collections.Counter()
        self._asked: collections.Counter[tuple[int, int, int]] = collections.Counter()
        self._early: dict[_Key, Array] = {}
        self._waiting: dict[_Key, _Resume] = {}
        self._is_over = False
        self.outputs: dict[int, Array] = {}
        self.finish_ns = [0] * placement.size
        self.fabric_messages = self.fabric_bytes = 0
        self.error: Exception | None = None

    def start(self, programs: Sequence[Program], delays_ns: Mapping[int, int]) -> None:
        """All ranks start now, except those that have a delay."""
        for rank, program in enumerate(programs):
            self._work(rank, delays_ns.get(rank, 0), partial(self._advance, rank, program, partial(self._end, rank)))

    def stop(self) -> None:
        """Let whatever is still under way come to nothing."""
        self._is_over = True

    def fail(self, error: Exception) -> None:
        if not self._is_over:
            self.error = error
            self.stop()
            self._finished()

    def _end(self, rank: int, output: Array) -> None:
        self.outputs[rank], self.finish_ns[rank] = output, self._timers.now_ns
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
        except Exception as error:  # a user's operation failed, and its caller is the one to hear of it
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

    def _handling_ns(self, key: _Key, data: Array) -> int:
        copied_bytes = data.nbytes if self._is_local(key) else 0
        return self._host.overhead_ns + copied_bytes * 1000 // self._host.copy_bytes_per_us

    def _is_local(self, key: _Key) -> bool:
        return self._node_of[key[0]] == self._node_of[key[1]]

    def _send(self, rank: int, request: Send, resume: _Resume) -> None:
        key = _next_key(self._sent, (rank, request.destination, request.channel))
        release = self._share if self._is_local(key) else self._transmit
        self._work(rank, self._handling_ns(key, request.data), partial(release, key, resume), request.data)

    def _share(self, key: _Key, resume: _Resume, data: Array) -> None:
        self._timers.call_at(self._timers.now_ns + self._host.memory_latency_ns, partial(self._deliver, key), data)
        resume(None)

    def _transmit(self, key: _Key, resume: _Resume, data: Array) -> None:
        if self._is_over:
            return
        is_eager, dtype = data.nbytes <= self._host.eager_bytes, data.dtype
        self.fabric_messages += 1
        self.fabric_bytes += data.nbytes
        self._transport.carry(
            self._node_of[key[0]],
            self._node_of[key[1]],
            data.tobytes(),
            sent=lambda: None if is_eager else resume(None),
            arrived=lambda payload: self._deliver(key, np.frombuffer(payload, dtype)),
        )
        if is_eager:
            resume(None)

    def _receive(self, rank: int, request: Receive, resume: _Resume) -> None:
        key = _next_key(self._asked, (request.source, rank, request.channel))
        self._waiting[key] = resume
        if key in self._early:
            self._deliver(key, self._early.pop(key))

    def _deliver(self, key: _Key, data: Array) -> None:
        if key in self._waiting:
            self._work(key[1], self._handling_ns(key, data), self._waiting.pop(key), data)
        else:
            self._early[key] = data


def _next_key(counts: collections.Counter[tuple[int, int, int]], route: tuple[int, int, int]) -> _Key:
    """Source, destination, channel and serial number: the nth send meets the nth receive, whichever arrives first."""
    counts[route] += 1
    return (*route, counts[route])
