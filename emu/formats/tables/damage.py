"""Which entries of a dumped table can be believed.

Each cause leaves these entries in doubt:

- The table is cut short: those after the last one listed.
- Entries for one LID disagree: that LID's, and those not listed.
- A line cannot be read, or the last line promises another number of entries: those not listed.
- A tool was given a range of LIDs; one from 0 looks just like a low top LID: those outside it.
- The top LID is a multiple of 64, so `dump_fts` and `ibroute` omit it: that LID's.
- A switch has cables on ports from 128, which older tools omit without `-a`: those not listed.
- `dump_fts` could not read a block, and printed zeros or the block before: that block's. Unless the dump has kept the
  tool's errors, every block that looks so is in doubt.
- `dump_fts` could not read a SwitchInfo, and took the top LID for 0: all.
- Two dumps of one switch disagree: those that differ.
- A switch has no table: all.
"""

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.base.text import counted
from emu.fabric.tables import ByteArray
from emu.formats.tables.scan import DumpedTable


@attrs.frozen(eq=False)
class Reading:
    ports: ByteArray
    unknown: NDArray[np.bool_]
    damage: list[str]
    """What is wrong with the table, in phrases."""


def read_table(table: DumpedTable, width: int, last_lid: int) -> Reading:
    """`last_lid` is where the table should end if its own heading does not say."""
    ports, listed = np.full(width, NO_ROUTE, np.uint8), np.zeros(width, bool)
    ports[table.lids], listed[table.lids] = table.ports, True
    unknown, damage = np.zeros(width, bool), _flaws(table)
    if len(disputed := np.unique(table.lids[ports[table.lids] != table.ports])):
        more = f" and {counted(len(disputed) - 1, 'other')}" if len(disputed) > 1 else ""
        damage.append(f"its entries for LID {disputed[0]}{more} disagree")
        unknown[disputed] = True
    if damage:
        unknown |= ~listed
    if _is_cut_short(table, last_lid):
        reached = int(table.lids.max(initial=0))
        damage.append(f"it is cut short after LID {reached}")
        unknown[0] = unknown[reached + 1 :] = True
    ports[unknown] = NO_ROUTE
    return Reading(ports, unknown, damage)


def _is_cut_short(table: DumpedTable, last_lid: int) -> bool:
    expected = last_lid if table.heading.last_lid is None else table.heading.last_lid
    return table.ending is None and int(table.lids.max(initial=0)) < expected


def _flaws(table: DumpedTable) -> list[str]:
    promised = table.ending and table.ending.entries
    if promised is None:
        return [] if table.unreadable_line is None else [f"line {table.unreadable_line} cannot be read"]
    # Stray lines, such as a tool's warnings, do no harm to a table that has all its entries.
    found = len(np.unique(table.lids))
    return [] if found == promised else [f"it has {counted(found, 'entry', 'entries')} of {promised:,}"]


def merged(first: Reading, second: Reading) -> Reading:
    """Two dumps of one switch fill each other's gaps, and leave in doubt what they disagree on."""
    disputed = (first.ports != second.ports) & ~first.unknown & ~second.unknown
    ports, unknown = np.where(first.unknown, second.ports, first.ports), (first.unknown & second.unknown) | disputed
    ports[unknown] = NO_ROUTE
    count = int(np.count_nonzero(disputed))
    return Reading(ports, unknown, [f"it disagrees with an earlier table on {counted(count, 'LID')}"] if count else [])
