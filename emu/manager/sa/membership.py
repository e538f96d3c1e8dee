"""The multicast groups of a subnet and their members, as the subnet administrator keeps them.

It takes and refuses the same requests as OpenSM's does, with the same statuses.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import attrs

from emu.base.limits import DEFAULT_PARTITION, FIRST_MULTICAST_LID, FULL_MEMBER, MAX_MULTICAST_GROUPS
from emu.fabric import groups
from emu.fabric.groups import Group
from emu.wire import administration, multicast, path_records
from emu.wire.administration import STATUS_BAD_GID, STATUS_BAD_REQUEST
from emu.wire.multicast import KEEPS_GROUP_ALIVE, MemberRecord
from emu.wire.path_records import Capacity


class Applicant(NamedTuple):
    """What the manager knows of a host's port that asks to join."""

    partitions: Collection[int]
    capacity: Capacity


@attrs.define(eq=False)
class Roster:
    group: Group
    lid: int
    is_permanent: bool
    service_level: int
    """That of its tree, which may not be the one that was asked for."""
    states: dict[int, int] = attrs.Factory(dict)
    """The JoinState of each member, by port GUID."""


class RefusedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Membership:
    def __init__(
        self, permanent: Iterable[Group], subnet_prefix: int, applicant: Callable[[int], Applicant | None]
    ) -> None:
        """`applicant` takes a port GUID, and gives None if no host has that port."""
        self._subnet_prefix = subnet_prefix
        self._applicant = applicant
        self.rosters: dict[int, Roster] = {}
        """By multicast LID."""
        self._by_gid: dict[int, Roster] = {}
        self._taken_lids = 0
        """A bit for each multicast LID in use, so that the lowest free one is found without a search."""
        self.capacity = MAX_MULTICAST_GROUPS
        self.changed: set[int] = set()
        """The LIDs of the groups that a port has joined or left. Whoever acts on that empties it."""
        for lid, group in enumerate(permanent, FIRST_MULTICAST_LID):
            self._open(Roster(group, lid, True, group.service_level))

    def join(self, fields: int, wish: MemberRecord) -> MemberRecord:
        self._require_well_formed(fields, wish)
        applicant = self._applicant(wish.port_guid)
        if applicant is None:
            raise RefusedError(STATUS_BAD_REQUEST)
        roster = self._by_gid.get(wish.gid) or self._new_roster(fields, wish, applicant.capacity)
        group = roster.group
        _require(bool(wish.state) and _agrees(roster, fields, wish))
        _require(path_records.satisfies(Capacity(group.mtu, group.rate), multicast.asked_capacity(fields, wish)))
        if group.partition not in applicant.partitions or not applicant.capacity.carries(group.mtu, group.rate):
            self._remove(roster, {wish.port_guid})  # its link may have come up slower since it last joined
            raise RefusedError(STATUS_BAD_REQUEST)
        self._open(roster)
        if wish.port_guid not in roster.states:
            self.changed.add(roster.lid)
        roster.states[wish.port_guid] = roster.states.get(wish.port_guid, 0) | wish.state
        return self._record(roster, wish.port_guid, roster.states[wish.port_guid])

    def leave(self, fields: int, wish: MemberRecord) -> MemberRecord:
        self._require_well_formed(fields, wish)
        roster = self._by_gid.get(wish.gid)
        if roster is None or not wish.state or wish.state & ~roster.states.get(wish.port_guid, 0):
            raise RefusedError(STATUS_BAD_REQUEST)
        roster.states[wish.port_guid] &= ~wish.state
        if not roster.states[wish.port_guid]:
            del roster.states[wish.port_guid]
        self._after_loss(roster)
        return self._record(roster, wish.port_guid, wish.state)

    def drop_ports(self, port_guids: set[int]) -> set[int]:
        """Returns the ports that have lost a place, also those of a group that has ended."""
        if not port_guids:
            return set()
        return {guid for roster in list(self.rosters.values()) for guid in self._remove(roster, port_guids)}

    def rows_for(self, query: bytes) -> Iterator[bytes]:
        fields, data = administration.read_query(query)
        gid = MemberRecord.unpack(data).gid if fields & multicast.BY_GID else None
        return self.rows(gid, of_members=bool(fields & multicast.BY_PORT) or administration.has_sm_key(query))

    def rows(self, gid: int | None, of_members: bool) -> Iterator[bytes]:
        """A record for each group or for each member, of one group or of all."""
        for roster in self.rosters.values() if gid is None else filter(None, [self._by_gid.get(gid)]):
            members = roster.states.items() if of_members else [(0, 0)]
            yield from (self._record(roster, *member).pack() for member in members)

    def _require_well_formed(self, fields: int, wish: MemberRecord) -> None:
        if ~fields & multicast.TO_JOIN:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        _require(path_records.are_known_codes(multicast.asked_capacity(fields, wish)))
        if wish.subnet_prefix != self._subnet_prefix:
            raise RefusedError(STATUS_BAD_GID)
        _require(not fields & multicast.BY_PARTITION or bool(wish.partition_key & DEFAULT_PARTITION))

    def _open(self, roster: Roster) -> None:
        self.rosters[roster.lid] = self._by_gid[roster.group.gid] = roster
        self._taken_lids |= 1 << roster.lid - FIRST_MULTICAST_LID

    def _remove(self, roster: Roster, port_guids: set[int]) -> set[int]:
        """Returns the ports that have lost their place, which is all of them if the group ends."""
        if port_guids.isdisjoint(roster.states):
            return set()
        before = set(roster.states)
        roster.states = {guid: state for guid, state in roster.states.items() if guid not in port_guids}
        self._after_loss(roster)
        return before - roster.states.keys()

    def _after_loss(self, roster: Roster) -> None:
        self.changed.add(roster.lid)
        if not (roster.is_permanent or any(state & KEEPS_GROUP_ALIVE for state in roster.states.values())):
            roster.states = {}
            del self.rosters[roster.lid], self._by_gid[roster.group.gid]
            self._taken_lids &= ~(1 << roster.lid - FIRST_MULTICAST_LID)

    def _new_roster(self, fields: int, wish: MemberRecord, port: Capacity) -> Roster:
        """The group has the MTU and the rate of the port that makes it, unless that asks for less."""
        _require(bool(wish.state & KEEPS_GROUP_ALIVE))
        if ~fields & multicast.TO_CREATE:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        _require(not wish.gid or groups.flaw_of_gid(wish.gid) is None)
        service_level = wish.service_level
        if (broadcast_gid := groups.broadcast_above(wish.gid)) is not None:
            broadcast = self._by_gid.get(broadcast_gid)
            if broadcast is None or not _agrees(broadcast, fields, wish):
                raise RefusedError(STATUS_BAD_REQUEST)
            service_level = broadcast.group.service_level
        capacity = path_records.granted_capacity(port, multicast.asked_capacity(fields, wish))
        if capacity is None:
            raise RefusedError(STATUS_BAD_REQUEST)
        lid = self._free_lid(wish.lid)
        scope = wish.scope if fields & multicast.BY_SCOPE else groups.LINK_LOCAL
        assigned = (groups.assigned_gid(scope, self._subnet_prefix, number) for number in itertools.count(lid))
        group = Group(
            wish.gid or next(gid for gid in assigned if gid not in self._by_gid),
            wish.partition_key & DEFAULT_PARTITION, wish.queue_key, service_level, capacity.mtu, capacity.rate,
            wish.traffic_class, wish.flow_label,
        )  # fmt: skip
        return Roster(group, lid, False, wish.service_level)

    def _free_lid(self, asked: int) -> int:
        if 0 <= asked - FIRST_MULTICAST_LID < self.capacity and asked not in self.rosters:
            return asked
        lowest_free = (~self._taken_lids & self._taken_lids + 1).bit_length() - 1
        if lowest_free >= self.capacity:
            raise RefusedError(multicast.STATUS_NO_RESOURCES)
        return FIRST_MULTICAST_LID + lowest_free

    def _record(self, roster: Roster, port_guid: int, state: int) -> MemberRecord:
        group = roster.group
        mtu, rate, life = path_records.exactly(group.mtu, group.rate)
        return MemberRecord(
            group.gid, port_guid, state, roster.lid, group.queue_key, group.partition | FULL_MEMBER,
            roster.service_level, mtu, rate, life, group.traffic_class, group.flow_label, groups.scope_of(group.gid),
            self._subnet_prefix if port_guid else 0,
        )  # fmt: skip


def _require(is_valid: bool) -> None:
    if not is_valid:
        raise RefusedError(STATUS_BAD_REQUEST)


def _agrees(roster: Roster, fields: int, wish: MemberRecord) -> bool:
    """Whether each field that the request gives is the group's. The SL may be the one asked for, or its tree's."""
    group = roster.group
    is_same = {
        multicast.BY_QUEUE_KEY: wish.queue_key == group.queue_key,
        multicast.BY_PARTITION: wish.partition_key & DEFAULT_PARTITION == group.partition,
        multicast.BY_TRAFFIC_CLASS: wish.traffic_class == group.traffic_class,
        multicast.BY_LEVEL: wish.service_level in (group.service_level, roster.service_level),
        multicast.BY_FLOW_LABEL: wish.flow_label == group.flow_label,
    }
    return all(same for bit, same in is_same.items() if fields & bit)
