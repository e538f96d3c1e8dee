"""A search that does away with one layer after another.

The least needed layer is dropped, and the bundles that fitted only there are left out. Each other layer in turn is
then built anew for the bundles that fit nowhere else: it takes their turns, the most wanted first, and refuses those
that would close a cycle. A bundle weighs more each time that it is left out, until room is made for it.
"""

import numpy as np
from numpy.typing import NDArray

from emu.routing.lanes.acyclic import AcyclicGraph
from emu.routing.lanes.fit import Layer
from emu.routing.lanes.turns import NO_TURN, Bundles, Indices

_FIRST_WEIGHT = 2
_FEWEST_LAYERS = 2
"""Bundles are only made of paths that hold a cycle."""

# Work is counted in edges added to a graph. These are what the other steps cost in that unit.
_WORK_PER_REBUILD = 100
_VISITS_PER_WORK = 3
_ENTRIES_PER_WORK = 300


def refit(bundles: Bundles, layers: list[Layer], work: int) -> list[Layer]:
    """The fewest layers found within a bound on the work. They are never more than those given."""
    while len(layers) > _FEWEST_LAYERS:
        fewer, work = _without_one(bundles, layers, work)
        if fewer is None:
            break
        layers = fewer
    return layers


def _without_one(bundles: Bundles, layers: list[Layer], work: int) -> tuple[list[Layer] | None, int]:
    homes = np.sum([layer.fits for layer in layers], axis=0, dtype=np.int16)
    dropped = int(np.argmin([np.count_nonzero(layer.fits & (homes == 1)) for layer in layers]))
    homes -= layers[dropped].fits
    layers = layers[:dropped] + layers[dropped + 1 :]
    weights = np.full(len(bundles), _FIRST_WEIGHT, np.float64)  # whole numbers, so their sums are exact
    at = 0
    while not homes.all():
        if work <= 0:
            return None, 0
        weights[homes == 0] += 1
        homes -= layers[at].fits
        homeless = np.flatnonzero(homes == 0)
        layers[at], spent = _rebuild(bundles, homeless, weights[homeless], layers[at].ranks)
        homes += layers[at].fits
        work -= spent
        at = (at + 1) % len(layers)
    return layers, work


def _rebuild(bundles: Bundles, wanting: Indices, weights: NDArray[np.float64], ranks: list[int]) -> tuple[Layer, int]:
    wanted = bundles.turns.take(wanting, axis=1)
    demand = np.bincount(wanted.ravel(), np.tile(weights, len(wanted)), len(bundles.tails))
    demand[NO_TURN] = -1
    turns = np.argsort(-demand, kind="stable")[:-1]
    graph = AcyclicGraph(ranks)
    for tail, head in zip(bundles.tails[turns].tolist(), bundles.heads[turns].tolist(), strict=True):
        graph.add(tail, head)
    work = _WORK_PER_REBUILD + len(turns) + graph.visits // _VISITS_PER_WORK + bundles.turns.size // _ENTRIES_PER_WORK
    return Layer(graph.ranks, bundles.fitting(graph.ranks)), work
