"""A first layer for large trees, where finding one turn by turn would take most of the time."""

import numpy as np

from emu.routing.analysis.ranking import candidate_rankings, connected_order
from emu.routing.analysis.topology import Topology
from emu.routing.lanes.fit import Layer
from emu.routing.lanes.turns import Bundles

_FEWEST_TURNS = 10_000
_LEAST_PERCENT = 70


def head_start(topology: Topology, bundles: Bundles) -> Layer | None:
    """The layer of the paths that go up and then down, if there are many turns and most bundles are of that kind."""
    if len(bundles.tails) < _FEWEST_TURNS:
        return None
    depths = np.argsort(connected_order(topology, next(candidate_rankings(topology)).depths))
    senders, receivers = depths[bundles.senders], depths[bundles.receivers]
    order = np.argsort(np.where(receivers < senders, -senders, senders + 1), kind="stable")
    ranks = np.argsort(order).tolist()
    fits = bundles.fitting(ranks)
    return Layer(ranks, fits) if 100 * np.count_nonzero(fits) >= _LEAST_PERCENT * len(bundles) else None
