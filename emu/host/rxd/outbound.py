"""The stream of packets to one peer: segmentation, the window and retransmission.

Operations wait in a queue, and are cut into packets as the window allows. The peer acknowledges only some packets
(see `inbound.py`). One timer watches the oldest such packet, from the moment when that packet left the host. When the
timer expires, all unacknowledged packets are sent again (go-back-N), and the timeout doubles.

An answer is the data that the target of a read or a fetching atomic sends back, as DATA_READ packets.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from emu.host.rxd.context import AccessError, Context, TransferError
from emu.wire.rxd import ANSWERED, BASE, SEGMENT, VERSION, Kind, Payload

_DATA, _DATA_READ = int(Kind.DATA), int(Kind.DATA_READ)  # looking a member up is slow

Outcome: TypeAlias = bytes | TransferError
"""The bytes that an operation fetched (empty for most), or why it failed."""


@attrs.define(eq=False)
class Operation:
    """One transfer: `head` is its first packet after the base header, and `payload[offset:]` goes out as segments."""

    kind: Kind
    on_done: Callable[[Outcome], None] | None
    flags: int = 0
    head: bytes | None = None
    payload: Payload = b""
    offset: int = 0
    transfer_id: int = 0
    answer_bytes: int = 0
    next_segment: int = 0
    started: bool = False

    def finish(self, outcome: Outcome) -> None:
        """Complete the operation, unless it has completed already."""
        on_done, self.on_done = self.on_done, None
        if on_done is not None:
            on_done(outcome)


@attrs.define(eq=False)
class _Flight:
    """A packet in flight: it has been sent, and is not acknowledged yet."""

    packet: bytes
    operation: Operation | None
    ends: bool
    """Whether its ACK completes the operation."""
    draws_ack: bool
    """Whether the peer sends an ACK when this packet arrives in order."""
    sent_ns: int
    in_host: bool = True
    """Whether the packet is still in its own host, waiting for a path or in the send queue."""

    def departed(self, time_ns: int) -> None:
        self.sent_ns = time_ns
        self.in_host = False


@attrs.define(eq=False, repr=False)
class Outbound:
    """The sending side of a stream. It sends nothing but RTS packets until it is opened."""

    _context: Context
    _name: bytes
    _make_rts: Callable[[], bytes]
    _give_up: Callable[[], None]
    """Called when the retries have run out."""
    is_open: bool = False
    awaiting: dict[int, Operation] = attrs.Factory(dict)
    """The reads and fetching atomics that have been sent and await their answers, by transfer id."""
    _queue: list[Operation] = attrs.Factory(list)
    _unacked: list[_Flight] = attrs.Factory(list)
    _rts: _Flight | None = None
    _remote_address: int = 0
    _first_number: int = 0
    _next_number: int = 0
    _window: int = 0
    _retries: int = 0
    _progress_ns: int = 0
    """When the peer last made progress.

    If all packets are acknowledged but answers are due, the timeout starts here.
    """
    _timer_ns: int | None = None

    def submit(self, operation: Operation) -> None:
        self._queue.append(operation)
        if self.is_open:
            self._fill_window()
        elif self._rts is None:
            self._rts = _Flight(self._make_rts(), None, False, True, self._context.timers.now_ns)
            self._context.transmit(self._name, self._rts.packet, self._rts.departed)
            self._set_timer()

    def withdraw(self, operation: Operation) -> bool:
        """Take back an operation of which nothing has been sent."""
        if operation.started or operation not in self._queue:
            return False
        self._queue.remove(operation)
        if not self._queue and not self.is_open:
            self.close()
        return True

    def open(self, remote_address: int, first_number: int, window: int) -> None:
        self.is_open = True
        self._rts = None
        self._retries = 0
        self._remote_address = remote_address
        self._window = window
        self._first_number = self._next_number = first_number
        handshakes = [operation for operation in self._queue if operation.kind is Kind.RTS]
        self._queue = [operation for operation in self._queue if operation.kind is not Kind.RTS]
        self._fill_window()
        for operation in handshakes:
            operation.finish(b"")

    def drop_answers(self) -> None:
        """Forget the queued answers to the reads of a peer that has rebooted since."""
        self._queue = [operation for operation in self._queue if operation.kind is not Kind.DATA_READ]

    def close(self) -> list[Operation]:
        """Drop every packet, and return the operations that are left without a result."""
        sent = [flight.operation for flight in self._unacked if flight.operation is not None]
        pending = dict.fromkeys([*self.awaiting.values(), *sent, *self._queue])
        self.is_open = False
        self._rts = None
        self._retries = 0
        self._queue = []
        self._unacked = []
        self.awaiting = {}
        return list(pending)

    def acknowledge(self, number: int, window: int, refused: bool) -> None:
        """Take an ACK: the peer has every packet before `number`."""
        unacked = self._unacked
        count = number - self._next_number + len(unacked)
        if not self.is_open or not 0 <= count <= len(unacked):
            return
        freed = unacked[:count]
        del unacked[:count]
        self._window = window
        if count:
            self._retries = 0
            self._progress_ns = self._context.timers.now_ns
        rejected = self._skip_oldest() if refused and unacked else None
        self._fill_window()
        for flight in freed:
            if flight.ends and flight.operation is not None:
                flight.operation.finish(b"")
        if rejected is not None:
            rejected.finish(AccessError("the target refused the key, the range or the kind of access"))

    def note_progress(self) -> None:
        """Restart the timeout, since a packet has come from the peer and an awaited answer may be queued behind it."""
        if not self._unacked:
            self._retries = 0
            self._progress_ns = self._context.timers.now_ns

    def _fill_window(self) -> None:
        context = self._context
        while self._queue and len(self._unacked) < self._window:
            flight = self._cut_next_packet(self._queue[0], context.timers.now_ns)
            self._unacked.append(flight)
            context.counts.packets_sent += 1
            context.transmit(self._name, flight.packet, flight.departed)
        self._set_timer()

    def _cut_next_packet(self, operation: Operation, now_ns: int) -> _Flight:
        kind = operation.kind
        head = operation.head
        number = self._next_number
        self._next_number += 1
        operation.started = True
        if head is not None:
            packet = BASE.pack(VERSION, kind, operation.flags, self._remote_address, number) + head
            operation.head = None
            if kind in ANSWERED:
                self.awaiting[operation.transfer_id] = operation
        else:
            start = operation.offset
            segment = operation.next_segment
            operation.offset += self._context.settings.packet_bytes - SEGMENT.size
            operation.next_segment += 1
            code = _DATA_READ if kind == _DATA_READ else _DATA
            packet = SEGMENT.pack(VERSION, code, 0, self._remote_address, number, operation.transfer_id, 0, segment)
            packet += operation.payload[start : operation.offset]
        if operation.offset >= len(operation.payload):
            del self._queue[0]
            return _Flight(packet, operation, kind not in ANSWERED, True, now_ns)
        draws_ack = head is not None or not (number + 1 - self._first_number) % self._window
        return _Flight(packet, operation, False, draws_ack, now_ns)

    def _skip_oldest(self) -> Operation | None:
        """Put a NO_OP in the place of a refused operation, so that later operations can go on. Return the operation."""
        operation = self._unacked[0].operation
        if operation is None:
            return None
        self.awaiting.pop(operation.transfer_id, None)
        if self._queue and self._queue[0] is operation:
            del self._queue[0]
        for flight in self._unacked:
            if flight.operation is operation:
                flight.operation = None
        packet = BASE.pack(VERSION, Kind.NO_OP, 0, self._remote_address, self._next_number - len(self._unacked))
        self._unacked[0] = flight = _Flight(packet, None, False, True, self._context.timers.now_ns)
        self._context.transmit(self._name, packet, flight.departed)
        if self._context.settings.retry:
            self._resend(self._unacked[1:])
        return operation

    def _timed_flight(self) -> _Flight | None:
        """Return the packet that the timer watches: the oldest that the peer must acknowledge, if there is one."""
        for flight in self._unacked:
            if flight.draws_ack:
                return flight
        return self._unacked[-1] if self._unacked else self._rts

    def _deadline_ns(self) -> int | None:
        flight = self._timed_flight()
        if flight is None and not self.awaiting:
            return None
        return (flight.sent_ns if flight else self._progress_ns) + self._context.settings.timeout_ns(self._retries)

    def _set_timer(self) -> None:
        settings = self._context.settings
        timers = self._context.timers
        # A timer that fires too early just sets itself again. So replace a pending timer only if it may fire too late,
        # which happens if it was set during a back-off.
        soon_ns = timers.now_ns + (settings.timeout_ns(self._retries) if self._retries else settings.first_timeout_ns)
        if not settings.retry or (self._timer_ns is not None and self._timer_ns <= soon_ns):
            return
        deadline_ns = self._deadline_ns()
        if deadline_ns is not None and (self._timer_ns is None or deadline_ns < self._timer_ns):
            self._timer_ns = max(deadline_ns, timers.now_ns)
            timers.call_at(self._timer_ns, self._on_timer, self._timer_ns)

    def _on_timer(self, set_for_ns: int) -> None:
        if set_for_ns != self._timer_ns:
            return
        self._timer_ns = None
        deadline_ns = self._deadline_ns()
        if deadline_ns is not None and deadline_ns <= self._context.timers.now_ns:
            self._retry()
        self._set_timer()

    def _retry(self) -> None:
        context = self._context
        flight = self._timed_flight()
        self._progress_ns = context.timers.now_ns
        if flight is not None and flight.in_host:
            flight.sent_ns = context.timers.now_ns
        else:
            if self.is_open and self._retries:
                # A peer that has restarted cannot read our packets, but its CTS will reveal the restart.
                context.counts.probes += 1
                context.transmit(self._name, self._make_rts(), None)
            self._resend([self._rts] if self._rts else self._unacked)
        self._retries += 1
        if self._retries >= context.settings.max_retries:
            self._give_up()

    def _resend(self, flights: list[_Flight]) -> None:
        context = self._context
        for flight in flights:
            if not flight.in_host:
                flight.sent_ns = context.timers.now_ns
                flight.in_host = True
                context.counts.retransmits += 1
                context.transmit(self._name, flight.packet, flight.departed)
