"""Follow the delivered paths between hosts, and note the channels, lanes and turns that they use."""

from collections.abc import Iterator

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray
from emu.verify.dependencies import Dependencies
from emu.verify.forwarding import Routes
from emu.verify.lanes import Lanes
from emu.verify.outcome import Outcome
from emu.verify.wiring import NOWHERE, Flags, Indices, Wiring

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
