"""Tracing one path, hop by hop, to show it or to say why it fails.

A packet first follows the LFTs, as management packets do. If it arrives and switches adapt, all the members of their
port groups are searched for a path that fails, and the packet is sent again along that path.
"""

import enum
import functools
from collections.abc import Collection
from typing import Any

import attrs

from emu.base.errors import UsageError, require_loaded
from emu.base.limits import NO_ROUTE
from emu.base.text import counted
from emu.fabric.model import Cable, End, EndRef, Fabric
from emu.fabric.tables import Tables

MAX_PATH_HOPS = 63
"""The most switch-to-switch cables in a path. A subnet manager gives hosts no path record for a longer one."""

DROP_LANE = 15
"""VL15 is for management packets, so an SL that is mapped to it has its data dropped."""


class Outcome(enum.IntEnum):
    """The checker keeps these in byte arrays, in which any value but 0 is a failure."""

    DELIVERED = 0
    UNKNOWN = 1
    """The path meets an entry that a damaged or missing table leaves in doubt."""
    NO_LID = 2
    NO_ENTRY = 3
    UNCABLED_PORT = 4
    WRONG_PORT = 5
    """The packet is handed to a host, or to a switch's own port, that it is not for."""
    INACTIVE_CABLE = 6
    DROPPED = 7
    """The SL is mapped to VL15, which carries no data."""
    TOO_LONG = 8
    LOOP = 9
    ABOVE_TOP = 10
    """The LID is above a switch's LinearFDBTop."""
    LANE_OFF = 11
    """The SL is mapped to a lane that the sending port's OperationalVLs leaves off."""
    TOO_LARGE = 12
    """A full-size packet is larger than the sending port's NeighborMTU."""
    NO_WEIGHT = 13
    """The SL is mapped to a lane that neither of the sending port's arbitration tables gives a weight."""

    @property
    def key(self) -> str:
        """The name in JSON."""
        return self.name.lower()


REFUSED_BY_A_PORT = frozenset({Outcome.DROPPED, Outcome.LANE_OFF, Outcome.TOO_LARGE, Outcome.NO_WEIGHT})
"""The outcomes in which the LFTs deliver, but a port will not send data along it. Management packets still pass."""


@attrs.frozen
class Path:
    """The path that a packet takes, as far as it gets."""

    source: End
    destination: End
    lid: int
    """The LID of the destination that the packet is sent to."""
    service_level: int
    cables: list[Cable]
    """The cables in the order crossed, each with the sending port as `a`. The hosts' own cables are included."""
    lanes: list[int | None]
    """The VL on each cable; None on a host's."""
    outcome: Outcome
    problem: str | None
    """Why the packet does not arrive."""
    choices: list[tuple[int, ...]] = attrs.field(factory=list, kw_only=True)
    """For each cable: the ports among which its sender chooses, if it adapts. The path takes one that fails, if any."""
    stopped_at: End | None = attrs.field(default=None, kw_only=True)
    """The port that would not or could not send the packet, if that is why it does not arrive."""

    @property
    def delivered(self) -> bool:
        return self.outcome is Outcome.DELIVERED

    @property
    def hops(self) -> int:
        """The number of cables between switches."""
        return sum(lane is not None for lane in self.lanes)

    def to_json(self, fabric: Fabric) -> dict[str, Any]:
        return {
            "source": end_json(fabric, self.source),
            "destination": end_json(fabric, self.destination),
            "lid": self.lid or None,
            "service_level": self.service_level,
            "delivered": self.delivered,
            "outcome": self.outcome.key,
            "problem": self.problem,
            "hops": self.hops,
            "cables": [
                {"from": end_json(fabric, cable.a), "to": end_json(fabric, cable.b), "lane": lane, "choices": [*ports]}
                for cable, lane, ports in zip(self.cables, self.lanes, self.choices, strict=True)
            ],
        }


