"""What dump_fts and ibroute leave out of a table that looks whole, or print without having read it."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.lids import lids_of
from emu.fabric.model import Fabric
from emu.formats.tables.damage import Reading
from emu.formats.tables.scan import DumpedTable, Heading, Scanner, Tool

_FIRST_SIGNED_PORT = 128  # the tools once held the entries in signed bytes
_TOP_LID = (
    "the top LID ({lid}) is missing from {tables}: dump_fts and ibroute omit it when it is a multiple of 64; "
    "OpenSM's own dump has it"
)
_HIGH_PORTS = {
    Tool.DUMP_FTS: "{tables} may lack entries: older dump_fts omits ports from 128 up; use dump_fts -a",
    Tool.IBROUTE: "{tables} may lack entries: ibroute before 2021 omits ports from 128 up; use ibroute -a",
}
_RANGE = (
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


class Omissions:
    """Marks such entries as unknown, and remembers why."""

    def __init__(
        self, scanner: Scanner, fabric: Fabric, lids: Mapping[int, int], lmcs: Mapping[int, int], width: int
    ) -> None:
        self._scanner, self._fabric = scanner, fabric
        self._wanted = np.zeros(width, bool)
        """The LIDs that ports have. Column 0 stands for the ports whose LID nothing tells."""
        fabric_has_lids = bool(lids_of(fabric))
        for node, port in fabric.end_ports():
            lid = lids.get(node.address(port).guid, 0)
            if not lid and fabric_has_lids and not node.address(port).lid:  # it truly has none
                continue
            self._wanted[lid : lid + (1 << lmcs.get(node.address(port).guid, 0))] = True
        self._causes: dict[tuple[str, int, int], dict[int, NDArray[np.intp]]] = collections.defaultdict(dict)
        # A tool has one way with high ports, and a run of dump_fts one range, so a file's tables speak for each other.
        self._highest_port = collections.Counter[tuple[str, Tool]]()
        self._last_lid = collections.Counter[tuple[str, Tool]]()
        for table in scanner.tables:
            run = table.source, table.heading.tool
            self._highest_port[run] = max(self._highest_port[run], int(table.ports.max(initial=0)))
            self._last_lid[run] = max(self._last_lid[run], table.heading.last_lid or 0)

    def mark(self, table: DumpedTable, reading: Reading) -> None:
        doubts = list(self._doubts(table))
        if table.heading.tool is Tool.DUMP_FTS:  # ibroute stops at a failed read
            doubts += self._failed_reads(table, reading)
        for cause, doubtful in doubts:
            self._note(cause, table, doubtful)
            reading.unknown[doubtful] = True
            reading.ports[doubtful] = NO_ROUTE

    def warnings(self, rows: Mapping[int, int], unknown: NDArray[np.bool_]) -> list[str]:
        """One for each cause. A gap that another dump of the switch has filled is not mentioned."""
        warnings = []
        for (cause, first, last), gaps in self._causes.items():
            names = [self._fabric.nodes[guid].label for guid, lids in gaps.items() if unknown[rows[guid], lids].any()]
            many = f"the tables of {counted(len(names), 'switch')} ({first_few(names)})"
            if names:
                tables = f"the table of {names[0]}" if len(names) == 1 else many
                warnings.append(cause.format(tables=tables, first=first, lid=last))
        return warnings

    def _doubts(self, table: DumpedTable) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        guid, _, first, last, tool = table.heading
        if tool is Tool.MANAGER and first <= 1:
            return
        lids, last = np.arange(len(self._wanted)), last or 0
        unlisted = np.ones(len(lids), bool)
        unlisted[table.lids] = False
        # No range ends at LID 0, which means "up to the top".
        top_is_certain = not last or (tool is Tool.DUMP_FTS and last < self._last_lid[table.source, tool])
        outside = (lids < first) | ((lids > last) & (not top_is_certain))
        lacks_top = last and last % LFT_BLOCK_ENTRIES == 0 and last not in table.lids
        yield _RANGE, self._with_unplaced(outside, first > 1 or not (top_is_certain or lacks_top)) & self._wanted
        if lacks_top:
            yield _TOP_LID, self._with_unplaced(lids == last, True) & self._wanted
        has_high_ports = max(self._fabric.nodes[guid].links, default=0) >= _FIRST_SIGNED_PORT
        if tool in _HIGH_PORTS and has_high_ports and self._highest_port[table.source, tool] < _FIRST_SIGNED_PORT:
            yield _HIGH_PORTS[tool], self._with_unplaced(unlisted, True) & self._wanted

    def _failed_reads(self, table: DumpedTable, reading: Reading) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        errors = self._scanner.errors[table.source]
        if table.heading.last_lid == 0 and (errors.switch_info_failed or not errors.are_kept):
            yield _NO_SWITCH_INFO, self._wanted
        if blocks := errors.failed_blocks.get(table.heading.switch_guid):
            yield _FAILED_READ, self._in_blocks(list(blocks))
        if not errors.are_kept and (repeats := _repeated_blocks(table.heading, reading)):
            yield _REPEATED, self._in_blocks(repeats) & self._wanted

    @staticmethod
    def _with_unplaced(doubtful: NDArray[np.bool_], too: bool) -> NDArray[np.bool_]:
        """Say whether the doubt extends to the ports whose LID nothing tells."""
        doubtful[0] = too
        return doubtful

    def _in_blocks(self, blocks: list[int]) -> NDArray[np.bool_]:
        doubtful = np.isin(np.arange(len(self._wanted)) // LFT_BLOCK_ENTRIES, blocks)
        return self._with_unplaced(doubtful, bool(blocks and self._wanted[0]))

    def _note(self, cause: str, table: DumpedTable, doubtful: NDArray[np.bool_]) -> None:
        heading = table.heading
        key = cause, heading.first_lid if "{first}" in cause else 0, (heading.last_lid or 0) if "{lid}" in cause else 0
        if doubtful.any():
            self._causes[key][heading.switch_guid] = np.flatnonzero(doubtful)


def _repeated_blocks(heading: Heading, reading: Reading) -> list[int]:
    """The blocks that show nothing but what the tool's buffer held already: the block before, or at first zeros.

    Sound tables repeat too, but only an entry that differs proves that a block was read.
    """
    lids = np.arange(len(reading.ports))
    last_lid = heading.last_lid or 0
    is_read = (lids < last_lid) | ((lids == last_lid) & (last_lid % LFT_BLOCK_ENTRIES > 0))
    is_shown = (lids >= heading.first_lid) & is_read & ~reading.unknown
    is_first = lids // LFT_BLOCK_ENTRIES == heading.first_lid // LFT_BLOCK_ENTRIES
    buffer = np.where(is_first, 0, np.roll(reading.ports, LFT_BLOCK_ENTRIES))
    differs = is_shown & (is_first | np.roll(is_shown, LFT_BLOCK_ENTRIES)) & (reading.ports != buffer)
    starts = lids[::LFT_BLOCK_ENTRIES]
    repeats = np.logical_or.reduceat(is_shown, starts) & ~np.logical_or.reduceat(differs, starts)
    return [int(block) for block in np.flatnonzero(repeats)]
