"""The rails of a job, and machines that are cabled unlike their neighbours.

In a rail-optimised fabric the machines of a group put their first adapters on one leaf, their second on the next, and
so on. A rail is the set of all first adapters, or of all second adapters. Miscabling shows without a cabling plan. Take
an adapter, say `HCA-3`, and the other machines on its leaf, which are called its machine's neighbours. The adapter is
miscabled if the neighbours agree in having their own `HCA-3` on some other leaf. That misses a mistake that many
machines share, and one that keeps to the rail. So each machine's whole cabling is also compared with its group's.
"""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from emu.fabric.model import End, Fabric, Node
from emu.fabric.names import machine_and_adapter, natural_sort_key, without_digits

_MOST_WARNINGS = 10
_LEAST_NEIGHBOURS = 2  # it takes this many machines to establish what is usual


class _AdapterPort(NamedTuple):
    machine: str
    adapter: str
    """The adapter's name, followed by the port number unless that is 1."""
    host: Node
    leaf_port: int


_PortsByLeaf: TypeAlias = dict[int, list[_AdapterPort]]


class MiscabledMachine(NamedTuple):
    """A machine's adapters that are on the wrong rails, and the `text` of the warning about them."""

    text: str
    adapters: list[Node]


class MissingAdapters(NamedTuple):
    """Adapters that some machines lack."""

    machines: list[str]
    adapters: list[str]
    leaves: list[int]
    """The GUIDs of the leaves that the machines' other adapters are on."""
    is_whole_rail: bool
    """Whether no machine on those leaves has more adapters, so that a whole leaf seems to be missing."""


def rails_of(fabric: Fabric, ends: Iterable[End]) -> dict[str, list[End]]:
    """The ports of each rail, in the order given. A rail is named by its adapters, as in `HCA-1/mlx5_0`.

    The first adapters of the machines make one rail, their second the next, and so on, whatever they are called. If a
    machine lacks some adapters, each of its remaining adapters joins the rail that has the same name on other machines.
    """
    ports = list(dict.fromkeys(ends))
    rail_of_name: dict[str, int] = {}
    rail_of_port: dict[End, int] = {}
    for adapters in sorted(_adapters_by_machine(fabric, ports), key=len, reverse=True):
        ordered = sorted(adapters, key=natural_sort_key)
        usual = [rail_of_name[name] for name in ordered if name in rail_of_name]
        keeps_names = len(set(usual)) == len(ordered)
        for name, rail in zip(ordered, usual if keeps_names else range(len(ordered)), strict=True):
            rail_of_name.setdefault(name, rail)
            rail_of_port[adapters[name]] = rail
    members: dict[int, list[End]] = collections.defaultdict(list)
    for end in ports:
        members[rail_of_port[end]].append(end)
    names = sorted(filter(None, rail_of_name), key=natural_sort_key)
    return {"/".join(name for name in names if rail_of_name[name] == rail): members[rail] for rail in sorted(members)}


def _adapters_by_machine(fabric: Fabric, ends: Iterable[End]) -> list[dict[str, End]]:
    """Each machine's ports by name. Namesakes, such as two `localhost HCA-1`, count as different machines."""
    found: dict[tuple[str, int], dict[str, End]] = collections.defaultdict(dict)
    namesakes = collections.Counter[tuple[str, str]]()
    for end in dict.fromkeys(ends):
        machine, adapter = machine_and_adapter(fabric.nodes[end.guid].name) if end.guid in fabric.nodes else ("", "")
        adapter = _port_name(adapter, end.port)
        namesakes[machine, adapter] += 1
        found[machine, namesakes[machine, adapter]][adapter] = end
    return list(found.values())


def _port_name(adapter: str, port: int) -> str:
    return adapter if port == 1 or not adapter else f"{adapter}:{port}"


def rail_warnings(fabric: Fabric) -> list[str]:
    warnings = [machine.text for machine in miscabled_machines(fabric)]
    if (surplus := len(warnings) - _MOST_WARNINGS) > 1:
        warnings[_MOST_WARNINGS:] = [f"and so are {surplus:,} more machines"]
    return warnings


def miscabled_machines(fabric: Fabric) -> list[MiscabledMachine]:
    """Find the machines that have adapters on the wrong rails, in the order of their names."""
    on_leaf = _ports_by_leaf(fabric)
    leaves = _leaves_by_machine(on_leaf)
    in_group = _leaves_of_groups(on_leaf, leaves)
    mistakes: dict[str, dict[str, Node]] = collections.defaultdict(dict)
    for leaf, ports in on_leaf.items():
        counts = collections.Counter([port.adapter for port in ports])
        [(usual, most)] = counts.most_common(1)
        for machine, adapter, host, leaf_port in ports:
            agreed = in_group.get((machine, adapter))
            if agreed is None and 2 * counts[adapter] <= most:  # adapters of this name are rare on this leaf
                others = {port.machine for port in ports} - {machine}
                agreed = _majority_leaf([leaves[other][adapter] for other in others if adapter in leaves[other]])
            if agreed is not None and agreed != leaf:
                where = f"{adapter} is on {fabric.label(End(leaf, leaf_port))},"
                where += f" where they have {usual}," * (usual != adapter)
                mistakes[machine][f"{where} and belongs on {fabric.nodes[agreed].label}"] = host
    found = []
    for machine, own in sorted(mistakes.items()):
        text = f"{machine} is on other rails than its neighbours: {'; '.join(sorted(own))}"
        found.append(MiscabledMachine(text, list(own.values())))
    return found


