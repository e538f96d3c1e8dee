"""A generator's wiring plan, and how it becomes a fabric with defects, shuffled ports and GUIDs."""

import heapq
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

import attrs

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, NodeKind, Speed
from emu.base.errors import LimitError, UsageError
from emu.base.limits import MAX_PORTS, MAX_TABLE_ENTRIES, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.base.text import counted
from emu.fabric.model import Address, Fabric, Link, Node

Shuffle: TypeAlias = Literal["none", "ports", "guids", "all"]

# Locally administered, so that no real device has them. The step leaves room for a host's port GUIDs.
_GUID_BASE = {NodeKind.SWITCH: 0x0200_0002_0000_0000, NodeKind.HOST: 0x0200_0001_0000_0000}
_GUID_STEP = 0x100


class Variation(TypedDict, total=False):
    """The options that every generator takes."""

    seed: int
    cut: int
    """How many cables between switches are missing."""
    drop: int
    """How many switches are missing, with their hosts."""
    shuffle: Shuffle
    width: int
    speed: Speed | str


class Trunk(NamedTuple):
    """A cable between two switches, which are given by their index."""

    a: int
    a_port: int
    b: int
    b_port: int


@attrs.define
class Blueprint:
    switches: list[tuple[str, int]] = attrs.Factory(list)
    """Each switch's name and port count."""
    trunks: list[Trunk] = attrs.Factory(list)
    hosts: list[tuple[int, int]] = attrs.Factory(list)
    """Each host's switch, and the port on it."""


def require_at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int) or value < least:
            raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}")


def require_within_limits(switches: int, hosts: int, most_ports: int) -> None:
    """Refuse a size before anything is built."""
    lids = switches + hosts
    if lids > MAX_UNICAST_LID:
        needed = f"{lids:,}" if lids < 10**15 else "over 10^15"
        raise LimitError(f"this fabric needs {needed} LIDs, and a subnet has only {MAX_UNICAST_LID:,}")
    if most_ports > MAX_PORTS:
        raise LimitError(f"this fabric needs switches with {most_ports:,} ports, and the limit is {MAX_PORTS}")
    if switches * lids > MAX_TABLE_ENTRIES:
        raise LimitError(f"this fabric needs {switches * lids:,} table entries, and the limit is {MAX_TABLE_ENTRIES:,}")


def link_rate(width: int, speed: Speed | str) -> tuple[int, Speed]:
    """A checked width and speed. The speed may be given by name."""
    if width not in WIDTHS:
        raise UsageError(f"width is one of {', '.join(map(str, WIDTHS))}, not {width!r}")
    return width, as_speed(speed)


def as_speed(speed: Speed | str) -> Speed:
    name = speed.name if isinstance(speed, Speed) else str(speed).upper()
    if name not in Speed.__members__:
        raise UsageError(f"speed is one of {', '.join(Speed.__members__)}, not {speed!r}")
    return Speed[name]


def generated_node(kind: NodeKind, serial: int, name: str, port_count: int) -> Node:
    guid = _GUID_BASE.get(kind, _GUID_BASE[NodeKind.HOST]) + _GUID_STEP * (serial + 1)
    node = Node(guid, kind, name, port_count, guid)
    if kind is NodeKind.SWITCH:
        node.addresses[0] = Address(guid)
    return node


