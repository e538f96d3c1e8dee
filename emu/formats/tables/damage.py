"""Which entries of a dumped table can be believed.

Each kind of damage leaves some LIDs of a switch's table in doubt:

- If the table is cut short, the LIDs after the last one listed.
- If two entries for one LID disagree, that LID and all unlisted LIDs.
- If a line cannot be read, or the last line states another number of entries, all unlisted LIDs.
- If the tool was given a range of LIDs, the LIDs outside the range. A range from 0 looks just like a low LinearFDBTop.
- If the top LID is a multiple of 64, that LID, since `dump_fts` and `ibroute` omit it.
- If the switch has cables on ports from 128 up, all unlisted LIDs, since older tools omit those ports without `-a`.
- If `dump_fts` could not read a block, that block's LIDs. The tool then prints zeros, or the previous block again. So
  unless the dump includes the tool's standard error, every block of zeros and every repeated block is in doubt.
- If `dump_fts` could not read the SwitchInfo, and so took the top LID to be 0, all LIDs.
- If two dumps of the switch disagree, the LIDs on which they differ.
- If the switch has no table, all LIDs.

LID 0 is never routed, so its column stands for the ports whose LID is not known.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.lids import lids_of
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.formats.tables.scan import DumpedTable, Heading, Scanner, Tool

_FIRST_SIGNED_PORT = 128  # the tools once held the entries in signed bytes
_TOP_LID_WARNING = (
    "the top LID ({lid}) is missing from {tables}: dump_fts and ibroute omit it when it is a multiple of 64; "
    "OpenSM's own dump has it"
)
_HIGH_PORT_WARNINGS = {
    Tool.DUMP_FTS: "{tables} may lack entries: older dump_fts omits ports from 128 up; use dump_fts -a",
    Tool.IBROUTE: "{tables} may lack entries: ibroute before 2021 omits ports from 128 up; use ibroute -a",
}
_RANGE_WARNING = (
    "{tables} can answer for only LIDs {first} to {lid}: ibroute was given that range, or the switch's top LID is low"
)
_FAILED_READ = "{tables} could not be read: dump_fts reported that SubnGet(LFT) failed, and printed other entries"
_KEEP_ERRORS = "to show that no read failed, dump with (set -x; dump_fts -a) > FILE 2>&1"
_REPEATED = (
    "{tables} could not be read, or may not have been: a block is all zeros or repeats the last, which is also what "
    f"dump_fts prints after a failed SubnGet(LFT); {_KEEP_ERRORS}"
)
_NO_SWITCH_INFO = (
    "{tables} could not be read, or may not have been: dump_fts prints the range 0x0-0x0 when it gets no SwitchInfo, "
    "as it does for a switch that no manager has programmed"
)


@attrs.frozen(eq=False)
class TableRow:
    """One switch's output ports by LID. An entry that is in doubt is set in `unknown`, and is NO_ROUTE in `ports`."""

    ports: ByteArray
    unknown: NDArray[np.bool_]
    damage: list[str]
    """What is wrong with the table, in phrases."""


def row_of(table: DumpedTable, width: int, last_lid: int) -> TableRow:
    """Judge a table by the damage that it shows. `last_lid` is where it should end if its heading does not say."""
    ports = np.full(width, NO_ROUTE, np.uint8)
    ports[table.lids] = table.ports
    unknown = np.zeros(width, bool)
    damage = _flaws(table)
    if len(disputed := np.unique(table.lids[ports[table.lids] != table.ports])):
        more = f" and {counted(len(disputed) - 1, 'other')}" if len(disputed) > 1 else ""
        damage.append(f"its entries for LID {disputed[0]}{more} disagree")
        unknown[disputed] = True
    if damage:
        unknown |= _unlisted(table, width)
    reached = int(table.lids.max(initial=0))
    if table.ending is None and reached < (last_lid if table.heading.last_lid is None else table.heading.last_lid):
        damage.append(f"it is cut short after LID {reached}")
        unknown[0] = unknown[reached + 1 :] = True
    ports[unknown] = NO_ROUTE
    return TableRow(ports, unknown, damage)


