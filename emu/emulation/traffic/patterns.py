"""Who sends to whom."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import attrs

from emu.base.errors import LimitError, UsageError
from emu.base.randomness import Stream
from emu.fabric.model import End, Fabric

Pattern: TypeAlias = Literal["shift", "permutation", "all-to-all", "incast"]
Stage: TypeAlias = list[tuple[End, End]]
"""Pairs of source and destination that are active together."""

MAX_MESSAGE_BYTES = 64 << 20
MAX_BYTES_AT_ONCE = 1 << 30
MAX_MESSAGES = 10_000_000
MAX_PAIRS = 300_000

_MOST_PLACES_FOR_ALL_SHIFTS = 64
_SHIFTS_AMONG_MANY = 8


@attrs.frozen
class TrafficPlan:
    pattern: Pattern = "shift"
    message_bytes: int = 65_536
    messages: int = 4
    """For each pair."""
    shifts: int | None = None

    def __attrs_post_init__(self) -> None:
        if self.pattern not in get_args(Pattern):
            raise UsageError(f"a pattern is one of {', '.join(get_args(Pattern))}, not {self.pattern!r}")
        if self.message_bytes < 0 or self.messages < 1:
            raise UsageError("traffic needs at least 1 message for each pair, of at least 0 bytes")
        if self.message_bytes > MAX_MESSAGE_BYTES:
            raise LimitError(f"a message of a pattern has at most {MAX_MESSAGE_BYTES:,} bytes")
        if self.shifts is not None and (self.shifts < 1 or self.pattern != "shift"):
            raise UsageError("shifts is a count from 1, for the shift pattern only")

    def require_fit(self, hosts: int, places: int) -> None:
        if hosts < 2:
            raise UsageError(f"traffic needs at least 2 hosts in the manager's subnet, not {hosts}")
        if hosts * self.message_bytes > MAX_BYTES_AT_ONCE:
            most_bytes = MAX_BYTES_AT_ONCE // hosts
            raise LimitError(f"between {hosts:,} hosts a message has at most {most_bytes:,} bytes, to fit in memory")
        per_host = {"shift": self._shift_count(places), "all-to-all": hosts - 1}.get(self.pattern, 1)
        if (pairs := hosts * per_host) > MAX_PAIRS:
            raise LimitError(
                f"{self.pattern} between {hosts:,} hosts makes {pairs:,} pairs; the limit is {MAX_PAIRS:,}"
            )
        if pairs * self.messages > MAX_MESSAGES:
            raise LimitError(f"{pairs * self.messages:,} messages are too many; the limit is {MAX_MESSAGES:,}")

    def stages(self, order: Sequence[End | None], random: Stream) -> list[Stage]:
        """Each stage starts when the one before has ended. None is a place in the order that has no host."""
        hosts = [end for end in order if end is not None]
        self.require_fit(len(hosts), len(order))
        if self.pattern == "shift":
            count = self._shift_count(len(order))
            distances = [-(-step * (len(order) - 1) // count) for step in range(1, count + 1)]
            return [stage for distance in distances if (stage := _shifted(order, distance))]
        if self.pattern == "permutation":
            return [_shifted(random.shuffled(hosts), 1)]
        if self.pattern == "incast":
            return [[(host, hosts[0]) for host in hosts[1:]]]
        return [[pair for distance in range(1, len(hosts)) for pair in _shifted(hosts, distance)]]

    def _shift_count(self, places: int) -> int:
        return min(self.shifts or (places if places <= _MOST_PLACES_FOR_ALL_SHIFTS else _SHIFTS_AMONG_MANY), places - 1)


def host_order(subnet: Fabric, preferred: Sequence[int | None] = ()) -> list[End | None]:
    """An engine's order of port GUIDs if it has one; else the first port of each host, as the fabric lists them."""
    hosts = [host for host in subnet.hosts if host.links and not host.is_aggregation_node]
    ends = {host.address(port).guid: End(host.guid, port) for host in hosts for port in host.links}
    order = [None if guid is None else ends.get(guid) for guid in preferred]
    return order if sum(end is not None for end in order) > 1 else [End(host.guid, min(host.links)) for host in hosts]


def _shifted(order: Sequence[End | None], distance: int) -> Stage:
    pairs = zip(order, [*order[distance:], *order[:distance]], strict=True)
    return [(source, destination) for source, destination in pairs if source and destination]
