"""opensm-lfts.dump, and the output of ibroute and dump_fts, on which it is modelled."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.formats.tables.destinations import DECIMAL, KIND_NAMES, every_destination, switches_of
from emu.formats.tables.scan import Ending, Entry, Heading, Line, Syntax, Tool
from emu.formats.text import description

_NUMBER = r"(0x[0-9a-f]{1,4}|\d{1,5})"
_ENTRY = re.compile(
    r"0x([0-9a-f]{1,4})\s++(\d{1,3})(?:$|\s*+[:#](?:[^']*?portguid\s++0x([0-9a-f]{16})\b)?)", re.IGNORECASE
)
_HEADING = re.compile(
    rf"Unicast\s++lids\s++\[{_NUMBER}-{_NUMBER}\]\s++of\s++switch\s++(?:Lid\s++{_NUMBER}\s)?"
    r".*?\bguid\s++0x([0-9a-f]{1,16})[\s:(]",
    re.IGNORECASE,
)
_PATH_OF_IBROUTE = re.compile(r"slid\s++65535;", re.IGNORECASE)  # dump_fts leaves the LIDs of a directed route at 0
_ENDING = re.compile(r"(\d{1,9})\s++(valid\s++)?lids\s++dumped", re.IGNORECASE)


def _parse(line: str) -> Line:
    if match := _ENTRY.match(line):
        return Entry(int(match[1], 16), int(match[2]), int(match[3] or "0", 16))
    if match := _HEADING.match(line):
        first, last, own = (int(text, 16 if "x" in text.lower() else 10) for text in match.groups("0")[:3])
        if not match[2].lower().startswith("0x") or "('" in line[match.end() - 1 :][:3]:
            tool = Tool.MANAGER
        else:
            tool = Tool.IBROUTE if match[3] or _PATH_OF_IBROUTE.search(match[0]) else Tool.DUMP_FTS
        return Heading(int(match[4], 16), own, first, last, tool)
    if match := _ENDING.match(line):
        # Without "valid", OpenSM gives the highest LID here, and not the number of entries.
        return Ending(int(match[1]) if match[2] else None)
    return None


SYNTAX = Syntax(
    signature=re.compile(r"Unicast\s+lids\s+\[", re.IGNORECASE),
    filler=re.compile(r"$|#|Lid\s++Out\b|Port\s++Info\b", re.IGNORECASE),
    parse=_parse,
)


def write(fabric: Fabric, tables: Tables) -> Iterator[str | bytes]:
    """All tables differ only in their ports, so one text is filled in again for each switch."""
    top = tables.ports.shape[1] - 1
    owners = {
        lid: f"{KIND_NAMES[node.kind]} portguid {guid:#018x}: '{description(node.name)}'"
        for lid, guid, node, _ in every_destination(fabric, tables)
    }
    lids = _routed_lids(tables)
    lines = [f"{lid:#06x} 000 # {owners.get(lid, 'unknown node and type')}\n".encode() for lid in lids.tolist()]
    lengths = np.array([len(line) for line in lines], np.intp)
    text = np.frombuffer(bytearray().join(lines), np.uint8)
    digits = (lengths.cumsum() - lengths + len("0x0000 "))[:, None] + np.arange(3)
    for switch in switches_of(fabric, tables):
        lid, name = tables.lids.get(switch.address(0).guid, 0), description(switch.name)
        yield f"Unicast lids [0-{top}] of switch Lid {lid} guid {switch.guid:#018x} ('{name}'):\n"
        ports = tables.ports[tables.rows[switch.guid]].take(lids)
        text[digits] = DECIMAL[ports]
        routed = ports != NO_ROUTE
        yield (text if routed.all() else text[routed.repeat(lengths)]).tobytes()
        yield f"{top} lids dumped\n"


def _routed_lids(tables: Tables) -> NDArray[np.intp]:
    return np.flatnonzero(tables.ports.min(axis=0, initial=NO_ROUTE) != NO_ROUTE)
