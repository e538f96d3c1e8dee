"""Follow a packet from every member of every multicast group, copy by copy, as the switches' tables send it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.groups import Members, MulticastTables, UnfitPort
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.verify.paths import end_json
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Indices, Wiring

_MOST_COPIES_FOLLOWED = 2
"""How many copies of a packet are followed over one VL of one channel. Two are enough to show duplication."""
_MOST_NAMED = 5


@attrs.define
class GroupVerdict:
    """The verdict on one group. Pairs are ordered pairs of a member that sends and another that should receive."""

    lid: int
    name: str
    service_level: int
    members: list[End]
    missed_pairs: int = 0
    repeated_pairs: int = 0
    missed_example: tuple[End, End] | None = None
    repeated_example: tuple[End, End] | None = None


@attrs.frozen(eq=False, repr=False)
class MulticastVerdict:
    fabric: Fabric
    groups: list[GroupVerdict]
    outsiders: tuple[tuple[End, str], ...]
    """Ports that want to be in a group and have not been let in, each with the group's name."""
    closes_credit_loop: bool = False
    """Whether the verdict's credit loop needs the turns of multicast packets."""
    misfits: tuple[UnfitPort, ...] = ()
    """Ports that cannot be in a group under any manager. They make no result unsound."""

    @property
    def warnings(self) -> list[str]:
        found = [f"{self.fabric.label(port)} {cause}, {group}" for port, group, cause in self.misfits[:_MOST_NAMED]]
        if (more := len(self.misfits) - _MOST_NAMED) > 0:
            found.append(f"{counted(more, 'more join fails', 'more joins fail')} for the port's rate or MTU")
        return found

    @property
    def problems(self) -> list[str]:
        label = self.fabric.label
        missed = [(group, group.missed_pairs, group.missed_example) for group in self.groups]
        repeated = [(group, group.repeated_pairs, group.repeated_example) for group in self.groups]
        found = []
        for what, counts in (("is missed", missed), ("is reached more than once", repeated)):
            pairs = counted(sum(count for _, count, _ in counts), "pair")
            for group, (source, receiver) in [(group, example) for group, _, example in counts if example][:1]:
                name = f"{group.name} {group.lid:#06x}".strip()
                found.append(
                    f"in {pairs} of multicast members the receiver {what},"
                    f" such as {label(source)} to {label(receiver)} in group {name}"
                )
        for end, name in self.outsiders[:1]:
            joins = counted(len(self.outsiders), "join has", "joins have")
            found.append(f"{joins} no valid answer from the manager, such as that of {label(end)} to group {name}")
        return found

    def to_json(self) -> dict[str, Any]:
        figures = ("lid", "service_level", "missed_pairs", "repeated_pairs")
        not_joined = [*self.outsiders, *((misfit.port, misfit.group) for misfit in self.misfits)]
        return {
            "groups": [
                {"gid": group.name or None, "members": len(group.members)}
                | {name: getattr(group, name) for name in figures}
                for group in self.groups
            ],
            "not_joined": [{"port": end_json(self.fabric, end), "gid": name} for end, name in not_joined],
            "closes_credit_loop": self.closes_credit_loop,
        }


def check_multicast(wiring: Wiring, tables: Tables, multicast: MulticastTables) -> tuple[MulticastVerdict, Indices]:
    """The verdict, and the edges that multicast packets add to the channel dependency graph."""
    flood = _Flood(wiring, tables)
    by_lid: dict[int, dict[int, frozenset[int]]] = {lid: {} for lid in multicast.members}
    for switch, guid in enumerate(wiring.switch_guids):
        for lid, ports in multicast.ports.get(guid, {}).items():
            by_lid.setdefault(lid, {})[switch] = ports
    groups = [
        flood.judge(lid, masks, multicast.members.get(lid, Members()), multicast.are_members_known)
        for lid, masks in sorted(by_lid.items())
    ]
    in_use = [group for group in groups if group.members]
    verdict = MulticastVerdict(wiring.fabric, in_use, multicast.outsiders, misfits=multicast.misfits)
    return verdict, np.array(sorted(flood.turns), np.intp).reshape(-1, 2).T


