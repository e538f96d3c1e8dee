"""The host order, and each compute host's *main path*: the cables by which its traffic comes down from a root.

Compute hosts are taken leaf by leaf, and each leaf is padded with empty places to the size of the fullest. In this
order no two flows of a shift pattern share a link of an intact full-bandwidth tree.

A main path is found by *climbing* from the host to a root. Each switch deals its uplinks out in a round robin, and a
host's *position* says where in that round robin it starts. At a leaf the position is the host's place in the host
order. On each level it is divided by the number of parents, as in D-mod-k routing.

The climb runs on the tree as designed (see `shapes/tree.py`), so that a lost cable displaces only the hosts that would
have taken it. A displaced host takes a cable that has room. If none has, its main path ends there, and its traffic is
spread over all the cables.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from emu.routing.contract import ClimbRule
from emu.routing.shapes.tree import Tree
from emu.routing.topology import HostPort

_Uplink: TypeAlias = tuple[int, int]
"""A parent, and which of the parallel cables to it."""

_Climber: TypeAlias = tuple[int | None, int]
"""A host's column (see `layout.Destinations`; None for padding), and its round-robin position."""


class MainPaths:
    def __init__(self) -> None:
        self.descents: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        """For each switch, the column and the output port of every main path that comes down through it."""
        self.positions: dict[int, dict[int, int]] = collections.defaultdict(dict)
        """By level and column, the round-robin position with which a main path leaves that level."""


def order_hosts(tree: Tree, compute: Sequence[HostPort], rule: ClimbRule) -> list[HostPort | None]:
    """Order the hosts leaf by leaf, with each leaf padded to the fullest. The hosts above the leaves come last."""
    hosts_at = collections.defaultdict(list)
    for host in compute:
        hosts_at[host.switch].append(host)
    leaves = [switch for switch in tree.order if switch in hosts_at and not tree.children[switch]]
    width = max((len(hosts_at[leaf]) for leaf in leaves), default=0)
    host_order: list[HostPort | None] = []
    plane_loads: collections.Counter[tuple[int, int]] = collections.Counter()
    for leaf in leaves:
        hosts = hosts_at.pop(leaf)
        taken = _best_places(tree, leaf, range(len(host_order), len(host_order) + width), len(hosts), plane_loads, rule)
        placed = dict(zip(taken, hosts, strict=True))
        host_order += map(placed.get, range(width))
    return host_order + [host for switch in tree.order for host in hosts_at.get(switch, ())]


def _best_places(
    tree: Tree,
    leaf: int,
    positions: range,
    count: int,
    plane_loads: collections.Counter[tuple[int, int]],
    rule: ClimbRule,
) -> list[int]:
    """Choose the places of a leaf's hosts, so that the padding gets the missing, the shared and the busiest uplinks."""
    if count == len(positions) or not tree.parents[leaf]:
        return list(range(count))
    planes = {parent: plane for plane, parent in enumerate(tree.designed[leaf])}
    sharing: collections.Counter[_Uplink] = collections.Counter()
    ranked = []
    for place, uplink in enumerate(_choose_uplinks(tree, leaf, positions, rule)):
        parent, cable = uplink
        plane = planes[parent], cable
        missing = cable >= len(tree.topology.ports_to[leaf].get(parent, ()))
        ranked.append((missing, sharing[uplink], plane_loads[plane], place, plane))
        sharing[uplink] += 1
    best = sorted(ranked)[:count]
    plane_loads.update(plane for *_, plane in best)
    return sorted(place for *_, place, _ in best)


