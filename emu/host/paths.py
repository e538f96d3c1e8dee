"""How a host learns the LID and the service level for each peer: by PathRecord queries to the manager."""

import itertools
from collections.abc import Callable

import attrs

from emu.base.port import Port, Timers
from emu.wire import mad
from emu.wire.administration import STATUS_NO_RECORDS, PathRecord, path_query, read_path_record

_QUERY_TIMEOUT_NS = 200_000
_MAX_QUERIES = 3
_TRUSTED_NS = 1_000_000


@attrs.define
class _Query:
    guid: int
    tid: int
    sends: int = 0
    waiting: list[Callable[[PathRecord | None], None]] = attrs.Factory(list)


class PathCache:
    """A path that the manager cannot confirm stays in use, since switches forward without a manager."""

    def __init__(self, port: Port, timers: Timers, boot: int) -> None:
        self._port, self._timers = port, timers
        self.current: dict[int, PathRecord] = {}
        """By port GUID."""
        self._outdated: dict[int, PathRecord] = {}
        self._settled_ns: dict[int, int] = {}
        self._queries: dict[int, _Query] = {}
        self._tids = itertools.count(boot << 32)
        self._first_valid_tid = next(self._tids)
        port.listen(self._receive)

    def close(self) -> None:
        self._port.stop_listening(self._receive)
        self._queries.clear()

    def resolve(self, guid: int, then: Callable[[PathRecord | None], None]) -> None:
        """Call back with the path, or with None if there is none for now."""
        self._query(guid).waiting.append(then)

    def doubt(self, guid: int) -> None:
        """Ask again, while packets go on as before. A new manager does not know whom to tell of changes."""
        if self._timers.now_ns - self._settled_ns[guid] >= _TRUSTED_NS:
            self._query(guid)

    def _query(self, guid: int) -> _Query:
        if guid not in self._queries:
            self._queries[guid] = _Query(guid, next(self._tids))
            self._ask(self._queries[guid])
        return self._queries[guid]

    def _ask(self, query: _Query) -> None:
        if self._queries.get(query.guid) is not query:
            return
        if query.sends == _MAX_QUERIES:
            self._settle(query.guid, self.current.get(query.guid) or self._outdated.get(query.guid))
            return
        query.sends += 1
        port = self._port
        if port.lid and port.manager_lid:
            port.send_mad(path_query(query.tid, PathRecord(port.guid, query.guid)), port.manager_lid)
        self._timers.call_at(self._timers.now_ns + _QUERY_TIMEOUT_NS, self._ask, query)

    def _settle(self, guid: int, path: PathRecord | None) -> None:
        self._outdated.pop(guid, None)
        self._settled_ns[guid] = self._timers.now_ns
        if path is None:
            self.current.pop(guid, None)
        else:
            self.current[guid] = path
        query = self._queries.pop(guid, None)
        for then in query.waiting if query else ():
            then(path)

    def _receive(self, packet: bytes, source_lid: int) -> None:
        if packet[1] != mad.CLASS_ADMINISTRATION:
            return
        header = mad.read_header(packet)
        if header.method == mad.REPORT:
            self._port.send_mad(mad.with_method(packet, mad.REPORT_RESPONSE), source_lid)
            self._paths_changed()
        elif (header.method, header.attribute) != (mad.GET_RESPONSE, mad.PATH_RECORD):
            return
        elif header.status == STATUS_NO_RECORDS:
            for guid in [guid for guid, query in self._queries.items() if query.tid == header.tid]:
                self._settle(guid, None)
        elif not header.status and header.tid > self._first_valid_tid:
            path = read_path_record(packet)
            self._settle(path.destination_guid, path)

    def _paths_changed(self) -> None:
        self._outdated |= self.current
        self.current.clear()
        self._first_valid_tid = next(self._tids)
        for query in self._queries.values():  # the answers on their way may be old; the next try asks afresh
            query.tid, query.sends = next(self._tids), 0
