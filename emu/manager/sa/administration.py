"""The subnet administrator: answers queries for records, and tells those who asked for a path when paths change."""

import itertools

from emu.base.limits import MAX_UNICAST_LID
from emu.mad.client import Client, Limits
from emu.mad.driver import Incoming, PortDriver
from emu.mad.requests import PathsChangedReport
from emu.manager.sa.paths import Paths
from emu.manager.sa.records import Records
from emu.routing.contract import Routing
from emu.wire import administration, mad, path_records
from emu.wire.administration import refusal
from emu.wire.attributes import class_port_info

_REPORT_LIMITS = Limits(window=MAX_UNICAST_LID, timeout_ns=200_000_000, retries=3)


class Administrator:
    def __init__(self, driver: PortDriver, records: Records, subnet_prefix: int) -> None:
        self._driver = driver
        self._records = records
        self._subnet_prefix = subnet_prefix
        self.routing: Routing | None = None
        """What it answers from."""
        self._paths: Paths | None = None
        """Of the routing at the last query."""
        self._askers: dict[int, None] = {}
        self._reports: Client | None = None
        """Sends the reports that paths have changed, until each is answered."""

    @property
    def has_told_all(self) -> bool:
        """Whether no report that paths have changed is still waiting for its answer."""
        return self._reports is None or not self._reports.busy

    def publish(self, routing: Routing | None) -> None:
        if routing is self.routing:
            return
        self.routing = routing
        self.close()
        if routing is not None and self._askers:
            self._reports = Client(self._driver.attachment, self._driver.kernel, _REPORT_LIMITS)
            self._reports.queue.extend(map(PathsChangedReport, self._askers))
            self._reports.send_more()

    def close(self) -> None:
        if self._reports is not None:
            self._reports.close()
            self._reports = None

    def receive(self, query: Incoming) -> None:
        if (query.method, query.attribute) == ("Get", "PathRecord"):
            self._askers[query.source_lid] = None
        self._driver.respond(query, self.answer(query.data, query.source_lid))

    def answer(self, query: bytes, asker_lid: int) -> bytes:
        """The response to a query. It changes nothing, so the checker can ask too."""
        header = mad.read_header(query)
        if header.method not in (mad.GET, mad.GET_TABLE):
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if header.attribute == mad.PATH_RECORD:
            return self._look_up(query, asker_lid if header.method == mad.GET else None)
        if header.attribute == mad.CLASS_PORT_INFO:
            return administration.records_response(query, [class_port_info(header.class_version, 0)])
        if header.attribute not in self._records:
            return refusal(query, mad.STATUS_BAD_ATTRIBUTE)
        if (records := self._records.select(header.attribute, query)) is None:
            return refusal(query, administration.STATUS_BAD_REQUEST)
        return administration.records_response(query, records)

    def _look_up(self, query: bytes, asker_lid: int | None) -> bytes:
        """A Get, which has an asker, wants one path, and by default from there."""
        if self.routing is None:
            return refusal(query, mad.STATUS_BUSY)
        if path_records.names_other_subnet(*administration.read_query(query), self._subnet_prefix):
            return administration.records_response(query, [])
        if self._paths is None or self._paths.routing is not self.routing:
            self._paths = Paths(self.routing, self._records.key_between, self._paths)
        paths = self._paths.select(administration.read_path_wish(query), asker_lid)
        records = (path_records.with_subnet_prefix(path, self._subnet_prefix) for path in paths)
        return administration.records_response(query, records if asker_lid is None else itertools.islice(records, 1))
