"""The records that `saquery` and the other tools ask the subnet administrator for, from what the manager knows."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER, LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.model import Node
from emu.manager.knowledge import Knowledge
from emu.manager.survey import SeenNode
from emu.wire import administration, mad, port_info
from emu.wire.attributes import SMInfo, pack_description
from emu.wire.port_info import Field

_NODE_INFO_BYTES = 40
_SWITCH_INFO_BYTES = 20
_SM_INFO_BYTES = 21
_LINK = struct.Struct(">HBBH")
_PORT_HEAD = struct.Struct(">HBx")
_BLOCK_HEAD = struct.Struct(">HH4x")
_LID_HEAD = struct.Struct(">H2x")
_MEMBER_BITS = (128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1)


class _Table(NamedTuple):
    rows: Callable[[], Iterator[bytes]]
    component_bits: tuple[int, ...]
    """The sizes of the fields by which a query can select, from the record's start."""
    mask_component: int | None = None
    """The field in which a query names the bits that must be set."""


class Records:
    def __init__(self, known: Knowledge, manager_info: Callable[[], bytes]) -> None:
        self._known, self._manager_info = known, manager_info
        nothing = _Table(lambda: iter(()), (1,) * 64)
        self._tables = {
            administration.NODE_RECORD: _Table(self._nodes, (16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512)),
            administration.PORT_INFO_RECORD: _Table(self._ports, (16, 8, 8, 64, 64, 16, 16, 32), mask_component=7),
            administration.SWITCH_INFO_RECORD: _Table(self._switches, (16,)),
            administration.FORWARDING_RECORD: _Table(self._blocks, (16, 16)),
            administration.MANAGER_RECORD: _Table(self._managers, (16, 16, 64)),
            administration.LINK_RECORD: _Table(self._links, (16, 8, 8, 16)),
            administration.SERVICE_RECORD: nothing,
            mad.MULTICAST_MEMBER_RECORD: _Table(self._members, _MEMBER_BITS),
        }

    def __contains__(self, attribute: int) -> bool:
        return attribute in self._tables

    def select(self, attribute: int, query: bytes) -> Iterator[bytes] | None:
        """None if the query selects by a field that is not supported."""
        table, (components, wanted) = self._tables[attribute], administration.read_query(query)
        if components >> len(table.component_bits):
            return None
        exact, masks, offset_bits = list[Field](), list[Field](), 0
        for at, bits in enumerate(table.component_bits):
            field, offset_bits = Field(offset_bits, bits), offset_bits + bits
            if components >> at & 1:
                (masks if at == table.mask_component else exact).append(field)
        return (
            row
            for row in table.rows()
            if all(field.read(row) == field.read(wanted) for field in exact)
            and not any(field.read(wanted) & ~field.read(row) for field in masks)
        )

    def key_between(self, source_guid: int, destination_guid: int, asked: int | None) -> int | None:
        """The source's form of a P_Key by which two ports may talk: the one asked for, or any."""
        partition = None if asked is None else asked & DEFAULT_PARTITION
        if self._known.services and self._known.services.keys:
            return self._known.services.keys.key_between(source_guid, destination_guid, partition)
        return asked or DEFAULT_PARTITION | FULL_MEMBER if partition in (None, DEFAULT_PARTITION) else None

    def _members(self) -> Iterator[bytes]:
        return self._known.services.membership.rows() if self._known.services else iter(())

    def _end_ports(self) -> Iterator[tuple[Node, int, int, SeenNode]]:
        """Each with its LID, and with what discovery found."""
        view, discovery = self._known.view, self._known.discovery
        for node, port in view.end_ports() if view else ():
            if discovery and (found := discovery.nodes.get(node.guid)):
                yield node, port, node.address(port).lid, found

    def _nodes(self) -> Iterator[bytes]:
        for node, port, lid, found in self._end_ports():
            info = attrs.evolve(found.node_info, port_guid=node.address(port).guid, local_port=port).pack()
            yield _LID_HEAD.pack(lid) + info[:_NODE_INFO_BYTES] + pack_description(node.name)

    def _ports(self) -> Iterator[bytes]:
        for node, port, lid, found in self._end_ports():
            for number in sorted(found.infos) if node.is_switch else [port] * (port in found.infos):
                yield _PORT_HEAD.pack(lid, number) + port_info.with_fields(found.infos[number], {port_info.M_KEY: 0})

    def _switches(self) -> Iterator[bytes]:
        routing = self._known.routing
        for _, _, lid, found in self._end_ports():
            if (info := found.switch_info) is not None:
                if routing is not None:  # the top was set after discovery had read it
                    info = attrs.evolve(info, linear_top=routing.tables.ports.shape[1] - 1)
                yield _LID_HEAD.pack(lid) + info.pack()[:_SWITCH_INFO_BYTES]

    def _blocks(self) -> Iterator[bytes]:
        routing = self._known.routing
        for node, _, lid, _ in self._end_ports():
            if routing and node.guid in routing.tables.rows:
                entries = routing.tables.ports[routing.tables.rows[node.guid]].tobytes()
                for block, start in enumerate(range(0, len(entries), LFT_BLOCK_ENTRIES)):
                    data = entries[start : start + LFT_BLOCK_ENTRIES].ljust(LFT_BLOCK_ENTRIES, bytes((NO_ROUTE,)))
                    yield _BLOCK_HEAD.pack(lid, block) + data

    def _managers(self) -> Iterator[bytes]:
        view = self._known.view
        if view and view.origin:
            lid = view.nodes[view.origin.guid].address(view.origin.port).lid
            yield _LID_HEAD.pack(lid) + attrs.evolve(SMInfo.unpack(self._manager_info()), key=0).pack()[:_SM_INFO_BYTES]

    def _links(self) -> Iterator[bytes]:
        nodes = self._known.view.nodes if self._known.view else {}
        for node in nodes.values():
            for port, link in sorted(node.links.items()):
                peer_lid = nodes[link.peer_guid].address(link.peer_port).lid
                yield _LINK.pack(node.address(port).lid, port, link.peer_port, peer_lid)
