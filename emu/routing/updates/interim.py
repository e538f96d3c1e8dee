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

Hosts do not all change their SLs at the same moment, so the later change to the final SLs can close a loop too.
`steps_to_final_levels` therefore empties the lanes, from the lowest, of the paths that do not belong there. Once a lane
holds only paths that will stay, the rest of its paths can join them safely.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.routing.paths import Step, batches
from emu.routing.topology import Flags, Topology
from emu.routing.updates.turns import NO_LANE, Turns


class _Source(NamedTuple):
    """Host ports that agree in these three things share a row of the interim SLs."""

    switch: int
    old_row: int | None
    new_row: int | None


class _Levels(NamedTuple):
    """The old and the new SLs, both by [row, LID]."""

    rows: dict[int, int]
    """By port GUID."""
    switches: list[int]
    """By row: the switch that its hosts are on."""
    before: ByteArray
    after: ByteArray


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
    rows, switches, before, after = _side_by_side(fabric, wanted, old_levels)
    silent = before == NO_LANE
    moved = moved[switches] & ~silent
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


def steps_to_final_levels(
    fabric: Fabric, tables: Tables, in_use: ServiceLevels, max_lanes: int
) -> Iterator[ServiceLevels]:
    """The SLs to give out in turn between those `in_use` and those of `tables`, whose routes the switches hold.

    Hosts may use any mixture of one step and the next. Paths on NO_LANE get an SL in the first step. The steps end
    early if some paths fit no lane.
    """
    rows, _, before, after = _side_by_side(fabric, tables, in_use)
    if np.array_equal(before, after):
        return
    topology = Topology.in_row_order(fabric, tables)
    lids = np.arange(tables.ports.shape[1])
    one_lane = Turns(topology, [None], len(lids))
    turns_of: dict[tuple[int, int], Flags] = {}
    """The turns of each class of paths, by its SL in use and its final SL."""
    for was in np.unique(before).tolist():
        members = ServiceLevels(rows, np.where(before == was, after, np.uint8(NO_LANE)))
        by_level = Turns(topology, [members], len(lids)).taken(lids, tables.ports).reshape(-1, topology.turn_count)
        turns_of |= {(was, will_be): turns for will_be, turns in enumerate(by_level) if turns.any()}
    lane_of = {pair: pair[0] for pair in turns_of}

    def is_safe(pairs: set[tuple[int, int]]) -> bool:
        return len(pairs) < 2 or not len(one_lane.on_cycles(np.any([turns_of[pair] for pair in pairs], axis=0)))

    for lane in range(int(after.max()) + 1):
        # A class that moves in this step counts both on its old lane and on its new one.
        users = [{pair for pair in lane_of if lane_of[pair] == each} for each in range(SERVICE_LEVELS)]
        if is_safe(users[lane] | {pair for pair in lane_of if pair[1] == lane}):
            continue
        for pair in [pair for pair, own in lane_of.items() if own == NO_LANE or own == lane != pair[1]]:
            choices = (pair[1], *range(max_lanes - 1, lane, -1))
            if (refuge := next((each for each in choices if is_safe(users[each] | {pair})), None)) is None:
                return
            users[refuge].add(pair)
            lane_of[pair] = refuge
        lanes = np.tile(np.arange(SERVICE_LEVELS, dtype=np.uint8), (NO_LANE + 1, 1))
        lanes[tuple(zip(*lane_of, strict=True))] = list(lane_of.values())
        yield ServiceLevels(rows, lanes[before, after])


def _side_by_side(fabric: Fabric, wanted: Tables, old_levels: ServiceLevels | None) -> _Levels:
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
    width = wanted.ports.shape[1]
    before = _by_row(old_levels, [source.old_row for source in sources], width)
    after = _by_row(new_levels, [source.new_row for source in sources], width)
    return _Levels(rows, [source.switch for source in sources], before, after)


def _by_row(service: ServiceLevels | None, rows: list[int | None], width: int) -> ByteArray:
    """The SLs by [one of `rows`, LID], with SL 0 wherever `service` has none."""
    levels = np.zeros((len(rows), width), np.uint8)
    for own, row in zip(levels, rows, strict=True):
        if service is not None and row is not None:
            own[: service.levels.shape[1]] = service.levels[row, :width]
    return levels
