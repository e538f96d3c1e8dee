"""How a host's port joins multicast groups, stays in them and leaves them: by MCMemberRecords to the SA.

A port first tries a plain join. If there is no such group, the port creates it. For an IPoIB group the port first reads
the broadcast group's record, to copy its settings. If a join is refused, the port reads the group's record to learn
why. After a refusal or a timeout the port tries again, at growing intervals. It also joins again whenever the SA may
have lost its memberships.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import attrs

from emu.base.attachment import Alarm, Attachment, Timers
from emu.base.limits import FULL_MEMBER, MAX_MULTICAST_GROUPS, PARTITION_BITS
from emu.fabric.groups import Group, broadcast_group_of, is_broadcast, mgid_flaw
from emu.mad.client import Client, Limits, Request
from emu.wire import administration, mad, multicast, path_records
from emu.wire.multicast import JoinState, MemberRecord
from emu.wire.path_records import Capacity

_LIMITS = Limits(window=MAX_MULTICAST_GROUPS, timeout_ns=50_000_000, retries=3)
_REACTION_NS = 200_000  # from a call to join or leave until the request is sent
_LONGEST_PAUSE_NS = 2_000_000_000  # the cap on the back-off between tries
_PLAIN_CAUSES = {
    administration.STATUS_NO_RESOURCES: "no multicast LID is left",
    multicast.STATUS_TOO_FEW_FIELDS: "there is no such group",
    administration.STATUS_BAD_GID: "its port does not hold the manager's subnet prefix",
}


class Refusal(NamedTuple):
    """The SA's refusal of a join. Most have the same status, so `cause` compares the group's record with the port."""

    status: int
    was_creating: bool
    group: MemberRecord | None = None
    """The SA's record of the group, or for a new IP group, of the broadcast group."""
    is_group_hidden: bool = False
    """Whether the SA has answered that it has no such record for this port."""

    def cause(self, wanted: Group, partitions: Collection[int], port: Capacity) -> str:
        if self.status != administration.STATUS_BAD_REQUEST:
            return _PLAIN_CAUSES.get(self.status, self._bare_status)
        if self.is_group_hidden and not self.was_creating and wanted.partition in partitions:
            return "the group is in a partition that it is not in"
        partition = self.group.partition_key & PARTITION_BITS if self.group else wanted.partition
        if partition not in partitions:
            return f"it is not in the group's partition, {partition:#06x}"
        if self.group is not None:
            needed = self.group.capacity
            if port.is_slower_than(needed.rate):
                return f"its rate is {port.rate_gbps:g} Gbit/s, and the group's is {needed.rate_gbps:g} Gbit/s"
            if port.mtu < needed.mtu:
                return f"its MTU is {port.mtu_bytes:,} bytes, and the group's is {needed.mtu_bytes:,}"
        if self.was_creating and (flaw := mgid_flaw(wanted.gid)):
            return f"that GID {flaw}"
        if self.was_creating and self.is_group_hidden:
            return "an IP group needs the broadcast group of its partition and scope, and there is none"
        return self._bare_status

    @property
    def _bare_status(self) -> str:
        return f"the subnet administrator refuses with status {self.status:#06x}"


@attrs.define(eq=False)
class Membership:
    """A port's membership of one group: what the port wants, and what the SA has answered so far."""

    group: Group
    """The group, with the settings to create it with if it does not exist."""
    state: JoinState
    wanted: bool = True
    """This is False while the port is leaving."""
    record: MemberRecord | None = None
    """The SA's last answer. It stays in use while no manager answers, since switches forward without a manager."""
    failures: int = 0
    """How many tries have failed in a row."""
    refusal: Refusal | None = None
    asking: "_MemberRequest | None" = None
    """The request that is outstanding. The answer to any other request is out of date."""


class _MemberRequest(Request):
    """A Get, Set or Delete of an MCMemberRecord. `then` is called with the request when the SA has answered."""

    def __init__(
        self,
        membership: Membership,
        method: int,
        mask: int,
        record: MemberRecord,
        then: Callable[["_MemberRequest"], None],
    ) -> None:
        super().__init__(b"", method, mad.MULTICAST_MEMBER_RECORD)
        self.membership = membership
        self.then = then
        self._mask = mask
        self._record = record

    @property
    def is_answered(self) -> bool:
        return self.status is not None and not self.status & mad.STATUS_BUSY

    @property
    def answer(self) -> MemberRecord | None:
        return MemberRecord.unpack(administration.read_query(self.reply)[1]) if self.status == 0 else None

    def send(self, port: Attachment, tid: int) -> None:
        if port.lid and port.sm_lid:
            data = attrs.evolve(self._record, port_guid=port.guid, subnet_prefix=port.subnet_prefix).pack()
            request = administration.change_request(self.method, tid, self.attribute, self._mask, data)
            port.send_mad(request, port.sm_lid)


