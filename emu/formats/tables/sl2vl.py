"""opensm-sl2vl.dump: under each node, a line `IN OUT : 16 lanes` for each pair of ports."""

import functools
import re

import numpy as np

from emu.base.errors import InputError
from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray
from emu.formats.text import excerpt, numbered_lines

_HEADING = re.compile(r"[a-z][a-z\s]*+0x([0-9a-f]{1,16})\s*+,", re.IGNORECASE)
_ROW = re.compile(rf"(\d{{1,3}})\s++(\d{{1,3}})\s*+:((?:\s*+(?:1[0-5]|\d)\b){{{SERVICE_LEVELS}}})", re.IGNORECASE)


def parse(text: str, source: str, fabric: Fabric) -> dict[int, ByteArray]:
    """The lanes by [input port, output port, SL] for each switch listed. A pair that is left out maps SL n to n."""
    switches = {guid: switch for switch in fabric.switches for guid in (switch.guid, switch.address(0).guid)}
    tables: dict[int, bytearray] = {}
    table, side = bytearray(), 0
    read_row = functools.lru_cache(maxsize=1 << 16)(_row)
    for number, line in numbered_lines(text):
        if row := read_row(line):
            if row[0] < side and row[1] < side:
                start = (row[0] * side + row[1]) * SERVICE_LEVELS
                table[start : start + SERVICE_LEVELS] = row[2]
        elif heading := _HEADING.match(line.strip()):
            switch = switches.get(int(heading[1], 16))
            side = switch.port_count + 1 if switch else 0
            if switch:
                table = tables.setdefault(switch.guid, bytearray(range(SERVICE_LEVELS)) * side**2)
        elif line.partition("#")[0].strip():
            cause = f"expected two ports and {SERVICE_LEVELS} lanes, or a node's heading, and found: {excerpt(line)}"
            raise InputError(cause, source, number)
    return {
        guid: np.frombuffer(lanes, np.uint8).reshape(switches[guid].port_count + 1, -1, SERVICE_LEVELS)
        for guid, lanes in tables.items()
    }


def _row(line: str) -> tuple[int, int, bytes] | None:
    match = _ROW.fullmatch(line.partition("#")[0].strip())
    return match and (int(match[1]), int(match[2]), bytes(map(int, match[3].split())))
