"""How a host learns the LID and the service level for each peer: by PathRecord queries to the SA.

A path is in `current` until the SA reports that routes have changed. It is then outdated, and packets wait while the
host asks again. If the SA does not answer, the outdated path comes back into use, since switches forward without an SA.
Packets that are queued at the port keep their SLs, so the host answers the Report as busy until they have left.

A peer with an LMC has several LIDs. A query by GUID gives the base LID; if another LID is wanted, a second query
asks for the path to that LID, since its SL may differ. An offset is the distance of a LID from the base LID.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from emu.base.attachment import Attachment, Timers
from emu.base.limits import MAX_UNICAST_LID
from emu.mad.client import Client, Limits, PathQuery, Request
from emu.wire import mad
from emu.wire.administration import STATUS_NO_RECORDS, read_path_record
from emu.wire.path_records import PathRecord

_LIMITS = Limits(window=MAX_UNICAST_LID, timeout_ns=200_000, retries=2)
_TRUSTED_NS = 1_000_000  # `doubt` does not ask again about a path that is younger than this
_BACKLOG_POLL_NS = 100_000
_LONGEST_BACKLOG_NS = 100_000_000  # after this the Report goes unanswered, and the SA sends it again

Backlog: TypeAlias = Callable[[], bool]
"""Tells whether any of the packets that were queued at some moment is still waiting."""


class PathCache:
    """The paths from one port. All its dictionaries are keyed by the peer's port GUID."""

    def __init__(self, port: Attachment, timers: Timers, backlog_now: Callable[[], Backlog]) -> None:
        self._port = port
        self._backlog_now = backlog_now
        self._timers = timers
        self.current: dict[int, PathRecord] = {}
        self._outdated: dict[int, PathRecord] = {}
        self._settled_ns: dict[int, int] = {}
        """When the last query about each peer ended."""
        self._waiting: dict[int, list[Callable[[PathRecord | None], None]]] = {}
        """For each peer whose path is being queried, the callbacks that wait for the result."""
        self._chosen: dict[int, int] = {}
        """The offset from the peer's base LID that the user asked for."""
        self._offsets: dict[int, int] = {}
        """The offset in use. It moves on from the user's choice when packets go unanswered."""
        self._client = self._new_client()

    def close(self) -> None:
        self._client.close()
        self._waiting.clear()

    def resolve(self, guid: int, then: Callable[[PathRecord | None], None]) -> None:
        """Call back with the path, or with None if there is none for now."""
        self._ask_once(guid)
        self._waiting[guid].append(then)

    def doubt(self, guid: int) -> None:
        """Query a path in `current` again, while packets go on using it.

        The path may have changed without a report, since a new manager does not know which hosts to report to.
        """
        if self._timers.now_ns - self._settled_ns[guid] >= _TRUSTED_NS:
            self._ask_once(guid)

    def choose(self, guid: int, offset: int) -> None:
        """Use the peer's LID at this offset, and go back to it whenever the SA reports new routes."""
        self._chosen[guid] = offset
        self._move(guid, offset)
        self._ask_again()

    def offset_of(self, guid: int) -> int:
        return self._offsets.get(guid, 0)

    def move_on(self, guid: int, lid_count: int) -> None:
        """Try the peer's next LID."""
        self._move(guid, (self.offset_of(guid) + 1) % lid_count)
        if guid in self._waiting:
            self._ask_again()

    def _move(self, guid: int, offset: int) -> None:
        """Change to another LID. Packets wait for the SA to tell its SL, and keep the old SL if it does not answer."""
        step = offset ^ self.offset_of(guid)  # a base LID is aligned, so XOR replaces the old offset by the new
        self._offsets[guid] = offset
        if step and (path := self.current.pop(guid, None) or self._outdated.get(guid)):
            self._outdated[guid] = attrs.evolve(path, destination_lid=path.destination_lid ^ step)

    def _new_client(self) -> Client:
        client = Client(self._port, self._timers, _LIMITS, self._take_answers)
        client.on_request = self._hear_report
        return client

    def _ask_once(self, guid: int) -> None:
        if guid not in self._waiting:
            self._waiting[guid] = []
            self._ask(guid)

    def _ask(self, guid: int, lid: int = 0) -> None:
        self._client.queue.append(PathQuery(PathRecord(self._port.guid, guid, destination_lid=lid)))
        self._client.send_more()

    def _take_answers(self) -> None:
        client = self._client
        finished, client.finished = client.finished, []
        overdue, client.overdue = client.overdue, []
        for query, late_reply in overdue:
            if late_reply is not None and not mad.status_of(late_reply):  # an external manager often answers late
                self._take_path(_wanted(query), read_path_record(late_reply))
        for query in finished:
            wanted = _wanted(query)
            guid = wanted.destination_guid
            if query.status == 0:
                self._take_path(wanted, read_path_record(query.reply))
            elif query.status == STATUS_NO_RECORDS and wanted.destination_lid:  # the peer has no such LID any more
                self._offsets.pop(guid, None)
                self._ask(guid)
            elif query.status == STATUS_NO_RECORDS:
                self._settle(guid, None)
            else:
                self._settle(guid, self.current.get(guid) or self._outdated.get(guid))

    def _take_path(self, wanted: PathRecord, path: PathRecord) -> None:
        guid = wanted.destination_guid
        if self._offsets.get(guid) == path.destination_lid and not wanted.destination_lid:
            del self._offsets[guid]  # that would be LID 0: the peer's range is not aligned, so it has no such LID
        if (offset := self._offsets.get(guid)) and not wanted.destination_lid:
            self._outdated[guid] = attrs.evolve(path, destination_lid=path.destination_lid ^ offset)
            self._ask(guid, path.destination_lid ^ offset)
        else:
            self._settle(guid, path)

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

    def _hear_report(self, packet: bytes, source_lid: int) -> None:
        if (packet[mad.CLASS_AT], packet[mad.METHOD_AT]) != (mad.CLASS_ADMINISTRATION, mad.REPORT):
            return
        self._answer_report(packet, source_lid)
        self._outdated |= self.current
        self.current.clear()
        for guid in list(self._offsets):
            self._move(guid, self._chosen.get(guid, 0))
        self._ask_again()

    def _answer_report(self, report: bytes, source_lid: int) -> None:
        is_waiting = self._backlog_now()
        deadline_ns = self._timers.now_ns + _LONGEST_BACKLOG_NS

        def answer_when_sent(_: None) -> None:
            if not is_waiting():
                self._port.send_mad(mad.with_method(report, mad.REPORT_RESPONSE), source_lid)
            elif self._timers.now_ns < deadline_ns:
                self._timers.call_at(self._timers.now_ns + _BACKLOG_POLL_NS, answer_when_sent)

        if is_waiting():
            self._port.send_mad(mad.with_method(report, mad.REPORT_RESPONSE, mad.STATUS_BUSY), source_lid)
        answer_when_sent(None)

    def _ask_again(self) -> None:
        self._client.close()  # ignore the answers that are on their way, which may be out of date
        self._client = self._new_client()
        for guid in self._waiting:
            self._ask(guid)


def _wanted(query: Request) -> PathRecord:
    assert isinstance(query, PathQuery)
    return query.wanted
