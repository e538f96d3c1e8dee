"""A check that follows only the destinations that a change affects, and takes the rest from an earlier check.

A destination is left out if nothing was wrong with its paths, and neither its entries nor the cables that they name
have changed. Its paths are then the same, and still the shortest, since no cable is new. Turns are never taken away, so
the channel dependency graph is a superset of the true graph: if it has no cycle, the true graph has none.
"""

import numpy as np

from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.tables import Tables
from emu.verify.checker import Checker
from emu.verify.forwarding import Flows, TableView, batches
from emu.verify.paths import Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring

_MOST_AFFECTED = 0.4
"""Above this share of affected hosts a full check is quicker, as each is followed twice: old paths and new."""


def recheck(earlier: Checker, wiring: Wiring, tables: Tables) -> Checker | None:
    """A checker with the verdict that a full check would give. None if a full check is needed, or would be quicker."""
    if tables.groups or earlier.tables.groups:  # `Checker()` itself follows all adaptive paths, so nothing is saved
        return None
    now = Checker(wiring, tables)
    if not _are_comparable(earlier, now):
        return None
    kept = _unaffected_lids(earlier, now)
    hosts, switches = (np.flatnonzero(~kept[targets.lid]) for targets in (now.hosts, now.switches))
    if len(hosts) > _MOST_AFFECTED * len(wiring.hosts):
        return None
    routes, now.total_hops = _totals_of_kept(earlier, now, kept)
    is_left = wiring.slot_channel.take(earlier.wiring.channel_slot) != NOWHERE
    now.flows.channel_routes = routes[is_left]
    now.flows.dependencies.inherit(earlier.flows.dependencies, is_left)
    longest = np.zeros(len(kept), np.intp)
    longest[earlier.hosts.lid] = earlier.longest
    now.longest = longest.take(now.hosts.lid)
    return now if now.run(hosts, switches).credit_loop is None else None


def _are_comparable(earlier: Checker, now: Checker) -> bool:
    """Whether the same switches have hosts, all on VL0 and with one LID each, and no cable between switches is new."""
    old, new = earlier.wiring, now.wiring
    if old.switch_guids != new.switch_guids or earlier.tables.rows != now.tables.rows:
        return False
    for each in (earlier, now):
        lids = np.concatenate([each.hosts.lid, each.switches.lid])
        is_whole = each.tables.unknown is None and not each.tables.lmcs and NOWHERE not in each.wiring.home
        if not (is_whole and each.lanes.plain and lids.all() and np.bincount(lids).max(initial=0) == 1):
            return False
    senders = [(each.lanes.home.tolist(), (each.lanes.compute_size > 0).tolist()) for each in (earlier, now)]
    is_new = (old.slot_channel[new.channel_slot] == NOWHERE) | (old.slot_peer[new.channel_slot] != new.channel_peer)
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
    # A LID must also be held at the same port of the same switch, and still be a compute port's or still not.
    places = np.full((2, len(kept)), NOWHERE)
    for place, each in zip(places, (earlier, now), strict=True):
        for targets, compute in ((each.hosts, each.wiring.compute), (each.switches, False)):
            place[targets.lid] = (targets.home * SLOTS_PER_SWITCH + targets.home_port) * 2 + compute
    kept &= (places[0] == places[1]) & (places[0] != NOWHERE)
    kept[earlier.troubled_lids] = False
    return kept


def _totals_of_kept(earlier: Checker, now: Checker, kept: Flags) -> tuple[Indices, int]:
    """For the paths from the present hosts to the kept LIDs: the routes on each earlier channel, and all their hops."""
    wiring = earlier.wiring
    lanes = earlier.lanes
    view = TableView(wiring, earlier.tables)
    affected = np.flatnonzero(~kept[earlier.hosts.lid])
    undone = Flows(wiring, lanes)
    hops = earlier.total_hops
    for batch, old in view.routes_in_batches(earlier.hosts.select(affected), len(lanes.home)):
        hosts = affected[batch]
        delivered = undone.follow(old, earlier.hosts.lid[hosts], wiring.compute[hosts]) == Outcome.DELIVERED
        hops -= int((old.hops.take(lanes.home, axis=0) * delivered).sum(axis=1, dtype=np.intp) @ lanes.size)
    routes = earlier.flows.channel_routes - undone.channel_routes
    # Now correct the routes and the hops for the switches that have gained or lost hosts.
    gained = now.lanes.size - lanes.size
    gained_compute = now.lanes.compute_size - lanes.compute_size
    for group in np.flatnonzero(gained | gained_compute).tolist():
        targets = np.flatnonzero(kept[earlier.hosts.lid])
        switch = np.full(len(targets), lanes.home[group])
        while len(targets):
            ports = view.ports(switch, earlier.hosts.lid.take(targets))
            channel = wiring.slot_channel.take(switch * SLOTS_PER_SWITCH + ports)
            targets, channel = targets[channel != NOWHERE], channel[channel != NOWHERE]
            np.add.at(routes, channel, gained_compute[group] * wiring.compute[targets])
            hops += int(gained[group]) * len(targets)
            switch = wiring.channel_peer.take(channel)
    return routes, hops
