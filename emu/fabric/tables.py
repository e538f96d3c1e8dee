"""What the devices of a routed subnet hold: LFTs, SLs, SL-to-VL tables, port groups and port settings."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.enums import PortState
from emu.base.limits import FULL_MTU_BYTES, MAX_DATA_LANES, NO_ROUTE
from emu.fabric.lids import lids_of, lmcs_of
from emu.fabric.model import Address, End, Fabric

if TYPE_CHECKING:
    from emu.fabric.groups import MulticastTables

ByteArray: TypeAlias = NDArray[np.uint8]


def lid_count(lids: Mapping[int, int], lmcs: Mapping[int, int]) -> int:
    """The width of a table that has a column for LID 0 and for every LID of these ports."""
    return 1 + max([0, *lids.values(), *(lids[guid] | (1 << lmc) - 1 for guid, lmc in lmcs.items())])


@attrs.define(eq=False)
class ServiceLevels:
    """The SL of each path.

    Source ports that agree, such as the hosts of one switch, share a row."""

    rows: dict[int, int]
    """Source port GUID to its row. A port that is not listed uses SL 0."""
    levels: ByteArray
    """Indexed by [row, destination LID]."""
    pathless: NDArray[np.bool_] | None = attrs.field(default=None, kw_only=True)
    """Shaped like `levels`: the pairs for which the SA gives no PathRecord, and which therefore send no data."""

    def level(self, source_guid: int, destination_lid: int) -> int:
        row = self.rows.get(source_guid)
        if row is None or destination_lid >= self.levels.shape[1]:
            return 0
        return int(self.levels[row, destination_lid])


@attrs.define(eq=False)
class PortGroups:
    """For adaptive routing: the ports among which a switch chooses for a data packet, in place of the static port."""

    members: list[tuple[int, ...]]
    """Each distinct group's ports, in order. The first group is empty, and stands for the static port."""
    numbers: NDArray[np.unsignedinteger]
    """Shaped like `Tables.ports`: each entry's index in `members`."""
    sl_masks: dict[int, int]
    """By the GUID of each switch that routes adaptively: a bit for each SL on which it does so."""
    unknown: frozenset[int] = frozenset()
    """The switches that a dump shows to adapt, and whose groups it lacks."""


class ArbitrationTables(NamedTuple):
    """A port's two VL arbitration tables, as pairs of a VL and its weight, and its VLHighLimit."""

    low: tuple[tuple[int, int], ...]
    high: tuple[tuple[int, int], ...]
    high_limit: int


@attrs.frozen(kw_only=True)
class DeviceSettings:
    """What the devices hold, beside routes and P_Keys, that can stop a packet. The defaults stop none."""

    usual_data_lanes: int = MAX_DATA_LANES
    data_lanes: Mapping[End, int] = attrs.Factory(dict)
    """The number of data VLs that OperationalVLs turns on, at the ports that do not have the usual number."""
    unweighted_lanes: Mapping[End, int] = attrs.Factory(dict)
    """A bit for each operational VL that has no weight in either arbitration table, at the ports with such a VL."""
    arbitration: Mapping[End, ArbitrationTables] = attrs.Factory(dict)
    """The arbitration tables of the cabled ports that were given any. Elsewhere the VLs share the link evenly."""
    packet_bytes: int = FULL_MTU_BYTES
    """The payload of the largest packet that hosts send."""
    small_mtus: Mapping[End, int] = attrs.Factory(dict)
    """NeighborMTU in bytes, at the ports where it is less than `packet_bytes`."""
    host_sl_to_vl: Mapping[End, bytes] = attrs.Factory(dict)
    """Each host port's SL-to-VL table. A port that is not listed sends everything on VL 0."""
    low_tops: Mapping[int, int] = attrs.Factory(dict)
    """By switch GUID: a LinearFDBTop that hides routes. `Tables.ports` has no route above it."""
    states: Mapping[End, PortState] = attrs.Factory(dict)
    """The states of the cabled ports that are known not to be Active."""

    def lanes_at(self, end: End) -> int:
        return self.data_lanes.get(end, self.usual_data_lanes)


