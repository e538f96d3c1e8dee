"""path-sl.dump, and ibdiagnet's .psl: a line `0xSOURCE-GUID DESTINATION-LID SL` for each path."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emu.base.enums import NodeKind
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_TABLE_ENTRIES, SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.model import Fabric, guid_order
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.formats.tables.destinations import Destination, destinations, every_destination
from emu.formats.tables.scan import Pieces
from emu.formats.text import excerpt

_COMMENT = re.compile(r"#.*")
_BAD_LINE = re.compile(
    r"^(?![^\S\n]*+(?:0[xX][0-9a-fA-F]{1,16}+[^\S\n]++[0-9]{1,5}+[^\S\n]++(?:1[0-5]|0?[0-9])[^\S\n]*+)?$).+",
    re.MULTILINE,
)
_UNLISTED = 255


def parse(pieces: Pieces, source: str, fabric: Fabric, tables: Tables) -> tuple[ServiceLevels, list[str]]:
    """The SLs, and warnings. A line names one port of a host by its GUID, or all of them by the node's."""
    by_node = {node.guid: [node.address(port).guid for port in sorted(node.links)] for node in fabric.hosts}
    rows = {guid: row for row, guid in enumerate(guid for guids in by_node.values() for guid in guids)}
    named = {guid: [rows[port] for port in ports] for guid, ports in by_node.items()}
    named |= {guid: [row] for guid, row in rows.items()}
    width, height = tables.ports.shape[1], sum(map(len, by_node.values()))
    if height * width > MAX_TABLE_ENTRIES:
        raise LimitError(f"the paths of this fabric are more than the limit of {MAX_TABLE_ENTRIES:,}", source)
    levels = np.full((height, width), _UNLISTED, np.uint8)
    for guid, lids, path_levels in _runs(pieces, source):
        for row in named.get(guid, ()):
            levels[row, lids[lids < width]] = path_levels[lids < width]
    warnings = _gaps(source, levels, rows, tables)
    levels[levels == _UNLISTED] = 0
    numbers: dict[bytes, int] = {}
    shared = {guid: numbers.setdefault(levels[row].tobytes(), len(numbers)) for guid, row in rows.items()}
    distinct = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), width).copy()
    return ServiceLevels(shared, distinct), warnings


def write(fabric: Fabric, tables: Tables, service: ServiceLevels) -> Iterator[bytes]:
    """A source's node GUID, a destination LID and the SL.

    A host whose ports use different levels has the lines of its lowest port under the node's GUID, and then those of
    each other port under that port's GUID. ibdmchk stops at a GUID that is not a channel adapter's own, but passes over
    lines that have a tab after it, so the lines of ports and of routers do.
    """
    ends = every_destination(fabric, tables)
    lids = np.array([end.lid for end in ends if end.lid < service.levels.shape[1]], np.intp)
    endings = np.array(
        [[b"%d %d\n" % (lid, level) for level in range(SERVICE_LEVELS)] for lid in lids.tolist()], object
    )
    ports_of: dict[int, list[Destination]] = {}
    for end in sorted(destinations(fabric, tables), key=lambda end: (guid_order(end.node.guid), end.port)):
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


def _runs(pieces: Pieces, source: str) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
    """Each run of lines with one source: its GUID, and their LIDs and SLs."""
    for number, piece in pieces:
        piece = _COMMENT.sub("", piece)
        if bad := _BAD_LINE.search(piece):
            cause = f"expected a GUID, a LID and an SL from 0 to 15, and found: {excerpt(bad[0])}"
            raise InputError(cause, source, number + piece.count("\n", 0, bad.start()))
        words = piece.split()
        lids, levels = (np.fromiter(map(int, words[at::3]), np.intp) for at in (1, 2))
        start = 0
        for guid, run in itertools.groupby(words[::3]):
            stop = start + len(list(run))
            yield int(guid, 16), lids[start:stop], levels[start:stop]
            start = stop


def _gaps(source: str, levels: ByteArray, rows: dict[int, int], tables: Tables) -> list[str]:
    routed = [guid for guid in rows if guid in tables.lids]
    ranges = [tables.lids_at(guid) for guid in routed]
    unlisted = levels[np.ix_([rows[guid] for guid in routed], list(itertools.chain(*ranges)))] == _UNLISTED
    if tables.lmcs and routed:
        unlisted = np.logical_or.reduceat(unlisted, np.cumsum([0, *map(len, ranges[:-1])]), axis=1)
    np.fill_diagonal(unlisted, False)
    if count := int(np.count_nonzero(unlisted)):
        return [f"{source}: no SL is listed for {counted(count, 'host pair')}, so SL 0 is assumed"]
    return []
