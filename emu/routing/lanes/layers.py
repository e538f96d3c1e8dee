"""Lane fitting: sharing paths among as few layers as can be, so that no layer holds a credit loop.

A *bundle* is the paths that must share a layer (see `bundles.py`). A layer is an order of the channels. A bundle *fits*
a layer if all its turns lead to a later channel, and bundles that fit one order can close no cycle. A bundle may fit
several layers, which leaves room to even them out at the end.

- **First fit** fills one layer at a time. It takes the waiting bundles in order, and admits each whose turns keep the
  layer's graph acyclic.
- **Refitting** then does away with one layer after another. The least needed layer is dropped, and the bundles that
  fitted only there are homeless. Each other layer in turn is built anew for the bundles that fit nowhere else: it takes
  their turns, the most wanted first, and refuses those that would close a cycle. A bundle weighs more each time that it
  is left out, until room is made for it. No path changes, and the work is bounded by a count, not by time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.routing.lanes.bundles import NO_TURN, Bundles
from emu.routing.lanes.orders import AcyclicGraph
from emu.routing.topology import Flags, Indices

_TAKEN, _UNTRIED, _REFUSED = range(3)
"""The states of a turn in the layer being filled. A bundle's state is the highest among its turns."""
_FIRST_BATCH = 64
_LARGEST_BATCH = 8192

_FIRST_WEIGHT = 2
"""The weight with which each bundle starts in refitting. It gains 1 each time that it is left out."""
_FEWEST_LAYERS = 2
"""Bundles are made only when the paths hold a cycle, so one layer is never enough."""

# Work is counted in edges added to a graph. These are what the other steps cost in that unit.
_WORK_PER_REBUILD = 100
_VISITS_PER_WORK = 3
_ENTRIES_PER_WORK = 300


class Layer(NamedTuple):
    """An order of the channels, and the bundles that keep to it."""

    ranks: list[int]
    fits: Flags


def first_fit(bundles: Bundles, first: Layer | None = None) -> Iterator[Layer]:
    """Put each bundle, in turn, into the first layer in which it closes no cycle. Layers come as they are filled."""
    if first is None:
        ranks = list(range(len(bundles.senders)))
        waiting = np.arange(len(bundles))
    else:
        ranks = first.ranks
        waiting = np.flatnonzero(~first.fits)
        yield first
    while len(waiting):
        ranks = _fill(bundles, waiting, ranks)
        fits = bundles.fitting(ranks)
        waiting = waiting[~fits[waiting]]
        yield Layer(ranks, fits)


def kept_layers(bundles: Bundles, old: Indices, needed: int, max_lanes: int) -> Indices | None:
    """Choose a layer for each bundle, keeping its `old` layer where possible. Return None if some bundle fits no layer.

    Layers are filled from the highest down. A bundle with no old layer (a negative number) takes the highest that it
    fits. A bundle that no longer fits its old layer tries the lower ones, as the higher are complete by then.

    One layer more than `needed` is used, if the lanes allow. The paths that have moved go there, and so add no turn to
    the old layers, where they could close cycles with the paths to the non-base LIDs of an LMC (see `multipath`).
    """
    count = min(needed + 1, max_lanes)
    chosen = np.where(old < count, old, -1)
    ranks = list(range(len(bundles.senders)))
    for layer in reversed(range(count)):
        ranks = _fill(bundles, np.concatenate([np.flatnonzero(chosen == layer), np.flatnonzero(chosen < 0)]), ranks)
        asking = (chosen == layer) | (chosen < 0)
        chosen[asking] = np.where(bundles.fitting(ranks)[asking], layer, -1)
    return None if (chosen < 0).any() else chosen


def choose_layers(layers: list[Layer], *, even: bool) -> Indices:
    """Give each bundle a layer that it fits: the first, or with `even` one that evens out the layers' sizes.

    The layers are renumbered so that none is empty.
    """
    fits = np.array([layer.fits for layer in layers])
    choices: Indices = _even_choices(fits) if even else np.argmax(fits, axis=0)
    numbers = np.cumsum(np.bincount(choices) > 0) - 1
    return numbers[choices]


def refit(bundles: Bundles, layers: list[Layer], work: int) -> list[Layer]:
    """Return the fewest layers that are found within a bound on the work. They are never more than those given."""
    while len(layers) > _FEWEST_LAYERS:
        fewer, work = _without_one(bundles, layers, work)
        if fewer is None:
            break
        layers = fewer
    return layers


