"""The subnet administrator (SA): it answers queries for records, and tells hosts when their paths have changed.

A PathRecord is found by following the installed LFTs. The other records, which `saquery` and its kin ask for, are made
from the subnet database for each query. Joins and leaves go to `configure/multicast.py`.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import attrs

from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_DIRECTED_HOPS, MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import Link, Node
from emu.mad.client import Client, Limits, PathsChangedReport
from emu.mad.port import Incoming, PortDriver
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.exploration import PortId, SeenNode
from emu.routing.contract import Routing
from emu.wire import administration, mad, path_records, port_info
from emu.wire.administration import records_response, refusal
from emu.wire.attributes import SMInfo, class_port_info
from emu.wire.path_records import PathRecord, PathSelection, pack_path

_REPORT_LIMITS = Limits(window=MAX_UNICAST_LID, timeout_ns=200_000_000, retries=3)
"""The window lets the Reports to all hosts go out at once."""
_MOST_PAIRS_TRIED = 500_000
"""A query that spans more pairs of LIDs is refused, as trying them would take long. No response holds more records."""
_NO_CABLE = Link(0, 0)


class SubnetAdministrator:
    def __init__(self, driver: PortDriver, db: SubnetDatabase, sm_info: Callable[[], SMInfo]) -> None:
        self._driver = driver
        self._db = db
        self._records = _Records(db, sm_info)
        self.routing: Routing | None = None
        """The routing that PathRecords are made from."""
        self._paths: _Paths | None = None
        self._subscribers: dict[int, None] = {}
        """The LIDs that have sent a Get of a PathRecord, in order.

        Hosts do that; tools send GetTable, and keep no paths.
        """
        self._reports: Client | None = None
        """This sends each subscriber a Report that paths have changed, and resends it if it is not answered."""
        self._reported: list[PathsChangedReport] = []
        self._greetings: Client | None = None
        """This sends such Reports to ports that are new to this SA."""

    @property
    def has_told_all(self) -> bool:
        return self._reports is None or not self._reports.busy

    @property
    def has_busy_hosts(self) -> bool:
        """Whether some host has heard the last Report, and still holds packets for its old paths."""
        return not self.has_told_all and any(report.status == mad.STATUS_BUSY for report in self._reported)

    def publish(self, routing: Routing | None) -> None:
        """Answer from this routing from now on. If it is a new one, report that to all who have asked for a path."""
        if routing is self.routing:
            return
        self.routing = routing
        lids = set(routing.tables.lids.values()) if routing and self._subscribers else set()
        self._reported = [PathsChangedReport(lid) for lid in self._subscribers if lid in lids]
        self._reports = self._send_reports(self._reported, self._reports)

    def greet(self, lids: Iterable[int]) -> None:
        """Have these ports ask for their paths again, as they may hold another SA's. Most have none, and are silent."""
        if reports := list(map(PathsChangedReport, lids)):
            self._greetings = self._send_reports(reports, self._greetings)

    def cancel_reports(self) -> None:
        self._reports = self._send_reports([], self._reports)
        self._greetings = self._send_reports([], self._greetings)

    def _send_reports(self, reports: Sequence[PathsChangedReport], instead_of: Client | None) -> Client | None:
        if instead_of is not None:
            instead_of.close()
        if not reports:
            return None
        client = Client(self._driver.attachment, self._driver.kernel, _REPORT_LIMITS)
        client.queue.extend(reports)
        client.send_more()
        return client

    def receive(self, query: Incoming) -> None:
        if (query.method, query.attribute) == ("Get", "PathRecord"):
            self._subscribers[query.source_lid] = None
        self._driver.respond(query, self.answer(query.data, query.source_lid))

    def answer(self, query: bytes, asker_lid: int) -> bytes:
        """The response to a query. This has no side effects, so the judge can ask without disturbing a run."""
        header = mad.read_header(query)
        if header.method not in (mad.GET, mad.GET_TABLE):
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if header.attribute == mad.PATH_RECORD:
            return self._answer_path_query(query, asker_lid, is_get=header.method == mad.GET)
        if header.attribute == mad.CLASS_PORT_INFO:
            return records_response(query, [class_port_info(header.class_version, 0)])
        if (records := self._records.table(header.attribute, query)) is None:
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if (matching := administration.matching(header.attribute, query, records, self._records.base_lid_of)) is None:
            return refusal(query, administration.STATUS_BAD_REQUEST)  # it selects by a field that is not supported
        return records_response(query, matching)

    def _answer_path_query(self, query: bytes, asker_lid: int, *, is_get: bool) -> bytes:
        """A Get is answered with one path, which starts at the asker unless the query names a source.

        A GetTable is answered with every path that fits, from any source.
        """
        prefix = self._db.settings.subnet_prefix
        if self.routing is None:
            return refusal(query, mad.STATUS_BUSY)
        if path_records.names_other_subnet(*administration.read_query(query), prefix):
            return records_response(query, [])
        if self._paths is None or self._paths.routing is not self.routing:
            self._paths = _Paths(self.routing, self._db, self._paths.ports if self._paths else {})
        paths = self._paths.select(administration.read_path_selection(query), asker_lid if is_get else None)
        if paths is None:
            return refusal(query, administration.STATUS_NO_RESOURCES)
        records = (path_records.with_subnet_prefix(path, prefix) for path in paths)
        return records_response(query, itertools.islice(records, 1) if is_get else records)


