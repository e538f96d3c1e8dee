"""Tori, meshes, fat-trees and irregular fabrics. Hosts are named host-0, host-1, ..., and host-0 is the first node."""

import itertools
import math
from collections.abc import Sequence
from typing import Unpack

from emu.base.errors import LimitError, UsageError
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.randomness import Stream
from emu.fabric.blueprint import Blueprint, Trunk, Variation, build, require_at_least, require_within_limits
from emu.fabric.model import Fabric

_MAX_LEVELS = MAX_DIRECTED_HOPS // 2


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
    trunk_ports, count = 2 * sum(cables), math.prod(dims)
    require_within_limits(count, count * hosts, trunk_ports + hosts)

    plan = Blueprint()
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

    The largest full-bandwidth tree of `levels` (2 by default) for switches with `radix` ports, or a tree by level.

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
    cables = [1, *_one_each("parallel", parallel, height - 1, least=1), 0]

    # A level is made of subtrees, each of which has `peers` switches at that level.
    peers = [math.prod(parents[:level]) for level in range(height)]
    counts = [peers[level] * math.prod(children[level + 1 :]) for level in range(height)]
    down_ports = [children[level] * cables[level] for level in range(height)]
    ports = [down_ports[level] + parents[level] * cables[level + 1] for level in range(height)]
    require_within_limits(sum(counts), math.prod(children), max(ports))

    plan = Blueprint(hosts=list(itertools.product(range(counts[0]), range(1, children[0] + 1))))
    for level in range(height):
        first, role, group = len(plan.switches), _role(level, height), cables[level + 1]
        plan.switches += [(f"{role}-{index}", ports[level]) for index in range(counts[level])]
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


def _by_radix(radix: int, levels: int, parallel: int | Sequence[int]) -> tuple[list[int], list[int]]:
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
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise UsageError(f"{name} needs one number for all, or {count} of them, not {len(values)}")
    for value in values:
        require_at_least(least, **{name: value})
    return values
