"""Machines that are cabled unlike their neighbours.

In a rail-optimised fabric the machines of a group put their first adapters on one leaf, their second on the next, and
so on. No plan is needed to see a slip: an adapter is astray if the other machines on its leaf agree that the adapter of
that name goes on another.
"""

import collections
from typing import TypeAlias

from emu.fabric.model import End, Fabric
from emu.fabric.names import machine_and_adapter

_MOST_WARNINGS = 10
_LEAST_NEIGHBOURS = 2


_Plug: TypeAlias = tuple[str, str, int]
"""A machine, its adapter (with the port, unless that is 1), and the port of the leaf."""


def rail_warnings(fabric: Fabric) -> list[str]:
    """One for each machine that has an adapter on another rail than its neighbours have it."""
    on_leaf = _plugs_by_leaf(fabric)
    leaf_of = {(machine, adapter): leaf for leaf, plugs in on_leaf.items() for machine, adapter, _ in plugs}
    astray = collections.defaultdict(list)
    for leaf, plugs in on_leaf.items():
        counts = collections.Counter([adapter for _, adapter, _ in plugs])
        [(usual, most)] = counts.most_common(1)
        for machine, adapter, port in plugs if len(counts) > 1 else ():
            others = {other for other, _, _ in plugs} - {machine} if 2 * counts[adapter] <= most else ()
            agreed = _agreed([leaf_of[other, adapter] for other in others if (other, adapter) in leaf_of])
            if agreed is not None and agreed != leaf:
                where = f"{adapter} is on {fabric.label(End(leaf, port))}, where they have {usual}"
                astray[machine].append(f"{where}, and belongs on {fabric.nodes[agreed].label}")
    warnings = [
        f"{machine} is on other rails than its neighbours: {'; '.join(sorted(slips))}"
        for machine, slips in sorted(astray.items())
    ]
    if (surplus := len(warnings) - _MOST_WARNINGS) > 1:
        warnings[_MOST_WARNINGS:] = [f"and so are {surplus:,} more machines"]
    return warnings


def _plugs_by_leaf(fabric: Fabric) -> dict[int, list[_Plug]]:
    """A name such as `localhost HCA-1`, which several adapters have, tells nothing."""
    on_leaf = collections.defaultdict(list)
    for host in fabric.hosts:
        if " " in host.name and not host.shares_name:
            machine, adapter = machine_and_adapter(host.name)
            for port, link in host.links.items() if adapter else ():
                on_leaf[link[0]].append((machine, adapter if port == 1 else f"{adapter}:{port}", link[1]))
    return on_leaf


def _agreed(leaves: list[int]) -> int | None:
    """The leaf that more than two thirds of the neighbours use."""
    if len(leaves) < _LEAST_NEIGHBOURS:
        return None
    [(leaf, count)] = collections.Counter(leaves).most_common(1)
    return leaf if 3 * count > 2 * len(leaves) else None
