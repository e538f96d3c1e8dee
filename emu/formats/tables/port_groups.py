"""The port groups of adaptive routing, from ibdiagnet's .far, and the signs of adaptive routing in a dump without one.

For each switch, a .far lists its groups, and then for each LID its static port, its state and its group. Public
documents give the order of these sections, but not their spacing or the settings under a switch's heading. So any
spacing is accepted, and settings are skipped, except for the line `SL mask:`, which is emu's own.

A switch whose groups are missing or cannot be believed goes into `PortGroups.unknown`, with a warning.
"""

import re
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import PortGroups, Tables
from emu.formats.folder import GROUPS_FILE, SUMMARY_FILE, Folder, file_lists
from emu.formats.tables import scan
from emu.formats.text import Pieces
from emu.wire.adaptive import ALL_LEVELS

FAR_SIGNATURE = re.compile(r"^[^\S\n]*+(?:Groups|LFT)[^\S\n]++Definition\b", re.IGNORECASE | re.MULTILINE)
_NO_GROUP = -1

_SWITCH = re.compile(r"(?:\w++:\s*+)?Switch[\s:]++0x([0-9a-f]{1,16})\b", re.IGNORECASE)
_SL_MASK = re.compile(r"SL\s++mask\s*+:\s*+0x([0-9a-f]{1,4})$", re.IGNORECASE)
_PLFT = re.compile(r"PLFT_NUM\s*+:\s*+\d++(?:[\s,]*+top\s*+:\s*+0x([0-9a-f]{1,4})\b)?", re.IGNORECASE)
_GROUP = re.compile(r"(\d{1,5})[\s|:]++(\d{1,3})[\s|:]++\d++(?:[\s|:]++((?:\d{1,3}(?:[\s,]++|$))*))?$", re.ASCII)
_ENTRY = re.compile(
    r"0x([0-9a-f]{1,4})[\s|:]++(\d{1,3})[\s|:]++(?:Static(?:[\s|:]++\S++)?|(?:Free|Bounded|HBF)[\s|:]++(\d{1,5}))$",
    re.IGNORECASE | re.ASCII,
)
_FILLER = re.compile(r"$|#|[-=\s|+]++$|File\s++version|Group\s.*Ports|LID\s.*Group", re.IGNORECASE)
_LID_COUNT = MAX_UNICAST_LID + 1
_MOST_WARNINGS = 20


@attrs.define
class DumpedGroups:
    """One switch, as a .far has it. `table` has the static ports of its first pLFT (private LFT)."""

    table: scan.DumpedTable
    numbers: NDArray[np.int32] = attrs.Factory(lambda: np.zeros(0, np.int32))
    """For each entry of `table`: its group, or _NO_GROUP if it is static."""
    members: dict[int, set[int]] = attrs.Factory(dict)
    """The ports of each group, with those of all its sub-groups."""
    sl_mask: int | None = None
    has_later_sub_groups: bool = False
    flaw: str | None = None
    """Why its groups cannot be judged."""


def parse_far(pieces: Pieces, source: str) -> list[DumpedGroups]:
    reader = _Reader(source)
    known = scan.LineCodes(_encode)
    for first, piece in pieces:
        lines = piece.split("\n")
        codes = known.of(lines)
        for number, entries, line in scan.split_at_marks(lines, codes, first):
            reader.take_entries(entries, number)
            if line is not None:
                reader.take_line(line, number + len(entries))
        if codes[-1] != scan.MARK:
            reader.note_unended_entry(int(codes[-1] >> 24) + _NO_GROUP)
    reader.close()
    return reader.switches


