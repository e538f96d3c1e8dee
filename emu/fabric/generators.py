"""Generators of tori, meshes, fat-trees, irregular fabrics, rail-optimised trees and dragonflies.

Hosts are named host-0, host-1 and so on, except in a rail-optimised tree, and the first host is the first node. Adding
machines to a rail-optimised tree, or groups to a dragonfly, changes no name, port or GUID of what was there.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Unpack

from emu.base.errors import LimitError, UsageError
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.randomness import Stream
from emu.fabric.blueprint import Blueprint, Trunk, Variation, build, require_at_least, require_within_limits
from emu.fabric.model import Fabric

_MAX_LEVELS = MAX_DIRECTED_HOPS // 2  # a directed route may have to go up the tree and down again
_STABLE_GUIDS: Variation = {"guids": "stable"}


def torus(
    dims: Sequence[int],
    *,
    hosts: int = 1,
    parallel: int | Sequence[int] = 1,
    wrap: bool | Sequence[bool] = True,
    **variation: Unpack[Variation],
) -> Fabric:
    """Generate a torus.

    A grid of switches named `sw-X-Y-...`, each with `hosts` hosts. `parallel` and `wrap` may be per dimension.

    A dimension of two has no cable that wraps: it would only repeat the one between its two switches.
    """
    if not dims:
        raise UsageError("a grid needs at least one dimension")
    for size in dims:
        require_at_least(1, dimension=size)
    require_at_least(0, hosts=hosts)
    cables = _one_each("parallel", parallel, len(dims), least=1)
    wraps = _one_each("wrap", wrap, len(dims), least=0)
    trunk_ports = 2 * sum(cables)
    count = math.prod(dims)
    require_within_limits(count, count * hosts, trunk_ports + hosts)

    plan = Blueprint()
    # For each dimension: how far apart neighbours are in the list of switches, and the first port that it uses.
    axes = [(math.prod(dims[axis + 1 :]), 2 * sum(cables[:axis]) + 1) for axis in range(len(dims))]
    for switch, place in enumerate(itertools.product(*map(range, dims))):
        plan.switches.append(("sw-" + "-".join(map(str, place)), trunk_ports + hosts))
        plan.hosts += [(switch, trunk_ports + 1 + host) for host in range(hosts)]
        for at, size, wrapped, group, (stride, first) in zip(place, dims, wraps, cables, axes, strict=True):
            if at + 1 < size or (wrapped and size > 2):
                ahead = switch + stride * ((at + 1) % size - at)
                plan.trunks += [Trunk(switch, port, ahead, port + group) for port in range(first, first + group)]
    return build(plan, **variation)


def mesh(
    dims: Sequence[int],
    *,
    hosts: int = 1,
    parallel: int | Sequence[int] = 1,
    wrap: bool | Sequence[bool] = False,
    **variation: Unpack[Variation],
) -> Fabric:
    """Generate a mesh, which is a torus without the cables that wrap."""
    return torus(dims, hosts=hosts, parallel=parallel, wrap=wrap, **variation)


def fat_tree(
    radix: int | None = None,
    levels: int | None = None,
    *,
    down: Sequence[int] | None = None,
    up: int | Sequence[int] | None = None,
    parallel: int | Sequence[int] = 1,
    **variation: Unpack[Variation],
) -> Fabric:
    """Generate a fat-tree.

    With `radix`, it is the largest full-bandwidth tree of `levels` (2 by default) for switches with that many ports.
    Otherwise `down` and `up` describe each level.

    From the leaves upward, `down` is a switch's number of children (hosts, for a leaf), `up` its number of parents,
    and `parallel` its cables to each parent. Switches are named `leaf-N`, `spine-N` and, with three levels, `core-N`;
    in a higher tree the levels between the leaves and the cores are `spine1-N`, `spine2-N` and so on.
    """
    if down is None and radix is not None and up is None:
        down, up = _by_radix(radix, 2 if levels is None else levels, parallel)
    elif not down or radix is not None or levels not in (None, len(down)):
        raise UsageError("a fat-tree takes either radix and levels, or down and up with a number for each level")
    height = _checked_height(len(down))
    children = _one_each("down", down, height, least=1)
    parents = [*_one_each("up", children[:-1] if up is None else up, height - 1, least=1), 0]
    # cables[level] is the number of cables from a switch at that level to each of its children.
    cables = [1, *_one_each("parallel", parallel, height - 1, least=1), 0]

    # A level is made of subtrees, each of which has `peers` switches at that level.
    peers = [math.prod(parents[:level]) for level in range(height)]
    counts = [peers[level] * math.prod(children[level + 1 :]) for level in range(height)]
    down_ports = [children[level] * cables[level] for level in range(height)]
    ports = [down_ports[level] + parents[level] * cables[level + 1] for level in range(height)]
    require_within_limits(sum(counts), math.prod(children), max(ports))

    plan = Blueprint(hosts=list(itertools.product(range(counts[0]), range(1, children[0] + 1))))
    for level in range(height):
        first = len(plan.switches)
        group = cables[level + 1]
        plan.switches += [(f"{_role(level, height)}-{index}", ports[level]) for index in range(counts[level])]
        for index, parent in itertools.product(range(counts[level]), range(parents[level])):
            subtree, peer = divmod(index, peers[level])
            wider_subtree, child = divmod(subtree, children[level + 1])
            above = len(plan.switches) + wider_subtree * peers[level + 1] + peer * parents[level] + parent
            for cable in range(1, group + 1):
                up_port = down_ports[level] + parent * group + cable
                plan.trunks.append(Trunk(first + index, up_port, above, child * group + cable))
    return build(plan, **variation)


def irregular(switches: int, *, degree: int = 4, hosts: int = 1, **variation: Unpack[Variation]) -> Fabric:
    """Generate a random connected fabric.

    Each switch `sw-N` has `hosts` hosts, and up to `degree` cables to other switches."""
    require_at_least(1, switches=switches)
    require_at_least(2 if switches > 2 else 1, degree=degree)
    require_at_least(0, hosts=hosts)
    require_within_limits(switches, switches * hosts, degree + hosts)

    plan = Blueprint([(f"sw-{index}", degree + hosts) for index in range(switches)])
    plan.hosts = list(itertools.product(range(switches), range(degree + 1, degree + hosts + 1)))
    stream = Stream(variation.get("seed", 0), "irregular")
    free = [(0, port) for port in range(1, degree + 1)]
    for switch in range(1, switches):  # a random tree first, which keeps the fabric connected
        at = stream.below(len(free))
        free[at], free[-1] = free[-1], free[at]
        plan.trunks.append(Trunk(*free.pop(), switch, 1))
        free += [(switch, port) for port in range(2, degree + 1)]
    free = stream.shuffled(free)
    plan.trunks += [Trunk(*a, *b) for a, b in zip(free[::2], free[1::2], strict=False) if a[0] != b[0]]
    return build(plan, **variation)


def rail_tree(
    machines: int,
    *,
    rails: int = 8,
    group: int = 32,
    spines: int | None = None,
    parallel: int = 1,
    **variation: Unpack[Variation],
) -> Fabric:
    """Generate machines with an adapter `node-M HCA-R` on each rail, where a `group` of them shares `leaf-G-R`.

    Every leaf has `parallel` cables to every spine. By default there are enough spines for full bandwidth.
    """
    require_at_least(1, machines=machines, rails=rails, group=group, parallel=parallel)
    spines = _divided_up(group, parallel) if spines is None else spines
    require_at_least(1, spines=spines)
    leaves = _divided_up(machines, group) * rails
    leaf_ports = group + spines * parallel
    require_within_limits(leaves + spines, machines * rails, max(leaf_ports, leaves * parallel))

    plan = Blueprint([(f"leaf-{leaf // rails}-{leaf % rails + 1}", leaf_ports) for leaf in range(leaves)])
    plan.switches += [(f"spine-{spine}", leaves * parallel) for spine in range(spines)]
    for machine, rail in itertools.product(range(machines), range(rails)):
        plan.hosts.append((machine // group * rails + rail, machine % group + 1))
        plan.host_names.append(f"node-{machine} HCA-{rail + 1}")
    for leaf, spine, cable in itertools.product(range(leaves), range(spines), range(1, parallel + 1)):
        plan.trunks.append(Trunk(leaf, group + spine * parallel + cable, leaves + spine, leaf * parallel + cable))
    return build(plan, **(_STABLE_GUIDS | variation))


def dragonfly(
    groups: int, *, switches: int = 4, hosts: int = 2, parallel: int = 1, **variation: Unpack[Variation]
) -> Fabric:
    """Generate fully connected groups of switches `sw-G-N`. `parallel` cables join any two groups."""
    require_at_least(1, groups=groups, switches=switches, parallel=parallel)
    require_at_least(0, hosts=hosts)
    local_ports = hosts + switches - 1
    ports = max(1, local_ports + _divided_up((groups - 1) * parallel, switches))
    require_within_limits(groups * switches, groups * switches * hosts, ports)

    plan = Blueprint([(f"sw-{group}-{at}", ports) for group in range(groups) for at in range(switches)])
    plan.hosts = list(itertools.product(range(groups * switches), range(1, hosts + 1)))
    members = [range(first, first + switches) for first in range(0, groups * switches, switches)]
    for group, (a, b) in itertools.product(members, itertools.combinations(range(switches), 2)):
        plan.trunks.append(Trunk(group[a], hosts + b, group[b], hosts + a + 1))
    plan.trunks += _global_trunks(members, local_ports, parallel)
    return build(plan, **(_STABLE_GUIDS | variation))


def dragonfly_plus(
    groups: int,
    *,
    leaves: int = 4,
    spines: int | None = None,
    hosts: int = 4,
    parallel: int | None = None,
    **variation: Unpack[Variation],
) -> Fabric:
    """Generate groups that are trees of `leaf-G-N` and `spine-G-N`. `parallel` cables join the spines of any two.

    By default a group has as many spines as leaves, and each spine has a cable to every other group.
    """
    spines = leaves if spines is None else spines
    parallel = spines if parallel is None else parallel
    require_at_least(1, groups=groups, leaves=leaves, spines=spines, parallel=parallel)
    require_at_least(0, hosts=hosts)
    size = leaves + spines
    spine_ports = leaves + _divided_up((groups - 1) * parallel, spines)
    require_within_limits(groups * size, groups * leaves * hosts, max(hosts + spines, spine_ports))

    plan = Blueprint()
    for group in range(groups):
        first = group * size
        plan.switches += [(f"leaf-{group}-{leaf}", hosts + spines) for leaf in range(leaves)]
        plan.switches += [(f"spine-{group}-{spine}", spine_ports) for spine in range(spines)]
        plan.hosts += itertools.product(range(first, first + leaves), range(1, hosts + 1))
        for leaf, spine in itertools.product(range(leaves), range(spines)):
            plan.trunks.append(Trunk(first + leaf, hosts + spine + 1, first + leaves + spine, leaf + 1))
    members = [range(first + leaves, first + size) for first in range(0, groups * size, size)]
    plan.trunks += _global_trunks(members, leaves, parallel)
    return build(plan, **(_STABLE_GUIDS | variation))


def _divided_up(total: int, divisor: int) -> int:
    return -(-total // divisor)


def _global_trunks(groups: list[range], ports_before: int, parallel: int) -> Iterator[Trunk]:
    """Cable a dragonfly's groups together. `groups` has, for each group, the switches that take global cables.

    A group spreads its cables over those switches round-robin, in the order of the far groups. So adding a group moves
    no existing cable. The global cables use the ports after the first `ports_before`.
    """

    def end(group: int, slot: int) -> tuple[int, int]:
        port, switch = divmod(slot, len(groups[group]))
        return groups[group][switch], ports_before + port + 1

    for (a, b), cable in itertools.product(itertools.combinations(range(len(groups)), 2), range(parallel)):
        yield Trunk(*end(a, (b - 1) * parallel + cable), *end(b, a * parallel + cable))


def _by_radix(radix: int, levels: int, parallel: int | Sequence[int]) -> tuple[list[int], list[int]]:
    """The `down` and `up` of the largest full-bandwidth tree."""
    require_at_least(2, radix=radix)
    groups = _one_each("parallel", parallel, _checked_height(levels) - 1, least=1)
    if any(radix % (2 * group) for group in groups):
        raise UsageError(f"half of the ports lead up, in whole groups of parallel cables; {radix} cannot be split so")
    down = [radix // 2 // group for group in (1, *groups)]
    down[-1] = radix // (groups[-1] if groups else 1)
    return down, [radix // 2 // group for group in groups]


def _checked_height(levels: int) -> int:
    require_at_least(1, levels=levels)
    if levels > _MAX_LEVELS:
        raise LimitError(f"a directed route cannot cross a tree of more than {_MAX_LEVELS} levels")
    return levels


def _role(level: int, height: int) -> str:
    if level == 0:
        return "leaf"
    if level == height - 1 and height > 2:
        return "core"
    return "spine" if height <= 3 else f"spine{level}"


def _one_each(name: str, given: int | Sequence[int], count: int, least: int) -> list[int]:
    """Check an option that is one number for all dimensions or levels, or a number for each."""
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise UsageError(f"{name} needs one number for all, or {count} of them, not {len(values)}")
    for value in values:
        require_at_least(least, **{name: value})
    return values
