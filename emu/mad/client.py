"""A window of outstanding requests, with timeouts and resends.

This is a driver, so it runs inline: a reply makes room, and the next request in the queue goes out. It decides
nothing. What became of each request is left in `finished`, for whoever made it.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from emu.base.attachment import Alarm, Attachment, MadReceiver, Timers
from emu.mad.requests import Request
from emu.wire import mad
from emu.wire.mad import BOTH_PERMISSIVE, DIRECTED_WORD, GOOD_DIRECTED_REPLY, SM_INFO, read_reply

_pack_request = mad.DIRECTED_REQUEST.pack
_REMEMBERED_OVERDUE = 4096


class Limits(NamedTuple):
    window: int
    """How many requests can be outstanding."""
    timeout_ns: int
    retries: int


class Overdue(NamedTuple):
    """A request of which a copy may arrive, or has arrived, out of turn."""

    request: Request
    late_reply: bytes | None


class Client:
    def __init__(
        self, port: Attachment, timers: Timers, limits: Limits, on_news: Callable[[], None] = lambda: None
    ) -> None:
        """`on_news` is called when `finished` or `overdue` has grown."""
        self._port, self._send_to_agent, self._timers = port, port.send_to_agent, timers
        self.limits, self.on_news = limits, on_news
        self.in_batches = False
        """If set, good replies are no news until the queue has run dry."""
        self.on_request: MadReceiver | None = None
        """Hears the MADs that are not replies."""
        self.queue: deque[Request] = deque()
        """Add to it, and then call `send_more`."""
        self.finished: list[Request] = []
        """Answered, refused, or out of retries. The owner empties it."""
        self.overdue: list[Overdue] = []
        """The owner empties this too."""
        self.retried = self.ignored = 0
        self._first_tid = self._next_tid = port.reserve_tids()
        self._pending: dict[int, Request] = {}
        """By TID, the one that was sent longest ago first."""
        self._once_overdue: dict[int, Request] = {}
        self._alarm = Alarm(timers, self._expire)
        port.listen(self._receive)

    @property
    def sent(self) -> int:
        """Resends included."""
        return self._next_tid - self._first_tid + self.retried

    @property
    def busy(self) -> bool:
        return bool(self._pending or self.queue)

    def send_more(self) -> None:
        pending, queue = self._pending, self.queue
        while queue and len(pending) < self.limits.window:
            self._next_tid += 1
            self._transmit(queue.popleft(), self._next_tid)
        if pending:
            self._alarm.ring_by(next(iter(pending.values())).sent_ns + self.limits.timeout_ns)

    def abandon(self) -> None:
        """Give up all that is queued or outstanding. Replies that are on their way will count as late."""
        for tid, request in self._pending.items():
            self._note_overdue(tid, request)
        self._pending.clear()
        self.queue.clear()
        self.finished.clear()

    def close(self) -> None:
        self.abandon()
        self._port.stop_listening(self._receive)

    def _receive(self, packet: bytes, source_lid: int) -> None:
        start, tid, data = read_reply(packet)
        pending, queue = self._pending, self.queue
        if start != GOOD_DIRECTED_REPLY or tid not in pending:
            self._receive_unusual(packet, source_lid)
            return
        request = pending.pop(tid)
        request.status, request.reply = 0, data
        self.finished.append(request)
        if not (queue and self.in_batches):
            self.send_more()
            self.on_news()
            return
        self._next_tid = tid = self._next_tid + 1
        request = queue.popleft()
        if not (path := request.path) or request.attribute == SM_INFO:
            self._transmit(request, tid)
            return
        # Nearly every SMP starts here. This is `_transmit` without its calls, which would add a third to its time.
        pending[tid], request.sent_ns = request, self._timers.now_ns
        request.sends += 1
        word, hops, send = DIRECTED_WORD | request.method, len(path) - 1, self._send_to_agent
        send(
            _pack_request(word, hops, tid, request.attribute, request.modifier, BOTH_PERMISSIVE, request.data, path),
            path,
        )

    def _transmit(self, request: Request, tid: int) -> None:
        self._pending[tid], request.sent_ns = request, self._timers.now_ns
        request.sends += 1
        request.send(self._port, tid)

    def _receive_unusual(self, packet: bytes, source_lid: int) -> None:
        header = mad.read_header(packet)
        if not header.method & mad.RESPONSE_BIT:
            if self.on_request is not None:
                self.on_request(packet, source_lid)
            return
        request = self._pending.get(header.tid)
        if request is None:
            self.ignored += self._first_tid < header.tid <= self._next_tid
            if header.tid in self._once_overdue:
                self.overdue.append(Overdue(self._once_overdue[header.tid], packet))
                self.on_news()
            return
        request.status, request.reply = mad.status_of(packet), packet[mad.SMP_DATA] if mad.is_smp(packet) else packet
        if not request.status & mad.STATUS_BUSY:  # else it stays pending, and the timeout is its back-off
            self.finished.append(self._pending.pop(header.tid))
            self.send_more()
            self.on_news()

    def _expire(self) -> None:
        limits, due_ns = self.limits, self._timers.now_ns - self.limits.timeout_ns
        expired = [(tid, request) for tid, request in self._pending.items() if request.sent_ns <= due_ns]
        for tid, request in expired:
            del self._pending[tid]
            if self._port.holds_reply(tid):
                request.sent_ns = self._timers.now_ns
                self._pending[tid] = request
                continue
            self._note_overdue(tid, request)
            if request.sends % (limits.retries + 1):
                self.retried += 1
                self._transmit(request, tid)  # the TID stays, so a reply that was only slow still counts
            else:
                self.finished.append(request)
        self.send_more()
        if expired:
            self.on_news()

    def _note_overdue(self, tid: int, request: Request) -> None:
        self.overdue.append(Overdue(request, None))
        self._once_overdue[tid] = request
        if len(self._once_overdue) > _REMEMBERED_OVERDUE:
            del self._once_overdue[next(iter(self._once_overdue))]
