"""A running digest of every packet and the time at which it was sent."""

import hashlib
import struct
from typing import Any

_BATCH = 512  # small enough to stay in the processor's cache


class Trace:
    def __init__(self) -> None:
        self._pending: list[Any] = []
        """A time and a packet in turn."""
        self._of_packets, self._of_times = hashlib.sha256(), hashlib.sha256()

    def record(self, time_ns: int, packet: bytes) -> None:
        pending = self._pending
        pending.append(time_ns)
        pending.append(packet)
        if len(pending) > _BATCH:
            self._fold()

    def digest(self) -> str:
        self._fold()
        return hashlib.sha256(self._of_packets.digest() + self._of_times.digest()).hexdigest()[:32]

    def _fold(self) -> None:
        times_ns = self._pending[::2]
        self._of_packets.update(b"".join(self._pending[1::2]))
        self._of_times.update(struct.pack(f"<{len(times_ns)}Q", *times_ns))
        self._pending.clear()
