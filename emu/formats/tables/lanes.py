"""The readers of the SL of each path, and of the SL-to-VL tables.

- path-sl.dump and ibdiagnet's .psl have a line `0xSOURCE-GUID DESTINATION-LID SL` for each path.
- opensm-sl2vl.dump has, under each node's heading, a line `IN OUT : 16 VLs` for each pair of ports.
- ibdiagnet's .slvl has lines of `GUID IN OUT`, followed by eight bytes of two VLs each.

A file that was cut short, or is older than the LFTs, leaves out some nodes. Guessing their lanes could hide a credit
loop or invent one, so the entries of the switches concerned are marked as unknown.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_TABLE_ENTRIES, SERVICE_LEVELS
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.formats.tables.damage import mark_unknown
from emu.formats.text import Pieces, excerpt

_COMMENT = re.compile(r"#.*")
_BAD_PATH_LINE = re.compile(
    r"^(?![^\S\n]*+(?:0[xX][0-9a-fA-F]{1,16}+[^\S\n]++[0-9]{1,5}+[^\S\n]++(?:1[0-5]|0?[0-9])[^\S\n]*+)?$).+",
    re.MULTILINE,
)
_UNLISTED = 255  # in place of an SL or a VL that has no line

_HEADING = re.compile(r"[a-z][a-z\s]*+0x([0-9a-f]{1,16})\s*+,", re.IGNORECASE)
_ROW = re.compile(rf"(\d{{1,3}})\s++(\d{{1,3}})\s*+:((?:\s*+(?:1[0-5]|\d)\b){{{SERVICE_LEVELS}}})", re.IGNORECASE)
_PACKED_ROW = re.compile(r"0x([0-9a-f]{1,16})\s++(\d{1,3})\s++(\d{1,3})((?:\s++0x[0-9a-f]{2}){8})", re.IGNORECASE)


def add_path_sls(tables: Tables, fabric: Fabric, pieces: Pieces, source: str) -> None:
    """Set `tables.service_levels`. A line names one port of a host by its GUID, or all of them by the node's."""
    by_node = {node.guid: [node.address(port).guid for port in sorted(node.links)] for node in fabric.hosts}
    rows = {guid: row for row, guid in enumerate(guid for guids in by_node.values() for guid in guids)}
    named = {guid: [rows[port] for port in ports] for guid, ports in by_node.items()}
    named |= {guid: [row] for guid, row in rows.items()}
    width = tables.ports.shape[1]
    height = sum(map(len, by_node.values()))
    if height * width > MAX_TABLE_ENTRIES:
        raise LimitError(f"the paths of this fabric are more than the limit of {MAX_TABLE_ENTRIES:,}", source)
    levels = np.full((height, width), _UNLISTED, np.uint8)
    for guid, lids, path_levels in _paths_by_source(pieces, source):
        for row in named.get(guid, ()):
            levels[row, lids[lids < width]] = path_levels[lids < width]
    if silent := _sources_left_out(fabric, tables, levels, rows):
        _doubt_hosts(tables, fabric, silent, source, "SLs")
    else:
        tables.warnings += _unlisted_paths(source, levels, rows, tables)
    levels[levels == _UNLISTED] = 0
    numbers: dict[bytes, int] = {}
    shared = {guid: numbers.setdefault(levels[row].tobytes(), len(numbers)) for guid, row in rows.items()}
    distinct = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), width).copy()
    tables.service_levels = ServiceLevels(shared, distinct)


def _paths_by_source(pieces: Pieces, source: str) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
    """For each run of lines that have the same source port or node: its GUID, the destination LIDs and the SLs."""
    for number, piece in pieces:
        piece = _COMMENT.sub("", piece)
        if bad := _BAD_PATH_LINE.search(piece):
            cause = f"expected a GUID, a LID and an SL from 0 to 15, and found: {excerpt(bad[0])}"
            raise InputError(cause, source, number + piece.count("\n", 0, bad.start()))
        words = piece.split()
        lids, levels = (np.fromiter(map(int, words[at::3]), np.intp) for at in (1, 2))
        start = 0
        for guid, run in itertools.groupby(words[::3]):
            stop = start + len(list(run))
            yield int(guid, 16), lids[start:stop], levels[start:stop]
            start = stop


