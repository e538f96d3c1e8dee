"""The fat-tree engine."""

import attrs

from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray
from emu.routing.analysis.previous import Change, change_between, entries_to_keep
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.ftree.climb import MainPaths, climb
from emu.routing.engines.ftree.descent import Descent
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.engines.ftree.foreign import keep_foreign_paths
from emu.routing.engines.ftree.layout import Layout, Outline, lay_out
from emu.routing.engines.ftree.spread import spread
from emu.routing.engines.ftree.turns import sequence_from

_MOST_NAMED = 8


@attrs.define(eq=False, repr=False)
class _TreeRouting(Routing):
    """Remembers what healing must hold on to, in order to change little."""

    settings: tuple[object, ...] = attrs.field(kw_only=True)
    outline: Outline = attrs.field(kw_only=True)
    foreign: bool = attrs.field(kw_only=True)
    """Whether the tables go back to someone else's, which need not obey the turn rule."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Route a fat-tree on one lane. After a loss, change as little of `previous` as possible."""
    topology = Topology.in_guid_order(fabric)
    settings = (options.roots, options.compute_nodes, options.climb)
    own = previous if isinstance(previous, _TreeRouting) else None
    old = None if own and own.settings != settings else entries_to_keep(topology, previous)
    if previous is None or old is None:
        # What was a tree stays one, however little of it a repair has brought back.
        layout = lay_out(topology, options, require_tree=own is None)
        paths = climb(layout.tree, layout.slots, options.climb)
    else:
        outline = own.outline if own else lay_out(Topology.in_guid_order(previous.fabric), options).outline()
        layout, paths = outline.applied_to(topology, options), MainPaths()

    destinations = Destinations(layout.tree, layout.slots)
    old = None if old is None else old.take(destinations.lids, axis=1)
    unchanged = own is not None and change_between(own.fabric, fabric) is Change.NONE
    ports = old if old is not None and unchanged else _choose_ports(layout, destinations, paths, old)
    foreign = old is not None and (own is None or own.foreign)
    if old is not None and foreign:
        keep_foreign_paths(topology, destinations, ports, old)
    tables = topology.local_tables()
    destinations.by_lid(ports, tables.ports)

    outline, tree = layout.outline(), layout.tree
    guids = list(topology.index)
    missing = tree.missing_cables()
    return _TreeRouting(
        fabric,
        tables,
        engine="ftree",
        host_order=list(outline.host_order),
        notes=_notes(layout, missing),
        warnings=layout.warnings,
        levels=dict(outline.levels),
        roots=[guids[root] for root in tree.roots],
        compute_nodes=[host.guid for host in layout.slots if host],
        missing_cables=[(guids[child], guids[parent]) for child, parent in missing],
        settings=settings,
        outline=outline,
        foreign=foreign,
    )


def _choose_ports(layout: Layout, destinations: Destinations, paths: MainPaths, old: ByteArray | None) -> ByteArray:
    descent = Descent(layout.tree, sequence_from(layout.tree, layout.pivot), destinations, paths)
    descent.fill(old)
    spread(descent, old)
    return descent.ports


def _notes(layout: Layout, missing: list[tuple[int, int]]) -> list[str]:
    tree = layout.tree

    def named(pairs: list[tuple[int, int]]) -> str:
        switches = tree.topology.switches
        return first_few([f"{switches[one].label} to {switches[other].label}" for one, other in pairs], _MOST_NAMED)

    notes = []
    if missing:
        notes.append(f"{counted(len(missing), 'cable seems', 'cables seem')} to be missing: {named(missing)}.")
    if unused := sorted((one, other) for one, other in tree.sideways if other not in tree.neighbours[one]):
        notes.append(f"Cables within one level of the tree are left unused: {named(unused)}.")
    return notes