def _unlisted(table: DumpedTable, width: int) -> NDArray[np.bool_]:
    unlisted = np.ones(width, bool)
    unlisted[table.lids] = False
    return unlisted


def _flaws(table: DumpedTable) -> list[str]:
    promised = table.ending and table.ending.entries
    if promised is None:
        return [] if table.unreadable_line is None else [f"line {table.unreadable_line} cannot be read"]
    # Stray lines, such as a tool's warnings, do no harm to a table that has all its entries.
    found = len(np.unique(table.lids))
    return [] if found == promised else [f"it has {counted(found, 'entry', 'entries')} of {promised:,}"]


def merged(first: TableRow, second: TableRow) -> TableRow:
    """Two dumps of one switch fill each other's gaps, and leave in doubt what they disagree on."""
    disputed = (first.ports != second.ports) & ~first.unknown & ~second.unknown
    ports = np.where(first.unknown, second.ports, first.ports)
    unknown = (first.unknown & second.unknown) | disputed
    ports[unknown] = NO_ROUTE
    count = int(np.count_nonzero(disputed))
    return TableRow(ports, unknown, [f"it disagrees with an earlier table on {counted(count, 'LID')}"] if count else [])


class Omissions:
    """Finds what dump_fts and ibroute left out of tables that look whole, or printed without having read it."""

    def __init__(
        self, scanner: Scanner, fabric: Fabric, lids: Mapping[int, int], lmcs: Mapping[int, int], width: int
    ) -> None:
        self._errors = scanner.errors
        self._fabric = fabric
        self._in_use = np.zeros(width, bool)
        """The LIDs that ports have. Column 0 is set if some port's LID is not known."""
        fabric_has_lids = bool(lids_of(fabric))
        for node, port in fabric.end_ports():
            lid = lids.get(node.address(port).guid, 0)
            if not lid and fabric_has_lids and not node.address(port).lid:  # the port really has no LID
                continue
            self._in_use[lid : lid + (1 << lmcs.get(node.address(port).guid, 0))] = True
        self._gaps: dict[str, dict[int, NDArray[np.intp]]] = collections.defaultdict(dict)
        """By the text of a warning, and then by switch GUID: the LIDs in doubt."""
        # A tool omits high ports from all its tables or from none, and one run of dump_fts has one range of LIDs.
        # So what one table shows of the tool holds for the other tables of its file.
        self._highest_port = collections.Counter[tuple[str, Tool]]()
        self._last_lid = collections.Counter[tuple[str, Tool]]()
        for table in scanner.tables:
            run = table.source, table.heading.tool
            self._highest_port[run] = max(self._highest_port[run], int(table.ports.max(initial=0)))
            self._last_lid[run] = max(self._last_lid[run], table.heading.last_lid or 0)

    def mark(self, table: DumpedTable, row: TableRow) -> None:
        """Put in doubt the entries of `row` that the tool may have left out, or may not have read."""
        doubts = list(self._doubts(table))
        if table.heading.tool is Tool.DUMP_FTS:  # ibroute stops at a failed read
            doubts += self._failed_reads(table, row)
        for cause, doubtful in doubts:
            if doubtful.any():
                warning = cause.format(
                    tables="{tables}", first=table.heading.first_lid, lid=table.heading.last_lid or 0
                )
                self._gaps[warning][table.heading.switch_guid] = np.flatnonzero(doubtful)
            row.unknown[doubtful] = True
            row.ports[doubtful] = NO_ROUTE

    def warnings(self, rows: Mapping[int, int], unknown: NDArray[np.bool_]) -> list[str]:
        """A warning for each cause. A gap that another dump of the switch has filled is not mentioned."""
        warnings = []
        for warning, gaps in self._gaps.items():
            names = [self._fabric.nodes[guid].label for guid, lids in gaps.items() if unknown[rows[guid], lids].any()]
            many = f"the tables of {counted(len(names), 'switch')} ({first_few(names)})"
            if names:
                tables = f"the table of {names[0]}" if len(names) == 1 else many
                warnings.append(warning.format(tables=tables))
        return warnings

    def _doubts(self, table: DumpedTable) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        guid, _, first, last, tool = table.heading
        if tool is Tool.MANAGER and first <= 1:
            return
        lids = np.arange(len(self._in_use))
        last = last or 0
        # The heading ends at the real LinearFDBTop if it ends at 0, which no range given to the tool does, or if
        # another table of the same run goes further.
        top_is_certain = not last or (tool is Tool.DUMP_FTS and last < self._last_lid[table.source, tool])
        outside = (lids < first) | ((lids > last) & (not top_is_certain))
        lacks_top = last and last % LFT_BLOCK_ENTRIES == 0 and last not in table.lids
        outside[0] = first > 1 or not (top_is_certain or lacks_top)
        yield _RANGE_WARNING, outside & self._in_use
        if lacks_top:
            yield _TOP_LID_WARNING, ((lids == last) | (lids == 0)) & self._in_use
        has_high_ports = max(self._fabric.nodes[guid].links, default=0) >= _FIRST_SIGNED_PORT
        shows_high_ports = self._highest_port[table.source, tool] >= _FIRST_SIGNED_PORT
        if tool in _HIGH_PORT_WARNINGS and has_high_ports and not shows_high_ports:
            yield _HIGH_PORT_WARNINGS[tool], (_unlisted(table, len(lids)) | (lids == 0)) & self._in_use

    def _failed_reads(self, table: DumpedTable, row: TableRow) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        errors = self._errors[table.source]
        if table.heading.last_lid == 0 and (errors.switch_info_failed or not errors.are_kept):
            yield _NO_SWITCH_INFO, self._in_use
        if blocks := errors.failed_blocks.get(table.heading.switch_guid):
            yield _FAILED_READ, self._in_blocks(list(blocks))
        if not errors.are_kept and (repeats := _repeated_blocks(table.heading, row)):
            yield _REPEATED, self._in_blocks(repeats) & self._in_use

    def _in_blocks(self, blocks: list[int]) -> NDArray[np.bool_]:
        doubtful = np.isin(np.arange(len(self._in_use)) // LFT_BLOCK_ENTRIES, blocks)
        doubtful[0] = self._in_use[0]  # a port whose LID is not known may be in any block
        return doubtful


def _repeated_blocks(heading: Heading, row: TableRow) -> list[int]:
    """The blocks that equal what dump_fts had in its buffer already: the previous block, or zeros for the first block.

    A correct table can repeat a block too. But only an entry that differs proves that the block was read.
    """
    lids = np.arange(len(row.ports))
    last_lid = heading.last_lid or 0
    is_read = (lids < last_lid) | ((lids == last_lid) & (last_lid % LFT_BLOCK_ENTRIES > 0))
    is_shown = (lids >= heading.first_lid) & is_read & ~row.unknown
    is_first = lids // LFT_BLOCK_ENTRIES == heading.first_lid // LFT_BLOCK_ENTRIES
    buffer = np.where(is_first, 0, np.roll(row.ports, LFT_BLOCK_ENTRIES))
    differs = is_shown & (is_first | np.roll(is_shown, LFT_BLOCK_ENTRIES)) & (row.ports != buffer)
    starts = lids[::LFT_BLOCK_ENTRIES]
    repeats = np.logical_or.reduceat(is_shown, starts) & ~np.logical_or.reduceat(differs, starts)
    return [int(block) for block in np.flatnonzero(repeats)]


def mark_unknown(tables: Tables, switch_guids: Iterable[int]) -> None:
    """Put every path through these switches in doubt, as a file beside the LFTs lacks what decides them."""
    if tables.unknown is None:
        tables.unknown = np.zeros(tables.ports.shape, bool)
    tables.unknown[[tables.rows[guid] for guid in switch_guids]] = True
