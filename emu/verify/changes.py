"""What differs between two sets of tables: LFT entries, port groups, SLs, and the paths of host pairs."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE, SERVICE_LEVELS
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.verify.choices import Choices
from emu.verify.forwarding import Forwarding, TableView, batches
from emu.verify.wiring import UNKNOWN_PORT, Indices, Wiring, every_lid


@attrs.frozen(eq=False, repr=False)
class MovedPairs:
    """The host pairs whose path has changed."""

    count: int
    pairs: list[tuple[End, End]]
    """The first few, as (source, destination), by destination and then by source, in the fabric's order."""


class GroupKeys:
    """Numbers the port groups of two sets of tables. Groups with the same ports and adaptive SLs get the same key."""

    def __init__(self, first: Tables, second: Tables, sl_mask: int = (1 << SERVICE_LEVELS) - 1) -> None:
        self._sl_mask = sl_mask
        key_of: dict[tuple[int, ...], int] = {(): 0}
        self._sides = []
        for tables in (first, second):
            members = tables.groups.members if tables.groups else []
            self._sides.append((tables, np.array([key_of.setdefault(ports, len(key_of)) for ports in members])))

    def of_switch(self, side: int, guid: int, lids: Indices) -> Indices:
        """A switch's key for each LID, or 0 where it does not adapt. `side` is 0 for the first tables, else 1."""
        tables, key_of = self._sides[side]
        groups = tables.groups
        if groups is None or not (sl_mask := groups.sl_masks.get(guid, 0) & self._sl_mask):
            return np.zeros(len(lids), np.intp)
        numbers = groups.numbers[tables.rows[guid]]
        keys = key_of.take(numbers.take(lids, mode="clip")) * (lids < len(numbers))
        return np.where(keys > 0, keys << SERVICE_LEVELS | sl_mask, 0)

    def of_switches(self, side: int, guids: Sequence[int], lids: Indices) -> Indices:
        return np.array([self.of_switch(side, guid, lids) for guid in guids], np.intp).reshape(len(guids), len(lids))


def group_text(tables: Tables, guid: int, lid: int) -> str:
    """A switch's group for a LID, as a noun phrase."""
    sl_mask = tables.groups.sl_masks.get(guid, 0) if tables.groups else 0
    if not sl_mask or not (ports := tables.group(guid, lid, sl_mask.bit_length() - 1)):
        return "no choice"
    levels = f" (SL mask {sl_mask:#06x})" * (sl_mask.bit_count() < SERVICE_LEVELS)
    return f"a choice of ports {','.join(map(str, ports))}{levels}"


def entries_changed(before: Tables, after: Tables) -> int:
    """The entries, by switch and LID, that must be written to reach `after`. A switch that is gone needs none."""
    if before.rows == after.rows and before.ports.shape == after.ports.shape and len(after.ports) == len(after.rows):
        return sum(int(np.count_nonzero(before.ports[at] != after.ports[at])) for at in batches(*after.ports.shape))
    return sum(int(np.count_nonzero(old != new)) for _, old, new in paired_rows(before, after))


def paired_rows(before: Tables, after: Tables) -> Iterator[tuple[int, ByteArray, ByteArray]]:
    """Each switch of `after`: its GUID, its old LFT and its new LFT, padded to one length with NO_ROUTE."""
    width = max(before.ports.shape[1], after.ports.shape[1])
    for guid in after.rows:
        old, new = np.full((2, width), NO_ROUTE, np.uint8)
        for padded, tables in ((old, before), (new, after)):
            if guid in tables.rows:
                padded[: tables.ports.shape[1]] = tables.ports[tables.rows[guid]]
        yield guid, old, new


def entries_differing(fabric: Fabric, first: Tables, second: Tables) -> int:
    """The entries whose port or group differs, by switch and destination port, however the LIDs are numbered.

    Entries that a damaged dump leaves in doubt do not count."""
    wiring = Wiring(fabric)
    counts = _common_lid_counts(wiring, first, second)
    sides = [(TableView(wiring, each), every_lid(wiring.all_lids(each.lids), counts)[1]) for each in (first, second)]
    keys = GroupKeys(first, second)
    doubted = {guid for each in (first, second) if each.groups for guid in each.groups.unknown}
    has_known_groups = np.array([guid not in doubted for guid in wiring.switch_guids], bool)[:, None]
    differing = 0
    for batch in batches(len(sides[0][1]), wiring.switch_count):
        a, b = (view.entries(lids[batch]) for view, lids in sides)
        differs = (a != b) & (np.maximum(a, b) != UNKNOWN_PORT)
        if first.groups or second.groups:
            one, other = (keys.of_switches(side, wiring.switch_guids, sides[side][1][batch]) for side in (0, 1))
            differs |= (one != other) & has_known_groups
        differing += int(np.count_nonzero(differs))
    return differing


