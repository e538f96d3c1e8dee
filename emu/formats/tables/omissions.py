"""What dump_fts and ibroute leave out of a table that looks whole, or print without having read it."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.lids import lids_of
from emu.fabric.model import Fabric, Node
from emu.fabric.tables import ByteArray
from emu.formats.tables.damage import Reading
from emu.formats.tables.scan import DumpedTable, Scanner, Tool

_FIRST_SIGNED_PORT = 128  # dump_fts held the entries in signed bytes until 2026
_TOP_LID = (
    "the top LID ({lid}) is missing from {tables}: dump_fts and ibroute omit it when it is a multiple of 64; "
    "OpenSM's own dump has it"
)
_HIGH_PORTS = "{tables} may lack entries: older dump_fts omits ports from 128 up; use dump_fts -a"
_RANGE = (
    "{tables} can answer for only LIDs {first} to {lid}: ibroute was given that range, or the switch's top LID is low"
)
_FAILED_READ = "{tables} could not be read: dump_fts reported that SubnGet(LFT) failed, and printed other entries"
_REPEATED = (
    "{tables} could not be read, it seems: a block is all zeros or repeats the last, as after a failed SubnGet(LFT)"
)


class Omissions:
    """Marks such entries as unknown, and remembers why."""

    def __init__(
        self, scanner: Scanner, fabric: Fabric, lids: Mapping[int, int], lmcs: Mapping[int, int], width: int
    ) -> None:
        self._scanner, self._fabric = scanner, fabric
        # Where each LID leaves the switches. Column 0 stands for the ports whose LID nothing tells.
        self._home, self._home_port = np.zeros(width, np.uint64), np.zeros(width, np.uint8)
        self._wanted = np.zeros(width, bool)
        fabric_has_lids = bool(lids_of(fabric))
        for node, port in fabric.end_ports():
            lid = lids.get(node.address(port).guid, 0)
            if not lid and fabric_has_lids and not node.address(port).lid:  # it truly has none
                continue
            own = slice(lid, lid + (1 << lmcs.get(node.address(port).guid, 0)))
            self._home[own], self._home_port[own] = node.links[port][:2] if port else (node.guid, 0)
            self._wanted[own] = True
        self._home[0] = 0
        self._causes: dict[tuple[str, int, int], dict[int, NDArray[np.intp]]] = collections.defaultdict(dict)
        # One run of dump_fts has one range of LIDs and one way with high ports, so its tables speak for each other.
        self._by_dump_fts = [table for table in scanner.tables if table.heading.tool is Tool.DUMP_FTS]
        self._highest_port, self._last_lid = collections.Counter[str](), collections.Counter[str]()
        for table in self._by_dump_fts:
            self._highest_port[table.source] = max(self._highest_port[table.source], int(table.ports.max(initial=0)))
            self._last_lid[table.source] = max(self._last_lid[table.source], table.heading.last_lid or 0)

    def mark(self, table: DumpedTable, reading: Reading) -> None:
        for cause, doubtful in self._doubts(table):
            self._note(cause, table, doubtful)
            reading.unknown[doubtful], reading.ports[doubtful] = True, NO_ROUTE

    def mark_repeated_blocks(self, rows: Mapping[int, int], ports: ByteArray, unknown: NDArray[np.bool_]) -> None:
        """Find failed reads whose message went elsewhere, as it does with `dump_fts > FILE`.

        The tool then prints what its buffer holds: the block before, or zeros. Sound tables repeat too, so a block is
        doubted only if it also holds an entry that cannot be right.
        """
        width, doubts = ports.shape[1], []
        for table in self._by_dump_fts:
            if (row := rows.get(table.heading.switch_guid)) is None:
                continue
            last_lid = min(table.heading.last_lid or 0, width - 1)
            entries = np.full(last_lid + 1, NO_ROUTE, np.uint8)
            entries[table.lids[table.lids <= last_lid]] = table.ports[table.lids <= last_lid]
            buffer = np.concatenate([np.zeros(LFT_BLOCK_ENTRIES, np.uint8), entries])[: len(entries)]
            starts = np.arange(0, len(entries), LFT_BLOCK_ENTRIES)
            repeats = np.logical_and.reduceat(entries == buffer, starts)
            if (repeats := repeats & np.logical_or.reduceat(entries != NO_ROUTE, starts)).any():
                wrong = (
                    self._cannot_be_right(self._fabric.nodes[table.heading.switch_guid], rows, ports) & ~unknown[row]
                )
                failed = np.flatnonzero(repeats & np.logical_or.reduceat(wrong[: len(entries)], starts))
                doubts.append((table, row, self._in_blocks(failed.tolist())))
        for table, row, doubtful in doubts:
            self._note(_REPEATED, table, doubtful)
            unknown[row, doubtful], ports[row, doubtful] = True, NO_ROUTE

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
        top_is_certain = not last or (tool is Tool.DUMP_FTS and last < self._last_lid[table.source])
        outside = (lids < first) | ((lids > last) & (not top_is_certain))
        lacks_top = last and last % LFT_BLOCK_ENTRIES == 0 and last not in table.lids
        yield _RANGE, self._with_unplaced(outside, first > 1 or not (top_is_certain or lacks_top)) & self._wanted
        if lacks_top:
            yield _TOP_LID, self._with_unplaced(lids == last, True) & self._wanted
        if tool is Tool.DUMP_FTS:
            has_high_ports = max(self._fabric.nodes[guid].links, default=0) >= _FIRST_SIGNED_PORT
            if has_high_ports and self._highest_port[table.source] < _FIRST_SIGNED_PORT:
                yield _HIGH_PORTS, self._with_unplaced(unlisted, True) & self._wanted
            if blocks := self._scanner.failed_blocks.get(guid):
                yield _FAILED_READ, self._in_blocks(list(blocks))

    @staticmethod
    def _with_unplaced(doubtful: NDArray[np.bool_], too: bool) -> NDArray[np.bool_]:
        """Say whether the doubt extends to the ports whose LID nothing tells."""
        doubtful[0] = too
        return doubtful

    def _in_blocks(self, blocks: list[int]) -> NDArray[np.bool_]:
        doubtful = np.isin(np.arange(len(self._wanted)) // LFT_BLOCK_ENTRIES, blocks)
        return self._with_unplaced(doubtful, bool(blocks and self._wanted[0]))

    def _cannot_be_right(self, switch: Node, rows: Mapping[int, int], ports: ByteArray) -> NDArray[np.bool_]:
        """The LIDs that a switch drops, delivers to the wrong port, or hands to a neighbour that hands them back."""
        entries = ports[rows[switch.guid]]
        peer_row, peer_port = np.full((2, NO_ROUTE + 1), -1, np.intp)
        for port, link in switch.links.items():
            peer_row[port], peer_port[port] = rows.get(link.peer_guid, -1), link.peer_port
        goes_on = (peer_row[entries] >= 0) & (ports[peer_row[entries], np.arange(len(entries))] != peer_port[entries])
        wrong = np.where(self._home == switch.guid, entries != self._home_port, ~goes_on) & self._wanted
        return self._with_unplaced(wrong, False)

    def _note(self, cause: str, table: DumpedTable, doubtful: NDArray[np.bool_]) -> None:
        heading = table.heading
        key = cause, heading.first_lid if "{first}" in cause else 0, (heading.last_lid or 0) if "{lid}" in cause else 0
        if doubtful.any():
            self._causes[key][heading.switch_guid] = np.flatnonzero(doubtful)
