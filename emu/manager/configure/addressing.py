"""Which LID each port is to have, also when two subnets have been joined."""

import collections

from emu.base.enums import PortState
from emu.base.errors import RoutingError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.lids import assign_lids
from emu.fabric.model import End, Fabric
from emu.manager.discovery.exploration import Discovery
from emu.wire.port_info import MANAGER_LID, state_of


class Addresses:
    """What the addressing phase remembers."""

    def __init__(self) -> None:
        self.lids: dict[int, int] = {}
        """By port GUID, also of the ports that are away."""
        self.ports_with_other_lmc = 0
        """The most that one sweep has found."""

    def choose(self, view: Fabric, discovery: Discovery, before: Fabric | None, lmc: int) -> bool:
        """Put the LIDs in `view`, the successor of `before`. True if a larger subnet was joined and keeps its own."""
        with_other_lmc = sum(node.addresses[port].lmc not in (0, lmc) for node, port in view.end_ports())
        self.ports_with_other_lmc = max(self.ports_with_other_lmc, with_other_lmc)
        guids = [address.guid for node in view.nodes.values() for address in node.addresses.values()]
        if len(set(guids)) < len(guids):
            repeated = collections.Counter(guids).most_common(1)[0][0]
            raise RoutingError(f"two ports report the port GUID {repeated:#018x}")
        theirs = _lids_of_a_larger_side(view, discovery, before)
        hosts = {host.address(port).guid for host in view.hosts for port in host.links} if lmc else set()
        sizes = dict.fromkeys(hosts, 1 << lmc)
        aligned = {guid: lid for guid, lid in theirs.items() if not lid % sizes.get(guid, 1)}
        remembered = _updated(self.lids, aligned, sizes)
        self.lids = _updated(remembered, assign_lids(view, remembered, lmc), sizes)
        return bool(theirs)


def _updated(lids: dict[int, int], winners: dict[int, int], sizes: dict[int, int]) -> dict[int, int]:
    """`sizes` has the number of LIDs for each port that takes several."""
    taken = set(winners.values())
    for guid in sizes.keys() & winners:
        taken.update(range(winners[guid], winners[guid] + sizes[guid]))
    losers = {guid for guid in sizes.keys() & lids if not taken.isdisjoint(range(lids[guid], lids[guid] + sizes[guid]))}
    return {guid: lid for guid, lid in lids.items() if lid not in taken and guid not in losers} | winners


def _lids_of_a_larger_side(view: Fabric, discovery: Discovery, before: Fabric | None) -> dict[int, int]:
    """If the largest part that is already running is not this manager's own, the LIDs that its ports hold.

    The cables that join two subnets are not Active yet, so the sides are what the Active ones hold together.
    """

    def is_active(end: End) -> bool:
        return state_of(discovery.nodes[end.guid].infos[end.port]) == PortState.ACTIVE

    own = before.nodes if before else {}
    newcomers = (node for node in view.nodes.values() if node.guid not in own and node.is_switch)
    if not any(MANAGER_LID.read(discovery.nodes[node.guid].infos[0]) for node in newcomers):
        return {}
    import networkx as nx  # noqa: PLC0415 - it takes 140 ms

    def vertex(end: End) -> End:
        return End(end.guid, 0) if view.nodes[end.guid].is_switch else end

    running = nx.Graph((vertex(c.a), vertex(c.b)) for c in view.cables() if is_active(c.a) and is_active(c.b))
    sides = [sorted(side) for side in nx.connected_components(running)]
    largest = max(sides, key=lambda side: (len(side), view.origin in side), default=[])
    if not largest or (len(sides) == 1 and not own) or any(end.guid in own for end in largest if not end.port):
        return {}
    addresses = (view.nodes[end.guid].address(end.port) for end in largest)
    holders = {address.lid: address.guid for address in addresses if 0 < address.lid <= MAX_UNICAST_LID}
    return {guid: lid for lid, guid in holders.items()}
