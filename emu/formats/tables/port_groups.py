"""The port groups of dumped tables, and the signs that switches adapt by groups which the dump lacks."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import PortGroups, Tables
from emu.formats.folder import Folder
from emu.formats.run_folder import GROUPS_FILE, SUMMARY_FILE, file_lists, is_left_over
from emu.formats.tables import far
from emu.formats.tables.far import NO_GROUP, DumpedGroups
from emu.formats.tables.scan import read_dump
from emu.wire.adaptive import ALL_LEVELS

_LID_COUNT = MAX_UNICAST_LID + 1
_MOST_WARNINGS = 20


def add_groups(
    tables: Tables,
    fabric: Fabric,
    folder: Folder,
    scanned: Sequence[DumpedGroups],
    shown_masks: Mapping[int, int] | None,
    most_lines: int,
) -> None:
    """`scanned` is from a .far that has been read already. `shown_masks` are those of AR_INFO, if a db_csv has it."""
    source = scanned[0].table.source if scanned else None
    if (stale := folder.find(GROUPS_FILE)) and not scanned and is_left_over(stale):
        folder.files.remove(stale)
        tables.warnings.append(f"{stale} was not read: it is older than the run that wrote the tables")
    if not scanned and (file := folder.find(GROUPS_FILE, "*.far")):
        source = str(file)
        scanned = far.parse(read_dump(file, most_lines), source)
    if source is not None:
        tables.groups = _Assembly(fabric, tables, shown_masks).groups_of(scanned, source)
    elif sign := _sign_in(folder, shown_masks, most_lines):
        _doubt_groups(tables, sign)
    elif shown_masks:
        _doubt_groups(tables, "the db_csv shows adaptive routing to be on", frozenset(shown_masks))


def doubted(tables: Tables, sign: str | None) -> Tables:
    """The tables as they are to be judged, given a `sign` from outside the dump that the switches adapt."""
    if sign is not None and tables.groups is None:
        _doubt_groups(tables := attrs.evolve(tables), sign)
    return tables


def _doubt_groups(tables: Tables, sign: str, guids: frozenset[int] | None = None) -> None:
    """For tables without groups, where a `sign` shows that these switches adapt, or that any may."""
    if unknown := frozenset(guid for guid in tables.rows if guids is None or guid in guids):
        tables.groups = PortGroups([()], np.zeros(tables.ports.shape, np.uint8), {}, unknown)
        lack = f"the port groups of {counted(len(unknown), 'switch')} are not known"
        tables.warnings = [*tables.warnings, f"{sign}, but {lack}; put ibdiagnet's .far beside the tables"]


def _sign_in(folder: Folder, shown_masks: Mapping[int, int] | None, most_lines: int) -> str | None:
    if (summary := folder.find(SUMMARY_FILE)) and GROUPS_FILE in file_lists(summary.parent)["files"]:
        return f"{summary} shows that the run wrote {GROUPS_FILE}"
    file = folder.find("*.ar")
    if file and (shown_masks is None or any("0x" in piece for _, piece in read_dump(file, most_lines))):
        return f"{file} is a dump of adaptive routing that emu cannot read"
    return None


@attrs.define
class _Assembly:
    _fabric: Fabric
    _tables: Tables
    _shown_masks: Mapping[int, int] | None
    _places: dict[tuple[int, ...], int] = attrs.Factory(lambda: {(): 0})

    def groups_of(self, dumped: Sequence[DumpedGroups], source: str) -> PortGroups | None:
        tables, shown = self._tables, self._shown_masks or {}
        own = [switch for switch in dumped if switch.table.heading.switch_guid in tables.rows]
        numbers = np.zeros(tables.ports.shape, np.uint32)
        sl_masks: dict[int, int] = {}
        flaws: dict[int, str] = {}
        seen: set[int] = set()
        for switch in own:
            guid = switch.table.heading.switch_guid
            if flaw := switch.flaw or self._flaw_of(switch):
                flaws[guid] = flaw
                continue
            row = self._row_of(switch)
            if guid in seen and not np.array_equal(row, numbers[tables.rows[guid]]):
                flaws[guid] = "it is listed twice, with other groups"
            seen.add(guid)
            numbers[tables.rows[guid]] = row
            if switch.sl_mask is not None or row.any():
                stated = shown.get(guid, ALL_LEVELS) if switch.sl_mask is None else switch.sl_mask
                sl_masks[guid] = sl_masks.get(guid, 0) | stated
        # Where the two files agree, AR_INFO tells that a switch which is left out does not adapt.
        is_believed = self._shown_masks is not None and sl_masks.keys() | flaws.keys() <= shown.keys()
        for guid in tables.rows:
            if guid not in seen and (guid in shown or not is_believed):
                flaws.setdefault(guid, "it is not listed")
        self._warn(source, flaws, [switch for switch in own if switch.has_later_sub_groups])
        numbers[[tables.rows[guid] for guid in flaws]] = 0
        sl_masks = {guid: mask for guid, mask in sl_masks.items() if guid not in flaws}
        if not sl_masks and not flaws:
            return None
        members = list(self._places)
        return PortGroups(members, numbers.astype(np.min_scalar_type(len(members))), sl_masks, frozenset(flaws))

    def _flaw_of(self, switch: DumpedGroups) -> str | None:
        table, tables = switch.table, self._tables
        guid, top = table.heading.switch_guid, table.heading.last_lid
        if not len(table.lids) or table.lids.max() < (top or 0):
            return "its table is cut short"
        in_use = set(np.unique(switch.numbers).tolist()) - {NO_GROUP}
        if not in_use <= switch.members.keys():
            return "an entry names a group that is not listed"
        if any(port > self._fabric.nodes[guid].port_count for number in in_use for port in switch.members[number]):
            return "a group has a port that the switch lacks"
        by_lid = np.full(_LID_COUNT, NO_GROUP, np.int32)
        by_lid[table.lids] = switch.numbers
        if (by_lid[table.lids] != switch.numbers).any():
            return "its entries for one LID disagree"
        held = tables.ports[tables.rows[guid]]
        static = np.full(_LID_COUNT, NO_ROUTE, np.uint8)
        static[table.lids] = table.ports
        if ((static[: len(held)] != held) & (held != NO_ROUTE))[1:].any():
            return "its static ports are not those of the tables, so the two may be of different moments"
        return None

    def _row_of(self, switch: DumpedGroups) -> NDArray[np.uint32]:
        tables, table = self._tables, switch.table
        in_use, which = np.unique(switch.numbers, return_inverse=True)
        groups = (tuple(sorted(switch.members.get(number, ()))) for number in in_use.tolist())
        places = np.array([self._places.setdefault(ports, len(self._places)) for ports in groups], np.uint32)
        row = np.zeros(_LID_COUNT, np.uint32)
        row[table.lids] = places[which]
        row[tables.settings.low_tops.get(table.heading.switch_guid, MAX_UNICAST_LID) + 1 :] = 0
        return row[: tables.ports.shape[1]]

    def _warn(self, source: str, flaws: Mapping[int, str], with_detours: Sequence[DumpedGroups]) -> None:
        by_flaw: dict[str, list[str]] = {}
        for guid, flaw in flaws.items():
            by_flaw.setdefault(flaw, []).append(self._fabric.nodes[guid].label)
        for flaw, names in list(by_flaw.items())[:_MOST_WARNINGS]:
            others = f" (the same for {first_few(names[1:])})" * (len(names) > 1)
            self._tables.warnings.append(f"{source}: the port groups of {names[0]} are not known: {flaw}{others}")
        if with_detours:
            self._tables.warnings.append(
                f"{source}: {counted(len(with_detours), 'switch has', 'switches have')} ports in later sub-groups,"
                " which are judged and loaded as if packets took them as readily as the first"
            )
