"""Following LFT entries for many destinations at once.

An *entry* is one switch's LFT entry for one destination, and is numbered by its index in the flattened array. A
*column* is one destination's entries in an array by [switch, destination]. A `Forest` works on trees (see
`topology.py`), as the engines make them. A `Step` works on output ports as switches hold them, which may be half
rewritten.
"""

import functools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray
from emu.routing.topology import PORT_VALUES, Counts, Flags, Indices, IntArray, Topology

LaneSets: TypeAlias = NDArray[np.uint16]
"""Sets of lanes or of SLs, with one bit for each."""

EVERY_BIT = np.uint16(0xFFFF)
_ENTRIES_AT_ONCE = 1 << 16


def batches(destination_count: int, switch_count: int) -> Iterator[slice]:
    """Split the destinations so that the arrays of each batch stay small."""
    step = max(16, _ENTRIES_AT_ONCE // max(1, switch_count))
    return (slice(start, start + step) for start in range(0, destination_count, step))


class Forest:
    """Some trees, for sums and tests along all their paths.

    Paths are followed by pointer jumping, in a bounded number of leaps that double in length, so a forwarding loop does
    no harm.
    """

    def __init__(self, topology: Topology, trees: IntArray) -> None:
        self.topology = topology
        self.shape = trees.shape
        self.taken: Indices = trees.ravel().astype(np.intp)
        """By entry, the channel that it takes."""
        size = trees.size
        switch_count = trees.shape[1]
        moving = np.flatnonzero(self.taken < topology.channel_count)
        self.onward: Indices = np.full(size + 1, size)
        """By entry, the next one. Every path ends at one spare entry after the real ones."""
        self.onward[moving] = moving - moving % switch_count + topology.receivers.take(self.taken.take(moving))
        self._leaps = [self.onward]
        while len(self._leaps) <= switch_count.bit_length():
            leap = self._leaps[-1].take(self._leaps[-1])
            if leap.min() == size:
                break
            self._leaps.append(leap)
        self._looping = leap[:-1] != size

    @functools.cached_property
    def turns(self) -> Indices:
        """By entry, the turn at the next switch. Where a path has ended it is a turn into `arrived` or `missing`."""
        following = np.append(self.taken, 0).take(self.onward[:-1])
        return self.topology.turn(self.taken, np.where(self.taken < self.topology.channel_count, following, self.taken))

    def lanes(self, open_turns: LaneSets) -> LaneSets:
        """By [tree, switch], the lanes on which all turns of the path are allowed; none if the path does not arrive.

        `open_turns` has, by turn, the lanes on which the turn is allowed.
        """
        masks = np.append(open_turns.take(self.turns), EVERY_BIT)
        for leap in self._leaps:
            masks &= masks.take(leap)
        masks[:-1][self._looping] = 0
        return masks[:-1].reshape(self.shape)

    def totals(self, by_channel: Counts) -> Counts:
        """By [tree, switch], the sum of a value over the channels of the path."""
        values = np.append(np.where(self.taken < self.topology.channel_count, by_channel.take(self.taken), 0), 0)
        for leap in self._leaps:
            values += values.take(leap)
        return values[:-1].reshape(self.shape)

    def hops(self) -> Counts:
        return self.totals(np.ones(self.topology.missing + 1, np.int64))

    def add_demand(self, demand: Counts, starting: Counts) -> None:
        """Add to `demand`, which is by turn, the number of routes that take each turn.

        `starting` counts the routes by [tree, source switch].
        """
        np.add.at(demand, self.turns, self._flows(starting))
        demand[self.topology.channel_count * self.topology.width :] = 0

    def loads(self, starting: Counts) -> Counts:
        """Count the routes over each channel. `starting` counts the routes by [tree, source switch]."""
        loads = np.zeros(self.topology.missing + 1, np.int64)
        np.add.at(loads, self.taken, self._flows(starting))
        loads[self.topology.channel_count :] = 0
        return loads

    def _flows(self, starting: Counts) -> Counts:
        """By entry, the routes that start at it or pass it."""
        flows = np.append(starting, 0)
        for leap in self._leaps:
            np.add.at(flows, leap, flows.copy())
            flows[-1] = 0
        return flows[:-1]


def forests(topology: Topology, trees: IntArray) -> Iterator[tuple[slice, Forest]]:
    """Yield the trees in batches, each as its slice of `trees` and a Forest."""
    return ((batch, Forest(topology, trees[batch])) for batch in batches(*trees.shape))


def lanes_of(topology: Topology, trees: IntArray, open_turns: LaneSets) -> LaneSets:
    """Give `Forest.lanes` for any number of trees."""
    return np.concatenate([forest.lanes(open_turns) for _, forest in forests(topology, trees)])


class Step:
    """Where each entry of `ports`, which is by [switch, column], sends a packet next."""

    def __init__(self, topology: Topology, ports: ByteArray, among: Indices | None = None) -> None:
        """`among` restricts the step to these entries, renumbered from 0. It is sorted, and no path leads out of it."""
        self.width = ports.shape[1]
        if among is None:
            self.exits: Indices = (ports + np.arange(len(ports))[:, None] * PORT_VALUES).ravel()
            """By entry, its port's place in an array by [switch, port]."""
        else:
            self.exits = among // self.width * PORT_VALUES + ports.take(among)
        self.channels: Indices = topology.channel_at.take(self.exits)
        self.moves: Flags = self.channels < topology.channel_count
        """By entry, whether it leads to another switch."""
        self.delivers: Flags = topology.delivers.take(self.exits)
        strides = ((topology.receivers - topology.senders) * self.width).take(self.channels)
        self.next: Indices = np.arange(ports.size) + strides if among is None else among.searchsorted(among + strides)
        """The entry at the next switch, or the entry itself where the packet goes no further."""

    def leads_to(self, goal: Flags) -> Flags:
        """By entry, whether its path includes an entry that is set in `goal`."""
        met = goal.copy()
        leap = self.next
        while (further := met.take(leap) & ~met).any():
            met |= further
            leap = leap.take(leap)
        return met


def arriving(topology: Topology, ports: ByteArray, last_steps: ByteArray) -> Flags:
    """By [switch, column], whether the path arrives. `last_steps` has the same columns of `Topology.local_tables`."""
    arrives: Flags = (ports == last_steps) & (ports != NO_ROUTE)
    for batch in batches(ports.shape[1], len(topology)):
        arrives[:, batch] = Step(topology, ports[:, batch]).leads_to(arrives[:, batch].ravel()).reshape(len(ports), -1)
    return arrives


def leave(topology: Topology, ports: ByteArray, entries: Indices) -> tuple[Indices, Indices]:
    """The channel that each of a few entries takes, and the entry at the next switch, or itself if there is none."""
    switches = entries // ports.shape[1]
    channels = topology.channel_at.take(switches * PORT_VALUES + ports.take(entries))
    return channels, entries + (topology.receivers - topology.senders).take(channels) * ports.shape[1]


def onward_from(topology: Topology, entries: Indices, *tables: ByteArray) -> Indices:
    """These entries, and all that a packet can get to from them if it may follow any of the tables at each switch."""
    seen = np.zeros(tables[0].size, bool)
    while len(entries):
        seen[entries] = True
        fresh = np.zeros(len(seen), bool)
        for ports in tables:
            fresh[leave(topology, ports, entries)[1]] = True
        entries = np.flatnonzero(fresh > seen)
    return np.flatnonzero(seen)


def reached(start: Flags, *steps: Step) -> Flags:
    """Like `onward_from`, but on flags by entry, and with Steps that the caller has already built."""
    seen = start.copy()
    frontier = np.flatnonzero(start)
    while len(frontier):
        fresh = np.zeros(len(seen), bool)
        for step in steps:
            fresh[step.next.take(frontier)] = True
        frontier = np.flatnonzero(fresh & ~seen)
        seen[frontier] = True
    return seen


def follow(
    topology: Topology, ports: ByteArray, switches: Indices, columns: Indices
) -> Iterator[tuple[Indices, Indices]]:
    """Follow one flow from each of these switches to the destination in its column of `ports`.

    For each hop in turn, it gives the flows that are still on their way and the channels that they take.
    """
    flows = np.arange(len(switches))
    for _ in range(len(topology)):
        channels = topology.channel_at.take(switches * PORT_VALUES + ports.take(switches * ports.shape[1] + columns))
        if channels.max(initial=0) == topology.missing:
            moving = np.flatnonzero(channels != topology.missing)
            flows, columns, channels = flows.take(moving), columns.take(moving), channels.take(moving)
        if not len(flows):
            return
        yield flows, channels
        switches = topology.receivers.take(channels)


def count_routes(topology: Topology, ports: ByteArray, senders: Counts, columns: Indices) -> Counts:
    """By channel, the routes to these columns of `ports` from `senders`, which counts the hosts of each switch."""
    routes = np.zeros(topology.missing + 1, np.int64)
    # Switches with equally many hosts go together, so that no weights need be carried along.
    for weight in set(senders.tolist()) - {0}:
        sources = np.flatnonzero(senders == weight)
        for batch in batches(len(columns), 2 * len(sources)):
            some = columns[batch]
            for _, channels in follow(topology, ports, sources.repeat(len(some)), np.tile(some, len(sources))):
                routes += weight * np.bincount(channels, minlength=len(routes))
    return routes


def all_turns(topology: Topology) -> LaneSets:
    """An `open_turns` array that allows every turn on every lane. With it, `lanes_of` tells only which paths arrive."""
    masks = np.full((topology.missing + 1, topology.width), EVERY_BIT)
    masks[topology.missing] = 0
    return masks