class _Flood:
    """Sends packets through the multicast tables, and keeps the turns that they take."""

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self.turns: set[tuple[int, int]] = set()
        self._wiring = wiring
        self._settings = tables.settings
        self._maps = [tables.sl_to_vl.get(guid) for guid in wiring.switch_guids]
        self._far_ends = list(zip(wiring.channel_peer.tolist(), wiring.channel_peer_port.tolist(), strict=True))
        attachments = zip(wiring.home.tolist(), wiring.home_port.tolist(), strict=True)
        self._attachments = dict(zip(wiring.hosts, attachments, strict=True))
        """The switch and its port for each host port."""
        self._hosts_at = {at: end for end, at in self._attachments.items() if at[0] != NOWHERE}

    def judge(self, lid: int, masks: dict[int, frozenset[int]], known: Members, is_complete: bool) -> GroupVerdict:
        """`masks` has each switch's ports for the MLID. Unless `known` is complete, hosts that they name count too."""
        named = {self._hosts_at.get((switch, port)) for switch, ports in masks.items() for port in ports}
        unjoined = set() if is_complete else {end for end in named if end is not None} - known.senders
        members = sorted((known.senders | unjoined) & self._attachments.keys())
        verdict = GroupVerdict(lid, known.name, known.service_level, members)
        level = known.service_level
        receivers: dict[tuple[int, frozenset[int]], list[End]] = {}
        """The receivers, by their switch and by the input ports from which it passes a packet on to them."""
        senders: dict[tuple[int, bytes] | None, list[End]] = {}
        """The senders, by their switch and by the VLs on which their packets leave it. None if they send nothing."""
        for end in members:
            switch, port = self._attachments[end]
            if end in known.receivers or end in unjoined:
                inputs = self._inputs_sent(switch, port, level) if port in masks.get(switch, ()) else frozenset()
                receivers.setdefault((switch, inputs), []).append(end)
            lanes = self._maps[switch] if switch != NOWHERE else None
            way = switch, b"" if lanes is None else lanes[port : port + 1].tobytes()
            own_lane = self._settings.host_sl_to_vl.get(end, bytes(SERVICE_LEVELS))[level]
            senders.setdefault(way if self._sends(end, own_lane) else None, []).append(end)
        for kind, sources in senders.items():
            arrivals = defaultdict[int, list[int]](list)
            for switch, came_in in self._follow(masks, *self._attachments[sources[0]], level) if kind else ():
                arrivals[switch].append(came_in)
            for (switch, inputs), ends in receivers.items():
                copies = sum(came_in in inputs for came_in in arrivals[switch])
                if copies != 1 and not (kind and self._back_to_back(sources, ends)):
                    _count_wrong_pairs(verdict, sources, ends, copies)
        return verdict

    def _sends(self, end: End, lane: int) -> bool:
        """Whether the lane of a port is operational, and has an arbitration weight."""
        return lane < self._settings.lanes_at(end) and not self._settings.unweighted_lanes.get(end, 0) >> lane & 1

    def _lane(self, switch: int, came_in: int, port: int, level: int) -> int:
        lanes = self._maps[switch]
        return level if lanes is None or max(came_in, port) >= len(lanes) else int(lanes[came_in, port, level])

    def _inputs_sent(self, switch: int, port: int, level: int) -> frozenset[int]:
        """The input ports whose packets of this SL a switch's port sends on."""
        node = self._wiring.fabric.nodes[self._wiring.switch_guids[switch]]
        out = End(node.guid, port)
        if self._maps[switch] is None:
            return frozenset(node.links if self._sends(out, level) else ())
        return frozenset(each for each in node.links if self._sends(out, self._lane(switch, each, port, level)))

    def _back_to_back(self, sources: list[End], ends: list[End]) -> bool:
        """Two hosts on one cable need no table."""
        both = {*sources, *ends}
        cable = self._wiring.fabric.cable(sources[0])
        return both == {cable.a, cable.b} and both.isdisjoint(self._wiring.inactive)

    def _follow(self, masks: dict[int, frozenset[int]], home: int, entry: int, level: int) -> Iterator[tuple[int, int]]:
        """Send a packet into port `entry` of a switch, and yield each switch and port that a copy reaches."""
        wiring = self._wiring
        crossings = Counter[int]()
        copies = [(home, entry, NOWHERE)] if home != NOWHERE else []
        for switch, came_in, came_by in copies:
            yield switch, came_in
            for port in masks.get(switch, ()):
                channel = int(wiring.slot_channel[switch * SLOTS_PER_SWITCH + port])
                if channel == NOWHERE or port == came_in:
                    continue
                lane = self._lane(switch, came_in, port, level)
                if self._sends(End(wiring.switch_guids[switch], port), lane):
                    vertex = lane * wiring.channel_count + channel
                    if came_by != NOWHERE:
                        self.turns.add((came_by, vertex))
                    crossings[vertex] += 1
                    if crossings[vertex] <= _MOST_COPIES_FOLLOWED:
                        copies.append((*self._far_ends[channel], vertex))


def _count_wrong_pairs(verdict: GroupVerdict, sources: list[End], ends: list[End], copies: int) -> None:
    """Count the pairs of these sources and receivers as missed if `copies` is 0, and otherwise as repeated."""
    pairs = len(sources) * len(ends) - len(set(sources).intersection(ends))
    example = next(((source, end) for source in sources for end in ends if source != end), None)
    if copies:
        verdict.repeated_pairs += pairs
        verdict.repeated_example = verdict.repeated_example or example
    else:
        verdict.missed_pairs += pairs
        verdict.missed_example = verdict.missed_example or example