def build(
    plan: Blueprint,
    *,
    seed: int = 0,
    cut: int = 0,
    drop: int = 0,
    shuffle: Shuffle = "none",
    width: int = DEFAULT_WIDTH,
    speed: Speed | str = DEFAULT_SPEED,
) -> Fabric:
    """Defects change no name, GUID or port, so a damaged fabric is a part of the intact one with the same seed."""
    require_at_least(0, cut=cut, drop=drop)
    if shuffle not in get_args(Shuffle):
        raise UsageError(f"shuffle is one of {', '.join(get_args(Shuffle))}, not {shuffle!r}")
    width, speed = link_rate(width, speed)
    if shuffle in ("ports", "all"):
        plan = _with_shuffled_ports(plan, Stream(seed, "ports"))
    switches, hosts = _nodes(plan, Stream(seed, "guids") if shuffle in ("guids", "all") else None)
    dropped = _dropped_switches(plan, drop, Stream(seed, "drop")) if drop else set()
    trunks = [trunk for trunk in plan.trunks if trunk.a not in dropped and trunk.b not in dropped]
    if cut:
        trunks = _without_some(trunks, cut, len(switches), Stream(seed, "cut"))

    for a, a_port, b, b_port in trunks:
        switches[a].links[a_port] = Link(switches[b].guid, b_port, width, speed)
        switches[b].links[b_port] = Link(switches[a].guid, a_port, width, speed)
    for host, (home, port) in zip(hosts, plan.hosts, strict=True):
        if home not in dropped:
            host.addresses[1] = Address(host.guid + 1)
            host.links[1] = Link(switches[home].guid, port, width, speed)
            switches[home].links[port] = Link(host.guid, 1, width, speed)
    hosts = [host for host in hosts if host.links]
    switches = [switch for index, switch in enumerate(switches) if index not in dropped]
    return Fabric({node.guid: node for node in (*hosts[:1], *switches, *hosts[1:])})


def _nodes(plan: Blueprint, shuffler: Stream | None) -> tuple[list[Node], list[Node]]:
    def serials(count: int) -> list[int]:
        return shuffler.shuffled(range(count)) if shuffler else list(range(count))

    numbered = zip(serials(len(plan.switches)), plan.switches, strict=True)
    switches = [generated_node(NodeKind.SWITCH, serial, name, ports) for serial, (name, ports) in numbered]
    hosts = [generated_node(NodeKind.HOST, serial, f"host-{n}", 1) for n, serial in enumerate(serials(len(plan.hosts)))]
    return switches, hosts


def _with_shuffled_ports(plan: Blueprint, stream: Stream) -> Blueprint:
    moved = [[0, *stream.shuffled(range(1, port_count + 1))] for _, port_count in plan.switches]
    trunks = [Trunk(a, moved[a][a_port], b, moved[b][b_port]) for a, a_port, b, b_port in plan.trunks]
    return Blueprint(plan.switches, trunks, [(home, moved[home][port]) for home, port in plan.hosts])


def _dropped_switches(plan: Blueprint, count: int, stream: Stream) -> set[int]:
    """Grow the part that stays outward from the first switch, in a random order of preference, so it is connected."""
    total = len(plan.switches)
    if count >= total:
        raise UsageError(f"cannot drop {count:,} of {counted(total, 'switch')}: one must stay")
    neighbours: list[list[int]] = [[] for _ in range(total)]
    for trunk in plan.trunks:
        neighbours[trunk.a].append(trunk.b)
        neighbours[trunk.b].append(trunk.a)
    homes = {home for home, _ in plan.hosts}
    rank = stream.shuffled(range(total))
    frontier, seen, dropped = [(False, 0, 0)], {0}, set(range(total))
    while len(dropped) > count:
        switch = heapq.heappop(frontier)[2]
        dropped.remove(switch)
        for other in neighbours[switch]:
            if other not in seen:
                seen.add(other)
                heapq.heappush(frontier, (other not in homes, rank[other], other))
    return dropped


def _without_some(trunks: list[Trunk], count: int, switch_count: int, stream: Stream) -> list[Trunk]:
    """Cut cables in a random order, but spare the spanning tree that the end of that order makes."""
    leader = list(range(switch_count))

    def leader_of(switch: int) -> int:
        while leader[switch] != switch:
            leader[switch] = leader[leader[switch]]
            switch = leader[switch]
        return switch

    spare = []
    for trunk in stream.shuffled(trunks):
        a, b = leader_of(trunk.a), leader_of(trunk.b)
        if a == b:
            spare.append(trunk)
        leader[a] = b
    if count > len(spare):
        raise UsageError(f"cannot cut {counted(count, 'cable')}: past {len(spare):,} the fabric falls apart")
    gone = set(spare[-count:])
    return [trunk for trunk in trunks if trunk not in gone]
