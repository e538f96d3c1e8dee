"""What the generators share. Each fills in a `Blueprint`, which `build` host_counts into a fabric.

`build` adds GUIDs, shuffles ports, and makes the defects that were asked for: missing cables and missing switches.

Nodes that come without a GUID, here or from a file, get a locally administered one, which no real device has.
"""

import collections
import hashlib
import heapq
from collections.abc import Container
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

import attrs

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, WIDTHS, NodeKind, Speed
from emu.base.errors import LimitError, UsageError
from emu.base.graphs import DisjointSets
from emu.base.limits import MAX_PORTS, MAX_TABLE_ENTRIES, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.base.text import counted
from emu.fabric.model import Address, Fabric, Link, Node

Shuffle: TypeAlias = Literal["none", "ports", "guids", "all"]
Guids: TypeAlias = Literal["serial", "stable"]

_LOCAL_GUID = 0x02 << 56  # the locally administered bit of an EUI-64
_GUID_STEP = 0x100  # leaves room for a host's port GUIDs

# FDR10 is a vendor's own speed, and tools ask about it only of that vendor's devices: here SwitchX and ConnectX-3.
_FDR10_VENDOR = 0x2C9
_FDR10_DEVICES = {NodeKind.SWITCH: 0xC738, NodeKind.HOST: 0x1003}


class Variation(TypedDict, total=False):
    """The options that every generator takes."""

    seed: int
    cut: int
    """How many cables between switches are missing."""
    drop: int
    """How many switches are missing, with their hosts."""
    shuffle: Shuffle
    guids: Guids
    """`serial` numbers the nodes in order. `stable` hashes a node's place, so its GUID stays as the fabric grows."""
    width: int
    speed: Speed | str


class Trunk(NamedTuple):
    """A cable between two switches, which are given by their index."""

    a: int
    a_port: int
    b: int
    b_port: int


@attrs.define(eq=False, repr=False)
class Blueprint:
    """A topology without GUIDs or link rates. A switch is given by its index in `switches`."""

    switches: list[tuple[str, int]] = attrs.Factory(list)
    """Each switch's name and port count."""
    trunks: list[Trunk] = attrs.Factory(list)
    hosts: list[tuple[int, int]] = attrs.Factory(list)
    """Each host's switch, and the port on it."""
    host_names: list[str] = attrs.Factory(list)
    """The hosts' names. If this is empty, they are `host-0`, `host-1` and so on."""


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
    """Check a width and a speed, which may be given by name."""
    if width not in WIDTHS:
        raise UsageError(f"width is one of {', '.join(map(str, WIDTHS))}, not {width!r}")
    return width, as_speed(speed)


def as_speed(speed: Speed | str) -> Speed:
    name = speed.name if isinstance(speed, Speed) else str(speed).upper()
    if name not in Speed.__members__:
        raise UsageError(f"speed is one of {', '.join(Speed.__members__)}, not {speed!r}")
    return Speed[name]


def serial_guid(kind: NodeKind, serial: int) -> int:
    """Make up a GUID by counting. Switches have a series of their own."""
    series = 2 if kind is NodeKind.SWITCH else 1
    return (_LOCAL_GUID | series << 32) + _GUID_STEP * (serial + 1)


def stable_guid(kind: NodeKind, place: str, taken: Container[int]) -> int:
    """Make up a GUID that follows from a node's name or place alone, whatever else the fabric holds."""
    digest = hashlib.sha256(f"{kind.value} {place}".encode(errors="replace")).digest()
    guid = _LOCAL_GUID | int.from_bytes(digest[:6]) * _GUID_STEP
    while guid in taken:
        guid += _GUID_STEP
    return guid


def generated_node(kind: NodeKind, guid: int, name: str, port_count: int) -> Node:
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
    guids: Guids = "serial",
    width: int = DEFAULT_WIDTH,
    speed: Speed | str = DEFAULT_SPEED,
) -> Fabric:
    """Make the fabric. Defects change no name, GUID or port, so it is a subset of the intact fabric of that seed."""
    require_at_least(0, cut=cut, drop=drop)
    if shuffle not in get_args(Shuffle):
        raise UsageError(f"shuffle is one of {', '.join(get_args(Shuffle))}, not {shuffle!r}")
    if guids not in get_args(Guids):
        raise UsageError(f"guids is one of {', '.join(get_args(Guids))}, not {guids!r}")
    width, speed = link_rate(width, speed)
    if shuffle in ("ports", "all"):
        plan = _with_shuffled_ports(plan, Stream(seed, "ports"))
    switches, hosts = _nodes(plan, guids, Stream(seed, "guids") if shuffle in ("guids", "all") else None)
    if speed is Speed.FDR10:
        for node in (*switches, *hosts):
            node.vendor_id = _FDR10_VENDOR
            node.device_id = _FDR10_DEVICES[node.kind]
    dropped = _dropped_switches(plan, drop, Stream(seed, "drop")) if drop else set()
    trunks = [trunk for trunk in plan.trunks if trunk.a not in dropped and trunk.b not in dropped]
    if cut:
        trunks = _without_random_trunks(trunks, cut, len(switches), Stream(seed, "cut"))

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


