"""A window of outstanding SMPs, with timeouts and retries. It is refilled inline, as replies come."""

import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from emu.base.port import MadReceiver, Port, Timers
from emu.wire import mad
from emu.wire.mad import BOTH_PERMISSIVE, DIRECTED_WORD, DIRECTION_BIT, STATUS_BUSY

OnReply: TypeAlias = Callable[[Any, bytes], None]
"""Called with the request's subject and the reply's data."""

Request: TypeAlias = tuple[bytes, int, int, int, bytes, OnReply | None, Any]
"""Directed path, method, attribute, modifier, data, the call for the reply, and a subject for that call."""

Excuse: TypeAlias = Callable[[Request, bytes], bool]
"""Says whether a reply with an error status, given its data, will do all the same."""

_unpack_reply = struct.Struct(">6s2xQ48x64s").unpack_from
_GOOD_REPLY = struct.pack(">IH", DIRECTED_WORD | mad.GET_RESPONSE, DIRECTION_BIT)
_pack_request = mad.DIRECTED_REQUEST.pack
_WORDS = [DIRECTED_WORD | method for method in range(mad.SET + 1)]
_EXTRA_ROUNDS = 2
_REMEMBERED_STRAYS = 4096


class SmpWindow:
    """Runs one batch of requests at a time. What is unanswered at the end of a batch gets two more rounds."""

    def __init__(self, port: Port, timers: Timers, size: int, timeout_ns: int, retries: int, first_tid: int) -> None:
        self._send, self._timers = port.send_to_agent, timers
        self._size, self._timeout_ns, self._retries = size, timeout_ns, retries
        self._all_but_one = size - 1
        self._first_tid, self._last_tid = first_tid, first_tid - 1
        self._pending: dict[int, tuple[Request, int, int]] = {}
        """By TID, oldest first: the request, when it was last sent, and its retries so far."""
        self._source: Iterator[Request] = iter(())
        self._timer_set = False
        self._rounds_left = 0
        self._on_drained: Callable[[], None] | None = None
        self._excuse: Excuse | None = None
        self._strays: dict[int, Request] = {}
        self.queue: deque[Request] = deque()
        """A reply's call may add to this."""
        self.failed: list[Request] = []
        self.retried = self.ignored = 0
        self.on_other_mad: MadReceiver | None = None
        self.on_timeout: Callable[[], None] | None = None
        self.on_stray_set: Callable[[Request], None] | None = None
        """Told of each Set of which a copy may land, or has landed, out of turn."""

    @property
    def sent(self) -> int:
        return self._last_tid - self._first_tid + 1 + self.retried

    def start(self, requests: Iterable[Request], on_drained: Callable[[], None], excuse: Excuse | None = None) -> None:
        self._source, self._on_drained, self._excuse = iter(requests), on_drained, excuse
        self.failed, self._rounds_left = [], _EXTRA_ROUNDS
        self._fill()

    def abandon(self) -> None:
        """End the batch now. Replies that are still on their way will be ignored."""
        for tid, (request, _, _) in self._pending.items():
            self._note_stray(tid, request)
        self._pending.clear()
        self.queue.clear()
        self._source, self._rounds_left = iter(()), 0
        self._fill()

    def receive(self, reply: bytes, source_lid: int) -> None:
        start, tid, data = _unpack_reply(reply)
        pending = self._pending
        if start != _GOOD_REPLY or tid not in pending:
            self._receive_unusual(reply, source_lid)
            return
        _, _, _, _, _, on_reply, subject = pending.pop(tid)[0]
        if on_reply is not None:
            on_reply(subject, data)
        request = None
        if len(pending) == self._all_but_one:
            request = next(self._source, None) or (self.queue.popleft() if self.queue else None)
        if request is None:
            self._fill()
            return
        # One reply makes room for one request. Nearly every SMP starts here, so this is `_transmit` without its calls.
        self._last_tid = tid = self._last_tid + 1
        pending[tid] = (request, self._timers.now_ns, 0)
        path, method, attribute, modifier, data, _, _ = request
        send = self._send
        send(_pack_request(_WORDS[method], len(path) - 1, tid, attribute, modifier, BOTH_PERMISSIVE, data, path), path)

    def _receive_unusual(self, reply: bytes, source_lid: int) -> None:
        start, tid, data = _unpack_reply(reply)
        if start[:4] != _GOOD_REPLY[:4]:
            if self.on_other_mad is not None:
                self.on_other_mad(reply, source_lid)
        elif start[5] & STATUS_BUSY:
            pass  # it stays pending, and the timeout is its back-off
        elif tid not in self._pending:
            self.ignored += 1
            if tid in self._strays:
                self._note_stray(tid, self._strays[tid])
        else:
            request = self._pending.pop(tid)[0]
            if not (self._excuse and self._excuse(request, data)):
                self.failed.append(request)
            elif request[5] is not None:
                request[5](request[6], data)
            self._fill()

    def _queued(self) -> Request | None:
        return self.queue.popleft() if self.queue else None

    def _transmit(self, request: Request, tid: int, retries: int) -> None:
        self._pending[tid] = (request, self._timers.now_ns, retries)
        path, method, attribute, modifier, data = request[:5]
        self._send(mad.directed_request(method, attribute, modifier, data, path, tid), path)

    def _fill(self) -> None:
        pending = self._pending
        while len(pending) < self._size and (request := next(self._source, None) or self._queued()):
            self._last_tid += 1
            self._transmit(request, self._last_tid, 0)
        if not pending:
            self._end_round()
        elif not self._timer_set:
            self._timer_set = True
            self._timers.call_at(next(iter(pending.values()))[1] + self._timeout_ns, self._expire)

    def _end_round(self) -> None:
        if self.failed and self._rounds_left:
            self._rounds_left -= 1
            self._source, self.failed = iter(self.failed), []
            self._fill()
        elif self._on_drained is not None:
            on_drained, self._on_drained = self._on_drained, None
            on_drained()

    def _expire(self, _: None) -> None:
        self._timer_set, now_ns = False, self._timers.now_ns
        overdue = [(tid, entry) for tid, entry in self._pending.items() if entry[1] + self._timeout_ns <= now_ns]
        for tid, (request, _sent_ns, retries) in overdue:
            del self._pending[tid]
            self._note_stray(tid, request)
            if retries == self._retries:
                self.failed.append(request)
                continue
            self.retried += 1
            self._transmit(request, tid, retries + 1)  # the TID stays, so a reply that was only slow still counts
        if overdue and self.on_timeout is not None:
            self.on_timeout()
        self._fill()

    def _note_stray(self, tid: int, request: Request) -> None:
        if request[1] == mad.SET and self.on_stray_set is not None:
            self._strays[tid] = request
            if len(self._strays) > _REMEMBERED_STRAYS:
                del self._strays[next(iter(self._strays))]
            self.on_stray_set(request)


def describe(request: Request) -> str:
    path, method, attribute, modifier = request[:4]
    what = f"{mad.METHOD_NAMES[method]} {mad.ATTRIBUTE_NAMES[attribute]}"
    if attribute in (mad.PORT_INFO, mad.LINEAR_FORWARDING_TABLE):
        what += f" of {'port' if attribute == mad.PORT_INFO else 'block'} {modifier}"
    return f"{what} at directed path {mad.path_text(path)}"
