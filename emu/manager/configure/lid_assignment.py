"""LID assignment: choosing each end port's LIDs. `ports.py` makes the Sets.

A port keeps the LIDs that it had, even after an absence. The exception is a merge of two running subnets. There the
larger side keeps its LIDs, even if it is not this manager's own, so that the fewest hosts are disturbed.
"""

import collections

from emu.base.enums import PortState
from emu.base.errors import RoutingError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.lids import assign_lids
from emu.fabric.model import End, Fabric
from emu.manager.discovery.exploration import Discovery
from emu.wire.port_info import SM_LID, state_of


class LidManager:
    def __init__(self) -> None:
        self._guid_to_lid: dict[int, int] = {}
        """By port GUID, the base LID of every port that was ever seen and whose LIDs no other port has taken since."""
        self.ports_with_other_lmc = 0
        """The most ports with an LMC other than the run's that any one sweep has found."""

    def assign(self, view: Fabric, discovery: Discovery, last_view: Fabric | None, lmc: int) -> bool:
        """Put the LIDs in `view`.

        Return True if the subnet has merged with a larger one, whose ports keep their LIDs.
        """
        addresses = [address for node in view.nodes.values() for address in node.addresses.values()]
        if any(address.lmc not in (0, lmc) for address in addresses):
            with_other_lmc = sum(node.addresses[port].lmc not in (0, lmc) for node, port in view.end_ports())
            self.ports_with_other_lmc = max(self.ports_with_other_lmc, with_other_lmc)
        if len({address.guid for address in addresses}) < len(addresses):
            repeated = collections.Counter(address.guid for address in addresses).most_common(1)[0][0]
            raise RoutingError(f"two ports report the port GUID {repeated:#018x}")
        of_larger_side = _lids_of_a_larger_side(view, discovery, last_view)
        counts = {host.address(port).guid: 1 << lmc for host in view.hosts for port in host.links} if lmc else {}
        aligned = {guid: lid for guid, lid in of_larger_side.items() if not lid % counts.get(guid, 1)}
        remembered = _overridden(self._guid_to_lid, aligned, counts)
        self._guid_to_lid = _overridden(remembered, assign_lids(view, remembered, lmc), counts)
        return bool(of_larger_side)


def _overridden(lids: dict[int, int], winners: dict[int, int], counts: dict[int, int]) -> dict[int, int]:
    """Add `winners` to `lids`, and drop each port whose LIDs overlap those of a winner.

    Both map port GUIDs to base LIDs. `counts` has the number of LIDs of each port that has several.
    """

    def lid_range(guid: int, base: int) -> range:
        return range(base, base + counts[guid])

    taken = set(winners.values())
    for guid in counts.keys() & winners:
        taken.update(lid_range(guid, winners[guid]))
    losers = {guid for guid in counts.keys() & lids if not taken.isdisjoint(lid_range(guid, lids[guid]))}
    return {guid: lid for guid, lid in lids.items() if lid not in taken and guid not in losers} | winners


def _lids_of_a_larger_side(view: Fabric, discovery: Discovery, last_view: Fabric | None) -> dict[int, int]:
    """After a merge with a larger running subnet, that subnet's LIDs by port GUID. Otherwise an empty dict.

    The cables that join two subnets are not Active yet, so the sides are the connected components of the Active cables.
    """
    own = last_view.nodes if last_view else {}
    newcomers = (switch for switch in view.switches if switch.guid not in own)
    if not any(SM_LID.read(discovery.nodes[switch.guid].port_infos[0]) for switch in newcomers):
        return {}
    import networkx as nx  # noqa: PLC0415 - importing it takes 140 ms

    def is_active(end: End) -> bool:
        return state_of(discovery.nodes[end.guid].port_infos[end.port]) == PortState.ACTIVE

    def end_port(end: End) -> End:
        return End(end.guid, 0) if view.nodes[end.guid].is_switch else end

    running = nx.Graph((end_port(c.a), end_port(c.b)) for c in view.cables() if is_active(c.a) and is_active(c.b))
    sides = [sorted(side) for side in nx.connected_components(running)]
    largest = max(sides, key=lambda side: (len(side), view.origin in side), default=[])
    if (len(sides) == 1 and not own) or any(end.guid in own for end in largest if not end.port):
        return {}
    addresses = (view.nodes[end.guid].address(end.port) for end in largest)
    holders = {address.lid: address.guid for address in addresses if 0 < address.lid <= MAX_UNICAST_LID}
    return {guid: lid for lid, guid in holders.items()}
