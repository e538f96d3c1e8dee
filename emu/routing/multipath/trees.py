"""A tree of paths for each further LID of a port, as far from the trees of its other LIDs as the cabling allows.

A tree grows outward from the port, in the order of the base tree's distances. A switch may send to any neighbour that
is nearer, if the path gets no longer. Of those, it takes the one whose path shares the fewest cables, and then the
fewest switches, with the paths on which it has carried packets for the port's earlier LIDs. Ties are broken in turn:
- by the last cable, in an order that all switches share, so that a tree leaves the other last cables to later trees;
- by the next port after the base LID's, so that each offset is as well balanced as the base.

A switch without hosts chooses before it knows whose packets it will carry. So if paths still share a cable, the tree is
grown again, and such a switch then keeps away from the earlier paths of a *client*: a source that it served badly.

After a change, the entries that the switches hold come before all that. Only those move that the rules no longer allow.
"""

from collections import deque
from collections.abc import Mapping

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import End
from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.turns import Indices
from emu.routing.multipath.base_paths import BasePaths, in_batches
from emu.routing.multipath.choices import ALL_LEVELS, Rules
from emu.routing.multipath.order import channel_order

_TREES_COMPARED = 7
"""A tree keeps away from this many before it, so that the work grows only as the number of LIDs."""
_REGROWTHS = 2
_PORT_VALUES = 256
_SHARED_CABLE = 64  # in shared switches
_MOVED = 1 << 16
_CLOSED = 1 << 20
_NO_HOP, _NO_EARLIER_HOP = 0xFFFFFFFF, 0x7FFFFFFF


def add_trees(
    topology: Topology, routing: Routing, wanted: set[int], held: ByteArray | None, weights: Mapping[End, int]
) -> bool:
    """Rewrite the `wanted` LIDs' columns, which are copies of their base LIDs'. False if they must stay so.

    `held` has the entries to keep, by [switch of `topology`, LID].
    """
    channels, tables = Channels(topology), routing.tables
    if not channels.count:
        return True
    every_lid = topology.with_every_lid().hosts
    routed = [host for host in every_lid if host.lid not in wanted]
    further = [host for host in every_lid if host.lid in wanted]
    earlier = None if held is None else attrs.evolve(tables, rows=topology.index, ports=held)
    if (order := channel_order(channels, routing, routed, earlier, further)) is None:
        return False
    rules = Rules(channels, order, weights)
    for base in in_batches(channels, tables, [host for host in topology.hosts if host.guid in tables.lmcs]):
        grower = _Grower(channels, rules, base)
        for offset in range(1, 1 << max(tables.lmcs[host.guid] for host in base.hosts)) if base.rings else ():
            lids = base.lids ^ offset
            kept = None if held is None else base.exits_by(held.take(lids, axis=1, mode="clip"))
            exits = grower.next_tree(offset, kept)
            if order.escapes:  # a path that takes one must be the base LID's all the way
                exits = rules.keep(base, exits, base.exits)
            if kept is not None:
                exits = rules.keep(base, kept, exits)
            chosen = [host.lid ^ offset in wanted and not offset >> tables.lmcs[host.guid] for host in base.hosts]
            place, taken = np.ix_(base.rows, lids[chosen]), exits.reshape(len(lids), -1)[chosen].T
            tables.ports[place] = np.where(taken < channels.count, channels.ports.take(taken), tables.ports[place])
    return True