def _common_lid_counts(wiring: Wiring, first: Tables, second: Tables) -> Indices:
    """For each host port and then each switch, how many LIDs it has in both."""
    counts: Indices = np.minimum(wiring.lid_counts(first.lmcs), wiring.lid_counts(second.lmcs))
    return counts


def levels_differing(fabric: Fabric, first: Tables, second: Tables) -> int:
    """The ordered pairs of host ports whose SL differs for any destination LID, however the LIDs are numbered."""
    if first.service_levels is None and second.service_levels is None:
        return 0
    guids = [node.address(port).guid for node, port in fabric.end_ports() if not node.is_switch]
    guids = [guid for guid in guids if guid in first.lids and guid in second.lids]
    counts = np.array([1 << min(first.lmcs.get(guid, 0), second.lmcs.get(guid, 0)) for guid in guids], np.intp)
    lids = [every_lid(np.array([each.lids[guid] for guid in guids], np.intp), counts)[1] for each in (first, second)]
    starts = counts.cumsum() - counts
    differing = 0
    for source, guid in enumerate(guids):
        by_lid = _levels_from(first, guid, lids[0]) != _levels_from(second, guid, lids[1])
        differs = np.logical_or.reduceat(by_lid, starts)
        differing += int(np.count_nonzero(differs)) - int(differs[source])
    return differing


def _levels_from(tables: Tables, source_guid: int, lids: Indices) -> ByteArray:
    service = tables.service_levels
    levels = np.zeros(len(lids), np.uint8)
    if service is not None and source_guid in service.rows:
        listed = lids < service.levels.shape[1]
        levels[listed] = service.levels[service.rows[source_guid], lids[listed]]
    return levels


def moved_pairs(
    fabric_before: Fabric, before: Tables, fabric_after: Fabric, after: Tables, limit: int = 100
) -> MovedPairs:
    """The ordered pairs of host ports, cabled both before and after, whose packets to any LID take other cables.

    Where switches adapt, these are the cables that the packets may take."""
    wiring = Wiring(fabric_before)
    recabled = _recabled(fabric_before, fabric_after)
    hosts = np.flatnonzero([_peer(fabric_after, end) is not None for end in wiring.hosts])
    replugged = np.array([wiring.hosts[host] in recabled for host in hosts], bool)
    old, new = TableView(wiring, before), TableView(wiring, after)
    old_lids, new_lids = wiring.host_targets(before.lids).lid[hosts], wiring.host_targets(after.lids).lid[hosts]
    recabled_slots = wiring.slots_of(recabled)
    lid_counts = _common_lid_counts(wiring, before, after)[hosts]
    choices = Choices(wiring, before) if before.groups or after.groups else None
    keys = {level: GroupKeys(before, after, 1 << level) for level in _levels_in_use(before)}
    count = 0
    pairs: list[tuple[End, End]] = []
    for batch in batches(len(hosts), max(wiring.switch_count, len(hosts) // 8)):
        by_switch = np.zeros((wiring.switch_count + 1, len(hosts[batch])), bool)
        diverted = by_switch[:-1]  # the last row is for the hosts that are on no switch
        for offset in range(lid_counts[batch].max()):
            offsets = offset % lid_counts[batch]
            lids = old_lids[batch] ^ offsets, new_lids[batch] ^ offsets
            entries = old.entries(lids[0])
            changed = entries != new.entries(lids[1])
            if choices is None:
                step = Forwarding(wiring, entries)
                diverted |= step.meets(changed | recabled_slots.take(step.slot))
                continue
            for level, of_level in keys.items():
                then, now = (of_level.of_switches(side, wiring.switch_guids, lids[side]) for side in (0, 1))
                diverted |= choices.meets(lids[0], level, np.where(then | now, then != now, changed), recabled_slots)
        moved = by_switch.take(wiring.home[hosts], axis=0) | replugged[:, None]
        np.fill_diagonal(moved[batch], False)
        count += int(np.count_nonzero(moved))
        if len(pairs) < limit:
            for column, source in np.argwhere(moved.T)[: limit - len(pairs)]:
                pairs.append((wiring.hosts[hosts[source]], wiring.hosts[hosts[batch][column]]))
    return MovedPairs(count, pairs)


def _levels_in_use(tables: Tables) -> list[int]:
    if tables.groups is None or tables.service_levels is None:
        return [0]
    return [int(level) for level in np.flatnonzero(np.bincount(tables.service_levels.levels.ravel()))]


def _peer(fabric: Fabric, end: End) -> tuple[int, int] | None:
    link = fabric.nodes[end.guid].links.get(end.port) if end.guid in fabric.nodes else None
    return link and link[:2]


def _recabled(before: Fabric, after: Fabric) -> set[End]:
    """The ports that lost their cable, gained one, or have one that leads elsewhere."""
    changed: set[End] = set()
    for guid, node in before.nodes.items():
        links = after.nodes[guid].links if guid in after.nodes else {}
        if links != node.links:
            ends = (End(guid, port) for port in (*node.links, *links))
            changed.update(end for end in ends if _peer(before, end) != _peer(after, end))
    return changed
