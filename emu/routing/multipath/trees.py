"""A tree of paths for each further LID of a port, as far from the trees of its other LIDs as the cabling allows.

A tree grows outward from the port, in the order of the base tree's distances. A switch may send to any neighbour that
is nearer, if the path gets no longer. Of those neighbours, it takes the one whose path shares the fewest cables, and
then the fewest switches, with the paths on which it has carried packets for the port's earlier LIDs. Ties are broken in
this order:
- by the last cable, in an order that all switches share, so that a tree leaves the other last cables to later trees;
- by the next port after the base LID's, so that each offset is as well balanced as the base.

A switch without hosts chooses before it knows whose packets it will carry. So if paths still share a cable, the tree is
grown again, and such a switch then keeps away from the earlier paths of a *client*: a source that it served badly.

After a change, keeping the entries that the switches hold matters most. An entry moves only if the rules forbid it.
"""

from collections import deque
from collections.abc import Mapping

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import End
from emu.fabric.tables import ByteArray
from emu.routing.contract import Routing
from emu.routing.multipath.base_paths import BasePaths, in_batches
from emu.routing.multipath.rules import ALL_LEVELS, Rules, channel_order
from emu.routing.topology import PORT_VALUES, Indices, Topology

_TREES_COMPARED = 7
"""A tree keeps away from this many earlier trees, so that the work is linear in the number of LIDs."""
_REGROWTHS = 2
"""How often a tree is grown again while its paths share a cable with earlier trees."""
_SHARED_CABLE = 64
"""A shared cable costs as much as this many shared switches."""
_MOVED = 1 << 16
"""The cost, in shared switches, of changing an entry that a switch holds."""
_CLOSED = 1 << 20
"""The cost of a choice that the rules forbid."""
_NO_HOP, _NO_EARLIER_HOP = 0xFFFFFFFF, 0x7FFFFFFF
"""The padding of new and of earlier paths. They differ, so that padding never counts as a shared hop."""


def add_trees(
    topology: Topology, routing: Routing, wanted: set[int], held: ByteArray | None, weights: Mapping[End, int]
) -> bool:
    """Give the `wanted` LIDs paths of their own. Their columns of the tables start as copies of their base LIDs'.

    Return False, and change nothing, if no other paths are known to be safe. `held` has the entries to keep, by [switch
    of `topology`, LID].
    """
    tables = routing.tables
    if not topology.channel_count:
        return True
    every_lid = topology.with_every_lid().hosts
    routed = [host for host in every_lid if host.lid not in wanted]
    further = [host for host in every_lid if host.lid in wanted]
    earlier = None if held is None else attrs.evolve(tables, rows=topology.index, ports=held)
    if (order := channel_order(topology, routing, routed, earlier, further)) is None:
        return False
    rules = Rules(topology, order, weights)
    for base in in_batches(topology, tables, [host for host in topology.hosts if host.guid in tables.lmcs]):
        grower = _Grower(topology, rules, base)
        for offset in range(1, 1 << max(tables.lmcs[host.guid] for host in base.hosts)) if base.shells else ():
            lids = base.lids ^ offset
            kept = None if held is None else base.exits_by(held.take(lids, axis=1, mode="clip"))
            exits = grower.next_tree(offset, kept)
            if order.escapes:  # A path that takes an escape must follow the base tree all the way.
                exits = rules.keep(base, exits, base.exits)
            if kept is not None:
                exits = rules.keep(base, kept, exits)
            chosen = [host.lid ^ offset in wanted and not offset >> tables.lmcs[host.guid] for host in base.hosts]
            place = np.ix_(base.rows, lids[chosen])
            taken = exits.reshape(len(lids), -1)[chosen].T
            tables.ports[place] = np.where(
                taken < topology.channel_count, topology.ports.take(taken), tables.ports[place]
            )
    return True


