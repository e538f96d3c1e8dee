"""The only ways in which the manager and the hosts touch the emulated hardware."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

PERMISSIVE_LID = 0xFFFF

MadReceiver: TypeAlias = Callable[[bytes, int], None]
"""Called with a 256-byte MAD and its source LID."""


class Timers(Protocol):
    """Virtual time, as protocol logic sees it. A timer cannot be cancelled: its callback checks for itself."""

    @property
    def now_ns(self) -> int: ...

    def call_at(self, time_ns: int, callback: Callable[[Any], None], argument: Any = None) -> None: ...


class Port(Protocol):
    """Software's handle on one end port. Receivers run inline, and never during a call that sends."""

    @property
    def guid(self) -> int: ...

    @property
    def lid(self) -> int: ...

    @property
    def manager_lid(self) -> int: ...

    def send_directed(self, smp: bytes) -> None:
        """Send a directed-route SMP."""

    @property
    def send_to_agent(self) -> Callable[[bytes, bytes], None]:
        """A quicker `send_directed` for a Get or a Set of anything but SMInfo. It takes the SMP and its path."""

    def send_mad(self, mad: bytes, destination_lid: int) -> None:
        """Send a LID-routed MAD: an SMP on QP0, or any other class on QP1."""

    def listen(self, receiver: MadReceiver) -> None:
        """Hear every MAD that arrives and that no agent in the node takes: replies, traps, SA queries."""

    def stop_listening(self, receiver: MadReceiver) -> None: ...

    def claim_manager(self, claimed: bool) -> None:
        """Set or clear the IsSM capability."""