def end_json(fabric: Fabric, end: End) -> dict[str, Any]:
    guid = f"{end.guid:#018x}"
    return {"node": fabric.nodes[end.guid].name or guid, "guid": guid, "port": end.port}


def trace_path(
    fabric: Fabric, tables: Tables, source: EndRef, destination: EndRef, *, inactive: Collection[End] = ()
) -> Path:
    """Follow the tables from one port to the base LID of another.

    A path that fails is returned too, and says why."""
    return trace_paths(fabric, tables, source, destination, inactive=inactive)[0]


def trace_paths(
    fabric: Fabric, tables: Tables, source: EndRef, destination: EndRef, *, inactive: Collection[End] = ()
) -> list[Path]:
    """Like `trace_path`, with a path to each LID of the destination."""
    require_loaded(Fabric, fabric=fabric)
    require_loaded(Tables, tables=tables)
    start, goal = _end_port(fabric, source), _end_port(fabric, destination)
    lids = tables.lids_at(fabric.nodes[goal.guid].address(goal.port).guid)
    return [_trace(fabric, tables, start, goal, lid, inactive) for lid in lids or [0]]


def _trace(fabric: Fabric, tables: Tables, start: End, goal: End, lid: int, inactive: Collection[End]) -> Path:
    # Packets for a switch are management packets, which no SL-to-VL table applies to.
    is_data = start.port != 0 and goal.port != 0
    level = tables.level(fabric.nodes[start.guid].address(start.port).guid, lid) if is_data else None
    new_packet = functools.partial(_Packet, fabric, tables, tables.inactive.union(inactive), goal, lid, level)
    packet = new_packet()
    outcome, problem = packet.send(start)
    if is_data and tables.groups is not None and outcome is Outcome.DELIVERED and packet.cables:
        first_entry = packet.cables[0].b
        packet = new_packet(picks=packet.picks_that_fail(first_entry, {}, {}) or {})
        outcome, problem = packet.send(start)
    choices = [packet.members(cable.a.guid) for cable in packet.cables]
    way = packet.cables, packet.lanes, outcome, problem
    return Path(start, goal, lid, level or 0, *way, choices=choices, stopped_at=packet.stopped_at)


def _end_port(fabric: Fabric, ref: EndRef) -> End:
    end = fabric.end(ref)
    node = fabric.nodes[end.guid]
    if node.is_switch:
        return End(end.guid, 0)
    if end.port not in node.links:
        raise UsageError(f"{fabric.label(end)} has no cable")
    return end


