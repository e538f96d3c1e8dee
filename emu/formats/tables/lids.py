"""The LID that each port had when its fabric's tables were dumped."""

from collections.abc import Iterable, Mapping

from emu.base.limits import MAX_LMC, MAX_UNICAST_LID, NO_ROUTE
from emu.base.text import counted
from emu.fabric.lids import lids_of
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables


class PortLids:
    """Takes its sources from the most trusted to the least. A later one only fills gaps, with LIDs still free."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._borrowed: list[End] = []
        self._guids = {End(node.guid, port): node.address(port).guid for node, port in fabric.end_ports()}
        self._taken: set[int] = set()
        self.lids: dict[int, int] = {}
        self._named: dict[int, int] = {}
        """By base LID, the LMC that the tables' own lines show."""
        self.warnings: list[str] = []

    @property
    def complete(self) -> bool:
        return all(guid in self.lids for guid in self._guids.values())

    def add_entries(self, claims: Iterable[tuple[int, int]]) -> None:
        """Take the (port GUID, LID) that a dump's lines name. With LMC above 0 a port has several LIDs."""
        held: dict[int, list[int]] = {}
        for guid, lid in sorted(set(claims)):
            if guid and 0 < lid <= MAX_UNICAST_LID:
                held.setdefault(guid, []).append(lid)
        several = {guid: lids for guid, lids in held.items() if len(lids) > 1}
        if odd := [guid for guid, lids in several.items() if not _is_one_range(lids)]:
            self.warnings.append(
                f"the tables give {counted(len(odd), 'port')} unrelated LIDs, such as {odd[0]:#018x} with "
                f"{held[odd[0]][0]} and {held[odd[0]][-1]}; the lowest is used"
            )
        self._named |= {lids[0]: (lids[0] ^ lids[-1]).bit_length() for lids in several.values() if _is_one_range(lids)}
        self.add({guid: lids[0] for guid, lids in held.items()})
        self._taken.update(lid for lids in several.values() for lid in lids)

    def add(self, lids: Mapping[int, int]) -> None:
        """Take base LIDs by port GUID. ibsim, or a file without port GUIDs, may have those off by the port number."""
        simulated = {end: end.guid + end.port for end in self._guids}
        as_nodes = {end: end.guid + max(0, end.port - 1) for end in self._guids}
        names = max(self._guids, simulated, as_nodes, key=lambda guids: sum(guid in lids for guid in guids.values()))
        for end, guid in self._guids.items():
            lid = lids.get(names[end]) or (lids.get(end.guid, 0) if end.port == 0 else 0)
            if 0 < lid <= MAX_UNICAST_LID and lid not in self._taken:
                self.lids.setdefault(guid, lid)
        self._taken.update(lids.values())

    def add_held(self) -> None:
        """Take the LIDs that the fabric's own ports hold."""
        lacking = [end for end, guid in self._guids.items() if end.port and guid not in self.lids]
        self.add(lids_of(self._fabric))
        self._borrowed = [end for end in lacking if self._guids[end] in self.lids]

    def lmcs(self, listed: Iterable[range]) -> dict[int, int]:
        """By port GUID: as the manager `listed` a port's LIDs, else as the fabric has them, or more if the tables do.

        A range that takes in another port's LID is from another time, and is not believed.
        """
        held = (self._fabric.nodes[end.guid].address(end.port) for end in self._guids)
        by_base = {lid: lmc for _, lid, lmc in held if lmc}
        by_base |= {lids.start: min((len(lids) - 1).bit_length(), MAX_LMC) for lids in listed if lids}
        bases, lmcs = set(self.lids.values()), {}
        for guid, base in self.lids.items() if by_base or self._named else ():
            for lmc in sorted({by_base.get(base, 0), self._named.get(base, 0)} - {0}):
                if not base % (1 << lmc) and bases.isdisjoint(range(base + 1, base + (1 << lmc))):
                    lmcs[guid] = lmc
        return lmcs

    def routed_lmcs(self, tables: Tables) -> dict[int, int]:
        """For files that tell no LMC: the highest for which most hosts' switches deliver a whole range to them."""
        links = ((self._fabric.nodes[end.guid].links[end.port], guid) for end, guid in self._guids.items() if end.port)
        hosts = [(guid, self.lids[guid], link) for link, guid in links if guid in self.lids]
        bases, lmcs = set(self.lids.values()), dict[int, int]()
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
        places = ((self._fabric.nodes[end.guid].links[end.port], self._guids[end]) for end in self._borrowed)
        exits = [(tables.port(link.peer_guid, self.lids[guid]), link.peer_port) for link, guid in places]
        wrong = sum(port not in (expected, NO_ROUTE) for port, expected in exits)
        if 2 * wrong <= len(exits):
            return []
        return [
            f"LIDs were taken from the fabric, but the tables send {wrong:,} of those {len(exits):,} to other ports; "
            "if the LIDs have changed, put the manager's guid2lid beside the tables"
        ]


def _is_one_range(lids: list[int]) -> bool:
    """Whether LIDs, in order, are what one port gets with some LMC."""
    return lids[0] >> MAX_LMC == lids[-1] >> MAX_LMC and lids[0] % 2 == 0 and lids[-1] - lids[0] < 2 * len(lids)
