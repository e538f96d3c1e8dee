"""The traffic patterns: who sends how much to whom, in which stages, and how large a job may be."""

from collections.abc import Sequence
from numbers import Integral
from typing import Literal, TypeAlias, get_args

import attrs

from emu.base.enums import NodeKind
from emu.base.errors import LimitError, UsageError
from emu.base.randomness import Stream
from emu.fabric.model import End, Fabric
from emu.network.devices.hardware import HOP_LATENCY_NS

Pattern: TypeAlias = Literal["shift", "permutation", "all-to-all", "incast", "ring"]
Model: TypeAlias = Literal["packet", "flow"]
Stage: TypeAlias = list[tuple[End, End]]
"""Pairs of source and destination that are active together."""

DEFAULT_MESSAGE_BYTES = 65_536
MAX_MESSAGE_BYTES = 64 << 20
MAX_BYTES_AT_ONCE = 1 << 30
MAX_MESSAGES = 10_000_000
MAX_PAIRS = 300_000
MAX_LISTED_FLOWS = 3_000_000
"""All-to-all needs no list of its pairs under the flow model."""

_MOST_PLACES_FOR_ALL_SHIFTS = 64
_SHIFTS_AMONG_MANY = 8
_OR_FLOWS = ". The flow model (--model flow) takes a job of this size"
_DEFAULT_MESSAGES = 4
_STAGE_NS_PER_CABLE = 14 * 2 * HOP_LATENCY_NS
"""A stage ends with an idle round trip. One that lasts for 14 of them keeps a link over 90% busy with payload."""


@attrs.frozen
class TrafficPlan:
    """What every job of a traffic run does."""

    pattern: Pattern = "shift"
    message_bytes: int = DEFAULT_MESSAGE_BYTES
    messages: int | None = None
    """The number of messages for each pair. None leaves it to `messages_on`."""
    shifts: int | None = None
    model: Model = "packet"

    def __attrs_post_init__(self) -> None:
        if self.pattern not in get_args(Pattern):
            raise UsageError(f"a pattern is one of {', '.join(get_args(Pattern))}, not {self.pattern!r}")
        if self.model not in get_args(Model):
            raise UsageError(f"a model is one of {', '.join(get_args(Model))}, not {self.model!r}")
        if not all(isinstance(count or 0, Integral) for count in (self.message_bytes, self.messages, self.shifts)):
            raise UsageError("message_bytes, messages and shifts are whole numbers")
        if self.message_bytes < 0 or (self.messages is not None and self.messages < 1):
            raise UsageError("traffic needs at least 1 message for each pair, of at least 0 bytes")
        if self.message_bytes > MAX_MESSAGE_BYTES:
            raise LimitError(f"a message of a pattern has at most {MAX_MESSAGE_BYTES:,} bytes")
        if self.shifts is not None and (self.shifts < 1 or self.pattern != "shift"):
            raise UsageError("shifts is a count from 1, for the shift pattern only")

    def require_fit(self, orders: Sequence[Sequence[End | None]]) -> None:
        """Refuse jobs with these hosts if one is too small, or if together they are too large for the model."""
        hosts = pairs = 0
        for order in orders:
            if (own := len(order) - order.count(None)) < 2:
                raise UsageError(f"traffic needs at least 2 hosts in the manager's subnet, not {own}")
            hosts += own
            pairs += own * {"shift": self._shift_count(len(order)), "all-to-all": own - 1}.get(self.pattern, 1)
        size = f"{self.pattern} between {hosts:,} hosts makes {pairs:,} pairs"
        if self.model == "flow":
            if pairs > MAX_LISTED_FLOWS and self.pattern != "all-to-all":
                raise LimitError(f"{size}; the flow model's limit is {MAX_LISTED_FLOWS:,}")
            return
        if hosts * self.message_bytes > MAX_BYTES_AT_ONCE:
            most_bytes = MAX_BYTES_AT_ONCE // hosts
            raise LimitError(
                f"between {hosts:,} hosts a message has at most {most_bytes:,} bytes, to fit in memory{_OR_FLOWS}"
            )
        if pairs > MAX_PAIRS:
            raise LimitError(f"{size}; the limit is {MAX_PAIRS:,}{_OR_FLOWS}")
        if (messages := pairs * (self.messages or _DEFAULT_MESSAGES)) > MAX_MESSAGES:
            raise LimitError(f"{messages:,} messages are too many; the limit is {MAX_MESSAGES:,}{_OR_FLOWS}")

    def messages_on(self, fabric: Fabric, hosts: Sequence[End], pairs: int) -> int:
        """The messages for each pair. A shift or a ring needs more to show what fast links or a long way can carry."""
        if self.messages is not None or self.pattern not in ("shift", "ring"):
            return self.messages or _DEFAULT_MESSAGES
        links = (link for end in hosts if (link := fabric.nodes[end.guid].links.get(end.port)))
        slowest_mbps = min((link.width * link.speed for link in links), default=0)
        hops = fabric.hops_from(hosts[0])
        stage_bytes = max(hops.get(end.guid, 0) for end in hosts) * _STAGE_NS_PER_CABLE * slowest_mbps // 8000
        wanted = -(-stage_bytes // max(self.message_bytes, DEFAULT_MESSAGE_BYTES))
        return max(min(wanted, MAX_MESSAGES // pairs), _DEFAULT_MESSAGES)

    def stages(self, order: Sequence[End | None], rails: Sequence[list[End]], seed: int) -> list[Stage]:
        """The stages of a job. Each starts when the one before has ended. None in `order` is an empty place."""
        hosts = [end for end in order if end is not None]
        self.require_fit([order])
        if self.pattern == "shift":
            count = self._shift_count(len(order))
            distances = [-(-step * (len(order) - 1) // count) for step in range(1, count + 1)]
            stages = [stage for distance in distances if (stage := _shifted(order, distance))]
            return stages or self.stages(hosts, rails, seed)  # each distance led from every host to an empty place
        if self.pattern == "permutation":
            return [_shifted(Stream(seed, "traffic pattern").shuffled(hosts), 1)]
        if self.pattern == "ring":
            alone = {rail[0] for rail in rails if len(rail) == 1}
            loners = [host for host in hosts if host in alone]
            return [[pair for ring in (*rails, loners) if len(ring) > 1 for pair in _shifted(ring, 1)]]
        if self.pattern == "incast":
            return [[(host, hosts[0]) for host in hosts[1:]]]
        return [[pair for distance in range(1, len(hosts)) for pair in _shifted(hosts, distance)]]

    def _shift_count(self, places: int) -> int:
        return min(self.shifts or (places if places <= _MOST_PLACES_FOR_ALL_SHIFTS else _SHIFTS_AMONG_MANY), places - 1)


def host_order(subnet: Fabric, preferred: Sequence[int | None] = ()) -> list[End | None]:
    """The first port of each compute host: those with the `preferred` port GUIDs, and then the others."""
    hosts = [
        host for host in subnet.hosts if host.kind is NodeKind.HOST and host.links and not host.is_aggregation_node
    ]
    ports = {host.address(min(host.links)).guid: End(host.guid, min(host.links)) for host in hosts}
    order = [None if guid is None else ports.pop(guid, None) for guid in preferred]
    return [*order, *ports.values()] if any(order) else list(ports.values())


def _shifted(order: Sequence[End | None], distance: int) -> Stage:
    pairs = zip(order, [*order[distance:], *order[:distance]], strict=True)
    return [(source, destination) for source, destination in pairs if source and destination]