def _leaves_of_groups(on_leaf: _PortsByLeaf, leaves: dict[str, dict[str, int]]) -> dict[tuple[str, str], int]:
    """By machine and adapter, the leaf that the machine's group uses, for each machine that is cabled otherwise.

    A group is the most machines that have the same adapters on the same leaves, one adapter on each. Another machine
    belongs to it if it has those adapters, and most of those leaves. A site may alternate two ways on purpose, so a way
    that is nearly as common is a mistake only if at least half of all leaves keep to one rail.
    """
    ways = collections.defaultdict(list)
    for machine in sorted(leaves):
        if len(leaves[machine]) > 1:
            ways[frozenset(leaves[machine].items())].append(machine)
    names = [{port.adapter for port in ports if len(leaves[port.machine]) > 1} for ports in on_leaf.values()]
    has_rails = sum(len(each) == 1 for each in names) >= sum(len(each) > 1 for each in names)
    member_on: dict[int, str] = {}
    """By leaf, one machine of its group."""
    found: dict[tuple[str, str], int] = {}
    for machines in sorted(ways.values(), key=len, reverse=True):
        own = leaves[machines[0]]
        homes = set(own.values())
        shared = collections.Counter(member_on[leaf] for leaf in homes if leaf in member_on)
        if not shared and len(machines) >= _LEAST_NEIGHBOURS and len(homes) == len(own):
            member_on |= dict.fromkeys(homes, machines[0])
        for member, count in shared.items():
            usual = leaves[member]
            is_rare = has_rails or 2 * len(machines) <= len(ways[frozenset(usual.items())])
            if is_rare and usual.keys() == own.keys() and 2 * count > len(own):
                found |= {(machine, adapter): leaf for machine in machines for adapter, leaf in usual.items()}
    return found


def missing_adapters(fabric: Fabric) -> list[MissingAdapters]:
    """Find the machines that lack adapters which the others of their family have.

    A family has one model of adapter, and names that differ only in their digits.
    """
    on_leaf = _ports_by_leaf(fabric)
    leaves = _leaves_by_machine(on_leaf)
    ports = itertools.chain.from_iterable(on_leaf.values())
    families = {port.machine: (without_digits(port.machine), port.host.device_id) for port in ports}
    adapter_sets = collections.defaultdict[tuple[str, int], collections.Counter[frozenset[str]]](collections.Counter)
    for machine, own in leaves.items():
        adapter_sets[families[machine]][frozenset(own)] += 1
    lacking = collections.defaultdict(list)
    for machine in sorted(leaves, key=natural_sort_key):
        if lacks := _missing_from(frozenset(leaves[machine]), adapter_sets[families[machine]]):
            lacking[lacks, frozenset(leaves[machine].values())].append(machine)
    found = []
    for (lacks, homes), machines in lacking.items():
        adapters = sorted(lacks, key=natural_sort_key)
        most = max(len(leaves[port.machine]) for home in homes for port in on_leaf[home])
        in_order = sorted(homes, key=lambda guid: natural_sort_key(fabric.nodes[guid].label))
        if len(machines) > 1 and most == len(leaves[machines[0]]):
            found.append(MissingAdapters(machines, adapters, in_order, is_whole_rail=True))
        else:
            found += [MissingAdapters([machine], adapters, in_order, is_whole_rail=False) for machine in machines]
    return found


def _missing_from(own: frozenset[str], adapter_sets: collections.Counter[frozenset[str]]) -> frozenset[str]:
    """The adapters that a machine with `own` lacks, given how many machines of its family have each set.

    The machine lacks the rest of a larger set if at least as many machines have the larger set as have `own`. If `own`
    is just half of the larger set, it takes twice as many. With less than half, the machine is of another kind.
    """
    for larger, machines in adapter_sets.most_common():
        least = adapter_sets[own] if 2 * len(own) > len(larger) else 2 * adapter_sets[own]
        if own < larger and 2 * len(own) >= len(larger) and machines >= max(least, _LEAST_NEIGHBOURS):
            return larger - own
    return frozenset()


def _ports_by_leaf(fabric: Fabric) -> _PortsByLeaf:
    """The adapter ports on each leaf, except for adapters that share a name, such as `localhost HCA-1`."""
    on_leaf = collections.defaultdict(list)
    for host in fabric.hosts:
        if " " in host.name and not host.shares_name:
            machine, adapter = machine_and_adapter(host.name)
            for port, link in host.links.items() if adapter else ():
                on_leaf[link.peer_guid].append(_AdapterPort(machine, _port_name(adapter, port), host, link.peer_port))
    return on_leaf


def _leaves_by_machine(on_leaf: _PortsByLeaf) -> dict[str, dict[str, int]]:
    """The leaf of each adapter of each machine."""
    leaves: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for leaf, ports in on_leaf.items():
        for port in ports:
            leaves[port.machine][port.adapter] = leaf
    return leaves


def _majority_leaf(leaves: list[int]) -> int | None:
    """The leaf that more than two thirds of the neighbours use."""
    if len(leaves) < _LEAST_NEIGHBOURS:
        return None
    [(leaf, count)] = collections.Counter(leaves).most_common(1)
    return leaf if 3 * count > 2 * len(leaves) else None
