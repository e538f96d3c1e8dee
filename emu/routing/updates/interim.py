"""The SLs for hosts to use while tables change, where the new routes would deadlock on the old SLs.

Pairs whose path stays keep their SL. The others take their new SL at once if that is safe on their old paths too, or
else move to spare lanes: all to one, or to one for each of their new SLs. Failing that, all pairs are put in classes
by their old SL and their new one. A class alone holds no credit loop before or after. One whose SL stays keeps it, and
each of the others takes the first lane in which it closes no loop.
"""

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.routing.paths import Step, batches
from emu.routing.topology import Topology
from emu.routing.updates.turns import NO_LANE, Turns


def interim_levels(
    fabric: Fabric, held: ByteArray, wanted: Tables, old: ServiceLevels | None, max_lanes: int
) -> ServiceLevels | None:
    """Find SLs that are safe under both the entries that are `held`, shaped like `wanted.ports`, and the wanted ones.

    It returns None if the `old` SLs will do, or if the lanes allow nothing better. The pairs that `old` puts on NO_LANE
    send nothing meanwhile, and get their new SL.
    """
    topology = Topology.in_row_order(fabric, wanted)
    lids = np.arange(held.shape[1])

    def is_safe(ports: ByteArray, *levels: ServiceLevels | None) -> bool:
        turns = Turns(topology, levels, len(lids))
        return not len(turns.on_cycles(turns.taken(lids, ports)))

    if np.array_equal(held, wanted.ports) or is_safe(wanted.ports, old):
        return None
    moved = np.zeros(held.shape, bool)
    for batch in batches(len(lids), len(topology)):
        changes = held[:, batch] != wanted.ports[:, batch]
        moved[:, batch] = Step(topology, held[:, batch]).leads_to(changes.ravel()).reshape(changes.shape)
    # Host ports that agree on their switch, their old SLs and their new ones share a row.
    both = (old, wanted.service_levels)
    sources = dict[tuple[int | None, ...], int]()
    rows = {}
    for host in fabric.hosts:
        for port, link in host.links.items():
            if link.peer_guid in wanted.rows:
                guid = host.address(port).guid
                source = wanted.rows[link.peer_guid], *(each.rows.get(guid) if each else None for each in both)
                rows[guid] = sources.setdefault(source, len(sources))
    before, after = (_by_row(each, [source[at] for source in sources], len(lids)) for at, each in enumerate(both, 1))
    silent = before == NO_LANE
    moved = moved[[source[0] or 0 for source in sources]] & ~silent
    spare = int(before[~silent].max(initial=0)) + 1
    ranks = np.unique(after[moved], return_inverse=True)[1]
    for choice in (after[moved], spare, spare + ranks):
        interim = ServiceLevels(rows, before.copy())
        interim.levels[moved] = choice
        if np.max(choice, initial=0) < max_lanes and is_safe(held, old, interim) and is_safe(wanted.ports, interim):
            return ServiceLevels(rows, np.where(silent, after, interim.levels))
    # Until it is given a lane, a class is on none: its pairs are left out of the turns.
    changing = (before != after) & ~silent
    interim = ServiceLevels(rows, np.where(changing, np.uint8(NO_LANE), before))
    for was, will_be in np.unique([before[changing], after[changing]], axis=1).T:
        members = (before == was) & (after == will_be)
        for lane in range(max_lanes):
            interim.levels[members] = lane
            if is_safe(wanted.ports, interim) and is_safe(held, old, interim):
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