class _Paths:
    """The PathRecords of one routing."""

    def __init__(self, routing: Routing, db: SubnetDatabase, earlier_ports: dict[int, PortId]) -> None:
        self.routing = routing
        self._db = db
        self.ports = earlier_ports
        """The end port of each LID.

        Building this index is slow and LIDs seldom move, so it starts as the index of the previous routing. It is
        rebuilt when a query names a LID that has moved, or needs all LIDs.
        """
        self._is_index_current = False

    def select(self, selection: PathSelection, default_source_lid: int | None) -> Iterator[bytes] | None:
        """The records that fit a query, or None if it spans too many pairs.

        An end that the query leaves open stands for every port, but an open source is `default_source_lid` if given.
        """
        ends = selection.ends
        sources = self._lids(ends.source_lid, ends.source_guid, default_source_lid)
        if not ends.source_lid and len(sources) > 1:  # the route depends on the DLID alone, so base SLIDs will do
            sources = [lid for lid in sources if self._is_base_lid(lid)] or sources
        destinations = self._lids(ends.destination_lid, ends.destination_guid, None)
        if len(sources) * len(destinations) > _MOST_PAIRS_TRIED:
            return None
        return filter(None, (self._record(selection, slid, dlid) for slid in sources for dlid in destinations))

    def _lids(self, lid: int, guid: int, default: int | None) -> Collection[int]:
        """The LIDs that fit one end of a query, in which a `lid` or a `guid` of 0 is left open."""
        if not (lid or guid or default):
            self._rebuild_index()
            return sorted(self.ports)
        named = self.routing.tables.lids_at(guid) if guid else [lid or default or 0]
        if not (self._is_index_current or all(map(self._has_not_moved, named))):
            self._rebuild_index()
        return [each for each in named if each in self.ports and lid in (0, each)]

    def _rebuild_index(self) -> None:
        if not self._is_index_current:
            self._is_index_current = True
            lids_at = self.routing.tables.lids_at
            ends = self.routing.fabric.end_ports()
            self.ports = {lid: (node.guid, port) for node, port in ends for lid in lids_at(node.address(port).guid)}

    def _has_not_moved(self, lid: int) -> bool:
        guid, port = self.ports.get(lid, (0, 0))
        node = self.routing.fabric.nodes.get(guid)
        if node is None or (port != 0 if node.is_switch else port not in node.links):
            return False
        return lid in self.routing.tables.lids_at(node.address(port).guid)

    def _port_at(self, lid: int) -> tuple[Node, int]:
        guid, port = self.ports[lid]
        return self.routing.fabric.nodes[guid], port

    def _is_base_lid(self, lid: int) -> bool:
        node, port = self._port_at(lid)
        return node.address(port).lid == lid

    def _record(self, selection: PathSelection, slid: int, dlid: int) -> bytes | None:
        tables = self.routing.tables
        source_guid, destination_guid = (node.address(port).guid for node, port in map(self._port_at, (slid, dlid)))
        if (key := self._db.p_keys.key_between(source_guid, destination_guid, selection.partition_key)) is None:
            return None
        if tables.service_levels is None:  # the routes need no SL of their own, so any is safe
            sl = sl_back = selection.service_level or 0
        else:
            sl = tables.level(source_guid, dlid)
            sl_back = tables.level(destination_guid, slid)
        if selection.service_level not in (None, sl):
            return None
        if (rate_mbps := self._slowest_link_mbps(slid, dlid)) is None:
            return None
        is_reversible = sl == sl_back and self._slowest_link_mbps(dlid, slid) is not None
        if selection.reversible and not is_reversible:
            return None
        path = PathRecord(source_guid, destination_guid, slid, dlid, sl, key)
        return pack_path(path, rate_mbps, is_reversible, selection)

    def _slowest_link_mbps(self, slid: int, dlid: int) -> int | None:
        """The rate of the slowest link on the path between two LIDs, or None if the LFTs hold no such path."""
        node, port = self._port_at(slid)
        goal, goal_port = self._port_at(dlid)
        if node is goal and port == goal_port:  # a switch's port 0 takes the rate of its first cabled port
            own_link = node.links.get(port or min(node.links, default=0), _NO_CABLE)
            return own_link.width * own_link.speed
        rates = []
        for hops in range(2 * MAX_DIRECTED_HOPS + 2):  # any two ports are this near by way of the manager
            link = node.links.get(self.routing.tables.port(node.guid, dlid) if node.is_switch else port)
            if link is None or (hops and not node.is_switch):
                break
            rates.append(link.width * link.speed)
            node = self.routing.fabric.nodes[link.peer_guid]
            if node is goal and (node.is_switch or link.peer_port == goal_port):
                return min(rates)
        return None


