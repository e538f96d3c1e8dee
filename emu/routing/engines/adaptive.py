"""`ar_updn` and `ar_ftree`: each destination gets every port on a shortest legal path, as a group to choose from.

Both static engines put the switches in one order, under which no path goes up once it has gone down. The groups obey
the same order, so no mix of choices closes a credit loop. The static ports are the static engine's, but each is made a
member of its group, since packets that adapt and packets that do not share the lane.
"""

import functools

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.text import counted
from emu.fabric.lids import lmcs_of
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, PortGroups, Tables
from emu.routing.analysis.balance import balance
from emu.routing.analysis.exits import Exits, Mask
from emu.routing.analysis.previous import entries_to_keep
from emu.routing.analysis.topology import Topology
from emu.routing.analysis.tree.levels import levels_below
from emu.routing.analysis.tree.shape import hosts_by_switch, read_tree
from emu.routing.analysis.tree.tree import Tree
from emu.routing.analysis.up_down import UpDown
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines import updn
from emu.routing.engines.ftree import engine as ftree
from emu.routing.engines.ftree.turns import choose_pivot, sequence_from
from emu.routing.multipath.ranges import widened, with_one_lid


@attrs.define(eq=False, repr=False)
class _BalancedTree(Routing):
    """Healing keeps the levels and the pivot, since the old entries are legal only under them."""

    tree: Tree = attrs.field(kw_only=True)
    pivot_guid: int = attrs.field(kw_only=True)