def climb(tree: Tree, host_order: Sequence[HostPort | None], rule: ClimbRule) -> MainPaths:
    """Lead each compute host up to a root, level by level."""
    paths = MainPaths()
    arrivals = _starts(tree, host_order)
    for switch in tree.order:
        if not (climbers := arrivals.get(switch)) or not tree.parents[switch]:
            continue
        chosen = _choose_uplinks(tree, switch, [position for _, position in climbers], rule)
        uplinks = _move_displaced(tree, switch, climbers, chosen) if rule == "group" else chosen
        links = tree.topology.switches[switch].links
        ports_to = tree.topology.ports_to[switch]
        planes = len(tree.designed[switch])
        positions = paths.positions[tree.levels[switch]]
        for (column, position), uplink in zip(climbers, uplinks, strict=True):
            if uplink is not None:
                parent, cable = uplink
                arrivals[parent].append((column, position // planes))
                if column is not None:
                    paths.descents[parent].append((column, links[ports_to[parent][cable]].peer_port))
                    positions[column] = position
    return paths


def _starts(tree: Tree, host_order: Sequence[HostPort | None]) -> dict[int, list[_Climber]]:
    """The climbers that start at each switch, padding included."""
    starts: dict[int, list[_Climber]] = collections.defaultdict(list)
    hosts = [host for host in host_order if host]
    leaves = collections.Counter(host.switch for host in hosts if not tree.children[host.switch])
    width = max(leaves.values(), default=0)
    switches = [leaf for leaf in leaves for _ in range(width)] + [host.switch for host in hosts[leaves.total() :]]
    columns = iter(range(len(hosts)))
    for place, (switch, host) in enumerate(zip(switches, host_order, strict=True)):
        starts[switch].append((next(columns) if host else None, place))
    return starts


def _choose_uplinks(tree: Tree, switch: int, positions: Sequence[int], rule: ClimbRule) -> list[_Uplink]:
    """For each position, choose the least loaded parent and cable; or under the `port` rule, simply the next cable."""
    if rule == "port":
        cables = _cables(tree, switch)
        return [cables[at % len(cables)] for at in range(len(positions))]
    parents = list(tree.designed[switch])
    widths = tuple(tree.designed[switch].values())
    period = len(widths) * math.lcm(*widths)
    return [
        (parents[group], cable)
        for group, cable in _least_loaded(widths, tuple(position % period for position in positions))
    ]


@functools.lru_cache(maxsize=256)
def _least_loaded(widths: tuple[int, ...], positions: tuple[int, ...]) -> list[tuple[int, int]]:
    """Choose the parent and the cable for each position. It is cached, as most switches of a tree ask the same."""
    loads = [0] * len(widths)
    cable_loads = [[0] * width for width in widths]
    groups = [_take_least(loads, position) for position in positions]
    return [
        (at, _take_least(cable_loads[at], position // len(widths)))
        for at, position in zip(groups, positions, strict=True)
    ]


def _take_least(loads: list[int], position: int) -> int:
    """Count one more on the least loaded, looking round from `position`, and return its index."""
    least = min(loads)
    start = position % len(loads)
    at = start if loads[start] == least else (start + (loads[start:] + loads[:start]).index(least)) % len(loads)
    loads[at] += 1
    return at


def _cables(tree: Tree, switch: int) -> list[_Uplink]:
    ports_to = tree.topology.ports_to[switch]
    return [(parent, cable) for parent in tree.parents[switch] for cable in range(len(ports_to[parent]))]


def _move_displaced(tree: Tree, switch: int, climbers: list[_Climber], chosen: list[_Uplink]) -> list[_Uplink | None]:
    """Move the hosts off the cables that are missing, or that have their even share already."""
    cables = _cables(tree, switch)
    hosts = sum(column is not None for column, _ in climbers)
    room = dict.fromkeys(cables, _share(hosts, len(cables), sum(tree.designed[switch].values()) - len(cables)))
    uplinks: list[_Uplink | None] = list(chosen)
    displaced = []
    for at, ((column, _), uplink) in enumerate(zip(climbers, chosen, strict=True)):
        if column is None:
            continue
        if room.get(uplink):
            room[uplink] -= 1
        else:
            displaced.append(at)
    for at in displaced:
        start = climbers[at][1] % len(cables)
        roomiest = max(cables[start:] + cables[:start], key=room.__getitem__)
        uplinks[at] = roomiest if room[roomiest] else None
        room[roomiest] = max(0, room[roomiest] - 1)
    return uplinks


def _share(hosts: int, cables: int, missing: int) -> int:
    """The most main paths that one cable may take.

    If only a few hosts are left over after an even share, they get no main path. If many are, the tree is
    oversubscribed by design, and each cable takes one more.
    """
    share, left_over = divmod(hosts, cables)
    return max(1, share + (left_over > missing + max(2, cables // 4)))