def _encode(line: str) -> int:
    """A line's code, as in `scan.Codes`. An entry's tag is its group's number plus 1, or 0 if the entry is static."""
    match = _ENTRY.match(line)
    if match is None or int(match[1], 16) > MAX_UNICAST_LID or int(match[2]) > NO_ROUTE:
        return scan.MARK
    return (int(match[3] or _NO_GROUP) - _NO_GROUP) << 24 | int(match[1], 16) << 8 | int(match[2])


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self.switches: list[DumpedGroups] = []
        self._is_past_settings = False
        self._plfts: list[list[scan.Codes]] = []
        """The entries of each pLFT of the last switch, in pieces."""

    def take_entries(self, codes: scan.Codes, number: int) -> None:
        if not len(codes) or not self.switches:
            return
        if self._plfts:
            self._plfts[-1].append(codes)
        else:
            self._note_unreadable(number)

    def take_line(self, line: str, number: int) -> None:
        if match := _SWITCH.match(line):
            self.close()
            scan.require_room_for_a_table(len(self.switches), self._source, number)
            self.switches.append(DumpedGroups(scan.DumpedTable(self._source, number, scan.Heading(int(match[1], 16)))))
        elif self.switches and not _FILLER.match(line):
            self._take_line_of(self.switches[-1], line, number)

    def _take_line_of(self, switch: DumpedGroups, line: str, number: int) -> None:
        if FAR_SIGNATURE.match(line):
            self._is_past_settings = True
        elif match := _PLFT.match(line):
            if match[1] and not self._plfts:
                switch.table.heading = switch.table.heading._replace(last_lid=int(match[1], 16))
            self._plfts.append([])
        elif match := _SL_MASK.match(line):
            switch.sl_mask = int(match[1], 16)
        elif self._is_past_settings and not self._plfts and (match := _GROUP.match(line)):
            ports = {int(word) for word in (match[3] or "").replace(",", " ").split()} - {0}
            switch.members.setdefault(int(match[1]), set()).update(ports)
            switch.has_later_sub_groups |= bool(ports and int(match[2]))
        elif self._is_past_settings and line[0].isdigit():  # any other line is a setting, a prompt or a message
            self._note_unreadable(number)

    def note_unended_entry(self, group: int) -> None:
        """Note that no newline ends the file's last entry, so that its `group` number may have lost digits."""
        for switch in self.switches[-1:]:
            if any(other != group and str(other).startswith(str(group)) for other in switch.members):
                switch.flaw = "its last line may be cut short"

    def _note_unreadable(self, number: int) -> None:
        switch = self.switches[-1]
        switch.table.unreadable_line = switch.table.unreadable_line or number
        switch.flaw = switch.flaw or f"line {number} cannot be read"

    def close(self) -> None:
        tables = [np.concatenate([np.zeros(0, np.int64), *pieces]) for pieces in self._plfts]
        self._plfts = []
        self._is_past_settings = False
        if not self.switches:
            return
        switch = self.switches[-1]
        if tables:
            switch.table.lids = (tables[0] >> 8).astype(np.uint16)
            switch.table.ports = tables[0].astype(np.uint8)
            switch.numbers = ((tables[0] >> 24) + _NO_GROUP).astype(np.int32)
        if any(len(other) and not np.array_equal(other, tables[0]) for other in tables[1:]):
            switch.flaw = "it has several pLFTs, and the file does not say which packets use which"


def add_groups(
    tables: Tables,
    fabric: Fabric,
    folder: Folder,
    scanned: Sequence[DumpedGroups],
    ar_info: Mapping[int, int] | None,
    most_lines: int,
) -> None:
    """Set `tables.groups`, from the .far that was `scanned` already, or else from a .far in the folder.

    `ar_info` has the SL mask of each switch that routes adaptively, from a db_csv's table AR_INFO. It is None if there
    is no such table.
    """
    source = scanned[0].table.source if scanned else None
    if not scanned and (file := folder.find(GROUPS_FILE, "*.far")):
        source = str(file)
        scanned = parse_far(scan.read_dump(file, most_lines), source)
    if source is not None:
        tables.groups = _GroupBuilder(fabric, tables, ar_info).groups_of(scanned, source)
    elif sign := _sign_in(folder, ar_info, most_lines):
        _doubt_groups(tables, sign)
    elif ar_info:
        _doubt_groups(tables, "the db_csv shows adaptive routing to be on", frozenset(ar_info))


def with_unknown_groups(tables: Tables, sign: str | None) -> Tables:
    """Mark all groups as unknown in a copy of tables that have none, if a `sign` shows that the switches adapt."""
    if sign is not None and tables.groups is None:
        _doubt_groups(tables := attrs.evolve(tables), sign)
    return tables


def _doubt_groups(tables: Tables, sign: str, guids: frozenset[int] | None = None) -> None:
    """Mark the groups of these switches, or of all, as unknown. `sign` says what shows that they adapt."""
    if unknown := frozenset(guid for guid in tables.rows if guids is None or guid in guids):
        tables.groups = PortGroups([()], np.zeros(tables.ports.shape, np.uint8), {}, unknown)
        lack = f"the port groups of {counted(len(unknown), 'switch')} are not known"
        tables.warnings = [*tables.warnings, f"{sign}, but {lack}; put ibdiagnet's .far beside the tables"]


