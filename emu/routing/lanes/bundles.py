"""Paths as lists of turns, which is what lane fitting works on.

A *bundle* is the paths that must share a layer: a single path, or for LASH a path and its way back.

Only the turns that lie on some cycle of the channel dependency graph can be part of a credit loop. So only those
turns are listed, and they and their channels are numbered anew without gaps. On a tree that leaves few or none.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import RoutingError
from emu.fabric.tables import ByteArray
from emu.routing.lanes.orders import between_cycles
from emu.routing.topology import Flags, Indices, IntArray, Topology

TurnNumbers: TypeAlias = NDArray[np.unsignedinteger[Any]]

NO_TURN = 0
_ENTRIES_AT_ONCE = 1 << 16
_MOST_LISTED_HOPS = 500_000_000
"""The limit on paths times hops. A listed turn takes up to 4 bytes, so this is about 2 GB."""


@attrs.frozen(eq=False, repr=False)
class Bundles:
    """The turns of each bundle. Turns count from 1."""

    turns: TurnNumbers
    """The turns by [index within the bundle, bundle], padded with NO_TURN."""
    tails: Indices
    """The channel that each turn comes from."""
    heads: Indices
    """The channel that each turn leads to."""
    senders: Indices
    """The switch that each channel leaves."""
    receivers: Indices

    def __len__(self) -> int:
        return int(self.turns.shape[1])

    def fitting(self, ranks: list[int]) -> Flags:
        """For each bundle, whether it only ever turns to a channel of higher rank. Such bundles hold no cycle."""
        rank = np.array(ranks)
        descending = rank[self.tails] > rank[self.heads]
        blocked = np.zeros(len(self), np.bool_)
        for place in self.turns:
            blocked |= descending.take(place)
        return ~blocked


class Dependencies:
    """The channel dependency graph of the paths from some switches to every destination."""

    def __init__(self, peers: IntArray, exits: ByteArray, sources: Indices) -> None:
        """An *exit* is a port, or for LASH a link of parallel cables.

        `peers` is the switch behind [switch, exit] or -1, and `exits` is the exit taken by [destination, switch].
        """
        self._switch_count, self._exit_count = peers.shape
        self._peers = peers
        self._exits = exits
        taken = np.zeros(peers.size * self._exit_count, np.bool_)
        for _, onward, codes in self._steps():
            taken[codes[self._reached(onward, sources) & (codes >= 0)]] = True
        codes = np.flatnonzero(taken)
        tails, exit_after = np.divmod(codes, self._exit_count)
        heads = peers.ravel()[tails] * self._exit_count + exit_after
        cyclic = _on_cycles(tails, heads, peers.size)
        self._codes = codes[cyclic]
        self._tails = tails[cyclic]
        self._heads = heads[cyclic]

    @classmethod
    def of_tables(cls, topology: Topology, ports: ByteArray) -> "Dependencies":
        """The graph of the paths from every switch with hosts, under entries by [switch, destination]."""
        exit_count = max(switch.port_count for switch in topology.switches) + 1
        exits = ports.T.copy()
        exits[exits >= exit_count] = 0
        return cls(topology.peers[:, :exit_count].copy(), exits, np.flatnonzero(topology.has_hosts))

    @property
    def has_cycle(self) -> bool:
        return len(self._codes) > 0

    def bundles(self, *paths: tuple[Indices, Indices]) -> Bundles:
        """List some paths. Each argument holds sources and destinations, and bundle n has path n of every argument."""
        kind = np.min_scalar_type(len(self._codes))
        numbers = np.zeros(self._peers.size * self._exit_count + 1, kind)  # The spare entry serves code -1.
        numbers[self._codes] = np.arange(1, len(self._codes) + 1)
        turn_at = np.empty(self._exits.size, kind)
        onward_at = np.empty(self._exits.size, np.int32)
        for first, onward, codes in self._steps():
            turn_at[first : first + len(codes)] = numbers[codes]
            onward_at[first : first + len(codes)] = np.where(codes >= 0, onward + first, -1)
        starts = [destinations * self._switch_count + sources for sources, destinations in paths]
        turns = _collect_turns(starts, turn_at, onward_at, self._switch_count)
        # Routes mostly take low exits before high ones, so this numbering is close to a topological order.
        switches, exits = np.divmod(np.stack([self._tails, self._heads]), self._exit_count)
        channels, ends = np.unique((exits * self._switch_count + switches).ravel(), return_inverse=True)
        tails, heads = np.insert(ends.reshape(2, -1), NO_TURN, 0, axis=1)
        exits, senders = np.divmod(channels, self._switch_count)
        return Bundles(turns, tails, heads, senders, self._peers[senders, exits].astype(np.intp))

    def _steps(self) -> Iterator[tuple[int, Indices, Indices]]:
        """Yield the entries, which are by [destination, switch], in blocks.

        A block is the number of its first entry, each entry's next entry within the block, and the code of the turn
        that each entry's packets take at the next switch. -1 stands for none. A code is a flat index by [switch, exit,
        next exit].
        """
        count = self._switch_count
        width = self._exit_count
        block = max(1, _ENTRIES_AT_ONCE // count)
        for start in range(0, len(self._exits), block):
            exits = self._exits[start : start + block]
            channels = exits + np.arange(count) * width
            peers = self._peers.take(channels)
            onward = np.where(peers >= 0, peers + np.arange(len(exits))[:, None] * count, -1).ravel()
            turning = (onward >= 0) & (onward.take(onward) >= 0)
            yield start * count, onward, np.where(turning, channels.ravel() * width + exits.take(onward), -1)

    def _reached(self, onward: Indices, sources: Indices) -> Flags:
        reached = np.zeros(len(onward) + 1, np.bool_)  # The spare entry takes the -1 of paths that end.
        reached[:-1].reshape(-1, self._switch_count)[:, sources] = True
        fresh = reached[:-1]
        while fresh.any():
            before = reached.copy()
            reached[onward[fresh]] = True
            fresh = (reached & ~before)[:-1]
        return reached[:-1]


def require_room(topology: Topology, path_count: int) -> None:
    """Refuse, before any memory is taken, to list more turns than a machine can be expected to hold."""
    hops = int(topology.hops.max())
    if path_count * hops > _MOST_LISTED_HOPS:
        raise RoutingError(
            f"{path_count:,} paths of up to {hops} hops are too many to share among lanes "
            f"(the limit is {_MOST_LISTED_HOPS:,} hops in all); updn needs no lanes"
        )


def _collect_turns(starts: list[Indices], turn_at: TurnNumbers, onward_at: IntArray, most_hops: int) -> TurnNumbers:
    """Walk the paths, a block of bundles at a time so that little but the result takes memory."""
    count = len(starts[0])
    blocks = {
        first: _walk([start[first : first + _ENTRIES_AT_ONCE] for start in starts], turn_at, onward_at, most_hops)
        for first in range(0, count, _ENTRIES_AT_ONCE)
    }
    table = np.zeros((max(map(len, blocks.values())), count), turn_at.dtype)
    while blocks:
        first, block = blocks.popitem()
        table[: len(block), first : first + _ENTRIES_AT_ONCE] = block
    return table


def _walk(starts: list[Indices], turn_at: TurnNumbers, onward_at: IntArray, most_hops: int) -> TurnNumbers:
    """List the turns of one block of bundles, in the layout of `Bundles.turns`."""
    lengths = np.zeros(len(starts[0]), np.intp)
    found = []
    for entries in starts:
        bundles = np.arange(len(entries))
        for _ in range(most_hops):
            turns = turn_at.take(entries)
            listed = turns != NO_TURN
            turning = bundles[listed]
            found.append((lengths[turning], turning, turns[listed]))
            lengths[turning] += 1
            onward = onward_at.take(entries)
            bundles, entries = bundles[onward >= 0], onward[onward >= 0].astype(np.intp)
            if not len(entries):
                break
        else:
            raise RoutingError("the tables hold a forwarding loop, which no choice of lanes can mend")
    table = np.zeros((lengths.max(), len(lengths)), turn_at.dtype)
    for places, turning, turns in found:
        table[places, turning] = turns
    return table


def _on_cycles(tails: Indices, heads: Indices, channel_count: int) -> Indices:
    """The edges that lie within a strongly connected component."""
    edges = between_cycles(channel_count, tails, heads)  # This settles a large tree without a loop in Python.
    tails, heads = tails[edges], heads[edges]
    component = np.array(_components(tails.tolist(), heads.tolist(), channel_count if len(edges) else 0))
    return edges.compress(component[tails] == component[heads])


def _components(tails: list[int], heads: list[int], count: int) -> list[int]:
    """Name each vertex's strongly connected component, by Kosaraju's method. networkx takes longer just to import."""
    after: list[list[int]] = [[] for _ in range(count)]
    before: list[list[int]] = [[] for _ in range(count)]
    for tail, head in zip(tails, heads, strict=True):
        after[tail].append(head)
        before[head].append(tail)
    seen = [False] * count
    finished = []
    stack = list(dict.fromkeys(tails))
    while stack:
        node = stack.pop()
        if node < 0:
            finished.append(~node)
        elif not seen[node]:
            seen[node] = True
            stack.append(~node)
            stack += after[node]
    component = [-1] * count
    for root in reversed(finished):
        stack = [root]
        while stack:
            node = stack.pop()
            if component[node] < 0:
                component[node] = root
                stack += before[node]
    return component
