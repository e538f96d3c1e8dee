"""The requests that a port can send, and the client that sends a window of them at a time, with timeouts and retries.

Like a device driver, the client runs in kernel events and has no task: when a reply frees a slot in the window, the
next request goes out at once. The client does not interpret replies. Its owner adds requests to `queue`, calls
`send_more`, and empties `finished` and `overdue` when `on_news` is called.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import attrs

from emu.base.attachment import Alarm, Attachment, MadReceiver, Timers
from emu.wire import administration, mad
from emu.wire.mad import BOTH_PERMISSIVE, DIRECTED_WORD, GOOD_DIRECTED_REPLY, SM_INFO, pack_directed, read_reply
from emu.wire.path_records import PathRecord

OnReply: TypeAlias = Callable[[Any, bytes], None]
"""Called with the request's subject and the reply's data."""

NOT_BELIEVED = 1 << 16
"""A status that no reply can have. A request's owner sets this status if the reply's content cannot be true."""

_MOST_OVERDUE_REMEMBERED = 4096  # requests for which a late reply is still recognised


@attrs.define(eq=False, repr=False)
class Request:
    """A directed-route SMP. `on_reply` and `subject` are for whoever made it; the client leaves them alone."""

    path: bytes
    """A 0, and then the output port of each hop."""
    method: int
    attribute: int
    modifier: int = 0
    data: bytes = b""
    on_reply: OnReply | None = None
    subject: Any = None
    sends: int = 0
    sent_ns: int = attrs.field(init=False)
    status: int | None = None
    """The status of the last reply, or None while there has been none."""
    reply: bytes = attrs.field(init=False)
    """The 64 bytes of an SMP's data, or the whole of any other MAD."""

    def send(self, port: Attachment, tid: int) -> None:
        smp = mad.directed_request(self.method, self.attribute, self.modifier, self.data, self.path, tid)
        if self.attribute == mad.SM_INFO:
            port.send_directed(smp)
        else:
            port.send_to_agent(smp, self.path)

    @property
    def target(self) -> str:
        return f"directed path {mad.path_text(self.path)}"

    @property
    def failure(self) -> str:
        """What went wrong, in words."""
        what = f"{mad.METHOD_NAMES[self.method]} {mad.ATTRIBUTE_NAMES.get(self.attribute, hex(self.attribute))}"
        if self.attribute in mad.MODIFIER_NAMES:
            what += f" of {mad.MODIFIER_NAMES[self.attribute]} {self.modifier}"
        if self.status is None:
            return f"no answer to {what} at {self.target}"
        if self.status == NOT_BELIEVED:
            return f"the answer to {what} at {self.target} cannot be true"
        if self.status & mad.STATUS_BUSY:
            return f"only busy replies to {what} at {self.target}"
        return f"{what} at {self.target} was refused with {mad.status_text(self.status)}"


@attrs.define(eq=False, repr=False)
class LidRequest(Request):
    """A LID-routed SMP. Its path is empty."""

    lid: int = attrs.field(kw_only=True)

    def send(self, port: Attachment, tid: int) -> None:
        port.send_mad(mad.lid_routed_request(self.method, self.attribute, self.modifier, self.data, tid), self.lid)

    @property
    def target(self) -> str:
        return f"LID {self.lid}"


class PathQuery(Request):
    """A PathRecord query. Each try goes to the SM LID that the port holds at that moment."""

    def __init__(self, wanted: PathRecord) -> None:
        super().__init__(b"", mad.GET, mad.PATH_RECORD)
        self.wanted = wanted

    def send(self, port: Attachment, tid: int) -> None:
        if port.lid and port.sm_lid:
            port.send_mad(administration.path_query(tid, self.wanted, port.subnet_prefix), port.sm_lid)

    @property
    def target(self) -> str:
        return "the subnet administrator"


class PathsChangedReport(LidRequest):
    """The SA's report to a host that its paths are out of date."""

    def __init__(self, lid: int) -> None:
        super().__init__(b"", mad.REPORT, mad.NOTICE, lid=lid)

    def send(self, port: Attachment, tid: int) -> None:
        port.send_mad(administration.paths_changed_report(tid, port.lid), self.lid)


class Limits(NamedTuple):
    window: int
    """How many requests can be outstanding."""
    timeout_ns: int
    retries: int


class Overdue(NamedTuple):
    """A request that timed out or was abandoned, so that a copy of it may still take effect, after later requests."""

    request: Request
    late_reply: bytes | None
    """None at the timeout. If a reply comes after all, the request is listed again with that reply."""


