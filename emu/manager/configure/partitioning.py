"""Which P_Keys each port is to hold. The switch's port that faces a host gets that host's keys, and filters by them.

Without a partitions file every end port is to hold just the default key, as it does at power-on, and no port filters.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from emu.base.limits import DEFAULT_PARTITION, DEFAULT_PKEY, FULL_MEMBER, MAX_PARTITIONS_OF_A_PORT
from emu.fabric.model import Fabric, Node
from emu.mad.requests import Request
from emu.manager.configure.blocks import Block
from emu.manager.configure.ports import change_request
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import SeenNode
from emu.wire.mad import PKEY_TABLE
from emu.wire.records import (
    BOTH_FILTERS,
    FILTERS_AT,
    FILTERS_INBOUND,
    FILTERS_OUTBOUND,
    KEYS_PER_BLOCK,
    keys_modifier,
    pack_keys,
)

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions


class PKeyPlan:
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

    def blocks(self, node: Node, seen: SeenNode) -> Iterator[Block]:
        """The empty ones too, since another manager may have left keys there."""
        for port in [0] if node.is_switch else sorted(node.links):
            for number, data in _table(self.keys_of(node.address(port).guid), seen.node_info.partition_capacity):
                yield Block(port, PKEY_TABLE, keys_modifier(0, number), data)
        for port, host_guid in self._filtered_hosts(node).items():
            assert seen.switch_info is not None
            for number, data in _table(self.keys_of(host_guid), seen.switch_info.partition_capacity):
                yield Block(0, PKEY_TABLE, keys_modifier(port, number), data)

    def filter_requests(self, nodes: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
        """For each port of a switch that filters and should not, or the other way round."""
        for switch in (node for node in nodes if node.is_switch):
            seen = discovery.nodes[switch.guid]
            hosts = self._filtered_hosts(switch)
            for port in sorted(switch.links):
                if seen.infos[port][FILTERS_AT] & BOTH_FILTERS != (BOTH_FILTERS if port in hosts else 0):
                    wanted = dict.fromkeys((FILTERS_INBOUND, FILTERS_OUTBOUND), int(port in hosts))
                    yield change_request(seen, port, wanted)

    def key_between(self, source_guid: int, destination_guid: int, asked: int | None) -> int | None:
        """The source's form of a P_Key by which two ports may talk: the one asked for, or any."""
        partition = None if asked is None else asked & DEFAULT_PARTITION
        if self.is_default:
            return asked or DEFAULT_PKEY if partition in (None, DEFAULT_PARTITION) else None
        theirs = self.keys_of(destination_guid)
        for key in self.keys_of(source_guid):
            shared = key | FULL_MEMBER in theirs or (key & FULL_MEMBER and key & DEFAULT_PARTITION in theirs)
            if partition in (None, key & DEFAULT_PARTITION) and (shared or source_guid == destination_guid):
                return key
        return None

    def _filtered_hosts(self, node: Node) -> dict[int, int]:
        """For a switch: by its port, the GUID of the host's port whose packets are to be filtered there."""
        links = sorted(node.links.items()) if node.is_switch and not self.is_default else []
        peers = ((port, self._view.nodes[link.peer_guid], link.peer_port) for port, link in links)
        return {port: peer.address(peer_port).guid for port, peer, peer_port in peers if not peer.is_switch}


@functools.lru_cache(maxsize=4096)
def _table(keys: tuple[int, ...], capacity: int) -> tuple[tuple[int, bytes], ...]:
    """Each block of a port's table, with its number."""
    count = -(-min(capacity, MAX_PARTITIONS_OF_A_PORT) // KEYS_PER_BLOCK)
    return tuple((number, pack_keys(keys, number)) for number in range(count))