def _fill(bundles: Bundles, waiting: Indices, ranks: list[int]) -> list[int]:
    """Fill one layer, and return its order.

    numpy screens the bundles in batches, and only those with an untried turn and no refused turn are tried in Python.
    The batches grow while few bundles get through the screen.
    """
    graph = AcyclicGraph(ranks)
    edges = list(zip(bundles.tails.tolist(), bundles.heads.tolist(), strict=True))
    states = bytearray([_UNTRIED]) * len(edges)
    states[NO_TURN] = _TAKEN
    state_array = np.frombuffer(states, np.uint8)
    start = 0
    batch = _FIRST_BATCH
    while start < len(waiting):
        turns = bundles.turns.take(waiting[start : start + batch], axis=1)
        undecided = turns[:, state_array.take(turns).max(axis=0) == _UNTRIED].T.tolist()
        for bundle in undecided:
            if untried := [turn for turn in bundle if states[turn] != _TAKEN]:
                _try_turns(graph, edges, states, untried)
        start += batch
        batch = min(2 * batch, _LARGEST_BATCH) if len(undecided) < _FIRST_BATCH else max(batch // 2, _FIRST_BATCH)
    return graph.ranks


def _try_turns(graph: AcyclicGraph, edges: list[tuple[int, int]], states: bytearray, turns: list[int]) -> None:
    """Add all these turns to the graph, or none."""
    for turn in turns:
        if states[turn] == _REFUSED:
            return
    for count, turn in enumerate(turns):
        if not graph.add(*edges[turn]):
            for added in turns[:count]:
                graph.remove(*edges[added])
            if count and graph.add(*edges[turn]):  # it closes a cycle only together with the others
                graph.remove(*edges[turn])
            else:
                states[turn] = _REFUSED
            return
    for turn in turns:
        states[turn] = _TAKEN


def _even_choices(fits: Flags) -> Indices:
    """Choose layers from `fits`, by [layer, bundle]. Bundles that fit the same layers are shared out together."""
    order = np.lexsort([*np.packbits(fits, axis=0), fits.sum(axis=0)])  # those with the least choice go first
    fits = fits[:, order]
    starts = np.flatnonzero((fits[:, 1:] != fits[:, :-1]).any(axis=0)) + 1
    sizes = [0] * len(fits)
    choices = np.empty(len(order), np.intp)
    for start, stop in zip([0, *starts.tolist()], [*starts.tolist(), len(order)], strict=True):
        for layer, share in _top_up(sizes, np.flatnonzero(fits[:, start]).tolist(), stop - start):
            choices[order[start : start + share]] = layer
            sizes[layer] += share
            start += share
    return choices


def _top_up(sizes: list[int], allowed: list[int], count: int) -> list[tuple[int, int]]:
    """Share `count` bundles among the allowed layers, the emptiest first. Return each layer with its share."""
    rising = sorted(allowed, key=sizes.__getitem__)
    while True:
        level, spare = divmod(count + sum(sizes[layer] for layer in rising), len(rising))
        if level >= sizes[rising[-1]]:
            return [(layer, level - sizes[layer] + (at < spare)) for at, layer in enumerate(rising)]
        rising.pop()


def _without_one(bundles: Bundles, layers: list[Layer], work: int) -> tuple[list[Layer] | None, int]:
    """Return the layers less one, or None if the work runs out first, and the work that is left."""
    fit_counts = np.sum([layer.fits for layer in layers], axis=0, dtype=np.int16)
    dropped = int(np.argmin([np.count_nonzero(layer.fits & (fit_counts == 1)) for layer in layers]))
    fit_counts -= layers[dropped].fits
    layers = layers[:dropped] + layers[dropped + 1 :]
    weights = np.full(len(bundles), _FIRST_WEIGHT, np.float64)  # whole numbers, so their sums are exact
    at = 0
    while not fit_counts.all():
        if work <= 0:
            return None, 0
        weights[fit_counts == 0] += 1
        fit_counts -= layers[at].fits
        homeless = np.flatnonzero(fit_counts == 0)
        layers[at], spent = _rebuild(bundles, homeless, weights[homeless], layers[at].ranks)
        fit_counts += layers[at].fits
        work -= spent
        at = (at + 1) % len(layers)
    return layers, work


def _rebuild(bundles: Bundles, wanting: Indices, weights: NDArray[np.float64], ranks: list[int]) -> tuple[Layer, int]:
    """Build a layer for the `wanting` bundles, starting from the order `ranks`.

    Return it, and the work that it took.
    """
    wanted = bundles.turns.take(wanting, axis=1)
    demand = np.bincount(wanted.ravel(), np.tile(weights, len(wanted)), len(bundles.tails))
    demand[NO_TURN] = -1
    turns = np.argsort(-demand, kind="stable")[:-1]  # NO_TURN sorts last, and is left out.
    graph = AcyclicGraph(ranks)
    for tail, head in zip(bundles.tails[turns].tolist(), bundles.heads[turns].tolist(), strict=True):
        graph.add(tail, head)
    work = _WORK_PER_REBUILD + len(turns) + graph.visits // _VISITS_PER_WORK + bundles.turns.size // _ENTRIES_PER_WORK
    return Layer(graph.ranks, bundles.fitting(graph.ranks)), work
