"""Forwarding tables from a dump of any format, or from a folder of dumps.

`scan` reads the tables as the files have them, `lids` finds out which port had which LID, and `damage` marks the
entries that cannot be believed. The files beside the tables then add port groups, SLs, SL-to-VL tables and MFTs.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from emu.base.errors import InputError, LimitError, require_loaded
from emu.base.files import PathLike, guarded, inputs_so_far, note_inputs
from emu.base.limits import MAX_TABLE_ENTRIES, MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric, Node, Readings
from emu.fabric.tables import Tables, lid_count
from emu.formats.folder import GROUPS_FILE, SUMMARY_FILE, Folder, is_folder, is_left_over
from emu.formats.tables import lanes, mcfdbs
from emu.formats.tables.damage import Omissions, TableRow, mark_unknown, merged, row_of
from emu.formats.tables.device_settings import linear_tops, port_settings, readings_for
from emu.formats.tables.lids import PortLids
from emu.formats.tables.port_groups import FAR_SIGNATURE, DumpedGroups, add_groups, parse_far
from emu.formats.tables.scan import SYNTAXES, DumpedTable, Scanner, read_dump
from emu.formats.text import read_text, source_name

_SIGNATURE_WITHIN_PIECES = 4  # a file's format must show within its first pieces, of about 1 MiB each
_FAR_SIGNATURE_WITHIN_CHARS = 1 << 16
_WHOLE_DUMPS = ("opensm-lfts.dump", "opensm.fdbs", "ibdiagnet2.fdbs", "ibdiagnet.fdbs")
_NEVER_TABLES = ("path-sl.", "opensm-", "guid2lid", "ibdiagnet")
"""A file whose name starts like this is not expected to hold a table, so no warning says that it has none."""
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
    name = source_name(path)
    most_lines = len(fabric.switches) * MAX_UNICAST_LID
    dumps = _Dumps(most_lines)
    if is_folder(path):
        note_inputs([path])
        folder = Folder(Path(path))
        dumps.scan_folder(folder)
    else:
        dumps.scan_file(path)
        folder = Folder(None if path == "-" else Path(path).parent)
    dumps.tables = dumps.tables or [switch.table for switch in dumps.groups]
    _require_tables(dumps.tables, fabric, name)

    lids = PortLids(fabric, dumps, folder)
    readings, reading_warnings = readings_for(fabric, folder)
    tables = _assemble(dumps, fabric, readings, lids.lids, lids.lmcs(), name)
    if not tables.lmcs and not lids.listed_ranges and (lmcs := lids.routed_lmcs(tables)):
        tables = _assemble(dumps, fabric, readings, lids.lids, lmcs, name)
    _require_host_lids(fabric, tables, name)
    tables.warnings += [*dumps.warnings, *_mismatches(dumps, fabric, tables)]
    tables.warnings += lids.warnings + lids.doubts(tables) + reading_warnings

    if not dumps.groups:
        _ignore_if_left_over(folder, GROUPS_FILE, tables)
    add_groups(tables, fabric, folder, dumps.groups, readings.adaptive_sl_masks, most_lines)
    by_ibdiagnet = any("ibdiagnet" in Path(table.source).name for table in dumps.tables[:1])
    by_ibdiagnet &= not (dumps.groups and folder.find(SUMMARY_FILE))  # emu's own .far is named ibdiagnet2.far too
    _read_lanes(folder, fabric, tables, by_ibdiagnet=by_ibdiagnet)
    _read_multicast(folder, fabric, tables, by_ibdiagnet=by_ibdiagnet)
    tables.read_from = inputs_so_far()
    return tables


def holds_a_dump(folder: PathLike) -> bool:
    """Whether the folder has a file that is named like a dump of all the LFTs. Its content is not looked at."""
    return Folder(Path(folder)).find(*_WHOLE_DUMPS) is not None


class _Dumps(Scanner):
    """A scanner that tells each file's format by its content."""

    def __init__(self, most_lines: int) -> None:
        super().__init__()
        self._most_lines = most_lines
        self.groups: list[DumpedGroups] = []
        """What any .far holds. Its static ports count only if no other file has tables."""
        self.without_tables: list[str] = []
        """The files of a folder that might have held a table, and do not."""

    def scan_file(self, path: PathLike) -> None:
        rest = read_dump(path, self._most_lines)
        start = list(itertools.islice(rest, _SIGNATURE_WITHIN_PIECES))
        if start and FAR_SIGNATURE.search(start[0][1], 0, _FAR_SIGNATURE_WITHIN_CHARS):
            self.groups += parse_far(itertools.chain(start, rest), source_name(path))
            return
        for syntax in SYNTAXES:
            if any(syntax.signature.search(piece) for _, piece in start):
                self.scan(itertools.chain(start, rest), source_name(path), syntax)
                return

    def scan_folder(self, folder: Folder) -> None:
        """Read a dump of the whole subnet if there is one, and otherwise every file."""
        if file := folder.find(*_WHOLE_DUMPS):
            self.scan_file(file)
            return
        for file in folder.files:
            count = len(self.tables) + len(self.groups)
            try:
                self.scan_file(file)
            except LimitError:
                raise
            except InputError as error:
                self.warnings.append(str(error))
                continue
            if len(self.tables) + len(self.groups) == count and not file.name.startswith(_NEVER_TABLES):
                self.without_tables.append(str(file))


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


