"""Forwarding tables from a dump of any format, or from a folder of dumps."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike
from emu.base.inputs import guarded, inputs_so_far, note_inputs
from emu.base.limits import MAX_TABLE_ENTRIES, MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.guards import require_loaded
from emu.fabric.lids import lids_of
from emu.fabric.model import End, Fabric, Node, Readings
from emu.fabric.tables import Tables, lid_count
from emu.formats.fabrics import subnet_list
from emu.formats.folder import Folder, is_folder
from emu.formats.run_folder import SUMMARY_FILE, is_left_over
from emu.formats.tables import far, fdbs, guid2lid, lfts, mcfdbs, path_sl, sl2vl
from emu.formats.tables.damage import Reading, merged, read_table
from emu.formats.tables.device_settings import LISTS, linear_tops, port_settings, readings_for
from emu.formats.tables.lids import PortLids
from emu.formats.tables.omissions import Omissions
from emu.formats.tables.port_groups import add_groups
from emu.formats.tables.scan import DumpedTable, Scanner, read_dump
from emu.formats.text import read_text, source_name

_SYNTAXES = (lfts.SYNTAX, fdbs.SYNTAX)
_SIGNATURE_WITHIN_PIECES = 4
_FAR_SIGNATURE_WITHIN_CHARS = 1 << 16
_WHOLE_DUMPS = ("opensm-lfts.dump", "opensm.fdbs", "ibdiagnet2.fdbs", "ibdiagnet.fdbs")
_NEVER_TABLES = ("path-sl.", "opensm-", "guid2lid", "ibdiagnet")
_MOST_DAMAGE_WARNINGS = 20


class NoTablesError(InputError):
    """A file or a folder holds nothing that looks like a forwarding table."""


@guarded()
def load_tables(path: PathLike, fabric: Fabric) -> Tables:
    """Read opensm-lfts.dump, opensm.fdbs, a .far, or the output of ibroute or dump_fts: one file, or a folder.

    The files of SLs, lanes, multicast and port groups are read too if they lie beside the tables. What
    a dump leaves out or in doubt is marked in `unknown`, and told in `warnings`.
    """
    require_loaded(Fabric, fabric=fabric)
    name, scanner, barren = source_name(path), Scanner(), list[str]()
    most_lines = len(fabric.switches) * MAX_UNICAST_LID
    groups: list[far.DumpedGroups] = []
    if is_folder(path):
        note_inputs([path])
        folder = Folder(Path(path))
        barren = _scan_folder(folder, scanner, groups, most_lines)
    else:
        groups = _scan_file(path, scanner, most_lines)
        folder = Folder(None if path == "-" else Path(path).parent)
    scanner.tables = scanner.tables or [switch.table for switch in groups]
    _require_tables(scanner.tables, fabric, name)
    lids = _port_lids(scanner, folder, fabric)
    readings, reading_warnings = readings_for(fabric, folder)
    tables = _assemble(scanner, fabric, readings, lids.lids, lids.lmcs(listed := _listed_ranges(folder)), name)
    if not tables.lmcs and not listed and (lmcs := lids.routed_lmcs(tables)):
        tables = _assemble(scanner, fabric, readings, lids.lids, lmcs, name)
    _require_host_lids(fabric, tables, name)
    tables.warnings += [*scanner.warnings, *_mismatches(scanner.tables, fabric, tables, barren)]
    tables.warnings += lids.warnings + lids.doubts(tables) + reading_warnings
    by_ibdiagnet = any("ibdiagnet" in Path(table.source).name for table in scanner.tables[:1])
    by_ibdiagnet &= not (groups and folder.find(SUMMARY_FILE))  # a run gives its .far that tool's name
    add_groups(tables, fabric, folder, groups, readings.adaptive_sl_masks, most_lines)
    _read_lanes(folder, fabric, tables, by_ibdiagnet=by_ibdiagnet)
    _read_multicast(folder, fabric, tables, by_ibdiagnet=by_ibdiagnet)
    tables.read_from = inputs_so_far()
    return tables


def holds_a_dump(folder: PathLike) -> bool:
    """Whether a file there has the name of a dump of tables, whatever is in it."""
    return Folder(Path(folder)).find(*_WHOLE_DUMPS) is not None


def _read_lanes(folder: Folder, fabric: Fabric, tables: Tables, *, by_ibdiagnet: bool) -> None:
    """A folder may hold the files of both tools; those of the one that dumped the tables come first."""
    order = -1 if by_ibdiagnet else 1
    for name in ("path-sl.dump", "opensm-sl2vl.dump"):
        if (file := folder.find(name)) and is_left_over(file):
            folder.files.remove(file)
            tables.warnings.append(f"{file} was not read: it is older than the run that wrote the tables")
    if file := folder.find(*("path-sl.dump", "ibdiagnet*.psl")[::order]):
        paths = sum(len(host.links) for host in fabric.hosts) * tables.ports.shape[1]
        tables.service_levels, warnings = path_sl.parse(read_dump(file, paths), str(file), fabric, tables)
        tables.warnings += warnings
    if file := folder.find(*("opensm-sl2vl.dump", "ibdiagnet*.slvl")[::order]):
        rows = sum((node.port_count + 3) ** 2 for node in fabric.nodes.values())
        tables.sl_to_vl, of_hosts = sl2vl.parse(read_dump(file, rows), str(file), fabric)
        tables.settings = attrs.evolve(tables.settings, host_sl_to_vl=of_hosts)
        if unlisted := sum(guid not in tables.sl_to_vl for guid in tables.rows):
            tables.warnings.append(f"{file}: {counted(unlisted, 'switch')} not listed, so there SL n takes lane n")


def _read_multicast(folder: Folder, fabric: Fabric, tables: Tables, *, by_ibdiagnet: bool) -> None:
    file = folder.find("ibdiagnet*.mcfdbs" if by_ibdiagnet else "opensm.mcfdbs")
    if file and (text := read_text(file)).strip():
        found, warnings = mcfdbs.parse(text, str(file), fabric)
        tables.multicast = found if found.ports else None
        tables.warnings += warnings


def _scan_file(path: PathLike, scanner: Scanner, most_lines: int) -> list[far.DumpedGroups]:
    """A .far is given back, as its static ports count only if no other file has tables."""
    pieces = read_dump(path, most_lines)
    start = list(itertools.islice(pieces, _SIGNATURE_WITHIN_PIECES))
    if any(far.SIGNATURE.search(piece, 0, _FAR_SIGNATURE_WITHIN_CHARS) for _, piece in start[:1]):
        return far.parse(itertools.chain(start, pieces), source_name(path))
    for syntax in _SYNTAXES:
        if any(syntax.signature.search(piece) for _, piece in start):
            scanner.scan(itertools.chain(start, pieces), source_name(path), syntax)
            break
    return []


def _scan_folder(folder: Folder, scanner: Scanner, groups: list[far.DumpedGroups], most_lines: int) -> list[str]:
    """Add to `groups` what any .far holds. Give the files that might have held a table, and do not."""
    if file := folder.find(*_WHOLE_DUMPS):
        groups += _scan_file(file, scanner, most_lines)
        return []
    barren = []
    for file in folder.files:
        count = len(scanner.tables) + len(groups)
        try:
            groups += _scan_file(file, scanner, most_lines)
        except LimitError:
            raise
        except InputError as error:
            scanner.warnings.append(str(error))
            continue
        if len(scanner.tables) + len(groups) == count and not file.name.startswith(_NEVER_TABLES):
            barren.append(str(file))
    return barren


def _require_tables(dumped: Sequence[DumpedTable], fabric: Fabric, name: str) -> None:
    if not fabric.switches:
        return
    if not dumped:
        formats = "opensm-lfts.dump, opensm.fdbs, the output of ibroute and dump_fts, and what ibdiagnet -r writes"
        raise NoTablesError(f"no forwarding table was found; emu reads {formats}", name)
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


def _port_lids(scanner: Scanner, folder: Folder, fabric: Fabric) -> PortLids:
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


def _listed_ranges(folder: Folder) -> list[range]:
    with contextlib.suppress(InputError):  # that is told if the base LIDs are needed from it
        if file := folder.find("guid2lid"):
            return list(guid2lid.parse_ranges(read_text(file), str(file)).values())
    return []


def _listed_lids(text: str, source: str) -> dict[int, int]:
    return lids_of(subnet_list.parse(text, source))


_LID_FILES = (
    (("guid2lid",), guid2lid.parse),
    (LISTS, _listed_lids),
)


def _assemble(
    scanner: Scanner, fabric: Fabric, readings: Readings, lids: dict[int, int], lmcs: dict[int, int], name: str
) -> Tables:
    dumped = scanner.tables
    highest = [int(table.lids.max(initial=0)) for table in dumped]
    width = max(1 + max(highest, default=0), lid_count(lids, lmcs))
    switches = _switches_managed_with(fabric, [table.heading.switch_guid for table in dumped])
    if len(switches) * width > MAX_TABLE_ENTRIES:
        raise LimitError(f"the tables would have more than the limit of {MAX_TABLE_ENTRIES:,} entries", name)
    shape = len(switches), width
    ports, unknown = np.full(shape, NO_ROUTE, np.uint8), np.ones(shape, bool)
    rows, damage = {switch.guid: row for row, switch in enumerate(switches)}, []
    # A format with no last line has only the other tables to tell how long one should be.
    last_lid = max(highest) if len(dumped) > 1 else width - 1
    omissions = Omissions(scanner, fabric, lids, lmcs, width)
    for table in dumped:
        if (row := rows.get(table.heading.switch_guid)) is None:
            continue
        reading = read_table(table, width, last_lid)
        omissions.mark(table, reading)
        whole = merged(Reading(ports[row], unknown[row], []), reading)
        ports[row], unknown[row] = whole.ports, whole.unknown
        if flaws := reading.damage + whole.damage:
            place = f"{table.source}:{table.line}"
            damage.append(f"{place}: the table of {switches[row].label} is damaged: {'; '.join(flaws)}")
    if (surplus := len(damage) - _MOST_DAMAGE_WARNINGS) > 1:
        damage[_MOST_DAMAGE_WARNINGS:] = [f"{name}: {surplus:,} more tables are damaged"]
    low_tops = {guid: top for guid, top in linear_tops(readings, dumped).items() if guid in rows and top < width - 1}
    for guid, top in low_tops.items():
        ports[rows[guid], top + 1 :] = NO_ROUTE
        unknown[rows[guid], top + 1 :] = False
    settings = attrs.evolve(port_settings(fabric, readings), low_tops=low_tops)
    inactive = fabric.inactive.union(readings.states)
    warnings = damage + omissions.warnings(rows, unknown)
    doubted = unknown if unknown.any() else None
    return Tables(rows, ports, lids, None, {}, doubted, warnings, inactive, lmcs=lmcs, settings=settings)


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
