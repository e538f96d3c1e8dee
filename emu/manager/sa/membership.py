"""The multicast groups of a subnet and their members, as the subnet administrator keeps them."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

import attrs

from emu.base.limits import DEFAULT_PARTITION, FIRST_MULTICAST_LID, FULL_MEMBER, MAX_MULTICAST_GROUPS
from emu.fabric.groups import Group, is_multicast, scope_of
from emu.wire import multicast, path_records
from emu.wire.administration import STATUS_BAD_REQUEST
from emu.wire.multicast import KEEPS_GROUP_ALIVE, MemberRecord

_ASSIGNED_GIDS = 0xFF12_A01B_FE80 << 80


@attrs.define(eq=False)
class Roster:
    group: Group
    lid: int
    is_permanent: bool
    service_level: int
    """That of its tree, which may not be the one that was asked for."""
    states: dict[int, int] = attrs.Factory(dict)
    """The JoinState of each member, by port GUID."""

    def record(self, port_guid: int, state: int) -> MemberRecord:
        group = self.group
        mtu, rate, life = path_records.exactly(group.mtu, group.rate)
        return MemberRecord(
            group.gid, port_guid, state, self.lid, group.queue_key, group.partition | FULL_MEMBER, self.service_level,
            mtu, rate, life, group.traffic_class, group.flow_label, scope_of(group.gid),
        )  # fmt: skip


class RefusedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Membership:
    def __init__(self, permanent: Iterable[Group], may_join: Callable[[int, int], bool]) -> None:
        """`may_join` takes a port GUID and a partition."""
        self._may_join = may_join
        self.rosters: dict[int, Roster] = {}
        """By GID."""
        self.capacity = MAX_MULTICAST_GROUPS
        self.changed = False
        """Whether a port has joined or left. Whoever acts on that clears it."""
        for lid, group in enumerate(permanent, FIRST_MULTICAST_LID):
            self.rosters[group.gid] = Roster(group, lid, True, group.service_level)

    def join(self, fields: int, wish: MemberRecord) -> MemberRecord:
        if not (fields & multicast.BY_PORT and fields & multicast.BY_STATE):
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        gid = wish.gid if fields & multicast.BY_GID else 0
        roster = self.rosters.get(gid) or self._new_roster(gid, fields, wish)
        if not (wish.state and self._may_join(wish.port_guid, roster.group.partition) and _fits(roster, fields, wish)):
            raise RefusedError(STATUS_BAD_REQUEST)
        self.rosters[roster.group.gid] = roster
        self.changed |= wish.port_guid not in roster.states
        state = roster.states[wish.port_guid] = roster.states.get(wish.port_guid, 0) | wish.state
        return roster.record(wish.port_guid, state)

    def leave(self, fields: int, wish: MemberRecord) -> MemberRecord:
        if ~fields & multicast.TO_JOIN:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        roster = self.rosters.get(wish.gid)
        if roster is None or not roster.states.get(wish.port_guid, 0) & wish.state:
            raise RefusedError(STATUS_BAD_REQUEST)
        roster.states[wish.port_guid] &= ~wish.state
        self.changed = True
        self._tidy(roster)
        return roster.record(wish.port_guid, wish.state)

    def keep_only(self, port_guids: Collection[int]) -> set[int]:
        """Returns the ports that have lost a place, also those of a group that has ended."""
        losers: set[int] = set()
        for roster in list(self.rosters.values()):
            before = set(roster.states)
            roster.states = {guid: state for guid, state in roster.states.items() if guid in port_guids}
            self._tidy(roster)
            losers |= before - roster.states.keys()
        return losers

    def rows(self) -> Iterator[bytes]:
        """A record for each member, and one for each group that has none."""
        for roster in self.rosters.values():
            yield from (roster.record(*member).pack() for member in roster.states.items() or [(0, 0)])

    def _tidy(self, roster: Roster) -> None:
        roster.states = {guid: state for guid, state in roster.states.items() if state}
        if not (roster.is_permanent or any(state & KEEPS_GROUP_ALIVE for state in roster.states.values())):
            roster.states = {}
            del self.rosters[roster.group.gid]

    def _new_roster(self, gid: int, fields: int, wish: MemberRecord) -> Roster:
        if not wish.state & KEEPS_GROUP_ALIVE:
            raise RefusedError(STATUS_BAD_REQUEST)
        if ~fields & multicast.TO_CREATE:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        if gid and not is_multicast(gid):
            raise RefusedError(multicast.STATUS_BAD_GID)
        taken = {roster.lid for roster in self.rosters.values()}
        lid = next(lid for lid in itertools.count(FIRST_MULTICAST_LID) if lid not in taken)
        if lid - FIRST_MULTICAST_LID >= self.capacity:
            raise RefusedError(multicast.STATUS_NO_RESOURCES)
        gid = gid or next(each for each in itertools.count(_ASSIGNED_GIDS | lid) if each not in self.rosters)
        usual = Group(gid)
        mtu, rate = path_records.chosen_mtu_and_rate(_limits(fields, wish), (usual.mtu, usual.rate))
        partition, level = wish.partition_key & DEFAULT_PARTITION, wish.service_level
        group = Group(gid, partition, wish.queue_key, level, mtu, rate, wish.traffic_class, wish.flow_label)
        return Roster(group, lid, False, level)


def _limits(fields: int, wish: MemberRecord) -> tuple[int | None, int | None]:
    """The MTU and the rate that a request asks for, each with its selector."""
    return None if ~fields & multicast.BY_MTU else wish.mtu, None if ~fields & multicast.BY_RATE else wish.rate


def _fits(roster: Roster, fields: int, wish: MemberRecord) -> bool:
    group = roster.group
    if fields & multicast.BY_PARTITION and wish.partition_key & DEFAULT_PARTITION != group.partition:
        return False
    return path_records.satisfy_mtu_and_rate(_limits(fields, wish), (group.mtu, group.rate))
