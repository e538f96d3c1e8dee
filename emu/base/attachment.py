"""The only way in which software on a node touches the emulated hardware."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

MadReceiver: TypeAlias = Callable[[bytes, int], None]
"""Called with a 256-byte MAD and its source LID."""


class Attachment(Protocol):
    """A driver's hold on one end port. Receivers run inline, and never during a call that sends."""

    @property
    def guid(self) -> int: ...

    @property
    def lid(self) -> int: ...

    @property
    def manager_lid(self) -> int: ...

    @property
    def subnet_prefix(self) -> int: ...

    def reserve_tids(self) -> int:
        """The start of a range of transaction ids that nobody else on this port uses."""

    def send_directed(self, smp: bytes) -> None:
        """Send a directed-route SMP."""

    @property
    def send_to_agent(self) -> Callable[[bytes, bytes], None]:
        """A quicker `send_directed` for a Get or a Set of anything but SMInfo. It takes the SMP and its path."""

    def send_mad(self, mad: bytes, destination_lid: int) -> None:
        """Send a LID-routed MAD: an SMP on QP0, or any other class on QP1."""

    def holds_reply(self, tid: int) -> bool:
        """Whether the reply is only waiting for its turn in a forced order, so that its request must not time out."""

    def listen(self, receiver: MadReceiver) -> None:
        """Hear every MAD that arrives and that no agent in the node takes: replies, traps, SA queries."""

    def stop_listening(self, receiver: MadReceiver) -> None: ...

    def claim_manager(self, claimed: bool) -> None:
        """Set or clear the IsSM capability. The port tells its master of the change, by trap 144."""
