"""A running digest of every packet and the time at which it was sent."""

import hashlib
import struct
from typing import Any

BATCH = 512  # small enough to stay in the processor's cache


class Trace:
    def __init__(self) -> None:
        self.pending: list[Any] = []
        """A time and a packet in turn. The hottest paths add to it themselves, and call `fold` past `BATCH`."""
        self._of_packets, self._of_times = hashlib.sha256(), hashlib.sha256()

    def record(self, time_ns: int, packet: bytes) -> None:
        self.pending += (time_ns, packet)
        if len(self.pending) > BATCH:
            self.fold()

    def digest(self) -> str:
        self.fold()
        return hashlib.sha256(self._of_packets.digest() + self._of_times.digest()).hexdigest()[:32]

    def fold(self) -> None:
        times_ns = self.pending[::2]
        self._of_packets.update(b"".join(self.pending[1::2]))
        self._of_times.update(struct.pack(f"<{len(times_ns)}Q", *times_ns))
        self.pending.clear()
