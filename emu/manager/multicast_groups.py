"""The multicast groups of a subnet and their members, as the SA keeps them.

The SA accepts and refuses the same joins and leaves as OpenSM's does, with the same statuses. Each comes as an
MCMemberRecord and a component `mask`, which says which of the record's fields the request gives.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import attrs

from emu.base.limits import FIRST_MULTICAST_LID, FULL_MEMBER, MAX_MULTICAST_GROUPS, PARTITION_BITS
from emu.fabric import groups
from emu.fabric.groups import Group
from emu.wire import administration, multicast, path_records
from emu.wire.administration import STATUS_BAD_GID, STATUS_BAD_REQUEST
from emu.wire.multicast import KEEPS_GROUP_ALIVE, MemberRecord
from emu.wire.path_records import Capacity


class JoiningPort(NamedTuple):
    """What the manager knows of a host's port that asks to join."""

    partitions: Collection[int]
    capacity: Capacity


@attrs.define(eq=False)
class MulticastGroup:
    spec: Group
    """The MGID, P_Key, MTU, rate and so on with which it was made."""
    mlid: int
    is_permanent: bool
    service_level: int
    """The SL of its tree, which may not be the one in `spec`."""
    members: dict[int, int] = attrs.Factory(dict)
    """The JoinState of each member, by port GUID."""


class RefusedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class MulticastGroups:
    def __init__(
        self, permanent: Iterable[Group], subnet_prefix: int, find_port: Callable[[int], JoiningPort | None]
    ) -> None:
        """`find_port` takes a port GUID, and gives None if no host has that port."""
        self._subnet_prefix = subnet_prefix
        self._find_port = find_port
        self.by_mlid: dict[int, MulticastGroup] = {}
        self._by_gid: dict[int, MulticastGroup] = {}
        self._taken_mlids = 0
        """A bit for each MLID in use, so that the lowest free one is found without a search."""
        self.capacity = MAX_MULTICAST_GROUPS
        self.changed: set[int] = set()
        """The MLIDs of the groups that a port has joined or left. Planning the multicast trees empties this set."""
        for mlid, spec in enumerate(permanent, FIRST_MULTICAST_LID):
            self._open(MulticastGroup(spec, mlid, True, spec.service_level))

    def join(self, mask: int, asked: MemberRecord) -> MemberRecord:
        self._require_well_formed(mask, asked)
        port = self._find_port(asked.port_guid)
        if port is None:
            raise RefusedError(STATUS_BAD_REQUEST)
        group = self._by_gid.get(asked.gid) or self._new_group(mask, asked, port.capacity)
        spec = group.spec
        _require(bool(asked.state) and _agrees(group, mask, asked))
        _require(path_records.satisfies(Capacity(spec.mtu, spec.rate), multicast.asked_capacity(mask, asked)))
        if spec.partition not in port.partitions or not port.capacity.carries(spec.mtu, spec.rate):
            self._remove(group, {asked.port_guid})  # its link may have come up slower since it last joined
            raise RefusedError(STATUS_BAD_REQUEST)
        self._open(group)
        if asked.port_guid not in group.members:
            self.changed.add(group.mlid)
        group.members[asked.port_guid] = group.members.get(asked.port_guid, 0) | asked.state
        return self._record(group, asked.port_guid, group.members[asked.port_guid])

    def leave(self, mask: int, asked: MemberRecord) -> MemberRecord:
        self._require_well_formed(mask, asked)
        group = self._by_gid.get(asked.gid)
        if group is None or not asked.state or asked.state & ~group.members.get(asked.port_guid, 0):
            raise RefusedError(STATUS_BAD_REQUEST)
        group.members[asked.port_guid] &= ~asked.state
        if not group.members[asked.port_guid]:
            del group.members[asked.port_guid]
        self._after_loss(group)
        return self._record(group, asked.port_guid, asked.state)

    def drop_ports(self, port_guids: set[int]) -> set[int]:
        """Take these ports out of all groups, and return the GUIDs of the ports that lose a membership.

        That includes the other members of any group that is deleted as a result.
        """
        if not port_guids:
            return set()
        return {guid for group in list(self.by_mlid.values()) for guid in self._remove(group, port_guids)}

    def records_for(self, query: bytes) -> Iterator[bytes]:
        """Yield a record for each member or, as OpenSM does if the query has no SM_Key or port, one for each group."""
        mask, data = administration.read_query(query)
        by_member = mask & multicast.BY_PORT or administration.has_sm_key(query)
        chosen: Iterable[MulticastGroup] = self.by_mlid.values()
        if mask & multicast.BY_GID:
            chosen = filter(None, [self._by_gid.get(MemberRecord.unpack(data).gid)])
        for group in chosen:
            for port_guid, state in group.members.items() if by_member else [(0, 0)]:
                yield self._record(group, port_guid, state).pack()

    def _require_well_formed(self, mask: int, asked: MemberRecord) -> None:
        if ~mask & multicast.TO_JOIN:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        _require(path_records.are_known_codes(multicast.asked_capacity(mask, asked)))
        if asked.subnet_prefix != self._subnet_prefix:
            raise RefusedError(STATUS_BAD_GID)
        _require(not mask & multicast.BY_PARTITION or bool(asked.partition_key & PARTITION_BITS))

    def _open(self, group: MulticastGroup) -> None:
        self.by_mlid[group.mlid] = self._by_gid[group.spec.gid] = group
        self._taken_mlids |= 1 << group.mlid - FIRST_MULTICAST_LID

    def _remove(self, group: MulticastGroup, port_guids: set[int]) -> set[int]:
        """Return the ports that are no longer members, which is all members if the group is deleted as a result."""
        if port_guids.isdisjoint(group.members):
            return set()
        before = set(group.members)
        group.members = {guid: state for guid, state in group.members.items() if guid not in port_guids}
        self._after_loss(group)
        return before - group.members.keys()

    def _after_loss(self, group: MulticastGroup) -> None:
        """Note that a member has left, and delete the group if no member is left that keeps it alive."""
        self.changed.add(group.mlid)
        if not (group.is_permanent or any(state & KEEPS_GROUP_ALIVE for state in group.members.values())):
            group.members = {}
            del self.by_mlid[group.mlid], self._by_gid[group.spec.gid]
            self._taken_mlids &= ~(1 << group.mlid - FIRST_MULTICAST_LID)

    def _new_group(self, mask: int, asked: MemberRecord, port: Capacity) -> MulticastGroup:
        """The group gets the MTU and the rate of the port that creates it, unless the request asks for less."""
        _require(bool(asked.state & KEEPS_GROUP_ALIVE))
        if ~mask & multicast.TO_CREATE:
            raise RefusedError(multicast.STATUS_TOO_FEW_FIELDS)
        _require(not asked.gid or groups.mgid_flaw(asked.gid) is None)
        service_level = asked.service_level
        if (broadcast_gid := groups.broadcast_group_of(asked.gid)) is not None:
            broadcast = self._by_gid.get(broadcast_gid)
            if broadcast is None or not _agrees(broadcast, mask, asked):
                raise RefusedError(STATUS_BAD_REQUEST)
            service_level = broadcast.spec.service_level
        capacity = path_records.granted_capacity(port, multicast.asked_capacity(mask, asked))
        if capacity is None:
            raise RefusedError(STATUS_BAD_REQUEST)
        mlid = self._free_mlid(asked.lid)
        scope = asked.scope if mask & multicast.BY_SCOPE else groups.LINK_LOCAL
        assigned = (groups.assigned_gid(scope, self._subnet_prefix, number) for number in itertools.count(mlid))
        spec = Group(
            asked.gid or next(gid for gid in assigned if gid not in self._by_gid),
            asked.partition_key & PARTITION_BITS, asked.queue_key, service_level, capacity.mtu, capacity.rate,
            asked.traffic_class, asked.flow_label,
        )  # fmt: skip
        return MulticastGroup(spec, mlid, False, asked.service_level)

    def _free_mlid(self, asked: int) -> int:
        """The MLID that was asked for if it is free, and otherwise the lowest that is."""
        if 0 <= asked - FIRST_MULTICAST_LID < self.capacity and asked not in self.by_mlid:
            return asked
        lowest_free = (~self._taken_mlids & self._taken_mlids + 1).bit_length() - 1
        if lowest_free >= self.capacity:
            raise RefusedError(administration.STATUS_NO_RESOURCES)
        return FIRST_MULTICAST_LID + lowest_free

    def _record(self, group: MulticastGroup, port_guid: int, state: int) -> MemberRecord:
        spec = group.spec
        mtu, rate, life = path_records.exactly(spec.mtu, spec.rate)
        return MemberRecord(
            spec.gid, port_guid, state, group.mlid, spec.queue_key, spec.partition | FULL_MEMBER,
            group.service_level, mtu, rate, life, spec.traffic_class, spec.flow_label, groups.scope_of(spec.gid),
            self._subnet_prefix if port_guid else 0,
        )  # fmt: skip


def _require(is_valid: bool) -> None:
    if not is_valid:
        raise RefusedError(STATUS_BAD_REQUEST)


def _agrees(group: MulticastGroup, mask: int, asked: MemberRecord) -> bool:
    """Whether each field that the request gives matches the group. The SL may match that of `spec` or of the tree."""
    spec = group.spec
    is_same = {
        multicast.BY_QUEUE_KEY: asked.queue_key == spec.queue_key,
        multicast.BY_PARTITION: asked.partition_key & PARTITION_BITS == spec.partition,
        multicast.BY_TRAFFIC_CLASS: asked.traffic_class == spec.traffic_class,
        multicast.BY_LEVEL: asked.service_level in (spec.service_level, group.service_level),
        multicast.BY_FLOW_LABEL: asked.flow_label == spec.flow_label,
    }
    return all(same for bit, same in is_same.items() if mask & bit)