@attrs.define(eq=False, repr=False)
class _Packet:
    """One packet on its way. `send` walks it through the fabric, and leaves its path in `cables` and `lanes`."""

    fabric: Fabric
    tables: Tables
    inactive: Collection[End]
    goal: End
    lid: int
    level: int | None
    """The SL, or None for a management packet."""
    picks: dict[int, int] | None = None
    """The member of its port group to take, by switch GUID. None for a packet that keeps to the LFTs."""
    cables: list[Cable] = attrs.Factory(list)
    lanes: list[int | None] = attrs.Factory(list)
    stopped_at: End | None = None
    _dropped: tuple[int, Outcome, str] | None = None
    """The index of the first cable on which a port refuses the packet, and why. It counts only if the LFTs deliver."""
    _members: dict[int, tuple[int, ...]] = attrs.field(factory=dict, init=False)

    def send(self, start: End) -> tuple[Outcome, str | None]:
        if start == self.goal and start.port != 0:
            return Outcome.DELIVERED, None
        visited: dict[int, int] = {}
        failure = None if start.port == 0 else self._cross(start, start.port)
        while failure is None:
            at = self.cables[-1].b if self.cables else start
            if not self.fabric.nodes[at.guid].is_switch:
                return self._arrive(at)
            if at.guid in visited:
                circle = [self.fabric.label(cable.a) for cable in self.cables[visited[at.guid] :]]
                return Outcome.LOOP, f"LID {self.lid} goes round in a loop: {' -> '.join(circle)}"
            visited[at.guid] = len(self.cables)
            port = self.tables.port(at.guid, self.lid)
            if self.picks is not None and self._lacks_groups(at.guid):
                name = self.fabric.nodes[at.guid].label
                return Outcome.UNKNOWN, f"{name} routes adaptively, and its port groups are not known"
            if self.picks is not None and (members := self.members(at.guid)):
                port = self.picks.get(at.guid, port if port in members else members[0])
            elif failure := self._missing_entry(at.guid):
                break
            if port == 0:
                return self._arrive(End(at.guid, 0))
            failure = self._cross(End(at.guid, port), at.port)
        return failure

    def members(self, guid: int) -> tuple[int, ...]:
        """The Active ports of a switch's group for this packet. Empty if the switch does not adapt."""
        if guid not in self._members:
            group = () if self.level is None else self.tables.group(guid, self.lid, self.level)
            links = self.fabric.nodes[guid].links
            self._members[guid] = tuple(port for port in group if port in links and (guid, port) not in self.inactive)
        return self._members[guid]

    def picks_that_fail(self, entry: End, picks: dict[int, int], most_hops: dict[End, int]) -> dict[int, int] | None:
        """Search depth first for picks that make the packet fail. `picks` have led it into a node by the port `entry`.

        `most_hops` has the ports that have been searched from, each with the most hops by which it was reached.
        """
        node = self.fabric.nodes[entry.guid]
        if not node.is_switch:
            return None if entry == self.goal else picks
        if entry.guid in picks or len(picks) > MAX_PATH_HOPS or self._lacks_groups(entry.guid):
            return picks
        if most_hops.get(entry, -1) >= len(picks):
            return None
        most_hops[entry] = len(picks)
        for port in self.members(entry.guid) or [self.tables.port(entry.guid, self.lid)]:
            taken = picks | {entry.guid: port}
            out = End(entry.guid, port)
            link = node.links.get(port)
            if link is None or out in self.inactive or link[:2] in self.inactive:
                return taken
            if self._refusal(out, self._lane(out, entry.port)):
                return taken
            if found := self.picks_that_fail(End(*link[:2]), taken, most_hops):
                return found
        return None

    def _lacks_groups(self, guid: int) -> bool:
        """Whether a switch adapts by groups that are not known. The last switch does not count: it has no choice."""
        is_unknown = self.tables.groups is not None and guid in self.tables.groups.unknown
        return is_unknown and self.fabric.cable(self.goal).b.guid != guid

    def _missing_entry(self, guid: int) -> tuple[Outcome, str] | None:
        name = self.fabric.nodes[guid].label
        unknown = self.tables.unknown
        row = self.tables.rows.get(guid)
        if unknown is not None and row is not None and unknown[row, self.lid if self.lid < unknown.shape[1] else 0]:
            return Outcome.UNKNOWN, f"the table of {name} is damaged or missing"
        if not self.lid:
            return self._no_lid()
        if self.lid > (top := self.tables.settings.low_tops.get(guid, self.lid)):
            return Outcome.ABOVE_TOP, f"{name} has LinearFDBTop {top}, which is below {self._lid_text()}"
        if self.tables.port(guid, self.lid) == NO_ROUTE:
            return Outcome.NO_ENTRY, f"{name} has no entry for {self._lid_text()}"
        return None

    def _lid_text(self) -> str:
        guid = self._port_guid(self.goal)
        if self.lid == self.tables.lids.get(guid):
            return f"LID {self.lid}"
        return f"LID {self.lid}, which {self.fabric.label(self.goal)} has by its LMC of {self.tables.lmcs[guid]}"

    def _port_guid(self, end: End) -> int:
        return self.fabric.nodes[end.guid].address(end.port).guid

    def _no_lid(self) -> tuple[Outcome, str]:
        return Outcome.NO_LID, f"{self.fabric.label(self.goal)} has no LID"

    def _cross(self, out: End, in_port: int) -> tuple[Outcome, str] | None:
        """Add the cable of a port to the path, or say why there is none to take."""
        node = self.fabric.nodes[out.guid]
        if (link := node.links.get(out.port)) is None:
            self.stopped_at = out
            lack = "has no cable" if out.port <= node.port_count else "it does not have"
            return Outcome.UNCABLED_PORT, f"{node.label} sends LID {self.lid} to port {out.port}, which {lack}"
        far = End(link.peer_guid, link.peer_port)
        if out in self.inactive or far in self.inactive:
            self.stopped_at = out
            states = self._states(out, far)
            return Outcome.INACTIVE_CABLE, f"the cable at {self.fabric.label(out)} is not active{states}"
        lane = self._lane(out, in_port)
        if self._dropped is None and (refusal := self._refusal(out, lane)):
            self._dropped = len(self.cables), *refusal
        self.cables.append(Cable(out, far, link.width, link.speed))
        between_switches = node.is_switch and self.fabric.nodes[far.guid].is_switch
        self.lanes.append(lane if between_switches else None)
        return None

    def _states(self, *ends: End) -> str:
        states = self.tables.settings.states
        known = [f"{self.fabric.label(end)} is in state {states[end].name.title()}" for end in ends if end in states]
        return f": {' and '.join(known)}" if known else ""

    def _refusal(self, out: End, lane: int) -> tuple[Outcome, str] | None:
        """Why a port does not send the packet, if it does not. Management packets are small, and have VL15."""
        if self.level is None:
            return None
        settings = self.tables.settings
        if lane >= DROP_LANE:
            return Outcome.DROPPED, f"{self.fabric.label(out)} maps SL {self.level} to VL15, which drops data"
        if lane >= (lanes := settings.lanes_at(out)):
            mapping = f"{self.fabric.label(out)} maps SL {self.level} to VL{lane}"
            return Outcome.LANE_OFF, f"{mapping}, and its OperationalVLs turn on only {counted(lanes, 'lane')}"
        if out in settings.small_mtus:
            mtu = f"{self.fabric.label(out)} has a NeighborMTU of {settings.small_mtus[out]:,} bytes"
            return Outcome.TOO_LARGE, f"{mtu}, and hosts send packets of {settings.packet_bytes:,}"
        if settings.unweighted_lanes.get(out, 0) >> lane & 1:
            mapping = f"{self.fabric.label(out)} maps SL {self.level} to VL{lane}"
            return Outcome.NO_WEIGHT, f"{mapping}, which has no weight in its VLArbitrationTable"
        return None

    def _lane(self, out: End, in_port: int) -> int:
        if self.level is None:
            return 0
        if not self.fabric.nodes[out.guid].is_switch:
            return lanes[self.level] if (lanes := self.tables.settings.host_sl_to_vl.get(out)) else 0
        table = self.tables.sl_to_vl.get(out.guid)
        if table is None or in_port >= table.shape[0] or out.port >= table.shape[1]:
            return self.level
        return int(table[in_port, out.port, self.level])

    def _arrive(self, at: End) -> tuple[Outcome, str | None]:
        if at != self.goal:
            shared = ", which holds that LID too" * (self.lid in self.tables.lids_at(self._port_guid(at)))
            return Outcome.WRONG_PORT, f"LID {self.lid} is delivered to {self.fabric.label(at)}{shared}"
        if not self.lid:
            return self._no_lid()
        if (hops := sum(lane is not None for lane in self.lanes)) > MAX_PATH_HOPS:
            return Outcome.TOO_LONG, f"the path has {counted(hops, 'hop')}, and the limit is {MAX_PATH_HOPS}"
        if self._dropped is not None:
            crossed, outcome, problem = self._dropped
            self.stopped_at = self.cables[crossed].a
            del self.cables[crossed:], self.lanes[crossed:]
            return outcome, problem
        return Outcome.DELIVERED, None
