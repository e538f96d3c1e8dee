"""RMPP transfers, which carry messages that are longer than one MAD.

The sender sends a window of segments, and after a timeout resends those that are not acknowledged. A message that
fits in one segment is neither acknowledged nor resent: if it is lost, the requester retries its request.
"""

from collections.abc import Callable

from emu.base.attachment import Timers
from emu.wire import mad, rmpp

_WINDOW = 32  # segments that a receiver allows beyond the last that it acknowledged
_TIMEOUT_NS = 20_000_000
_MAX_RESENDS = 7

_Key = tuple[int, bytes]
"""The other end's LID, and the transaction's class and TID."""


class _Sending:
    """A transfer at its sender. Segments are numbered from 1, and `window_end` is the last that may be sent now."""

    def __init__(self, key: _Key, segments: list[bytes]) -> None:
        self.key = key
        self.segments = segments
        self.acknowledged = 0
        self.sent = 0
        self.window_end = 1
        self.resends = 0
        self.deadline_ns = 0


class _Receiving:
    def __init__(self) -> None:
        self.segments: list[bytes] = []
        self.window_end = 1


class Transfers:
    """The transfers that one port is sending and receiving. `send_mad` takes a MAD and its destination LID."""

    def __init__(self, timers: Timers, send_mad: Callable[[bytes, int], None]) -> None:
        self._timers = timers
        self._send_mad = send_mad
        self._outgoing: dict[_Key, _Sending] = {}
        self._incoming: dict[_Key, _Receiving] = {}

    def send(self, message: bytes, lid: int) -> None:
        segments = rmpp.split(message)
        key = (lid, mad.transaction_of(message))
        if len(segments) == 1:
            self._send_mad(segments[0], lid)
        elif key not in self._outgoing:
            self._outgoing[key] = _Sending(key, segments)
            self._send_window(self._outgoing[key])

    def hear_acknowledgement(self, packet: bytes, source_lid: int) -> None:
        transfer = self._outgoing.get((source_lid, mad.transaction_of(packet)))
        header = rmpp.read_header(packet)
        if transfer is None:
            return
        if header.type != rmpp.ACKNOWLEDGEMENT or header.segment >= len(transfer.segments):  # aborted, or complete
            del self._outgoing[transfer.key]
        elif header.segment > transfer.acknowledged:
            transfer.acknowledged = header.segment
            transfer.window_end = header.length_or_window
            transfer.resends = 0
            self._send_window(transfer)

    def hear_segment(self, segment: bytes, source_lid: int) -> bytes | None:
        """Return the whole message, if this segment completes one."""
        header = rmpp.read_header(segment)
        if header.flags & rmpp.FIRST and header.flags & rmpp.LAST:
            return rmpp.join([segment])
        key = (source_lid, mad.transaction_of(segment))
        if key not in self._incoming and header.segment != 1:
            return None
        transfer = self._incoming.setdefault(key, _Receiving())
        received = len(transfer.segments)
        if header.segment > received + 1:  # an earlier segment was lost, and the sender will resend from there
            return None
        is_new = header.segment > received
        is_last = is_new and header.flags & rmpp.LAST
        if is_new:
            transfer.segments.append(segment)
            received += 1
        if is_last or not is_new or received == transfer.window_end:
            transfer.window_end = received + _WINDOW
            self._send_mad(rmpp.acknowledgement(segment, received, transfer.window_end), source_lid)
        return rmpp.join(self._incoming.pop(key).segments) if is_last else None

    def close(self) -> None:
        self._outgoing.clear()
        self._incoming.clear()

    def _send_window(self, transfer: _Sending) -> None:
        for segment in transfer.segments[transfer.sent : transfer.window_end]:
            self._send_mad(segment, transfer.key[0])
        transfer.sent = max(transfer.sent, transfer.window_end)
        transfer.deadline_ns = self._timers.now_ns + _TIMEOUT_NS
        self._timers.call_at(transfer.deadline_ns, self._expire, transfer)

    def _expire(self, transfer: _Sending) -> None:
        if self._outgoing.get(transfer.key) is not transfer or transfer.deadline_ns > self._timers.now_ns:
            return
        if transfer.resends == _MAX_RESENDS:
            del self._outgoing[transfer.key]
            return
        transfer.resends += 1
        transfer.sent = transfer.acknowledged
        self._send_window(transfer)
