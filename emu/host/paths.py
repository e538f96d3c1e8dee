"""How a host learns the LID and the service level for each peer: by PathRecord queries to the manager."""

from collections.abc import Callable

from emu.base.attachment import Attachment
from emu.base.limits import MAX_UNICAST_LID
from emu.base.timers import Timers
from emu.mad.client import Client, Limits
from emu.mad.requests import PathQuery, Request
from emu.wire import mad
from emu.wire.administration import STATUS_NO_RECORDS, read_path_record
from emu.wire.path_records import PathRecord

_LIMITS = Limits(window=MAX_UNICAST_LID, timeout_ns=200_000, retries=2)
_TRUSTED_NS = 1_000_000


class PathCache:
    """A path that the manager cannot confirm stays in use, since switches forward without a manager."""

    def __init__(self, port: Attachment, timers: Timers) -> None:
        self._port, self._timers = port, timers
        self.current: dict[int, PathRecord] = {}
        """By port GUID."""
        self._outdated: dict[int, PathRecord] = {}
        self._settled_ns: dict[int, int] = {}
        self._waiting: dict[int, list[Callable[[PathRecord | None], None]]] = {}
        """For each GUID that is being asked about."""
        self._client = self._new_client()

    def close(self) -> None:
        self._client.close()
        self._waiting.clear()

    def resolve(self, guid: int, then: Callable[[PathRecord | None], None]) -> None:
        """Call back with the path, or with None if there is none for now."""
        self._ask_once(guid)
        self._waiting[guid].append(then)

    def doubt(self, guid: int) -> None:
        """Ask again, while packets go on as before. A new manager does not know whom to tell of changes."""
        if self._timers.now_ns - self._settled_ns[guid] >= _TRUSTED_NS:
            self._ask_once(guid)

    def _new_client(self) -> Client:
        client = Client(self._port, self._timers, _LIMITS, self._take_answers)
        client.on_request = self._hear
        return client

    def _ask_once(self, guid: int) -> None:
        if guid not in self._waiting:
            self._waiting[guid] = []
            self._ask(guid)

    def _ask(self, guid: int) -> None:
        self._client.queue.append(PathQuery(PathRecord(self._port.guid, guid)))
        self._client.send_more()

    def _take_answers(self) -> None:
        client = self._client
        finished, overdue, client.finished, client.overdue = client.finished, client.overdue, [], []
        for query, late_reply in overdue:
            if late_reply is not None and not mad.status_of(late_reply):  # a real manager takes its time
                self._settle(_peer_of(query), read_path_record(late_reply))
        for query in finished:
            guid = _peer_of(query)
            if query.status == 0:
                self._settle(guid, read_path_record(query.reply))
            elif query.status == STATUS_NO_RECORDS:
                self._settle(guid, None)
            else:
                self._settle(guid, self.current.get(guid) or self._outdated.get(guid))

    def _settle(self, guid: int, path: PathRecord | None) -> None:
        self._outdated.pop(guid, None)
        self._settled_ns[guid] = self._timers.now_ns
        if path is None:
            self.current.pop(guid, None)
        else:
            path.destination_guid = guid
            self.current[guid] = path
        for then in self._waiting.pop(guid, ()):
            then(path)

    def _hear(self, packet: bytes, source_lid: int) -> None:
        if (packet[mad.CLASS_AT], packet[mad.METHOD_AT]) != (mad.CLASS_ADMINISTRATION, mad.REPORT):
            return
        self._port.send_mad(mad.with_method(packet, mad.REPORT_RESPONSE), source_lid)
        self._outdated |= self.current
        self.current.clear()
        self._client.close()  # the answers that are on their way may be old
        self._client = self._new_client()
        for guid in self._waiting:
            self._ask(guid)


def _peer_of(query: Request) -> int:
    assert isinstance(query, PathQuery)
    return query.wanted.destination_guid
