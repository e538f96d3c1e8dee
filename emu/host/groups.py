"""How a host's port joins multicast groups, stays in them and leaves them: by MCMemberRecords to the manager."""

from collections.abc import Callable

import attrs

from emu.base.attachment import Attachment
from emu.base.limits import FULL_MEMBER, MAX_MULTICAST_GROUPS
from emu.base.timers import Alarm, Timers
from emu.fabric.groups import Group, is_broadcast
from emu.mad.client import Client, Limits
from emu.mad.requests import Request
from emu.wire import administration, mad, multicast
from emu.wire.multicast import JoinState, MemberRecord

_LIMITS = Limits(window=MAX_MULTICAST_GROUPS, timeout_ns=50_000_000, retries=3)
_REACTION_NS = 200_000
_LONGEST_PAUSE_NS = 2_000_000_000


@attrs.define(eq=False)
class Wish:
    group: Group
    """What to make the group with, if there is none."""
    state: JoinState
    wanted: bool = True
    """False while the port is leaving."""
    record: MemberRecord | None = None
    """The manager's last answer. It stays in use while no manager answers, since switches forward without one."""
    settled: bool = False
    """Whether the manager of today has agreed."""
    failures: int = 0
    """In a row."""
    refusal: int | None = None
    asking: "_MemberRequest | None" = None


class _MemberRequest(Request):
    def __init__(self, wish: Wish, port_guid: int, creates: bool) -> None:
        super().__init__(b"", mad.SET if wish.wanted else mad.DELETE, mad.MULTICAST_MEMBER_RECORD)
        self.wish, self.creates, group = wish, creates, wish.group
        key = group.partition | FULL_MEMBER
        self.data = MemberRecord(group.gid, port_guid, wish.state, 0, group.queue_key, key, group.service_level).pack()

    def send(self, port: Attachment, tid: int) -> None:
        if port.lid and port.manager_lid:
            fields = multicast.TO_JOIN | multicast.TO_CREATE * self.creates
            request = administration.change_request(self.method, tid, self.attribute, fields, self.data)
            port.send_mad(request, port.manager_lid)


class GroupClient:
    """It asks until it is answered, and again whenever the manager may have forgotten."""

    def __init__(
        self, port: Attachment, timers: Timers, is_active: Callable[[], bool], on_news: Callable[[], None]
    ) -> None:
        self._port, self._timers, self._is_active, self._on_news = port, timers, is_active, on_news
        self.wishes: dict[int, Wish] = {}
        """By GID."""
        self._client = Client(port, timers, _LIMITS, self._take_answers)
        self._alarm = Alarm(timers, self._ask_all)

    def close(self) -> None:
        self._client.close()
        self._alarm.cancel()
        self.wishes.clear()

    def join(self, group: Group, state: JoinState) -> Wish:
        before = self.wishes.get(group.gid)
        wish = self.wishes[group.gid] = Wish(group, state)
        self._alarm.ring_by(self._timers.now_ns + (_REACTION_NS if before is None else _LIMITS.timeout_ns))
        return wish

    def leave(self, wish: Wish) -> None:
        if wish.wanted:
            wish.wanted, wish.record = False, None
            self._unsettle(wish)

    def join_again(self) -> None:
        for wish in self.wishes.values():
            self._unsettle(wish)

    def _unsettle(self, wish: Wish) -> None:
        wish.settled, wish.asking, wish.failures, wish.refusal = False, None, 0, None
        self._alarm.ring_by(self._timers.now_ns + _REACTION_NS)

    def _ask_all(self) -> None:
        for wish in self.wishes.values() if self._is_active() else ():
            if not wish.settled and wish.asking is None:
                self._ask(wish, creates=False)

    def _ask(self, wish: Wish, creates: bool) -> None:
        wish.asking = _MemberRequest(wish, self._port.guid, creates)
        self._client.queue.append(wish.asking)
        self._client.send_more()

    def _take_answers(self) -> None:
        client = self._client
        finished, overdue, client.finished, client.overdue = client.finished, client.overdue, [], []
        late = [request for request, reply in overdue if reply is not None]
        for request in [*finished, *late]:
            assert isinstance(request, _MemberRequest)
            wish = self.wishes.get(request.wish.group.gid)
            if wish is not None and wish.asking is request:
                self._take_answer(wish, request)
            elif wish is not None and wish.wanted and request.method != mad.SET:  # it may have undone a later join
                self._unsettle(wish)
        self._on_news()

    def _take_answer(self, wish: Wish, request: _MemberRequest) -> None:
        wish.asking = None
        answered = request.status is not None and not request.status & mad.STATUS_BUSY
        may_create = not request.creates and not is_broadcast(wish.group.gid)
        if answered and not wish.wanted:
            del self.wishes[wish.group.gid]
        elif request.status == 0:
            wish.record = MemberRecord.unpack(administration.read_query(request.reply)[1])
            wish.settled, wish.failures, wish.refusal = True, 0, None
        elif request.status == multicast.STATUS_TOO_FEW_FIELDS and may_create:
            self._ask(wish, creates=True)
        else:
            wish.failures, wish.refusal = wish.failures + 1, request.status if answered else None
            if answered:
                wish.record = None
            pause_ns = _LIMITS.timeout_ns << min(wish.failures, 8)
            self._alarm.ring_by(self._timers.now_ns + min(pause_ns, _LONGEST_PAUSE_NS))
