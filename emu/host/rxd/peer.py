"""The handshake with one peer, and what happens when either side starts afresh.

The id in an RTS or a CTS is the sender's boot, how often it gave up on this peer, and its internal address for
the peer, in that order. So an id only ever grows, and a late packet with an older one is ignored. The first
sequence number of a stream is a hash of the sender's session and the receiver's boot. A packet of any other
stream misses the expected number, whatever address it carries.
"""

import hashlib
import struct

from emu.host.rxd.context import Context, PeerRestartedError, PeerUnreachableError
from emu.host.rxd.inbound import Inbound, Target
from emu.host.rxd.indexer import INDEX_BITS, MAX_INDEX
from emu.host.rxd.outbound import Outbound
from emu.wire.rxd import BASE, CTS, RTS, VERSION, Kind

_BOOT_SHIFT = 44
MAX_BOOT = (1 << 64 - _BOOT_SHIFT) - 1


def _first_number(sender_id: int, receiver_id: int) -> int:
    session, boot = sender_id >> INDEX_BITS, receiver_id >> _BOOT_SHIFT
    if not session and not boot:
        return 0
    return int.from_bytes(hashlib.blake2b(struct.pack("<QQ", session, boot), digest_size=8).digest()) >> 1


class Peer:
    __slots__ = ("_context", "_id", "_name", "_overtakers", "_remote_id", "_target", "inbound", "outbound")

    def __init__(self, context: Context, target: Target, name: bytes, address: int, boot: int) -> None:
        self._context, self._target, self._name = context, target, name
        self._id = boot << _BOOT_SHIFT | address
        self._remote_id = 0
        self.outbound = Outbound(context, name, self._make_rts, self._give_up)
        self.inbound: Inbound | None = None
        self._overtakers: list[bytes] = []

    def receive_before_handshake(self, packet: bytes, adapted: bool) -> None:
        """The peer sends data right behind its CTS, and on an adaptive path the data may be first."""
        if adapted and len(self._overtakers) < self._context.settings.window:
            self._overtakers.append(packet)
        else:
            self._context.counts.stale += 1

    def receive_rts(self, remote_id: int, window: int) -> None:
        if self._meet(remote_id, window):
            cts = CTS.pack(VERSION, Kind.CTS, self._context.settings.window, 0, 0, remote_id, self._id)
            self._context.transmit(self._name, cts, None)

    def receive_cts(self, echoed_id: int, remote_id: int, window: int) -> None:
        if echoed_id == self._id:
            self._meet(remote_id, window)
        else:
            self._context.counts.stale += 1

    def _make_rts(self) -> bytes:
        return RTS.pack(VERSION, Kind.RTS, self._context.settings.window, 0, 0, self._id, self._context.name)

    def _meet(self, remote_id: int, window: int) -> bool:
        """Learn the peer's id, unless a newer one is known."""
        known_id, outbound = self._remote_id, self.outbound
        if remote_id < known_id:
            self._context.counts.stale += 1
            return False
        lost, cause = [], ""
        if known_id and remote_id >> _BOOT_SHIFT != known_id >> _BOOT_SHIFT:
            self._context.counts.peer_restarts += 1
            if outbound.is_open:
                lost, cause = outbound.close(), "the peer has rebooted"
            outbound.drop_answers()
        elif remote_id != known_id:
            lost, cause = list(outbound.awaiting.values()), "the peer gave up on sending its answer"
            outbound.awaiting.clear()
        address, self._remote_id = remote_id & MAX_INDEX, remote_id
        if remote_id != known_id:
            first_number = _first_number(remote_id, self._id)
            self.inbound = Inbound(self._context, self._target, outbound, self._name, address, first_number)
        if not outbound.is_open:
            outbound.open(address, _first_number(self._id, remote_id), window)
        for operation in lost:
            operation.finish(PeerRestartedError(cause))
        while self._overtakers and self.inbound is not None:
            packet = self._overtakers.pop(0)
            _, kind, _, _, number = BASE.unpack_from(packet)
            self.inbound.receive(packet, kind, number, True)
        return True

    def _give_up(self) -> None:
        """Only the outbound stream starts afresh: what the peer sends is still good."""
        self._id += 1 << INDEX_BITS
        retries = self._context.settings.max_retries
        for operation in self.outbound.close():
            operation.finish(PeerUnreachableError(f"the peer did not answer in {retries} retries"))