def _nodes(plan: Blueprint, scheme: Guids, shuffler: Stream | None) -> tuple[list[Node], list[Node]]:
    def made(kind: NodeKind, nodes: list[tuple[str, int]], guids: list[int]) -> list[Node]:
        guids = [guids[at] for at in shuffler.shuffled(range(len(guids)))] if shuffler else guids
        return [generated_node(kind, guid, *node) for guid, node in zip(guids, nodes, strict=True)]

    switch_guids, host_guids = _stable_guids(plan) if scheme == "stable" else _serial_guids(plan)
    hosts = [(name, 1) for name in plan.host_names or (f"host-{number}" for number in range(len(plan.hosts)))]
    return made(NodeKind.SWITCH, plan.switches, switch_guids), made(NodeKind.HOST, hosts, host_guids)


def _serial_guids(plan: Blueprint) -> tuple[list[int], list[int]]:
    switches = [serial_guid(NodeKind.SWITCH, serial) for serial in range(len(plan.switches))]
    return switches, [serial_guid(NodeKind.HOST, serial) for serial in range(len(plan.hosts))]


def _stable_guids(plan: Blueprint) -> tuple[list[int], list[int]]:
    """A switch's GUID follows from its name, and a host's from its switch and its position among the hosts there."""
    guids: dict[int, None] = {}
    for name, _ in plan.switches:
        guids[stable_guid(NodeKind.SWITCH, name, guids)] = None
    host_counts = collections.Counter[int]()
    for home, _ in plan.hosts:
        host_counts[home] += 1
        guids[stable_guid(NodeKind.HOST, f"{plan.switches[home][0]} {host_counts[home]}", guids)] = None
    return list(guids)[: len(plan.switches)], list(guids)[len(plan.switches) :]


def _with_shuffled_ports(plan: Blueprint, stream: Stream) -> Blueprint:
    moved = [[0, *stream.shuffled(range(1, port_count + 1))] for _, port_count in plan.switches]
    trunks = [Trunk(a, moved[a][a_port], b, moved[b][b_port]) for a, a_port, b, b_port in plan.trunks]
    return attrs.evolve(plan, trunks=trunks, hosts=[(home, moved[home][port]) for home, port in plan.hosts])


def _dropped_switches(plan: Blueprint, count: int, stream: Stream) -> set[int]:
    """Choose switches to drop, so that the rest stay connected.

    The switches to keep are chosen instead. Starting from switch 0, each step keeps a random neighbour of the switches
    kept so far, and prefers a neighbour that has hosts.
    """
    total = len(plan.switches)
    if count >= total:
        raise UsageError(f"cannot drop {count:,} of {counted(total, 'switch')}: one must stay")
    neighbours: list[list[int]] = [[] for _ in range(total)]
    for trunk in plan.trunks:
        neighbours[trunk.a].append(trunk.b)
        neighbours[trunk.b].append(trunk.a)
    with_hosts = {home for home, _ in plan.hosts}
    rank = stream.shuffled(range(total))
    frontier = [(False, 0, 0)]  # a heap of (has no hosts, rank, switch)
    seen = {0}
    dropped = set(range(total))
    while len(dropped) > count:
        switch = heapq.heappop(frontier)[2]
        dropped.remove(switch)
        for other in neighbours[switch]:
            if other not in seen:
                seen.add(other)
                heapq.heappush(frontier, (other not in with_hosts, rank[other], other))
    return dropped


def _without_random_trunks(trunks: list[Trunk], count: int, switch_count: int, stream: Stream) -> list[Trunk]:
    """Cut `count` cables, but none of a random spanning tree, so that the fabric stays connected."""
    pieces = DisjointSets(range(switch_count))
    spare = []
    for trunk in stream.shuffled(trunks):
        if pieces.find(trunk.a) == pieces.find(trunk.b):
            spare.append(trunk)
        else:
            pieces.join(trunk.a, [trunk.b])
    if count > len(spare):
        raise UsageError(f"cannot cut {counted(count, 'cable')}: past {len(spare):,} the fabric falls apart")
    gone = set(spare[-count:])
    return [trunk for trunk in trunks if trunk not in gone]
