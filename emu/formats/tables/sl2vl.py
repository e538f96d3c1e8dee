"""opensm-sl2vl.dump: under each node, a line `IN OUT : 16 lanes` for each pair of ports.

ibdiagnet's .slvl is read too. Its lines are `GUID IN OUT`, then eight bytes of two lanes each.
"""

import functools
import re
from collections.abc import Iterator

import numpy as np

from emu.base.errors import InputError
from emu.base.limits import MAX_DATA_LANES, SERVICE_LEVELS
from emu.fabric.model import End, Fabric, Node, guid_order
from emu.fabric.tables import ByteArray, Tables, lanes_from_host
from emu.formats.tables.destinations import KIND_NAMES, destinations
from emu.formats.tables.scan import Pieces
from emu.formats.text import description, excerpt

_HEADING = re.compile(r"[a-z][a-z\s]*+0x([0-9a-f]{1,16})\s*+,", re.IGNORECASE)
_ROW = re.compile(rf"(\d{{1,3}})\s++(\d{{1,3}})\s*+:((?:\s*+(?:1[0-5]|\d)\b){{{SERVICE_LEVELS}}})", re.IGNORECASE)
_PACKED_ROW = re.compile(r"0x([0-9a-f]{1,16})\s++(\d{1,3})\s++(\d{1,3})((?:\s++0x[0-9a-f]{2}){8})", re.IGNORECASE)

_SAME_LANES = np.arange(SERVICE_LEVELS, dtype=np.uint8)
_RULE = "#" + "-" * 56 + "\n"
_COLUMNS = "#in out : 0  1  2  3  4  5  6  7  8  9  10 11 12 13 14 15\n"


def parse(pieces: Pieces, source: str, fabric: Fabric) -> tuple[dict[int, ByteArray], dict[End, bytes]]:
    """The lanes by [input port, output port, SL] for each switch listed, and those by SL for each host port listed.

    A pair of a switch's ports that is left out maps SL n to n.
    """
    switches = {guid: switch for switch in fabric.switches for guid in (switch.guid, switch.address(0).guid)}
    tables: dict[int, bytearray] = {}
    of_hosts: dict[End, bytes] = {}
    host_ports = _host_ports(fabric)
    host_port: End | None = None
    table, side = bytearray(), 0
    read_row = functools.lru_cache(maxsize=1 << 16)(_read_row)

    def table_of(guid: str) -> tuple[bytearray, int]:
        """With the number of ports on a side of it, which is 0 for a node that is no switch of the fabric."""
        if (switch := switches.get(int(guid, 16))) is None:
            return bytearray(), 0
        if switch.guid not in tables:
            tables[switch.guid] = bytearray(range(SERVICE_LEVELS)) * (switch.port_count + 1) ** 2
        return tables[switch.guid], switch.port_count + 1

    for number, line in (each for first, piece in pieces for each in enumerate(piece.split("\n"), first)):
        row = read_row(line)
        if row is None and (packed := _PACKED_ROW.fullmatch(line.strip())):
            table, side = table_of(packed[1])
            host_port = _port_of_packed_row(int(packed[1], 16), int(packed[3]), host_ports, fabric)
            row = (
                int(packed[2]),
                int(packed[3]),
                bytes(int(lane, 16) for pair in packed[4].split() for lane in pair[2:]),
            )
        if row:
            if row[0] < side and row[1] < side:
                start = (row[0] * side + row[1]) * SERVICE_LEVELS
                table[start : start + SERVICE_LEVELS] = row[2]
            elif host_port is not None and not side:
                of_hosts[host_port] = row[2]
        elif heading := _HEADING.match(line.strip()):
            table, side = table_of(heading[1])
            host_port = host_ports.get(int(heading[1], 16))
        elif line.partition("#")[0].strip():
            cause = f"expected two ports and {SERVICE_LEVELS} lanes, or a node's heading, and found: {excerpt(line)}"
            raise InputError(cause, source, number)
    of_switches = {
        guid: np.frombuffer(lanes, np.uint8).reshape(switches[guid].port_count + 1, -1, SERVICE_LEVELS)
        for guid, lanes in tables.items()
    }
    return of_switches, of_hosts


def _host_ports(fabric: Fabric) -> dict[int, End]:
    """By port GUID, and where that is free, by the GUID that ibsim gives the port."""
    ports = [(host, port) for host in fabric.hosts for port in host.links]
    on_ibsim = {host.guid + port: End(host.guid, port) for host, port in ports}
    return on_ibsim | {host.address(port).guid: End(host.guid, port) for host, port in ports}


def _port_of_packed_row(guid: int, output_port: int, host_ports: dict[int, End], fabric: Fabric) -> End | None:
    """Such a row names a node and its output port, or else a port."""
    node = fabric.nodes.get(guid)
    return End(guid, output_port) if node is not None and output_port in node.links else host_ports.get(guid)


def _read_row(line: str) -> tuple[int, int, bytes] | None:
    match = _ROW.fullmatch(line.partition("#")[0].strip())
    return match and (int(match[1]), int(match[2]), bytes(map(int, match[3].split())))


def write(fabric: Fabric, tables: Tables) -> Iterator[str]:
    for lid, guid, node, port in sorted(destinations(fabric, tables), key=lambda end: guid_order(end.guid)):
        heading = f'{KIND_NAMES[node.kind]} {guid:#018x}, base LID {lid}, "{description(node.name)}"\n'
        rows = _switch_rows(node, tables.sl_to_vl.get(node.guid)) if node.is_switch else [_host_row(node, port, tables)]
        yield "".join([heading, _COLUMNS, _RULE, *rows, _RULE, "\n"])


def _host_row(host: Node, port: int, tables: Tables) -> str:
    lanes = tables.settings.host_sl_to_vl.get(End(host.guid, port))
    if lanes is None and port in host.links:
        lanes = lanes_from_host(tables, *host.links[port][:2])
    # A host of which nothing is known must not seem to drop SL 15, as it would on VL15.
    return _row(0, 0, _SAME_LANES % MAX_DATA_LANES if lanes is None else np.frombuffer(lanes, np.uint8))


def _switch_rows(switch: Node, lanes: ByteArray | None) -> Iterator[str]:
    cabled = sorted(switch.links)
    for out in (0, *cabled) if switch.enhanced_port0 else cabled:
        for entry in (0, *cabled):
            if lanes is not None and entry < lanes.shape[0] and out < lanes.shape[1]:
                yield _row(entry, out, lanes[entry, out])
            else:
                yield _row(entry, out, _SAME_LANES)


def _row(entry: int, out: int, lanes: ByteArray) -> str:
    return f"{entry:<3} {out:<3} :{_cells(lanes.tobytes())}\n"


@functools.lru_cache(maxsize=256)
def _cells(lanes: bytes) -> str:
    return "".join(f" {lane:<2}" for lane in lanes)
