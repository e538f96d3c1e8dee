"""The records that `saquery` and the other tools ask the subnet administrator for, from what the manager knows."""

from collections.abc import Callable, Iterable, Iterator

import attrs

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.model import Node
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.survey import SeenNode
from emu.manager.settings import ManagerSettings
from emu.wire import administration, mad, port_info, subnet_records
from emu.wire.attributes import SMInfo


class Records:
    def __init__(self, db: SubnetDatabase, settings: ManagerSettings, manager_info: Callable[[], SMInfo]) -> None:
        self._db = db
        self._settings = settings
        self._manager_info = manager_info
        self._tables: dict[int, Callable[[], Iterable[bytes]]] = {
            administration.NODE_RECORD: self._nodes,
            administration.PORT_INFO_RECORD: self._ports,
            administration.SWITCH_INFO_RECORD: self._switches,
            administration.FORWARDING_RECORD: self._blocks,
            administration.MANAGER_RECORD: self._managers,
            administration.LINK_RECORD: self._links,
            administration.SERVICE_RECORD: list,
        }

    def __contains__(self, attribute: int) -> bool:
        return attribute in self._tables or attribute == mad.MULTICAST_MEMBER_RECORD

    def select(self, attribute: int, query: bytes) -> Iterator[bytes] | None:
        """None if the query selects by a field that is not supported."""
        records = self._members(query) if attribute == mad.MULTICAST_MEMBER_RECORD else self._tables[attribute]()
        return subnet_records.matching(attribute, query, records, self._base_lid_of)

    def key_between(self, source_guid: int, destination_guid: int, asked: int | None) -> int | None:
        return self._db.p_keys.key_between(source_guid, destination_guid, asked)

    def _members(self, query: bytes) -> Iterator[bytes]:
        """As in OpenSM, a query that has no SM_Key and names no port gets one record for each group."""
        from emu.manager.sa.membership import Membership  # noqa: PLC0415 - it takes 4 ms

        if self._db.multicast:
            membership = self._db.multicast.membership
        else:
            membership = Membership(self._settings.permanent_groups, self._settings.subnet_prefix, lambda guid: None)
        return membership.rows_for(query)

    def _base_lid_of(self, lid: int) -> int:
        addresses = (node.address(port) for node, port, _, _ in self._end_ports())
        return next((each.lid for each in addresses if 0 <= lid - each.lid < 1 << each.lmc), lid)

    def _end_ports(self) -> Iterator[tuple[Node, int, int, SeenNode]]:
        """Each with its LID, and with what discovery found."""
        view, discovery = self._db.discovered.view, self._db.discovered.discovery
        for node, port in view.end_ports() if view else ():
            if discovery and (found := discovery.nodes.get(node.guid)):
                yield node, port, node.address(port).lid, found

    def _nodes(self) -> Iterator[bytes]:
        for node, port, lid, found in self._end_ports():
            info = attrs.evolve(found.node_info, port_guid=node.address(port).guid, local_port=port)
            yield subnet_records.node_record(lid, info, node.name)

    def _ports(self) -> Iterator[bytes]:
        for node, port, lid, found in self._end_ports():
            for number in sorted(found.infos) if node.is_switch else [port] * (port in found.infos):
                info = port_info.with_fields(found.infos[number], {port_info.M_KEY: 0})
                yield subnet_records.port_record(lid, number, info)

    def _switches(self) -> Iterator[bytes]:
        routing = self._db.routes.routing
        for _, _, lid, found in self._end_ports():
            if (info := found.switch_info) is not None:
                if routing is not None:  # the top was set after discovery had read it
                    info = attrs.evolve(info, linear_top=routing.tables.ports.shape[1] - 1)
                yield subnet_records.switch_record(lid, info)

    def _blocks(self) -> Iterator[bytes]:
        routing = self._db.routes.routing
        for node, _, lid, _ in self._end_ports():
            if routing and node.guid in routing.tables.rows:
                entries = routing.tables.ports[routing.tables.rows[node.guid]].tobytes()
                for block, start in enumerate(range(0, len(entries), LFT_BLOCK_ENTRIES)):
                    data = entries[start : start + LFT_BLOCK_ENTRIES].ljust(LFT_BLOCK_ENTRIES, bytes((NO_ROUTE,)))
                    yield subnet_records.forwarding_record(lid, block, data)

    def _managers(self) -> Iterator[bytes]:
        view = self._db.discovered.view
        if view and view.origin:
            lid = view.nodes[view.origin.guid].address(view.origin.port).lid
            yield subnet_records.manager_record(lid, attrs.evolve(self._manager_info(), key=0))

    def _links(self) -> Iterator[bytes]:
        nodes = self._db.discovered.view.nodes if self._db.discovered.view else {}
        for node in nodes.values():
            for port, link in sorted(node.links.items()):
                peer_lid = nodes[link.peer_guid].address(link.peer_port).lid
                yield subnet_records.link_record(node.address(port).lid, port, link.peer_port, peer_lid)