def route_updn(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """On a tree it takes ftree's order, under which a damaged tree keeps more of its ways up and down."""
    previous = _previous_by_base_lids(previous)
    topology = Topology.in_guid_order(_by_base_lids(fabric))
    exits = Exits(topology)
    old_ports = entries_to_keep(topology, previous)
    healed = previous if isinstance(previous, _BalancedTree) and old_ports is not None else None
    tree = healed.tree.on(topology) if healed else _read_tree(topology, options.roots)
    routing: Routing
    if tree is None:
        routing = updn.route(topology.fabric, options, previous)
        rule = UpDown(exits, [topology.index[guid] for guid in routing.order])
    else:
        pivot = topology.index.get(healed.pivot_guid) if healed else None
        order = sequence_from(tree, choose_pivot(tree) if pivot is None else pivot)
        rule = UpDown(exits, order, exits.without(tree.unused))
        guids = list(topology.index)
        tables = balance(topology, exits, rule.choices_to, old_ports)
        routing = _BalancedTree(fabric, tables, tree=tree, pivot_guid=guids[order[0]])
        routing.roots = [guids[root] for root in tree.roots]
        routing.levels = {guids[switch]: tree.levels[switch] for switch in tree.order}
    routing = attrs.evolve(routing, fabric=fabric, engine="ar_updn")
    return _with_groups(routing, topology, rule, options, has_legal_ports=True)


def route_ftree(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    routing = ftree.route(_by_base_lids(fabric), options, _previous_by_base_lids(previous))
    tree = routing.layout.tree
    exits = Exits(tree.topology)
    rule = UpDown(exits, routing.layout.sequence, exits.without(tree.unused))
    routing = attrs.evolve(routing, fabric=fabric, engine="ar_ftree")
    return _with_groups(routing, tree.topology, rule, options, has_legal_ports=False)


def _read_tree(topology: Topology, root_guids: tuple[int, ...]) -> Tree | None:
    """None for a fabric that is no tree, and for roots that are not all there, of which updn warns."""
    hosts = hosts_by_switch(topology, (host for host in topology.hosts if not host.node.is_aggregation_node))
    tree, lack = read_tree(topology, hosts)
    roots = updn.given_roots(topology, root_guids)
    if lack or len(roots) < len(set(root_guids)):
        return None
    return Tree(topology, levels_below(topology, roots)) if roots else tree


def _by_base_lids(fabric: Fabric) -> Fabric:
    return with_one_lid(fabric) if lmcs_of(fabric) else fabric


def _previous_by_base_lids(previous: Routing | None) -> Routing | None:
    if previous is None or not previous.tables.lmcs:
        return previous
    return attrs.evolve(previous, fabric=with_one_lid(previous.fabric))


def _with_groups(
    routing: Routing, topology: Topology, rule: UpDown, options: RoutingOptions, *, has_legal_ports: bool
) -> Routing:
    """`has_legal_ports` says that the static ports of the base LIDs are members already."""
    tables = routing.tables = widened(routing.tables, routing.fabric)
    exits = rule.exits
    by_lid = tables.ports.T.copy()
    numbers = np.zeros(by_lid.shape, np.uint32)
    numbering = _Numbering(exits)
    for home, (lids, bases) in enumerate(_lids_by_switch(topology, tables)):
        allowed = rule.choices_to(home).allowed
        if tables.lmcs or not has_legal_ports:
            by_lid[lids] = _kept_to(allowed, exits, by_lid[bases], np.array(lids), fresh=np.array(lids) != bases)
        if host_lids := [lid for lid, base in zip(lids, bases, strict=True) if base != topology.switch_lids[home]]:
            numbers[host_lids] = numbering.places_of(allowed)
    tables.ports = by_lid.T.copy()
    if not options.ar_mode:
        routing.notes = [*routing.notes, "The switches do not adapt, as ar_mode is 0."]
        return routing
    members = list(numbering.places)
    numbers = numbers.astype(np.min_scalar_type(len(members))).T.copy()
    adapting = [guid for guid, row in tables.rows.items() if numbers[row].any()]
    if adapting:
        sl_masks = dict.fromkeys(adapting, options.ar_sl_mask)
        tables.groups = PortGroups(members, numbers, sl_masks)
    routing.notes = [*routing.notes, f"{counted(len(adapting), 'switch has', 'switches have')} a choice of ports."]
    return routing


def _lids_by_switch(topology: Topology, tables: Tables) -> list[tuple[list[int], list[int]]]:
    """Every LID of each switch and of its hosts, and the base LID of each."""
    found: list[tuple[list[int], list[int]]] = [([], []) for _ in topology.switches]
    ports = [(at, switch.address(0).guid) for at, switch in enumerate(topology.switches)]
    for home, guid in ports + [(host.switch, host.guid) for host in topology.hosts]:
        for lid in tables.lids_at(guid):
            found[home][0].append(lid)
            found[home][1].append(tables.lids[guid])
    return found


def _kept_to(allowed: Mask, exits: Exits, ports: ByteArray, lids: NDArray[np.intp], fresh: Mask) -> ByteArray:
    """The static ports by [LID, switch]. Any that is not allowed, or is of a `fresh` LID, is dealt out in turn."""
    counts = allowed.sum(axis=0)
    is_allowed = allowed[exits.slots_of(ports), exits.switches]
    place, switch = np.nonzero((~is_allowed | fresh[:, None]) & (counts > 0))
    slot = (allowed[:, switch].cumsum(axis=0) > lids[place] % counts[switch]).argmax(axis=0)
    ports[place, switch] = exits.ports[slot, switch]
    return ports


class _Numbering:
    """Lists the distinct groups. A switch mostly has the same one as for the destination before."""

    def __init__(self, exits: Exits) -> None:
        self._exits = exits
        self.places: dict[tuple[int, ...], int] = {(): 0}
        self._place_of = functools.cache(self._add)
        self._allowed = np.zeros(exits.ports.shape, bool)
        self._numbers = np.zeros(len(exits.switches), np.uint32)

    def places_of(self, allowed: Mask) -> NDArray[np.uint32]:
        """By switch; 0 where it has no choice."""
        allowed = allowed & (allowed.sum(axis=0) > 1)
        changed = np.flatnonzero((allowed != self._allowed).any(axis=0))
        ports = (self._exits.ports * allowed).T.take(changed, axis=0)
        self._numbers[changed] = list(map(self._place_of, ports.view(f"V{len(allowed)}").ravel().tolist()))
        self._allowed = allowed
        return self._numbers

    def _add(self, ports_by_slot: bytes) -> int:
        """A slot that is no member holds 0."""
        return self.places.setdefault(tuple(filter(None, ports_by_slot)), len(self.places))
