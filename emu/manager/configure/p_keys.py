"""The P_Key manager: which P_Keys each port is to hold.

The switch's port that faces a host gets that host's keys, and enforces them both ways. Without a partitions file every
end port is to hold just the default key, as it does at power-on, and no port enforces anything.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from emu.base.limits import DEFAULT_PARTITION, DEFAULT_PKEY, FULL_MEMBER, MAX_PARTITIONS_OF_A_PORT, PARTITION_BITS
from emu.fabric.model import Fabric, Node
from emu.mad.client import Request
from emu.manager.configure.ports import change_request
from emu.manager.configure.programming import Block
from emu.manager.discovery.exploration import Discovery, SeenNode
from emu.wire.attributes import PKEYS_PER_BLOCK, pack_pkeys, pkey_modifier
from emu.wire.mad import PKEY_TABLE
from emu.wire.port_info import BOTH_FILTERS, FILTERS_AT, FILTERS_INBOUND, FILTERS_OUTBOUND

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions


class PKeyManager:
    """The P_Keys of one view."""

    def __init__(self, partitions: "Partitions | None" = None, view: Fabric | None = None) -> None:
        self.is_default = partitions is None
        self._view = view or Fabric()
        self._keys: dict[int, tuple[int, ...]] = {}
        if partitions is not None and view is not None and view.origin is not None:
            manager_guid = view.nodes[view.origin.guid].address(view.origin.port).guid
            for node, port in view.end_ports():
                guid = node.address(port).guid
                self._keys[guid] = partitions.keys_of(node.kind, guid, manager_guid)[:MAX_PARTITIONS_OF_A_PORT]

    def keys_of(self, port_guid: int) -> tuple[int, ...]:
        return (DEFAULT_PKEY,) if self.is_default else self._keys.get(port_guid, ())

    def key_between(self, source_guid: int, destination_guid: int, asked: int | None) -> int | None:
        """A P_Key by which two ports may talk, with the source's membership bit, or None if there is no such key.

        If a key was `asked` for, only its partition will do.
        """
        partition = None if asked is None else asked & PARTITION_BITS
        if self.is_default:
            return (asked or DEFAULT_PKEY) if partition in (None, DEFAULT_PARTITION) else None
        theirs = self.keys_of(destination_guid)
        for key in self.keys_of(source_guid):
            is_shared = key | FULL_MEMBER in theirs or (key & FULL_MEMBER and key & PARTITION_BITS in theirs)
            if partition in (None, key & PARTITION_BITS) and (is_shared or source_guid == destination_guid):
                return key
        return None

    def blocks(self, node: Node, seen: SeenNode) -> Iterator[Block]:
        """The blocks of a node's P_Key tables. Empty blocks are included, since another manager may have used them."""
        for port in [0] if node.is_switch else sorted(node.links):
            for number, data in _table(self.keys_of(node.address(port).guid), seen.node_info.partition_capacity):
                yield Block(port, PKEY_TABLE, pkey_modifier(0, number), data)
        for port, host_guid in self._enforcing_ports(node).items():
            assert seen.switch_info is not None
            for number, data in _table(self.keys_of(host_guid), seen.switch_info.partition_capacity):
                yield Block(0, PKEY_TABLE, pkey_modifier(port, number), data)

    def enforcement_requests(self, switches: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
        """Set PartitionEnforcementInbound and Outbound on each cabled port where they are not as they should be."""
        for switch in switches:
            seen = discovery.nodes[switch.guid]
            infos = seen.port_infos
            enforcing = self._enforcing_ports(switch)
            wrong = [port for port in switch.links if infos[port][FILTERS_AT] & BOTH_FILTERS and port not in enforcing]
            wrong += [port for port in enforcing if infos[port][FILTERS_AT] & BOTH_FILTERS != BOTH_FILTERS]
            for port in sorted(wrong):
                is_on = int(port in enforcing)
                yield change_request(seen, port, {FILTERS_INBOUND: is_on, FILTERS_OUTBOUND: is_on})

    def _enforcing_ports(self, node: Node) -> dict[int, int]:
        """The ports of a switch that face a host, each with the GUID of that host's port."""
        if self.is_default or not node.is_switch:
            return {}
        peers = ((port, self._view.nodes[link.peer_guid], link.peer_port) for port, link in sorted(node.links.items()))
        return {port: peer.address(peer_port).guid for port, peer, peer_port in peers if not peer.is_switch}


@functools.lru_cache(maxsize=4096)
def _table(keys: tuple[int, ...], capacity: int) -> tuple[tuple[int, bytes], ...]:
    """Each block of a P_Key table that holds these keys, with its number."""
    count = -(-min(capacity, MAX_PARTITIONS_OF_A_PORT) // PKEYS_PER_BLOCK)
    return tuple((number, pack_pkeys(keys, number)) for number in range(count))
