"""Virtual time, as protocol logic sees it."""

from collections.abc import Callable
from typing import Any, Protocol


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
