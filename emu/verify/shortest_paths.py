"""Traffic that is spread over all shortest paths, each of which takes a part in proportion to its cables' rates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray
from emu.verify.choices import Amounts
from emu.verify.distances import distances
from emu.verify.forwarding import batches
from emu.verify.wiring import Indices, Wiring


class _Ring(NamedTuple):
    """The steps towards the goals that start equally far from them. A cell is `goal * switch_count + switch`."""

    tail: Indices
    head: Indices
    channel: Indices
    part: Amounts
    """Of the traffic in the tail's cell."""


class Loads(NamedTuple):
    """By channel."""

    traffic: Amounts
    receivers: Amounts
    """The ports that some of it is for."""


class ShortestPaths:
    """From every switch to each of some goals. The loads are the betweenness, as Brandes computes it."""

    def __init__(self, wiring: Wiring, goals: Indices, hops: ByteArray) -> None:
        """`hops` is by [goal, switch]."""
        self.goals = goals
        self._channel_count = wiring.channel_count
        self._at_goal = hops == 0
        hops_before = hops.take(wiring.channel_switch, axis=1)
        lengths = hops_before * (hops.take(wiring.channel_peer, axis=1) < hops_before)
        weights = wiring.channel_rates / wiring.channel_rates.max(initial=1)
        paths = self._at_goal.astype(np.float64).ravel()
        self._rings: list[_Ring] = []
        for length in range(1, int(lengths.max(initial=0)) + 1):
            channel = np.flatnonzero(lengths == length)
            starts = np.arange(len(goals) + 1) * wiring.channel_count
            counts = np.diff(channel.searchsorted(starts))
            channel -= starts[:-1].repeat(counts)
            first_cell = (np.arange(len(goals)) * wiring.switch_count).repeat(counts)
            tail = wiring.channel_switch.take(channel)
            tail += first_cell
            head = wiring.channel_peer.take(channel)
            head += first_cell
            part = paths.take(head)
            part *= weights.take(channel)
            np.add.at(paths, tail, part)
            part /= paths.take(tail)
            self._rings.append(_Ring(tail, head, channel, part))

    def loads(self, demand: Amounts | Indices, ports: Indices) -> Loads:
        """If each switch sends `demand[goal, switch]`. `ports` is by goal."""
        flows = demand.astype(np.float64).ravel()
        ports_by_cell = ports.astype(np.float64).repeat(demand.shape[1])
        loads = Loads(np.zeros(self._channel_count), np.zeros(self._channel_count))
        for tail, head, channel, part in reversed(self._rings):
            crossing = flows.take(tail) * part
            np.add.at(loads.receivers, channel, (ports_by_cell * (flows > 0)).take(tail))
            np.add.at(loads.traffic, channel, crossing)
            np.add.at(flows, head, crossing)
        return loads

    def arriving(self, passing: Amounts) -> Amounts:
        """By [goal, switch], the share of the traffic that gets there if each channel lets `passing` of it through.

        What leaves by a channel is held to the lesser of that channel's share and the share from the next switch on.
        """
        shares: Amounts = self._at_goal.astype(np.float64).ravel()
        for tail, head, channel, part in self._rings:
            np.add.at(shares, tail, part * np.minimum(passing.take(channel), shares.take(head)))
        return shares.reshape(self._at_goal.shape)


def shortest_paths(wiring: Wiring, goals: Indices) -> Iterator[ShortestPaths]:
    """For a batch of the goals at a time."""
    hops = distances(wiring, goals, np.arange(wiring.switch_count))
    return (ShortestPaths(wiring, goals[batch], hops[batch]) for batch in batches(len(goals), wiring.channel_count))
