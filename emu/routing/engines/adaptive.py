"""`ar_updn` and `ar_ftree`: each destination gets every port on a shortest legal path, as a group to choose from.

Both static engines, updn and ftree, put the switches in one order, under which no path goes up once it has gone down.
The groups obey the same order, so no mix of choices closes a credit loop. The static ports are the static engine's, but
each is made a member of its group, since packets that adapt and packets that do not share the lane.
"""

import functools

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.text import counted
from emu.fabric.lids import lmcs_of
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, PortGroups, Tables
from emu.routing.balance import balance
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines import updn
from emu.routing.engines.ftree import engine as ftree
from emu.routing.engines.ftree.layout import choose_pivot, sequence_from
from emu.routing.multipath.ranges import widened, with_one_lid
from emu.routing.shapes.levels import levels_below, read_tree
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Flags, Indices, Topology
from emu.routing.up_down import UpDown


@attrs.define(eq=False, repr=False)
class _BalancedTree(Routing):
    """What ar_updn made of a tree.

    Healing keeps the levels and the pivot, as the old entries are legal only under them.
    """

    tree: Tree = attrs.field(kw_only=True)
    pivot_guid: int = attrs.field(kw_only=True)


def route_updn(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """On a tree this takes ftree's order of the switches, under which a damaged tree keeps more of its paths."""
    previous = _previous_by_base_lids(previous)
    topology = Topology.in_guid_order(_by_base_lids(fabric))
    old_ports = entries_to_keep(topology, previous)
    healed = previous if isinstance(previous, _BalancedTree) and old_ports is not None else None
    tree = healed.tree.after_loss(topology) if healed else _read_tree(topology, options.roots)
    routing: Routing
    if tree is None:
        routing = updn.route(topology.fabric, options, previous)
        rule = UpDown(topology, [topology.index[guid] for guid in routing.order])
    else:
        pivot = topology.index.get(healed.pivot_guid) if healed else None
        order = sequence_from(tree, choose_pivot(tree) if pivot is None else pivot)
        rule = UpDown(topology, order, tree.unused)
        guids = list(topology.index)
        tables = balance(topology, rule.choices_to, old_ports)
        routing = _BalancedTree(fabric, tables, tree=tree, pivot_guid=guids[order[0]])
        routing.roots = [guids[root] for root in tree.roots]
        routing.levels = {guids[switch]: tree.levels[switch] for switch in tree.order}
    routing = attrs.evolve(routing, fabric=fabric, engine="ar_updn")
    return _with_groups(routing, rule, options, has_legal_ports=True)


def route_ftree(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    routing = ftree.route(_by_base_lids(fabric), options, _previous_by_base_lids(previous))
    tree = routing.layout.tree
    rule = UpDown(tree.topology, routing.layout.sequence, tree.unused)
    routing = attrs.evolve(routing, fabric=fabric, engine="ar_ftree")
    return _with_groups(routing, rule, options, has_legal_ports=False)


def _read_tree(topology: Topology, root_guids: tuple[int, ...]) -> Tree | None:
    """Return None if the fabric is no tree, or if a given root is absent, of which updn then warns."""
    hosts = topology.compute_counts.tolist()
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


def _with_groups(routing: Routing, rule: UpDown, options: RoutingOptions, *, has_legal_ports: bool) -> Routing:
    """Add the port groups to a static routing. With `has_legal_ports`, its ports are known to be members already."""
    topology = rule.topology
    tables = routing.tables = widened(routing.tables, routing.fabric)
    by_lid = tables.ports.T.copy()
    numbers = np.zeros(by_lid.shape, np.uint32)
    numbering = _GroupNumbers(topology)
    for home, (lids, bases) in enumerate(_lids_by_switch(topology, tables)):
        allowed = rule.choices_to(home).allowed
        if tables.lmcs or not has_legal_ports:
            by_lid[lids] = _kept_to(topology, allowed, by_lid[bases], np.array(lids), fresh=np.array(lids) != bases)
        if host_lids := [lid for lid, base in zip(lids, bases, strict=True) if base != topology.switch_lids[home]]:
            numbers[host_lids] = numbering.numbers_of(allowed)
    tables.ports = by_lid.T.copy()
    if not options.ar_mode:
        routing.notes = [*routing.notes, "The switches do not adapt, as ar_mode is 0."]
        return routing
    members = list(numbering.numbers)
    numbers = numbers.astype(np.min_scalar_type(len(members))).T.copy()
    adapting = [guid for guid, row in tables.rows.items() if numbers[row].any()]
    if adapting:
        sl_masks = dict.fromkeys(adapting, options.ar_sl_mask)
        tables.groups = PortGroups(members, numbers, sl_masks)
    routing.notes = [*routing.notes, f"{counted(len(adapting), 'switch has', 'switches have')} a choice of ports."]
    return routing


def _lids_by_switch(topology: Topology, tables: Tables) -> list[tuple[list[int], list[int]]]:
    """For each switch, list every LID of its own and of its hosts, and the base LID of each."""
    found: list[tuple[list[int], list[int]]] = [([], []) for _ in topology.switches]
    ports = [(at, switch.address(0).guid) for at, switch in enumerate(topology.switches)]
    for home, guid in ports + [(host.switch, host.guid) for host in topology.hosts]:
        for lid in tables.lids_at(guid):
            found[home][0].append(lid)
            found[home][1].append(tables.lids[guid])
    return found


def _kept_to(topology: Topology, allowed: Flags, ports: ByteArray, lids: Indices, fresh: Flags) -> ByteArray:
    """Make the static ports, by [LID, switch], members of their groups.

    A port that is no member, and every port of a `fresh` LID, is replaced by a member that the LID picks in a round
    robin.
    """
    by_slot = allowed.take(topology.leaving)
    counts = by_slot.sum(axis=1)
    is_member = allowed.take(topology.channel_at[np.arange(len(topology)), ports])
    place, switch = np.nonzero((~is_member | fresh[:, None]) & (counts > 0))
    slot = (by_slot[switch].cumsum(axis=1) > (lids[place] % counts[switch])[:, None]).argmax(axis=1)
    ports[place, switch] = topology.ports[topology.leaving[switch, slot]]
    return ports


class _GroupNumbers:
    """Numbers the distinct port groups. A switch mostly has the same group as for the destination before."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._ports = topology.ports[topology.leaving]
        self.numbers: dict[tuple[int, ...], int] = {(): 0}
        self._number_of = functools.cache(self._add)
        self._last_allowed = np.zeros(topology.missing + 1, bool)
        self._last_numbers = np.zeros(len(topology), np.uint32)

    def numbers_of(self, allowed: Flags) -> NDArray[np.uint32]:
        """By switch, the number of the group of its `allowed` channels, or 0 where it has no choice."""
        topology = self._topology
        changed = np.flatnonzero(np.bincount(topology.senders.compress(allowed != self._last_allowed)))
        members = self._ports[changed] * allowed.take(topology.leaving[changed])
        self._last_numbers[changed] = list(map(self._number_of, members.view(f"V{topology.width}").ravel().tolist()))
        self._last_allowed = allowed
        return self._last_numbers

    def _add(self, ports_by_slot: bytes) -> int:
        """A slot that is no member holds 0."""
        ports = tuple(filter(None, ports_by_slot))
        return self.numbers.setdefault(ports, len(self.numbers)) if len(ports) > 1 else 0
