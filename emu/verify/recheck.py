"""A check that follows only the destinations that a change affects, and takes the rest from an earlier check.

A destination is left out if nothing was wrong with its paths, and neither its entries nor the cables that they name
have changed. Its paths are then the same, and still the shortest, since no cable is new. Turns are never taken away, so
the graph of dependencies only grows: if that has no cycle, the true one has none.
"""

import numpy as np

from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.tables import Tables
from emu.verify.checker import Checker
from emu.verify.forwarding import TableView, batches
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring

_MOST_AFFECTED = 0.4
"""An affected destination is followed twice, to take its old paths away and to add its new ones."""


def recheck(earlier: Checker, wiring: Wiring, tables: Tables) -> Checker | None:
    """With the same verdict as a whole check. None where that takes one, or where one is quicker."""
    if tables.groups or earlier.tables.groups:  # making a checker follows all the choices at once
        return None
    now = Checker(wiring, tables)
    if not _are_comparable(earlier, now):
        return None
    kept = _unaffected_lids(earlier, now)
    hosts, switches = (np.flatnonzero(~kept[targets.lid]) for targets in (now.hosts, now.switches))
    if len(hosts) > _MOST_AFFECTED * len(wiring.hosts):
        return None
    old = earlier.wiring
    undone = Checker(old, earlier.tables)
    undone.follow_hosts(np.flatnonzero(~kept[earlier.hosts.lid]))
    routes, now.total_hops = earlier.flows.channel_routes - undone.flows.channel_routes, earlier.total_hops
    now.total_hops += _count_other_senders(earlier, now, kept, routes) - undone.total_hops
    slots = old.channel_switch * SLOTS_PER_SWITCH + old.channel_port
    renumbered = wiring.slot_channel.take(slots)
    now.flows.channel_routes[renumbered[renumbered != NOWHERE]] = routes[renumbered != NOWHERE]
    now.flows.dependencies.inherit(earlier.flows.dependencies, renumbered != NOWHERE)
    longest = np.zeros(len(kept), np.intp)
    longest[earlier.hosts.lid] = earlier.longest
    now.longest = longest.take(now.hosts.lid)
    return now if now.run(hosts, switches).credit_loop is None else None


def _are_comparable(earlier: Checker, now: Checker) -> bool:
    """The same switches have hosts, all on one lane and with one LID each, and no cable between them is new."""
    old, new = earlier.wiring, now.wiring
    if old.switch_guids != new.switch_guids or earlier.tables.rows != now.tables.rows:
        return False
    for each in (earlier, now):
        lids = np.concatenate([each.hosts.lid, each.switches.lid])
        whole = each.tables.unknown is None and not each.tables.lmcs and (each.wiring.home != NOWHERE).all()
        if not (whole and each.lanes.plain and lids.all() and np.bincount(lids).max(initial=0) == 1):
            return False
    senders = [(each.lanes.home.tolist(), (each.lanes.compute_size > 0).tolist()) for each in (earlier, now)]
    is_new = (new.slot_channel != NOWHERE) & ((old.slot_channel == NOWHERE) | (old.slot_peer != new.slot_peer))
    return senders[0] == senders[1] and not is_new.any()


def _unaffected_lids(earlier: Checker, now: Checker) -> Flags:
    width = min(earlier.tables.ports.shape[1], now.tables.ports.shape[1])
    ports = now.tables.ports[:, :width]
    kept = np.zeros(MAX_UNICAST_LID + 1, bool)
    kept[:width] = True
    for rows in batches(len(ports), width):
        kept[:width] &= (earlier.tables.ports[rows, :width] == ports[rows]).all(axis=0)
    changed = (earlier.wiring.slot_outcome != now.wiring.slot_outcome).reshape(-1, SLOTS_PER_SWITCH)
    for switch in np.flatnonzero(changed.any(axis=1)).tolist():
        if (row := now.tables.rows.get(now.wiring.switch_guids[switch])) is not None:
            kept[:width] &= ~changed[switch].take(ports[row])
    places = np.full((2, len(kept)), NOWHERE)
    for place, each in zip(places, (earlier, now), strict=True):
        for targets, compute in ((each.hosts, each.wiring.compute), (each.switches, False)):
            place[targets.lid] = (targets.home * SLOTS_PER_SWITCH + targets.home_port) * 2 + compute
    kept &= (places[0] == places[1]) & (places[0] != NOWHERE)
    kept[earlier.troubled_lids] = False
    return kept


def _count_other_senders(earlier: Checker, now: Checker, kept: Flags, routes: Indices) -> int:
    """Correct `routes` to the kept LIDs from the switches with more or fewer hosts. Gives the change in hops."""
    wiring, hops = earlier.wiring, 0
    more, more_compute = now.lanes.size - earlier.lanes.size, now.lanes.compute_size - earlier.lanes.compute_size
    if not len(groups := np.flatnonzero(more | more_compute)):
        return 0
    targets = np.flatnonzero(kept[earlier.hosts.lid])
    view, lids = TableView(wiring, earlier.tables), earlier.hosts.lid[targets]
    for group in groups.tolist():
        column, switch = np.arange(len(targets)), np.full(len(targets), earlier.lanes.home[group])
        while len(column):
            channel = wiring.slot_channel.take(switch * SLOTS_PER_SWITCH + view.ports(switch, lids.take(column)))
            column, channel = column[channel != NOWHERE], channel[channel != NOWHERE]
            np.add.at(routes, channel, more_compute[group] * wiring.compute[targets[column]])
            hops += int(more[group]) * len(column)
            switch = wiring.channel_peer.take(channel)
    return hops