class GroupClient:
    """The memberships of one port, by MGID. `on_news` is called whenever one of them may have changed."""

    def __init__(
        self, port: Attachment, timers: Timers, is_active: Callable[[], bool], on_news: Callable[[], None]
    ) -> None:
        self._timers = timers
        self._is_active = is_active
        self._on_news = on_news
        self.memberships: dict[int, Membership] = {}
        self.unsettled: dict[int, Membership] = {}
        """The memberships whose join or leave the present SA has not confirmed yet."""
        self._client = Client(port, timers, _LIMITS, self._take_answers)
        self._alarm = Alarm(timers, self._ask_all)

    def close(self) -> None:
        self._client.close()
        self._alarm.cancel()
        self.memberships.clear()
        self.unsettled.clear()

    def join(self, group: Group, state: JoinState) -> Membership:
        before = self.memberships.get(group.gid)
        membership = self.memberships[group.gid] = self.unsettled[group.gid] = Membership(group, state)
        self._alarm.ring_by(self._timers.now_ns + (_REACTION_NS if before is None else _LIMITS.timeout_ns))
        return membership

    def leave(self, membership: Membership) -> None:
        if membership.wanted:
            membership.wanted = False
            membership.record = None
            self._unsettle(membership)

    def join_again(self) -> None:
        for membership in self.memberships.values():
            self._unsettle(membership)

    def _unsettle(self, membership: Membership) -> None:
        membership.asking = membership.refusal = None
        membership.failures = 0
        if self.memberships.get(membership.group.gid) is membership:
            self.unsettled[membership.group.gid] = membership
        self._alarm.ring_by(self._timers.now_ns + _REACTION_NS)

    def _ask_all(self) -> None:
        if not self._is_active():
            return
        for membership in self.unsettled.values():
            if membership.asking is None:
                method, then = (mad.SET, self._after_join) if membership.wanted else (mad.DELETE, self._after_leave)
                self._ask(_MemberRequest(membership, method, multicast.TO_JOIN, _own_record(membership), then))

    def _ask(self, request: _MemberRequest) -> None:
        request.membership.asking = request
        self._client.queue.append(request)
        self._client.send_more()

    def _look_up(self, membership: Membership, gid: int, then: Callable[[_MemberRequest], None]) -> None:
        self._ask(_MemberRequest(membership, mad.GET, multicast.BY_GID, MemberRecord(gid), then))

    def _take_answers(self) -> None:
        client = self._client
        requests = client.finished + [request for request, reply in client.overdue if reply is not None]
        client.finished = []
        client.overdue = []
        for request in requests:
            assert isinstance(request, _MemberRequest)
            membership = self.memberships.get(request.membership.group.gid)
            if membership is not None and membership.asking is request:
                membership.asking = None
                if request.is_answered:
                    request.then(request)
                else:
                    self._try_later(membership)
            elif membership is not None and membership.wanted and request.method == mad.DELETE:
                # This old request to leave may have reached the SA after a newer join, and undone it.
                self._unsettle(membership)
        self._on_news()

    def _after_leave(self, request: _MemberRequest) -> None:
        gid = request.membership.group.gid
        del self.memberships[gid], self.unsettled[gid]

    def _after_join(self, request: _MemberRequest) -> None:
        membership = request.membership
        status = request.status
        gid = membership.group.gid
        if not status:
            self._accept(request)
        elif status == administration.STATUS_BAD_REQUEST:
            self._look_up(membership, gid, lambda found: self._refuse(membership, status, found, was_creating=False))
        elif status != multicast.STATUS_TOO_FEW_FIELDS or is_broadcast(gid):
            self._refuse(membership, status, None, was_creating=False)
        elif (broadcast := broadcast_group_of(gid)) is not None:
            self._look_up(membership, broadcast, lambda found: self._create(membership, found))
        else:
            self._create(membership, None)

    def _create(self, membership: Membership, broadcast: _MemberRequest | None) -> None:
        """Ask the SA to create a group. An IPoIB group copies its broadcast group's settings, as IPoIB's driver does.

        A group that is created again under a new manager keeps its MTU and rate, so that its slower members still fit.
        """

        def then(request: _MemberRequest) -> None:
            if not request.status:
                self._accept(request)
            else:
                self._refuse(membership, request.status, broadcast, was_creating=True)

        record = _own_record(membership)
        mask = multicast.TO_JOIN | multicast.TO_CREATE
        model = broadcast.answer if broadcast else None
        if model is not None:
            record = attrs.evolve(model, gid=record.gid, state=record.state, lid=0)
        if (model := model or membership.record) is not None:
            mtu, rate, _ = path_records.exactly(*model.capacity)
            record = attrs.evolve(record, mtu=mtu, rate=rate)
            mask |= multicast.BY_MTU | multicast.BY_RATE
        self._ask(_MemberRequest(membership, mad.SET, mask, record, then))

    def _accept(self, request: _MemberRequest) -> None:
        membership = request.membership
        membership.record = request.answer
        membership.failures = 0
        membership.refusal = None
        del self.unsettled[membership.group.gid]

    def _refuse(
        self, membership: Membership, status: int, look_up: _MemberRequest | None, *, was_creating: bool
    ) -> None:
        is_hidden = look_up is not None and look_up.status == administration.STATUS_NO_RECORDS
        membership.refusal = Refusal(status, was_creating, look_up.answer if look_up else None, is_hidden)
        membership.record = None
        self._try_later(membership)

    def _try_later(self, membership: Membership) -> None:
        membership.failures += 1
        pause_ns = _LIMITS.timeout_ns << min(membership.failures, 8)
        self._alarm.ring_by(self._timers.now_ns + min(pause_ns, _LONGEST_PAUSE_NS))


def _own_record(membership: Membership) -> MemberRecord:
    group = membership.group
    return MemberRecord(
        group.gid,
        state=membership.state,
        queue_key=group.queue_key,
        partition_key=group.partition | FULL_MEMBER,
        service_level=group.service_level,
    )
