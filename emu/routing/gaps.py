"""Completing someone else's tables, and changing no entry that still delivers."""

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.base.text import counted
from emu.fabric.tables import ByteArray
from emu.routing.adoption import adopt
from emu.routing.analysis.previous import aligned_ports
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.updates.exits import Cabling, Flags, Step


def fill_gaps(given: Routing, routed: Routing, options: RoutingOptions) -> Routing:
    """Both are of one fabric. An entry of `given` that does not deliver is taken from `routed`.

    The exception is an entry that only leads into a gap, such as a replaced switch. It stays if it brings the packet
    nearer by `routed`'s paths, unless the tables then need more lanes. Beside groups, only the static ports that obey
    their order are safe, and those an adaptive engine has kept in `routed`.
    """
    topology = Topology.in_guid_order(given.fabric).with_every_lid()
    local = topology.local_tables()
    old, new = aligned_ports(topology, given.tables), aligned_ports(topology, routed.tables)
    start = np.where(local.ports == NO_ROUTE, old, local.ports)
    delivering, nearing = _worth_keeping(Cabling(given.fabric, local.rows), start, new, local.ports)
    adds_groups = routed.tables.groups is not None and given.tables.groups is None
    if np.array_equal(np.where(delivering, start, new), old) and not adds_groups:
        return attrs.evolve(given, notes=[*given.notes, "The given tables have no gap, so they were installed."])
    candidates = (np.where(kept, start, new) for kept in (delivering | nearing, delivering))
    fitting = []
    for ports in candidates:
        is_routed = routed.tables.groups is not None or np.array_equal(ports, new)
        if filled := routed if is_routed else adopt(given.fabric, attrs.evolve(local, ports=ports), options):
            fitting.append(filled)
            if filled.lanes <= max(given.lanes, routed.lanes):
                break
    best = min(fitting, key=lambda routing: routing.lanes, default=routed)
    if not fitting:
        lanes = counted(options.max_lanes, "lane")
        best.warnings.append(f"with their gaps filled, the given tables hold a credit loop on {lanes}, so more changed")
    if best is not routed:
        best.engine, best.notes = given.engine, []
    ports = aligned_ports(topology, best.tables)
    kept, changed = (np.count_nonzero(flags & (ports != NO_ROUTE)) for flags in (ports == old, ports != old))
    entries = counted(int(kept), "given entry was", "given entries were")
    best.notes.append(f"{entries} kept, and {routed.engine} routed the other {changed:,}.")
    best.warnings += options.tables.warnings if options.tables else []
    return best


def _worth_keeping(cabling: Cabling, old: ByteArray, new: ByteArray, last_steps: ByteArray) -> tuple[Flags, Flags]:
    """By [row, LID]: the old entries that deliver, and those that lead to a switch whose new path is shorter."""
    delivering, nearing = np.zeros((2, *old.shape), bool)
    for batch in cabling.batches(old.shape[1]):
        before, after = Step(cabling, old[:, batch]), Step(cabling, new[:, batch])
        delivering[:, batch] = before.leads_to((last_steps[:, batch] != NO_ROUTE).ravel()).reshape(len(old), -1)
        hops, last = after.moves.astype(np.intp), after.next
        for _ in range(len(old).bit_length()):
            hops, last = hops + hops.take(last), last.take(last)
        arrives = after.delivers.take(last)
        nearing[:, batch] = (arrives.take(before.next) & (hops.take(before.next) < hops)).reshape(len(old), -1)
    return delivering, nearing