def _sources_left_out(fabric: Fabric, tables: Tables, levels: ByteArray, rows: dict[int, int]) -> list[End]:
    """The routed compute ports that have no line. A file that never lists SL 0 is taken to list only the exceptions."""
    if levels.all():
        return []
    has_lines = (levels != _UNLISTED).any(axis=1)
    ports = _routed_ports(fabric, tables)
    return [end for end in ports if not has_lines[rows[fabric.nodes[end.guid].address(end.port).guid]]]


def _routed_ports(fabric: Fabric, tables: Tables) -> list[End]:
    return [
        End(host.guid, port)
        for host in fabric.hosts
        for port, link in host.links.items()
        if host.address(port).guid in tables.lids and link.peer_guid in tables.rows and not host.is_aggregation_node
    ]


def _doubt_hosts(tables: Tables, fabric: Fabric, ports: Sequence[End], source: str, what: str) -> None:
    if ports:
        names = first_few([fabric.label(end) for end in ports])
        tables.warnings.append(f"{source}: the {what} of {counted(len(ports), 'host port')} are not listed: {names}")
        mark_unknown(tables, {fabric.cable(end).b.guid for end in ports})


def _unlisted_paths(source: str, levels: ByteArray, rows: dict[int, int], tables: Tables) -> list[str]:
    routed = [guid for guid in rows if guid in tables.lids]
    ranges = [tables.lids_at(guid) for guid in routed]
    unlisted = levels[np.ix_([rows[guid] for guid in routed], list(itertools.chain(*ranges)))] == _UNLISTED
    if tables.lmcs and routed:
        unlisted = np.logical_or.reduceat(unlisted, np.cumsum([0, *map(len, ranges[:-1])]), axis=1)
    np.fill_diagonal(unlisted, False)
    if count := int(np.count_nonzero(unlisted)):
        return [f"{source}: no SL is listed for {counted(count, 'host pair')}, so SL 0 is assumed"]
    return []


def add_sl_to_vl(tables: Tables, fabric: Fabric, pieces: Pieces, source: str) -> None:
    """Set the SL-to-VL tables of switches and hosts. Call `add_path_sls` first."""
    tables.sl_to_vl, of_hosts, is_opensms = _parse_sl_to_vl(pieces, source, fabric)
    tables.settings = attrs.evolve(tables.settings, host_sl_to_vl=of_hosts)
    lacking = [guid for guid in tables.rows if not _has_every_turn(fabric.nodes[guid], tables)]
    for lanes in tables.sl_to_vl.values():
        np.copyto(lanes, np.arange(SERVICE_LEVELS, dtype=np.uint8), where=lanes == _UNLISTED)
    if not tables.sl_to_vl and not (tables.service_levels and tables.service_levels.levels.any()):
        tables.warnings.append(f"{source}: no switch is listed, so SL 0 is taken to use lane 0")
    elif lacking:
        names = first_few([fabric.nodes[guid].label for guid in lacking])
        tables.warnings.append(f"{source}: the lanes of {counted(len(lacking), 'switch')} are not all listed: {names}")
        mark_unknown(tables, lacking)
    elif is_opensms:  # only OpenSM is known to list every host
        _doubt_hosts(
            tables, fabric, [end for end in _routed_ports(fabric, tables) if end not in of_hosts], source, "lanes"
        )


def _has_every_turn(switch: Node, tables: Tables) -> bool:
    """Whether the dump has a row from each Active port of a switch to each other."""
    ports = [port for port, link in switch.links.items() if tables.inactive.isdisjoint([(switch.guid, port), link[:2]])]
    if (lanes := tables.sl_to_vl.get(switch.guid)) is None:
        return len(ports) < 2
    unlisted = lanes[..., 0][np.ix_(ports, ports)] == _UNLISTED
    np.fill_diagonal(unlisted, False)
    return not unlisted.any()


