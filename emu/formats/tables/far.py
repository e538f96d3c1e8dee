"""ibdiagnet's .far: each switch's port groups, and for each LID its static port, its state and its group.

The order of the parts is public, and their spacing and the settings under a heading are not. So any spacing is read,
and settings are passed over, but for the line `SL mask:`, which is emu's own.
"""

import re
from collections.abc import Iterator

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import LimitError
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, PortGroups, Tables
from emu.formats.tables.destinations import DECIMAL, switches_of
from emu.formats.tables.scan import DumpedTable, Heading, Pieces

SIGNATURE = re.compile(r"^[^\S\n]*+(?:Groups|LFT)[^\S\n]++Definition\b", re.IGNORECASE | re.MULTILINE)
NO_GROUP = -1

_SWITCH = re.compile(r"(?:\w++:\s*+)?Switch[\s:]++0x([0-9a-f]{1,16})\b", re.IGNORECASE)
_SL_MASK = re.compile(r"SL\s++mask\s*+:\s*+0x([0-9a-f]{1,4})$", re.IGNORECASE)
_PRIVATE_TABLE = re.compile(r"PLFT_NUM\s*+:\s*+\d++(?:[\s,]*+top\s*+:\s*+0x([0-9a-f]{1,4})\b)?", re.IGNORECASE)
_GROUP = re.compile(r"(\d{1,5})[\s|:]++(\d{1,3})[\s|:]++\d++(?:[\s|:]++((?:\d{1,3}(?:[\s,]++|$))*))?$", re.ASCII)
_ENTRY = re.compile(
    r"0x([0-9a-f]{1,4})[\s|:]++(\d{1,3})[\s|:]++(?:Static(?:[\s|:]++\S++)?|(?:Free|Bounded|HBF)[\s|:]++(\d{1,5}))$",
    re.IGNORECASE | re.ASCII,
)
_FILLER = re.compile(r"$|#|[-=\s|+]++$|File\s++version|Group\s.*Ports|LID\s.*Group", re.IGNORECASE)
_OTHER_LINE = -1
_REMEMBERED_LINES = 1 << 19
_RULE = "-" * 40
_ENTRY_LINE = b"0x%04x  000          Static     00000\n"
_PORT_COLUMNS, _GROUP_COLUMNS = slice(8, 11), slice(21, -1)


@attrs.define
class DumpedGroups:
    """One switch, as the file has it. `table` has the static ports of its first pLFT."""

    table: DumpedTable
    numbers: NDArray[np.int32] = attrs.Factory(lambda: np.zeros(0, np.int32))
    """For each entry of `table`: its group, or NO_GROUP if it is static."""
    members: dict[int, set[int]] = attrs.Factory(dict)
    """By group: the ports of all its sub-groups."""
    sl_mask: int | None = None
    has_later_sub_groups: bool = False
    flaw: str | None = None
    """Why its groups cannot be judged."""


def parse(pieces: Pieces, source: str) -> list[DumpedGroups]:
    reader, known = _Reader(source), _Codes()
    for number, piece in pieces:
        lines = piece.split("\n")
        codes = np.fromiter(map(known.__getitem__, lines), np.int64, len(lines))
        start = 0
        for at in np.flatnonzero(codes == _OTHER_LINE).tolist():
            reader.take_entries(codes[start:at], number + start)
            reader.take_line(lines[at].strip(), number + at)
            start = at + 1
        reader.take_entries(codes[start:], number + start)
        if start < len(lines):
            reader.note_open_end(int(codes[-1] >> 24) + NO_GROUP)
    reader.close()
    return reader.switches


