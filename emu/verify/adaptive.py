"""The check of every path that adaptive switches may choose. It adds to the check of the static paths.

Destinations for which all switches have the same choices, as the hosts of a leaf do, form one class. The choices of a
class make a graph, and many classes are worked through at once, with one bit for each. A pair fails if any path through
its graph does. Any channel into a switch may wait for any channel out of it that the same class uses.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.tables import ByteArray, Tables
from emu.verify.choices import Choices
from emu.verify.forwarding import Flows, batches
from emu.verify.lanes import Lanes
from emu.verify.paths import MAX_PATH_HOPS, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring, distinct, ragged

Bits: TypeAlias = NDArray[np.uint64]
"""Each row is a set of classes, with a bit for each."""

_CLASSES_AT_ONCE = 512


class _Class(NamedTuple):
    """Destinations that are alike for the packets of one SL."""

    choices: Indices
    """The choice of each switch."""
    goal: int
    """The slot that delivers to the first of its destinations."""
    sending: Flags
    """Whether each source group sends there on that SL."""
    members: list[int]
    """The destinations, by their indices among the LIDs that are checked."""


class AdaptivePaths:
    """The constructor runs the check.

    It adds the turns, VLs and loads of all choices to `flows`, and keeps the outcomes.
    """

    def __init__(self, wiring: Wiring, tables: Tables, lanes: Lanes, flows: Flows) -> None:
        self._wiring = wiring
        self._lanes = lanes
        self._flows = flows
        self._choices = Choices(wiring, tables)
        hosts, (lids, homes, _) = wiring.every_host_lid(tables)
        is_routed = (homes != NOWHERE) & (lids > 0) & (lids <= MAX_UNICAST_LID)
        self._hosts, self._lids = hosts[is_routed], lids[is_routed]
        is_base_lid = np.diff(hosts, prepend=NOWHERE)[is_routed] > 0
        self._counts_as_load = wiring.compute[self._hosts] & is_base_lid
        self._column_of = np.full(MAX_UNICAST_LID + 2, len(self._lids))
        self._column_of[self._lids] = np.arange(len(self._lids))
        self._outcome = np.zeros((len(self._lids) + 1, len(lanes.home)), np.uint8)
        self._hops = np.zeros_like(self._outcome)
        self._slot_routes = np.zeros(wiring.slot_count)
        for level in range(lanes.level_count):
            classes = self._classes(level)
            for start in range(0, len(classes), _CLASSES_AT_ONCE):
                self._follow(classes[start : start + _CLASSES_AT_ONCE], level)
        routes = self._slot_routes.take(wiring.channel_slot)
        flows.channel_routes += np.rint(routes.round(6)).astype(np.intp)

    def outcome(self, lids: Indices) -> ByteArray:
        """The worst outcome of any path, by [source group, index in `lids`]."""
        return self._outcome.take(self._column_of.take(lids, mode="clip"), axis=0).T

    def hops(self, lids: Indices) -> ByteArray:
        """The hops of the longest path, by [source group, index in `lids`]."""
        return self._hops.take(self._column_of.take(lids, mode="clip"), axis=0).T

    def _classes(self, level: int) -> list[_Class]:
        wiring = self._wiring
        lanes = self._lanes
        classes: dict[tuple[bytes, bytes, int], _Class] = {}
        for batch in batches(len(self._lids), wiring.switch_count):
            lids, hosts = self._lids[batch], self._hosts[batch]
            sending = ((lanes.levels(lids) == level) & lanes.has_path_record(lids)).T.copy()
            choices = self._choices.for_lids(lids, level).T
            goals = wiring.home_slot[hosts]
            # Destinations that differ only in a correct last port share a class, unless ports may refuse packets.
            last_entries = np.arange(len(lids)), wiring.home[hosts]
            ends_alike = (choices[last_entries] == goals) & (not lanes.drops)
            alike = choices.astype(np.int32, order="C")
            alike[last_entries] = np.where(ends_alike, NOWHERE, alike[last_entries])
            ends = np.where(ends_alike, NOWHERE, goals).tolist()
            for column in np.flatnonzero(sending.any(axis=1)).tolist():
                key = alike[column].tobytes(), sending[column].tobytes(), ends[column]
                if key not in classes:
                    classes[key] = _Class(choices[column].copy(), goals[column], sending[column].copy(), [])
                classes[key].members.append(batch.start + column)
        return list(classes.values())

    def _follow(self, classes: list[_Class], level: int) -> None:
        lanes = self._lanes
        graph = _Graph(self._wiring, self._choices, classes)
        hops, outcome = graph.outcomes(lanes, level)
        sending = np.array([each.sending for each in classes]).T
        members = np.concatenate([each.members for each in classes])
        class_of = np.arange(len(classes)).repeat([len(each.members) for each in classes])
        self._outcome[members] |= (outcome * sending).T.take(class_of, axis=0)  # each pair has only one SL
        self._hops[members] |= (hops * sending).T.take(class_of, axis=0)
        delivered = sending & (outcome == Outcome.DELIVERED)
        graph.add_turns(_packed(delivered), lanes, level, self._flows)

        routes = delivered * np.outer(lanes.compute_size, np.bincount(class_of, self._counts_as_load[members]))
        group, flow = np.nonzero(routes)
        lids = self._lids[[each.members[0] for each in classes]]
        levels = np.full(len(classes), level, np.uint8)
        for hop, amount in self._choices.spread(lids, levels, flow, lanes.home[group], routes[group, flow]):
            self._slot_routes += np.bincount(hop.slot, amount, len(self._slot_routes))


class _Graph:
    """The graphs of some classes, all at once.

    An outlet is a slot that some class uses. Outlets are in order, so those of a switch stand together. `_uses` has the
    classes that may leave by each outlet, and `_moving` has the same for only the outlets that lead to a switch.
    """

    def __init__(self, wiring: Wiring, choices: Choices, classes: list[_Class]) -> None:
        self._wiring = wiring
        self._count = len(classes)
        by_class = np.array([each.choices for each in classes])
        is_used = np.bincount(by_class.ravel()) > 0
        has_choice = np.zeros((int(is_used.sum()), len(classes)), bool)
        has_choice[(is_used.cumsum() - 1)[by_class], np.arange(len(classes))[:, None]] = True
        place, slot = choices.slots_of(np.flatnonzero(is_used))
        self._slots = distinct(slot)
        self._uses = _gathered(_packed(has_choice)[place], self._slots.searchsorted(slot), len(self._slots))
        self._goals = np.array([each.goal for each in classes])
        self._switch = self._slots // SLOTS_PER_SWITCH
        self._starts = self._switch.searchsorted(np.arange(wiring.switch_count + 1))
        self._channel = wiring.slot_channel.take(self._slots)
        self._peer = wiring.slot_peer.take(self._slots)
        self._moving: Bits = self._uses * (self._channel != NOWHERE)[:, None]

    def outcomes(self, lanes: Lanes, level: int) -> tuple[ByteArray, ByteArray]:
        """The hops of the longest path and the outcome, both by [source group, class]."""
        hops = np.zeros((len(lanes.home), self._count), np.intp)
        # After n rounds, `going_on` has the classes with a path of more than n hops. Any that never leave it loop.
        before = None
        going_on = self._by_switch(self._moving)
        while before is None or (going_on != before).any():
            hops += self._unpacked(going_on[lanes.home])
            before = going_on
            going_on = self._by_switch(self._moving & before[self._peer])
        outcome = np.where(hops > MAX_PATH_HOPS, Outcome.TOO_LONG, Outcome.DELIVERED).astype(np.uint8)
        failures = [*self._refusals(lanes, level), *self._dead_ends(lanes), (Outcome.LOOP, going_on[lanes.home])]
        for kind, failing in failures:
            # A known failure outweighs one in doubt, and otherwise the later in the list counts.
            is_worse = outcome == Outcome.DELIVERED if kind is Outcome.UNKNOWN else True
            outcome[self._unpacked(failing) & is_worse] = kind
        return hops.clip(max=MAX_PATH_HOPS + 1).astype(np.uint8), outcome

    def _dead_ends(self, lanes: Lanes) -> Iterator[tuple[Outcome, Bits]]:
        """Each outcome of a path that ends at the wrong outlet, with each source group's classes that may meet it."""
        ends = np.flatnonzero(self._channel == NOWHERE)
        lost = np.zeros_like(self._uses)
        lost[ends] = self._uses[ends] & ~_packed(self._slots[ends, None] == self._goals)
        kinds = self._wiring.slot_outcome.take(self._slots)
        for kind in distinct(kinds[lost.any(axis=1)].astype(np.intp)).tolist():
            yield Outcome(kind), self._leading_to(lost * (kinds == kind)[:, None])[lanes.home]

    def _refusals(self, lanes: Lanes, level: int) -> Iterator[tuple[Outcome, Bits]]:
        """Each reason for a port to refuse a packet, with each source group's classes that may meet it.

        The VL, and so the refusal, depends on the inlet by which the packet came: a channel, or a source's cable.
        """
        if not lanes.drops:
            return
        onward = np.flatnonzero(self._channel != NOWHERE)
        in_ports = np.concatenate([self._wiring.channel_peer_port[self._channel[onward]], lanes.in_port])
        inlet, outlet = self._outlets_of(np.concatenate([self._peer[onward], lanes.home]))
        kinds = lanes.refusals_at_switches(in_ports[inlet], self._slots[outlet], np.full(len(inlet), level, np.uint8))
        for kind in distinct(kinds[kinds > 0].astype(np.intp)).tolist():
            refused = _gathered(self._uses[outlet[kinds == kind]], inlet[kinds == kind], len(in_ports))
            lost = np.zeros_like(self._uses)
            lost[onward] = self._uses[onward] & refused[: len(onward)]
            yield Outcome(kind), self._leading_to(lost)[lanes.home] | refused[len(onward) :]

    def add_turns(self, sources: Bits, lanes: Lanes, level: int, flows: Flows) -> None:
        """Record the turns and VLs that packets can reach. `sources` has the classes that each group sends to."""
        count = self._wiring.switch_count
        # First find the switches that each class gets to, and so the outlets that carry it.
        reached = fresh = _gathered(sources, lanes.home, count)
        while fresh.any():
            fresh = _gathered(self._moving & fresh[self._switch], self._peer, count) & ~reached
            reached = reached | fresh
        carried = self._moving & reached[self._switch]
        is_busy = np.bitwise_or.reduce(carried, axis=1) > 0
        place, second = self._outlets_of(self._peer[is_busy])
        first = np.flatnonzero(is_busy)[place]
        turning = carried.take(first, axis=0) & carried.take(second, axis=0)
        taken = np.flatnonzero(functools.reduce(np.bitwise_or, turning.T))  # far quicker than `any` along a short axis
        first, second = first.take(taken), second.take(taken)
        turns = self._channel[first], self._channel[second]
        lane = lanes.next_lane(*turns, np.full(len(first), level, np.uint8))
        if not lanes.remapped:
            flows.lanes_used[level] |= is_busy.any()
            flows.dependencies.add(*turns, (lane, lane))
            return
        # A packet's VL on an outlet depends on how it came there: from a source, or by a turn. So find the classes that
        # get onto each outlet on each VL, and add the turns that those take next.
        turning = turning.take(taken, axis=0)
        group, outlet = self._outlets_of(lanes.home)
        group, outlet = group[is_busy[outlet]], outlet[is_busy[outlet]]
        first_lane = lanes.first_lane(group, self._channel[outlet], np.full(len(group), level, np.uint8))
        entering = np.concatenate([sources[group] & carried[outlet], turning])
        outlets = np.concatenate([outlet, second])
        lanes_taken = np.concatenate([first_lane, lane])
        for own in distinct(lanes_taken[entering.any(axis=1)].astype(np.intp)).tolist():
            flows.lanes_used[own] = True
            on_lane = _gathered(entering[lanes_taken == own], outlets[lanes_taken == own], len(carried))
            waits = (on_lane[first] & turning).any(axis=1)
            flows.dependencies.add(turns[0][waits], turns[1][waits], (np.full(waits.sum(), own, np.uint8), lane[waits]))

    def _leading_to(self, marked: Bits) -> Bits:
        """By switch: the classes that may get from there to an outlet that is marked for them."""
        found = fresh = self._by_switch(marked)
        while fresh.any():
            fresh = self._by_switch(self._moving & fresh[self._peer]) & ~found
            found = found | fresh
        return found

    def _by_switch(self, by_outlet: Bits) -> Bits:
        """The union of the sets of each switch's outlets."""
        return np.bitwise_or.reduceat(by_outlet, self._starts[:-1])

    def _outlets_of(self, switches: Indices) -> tuple[Indices, Indices]:
        """For each outlet of each of these switches: the index of its switch in `switches`, and the outlet."""
        return ragged(self._starts[switches], np.diff(self._starts)[switches])

    def _unpacked(self, bits: Bits) -> Flags:
        return np.unpackbits(bits.view(np.uint8), axis=1, count=self._count).view(bool)


def _packed(flags: Flags) -> Bits:
    packed = np.packbits(flags, axis=1)
    return np.ascontiguousarray(np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))).view(np.uint64)


def _gathered(bits: Bits, rows: Indices, row_count: int) -> Bits:
    """For each row, the union of the sets `bits[i]` for which `rows[i]` is that row."""
    union = np.zeros((row_count, bits.shape[1]), np.uint64)
    np.bitwise_or.at(union, rows, bits)
    return union
