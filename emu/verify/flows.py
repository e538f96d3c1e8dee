"""Follow the delivered paths between hosts, and note the channels, lanes and turns that they use."""

from collections.abc import Iterator

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray
from emu.verify.cycles import depths_of, find_cycle
from emu.verify.forwarding import Routes
from emu.verify.lanes import Lanes
from emu.verify.outcome import Outcome
from emu.verify.wiring import NOWHERE, Flags, Indices, Wiring


# JOINED dependencies.py
# JOINED The channel dependency graph: which buffers wait for which.
class Dependencies:
    """A vertex is `lane * channel_count + channel`. A turn is a channel into a switch, then a channel out of it."""

    def __init__(self, wiring: Wiring, lanes: Lanes) -> None:
        self._wiring, self._channel_count = wiring, wiring.channel_count
        self._vertex_count = wiring.channel_count * lanes.lane_count
        self._remapped = lanes.remapped
        degree = np.bincount(wiring.channel_switch, minlength=wiring.switch_count)
        choices = degree[wiring.channel_peer]
        self._turns_end = choices.cumsum()
        # A switch's channels have consecutive numbers, so a turn's number is this plus its second channel.
        self._turn_base = self._turns_end - degree.cumsum()[wiring.channel_peer]
        self._taken = np.zeros((lanes.lane_count, int(choices.sum())), bool)
        self._lane_changes = np.zeros(0, np.intp)
        self._depths: Indices | None = None
        """By channel, on one lane: numbers that rise along every turn, and so show that there is no cycle."""

    def inherit(self, earlier: "Dependencies", is_left: Flags) -> None:
        """Start from the turns of a wiring on one lane, of whose channels those in `is_left` are this one's."""
        old, stays = earlier._wiring, np.ones(earlier._taken.shape[1], bool)
        for lost in np.flatnonzero(~is_left).tolist():
            stays[earlier._turns_end[lost - 1] if lost else 0 : earlier._turns_end[lost]] = False
            stays[earlier._turn_base[old.channel_peer == old.channel_switch[lost]] + lost] = False
        self._taken[0] = earlier._taken[0][stays]
        self._depths = None if (depths := earlier.depths()) is None else depths[is_left]

    def depths(self) -> Indices | None:
        """None if there is a cycle."""
        if self._depths is None:
            self._depths = depths_of(*self.edges(), self._vertex_count)
        return self._depths

    def cycle(self) -> list[int] | None:
        return find_cycle(*self.edges()) if self._depths is None else None

    def add(self, first: Indices, second: Indices, lanes: tuple[ByteArray, ByteArray] | None = None) -> None:
        """Record turns, with the lanes on their two channels if those are not all 0."""
        turn = self._turn_base.take(first) + second
        if self._depths is not None and (self._depths.take(first) >= self._depths.take(second)).any():
            self._depths = None
        if lanes is None:
            self._taken[0][turn] = True
        elif not self._remapped:
            self._taken[lanes[0], turn] = True
        else:
            same = lanes[0] == lanes[1]
            self._taken[lanes[0][same], turn[same]] = True
            tails, heads = self._vertex(first, lanes[0])[~same], self._vertex(second, lanes[1])[~same]
            self._lane_changes = np.union1d(self._lane_changes, tails * self._vertex_count + heads)

    def edges(self) -> tuple[Indices, Indices]:
        tails, heads = ([part] for part in np.divmod(self._lane_changes, max(1, self._vertex_count)))
        for lane, taken in enumerate(self._taken):
            turn = np.flatnonzero(taken)
            first = self._turns_end.searchsorted(turn, side="right")
            turn -= self._turn_base.take(first)
            for vertices, channels in ((tails, first), (heads, turn)):
                channels += lane * self._channel_count
                vertices.append(channels)
        return np.concatenate(tails), np.concatenate(heads)

    def _vertex(self, channel: Indices, lane: ByteArray) -> Indices:
        return lane.astype(np.intp) * self._channel_count + channel


# JOINED flows.py
# Joining flows takes a pass over all of a batch's entries, so it pays only while there are many flows.
_ENTRIES_PER_FLOW_WORTH_JOINING = 8
_FEW_FLOWS = 2048