class _Codes(dict[str, int]):
    """Each entry as one number. The same lines recur from switch to switch, so few are ever parsed."""

    def __missing__(self, line: str) -> int:
        if len(self) >= _REMEMBERED_LINES:
            self.clear()
        code = _OTHER_LINE
        if (match := _ENTRY.match(line.strip())) and int(match[1], 16) <= MAX_UNICAST_LID and int(match[2]) <= NO_ROUTE:
            code = (int(match[3] or NO_GROUP) - NO_GROUP) << 24 | int(match[1], 16) << 8 | int(match[2])
        self[line] = code
        return code


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self.switches: list[DumpedGroups] = []
        self._is_past_settings = False
        self._private_tables: list[list[NDArray[np.int64]]] = []
        """The entries of each pLFT of the last switch, in pieces."""

    def take_entries(self, codes: NDArray[np.int64], number: int) -> None:
        if not len(codes) or not self.switches:
            return
        if self._private_tables:
            self._private_tables[-1].append(codes)
        else:
            self._note_unreadable(number)

    def take_line(self, line: str, number: int) -> None:
        if match := _SWITCH.match(line):
            self.close()
            if len(self.switches) >= MAX_UNICAST_LID:
                raise LimitError(f"more than the limit of {MAX_UNICAST_LID:,} tables", self._source, number)
            self.switches.append(DumpedGroups(DumpedTable(self._source, number, Heading(int(match[1], 16)))))
        elif self.switches and not _FILLER.match(line):
            self._take_line_of(self.switches[-1], line, number)

    def _take_line_of(self, switch: DumpedGroups, line: str, number: int) -> None:
        if SIGNATURE.match(line):
            self._is_past_settings = True
        elif match := _PRIVATE_TABLE.match(line):
            if match[1] and not self._private_tables:
                switch.table.heading = switch.table.heading._replace(last_lid=int(match[1], 16))
            self._private_tables.append([])
        elif match := _SL_MASK.match(line):
            switch.sl_mask = int(match[1], 16)
        elif self._is_past_settings and not self._private_tables and (match := _GROUP.match(line)):
            ports = {int(word) for word in (match[3] or "").replace(",", " ").split()} - {0}
            switch.members.setdefault(int(match[1]), set()).update(ports)
            switch.has_later_sub_groups |= bool(ports and int(match[2]))
        elif self._is_past_settings and line[0].isdigit():  # any other line is a setting, a prompt or a message
            self._note_unreadable(number)

    def note_open_end(self, group: int) -> None:
        """No newline ends the last entry, so its group's number may have lost digits."""
        for switch in self.switches[-1:]:
            if any(other != group and str(other).startswith(str(group)) for other in switch.members):
                switch.flaw = "its last line may be cut short"

    def _note_unreadable(self, number: int) -> None:
        switch = self.switches[-1]
        switch.table.unreadable_line = switch.table.unreadable_line or number
        switch.flaw = switch.flaw or f"line {number} cannot be read"

    def close(self) -> None:
        tables = [np.concatenate([np.zeros(0, np.int64), *pieces]) for pieces in self._private_tables]
        self._private_tables = []
        self._is_past_settings = False
        if not self.switches:
            return
        switch = self.switches[-1]
        if tables:
            switch.table.lids = (tables[0] >> 8).astype(np.uint16)
            switch.table.ports = tables[0].astype(np.uint8)
            switch.numbers = ((tables[0] >> 24) + NO_GROUP).astype(np.int32)
        if any(len(other) and not np.array_equal(other, tables[0]) for other in tables[1:]):
            switch.flaw = "it has several pLFTs, and the file does not say which packets use which"


def write(fabric: Fabric, tables: Tables, groups: PortGroups) -> Iterator[str | bytes]:
    """A switch's groups are numbered by their lowest LIDs, as emu's manager numbers them."""
    yield "# The port groups of adaptive routing, written by emu.\nFile version: 1\n"
    top = tables.ports.shape[1] - 1
    lines = bytearray().join(_ENTRY_LINE % lid for lid in range(1, top + 1))
    text = np.frombuffer(lines, np.uint8).reshape(top, len(_ENTRY_LINE % 0))
    for switch in switches_of(fabric, tables):
        if switch.guid in groups.unknown:
            continue
        row, adapts = tables.rows[switch.guid], switch.guid in groups.sl_masks
        places = groups.numbers[row, 1:] if adapts else np.zeros(top, np.uint8)
        in_use = list(dict.fromkeys(places[places > 0].tolist()))
        yield f"\nSwitch {switch.guid:#018x}\n"
        if adapts:
            yield f"SL mask: {groups.sl_masks[switch.guid]:#06x}\n"
        yield f"\nGroups Definition:\nGroup  Sub Group  WHBF  Ports\n{_RULE}\n"
        for number, place in enumerate(in_use):
            yield f"{number:<6} 0          0     {''.join(f'{port},' for port in groups.members[place])}\n"
        yield f"\nLFT Definition:\nPLFT_NUM: 0, top: {top:#06x}\nLID     Static Port  Lid State  Group\n{_RULE}\n"
        number_of = np.zeros(len(groups.members), np.intp)
        number_of[in_use] = np.arange(1, len(in_use) + 1)
        text[:, _PORT_COLUMNS] = DECIMAL[tables.ports[row, 1:]]
        text[:, _GROUP_COLUMNS] = _states_and_groups(len(in_use))[number_of[places]]
        yield text.tobytes()


def _states_and_groups(count: int) -> ByteArray:
    """The end of a static entry's line, and then that of each group's."""
    ends = [b"Static     00000", *(b"Free       %05d" % number for number in range(count))]
    return np.frombuffer(b"".join(ends), np.uint8).reshape(len(ends), -1)