def _assemble(
    scanner: Scanner, fabric: Fabric, readings: Readings, lids: dict[int, int], lmcs: dict[int, int], name: str
) -> Tables:
    """Put the dumped tables together, with a warning for each that is damaged."""
    dumped = scanner.tables
    highest = [int(table.lids.max(initial=0)) for table in dumped]
    width = max(1 + max(highest, default=0), lid_count(lids, lmcs))
    switches = _switches_managed_with(fabric, [table.heading.switch_guid for table in dumped])
    if len(switches) * width > MAX_TABLE_ENTRIES:
        raise LimitError(f"the tables would have more than the limit of {MAX_TABLE_ENTRIES:,} entries", name)
    rows = {switch.guid: row for row, switch in enumerate(switches)}
    ports = np.full((len(rows), width), NO_ROUTE, np.uint8)
    unknown = np.ones(ports.shape, bool)
    damage = []
    # In a format with no closing line, only the other tables show how long a table should be.
    last_lid = max(highest) if len(dumped) > 1 else width - 1
    omissions = Omissions(scanner, fabric, lids, lmcs, width)
    for table in dumped:
        if (row := rows.get(table.heading.switch_guid)) is None:
            continue
        found = row_of(table, width, last_lid)
        omissions.mark(table, found)
        whole = merged(TableRow(ports[row], unknown[row], []), found)
        ports[row] = whole.ports
        unknown[row] = whole.unknown
        if flaws := found.damage + whole.damage:
            place = f"{table.source}:{table.line}"
            damage.append(f"{place}: the table of {switches[row].label} is damaged: {'; '.join(flaws)}")
    if (surplus := len(damage) - _MOST_DAMAGE_WARNINGS) > 1:
        damage[_MOST_DAMAGE_WARNINGS:] = [f"{name}: {surplus:,} more tables are damaged"]
    low_tops = {guid: top for guid, top in linear_tops(readings, dumped).items() if guid in rows and top < width - 1}
    for guid, top in low_tops.items():
        ports[rows[guid], top + 1 :] = NO_ROUTE
        unknown[rows[guid], top + 1 :] = False
    tables = Tables(rows, ports, lids, lmcs=lmcs, unknown=unknown if unknown.any() else None)
    tables.settings = attrs.evolve(port_settings(fabric, readings), low_tops=low_tops)
    tables.inactive = fabric.inactive.union(readings.states)
    tables.warnings = damage + omissions.warnings(rows, unknown)
    return tables


def _switches_managed_with(fabric: Fabric, guids: Sequence[int]) -> list[Node]:
    """The switches of each subnet that one of `guids` is in. A file may hold other subnets, with other managers."""
    reached: set[int] = set()
    for guid in guids:
        if guid not in reached and guid in fabric.nodes and fabric.nodes[guid].is_switch:
            reached.update(fabric.hops_from(End(guid, 0)))
    return [switch for switch in fabric.switches if switch.guid in reached]


def _mismatches(dumps: _Dumps, fabric: Fabric, tables: Tables) -> Iterator[str]:
    """Warn of switches without a table, and of tables without a switch."""
    guids = dict.fromkeys(table.heading.switch_guid for table in dumps.tables)
    if missing := [fabric.nodes[guid].label for guid in tables.rows if guid not in guids]:
        yield f"there is no table for {counted(len(missing), 'switch')}: {first_few(missing)}"
        if dumps.without_tables:
            yield f"no table was found in {first_few(dumps.without_tables)}"
    if strangers := [f"{guid:#018x}" for guid in guids if guid not in tables.rows]:
        yield f"tables were skipped for {counted(len(strangers), 'switch')} not in the fabric: {first_few(strangers)}"


def _ignore_if_left_over(folder: Folder, name: str, tables: Tables) -> None:
    if (file := folder.find(name)) and is_left_over(file):
        folder.files.remove(file)
        tables.warnings.append(f"{file} was not read: it is older than the run that wrote the tables")


def _read_lanes(folder: Folder, fabric: Fabric, tables: Tables, *, by_ibdiagnet: bool) -> None:
    """Add SLs and SL-to-VL tables. If OpenSM and ibdiagnet both left files, prefer the tool that dumped the LFTs."""
    order = -1 if by_ibdiagnet else 1
    for name in ("path-sl.dump", "opensm-sl2vl.dump"):
        _ignore_if_left_over(folder, name, tables)
    if file := folder.find(*("path-sl.dump", "ibdiagnet*.psl")[::order]):
        paths = sum(len(host.links) for host in fabric.hosts) * tables.ports.shape[1]
        lanes.add_path_sls(tables, fabric, read_dump(file, paths), str(file))
    if file := folder.find(*("opensm-sl2vl.dump", "ibdiagnet*.slvl")[::order]):
        rows = sum((node.port_count + 3) ** 2 for node in fabric.nodes.values())
        lanes.add_sl_to_vl(tables, fabric, read_dump(file, rows), str(file))


def _read_multicast(folder: Folder, fabric: Fabric, tables: Tables, *, by_ibdiagnet: bool) -> None:
    file = folder.find("ibdiagnet*.mcfdbs" if by_ibdiagnet else "opensm.mcfdbs")
    if file and (text := read_text(file)).strip():
        found, warnings = mcfdbs.parse(text, str(file), fabric)
        held = {guid: rows for guid, rows in found.ports.items() if rows}
        tables.multicast = attrs.evolve(found, ports=held) if held else None
        tables.warnings += warnings
        outputs = ((guid, port) for guid, rows in held.items() for port in frozenset().union(*rows.values()))
        peers = {link.peer_guid for guid, port in outputs if (link := fabric.nodes[guid].links.get(port))}
        if unlisted := [guid for guid in tables.rows if guid in peers and guid not in found.ports]:
            names = first_few([fabric.nodes[guid].label for guid in unlisted])
            tables.warnings.append(f"{file} seems cut short: its trees lead to switches that it lacks: {names}")
            mark_unknown(tables, unlisted)
