"""Forwarding tables from a dump of any format, or from a folder of dumps."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_TABLE_ENTRIES, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.guards import require_loaded
from emu.fabric.lids import lids_of
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import Tables
from emu.formats.fabrics import subnet_list
from emu.formats.tables import fdbs, guid2lid, lfts, path_sl, sl2vl
from emu.formats.tables.damage import Reading, merged, read_table
from emu.formats.tables.lids import PortLids
from emu.formats.tables.scan import DumpedTable, Scanner, read_dump
from emu.formats.text import read_text, source_name

_SYNTAXES = (lfts.SYNTAX, fdbs.SYNTAX)
_SIGNATURE_WITHIN_CHARS = 4 << 20
_MOST_DAMAGE_WARNINGS = 20


def load_tables(path: PathLike, fabric: Fabric) -> Tables:
    """Read opensm-lfts.dump, opensm.fdbs, or the output of ibroute or dump_fts: one file, or a folder.

    path-sl.dump and opensm-sl2vl.dump are read too if they lie beside the tables. What a damaged or missing table
    leaves in doubt is marked in `unknown`, and told in `warnings`.
    """
    require_loaded(Fabric, fabric=fabric)
    name, scanner, barren = source_name(path), Scanner(), list[str]()
    if path != "-" and os.path.isdir(path):  # noqa: PTH112 (Path raises on a name that is too long)
        folder = _Folder(Path(path))
        barren = _scan_folder(folder, scanner)
    else:
        _scan_file(path, scanner)
        folder = _Folder(None if path == "-" else Path(path).parent)
    _require_tables(scanner.tables, fabric, name)
    lids = _port_lids(scanner, folder, fabric)
    tables = _assemble(scanner.tables, fabric, lids.lids, name)
    _require_host_lids(fabric, tables, name)
    tables.warnings += [*scanner.warnings, *_mismatches(scanner.tables, fabric, tables, barren)]
    tables.warnings += lids.warnings + lids.doubts(tables)
    if file := folder.find("path-sl.dump"):
        tables.service_levels, warnings = path_sl.parse(read_dump(file), str(file), fabric, tables)
        tables.warnings += warnings
    if file := folder.find("opensm-sl2vl.dump"):
        tables.sl_to_vl = sl2vl.parse(read_dump(file), str(file), fabric)
        if unlisted := sum(guid not in tables.sl_to_vl for guid in tables.rows):
            tables.warnings.append(f"{file}: {counted(unlisted, 'switch')} not listed, so there SL n takes lane n")
    return tables


class _Folder:
    def __init__(self, path: Path | None) -> None:
        try:
            found = [] if path is None else sorted(path.iterdir())
        except OSError:  # a file can be readable in a folder that cannot be listed
            found = []
        self.files = [file for file in found if not file.name.startswith(".") and os.path.isfile(file)]  # noqa: PTH113

    def find(self, *names: str) -> Path | None:
        """The first of the names that is there, plain or gzipped."""
        by_name = {file.name: file for file in self.files}
        return next((by_name[name + end] for name in names for end in ("", ".gz") if name + end in by_name), None)


def _scan_file(path: PathLike, scanner: Scanner) -> None:
    text = read_dump(path)
    for syntax in _SYNTAXES:
        if syntax.signature.search(text, 0, _SIGNATURE_WITHIN_CHARS):
            scanner.scan(text, source_name(path), syntax)
            return


def _scan_folder(folder: _Folder, scanner: Scanner) -> list[str]:
    """Give the files that might have held a table, and do not."""
    if file := folder.find("opensm-lfts.dump", "opensm.fdbs", "ibdiagnet2.fdbs", "ibdiagnet.fdbs"):
        _scan_file(file, scanner)
        return []
    barren = []
    for file in folder.files:
        count = len(scanner.tables)
        try:
            _scan_file(file, scanner)
        except LimitError:
            raise
        except InputError as error:
            scanner.warnings.append(str(error))
            continue
        if len(scanner.tables) == count and not file.name.startswith(("path-sl.", "opensm-", "guid2lid")):
            barren.append(str(file))
    return barren


def _require_tables(dumped: Sequence[DumpedTable], fabric: Fabric, name: str) -> None:
    if not fabric.switches:
        return
    if not dumped:
        formats = "opensm-lfts.dump, opensm.fdbs, and the output of ibroute and dump_fts"
        raise InputError(f"no forwarding table was found; emu reads {formats}", name)
    if {switch.guid for switch in fabric.switches}.isdisjoint(table.heading.switch_guid for table in dumped):
        first = dumped[0].heading.switch_guid
        raise InputError(
            f"the tables are for another fabric: this one has none of their switches ({first:#018x})", name
        )


def _require_host_lids(fabric: Fabric, tables: Tables, name: str) -> None:
    cabled = ((node, port, link.peer_guid) for node in fabric.hosts for port, link in node.links.items())
    guids = [node.address(port).guid for node, port, peer in cabled if peer in tables.rows]
    if guids and tables.unknown is None and tables.lids.keys().isdisjoint(guids):
        raise InputError(
            "nothing tells which LID is which host's: the tables name none of this fabric's host ports, the fabric "
            "holds no LIDs for them, and there is no guid2lid or opensm-subnet.lst beside the tables",
            name,
        )


def _port_lids(scanner: Scanner, folder: _Folder, fabric: Fabric) -> PortLids:
    lids, claims = PortLids(fabric), list(scanner.claims)
    whole = [table for table in scanner.tables if table.ending is not None]
    for tables in (whole, [table for table in scanner.tables if table.ending is None]):
        named = np.zeros(len(claims), bool)
        for table in tables:
            named[table.claims] = True
        headings = [table.heading[:2] for table in tables]
        if not lids.complete:
            lids.add_entries([*(claims[at] for at in np.flatnonzero(named).tolist()), *headings])
    for names, parse in _LID_FILES:
        if not lids.complete and (file := folder.find(*names)):
            try:
                lids.add(parse(read_text(file), str(file)))
            except InputError as error:
                lids.warnings.append(f"{error}; the file was not used")
    if not lids.complete:
        lids.add_held()
    return lids


def _listed_lids(text: str, source: str) -> dict[int, int]:
    return lids_of(subnet_list.parse(text, source))


_LID_FILES = (
    (("guid2lid",), guid2lid.parse),
    (("opensm-subnet.lst", "subnet.lst", "ibdiagnet2.lst", "ibdiagnet.lst"), _listed_lids),
)


def _assemble(dumped: Sequence[DumpedTable], fabric: Fabric, lids: dict[int, int], name: str) -> Tables:
    highest = [int(table.lids.max(initial=0)) for table in dumped]
    width = 1 + max([*highest, *lids.values()], default=0)
    switches = _switches_managed_with(fabric, [table.heading.switch_guid for table in dumped])
    if len(switches) * width > MAX_TABLE_ENTRIES:
        raise LimitError(f"the tables would have more than the limit of {MAX_TABLE_ENTRIES:,} entries", name)
    shape = len(switches), width
    ports, unknown = np.full(shape, NO_ROUTE, np.uint8), np.ones(shape, bool)
    rows, damage = {switch.guid: row for row, switch in enumerate(switches)}, []
    # A format with no last line has only the other tables to tell how long one should be.
    last_lid = max(highest) if len(dumped) > 1 else width - 1
    for table in dumped:
        if (row := rows.get(table.heading.switch_guid)) is None:
            continue
        reading = read_table(table, width, last_lid)
        whole = merged(Reading(ports[row], unknown[row], []), reading)
        ports[row], unknown[row] = whole.ports, whole.unknown
        if flaws := reading.damage + whole.damage:
            place = f"{table.source}:{table.line}"
            damage.append(f"{place}: the table of {switches[row].label} is damaged: {'; '.join(flaws)}")
    if (surplus := len(damage) - _MOST_DAMAGE_WARNINGS) > 1:
        damage[_MOST_DAMAGE_WARNINGS:] = [f"{name}: {surplus:,} more tables are damaged"]
    return Tables(rows, ports, lids, unknown=unknown if unknown.any() else None, warnings=damage)


def _switches_managed_with(fabric: Fabric, guids: Sequence[int]) -> list[Node]:
    """The switches of each subnet that one of `guids` is in. A file may hold other subnets, with other managers."""
    reached: set[int] = set()
    for guid in guids:
        if guid not in reached and guid in fabric.nodes and fabric.nodes[guid].is_switch:
            reached.update(fabric.hops_from(End(guid, 0)))
    return [switch for switch in fabric.switches if switch.guid in reached]


def _mismatches(dumped: Sequence[DumpedTable], fabric: Fabric, tables: Tables, barren: list[str]) -> Iterator[str]:
    guids = dict.fromkeys(table.heading.switch_guid for table in dumped)
    if missing := [fabric.nodes[guid].label for guid in tables.rows if guid not in guids]:
        yield f"there is no table for {counted(len(missing), 'switch')}: {first_few(missing)}"
        if barren:
            yield f"no table was found in {first_few(barren)}"
    if strangers := [f"{guid:#018x}" for guid in guids if guid not in tables.rows]:
        yield f"tables were skipped for {counted(len(strangers), 'switch')} not in the fabric: {first_few(strangers)}"
