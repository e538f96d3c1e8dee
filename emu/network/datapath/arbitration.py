"""Which lane sends next when a link is free. A lane takes part if it has a packet, and credits for all of it."""

from collections.abc import Mapping

from emu.network.devices.hardware import Arbitration

_UNITS_PER_HIGH_LIMIT = 64
_NO_HIGH_LIMIT = 255


class EvenArbiter:
    """For a port whose tables were never written: the lanes that have packets get the same number of bytes."""

    def __init__(self) -> None:
        self._clock = 0
        self._finishes: dict[int, int] = {}
        """By lane: when its last packet would have ended on a link of its own, on a clock that counts units."""

    def serves(self, lane: int) -> bool:
        return True

    def choose(self, ready: Mapping[int, int]) -> int:
        """`ready` has the size of each lane's first packet, in units of 64 bytes."""
        lane = min(ready, key=lambda each: self._finishes.get(each, 0))
        self._clock = max(self._clock, self._finishes.get(lane, 0))  # so that a lane saves nothing up while it is idle
        self._finishes[lane] = self._clock + ready[lane]
        return lane


class TableArbiter:
    """The high table goes first. After VLHighLimit x 4,096 bytes of it, one packet of the low table may go."""

    def __init__(self, tables: Arbitration, high_limit: int) -> None:
        self._low = _Rotation(tables.low)
        self._high = _Rotation(tables.high)
        self._high_limit = high_limit
        self._high_units = 0
        """What the high table has sent since the low one last did."""

    def serves(self, lane: int) -> bool:
        return lane in self._low.lanes or lane in self._high.lanes

    def choose(self, ready: Mapping[int, int]) -> int:
        allowed_units = max(1, self._high_limit * _UNITS_PER_HIGH_LIMIT)
        is_at_limit = self._high_limit != _NO_HIGH_LIMIT and self._high_units >= allowed_units
        if self._high.lanes.isdisjoint(ready) or (is_at_limit and not self._low.lanes.isdisjoint(ready)):
            self._high_units = 0
            return self._low.choose(ready)
        lane = self._high.choose(ready)
        self._high_units += ready[lane]
        return lane


class _Rotation:
    """One table. An entry keeps its turn while it has weight left; what its last packet overdraws is forgotten."""

    def __init__(self, entries: tuple[tuple[int, int], ...]) -> None:
        self._entries = [(lane, weight) for lane, weight in entries if weight]
        self.lanes = frozenset(lane for lane, _ in self._entries)
        self._place = -1
        self._units_left = 0

    def choose(self, ready: Mapping[int, int]) -> int:
        """One of the table's lanes must be ready."""
        while self._units_left <= 0 or self._entries[self._place][0] not in ready:
            self._place = (self._place + 1) % len(self._entries)
            self._units_left = self._entries[self._place][1]
        lane = self._entries[self._place][0]
        self._units_left -= ready[lane]
        return lane