class Client:
    def __init__(
        self, port: Attachment, timers: Timers, limits: Limits, on_news: Callable[[], None] = lambda: None
    ) -> None:
        self.limits = limits
        self.on_news = on_news
        self.in_batches = False
        """If this is set, good replies do not call `on_news` until the queue is empty."""
        self.on_request: MadReceiver | None = None
        """Called with each MAD that is not a reply."""
        self.queue: deque[Request] = deque()
        self.finished: list[Request] = []
        """The requests that were answered, refused, or out of retries."""
        self.overdue: list[Overdue] = []
        self.retried = 0
        self.ignored = 0
        """How many replies came for requests that were no longer outstanding."""
        self._port = port
        self._send_to_agent = port.send_to_agent
        self._timers = timers
        self._first_tid = self._last_tid = port.reserve_tids()
        self._outstanding: dict[int, Request] = {}
        """The requests that await a reply, by TID, in the order in which they were last sent."""
        self._once_overdue: dict[int, Request] = {}
        self._alarm = Alarm(timers, self._expire)
        port.listen(self._receive)

    @property
    def sent(self) -> int:
        """How many MADs the client has sent, including retries."""
        return self._last_tid - self._first_tid + self.retried

    @property
    def busy(self) -> bool:
        return bool(self._outstanding or self.queue)

    def send_more(self) -> None:
        """Fill the window from the queue."""
        while self.queue and len(self._outstanding) < self.limits.window:
            self._last_tid += 1
            self._transmit(self.queue.popleft(), self._last_tid)
        if self._outstanding:
            oldest = next(iter(self._outstanding.values()))
            self._alarm.ring_by(oldest.sent_ns + self.limits.timeout_ns)

    def abandon(self) -> None:
        """Give up all that is queued or outstanding. Replies that are on their way will count as late."""
        for tid, request in self._outstanding.items():
            self._note_overdue(tid, request)
        self._outstanding.clear()
        self.queue.clear()
        self.finished.clear()

    def close(self) -> None:
        self.abandon()
        self._port.stop_listening(self._receive)

    def _transmit(self, request: Request, tid: int) -> None:
        self._outstanding[tid] = request
        request.sent_ns = self._timers.now_ns
        request.sends += 1
        request.send(self._port, tid)

    def _receive(self, packet: bytes, source_lid: int) -> None:
        """Handle a MAD. The fast path is a good reply to a directed-route SMP, after which the next request is sent."""
        start, tid, data = read_reply(packet)
        if start != GOOD_DIRECTED_REPLY or (request := self._outstanding.pop(tid, None)) is None:
            self._receive_unusual(packet, source_lid)
            return
        request.status = 0
        request.reply = data
        self.finished.append(request)
        if not (self.queue and self.in_batches):
            self.send_more()
            self.on_news()
            return
        self._last_tid = tid = self._last_tid + 1
        request = self.queue.popleft()
        path = request.path
        if not path or request.attribute == SM_INFO:
            self._transmit(request, tid)
            return
        # Nearly every SMP starts here. This is `_transmit` inlined, since its calls would add a third to the time.
        self._outstanding[tid] = request
        request.sent_ns = self._timers.now_ns
        request.sends += 1
        word = DIRECTED_WORD | request.method
        smp = pack_directed(
            word, len(path) - 1, tid, request.attribute, request.modifier, BOTH_PERMISSIVE, request.data, path
        )
        send = self._send_to_agent
        send(smp, path)

    def _receive_unusual(self, packet: bytes, source_lid: int) -> None:
        header = mad.read_header(packet)
        if not header.method & mad.RESPONSE_BIT:
            if self.on_request is not None:
                self.on_request(packet, source_lid)
            return
        request = self._outstanding.get(header.tid)
        if request is None:
            self.ignored += self._first_tid < header.tid <= self._last_tid
            if header.tid in self._once_overdue:
                self.overdue.append(Overdue(self._once_overdue[header.tid], packet))
                self.on_news()
            return
        request.status = mad.status_of(packet)
        request.reply = packet[mad.SMP_DATA] if mad.is_smp(packet) else packet
        if not request.status & mad.STATUS_BUSY:  # else it stays outstanding, and the timeout is its back-off
            self.finished.append(self._outstanding.pop(header.tid))
            self.send_more()
            self.on_news()

    def _expire(self) -> None:
        now_ns = self._timers.now_ns
        sent_by_ns = now_ns - self.limits.timeout_ns
        expired = [(tid, request) for tid, request in self._outstanding.items() if request.sent_ns <= sent_by_ns]
        for tid, request in expired:
            del self._outstanding[tid]
            if self._port.holds_reply(tid):
                request.sent_ns = now_ns
                self._outstanding[tid] = request
                continue
            self._note_overdue(tid, request)
            # `sends` is never reset, so the modulo gives a request that its owner queues again all its retries again.
            if request.sends % (self.limits.retries + 1):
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
        if len(self._once_overdue) > _MOST_OVERDUE_REMEMBERED:
            del self._once_overdue[next(iter(self._once_overdue))]
