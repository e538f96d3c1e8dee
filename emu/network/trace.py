"""A running digest of every packet and the time at which it was sent."""

import hashlib
import struct

_BATCH = 256  # small enough to stay in the processor's cache


class Trace:
    def __init__(self) -> None:
        self._times_ns: list[int] = []
        self._packets: list[bytes] = []
        self._of_packets, self._of_times = hashlib.sha256(), hashlib.sha256()

    def record(self, time_ns: int, packet: bytes) -> None:
        self._times_ns.append(time_ns)
        self._packets.append(packet)
        if len(self._packets) > _BATCH:
            self._fold()

    def digest(self) -> str:
        self._fold()
        return hashlib.sha256(self._of_packets.digest() + self._of_times.digest()).hexdigest()[:32]

    def _fold(self) -> None:
        times_ns = self._times_ns
        self._of_packets.update(b"".join(self._packets))
        self._of_times.update(struct.pack(f"<{len(times_ns)}Q", *times_ns))
        times_ns.clear()
        self._packets.clear()