class Flows:
    """A flow is the traffic from one group of sources to one destination."""

    def __init__(self, wiring: Wiring, lanes: Lanes) -> None:
        self._wiring = wiring
        self._lanes = lanes
        self.dependencies = Dependencies(wiring, lanes)
        self.channel_routes: Indices = np.zeros(wiring.channel_count, np.intp)
        self.lanes_used: Flags = np.zeros(SERVICE_LEVELS, bool)

    def follow(self, routes: Routes, lids: Indices, compute: Flags) -> ByteArray:
        """Add a batch of destinations, of which those in `compute` count as load. Give outcomes by [group, column]."""
        lanes = self._lanes
        outcome: ByteArray = routes.outcome.take(lanes.home, axis=0)
        start = lanes.first_entries(routes.width)
        flow = np.flatnonzero((outcome.ravel() == Outcome.DELIVERED) & (routes.channel.take(start) != NOWHERE))
        weight = (lanes.compute_size[:, None] * compute).ravel()
        if lanes.plain:
            self._follow_on_one_lane(routes, start.take(flow), weight.take(flow))
            return outcome
        level = lanes.levels(lids).ravel()
        sending = outcome.ravel() == Outcome.DELIVERED
        if (pathless := lanes.pathless(lids)) is not None:
            sending &= ~pathless.ravel()
        if lanes.drops:
            self._note_refusals(routes, np.flatnonzero(sending), start, level, outcome)
            sending &= outcome.ravel() == Outcome.DELIVERED
        flow = flow[sending.take(flow)]
        for moving, channel, lane, came_by in self._hops(routes, flow, start, level):
            np.add.at(self.channel_routes, channel, weight.take(moving))
            self.lanes_used[lane] = True
            if came_by is not None:
                self.dependencies.add(came_by[0], channel, (came_by[1], lane))
        return outcome

    def _note_refusals(
        self, routes: Routes, flow: Indices, start: Indices, level: ByteArray, outcome: ByteArray
    ) -> None:
        """Change the outcome of each flow that some port on its route does not send, from its host's to the last."""
        group = flow // routes.width
        refusal = self._lanes.refusals_at_hosts(group, level.take(flow))
        outcome.put(flow, refusal)
        flow, group = flow[refusal == 0], group[refusal == 0]
        entry, in_port = start.take(flow), self._lanes.in_port.take(group)
        while len(flow):
            refusal = self._lanes.refusals_at_switches(in_port, routes.slot.take(entry), level.take(flow))
            outcome.put(flow, refusal)
            channel = routes.channel.take(entry)
            moving = np.flatnonzero((refusal == 0) & (channel != NOWHERE))
            flow, entry = flow.take(moving), routes.successor.take(entry.take(moving))
            in_port = self._wiring.channel_peer_port.take(channel.take(moving))

    def _hops(
        self, routes: Routes, flow: Indices, start: Indices, level: ByteArray
    ) -> Iterator[tuple[Indices, Indices, ByteArray, tuple[Indices, ByteArray] | None]]:
        """For each hop in turn: the flows still moving, their channels and lanes, and those of the hop before."""
        entry = start.take(flow)
        channel = routes.channel.take(entry)
        lane = self._lanes.first_lane(flow // routes.width, channel, level.take(flow))
        came_by = None
        while len(flow):
            yield flow, channel, lane, came_by
            entry = routes.successor.take(entry)
            onward = routes.channel.take(entry)
            moving = np.flatnonzero(onward != NOWHERE)
            came_by = channel.take(moving), lane.take(moving)
            flow, entry, channel = flow.take(moving), entry.take(moving), onward.take(moving)
            lane = self._lanes.next_lane(came_by[0], channel, level.take(flow))

    def _follow_on_one_lane(self, routes: Routes, entry: Indices, weight: Indices) -> None:
        """Flows that meet at an entry are alike from there on, so they go on as one."""
        size = len(routes.channel)
        self.lanes_used[0] = True
        while len(entry):
            channel = routes.channel.take(entry)
            np.add.at(self.channel_routes, channel, weight)
            entry = routes.successor.take(entry)
            onward = routes.channel.take(entry)
            moving = np.flatnonzero(onward != NOWHERE)
            self.dependencies.add(channel.take(moving), onward.take(moving))
            entry, weight = entry.take(moving), weight.take(moving)
            if len(entry) > max(_FEW_FLOWS, size // _ENTRIES_PER_FLOW_WORTH_JOINING):
                met, total = np.zeros(size, bool), np.zeros(size, np.intp)
                met[entry] = True
                np.add.at(total, entry, weight)
                entry = np.flatnonzero(met)
                weight = total.take(entry)
