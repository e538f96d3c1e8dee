"""The subnet administrator: answers queries for records, and tells those who asked for a path when paths change."""

import itertools

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.port import Port, Timers
from emu.fabric.model import Node
from emu.manager.records import Records
from emu.routing.contract import Routing
from emu.wire import administration, mad
from emu.wire.administration import PathRecord
from emu.wire.attributes import class_port_info

_REPORT_REPEAT_NS = 200_000_000
_MAX_REPORTS = 4


class Administrator:
    def __init__(self, port: Port, timers: Timers, records: Records) -> None:
        self._port, self._timers, self._records = port, timers, records
        self._routing: Routing | None = None
        self._ports: dict[int, tuple[Node, int]] = {}
        """By LID; filled by the first query."""
        self._askers: dict[int, None] = {}
        self._unconfirmed: dict[int, int] = {}
        """The TID of the report that each LID has not yet answered."""
        self._tids = itertools.count(1)

    def publish(self, routing: Routing | None) -> None:
        """Answer from this routing from now on."""
        if routing is self._routing:
            return
        self._routing, self._ports, self._unconfirmed = routing, {}, {}
        for lid in self._askers if routing else ():
            self._unconfirmed[lid] = next(self._tids)
            self._report((lid, self._unconfirmed[lid], 1))

    def receive(self, request: bytes, source_lid: int) -> None:
        header = mad.read_header(request)
        if header.method == mad.REPORT_RESPONSE and self._unconfirmed.get(source_lid) == header.tid:
            del self._unconfirmed[source_lid]
        elif header.method == mad.GET and header.attribute == mad.PATH_RECORD:
            self._askers[source_lid] = None
            self._port.send_mad(self._look_up(request, source_lid), source_lid)
        elif not header.method & mad.RESPONSE_BIT:
            self._port.send_mad(self._answer(header, request, source_lid), source_lid)

    def _answer(self, header: mad.Header, query: bytes, asker_lid: int) -> bytes:
        if header.method not in (mad.GET, mad.GET_TABLE):
            return _refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if header.attribute == mad.PATH_RECORD:
            return self._look_up(query, asker_lid)
        if header.attribute == mad.CLASS_PORT_INFO:
            return administration.records_response(query, [class_port_info(header.class_version, 0)])
        if header.attribute not in self._records:
            return _refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if (records := self._records.select(header.attribute, query)) is None:
            return _refusal(query, administration.STATUS_BAD_REQUEST)
        return administration.records_response(query, records)

    def _look_up(self, query: bytes, asker_lid: int) -> bytes:
        if (routing := self._routing) is None:
            return _refusal(query, mad.STATUS_BUSY)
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

    def _report(self, attempt: tuple[int, int, int]) -> None:
        lid, tid, sends = attempt
        if self._unconfirmed.get(lid) == tid:
            self._port.send_mad(administration.paths_changed_report(tid, self._port.lid), lid)
            if sends < _MAX_REPORTS:
                self._timers.call_at(self._timers.now_ns + _REPORT_REPEAT_NS, self._report, (lid, tid, sends + 1))


def _refusal(query: bytes, status: int) -> bytes:
    return mad.with_method(query, mad.GET_RESPONSE if query[3] == mad.SET else query[3] | mad.RESPONSE_BIT, status)
