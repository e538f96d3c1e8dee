"""A running digest of every packet and the time at which it was sent."""

import hashlib
import struct
import zlib

BATCH = 192  # small enough to stay in the processor's cache
_KEPT = 16


class Trace:
    def __init__(self) -> None:
        self.times_ns: list[int] = []
        self.packets: list[bytes] = []
        """Shortcuts add to these two themselves, and call `fold` past `BATCH`. It saves them 3% of their time."""
        self._kept: list[tuple[int, bytes]] = []
        self._of_times = hashlib.sha256()
        self._of_packets = 0
        """A CRC, which is three times as quick. The digest has only to show accidents."""

    def record(self, time_ns: int, packet: bytes) -> None:
        self.times_ns.append(time_ns)
        self.packets.append(packet)
        if len(self.packets) > BATCH:
            self.fold()

    def digest(self) -> str:
        self.fold()
        return hashlib.sha256(self._of_packets.to_bytes(4) + self._of_times.digest()).hexdigest()[:32]

    def latest(self) -> list[tuple[int, bytes]]:
        """The last few packets, as they were recorded. A reply is recorded before it leaves."""
        return [*self._kept, *zip(self.times_ns[-_KEPT:], self.packets[-_KEPT:], strict=True)][-_KEPT:]

    def fold(self) -> None:
        self._kept = self.latest()
        times_ns = self.times_ns
        self._of_packets = zlib.crc32(b"".join(self.packets), self._of_packets)
        self._of_times.update(struct.pack(f"<{len(times_ns)}Q", *times_ns))
        times_ns.clear()
        self.packets.clear()