class _Records:
    """The records other than PathRecord."""

    def __init__(self, db: SubnetDatabase, sm_info: Callable[[], SMInfo]) -> None:
        self._db = db
        self._sm_info = sm_info

    def table(self, attribute: int, query: bytes) -> Iterable[bytes] | None:
        """The records of one attribute that may fit a query, or None if the attribute is not supported."""
        tables: dict[int, Callable[[], Iterable[bytes]]] = {
            administration.NODE_RECORD: self._nodes,
            administration.PORT_INFO_RECORD: self._ports,
            administration.SWITCH_INFO_RECORD: self._switches,
            administration.FORWARDING_RECORD: self._lft_blocks,
            administration.SM_INFO_RECORD: self._managers,
            administration.LINK_RECORD: self._links,
            administration.SERVICE_RECORD: tuple,  # always empty, as no service can register
            mad.MULTICAST_MEMBER_RECORD: lambda: self._members(query),
        }
        return tables[attribute]() if attribute in tables else None

    def base_lid_of(self, lid: int) -> int:
        addresses = (node.address(port) for node, port, _, _ in self._end_ports())
        return next((each.lid for each in addresses if 0 <= lid - each.lid < 1 << each.lmc), lid)

    def _end_ports(self) -> Iterator[tuple[Node, int, int, SeenNode]]:
        """Each node and port number, with the port's LID and the node's replies."""
        view = self._db.discovered.view
        discovery = self._db.discovered.discovery
        for node, port in view.end_ports() if view else ():
            if discovery and (seen := discovery.nodes.get(node.guid)):
                yield node, port, node.address(port).lid, seen

    def _nodes(self) -> Iterator[bytes]:
        for node, port, lid, seen in self._end_ports():
            info = attrs.evolve(seen.node_info, port_guid=node.address(port).guid, local_port=port)
            yield administration.node_record(lid, info, node.name)

    def _ports(self) -> Iterator[bytes]:
        for node, port, lid, seen in self._end_ports():
            for number, info in sorted(seen.port_infos.items()):
                if node.is_switch or number == port:
                    yield administration.port_record(lid, number, port_info.with_fields(info, {port_info.M_KEY: 0}))

    def _switches(self) -> Iterator[bytes]:
        routing = self._db.routes.routing
        for _, _, lid, seen in self._end_ports():
            if (info := seen.switch_info) is not None:
                if routing is not None:  # LinearFDBTop was set after discovery had read it
                    info = attrs.evolve(info, linear_top=routing.tables.ports.shape[1] - 1)
                yield administration.switch_record(lid, info)

    def _lft_blocks(self) -> Iterator[bytes]:
        routing = self._db.routes.routing
        for node, _, lid, _ in self._end_ports():
            if routing and node.guid in routing.tables.rows:
                entries = routing.tables.ports[routing.tables.rows[node.guid]].tobytes()
                for block, start in enumerate(range(0, len(entries), LFT_BLOCK_ENTRIES)):
                    data = entries[start : start + LFT_BLOCK_ENTRIES].ljust(LFT_BLOCK_ENTRIES, bytes((NO_ROUTE,)))
                    yield administration.forwarding_record(lid, block, data)

    def _managers(self) -> Iterator[bytes]:
        view = self._db.discovered.view
        if view and view.origin:
            lid = view.nodes[view.origin.guid].address(view.origin.port).lid
            yield administration.sm_info_record(lid, attrs.evolve(self._sm_info(), key=0))

    def _links(self) -> Iterator[bytes]:
        nodes = self._db.discovered.view.nodes if self._db.discovered.view else {}
        for node in nodes.values():
            for port, link in sorted(node.links.items()):
                peer_lid = nodes[link.peer_guid].address(link.peer_port).lid
                yield administration.link_record(node.address(port).lid, port, link.peer_port, peer_lid)

    def _members(self, query: bytes) -> Iterator[bytes]:
        if self._db.multicast:
            return self._db.multicast.groups.records_for(query)
        from emu.manager.multicast_groups import MulticastGroups  # noqa: PLC0415 - importing it takes 4 ms

        settings = self._db.settings
        return MulticastGroups(settings.permanent_groups, settings.subnet_prefix, lambda guid: None).records_for(query)
