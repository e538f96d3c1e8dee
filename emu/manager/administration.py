"""The subnet administrator: answers queries for records, and tells those who asked for a path when paths change."""

from emu.base.limits import MAX_DIRECTED_HOPS, MAX_UNICAST_LID
from emu.base.timers import Timers
from emu.fabric.model import Node
from emu.mad.client import Client, Limits
from emu.mad.port import Incoming, Port
from emu.mad.requests import PathsChangedReport
from emu.manager.records import Records
from emu.routing.contract import Routing
from emu.wire import administration, mad
from emu.wire.administration import PathRecord, refusal
from emu.wire.attributes import class_port_info

_REPORT_LIMITS = Limits(window=MAX_UNICAST_LID, timeout_ns=200_000_000, retries=3)


class Administrator:
    def __init__(self, port: Port, timers: Timers, records: Records) -> None:
        self._port, self._records = port, records
        self.routing: Routing | None = None
        """What it answers from."""
        self._ports: dict[int, tuple[Node, int]] = {}
        """By LID; filled by the first query."""
        self._askers: dict[int, None] = {}
        self._timers = timers
        self._reports: Client | None = None
        """Sends the reports that paths have changed, until each is answered."""

    def publish(self, routing: Routing | None) -> None:
        if routing is self.routing:
            return
        self.routing, self._ports = routing, {}
        self.close()
        if routing is not None and self._askers:
            self._reports = Client(self._port.attachment, self._timers, _REPORT_LIMITS)
            self._reports.queue.extend(map(PathsChangedReport, self._askers))
            self._reports.send_more()

    def close(self) -> None:
        if self._reports is not None:
            self._reports.close()
            self._reports = None

    def receive(self, query: Incoming) -> None:
        if (query.method, query.attribute) == ("Get", "PathRecord"):
            self._askers[query.source_lid] = None
        self._port.respond(query, self.answer(query.data, query.source_lid))

    def answer(self, query: bytes, asker_lid: int) -> bytes:
        """The response to a query. It changes nothing, so the checker can ask too."""
        header = mad.read_header(query)
        if header.method not in (mad.GET, mad.GET_TABLE):
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if header.attribute == mad.PATH_RECORD:
            return self._look_up(query, asker_lid)
        if header.attribute == mad.CLASS_PORT_INFO:
            return administration.records_response(query, [class_port_info(header.class_version, 0)])
        if header.attribute not in self._records:
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if (records := self._records.select(header.attribute, query)) is None:
            return refusal(query, administration.STATUS_BAD_REQUEST)
        return administration.records_response(query, records)

    def _look_up(self, query: bytes, asker_lid: int) -> bytes:
        if (routing := self.routing) is None:
            return refusal(query, mad.STATUS_BUSY)
        if not self._ports:
            self._ports = {node.address(port).lid: (node, port) for node, port in routing.fabric.end_ports()}
        wanted, tables = administration.read_path_record(query), routing.tables
        from_lid = wanted.source_lid or (tables.lids.get(wanted.source_guid, 0) if wanted.source_guid else asker_lid)
        to_lid = wanted.destination_lid or tables.lids.get(wanted.destination_guid, 0)
        rate_mbps = self._slowest_link_mbps(routing, from_lid, to_lid)
        if rate_mbps is None:
            return administration.path_response(query, None)
        from_guid, to_guid = (node.address(port).guid for node, port in (self._ports[from_lid], self._ports[to_lid]))
        level = tables.level(from_guid, to_lid)
        record = PathRecord(from_guid, to_guid, from_lid, to_lid, level)
        return administration.path_response(query, record, rate_mbps, level == tables.level(to_guid, from_lid))

    def _slowest_link_mbps(self, routing: Routing, from_lid: int, to_lid: int) -> int | None:
        """None if the tables hold no such path."""
        if from_lid not in self._ports or to_lid not in self._ports:
            return None
        node, port = self._ports[from_lid]
        rates = [link.width * link.speed for link in [node.links.get(port)] if link]
        for hops in range(2 * MAX_DIRECTED_HOPS + 2):
            if node.address(port).lid == to_lid:
                return min(rates, default=0)
            link = node.links.get(routing.tables.port(node.guid, to_lid) if node.is_switch else port)
            if link is None or (hops and not node.is_switch):
                break
            rates.append(link.width * link.speed)
            node, port = routing.fabric.nodes[link.peer_guid], link.peer_port
        return None
