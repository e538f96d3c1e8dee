"""The routes between all compute hosts, laid a batch of destinations at a time so that each sees the others' load."""

import numpy as np

from emu.routing.analysis.ranking import sender_counts
from emu.routing.analysis.rates import handicaps, route_weights
from emu.routing.analysis.topology import IntArray
from emu.routing.engines.nue.search import Batch, EscapeTree, find_trees
from emu.routing.lanes.channels import Channels, Counts
from emu.routing.lanes.forest import Forest, Masks, forests, lanes_of
from emu.routing.lanes.turns import Indices

_BATCHES = 48
_MOST_WORK_AT_ONCE = 1 << 20
_MOST_WORK_FOR_TWO_PASSES = 50_000_000


class Traffic:
    def __init__(self, channels: Channels) -> None:
        self.channels, topology = channels, channels.topology
        self.senders = sender_counts(topology)
        self._receiving = np.array([not host.node.is_aggregation_node for host in topology.hosts])
        self.work = len(channels.homes) * channels.entering.size
        """The turns that one search for all trees looks at."""
        self.passes = 2 if self.work <= _MOST_WORK_FOR_TWO_PASSES else 1
        capacities = 1 if topology.capacities is None else topology.capacities[channels.senders, channels.ports]
        self._weights = route_weights(capacities)
        self._handicaps = handicaps(self._weights, int(self.senders.sum()))

    def starting(self, hosts: slice | Indices) -> Counts:
        """By [host, switch], the routes that start there."""
        return np.outer(self._receiving[hosts], self.senders)

    def loads(self, trees: IntArray) -> Counts:
        loads: Counts = np.sum([each.loads(self.starting(hosts)) for hosts, each in forests(self.channels, trees)], 0)
        return loads

    def crowding(self, trees: IntArray) -> int:
        """Each route meets the others on each of its channels. The sum is low if paths are short and well spread."""
        loads = self.loads(trees)
        return sum(load * cost for load, cost in zip(loads.tolist(), self._costs(loads).tolist(), strict=True))

    def balanced(self, open_turns: Masks, escape: EscapeTree | None, trees: IntArray) -> IntArray:
        """Take out each of the trees, and lay it again where the load is least."""
        trees, loads = trees.copy(), self.loads(trees)
        for hosts in self._batches(np.arange(len(trees))) * self.passes:
            self._lay(trees, loads, hosts, open_turns, escape)
        return trees

    def nearest(self, open_turns: Masks, escape: EscapeTree | None, wishes: IntArray) -> IntArray:
        """Keep each wished path that is legal, and lay the rest."""
        legal = lanes_of(self.channels, wishes, open_turns) != 0
        trees = np.where(legal, wishes, self.channels.missing)
        loads = self.loads(trees)
        for hosts in self._batches(np.flatnonzero(~legal.all(axis=1))):
            self._lay(trees, loads, hosts, open_turns, escape, wishes[hosts])
        return trees

    def _batches(self, hosts: Indices) -> list[Indices]:
        """The hosts of one switch are dealt to different batches, or they would all take the same way."""
        count = max(min(len(hosts), _BATCHES), len(hosts) * self.channels.entering.size // _MOST_WORK_AT_ONCE)
        return [hosts[start::count] for start in range(min(count, len(hosts)))]

    def _lay(
        self,
        trees: IntArray,
        loads: Counts,
        hosts: Indices,
        open_turns: Masks,
        escape: EscapeTree | None,
        wishes: IntArray | None = None,
    ) -> None:
        channels, starting = self.channels, self.starting(hosts)
        loads -= Forest(channels, trees[hosts]).loads(starting)
        batch = Batch(channels.homes[hosts], self._costs(loads), wishes)
        trees[hosts] = find_trees(channels, open_turns, escape, batch, None if wishes is None else trees[hosts])
        loads += Forest(channels, trees[hosts]).loads(starting)

    def _costs(self, loads: Counts) -> Counts:
        costs: Counts = (loads + 1) * self._weights + self._handicaps
        return costs
