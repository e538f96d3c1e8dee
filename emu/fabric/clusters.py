"""Rail-optimised trees and dragonflies. Adding machines or groups changes no name, port or GUID of what was there."""

import itertools
from collections.abc import Iterator
from typing import Unpack

from emu.fabric.blueprint import Blueprint, Trunk, Variation, build, require_at_least, require_within_limits
from emu.fabric.model import Fabric


def rail_tree(
    machines: int,
    *,
    rails: int = 8,
    group: int = 32,
    spines: int | None = None,
    parallel: int = 1,
    **variation: Unpack[Variation],
) -> Fabric:
    """Machines with an adapter `node-M HCA-R` for each rail. A `group` of them shares a `leaf-G-R` on each.

    Every leaf has `parallel` cables to every spine. By default there are enough spines for full bandwidth.
    """
    require_at_least(1, machines=machines, rails=rails, group=group, parallel=parallel)
    spines = -(-group // parallel) if spines is None else spines
    require_at_least(1, spines=spines)
    leaves, leaf_ports = -(-machines // group) * rails, group + spines * parallel
    require_within_limits(leaves + spines, machines * rails, max(leaf_ports, leaves * parallel))

    plan = Blueprint([(f"leaf-{leaf // rails}-{leaf % rails + 1}", leaf_ports) for leaf in range(leaves)])
    plan.switches += [(f"spine-{spine}", leaves * parallel) for spine in range(spines)]
    for machine, rail in itertools.product(range(machines), range(rails)):
        plan.hosts.append((machine // group * rails + rail, machine % group + 1))
        plan.host_names.append(f"node-{machine} HCA-{rail + 1}")
    for leaf, spine, cable in itertools.product(range(leaves), range(spines), range(1, parallel + 1)):
        plan.trunks.append(Trunk(leaf, group + spine * parallel + cable, leaves + spine, leaf * parallel + cable))
    return _built(plan, variation)


def dragonfly(
    groups: int, *, switches: int = 4, hosts: int = 2, parallel: int = 1, **variation: Unpack[Variation]
) -> Fabric:
    """Groups of switches `sw-G-N`, each cabled to the others of its group. `parallel` cables join any two groups."""
    require_at_least(1, groups=groups, switches=switches, parallel=parallel)
    require_at_least(0, hosts=hosts)
    local_ports = hosts + switches - 1
    ports = max(1, local_ports + _global_ports(groups, switches, parallel))
    require_within_limits(groups * switches, groups * switches * hosts, ports)

    plan = Blueprint([(f"sw-{group}-{at}", ports) for group in range(groups) for at in range(switches)])
    plan.hosts = list(itertools.product(range(groups * switches), range(1, hosts + 1)))
    members = [range(first, first + switches) for first in range(0, groups * switches, switches)]
    for group, (a, b) in itertools.product(members, itertools.combinations(range(switches), 2)):
        plan.trunks.append(Trunk(group[a], hosts + b, group[b], hosts + a + 1))
    plan.trunks += _global_trunks(members, local_ports, parallel)
    return _built(plan, variation)


def dragonfly_plus(
    groups: int,
    *,
    leaves: int = 4,
    spines: int | None = None,
    hosts: int = 4,
    parallel: int | None = None,
    **variation: Unpack[Variation],
) -> Fabric:
    """Groups that are two-level trees of `leaf-G-N` and `spine-G-N`. `parallel` cables join the spines of any two.

    By default a group has as many spines as leaves, and each spine has a cable to every other group.
    """
    spines = leaves if spines is None else spines
    parallel = spines if parallel is None else parallel
    require_at_least(1, groups=groups, leaves=leaves, spines=spines, parallel=parallel)
    require_at_least(0, hosts=hosts)
    size, spine_ports = leaves + spines, leaves + _global_ports(groups, spines, parallel)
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
    return _built(plan, variation)


def _global_ports(groups: int, switches: int, parallel: int) -> int:
    return -(-(groups - 1) * parallel // switches)


def _global_trunks(groups: list[range], ports_before: int, parallel: int) -> Iterator[Trunk]:
    """A group deals its cables to the other groups out to its switches in turn, so a new group's come last."""

    def end(group: int, slot: int) -> tuple[int, int]:
        port, switch = divmod(slot, len(groups[group]))
        return groups[group][switch], ports_before + port + 1

    for (a, b), cable in itertools.product(itertools.combinations(range(len(groups)), 2), range(parallel)):
        yield Trunk(*end(a, (b - 1) * parallel + cable), *end(b, a * parallel + cable))


def _built(plan: Blueprint, variation: Variation) -> Fabric:
    variation.setdefault("guids", "stable")
    return build(plan, **variation)