class _Grower:
    """Grows the trees for one batch of ports, one offset after another."""

    def __init__(self, topology: Topology, rules: Rules, base: BasePaths) -> None:
        self._topology = topology
        self._open_turns = rules.open_turns
        self._base = base
        self._shells = rules.choices(base)
        self._latest = base.exits
        self._hop_codes = (topology.senders * PORT_VALUES + topology.ports).astype(np.uint32)
        self._has_hosts = np.tile(topology.has_hosts, len(base.hosts))
        self._earlier_paths: deque[NDArray[np.uint32]] = deque(maxlen=_TREES_COMPARED)
        self._arrivals = np.zeros((len(base.hosts), topology.width), np.intp)
        """By [port, slot of the last channel], the paths so far that end that way."""
        self._slots_after_base = self._arrivals
        last_channels = topology.entering[[host.switch for host in base.hosts]] < topology.channel_count
        self._most_apart = 0 if topology.has_hosts.all() else int(last_channels.sum(axis=1).max())
        """Past this many trees, paths must share a cable, and growing again is of no use."""

    def next_tree(self, offset: int, held: Indices | None) -> Indices:
        """Grow the trees for the LIDs at this offset. `held` has each entry's channel before a change."""
        base = self._base
        own = np.arange(len(self._latest))
        self._remember_latest()
        best = exits = self._grow(offset, held, clients := own)
        fewest = np.full(len(base.hosts), _CLOSED)
        for attempt in range(_REGROWTHS + 1) if offset < self._most_apart else ():
            paths = self._paths(exits, _NO_HOP)
            shared = sum((paths == earlier).sum(axis=0) for earlier in self._earlier_paths) * self._has_hosts
            totals = shared.reshape(len(base.hosts), -1).sum(axis=1)
            best = np.where((totals < fewest).repeat(base.switch_count), exits, best)
            fewest = np.minimum(fewest, totals)
            if attempt == _REGROWTHS or not fewest.any():
                break
            ill_served = self._passed_on(np.maximum, np.where(shared > 0, own, -1), exits)
            clients = np.where(self._has_hosts | (ill_served < 0), clients, ill_served)
            exits = self._grow(offset, held, clients)
        self._latest = best
        return best

    def _remember_latest(self) -> None:
        base = self._base
        exits = self._latest
        width = self._topology.width
        senders = self._passed_on(np.add, self._has_hosts.astype(np.intp), exits)
        last = base.shells[0]
        np.add.at(self._arrivals, (last // base.switch_count, self._topology.entry_slots[exits[last]]), senders[last])
        if not self._earlier_paths:
            self._slots_after_base = (np.arange(width) - self._arrivals.argmax(axis=1)[:, None]) % width
        paths = self._paths(exits, _NO_EARLIER_HOP)
        paths[:, senders == 0] = _NO_EARLIER_HOP
        self._earlier_paths.append(paths)

    def _grow(self, offset: int, held: Indices | None, clients: Indices) -> Indices:
        base = self._base
        topology = self._topology
        preference = np.lexsort((self._slots_after_base, self._arrivals)).argsort(axis=1)
        exits = base.exits.copy()
        open_levels = np.full(len(base.exits), ALL_LEVELS, np.uint16)
        paths = np.full((len(self._shells), len(exits)), _NO_HOP, np.uint32)
        endings = np.zeros_like(exits)
        for place, (entries, taken, onward, starts, counts, after_base) in enumerate(self._shells):
            levels = open_levels.take(onward) & self._open_turns.take(topology.turn(taken, exits.take(onward)))
            proposed = np.vstack([paths[:place].take(onward, axis=1), self._hop_codes.take(taken)])
            cost = np.where((base.levels.take(entries) & ~levels != 0) | (levels == 0), _CLOSED, 0)
            for earlier in self._earlier_paths:
                differences = proposed ^ earlier[: place + 1].take(clients.take(entries), axis=1)
                cost += _SHARED_CABLE * (differences == 0).sum(axis=0) + (differences < PORT_VALUES).sum(axis=0)
                cost += _SHARED_CABLE // 2 * (differences[-1] == 0)  # no switch further on can mend the first hop
            if held is not None:
                cost += _MOVED * (held.take(entries) != taken)
            ending = endings[onward] if place else preference[entries // base.switch_count, topology.entry_slots[taken]]
            # The two tie-breakers go into the low digits, and then the index, so that one minimum picks each choice.
            cost = (cost * PORT_VALUES + ending) * PORT_VALUES + (after_base - offset) % counts
            best = np.minimum.reduceat(cost * len(cost) + np.arange(len(cost)), starts) % len(cost)
            shell = entries.take(best)
            exits[shell] = taken.take(best)
            open_levels[shell] = levels.take(best)
            endings[shell] = ending.take(best)
            paths[: place + 1, shell] = proposed.take(best, axis=1)
        return exits

    def _passed_on(self, combine: np.ufunc, values: Indices, exits: Indices) -> Indices:
        """Combine each entry's value, in place, with those of all the entries whose paths meet it."""
        for shell in reversed(self._base.shells):
            combine.at(values, self._base.next_entry(shell, exits.take(shell)), values.take(shell))
        return values

    def _paths(self, exits: Indices, no_hop: int) -> NDArray[np.uint32]:
        """By [shell, entry], a code for the switch and the port by which the entry's path leaves that shell."""
        paths = np.full((len(self._shells), len(exits)), no_hop, np.uint32)
        for place, shell in enumerate(self._base.shells):
            taken = exits.take(shell)
            paths[:place, shell] = paths[:place].take(self._base.next_entry(shell, taken), axis=1)
            paths[place, shell] = self._hop_codes.take(taken)
        return paths
