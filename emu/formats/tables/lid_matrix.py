"""opensm-lid-matrix.dump: the cost from each switch to each switch, at best and then by each port."""

from collections.abc import Iterator

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.formats.tables.destinations import FAR, NO_PATH, HopCounts, destinations, switches_of

_HEX_CELLS = np.array([list(b" %02x" % value) for value in range(256)], np.uint8)


def write(fabric: Fabric, tables: Tables, hops: HopCounts) -> Iterator[str | bytes]:
    ends = [end for end in destinations(fabric, tables) if end.node.guid in tables.rows]
    rows = np.array([tables.rows[end.node.guid] for end in ends], np.intp)
    starts = _as_columns([b"0x%04x:" % end.lid for end in ends])
    stops = _as_columns([b" # portguid 0x%016x\n" % end.guid for end in ends])
    for switch in switches_of(fabric, tables):
        yield f"Switch: guid {switch.guid:#018x}\n"
        if ends:
            costs = hops.by_port(switch)[:, rows].T
            cells = _HEX_CELLS[np.where(costs >= FAR, NO_PATH, np.minimum(costs, NO_PATH - 1))]
            yield np.hstack([starts, cells.reshape(len(ends), -1), stops])[costs[:, 0] < FAR].tobytes()


def _as_columns(lines: list[bytes]) -> ByteArray:
    return np.array([list(line) for line in lines], np.uint8)
