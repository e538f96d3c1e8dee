"""All that software on a node sees of the emulated hardware: a port for MADs, and timers in virtual time."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

MadReceiver: TypeAlias = Callable[[bytes, int], None]
"""Called with a 256-byte MAD and its source LID."""


class Attachment(Protocol):
    """A MAD driver's access to one end port. A receiver is called as its MAD arrives, but never from inside a send."""

    @property
    def guid(self) -> int: ...

    @property
    def lid(self) -> int: ...

    @property
    def sm_lid(self) -> int: ...

    @property
    def subnet_prefix(self) -> int: ...

    def reserve_tids(self) -> int:
        """Reserve a range of transaction ids that nobody else on this port uses, and return its start."""

    def send_directed(self, smp: bytes) -> None:
        """Send a directed-route SMP."""

    @property
    def send_to_agent(self) -> Callable[[bytes, bytes], None]:
        """A quicker `send_directed` for a Get or a Set of anything but SMInfo. It takes the SMP and its DR path."""

    def send_mad(self, mad: bytes, destination_lid: int) -> None:
        """Send a LID-routed MAD: an SMP on QP0, or any other class on QP1."""

    def holds_reply(self, tid: int) -> bool:
        """Whether emu is holding this reply back to force a discovery order. If so, the request must not time out."""

    def listen(self, receiver: MadReceiver) -> None:
        """Receive every MAD that no agent in the node takes: replies, traps and SA queries."""

    def stop_listening(self, receiver: MadReceiver) -> None: ...

    def set_is_sm(self, claimed: bool) -> None:
        """Set or clear the IsSM capability. The port reports the change to the master SM by trap 144."""


class Timers(Protocol):
    """The virtual clock. A timer cannot be cancelled, so its callback must check whether it is still wanted."""

    @property
    def now_ns(self) -> int: ...

    def call_at(self, time_ns: int, callback: Callable[[Any], None], argument: Any = None) -> None: ...


class Alarm:
    """A timer that can be moved or cancelled, without a new event in the event queue for each move.

    A move to a later time schedules nothing. When the pending event fires too early, it schedules one for the new time.
    """

    __slots__ = ("_callback", "_due_ns", "_events_ns", "_timers")

    def __init__(self, timers: Timers, callback: Callable[[], None]) -> None:
        self._timers = timers
        self._callback = callback
        self._due_ns: int | None = None
        self._events_ns: list[int] = []
        """The times of the pending events, the earliest last."""

    def ring_at(self, time_ns: int) -> None:
        """Set the alarm, in place of any earlier setting."""
        self._due_ns = time_ns
        if not self._events_ns or time_ns < self._events_ns[-1]:
            self._events_ns.append(time_ns)
            self._timers.call_at(time_ns, self._check)

    def ring_by(self, time_ns: int) -> None:
        """Set the alarm, unless it is set to ring sooner already."""
        if self._due_ns is None or time_ns < self._due_ns:
            self.ring_at(time_ns)

    def cancel(self) -> None:
        self._due_ns = None

    def _check(self, _: None) -> None:
        now_ns = self._events_ns.pop()
        if self._due_ns is None:
            return
        if self._due_ns > now_ns:
            self.ring_at(self._due_ns)
        else:
            self._due_ns = None
            self._callback()
