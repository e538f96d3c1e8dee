"""Writers of the service level of each path, and of the lane of each service level."""

import functools
from collections.abc import Iterator

import numpy as np

from emu.base.enums import NodeKind
from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import Fabric, Node, guid_order
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.formats.tables.table_dumps import KIND_NAMES, Destination, destinations
from emu.formats.text import description

_SAME_LANES = np.arange(SERVICE_LEVELS, dtype=np.uint8)
_RULE = "#" + "-" * 56 + "\n"
_COLUMNS = "#in out : 0  1  2  3  4  5  6  7  8  9  10 11 12 13 14 15\n"


def path_levels(fabric: Fabric, tables: Tables, service: ServiceLevels) -> Iterator[bytes]:
    """path-sl.dump: a source's node GUID, a destination LID and the SL.

    A host whose ports use different levels has the lines of its lowest port under the node's GUID, and then those of
    each other port under that port's GUID. ibdmchk stops at a GUID that is not a channel adapter's own, but passes over
    lines that have a tab after it, so the lines of ports and of routers do.
    """
    ends = destinations(fabric, tables)
    lids = np.array([end.lid for end in ends if end.lid < service.levels.shape[1]], np.intp)
    endings = np.array(
        [[b"%d %d\n" % (lid, level) for level in range(SERVICE_LEVELS)] for lid in lids.tolist()], object
    )
    ports_of: dict[int, list[Destination]] = {}
    for end in sorted(ends, key=lambda end: (guid_order(end.node.guid), end.port)):
        if not end.node.is_switch:
            ports_of.setdefault(end.node.guid, []).append(end)

    def levels_of(port: Destination) -> ByteArray:
        row = service.rows.get(port.guid)
        return np.zeros(len(lids), np.uint8) if row is None else service.levels[row].take(lids)

    def lines(guid: int, levels: ByteArray) -> bytes:
        gap = b" " if guid in fabric.nodes and fabric.nodes[guid].kind is NodeKind.HOST else b"\t"
        return (b"0x%016x" % guid + gap).join([b"", *endings[np.arange(len(lids)), levels].tolist()])

    for guid, ports in ports_of.items() if len(lids) else ():
        # A port that shares the node's GUID cannot be named apart from it, so it speaks for the node.
        speaker = next((port for port in ports if port.guid == guid), ports[0])
        yield lines(guid, levels_of(speaker))
        for port in ports:
            alone = speaker.guid == guid or not np.array_equal(levels_of(port), levels_of(speaker))
            if port is not speaker and alone:
                yield lines(port.guid, levels_of(port))


def lanes(fabric: Fabric, tables: Tables) -> Iterator[str]:
    """opensm-sl2vl.dump."""
    for lid, guid, node, _ in sorted(destinations(fabric, tables), key=lambda end: guid_order(end.guid)):
        heading = f'{KIND_NAMES[node.kind]} {guid:#018x}, base LID {lid}, "{description(node.name)}"\n'
        rows = _switch_rows(node, tables.sl_to_vl.get(node.guid)) if node.is_switch else [_row(0, 0, _SAME_LANES)]
        yield "".join([heading, _COLUMNS, _RULE, *rows, _RULE, "\n"])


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
