"""Virtual time held back to the wall clock, for as long as programs outside the emulation take part."""

import contextlib
import time
from collections.abc import Iterator

from emu.kernel.core import NS_PER_S, Kernel

_LEAD_NS = 2_000_000  # a shorter wait is not worth a sleep
_MOST_LAG_NS = 20_000_000
_LONGEST_SLEEP_S = 60.0


class PacedKernel(Kernel):
    """Inside `paced()`, virtual time runs no faster than the wall clock. Outside, this is the plain kernel.

    Time that a busy emulation loses is never made up: a jump would fire timeouts before any program could answer.
    """

    _pacers = 0
    _wall_offset_ns = 0
    """Added to the wall clock, it gives the virtual time that may have been reached."""

    @contextlib.contextmanager
    def paced(self) -> Iterator[None]:
        if not self._pacers:
            self._wall_offset_ns = self.now_ns - time.monotonic_ns()
        self._pacers += 1
        try:
            yield
        finally:
            self._pacers -= 1

    def catch_up(self) -> None:
        """After a wait for the outside world, move on by the time that it took, but past no event."""
        if self._pacers:
            self.now_ns = round(self._next_stop_ns(time.monotonic_ns() + self._wall_offset_ns))

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if not self._pacers or self._ready or self._with_mail:
            return super().deadline_to_sleep_time(deadline)
        wall_ns = time.monotonic_ns() + self._wall_offset_ns
        due_ns = self._next_stop_ns(deadline * NS_PER_S)
        if due_ns > wall_ns + _LEAD_NS:
            return min((due_ns - wall_ns) / NS_PER_S, _LONGEST_SLEEP_S)
        lost_ns = max(0, wall_ns - round(due_ns) - _MOST_LAG_NS)
        self._wall_offset_ns -= lost_ns
        return super().deadline_to_sleep_time(min(deadline, (wall_ns - lost_ns + _LEAD_NS + 1) / NS_PER_S))

    def _next_stop_ns(self, limit_ns: float) -> float:
        """Return how far the clock can move towards `limit_ns` without passing an event."""
        return max(self.now_ns, min(limit_ns, self.events[0][0]) if self.events else limit_ns)
