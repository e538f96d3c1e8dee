"""Machines that are cabled unlike their neighbours.

In a rail-optimised fabric the machines of a group put their first adapters on one leaf, their second on the next, and
so on. No plan is needed to see a slip: an adapter is astray if the other machines on its leaf agree that the adapter of
that name goes on another.
"""

import collections
from typing import NamedTuple

from emu.fabric.model import End, Fabric
from emu.fabric.names import machine_and_adapter

_MOST_WARNINGS = 10
_LEAST_NEIGHBOURS = 2


class _Plug(NamedTuple):
    machine: str
    adapter: str
    """With its port, unless that is 1."""
    leaf: End


def rail_warnings(fabric: Fabric) -> list[str]:
    """One for each machine that has an adapter on another rail than its neighbours have it."""
    plugs = _plugs(fabric)
    on_leaf: dict[int, list[_Plug]] = collections.defaultdict(list)
    for plug in plugs:
        on_leaf[plug.leaf.guid].append(plug)
    leaf_of = {plug[:2]: plug.leaf.guid for plug in plugs}
    astray = collections.defaultdict(list)
    for leaf, here in on_leaf.items():
        counts = collections.Counter(plug.adapter for plug in here)
        [(usual, most)] = counts.most_common(1)
        for plug in here:
            if 2 * counts[plug.adapter] <= most and (agreed := _agreed_leaf(plug, here, leaf_of)) not in (None, leaf):
                where = f"{plug.adapter} is on {fabric.label(plug.leaf)}, where they have {usual}"
                astray[plug.machine].append(f"{where}, and belongs on {fabric.nodes[agreed or leaf].label}")
    warnings = [
        f"{machine} is on other rails than its neighbours: {'; '.join(sorted(slips))}"
        for machine, slips in sorted(astray.items())
    ]
    if (surplus := len(warnings) - _MOST_WARNINGS) > 1:
        warnings[_MOST_WARNINGS:] = [f"and so are {surplus:,} more machines"]
    return warnings


def _plugs(fabric: Fabric) -> list[_Plug]:
    """A name such as `localhost HCA-1`, which several adapters have, tells nothing."""
    plugs = []
    for host in fabric.hosts:
        if " " in host.name and not host.shares_name:
            machine, adapter = machine_and_adapter(host.name)
            for port, link in host.links.items() if adapter else ():
                plugs.append(_Plug(machine, adapter if port == 1 else f"{adapter}:{port}", End(*link[:2])))
    return plugs


def _agreed_leaf(plug: _Plug, here: list[_Plug], leaf_of: dict[tuple[str, str], int]) -> int | None:
    """The leaf on which more than two thirds of the other machines have the adapter of this name."""
    others = {other.machine for other in here} - {plug.machine}
    leaves = [leaf_of[machine, plug.adapter] for machine in others if (machine, plug.adapter) in leaf_of]
    if len(leaves) < _LEAST_NEIGHBOURS:
        return None
    [(leaf, count)] = collections.Counter(leaves).most_common(1)
    return leaf if 3 * count > 2 * len(leaves) else None
