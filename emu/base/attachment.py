"""The only way in which software on a node touches the emulated hardware."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

# JOINED attachment.py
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


# JOINED timers.py
# JOINED Virtual time, as protocol logic sees it.
class Timers(Protocol):
    """A timer cannot be cancelled: its callback checks for itself."""

    @property
    def now_ns(self) -> int: ...

    def call_at(self, time_ns: int, callback: Callable[[Any], None], argument: Any = None) -> None: ...


class Alarm:
    """One timer that can be set again and again without leaving an event behind each time."""

    __slots__ = ("_callback", "_due_ns", "_events_ns", "_timers")

    def __init__(self, timers: Timers, callback: Callable[[], None]) -> None:
        self._timers, self._callback = timers, callback
        self._due_ns: int | None = None
        self._events_ns: list[int] = []
        """The times of its events that are still to come, the earliest last."""

    def ring_at(self, time_ns: int) -> None:
        """In place of any time that it was set to."""
        self._due_ns = time_ns
        if not self._events_ns or time_ns < self._events_ns[-1]:
            self._events_ns.append(time_ns)
            self._timers.call_at(time_ns, self._check)

    def ring_by(self, time_ns: int) -> None:
        """Unless it is set to ring sooner."""
        if self._due_ns is None or time_ns < self._due_ns:
            self.ring_at(time_ns)

    def cancel(self) -> None:
        self._due_ns = None

    def _check(self, _: None) -> None:
        now_ns = self._events_ns.pop()
        if self._due_ns is not None and self._due_ns > now_ns:
            self.ring_at(self._due_ns)
        elif self._due_ns is not None:
            self._due_ns = None
            self._callback()
