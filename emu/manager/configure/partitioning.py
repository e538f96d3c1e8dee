"""Which P_Keys each port is to hold. The switch's port that faces a host gets that host's keys, and filters by them."""

import functools
from collections.abc import Iterator

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER, MAX_PARTITIONS_OF_A_PORT
from emu.fabric.model import Fabric, Node
from emu.fabric.partitions import Partitions
from emu.mad.requests import Request
from emu.manager.configure.blocks import Block
from emu.manager.configure.ports import change_request
from emu.manager.discovery.survey import SeenNode
from emu.wire.mad import PKEY_TABLE
from emu.wire.partition_keys import FILTERS_INBOUND, FILTERS_OUTBOUND, KEYS_PER_BLOCK, keys_modifier, pack_keys


class KeyPlan:
    def __init__(self, partitions: Partitions, view: Fabric) -> None:
        assert view.origin is not None
        self._view = view
        manager_guid = view.nodes[view.origin.guid].address(view.origin.port).guid
        ports = ((node.kind, node.address(port).guid) for node, port in view.end_ports())
        self.keys = {
            guid: partitions.keys_of(kind, guid, manager_guid)[:MAX_PARTITIONS_OF_A_PORT] for kind, guid in ports
        }
        """By port GUID."""

    def blocks(self, node: Node, seen: SeenNode) -> Iterator[Block]:
        """The empty ones too, since another manager may have left keys there."""
        for port in [0] if node.is_switch else sorted(node.links):
            for number, data in _table(self.keys[node.address(port).guid], seen.node_info.partition_capacity):
                yield Block(port, PKEY_TABLE, keys_modifier(0, number), data)
        for port, host_guid in self._hosts_of(node).items():
            assert seen.switch_info is not None
            for number, data in _table(self.keys[host_guid], seen.switch_info.partition_capacity):
                yield Block(0, PKEY_TABLE, keys_modifier(port, number), data)

    def filter_requests(self, node: Node, seen: SeenNode) -> Iterator[Request]:
        """A port whose host has made way for a switch must stop filtering."""
        hosts = self._hosts_of(node)
        for port in sorted(node.links) if node.is_switch else ():
            wanted = dict.fromkeys((FILTERS_INBOUND, FILTERS_OUTBOUND), int(port in hosts))
            if any(field.read(seen.infos[port]) != value for field, value in wanted.items()):
                yield change_request(seen, port, wanted)

    def key_between(self, source_guid: int, destination_guid: int, partition: int | None) -> int | None:
        """The source's form of a key by which two ports may talk, in this partition or in any."""
        theirs = self.keys.get(destination_guid, ())
        for key in self.keys.get(source_guid, ()):
            shared = key | FULL_MEMBER in theirs or (key & FULL_MEMBER and key & DEFAULT_PARTITION in theirs)
            if partition in (None, key & DEFAULT_PARTITION) and (shared or source_guid == destination_guid):
                return key
        return None

    def _hosts_of(self, node: Node) -> dict[int, int]:
        """For a switch: by its port, the GUID of the host's port there."""
        links = sorted(node.links.items()) if node.is_switch else []
        peers = ((port, self._view.nodes[link.peer_guid], link.peer_port) for port, link in links)
        return {port: peer.address(peer_port).guid for port, peer, peer_port in peers if not peer.is_switch}


@functools.lru_cache(maxsize=4096)
def _table(keys: tuple[int, ...], capacity: int) -> tuple[tuple[int, bytes], ...]:
    """Each block of a port's table, with its number."""
    count = -(-min(capacity, MAX_PARTITIONS_OF_A_PORT) // KEYS_PER_BLOCK)
    return tuple((number, pack_keys(keys, number)) for number in range(count))
