"""The check of every choice that adaptive switches have, which comes on top of that of the static paths.

Destinations for which all switches have the same choices, as the hosts of a leaf do, form one class. The choices of a
class make a graph, and many classes are worked through at once, with one bit for each. A pair fails if any way through
its graph does. Any channel into a switch may wait for any channel out of it that the same class uses.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.tables import ByteArray, Tables
from emu.verify.choices import Choices
from emu.verify.flows import Flows
from emu.verify.forwarding import batches
from emu.verify.lanes import Lanes
from emu.verify.outcome import MAX_PATH_HOPS, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring, distinct, every_lid, ragged

Bits: TypeAlias = NDArray[np.uint64]
"""Each row is a set of classes."""

_CLASSES_AT_ONCE = 512


class _Class(NamedTuple):
    choices: Indices
    """By switch."""
    goal: int
    """The slot that delivers to the first of its destinations."""
    sending: Flags
    """By group of sources: whether it sends there on the SL in hand."""
    members: list[int]


class AdaptivePaths:
    """Adds the turns, lanes and loads of all choices to `flows`, and keeps what becomes of each source and LID."""

    def __init__(self, wiring: Wiring, tables: Tables, lanes: Lanes, flows: Flows) -> None:
        self._wiring = wiring
        self._lanes = lanes
        self._flows = flows
        self._choices = Choices(wiring, tables)
        base_lids = wiring.host_targets(tables.lids).lid
        hosts, lids = every_lid(base_lids, wiring.lid_counts(tables.lmcs)[: len(base_lids)])
        is_routed = (wiring.home[hosts] != NOWHERE) & (lids > 0) & (lids <= MAX_UNICAST_LID)
        self._hosts, self._lids = hosts[is_routed], lids[is_routed]
        self._counts_as_load = wiring.compute[self._hosts] & (self._lids == base_lids[self._hosts])
        self._column_of = np.full(MAX_UNICAST_LID + 2, len(self._lids))
        self._column_of[self._lids] = np.arange(len(self._lids))
        self._outcome = np.zeros((len(self._lids) + 1, len(lanes.home)), np.uint8)
        self._hops = np.zeros_like(self._outcome)
        self._slot_routes = np.zeros(wiring.switch_count * SLOTS_PER_SWITCH)
        for level in range(lanes.level_count):
            classes = self._classes(level)
            for start in range(0, len(classes), _CLASSES_AT_ONCE):
                self._follow(classes[start : start + _CLASSES_AT_ONCE], level)
        routes = self._slot_routes.take(wiring.channel_switch * SLOTS_PER_SWITCH + wiring.channel_port)
        flows.channel_routes += np.rint(routes.round(6)).astype(np.intp)

    def outcome(self, lids: Indices) -> ByteArray:
        """By [group of sources, place in `lids`]."""
        return self._outcome.take(self._column_of.take(lids, mode="clip"), axis=0).T

    def hops(self, lids: Indices) -> ByteArray:
        """Of the longest way, indexed like `outcome`."""
        return self._hops.take(self._column_of.take(lids, mode="clip"), axis=0).T

    def _classes(self, level: int) -> list[_Class]:
        wiring, lanes = self._wiring, self._lanes
        classes: dict[tuple[bytes, bytes, int], _Class] = {}
        for batch in batches(len(self._lids), wiring.switch_count):
            lids, hosts = self._lids[batch], self._hosts[batch]
            sending = lanes.levels(lids) == level
            if (pathless := lanes.pathless(lids)) is not None:
                sending &= ~pathless
            choices = self._choices.for_lids(lids, level).T.copy()
            for column in np.flatnonzero(sending.any(axis=0)).tolist():
                home = int(wiring.home[hosts[column]])
                goal = home * SLOTS_PER_SWITCH + int(wiring.home_port[hosts[column]])
                alike = choices[column].astype(np.int32)
                ends_alike = alike[home] == goal and not lanes.drops  # else the last port may make a difference
                if ends_alike:
                    alike[home] = NOWHERE
                key = alike.tobytes(), sending[:, column].tobytes(), NOWHERE if ends_alike else goal
                if key not in classes:
                    classes[key] = _Class(choices[column].copy(), goal, sending[:, column].copy(), [])
                classes[key].members.append(batch.start + column)
        return list(classes.values())

    def _follow(self, classes: list[_Class], level: int) -> None:
        lanes = self._lanes
        graph = _Graph(self._wiring, self._choices, classes)
        hops, outcome = graph.outcomes(lanes, level)
        sending = np.array([each.sending for each in classes]).T
        for number, each in enumerate(classes):
            cells = np.ix_(np.array(each.members), np.flatnonzero(each.sending))
            self._outcome[cells] = outcome[each.sending, number]
            self._hops[cells] = hops[each.sending, number]
        delivered = sending & (outcome == Outcome.DELIVERED)
        graph.add_turns(_packed(delivered), lanes, level, self._flows)

        targets = np.array([self._counts_as_load[each.members].sum() for each in classes])
        group, flow = np.nonzero(routes := delivered * np.outer(lanes.compute_size, targets).astype(np.float64))
        lids = self._lids[[each.members[0] for each in classes]]
        levels = np.full(len(classes), level, np.uint8)
        for _, slot, amount in self._choices.spread(lids, levels, flow, lanes.home[group], routes[group, flow]):
            self._slot_routes += np.bincount(slot, amount, len(self._slot_routes))


class _Graph:
    """An outlet is a slot that some class uses. They are in order, so those of a switch stand together."""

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
        """The hops of the longest way and the outcome, both by [group of sources, class]."""
        hops = np.zeros((len(lanes.home), self._count), np.intp)
        further, going_on = None, self._by_switch(self._moving)
        while further is None or (going_on != further).any():
            hops += self._unpacked(going_on[lanes.home])
            further, going_on = going_on, self._by_switch(self._moving & going_on[self._peer])
        outcome = np.where(hops > MAX_PATH_HOPS, Outcome.TOO_LONG, Outcome.DELIVERED).astype(np.uint8)
        failures = [*self._refusals(lanes, level), *self._dead_ends(lanes), (Outcome.LOOP, going_on[lanes.home])]
        for kind, failing in failures:
            is_worse = outcome == Outcome.DELIVERED if kind is Outcome.UNKNOWN else True
            outcome[self._unpacked(failing) & is_worse] = kind
        return hops.clip(max=MAX_PATH_HOPS + 1).astype(np.uint8), outcome

    def _dead_ends(self, lanes: Lanes) -> Iterator[tuple[Outcome, Bits]]:
        ends = np.flatnonzero(self._channel == NOWHERE)
        lost = np.zeros_like(self._uses)
        lost[ends] = self._uses[ends] & ~_packed(self._slots[ends, None] == self._goals)
        kinds = self._wiring.slot_outcome.take(self._slots)
        for kind in distinct(kinds[lost.any(axis=1)].astype(np.intp)).tolist():
            yield Outcome(kind), self._leading_to(lost * (kinds == kind)[:, None])[lanes.home]

    def _refusals(self, lanes: Lanes, level: int) -> Iterator[tuple[Outcome, Bits]]:
        """A port's lane, and so its refusal, depends on where a packet came in: by a channel, or from a source."""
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
        """`sources` has the classes that each group of sources sends to."""
        count = self._wiring.switch_count
        reached = fresh = _gathered(sources, lanes.home, count)
        while fresh.any():
            fresh = _gathered(self._moving & fresh[self._switch], self._peer, count) & ~reached
            reached = reached | fresh
        carried = self._moving & reached[self._switch]
        is_busy = np.bitwise_or.reduce(carried, axis=1) > 0
        place, second = self._outlets_of(self._peer[is_busy])
        first = np.flatnonzero(is_busy)[place]
        first, second = first[is_busy[second]], second[is_busy[second]]
        turning = carried[first] & carried[second]
        is_taken = turning.any(axis=1)
        first, second, turning = first[is_taken], second[is_taken], turning[is_taken]
        turns = self._channel[first], self._channel[second]
        lane = lanes.next_lane(*turns, np.full(len(first), level, np.uint8))
        if not lanes.remapped:
            flows.lanes_used[level] |= is_busy.any()
            flows.dependencies.add(*turns, (lane, lane))
            return
        group, outlet = self._outlets_of(lanes.home)
        group, outlet = group[is_busy[outlet]], outlet[is_busy[outlet]]
        first_lane = lanes.first_lane(group, self._channel[outlet], np.full(len(group), level, np.uint8))
        entering = np.concatenate([sources[group] & carried[outlet], turning])
        outlets, lanes_taken = np.concatenate([outlet, second]), np.concatenate([first_lane, lane])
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
        return np.bitwise_or.reduceat(by_outlet, self._starts[:-1])

    def _outlets_of(self, switches: Indices) -> tuple[Indices, Indices]:
        return ragged(self._starts[switches], np.diff(self._starts)[switches])

    def _unpacked(self, bits: Bits) -> Flags:
        return np.unpackbits(bits.view(np.uint8), axis=1, count=self._count).view(bool)


def _packed(flags: Flags) -> Bits:
    packed = np.packbits(flags, axis=1)
    return np.ascontiguousarray(np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))).view(np.uint64)


def _gathered(bits: Bits, rows: Indices, row_count: int) -> Bits:
    """The union of the sets that go to each row."""
    union = np.zeros((row_count, bits.shape[1]), np.uint64)
    np.bitwise_or.at(union, rows, bits)
    return union
