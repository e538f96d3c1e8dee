"""Writers of forwarding tables and hop counts, as OpenSM dumps them. Each yields one piece for each switch."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.enums import NodeKind
from emu.base.limits import NO_ROUTE
from emu.fabric.hops import all_hops
from emu.fabric.model import End, Fabric, Node, guid_order
from emu.fabric.tables import ByteArray, Tables
from emu.formats.text import description

KIND_NAMES = {NodeKind.HOST: "Channel Adapter", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Router"}

Costs: TypeAlias = NDArray[np.int32]

_FAR = 1 << 24
_NO_PATH = 255
_DECIMAL = np.array([list(b"%03d" % value) for value in range(256)], np.uint8)
_HEX_CELLS = np.array([list(b" %02x" % value) for value in range(256)], np.uint8)


class Destination(NamedTuple):
    lid: int
    guid: int
    node: Node
    port: int


def destinations(fabric: Fabric, tables: Tables) -> list[Destination]:
    """The ports that hold a LID, in the order of their LIDs."""
    ports = ((node.address(port).guid, node, port) for node, port in fabric.end_ports())
    found = [Destination(tables.lids[guid], guid, node, port) for guid, node, port in ports if guid in tables.lids]
    return sorted(found, key=lambda destination: destination.lid)


def _switches_of(fabric: Fabric, tables: Tables) -> list[Node]:
    """The switches that have a table, in OpenSM's order."""
    return [fabric.nodes[guid] for guid in sorted(tables.rows, key=guid_order) if guid in fabric.nodes]


def lfts(fabric: Fabric, tables: Tables) -> Iterator[str | bytes]:
    """opensm-lfts.dump. All tables differ only in their ports, so one text is filled in again for each switch."""
    top = tables.ports.shape[1] - 1
    owners = {
        lid: f"{KIND_NAMES[node.kind]} portguid {guid:#018x}: '{description(node.name)}'"
        for lid, guid, node, _ in destinations(fabric, tables)
    }
    lids = _routed_lids(tables)
    lines = [f"{lid:#06x} 000 # {owners.get(lid, 'unknown node and type')}\n".encode() for lid in lids.tolist()]
    lengths = np.array([len(line) for line in lines], np.intp)
    text = np.frombuffer(bytearray().join(lines), np.uint8)
    digits = (lengths.cumsum() - lengths + len("0x0000 "))[:, None] + np.arange(3)
    for switch in _switches_of(fabric, tables):
        lid, name = tables.lids.get(switch.address(0).guid, 0), description(switch.name)
        yield f"Unicast lids [0-{top}] of switch Lid {lid} guid {switch.guid:#018x} ('{name}'):\n"
        ports = tables.ports[tables.rows[switch.guid]].take(lids)
        text[digits] = _DECIMAL[ports]
        routed = ports != NO_ROUTE
        yield (text if routed.all() else text[routed.repeat(lengths)]).tobytes()
        yield f"{top} lids dumped\n"


def fdbs(fabric: Fabric, tables: Tables, hops: "HopCounts") -> Iterator[str | bytes]:
    """opensm.fdbs: each entry with the fewest hops that its port allows, and whether another port allows fewer."""
    ends = [end for end in destinations(fabric, tables) if end.lid < tables.ports.shape[1]]
    home_rows, last_hops = np.full((2, tables.ports.shape[1] - 1), -1, np.intp)
    for lid, _, node, port in ends:
        home = node.guid if node.is_switch else node.links[port].peer_guid
        home_rows[lid - 1], last_hops[lid - 1] = tables.rows.get(home, -1), not node.is_switch
    lines = [b"0x%04X : 000  : 00   : yes\n" % lid for lid in range(1, tables.ports.shape[1])]
    text = np.frombuffer(bytearray().join(lines), np.uint8).reshape(len(lines), len(b"0x0000 : 000  : 00   : yes\n"))
    for switch in _switches_of(fabric, tables):
        yield f"dump_ucast_routes: Switch {switch.guid:#018x}\nLID    : Port : Hops : Optimal\n"
        ports, by_port = tables.ports[tables.rows[switch.guid], 1:], hops.by_port(switch)
        best = by_port[0].take(home_rows) + last_hops
        taken = by_port[np.minimum(ports, switch.port_count), home_rows] + last_hops
        taken = np.where(home_rows == tables.rows[switch.guid], best, taken)
        text[:, 9:12], text[:, 16:18] = _DECIMAL[ports], _DECIMAL[np.clip(taken, 0, 99), 1:]
        lost = (ports == NO_ROUTE) | (home_rows < 0)
        odd = np.flatnonzero(lost | (taken != best) | (taken > 99))
        best_ports = by_port[1:, home_rows[odd]].argmin(axis=0) + 1
        facts = (odd, lost[odd], ports[odd], taken[odd], best[odd], best_ports)
        yield _with_odd_lines(text, zip(*(column.tolist() for column in facts), strict=True))


