"""A running digest of every packet and the time at which it was sent.

Packets are collected in lists, and folded into the digest a batch at a time. Their bytes go through a CRC, which is
three times as quick as SHA-256. That is enough, since the digest has only to reveal accidental differences.
"""

import hashlib
import struct
import zlib

FOLD_AFTER = 192  # packets in a batch; this many MADs still fit in the processor's cache
_KEPT = 16  # how many packets `latest` returns


class Trace:
    def __init__(self) -> None:
        # SMP shortcuts append to these two lists themselves, which saves them 3% of their time.
        self.times_ns: list[int] = []
        self.packets: list[bytes] = []
        self._last_folded: list[tuple[int, bytes]] = []
        self._times_hash = hashlib.sha256()
        self._packets_crc = 0

    def record(self, time_ns: int, packet: bytes) -> None:
        self.times_ns.append(time_ns)
        self.packets.append(packet)
        if len(self.packets) > FOLD_AFTER:
            self.fold()

    def fold(self) -> None:
        self._last_folded = self.latest()
        self._packets_crc = zlib.crc32(b"".join(self.packets), self._packets_crc)
        self._times_hash.update(struct.pack(f"<{len(self.times_ns)}Q", *self.times_ns))
        self.times_ns.clear()
        self.packets.clear()

    def digest(self) -> str:
        self.fold()
        return hashlib.sha256(self._packets_crc.to_bytes(4) + self._times_hash.digest()).hexdigest()[:32]

    def latest(self) -> list[tuple[int, bytes]]:
        """Return the last few packets with their times. A reply is recorded before it leaves, with a future time."""
        return [*self._last_folded, *zip(self.times_ns[-_KEPT:], self.packets[-_KEPT:], strict=True)][-_KEPT:]
