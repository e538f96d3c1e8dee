"""The LIDs that ports hold, and the choice of LIDs for those that need them."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

from emu.base.errors import LimitError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import Address, Fabric, Node, guid_order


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
    """The commonest LMC among the host ports that hold a LID. A manager gives them all the same one."""
    addresses = (host.address(port) for host in fabric.hosts for port in host.links) if lmcs_of(fabric) else ()
    counts = collections.Counter(lmc for _, lid, lmc in addresses if lid)
    return max(counts, key=lambda lmc: (counts[lmc], lmc), default=0)


def assign_lids(fabric: Fabric, remembered: Mapping[int, int] | None = None, lmc: int | None = None) -> dict[int, int]:
    """Give every end port a LID of its own, in place, and return the LIDs by port GUID.

    A port keeps the LID `remembered` for its GUID, else the valid one that it holds. The rest take the lowest
    free LIDs: the manager's port first, then in GUID order. The remembered LID of an absent port is reused last.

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
    if lmc is None:
        lmc = usual_lmc(fabric)
    return _assign_ranges(ports, remembered, lmc) if lmc else _assign_single_lids(ports, remembered)


def _assign_single_lids(ports: Sequence[tuple[Address, Node, int]], remembered: Mapping[int, int]) -> dict[int, int]:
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


def _assign_ranges(
    ports: Sequence[tuple[Address, Node, int]], remembered: Mapping[int, int], lmc: int
) -> dict[int, int]:
    """Give each host port 2**LMC LIDs from a multiple of that number, and each switch one LID."""
    size = 1 << lmc
    sizes = {address.guid: 1 if node.is_switch else size for address, node, _ in ports}
    switches = sum(node.is_switch for _, node, _ in ports)
    require_enough_lids(switches, len(ports) - switches, lmc)
    held = {address.guid: address.lid for address, _, _ in ports}
    pool = _Pool(sizes)
    # Whether an absent port was a host is not known, so a whole range is reserved if its LID is aligned like a host's.
    absent = [lid for guid, lid in remembered.items() if guid not in sizes]
    reserved = {lid + offset for lid in absent for offset in range(1 if lid % size else size)}
    for guid in sorted(remembered.keys() & sizes.keys(), key=lambda guid: (remembered[guid] != held[guid], guid)):
        pool.claim(guid, remembered[guid], set())
    for guid, lid in held.items():
        pool.claim(guid, lid, reserved)
    for avoided in (reserved, set[int]()):
        pool.serve_the_rest(avoided)
    if len(pool.lids) < len(sizes):  # the LIDs that switches hold leave too few whole ranges
        pool = _Pool(dict(sorted(sizes.items(), key=lambda item: item[1])))
        pool.serve_the_rest(set())
    for address, node, port in ports:
        node.addresses[port] = Address(address.guid, pool.lids[address.guid], 0 if node.is_switch else lmc)
    return pool.lids


def require_enough_lids(switches: int, host_ports: int, lmc: int) -> int:
    """Return the highest LID in use if no LID is wasted, or raise LimitError if even that is too high.

    LID 0 is reserved, so the first aligned range can hold only switches.
    """
    top = (((switches >> lmc) + 1 + host_ports) << lmc) - 1
    if top > MAX_UNICAST_LID:
        raise LimitError(f"with LMC {lmc} the subnet needs {top:,} LIDs, and there are only {MAX_UNICAST_LID:,}")
    return top


class _Pool:
    """Hands out aligned ranges of LIDs. `sizes` has the number that each port GUID needs, in the order of service."""

    def __init__(self, sizes: dict[int, int]) -> None:
        self._sizes = sizes
        self._taken: set[int] = set()
        self.lids: dict[int, int] = {}

    def claim(self, guid: int, lid: int, avoided: set[int]) -> bool:
        """Give a port the range from `lid`, if the port has no range yet and this range is valid and free."""
        wanted = range(lid, lid + self._sizes[guid])
        if guid in self.lids or not 0 < lid <= MAX_UNICAST_LID or lid % len(wanted):
            return False
        if is_free := self._taken.isdisjoint(wanted) and avoided.isdisjoint(wanted):
            self.lids[guid] = lid
            self._taken.update(wanted)
        return is_free

    def serve_the_rest(self, avoided: set[int]) -> None:
        """Give each port that has no range yet the lowest free range that has no LID in `avoided`, if there is one."""
        starts: dict[int, Iterator[int]] = {}
        for guid, size in self._sizes.items():
            if guid not in self.lids:
                untried = starts.setdefault(size, iter(range(size, MAX_UNICAST_LID + 1, size)))
                for lid in untried:
                    if self.claim(guid, lid, avoided):
                        break