class _Grower:
    """Of the trees for one batch of ports. A tree is the channel of each entry."""

    def __init__(self, channels: Channels, rules: Rules, base: BasePaths) -> None:
        self._channels, self._open_turns, self._base = channels, rules.open_turns, base
        self._rings = rules.choices(base)
        self._latest = base.exits
        self._hop_codes = (channels.senders * _PORT_VALUES + channels.ports).astype(np.uint32)
        self._has_hosts = np.tile(channels.has_hosts, len(base.hosts))
        self._earlier_paths: deque[NDArray[np.uint32]] = deque(maxlen=_TREES_COMPARED)
        self._arrivals = np.zeros((len(base.hosts), channels.width), np.intp)
        """By [port, slot of the last channel]: the paths so far that end that way."""
        self._slots_after_base = self._arrivals
        last_channels = channels.entering[[host.switch for host in base.hosts]] < channels.count
        self._most_apart = 0 if channels.has_hosts.all() else int(last_channels.sum(axis=1).max())
        """Past this many trees, paths must share a cable, and growing again is of no use."""

    def next_tree(self, offset: int, held: Indices | None) -> Indices:
        """`held` has each entry's channel before a change."""
        base, own = self._base, np.arange(len(self._latest))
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
        base, exits, width = self._base, self._latest, self._channels.width
        senders, last = self._passed_on(np.add, self._has_hosts.astype(np.intp), exits), base.rings[0]
        np.add.at(self._arrivals, (last // base.switch_count, self._channels.slots[exits[last]]), senders[last])
        if not self._earlier_paths:
            self._slots_after_base = (np.arange(width) - self._arrivals.argmax(axis=1)[:, None]) % width
        paths = self._paths(exits, _NO_EARLIER_HOP)
        paths[:, senders == 0] = _NO_EARLIER_HOP
        self._earlier_paths.append(paths)

    def _grow(self, offset: int, held: Indices | None, clients: Indices) -> Indices:
        base, channels = self._base, self._channels
        preference = np.lexsort((self._slots_after_base, self._arrivals)).argsort(axis=1)
        exits, open_levels = base.exits.copy(), np.full(len(base.exits), ALL_LEVELS, np.uint16)
        paths, endings = np.full((len(self._rings), len(exits)), _NO_HOP, np.uint32), np.zeros_like(exits)
        for place, (entries, taken, onward, starts, counts, after_base) in enumerate(self._rings):
            levels = open_levels.take(onward) & self._open_turns.take(channels.turns(taken, exits.take(onward)))
            proposed = np.vstack([paths[:place].take(onward, axis=1), self._hop_codes.take(taken)])
            cost = np.where((base.levels.take(entries) & ~levels != 0) | (levels == 0), _CLOSED, 0)
            for earlier in self._earlier_paths:
                differences = proposed ^ earlier[: place + 1].take(clients.take(entries), axis=1)
                cost += _SHARED_CABLE * (differences == 0).sum(axis=0) + (differences < _PORT_VALUES).sum(axis=0)
                cost += _SHARED_CABLE // 2 * (differences[-1] == 0)  # no switch further on can mend the first hop
            if held is not None:
                cost += _MOVED * (held.take(entries) != taken)
            ending = endings[onward] if place else preference[entries // base.switch_count, channels.slots[taken]]
            cost = (cost * _PORT_VALUES + ending) * _PORT_VALUES + (after_base - offset) % counts
            best = np.minimum.reduceat(cost * len(cost) + np.arange(len(cost)), starts) % len(cost)
            ring = entries.take(best)
            exits[ring], open_levels[ring], endings[ring] = taken.take(best), levels.take(best), ending.take(best)
            paths[: place + 1, ring] = proposed.take(best, axis=1)
        return exits

    def _passed_on(self, combine: np.ufunc, values: Indices, exits: Indices) -> Indices:
        """Each entry's value, combined in place with those of all the entries whose paths meet it."""
        for ring in reversed(self._base.rings):
            combine.at(values, self._base.next_entry(ring, exits.take(ring)), values.take(ring))
        return values

    def _paths(self, exits: Indices, no_hop: int) -> NDArray[np.uint32]:
        """By [ring, entry]: the switch and the port by which the entry's path leaves that ring."""
        paths = np.full((len(self._rings), len(exits)), no_hop, np.uint32)
        for place, ring in enumerate(self._base.rings):
            taken = exits.take(ring)
            paths[:place, ring] = paths[:place].take(self._base.next_entry(ring, taken), axis=1)
            paths[place, ring] = self._hop_codes.take(taken)
        return paths
