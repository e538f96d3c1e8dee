"""Interim SLs, which hosts use while the LFTs change, if the new routes would deadlock on the old SLs.

An assignment of SLs is safe if it holds no credit loop on the new routes, and none on the old routes while some hosts
still use their old SLs. The first of these assignments that is safe and fits the lanes is taken. In the first three, a
path that does not move keeps its old SL.

1. Each path that moves takes its new SL at once.
2. All paths that move take one spare lane.
3. The paths that move take one spare lane for each of their new SLs.
4. All paths are grouped into classes by (old SL, new SL). A class is part of one old lane and of one new lane, so it
   holds no credit loop by itself. A class whose two SLs are equal keeps that SL. Each other class takes the first lane
   in which it closes no loop.

The later change to the final SLs is not planned. While only some hosts have made it, a lane may hold a credit loop.
"""

from typing import NamedTuple

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.routing.paths import Step, batches
from emu.routing.topology import Topology
from emu.routing.updates.turns import NO_LANE, Turns


class _Source(NamedTuple):
    """Host ports that agree in these three things share a row of the interim SLs."""

    switch: int
    old_row: int | None
    new_row: int | None


def interim_levels(
    fabric: Fabric, held_ports: ByteArray, wanted: Tables, old_levels: ServiceLevels | None, max_lanes: int
) -> ServiceLevels | None:
    """Find SLs that are safe both under the LFT entries that the switches hold now and under the `wanted` ones.

    `held_ports` is shaped like `wanted.ports`, and `old_levels` are the SLs that hosts use now. The result is None if
    the old SLs will do, or if no safe assignment fits the lanes. A path that `old_levels` puts on NO_LANE carries
    nothing during the update, and gets its new SL.
    """
    topology = Topology.in_row_order(fabric, wanted)
    lids = np.arange(held_ports.shape[1])

    def is_safe(ports: ByteArray, *levels: ServiceLevels | None) -> bool:
        turns = Turns(topology, levels, len(lids))
        return not len(turns.on_cycles(turns.taken(lids, ports)))

    if np.array_equal(held_ports, wanted.ports) or is_safe(wanted.ports, old_levels):
        return None
    moved = np.zeros(held_ports.shape, bool)
    for batch in batches(len(lids), len(topology)):
        changes = held_ports[:, batch] != wanted.ports[:, batch]
        moved[:, batch] = Step(topology, held_ports[:, batch]).leads_to(changes.ravel()).reshape(changes.shape)
    new_levels = wanted.service_levels
    sources = dict[_Source, int]()
    rows = {}
    for host in fabric.hosts:
        for port, link in host.links.items():
            if link.peer_guid in wanted.rows:
                guid = host.address(port).guid
                old_row = old_levels.rows.get(guid) if old_levels else None
                new_row = new_levels.rows.get(guid) if new_levels else None
                rows[guid] = sources.setdefault(_Source(wanted.rows[link.peer_guid], old_row, new_row), len(sources))
    before = _by_row(old_levels, [source.old_row for source in sources], len(lids))
    after = _by_row(new_levels, [source.new_row for source in sources], len(lids))
    silent = before == NO_LANE
    moved = moved[[source.switch for source in sources]] & ~silent
    spare = int(before[~silent].max(initial=0)) + 1
    new_level_indices = np.unique(after[moved], return_inverse=True)[1]
    for choice in (after[moved], spare, spare + new_level_indices):
        interim = ServiceLevels(rows, before.copy())
        interim.levels[moved] = choice
        if (
            np.max(choice, initial=0) < max_lanes
            and is_safe(held_ports, old_levels, interim)
            and is_safe(wanted.ports, interim)
        ):
            return ServiceLevels(rows, np.where(silent, after, interim.levels))
    # Assignment 4. A class waits on NO_LANE, where its turns do not count, until it is given a lane.
    changing = (before != after) & ~silent
    interim = ServiceLevels(rows, np.where(changing, np.uint8(NO_LANE), before))
    for was, will_be in np.unique([before[changing], after[changing]], axis=1).T:
        members = (before == was) & (after == will_be)
        for lane in range(max_lanes):
            interim.levels[members] = lane
            if is_safe(wanted.ports, interim) and is_safe(held_ports, old_levels, interim):
                break
        else:
            return None
    return ServiceLevels(rows, np.where(silent, after, interim.levels))


def _by_row(service: ServiceLevels | None, rows: list[int | None], width: int) -> ByteArray:
    """The SLs by [one of `rows`, LID], with SL 0 wherever `service` has none."""
    levels = np.zeros((len(rows), width), np.uint8)
    for own, row in zip(levels, rows, strict=True):
        if service is not None and row is not None:
            own[: service.levels.shape[1]] = service.levels[row, :width]
    return levels