def _parse_sl_to_vl(pieces: Pieces, source: str, fabric: Fabric) -> tuple[dict[int, ByteArray], dict[End, bytes], bool]:
    """The VLs by [input port, output port, SL] for each switch listed, and the VLs by SL for each host port listed.

    A pair of a switch's ports that is left out has _UNLISTED. The last value says if the layout is OpenSM's own.
    """
    switches = {guid: switch for switch in fabric.switches for guid in (switch.guid, switch.address(0).guid)}
    tables: dict[int, bytearray] = {}
    of_hosts: dict[End, bytes] = {}
    host_ports = _host_ports(fabric)
    host_port: End | None = None
    table = bytearray()
    port_count = 0
    has_rows = has_closed_any = False
    unclosed_heading = 0
    """The line of the last heading, until its table ends. OpenSM ends each with a rule, so a cut shows."""
    read_row = functools.lru_cache(maxsize=1 << 16)(_read_row)

    def table_of(guid: str) -> tuple[bytearray, int]:
        """A switch's flat table, and its number of ports with port 0. For any other node, that number is 0."""
        if (switch := switches.get(int(guid, 16))) is None:
            return bytearray(), 0
        if switch.guid not in tables:
            tables[switch.guid] = bytearray([_UNLISTED] * SERVICE_LEVELS) * (switch.port_count + 1) ** 2
        return tables[switch.guid], switch.port_count + 1

    for number, line in (each for first, piece in pieces for each in enumerate(piece.split("\n"), first)):
        row = read_row(line)
        if row is None and (packed := _PACKED_ROW.fullmatch(line.strip())):
            table, port_count = table_of(packed[1])
            host_port = _port_of_packed_row(int(packed[1], 16), int(packed[3]), host_ports, fabric)
            lanes = bytes(int(lane, 16) for pair in packed[4].split() for lane in pair[2:])
            row = int(packed[2]), int(packed[3]), lanes
        if row:
            has_rows = True
            in_port, out_port, lanes = row
            if in_port < port_count and out_port < port_count:
                start = (in_port * port_count + out_port) * SERVICE_LEVELS
                table[start : start + SERVICE_LEVELS] = lanes
            elif host_port is not None and not port_count:
                of_hosts[host_port] = lanes
        elif heading := _HEADING.match(line.strip()):
            table, port_count = table_of(heading[1])
            host_port = host_ports.get(int(heading[1], 16))
            has_rows = False
            unclosed_heading = number
        elif line.startswith("#---") and has_rows:
            has_closed_any = True
            unclosed_heading = 0
        elif line.partition("#")[0].strip():
            cause = f"expected two ports and {SERVICE_LEVELS} lanes, or a node's heading, and found: {excerpt(line)}"
            raise InputError(cause, source, number)
    if unclosed_heading and has_closed_any and has_rows:
        raise InputError(
            "the file is cut short: this table lacks the closing rule of the others", source, unclosed_heading
        )
    of_switches = {
        guid: np.frombuffer(lanes, np.uint8).reshape(switches[guid].port_count + 1, -1, SERVICE_LEVELS)
        for guid, lanes in tables.items()
    }
    return of_switches, of_hosts, has_closed_any


def _host_ports(fabric: Fabric) -> dict[int, End]:
    """The host ports by their GUIDs, and also by the GUIDs that ibsim would give them."""
    ports = [(host, port) for host in fabric.hosts for port in host.links]
    on_ibsim = {host.guid + port: End(host.guid, port) for host, port in ports}
    return on_ibsim | {host.address(port).guid: End(host.guid, port) for host, port in ports}


def _port_of_packed_row(guid: int, output_port: int, host_ports: dict[int, End], fabric: Fabric) -> End | None:
    """The host port that a .slvl row means: it gives a node GUID and an output port, or else a port GUID."""
    node = fabric.nodes.get(guid)
    return End(guid, output_port) if node is not None and output_port in node.links else host_ports.get(guid)


def _read_row(line: str) -> tuple[int, int, bytes] | None:
    match = _ROW.fullmatch(line.partition("#")[0].strip())
    return match and (int(match[1]), int(match[2]), bytes(map(int, match[3].split())))