def _sign_in(folder: Folder, ar_info: Mapping[int, int] | None, most_lines: int) -> str | None:
    """What shows that the switches adapt, in a folder that has no .far."""
    if (summary := folder.find(SUMMARY_FILE)) and GROUPS_FILE in file_lists(summary.parent)["files"]:
        return f"{summary} shows that the run wrote {GROUPS_FILE}"
    file = folder.find("*.ar")
    if file and (ar_info is None or any("0x" in piece for _, piece in scan.read_dump(file, most_lines))):
        return f"{file} is a dump of adaptive routing that emu cannot read"
    return None


@attrs.define
class _GroupBuilder:
    """Checks each switch of a .far against the tables, and numbers the distinct groups of all switches."""

    _fabric: Fabric
    _tables: Tables
    _ar_info: Mapping[int, int] | None
    _indexes: dict[tuple[int, ...], int] = attrs.Factory(lambda: {(): 0})
    """By its ports, each distinct group's index in `PortGroups.members`."""

    def groups_of(self, dumped: Sequence[DumpedGroups], source: str) -> PortGroups | None:
        tables = self._tables
        shown = self._ar_info or {}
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
        # If AR_INFO lists every switch that adapts in the .far, it is trusted: a switch in neither does not adapt.
        trusts_ar_info = self._ar_info is not None and sl_masks.keys() | flaws.keys() <= shown.keys()
        for guid in tables.rows:
            if guid not in seen and (guid in shown or not trusts_ar_info):
                flaws.setdefault(guid, "it is not listed")
        self._warn(source, flaws, [switch for switch in own if switch.has_later_sub_groups])
        numbers[[tables.rows[guid] for guid in flaws]] = 0
        sl_masks = {guid: mask for guid, mask in sl_masks.items() if guid not in flaws}
        if not sl_masks and not flaws:
            return None
        members = list(self._indexes)
        return PortGroups(members, numbers.astype(np.min_scalar_type(len(members))), sl_masks, frozenset(flaws))

    def _flaw_of(self, switch: DumpedGroups) -> str | None:
        table = switch.table
        guid = table.heading.switch_guid
        if not len(table.lids) or table.lids.max() < (table.heading.last_lid or 0):
            return "its table is cut short"
        in_use = set(np.unique(switch.numbers).tolist()) - {_NO_GROUP}
        if not in_use <= switch.members.keys():
            return "an entry names a group that is not listed"
        if any(port > self._fabric.nodes[guid].port_count for number in in_use for port in switch.members[number]):
            return "a group has a port that the switch lacks"
        by_lid = np.full(_LID_COUNT, _NO_GROUP, np.int32)
        by_lid[table.lids] = switch.numbers
        if (by_lid[table.lids] != switch.numbers).any():
            return "its entries for one LID disagree"
        held = self._tables.ports[self._tables.rows[guid]]
        static = np.full(_LID_COUNT, NO_ROUTE, np.uint8)
        static[table.lids] = table.ports
        if ((static[: len(held)] != held) & (held != NO_ROUTE))[1:].any():
            return "its static ports are not those of the tables, so the two may be of different moments"
        return None

    def _row_of(self, switch: DumpedGroups) -> NDArray[np.uint32]:
        """The switch's row of `PortGroups.numbers`."""
        table = switch.table
        in_use, which = np.unique(switch.numbers, return_inverse=True)
        groups = (tuple(sorted(switch.members.get(number, ()))) for number in in_use.tolist())
        indexes = np.array([self._indexes.setdefault(ports, len(self._indexes)) for ports in groups], np.uint32)
        row = np.zeros(_LID_COUNT, np.uint32)
        row[table.lids] = indexes[which]
        row[self._tables.settings.low_tops.get(table.heading.switch_guid, MAX_UNICAST_LID) + 1 :] = 0
        return row[: self._tables.ports.shape[1]]

    def _warn(self, source: str, flaws: Mapping[int, str], with_sub_groups: Sequence[DumpedGroups]) -> None:
        by_flaw: dict[str, list[str]] = {}
        for guid, flaw in flaws.items():
            by_flaw.setdefault(flaw, []).append(self._fabric.nodes[guid].label)
        for flaw, names in list(by_flaw.items())[:_MOST_WARNINGS]:
            others = f" (the same for {first_few(names[1:])})" * (len(names) > 1)
            self._tables.warnings.append(f"{source}: the port groups of {names[0]} are not known: {flaw}{others}")
        if with_sub_groups:
            self._tables.warnings.append(
                f"{source}: {counted(len(with_sub_groups), 'switch has', 'switches have')} ports in later sub-groups,"
                " which are judged and loaded as if packets took them as readily as the first"
            )
