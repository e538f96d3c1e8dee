"""The choice of a LID for each port."""

import collections
import itertools
from collections.abc import Mapping

from emu.base.errors import LimitError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import Address, Fabric, guid_order


def lids_of(fabric: Fabric) -> dict[int, int]:
    """The LIDs that the ports hold, by port GUID."""
    addresses = (node.address(port) for node, port in fabric.end_ports())
    return {guid: lid for guid, lid, _ in addresses if lid}


def lmcs_of(fabric: Fabric) -> dict[int, int]:
    """The LMC of each port that holds several LIDs, by port GUID."""
    return {
        guid: lmc
        for node in fabric.nodes.values()
        for port, (guid, lid, lmc) in node.addresses.items()
        if lmc and lid and (port in node.links or not port)
    }


def usual_lmc(fabric: Fabric) -> int:
    """The commonest among the host ports that hold a LID. A manager gives them all the same."""
    addresses = (host.address(port) for host in fabric.hosts for port in host.links) if lmcs_of(fabric) else ()
    counts = collections.Counter(lmc for _, lid, lmc in addresses if lid)
    return max(counts, key=lambda lmc: (counts[lmc], lmc), default=0)


def assign_lids(fabric: Fabric, remembered: Mapping[int, int] | None = None, lmc: int | None = None) -> dict[int, int]:
    """Give every end port a LID of its own, in place, and return the LIDs by port GUID.

    A port keeps the LID `remembered` for its GUID, else the valid one that it holds. The rest take the lowest
    free LIDs: the manager's port first, then in GUID order. The LID of an absent port is reused last.
    Host ports get `lmc`, or else the fabric's usual one.
    """
    remembered = remembered or {}
    manager = fabric.default_manager_port()
    ports = [(node.address(port), node, port) for node, port in fabric.end_ports()]
    if len(ports) > MAX_UNICAST_LID:
        raise LimitError(f"the subnet needs {len(ports):,} LIDs, and there are only {MAX_UNICAST_LID:,}")
    if not lmc and all(remembered.get(guid) == lid and not held_lmc for (guid, lid, held_lmc), _, _ in ports):
        return {address.guid: address.lid for address, _, _ in ports}
    ports.sort(key=lambda entry: ((entry[1].guid, entry[2]) != manager, guid_order(entry[0].guid)))
    if lmc := usual_lmc(fabric) if lmc is None else lmc:
        from emu.fabric.lid_ranges import assign_ranges  # noqa: PLC0415 - it takes 1 ms

        return assign_ranges(ports, remembered, lmc)

    lids = {address.guid: remembered[address.guid] for address, _, _ in ports if address.guid in remembered}
    taken = set(remembered.values())
    for address, _, _ in ports:
        if address.guid not in lids and 0 < address.lid <= MAX_UNICAST_LID and address.lid not in taken:
            lids[address.guid] = address.lid
            taken.add(address.lid)
    never_used = (lid for lid in range(1, MAX_UNICAST_LID + 1) if lid not in taken)
    free = itertools.chain(never_used, sorted(taken.difference(lids.values())))
    for address, node, port in ports:
        if address.guid not in lids:
            lids[address.guid] = next(free)
        node.addresses[port] = Address(address.guid, lids[address.guid])
    return lids