@attrs.define(eq=False)
class Tables:
    """The linear forwarding table of every switch, with the LIDs that they speak of."""

    rows: dict[int, int]
    """Switch GUID to its row."""
    ports: ByteArray
    """The output port, indexed by [row, LID]; 255 means no route."""
    lids: dict[int, int]
    """Port GUID to base LID, for host ports and for switches."""
    service_levels: ServiceLevels | None = None
    """None means SL 0 for every path."""
    sl_to_vl: dict[int, ByteArray] = attrs.Factory(dict)
    """Switch GUID to the lane by [input port, output port, SL]. A switch that is not listed maps SL n to lane n."""
    unknown: NDArray[np.bool_] | None = None
    """Shaped like `ports`: the entries that a damaged dump left in doubt."""
    warnings: list[str] = attrs.Factory(list)
    """What the reader found wrong with the dump."""
    inactive: frozenset[End] = frozenset()
    """The ports whose cable was not Active when the tables were dumped."""
    multicast: "MulticastTables | None" = attrs.field(default=None, kw_only=True)
    lmcs: dict[int, int] = attrs.field(factory=dict, kw_only=True)
    """Port GUID to LMC, for the ports that have more than their base LID."""
    read_from: frozenset[str] = attrs.field(default=frozenset(), kw_only=True)
    """The files and folders that the tables were read from. No command that uses the tables may overwrite those."""
    settings: DeviceSettings = attrs.field(default=DeviceSettings(), kw_only=True)
    groups: PortGroups | None = attrs.field(default=None, kw_only=True)
    """The port groups of adaptive routing, or None if no switch adapts."""

    @classmethod
    def empty(cls, fabric: Fabric) -> "Tables":
        """Tables with no route, sized for the LIDs that the fabric's ports hold, in the order of its switches."""
        lids = lids_of(fabric)
        lmcs = lmcs_of(fabric)
        rows = {switch.guid: row for row, switch in enumerate(fabric.switches)}
        return cls(rows, np.full((len(rows), lid_count(lids, lmcs)), NO_ROUTE, np.uint8), lids, lmcs=lmcs)

    def lids_at(self, port_guid: int) -> list[int]:
        """All the LIDs of a port, by offset from its base LID."""
        if (base := self.lids.get(port_guid)) is None:
            return []
        # A port ignores the low bits of a LID, so this also holds for a base that is not aligned.
        return [base ^ offset for offset in range(1 << self.lmcs.get(port_guid, 0))]

    def port(self, switch_guid: int, lid: int) -> int:
        """The output port, or 255."""
        row = self.rows.get(switch_guid)
        return NO_ROUTE if row is None or lid >= self.ports.shape[1] else int(self.ports[row, lid])

    def output_ports(self, switch_guid: int, lid: int, level: int = 0) -> tuple[int, ...]:
        """The ports that a data packet of that SL may take: the LID's port group, or else the static port, if any."""
        static = self.port(switch_guid, lid)
        return self.group(switch_guid, lid, level) or ((static,) if static != NO_ROUTE else ())

    def group(self, switch_guid: int, lid: int, level: int = 0) -> tuple[int, ...]:
        """The port group for a LID and an SL. It is empty where the switch does not adapt."""
        groups = self.groups
        if groups is None or not groups.sl_masks.get(switch_guid, 0) >> level & 1 or lid >= groups.numbers.shape[1]:
            return ()
        return groups.members[int(groups.numbers[self.rows[switch_guid], lid])]

    def level(self, source_guid: int, destination_lid: int) -> int:
        """The SL of the path from a port GUID to a LID."""
        return self.service_levels.level(source_guid, destination_lid) if self.service_levels else 0

    def digest(self, fabric: Fabric) -> str:
        """Hash the ports and SLs by switch GUID and destination port GUID, so that LID numbering does not count."""
        destinations = sorted(self.lids)
        others = [lid for guid in sorted(self.lmcs) for lid in self.lids_at(guid)[1:]]
        columns = np.array([self.lids[guid] for guid in destinations] + others, np.intp)
        digest = hashlib.sha256(np.array(destinations, "<u8").tobytes())
        members = self.groups.members if self.groups else []
        group_digests = np.array([hashlib.sha256(bytes(ports)).digest() for ports in members], "S8")
        for guid, row in sorted(self.rows.items()):
            digest.update(guid.to_bytes(8) + self.ports[row].take(columns).tobytes())
            if self.groups is not None and self.groups.sl_masks.get(guid):
                digest.update(self.groups.sl_masks[guid].to_bytes(2))
                digest.update(group_digests.take(self.groups.numbers[row].take(columns)).tobytes())
            if self.service_levels is not None and guid in fabric.nodes:
                for levels in self._levels_from(fabric, guid, self.service_levels):
                    if (taken := levels.take(columns)).any():
                        digest.update(taken.tobytes())
        return digest.hexdigest()[:32]

    @staticmethod
    def _levels_from(fabric: Fabric, switch_guid: int, service: ServiceLevels) -> list[ByteArray]:
        """The distinct rows of SLs that the hosts of a switch use, in the order of its ports."""
        peers = ((fabric.nodes[link.peer_guid], link) for _, link in sorted(fabric.nodes[switch_guid].links.items()))
        rows = (service.rows.get(peer.address(link.peer_port).guid) for peer, link in peers if not peer.is_switch)
        distinct = {service.levels[row].tobytes(): service.levels[row] for row in rows if row is not None}
        return list(distinct.values())


def numbered_as(fabric: Fabric, tables: Tables) -> Fabric:
    """A copy of the fabric whose ports hold the LIDs that the tables speak of."""
    copy = fabric.copy()
    for node, port in copy.end_ports():
        if (guid := node.address(port).guid) in tables.lids:
            node.addresses[port] = Address(guid, tables.lids[guid], tables.lmcs.get(guid, 0))
    return copy


def lanes_from_host(tables: Tables, switch_guid: int, switch_port: int) -> bytes | None:
    """The SL-to-VL table for the host at a switch's port.

    It is the switch's own table from port 0 to that port, so that both directions of the cable use the same VLs. It is
    None if the switch has no table, or if that table drops an SL by mapping it to VL15.
    """
    maps = tables.sl_to_vl.get(switch_guid)
    if maps is None or switch_port >= maps.shape[1] or maps[0, switch_port].max() >= MAX_DATA_LANES:
        return None
    return bytes(maps[0, switch_port])
