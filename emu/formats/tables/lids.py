"""The LIDs that each port had when its fabric's tables were dumped, which need not be those in the fabric's file.

The sources are taken from the most trusted to the least: the port GUIDs that the tables' own lines name, the manager's
guid2lid, its subnet.lst, and the fabric itself. A later source only fills gaps, and only with LIDs that are still free.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from emu.base.errors import InputError
from emu.base.limits import MAX_LMC, MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted
from emu.fabric.lids import lids_of
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.formats.fabrics import subnet_list
from emu.formats.folder import Folder
from emu.formats.tables.scan import Scanner
from emu.formats.text import c_integer, excerpt, read_text, statements


class PortLids:
    """Gathers the base LID of every end port from those sources, and works out the LMCs."""

    def __init__(self, fabric: Fabric, scanner: Scanner, folder: Folder) -> None:
        self.lids: dict[int, int] = {}
        """The base LID by port GUID."""
        self.listed_ranges: list[range] = []
        """The LIDs of each port in guid2lid."""
        self.warnings: list[str] = []
        self._fabric = fabric
        self._guids = {End(node.guid, port): node.address(port).guid for node, port in fabric.end_ports()}
        self._taken: set[int] = set()
        self._shown_lmcs: dict[int, int] = {}
        """By base LID, the LMC that the tables' own lines show."""
        self._from_fabric: list[End] = []
        """The host ports whose LID is known only from the fabric's file."""
        self._add_from_tables(scanner)
        self._add_from_files(folder)
        if not self._is_complete():
            lacking = [end for end, guid in self._guids.items() if end.port and guid not in self.lids]
            self._add(lids_of(fabric))
            self._from_fabric = [end for end in lacking if self._guids[end] in self.lids]

    def _is_complete(self) -> bool:
        return all(guid in self.lids for guid in self._guids.values())

    def _add_from_tables(self, scanner: Scanner) -> None:
        """Tables that have their last line are trusted before those that may be cut short."""
        owners = list(scanner.owners)
        for is_cut in (False, True):
            tables = [table for table in scanner.tables if (table.ending is None) == is_cut]
            named = np.zeros(len(owners), bool)
            for table in tables:
                named[table.owners] = True
            switches = [(table.heading.switch_guid, table.heading.switch_lid) for table in tables]
            if not self._is_complete():
                self._add_owners([*(owners[at] for at in np.flatnonzero(named).tolist()), *switches])

    def _add_from_files(self, folder: Folder) -> None:
        if file := folder.find("guid2lid"):
            with self._warning_if_unreadable():
                ranges = _parse_guid2lid(read_text(file), str(file))
                self.listed_ranges = list(ranges.values())
                if not self._is_complete():
                    self._add({guid: lids.start for guid, lids in ranges.items()})
        if not self._is_complete() and (file := folder.find(*subnet_list.FILE_NAMES)):
            with self._warning_if_unreadable():
                self._add(lids_of(subnet_list.parse(read_text(file), str(file))))

    @contextlib.contextmanager
    def _warning_if_unreadable(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self._is_complete():  # otherwise nothing but the LMC was wanted of the file
                self.warnings.append(f"{error}; the file was not used")

    def _add_owners(self, owners: Iterable[tuple[int, int]]) -> None:
        """Take the (port GUID, LID) that a dump's lines name. With LMC above 0 a port has several LIDs."""
        held: dict[int, list[int]] = {}
        for guid, lid in sorted(set(owners)):
            if guid and 0 < lid <= MAX_UNICAST_LID:
                held.setdefault(guid, []).append(lid)
        several = {guid: lids for guid, lids in held.items() if len(lids) > 1}
        if scattered := [guid for guid, lids in several.items() if not _is_one_range(lids)]:
            self.warnings.append(
                f"the tables give {counted(len(scattered), 'port')} unrelated LIDs, such as {scattered[0]:#018x} with "
                f"{held[scattered[0]][0]} and {held[scattered[0]][-1]}; the lowest is used"
            )
        for lids in filter(_is_one_range, several.values()):
            self._shown_lmcs[lids[0]] = (lids[0] ^ lids[-1]).bit_length()
        self._add({guid: lids[0] for guid, lids in held.items()})
        self._taken.update(lid for lids in several.values() for lid in lids)

    def _add(self, lids: Mapping[int, int]) -> None:
        """Take base LIDs by port GUID.

        The source may derive port GUIDs from node GUIDs in another way than the fabric's file does, as under ibsim or
        when that file has no port GUIDs. So three schemes are tried, and the one that matches most ports is used.
        """
        on_ibsim = {end: end.guid + end.port for end in self._guids}
        from_node_guid = {end: end.guid + max(0, end.port - 1) for end in self._guids}
        schemes = (self._guids, on_ibsim, from_node_guid)
        source_guids = max(schemes, key=lambda guids: sum(guid in lids for guid in guids.values()))
        for end, guid in self._guids.items():
            lid = lids.get(source_guids[end]) or (lids.get(end.guid, 0) if end.port == 0 else 0)
            if 0 < lid <= MAX_UNICAST_LID and lid not in self._taken:
                self.lids.setdefault(guid, lid)
        self._taken.update(lids.values())

    def lmcs(self) -> dict[int, int]:
        """The LMC by port GUID: that of guid2lid, or else the fabric's, or a higher one that the tables show.

        A range that includes another port's LID is out of date, and is ignored.
        """
        held = (self._fabric.nodes[end.guid].address(end.port) for end in self._guids)
        by_base = {lid: lmc for _, lid, lmc in held if lmc}
        by_base |= {lids.start: min((len(lids) - 1).bit_length(), MAX_LMC) for lids in self.listed_ranges if lids}
        bases = set(self.lids.values())
        lmcs = {}
        for guid, base in self.lids.items():
            for lmc in sorted({by_base.get(base, 0), self._shown_lmcs.get(base, 0)} - {0}):
                if not base % (1 << lmc) and bases.isdisjoint(range(base + 1, base + (1 << lmc))):
                    lmcs[guid] = lmc
        return lmcs

    def routed_lmcs(self, tables: Tables) -> dict[int, int]:
        """Guess the LMC from the routes, for when no file states it.

        Each step up in LMC doubles a host's range. A step is accepted if the base LIDs leave room for it, and most of
        the added LIDs are routed to their host by that host's own switch.
        """
        links = ((self._fabric.nodes[end.guid].links[end.port], guid) for end, guid in self._guids.items() if end.port)
        hosts = [(guid, self.lids[guid], link) for link, guid in links if guid in self.lids]
        bases = set(self.lids.values())
        lmcs: dict[int, int] = {}
        for lmc in range(1, MAX_LMC + 1):
            upper_half = range(1 << lmc - 1, 1 << lmc)
            if any(base % (1 << lmc) or any(base + at in bases for at in upper_half) for _, base, _ in hosts):
                break
            exits = [tables.port(link[0], base + at) == link[1] for _, base, link in hosts for at in upper_half]
            if 2 * sum(exits) <= len(exits):
                break
            lmcs = {guid: lmc for guid, _, _ in hosts}
        return lmcs

    def doubts(self, tables: Tables) -> list[str]:
        """Warn if the fabric seems to have been dumped under other LIDs than the tables."""
        places = ((self._fabric.nodes[end.guid].links[end.port], self._guids[end]) for end in self._from_fabric)
        exits = [(tables.port(link.peer_guid, self.lids[guid]), link.peer_port) for link, guid in places]
        wrong = sum(port not in (expected, NO_ROUTE) for port, expected in exits)
        if 2 * wrong <= len(exits):
            return []
        return [
            f"LIDs were taken from the fabric, but the tables send {wrong:,} of those {len(exits):,} to other ports; "
            "if the LIDs have changed, put the manager's guid2lid beside the tables"
        ]


def _parse_guid2lid(text: str, source: str) -> dict[int, range]:
    """A line has a port's GUID, and then its lowest and its highest LID."""
    lids = {}
    for words, place in statements(text, source):
        guid, lid, last = map(c_integer, words) if len(words) == 3 else (None, None, None)
        if guid is None or lid is None or lid > MAX_UNICAST_LID:
            raise InputError(f"expected a GUID and two LIDs, and found: {excerpt(' '.join(words))}", *place)
        lids[guid] = range(lid, min(last or lid, MAX_UNICAST_LID) + 1)
    return lids


def _is_one_range(lids: list[int]) -> bool:
    """Whether sorted LIDs could be one port's LMC range, of which a damaged dump may lack up to half."""
    return lids[0] >> MAX_LMC == lids[-1] >> MAX_LMC and lids[0] % 2 == 0 and lids[-1] - lids[0] < 2 * len(lids)