def _with_odd_lines(text: ByteArray, odd: Iterator[tuple[int, ...]]) -> bytes:
    """Put in the lines that do not have the usual length: no route, a detour, or over 99 hops."""
    usual, width = text.tobytes(), text.shape[1]
    pieces, done = [], 0
    for at, lost, port, taken, best, best_port in odd:
        if lost:
            line = b"0x%04X : UNREACHABLE\n" % (at + 1)
        else:
            verdict = b"yes" if taken == best else b"No %d hop path possible via port %03d!" % (best, best_port)
            line = b"0x%04X : %03d  : %02d   : %s\n" % (at + 1, port, min(taken, _NO_PATH - 1), verdict)
        pieces += [usual[done * width : at * width], line]
        done = at + 1
    return b"".join([*pieces, usual[done * width :]])


def lid_matrix(fabric: Fabric, tables: Tables, hops: "HopCounts") -> Iterator[str | bytes]:
    """opensm-lid-matrix.dump: the cost from each switch to each switch, at best and then by each port."""
    ends = [end for end in destinations(fabric, tables) if end.node.guid in tables.rows]
    rows = np.array([tables.rows[end.node.guid] for end in ends], np.intp)
    starts = _as_columns([b"0x%04x:" % end.lid for end in ends])
    stops = _as_columns([b" # portguid 0x%016x\n" % end.guid for end in ends])
    for switch in _switches_of(fabric, tables):
        yield f"Switch: guid {switch.guid:#018x}\n"
        if ends:
            costs = hops.by_port(switch)[:, rows].T
            cells = _HEX_CELLS[np.where(costs >= _FAR, _NO_PATH, np.minimum(costs, _NO_PATH - 1))]
            yield np.hstack([starts, cells.reshape(len(ends), -1), stops])[costs[:, 0] < _FAR].tobytes()


class HopCounts:
    """The cheapest costs between switches: those given, else the counts of cables, found when first needed."""

    def __init__(self, fabric: Fabric, tables: Tables, costs: Costs | None, weights: Mapping[End, int]) -> None:
        self._fabric, self._rows = fabric, tables.rows
        self._costs = None if costs is None else np.where(costs < 0, _FAR, np.minimum(costs, _FAR)).astype(np.int32)
        self._weights = {} if costs is None else weights

    def by_port(self, switch: Node) -> Costs:
        """Indexed by [output port, destination switch's row]. Port 0 holds the least cost."""
        if self._costs is None:
            self._costs = self._count_cables()
        costs = np.full((switch.port_count + 1, len(self._costs)), _FAR, np.int32)
        costs[0] = self._costs[self._rows[switch.guid]]
        for port, link in switch.links.items():
            if link.peer_guid in self._rows:
                costs[port] = self._costs[self._rows[link.peer_guid]] + self._weights.get(End(switch.guid, port), 1)
        return costs

    def _count_cables(self) -> Costs:
        rows, count = self._rows, len(self._rows)
        switches = [switch for switch in self._fabric.switches if switch.guid in rows]
        neighbours = np.tile(np.arange(count), (max(switch.port_count for switch in switches), 1))
        for switch in switches:
            peers = [rows[link.peer_guid] for link in switch.links.values() if link.peer_guid in rows]
            neighbours[: len(peers), rows[switch.guid]] = peers
        return all_hops(neighbours, np.int32(_FAR))


def _routed_lids(tables: Tables) -> NDArray[np.intp]:
    return np.flatnonzero(tables.ports.min(axis=0, initial=NO_ROUTE) != NO_ROUTE)


def _as_columns(lines: list[bytes]) -> ByteArray:
    return np.array([list(line) for line in lines], np.uint8)
