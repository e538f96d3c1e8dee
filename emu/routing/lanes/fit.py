"""First fit, and the choice of one layer for each bundle among those that it fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.routing.lanes.acyclic import AcyclicGraph
from emu.routing.lanes.turns import NO_TURN, Bundles, Flags, Indices

_TAKEN, _UNTRIED, _REFUSED = range(3)
_FIRST_BATCH, _LARGEST_BATCH = 64, 8192


class Layer(NamedTuple):
    """An order of the channels, and the bundles that keep to it."""

    ranks: list[int]
    fits: Flags


def first_fit(bundles: Bundles, first: Layer | None = None) -> Iterator[Layer]:
    """Put each bundle, in turn, into the first layer in which it closes no cycle. Layers come as they are filled."""
    if first is None:
        ranks, waiting = list(range(len(bundles.senders))), np.arange(len(bundles))
    else:
        ranks, waiting = first.ranks, np.flatnonzero(~first.fits)
        yield first
    while len(waiting):
        ranks = _fill(bundles, waiting, ranks)
        fits = bundles.fitting(ranks)
        waiting = waiting[~fits[waiting]]
        yield Layer(ranks, fits)


def kept_layers(bundles: Bundles, old: Indices, needed: int, max_lanes: int) -> Indices | None:
    """For each bundle its `old` layer, or if that is negative the highest that it fits. None if one fits nowhere.

    There is one layer more than is `needed`, if the lanes allow. So the paths that have moved add no turn to the old
    layers, where they would close cycles with the paths to ports' further LIDs.
    """
    count = min(needed + 1, max_lanes)
    homes = np.where(old < count, old, -1)
    ranks = list(range(len(bundles.senders)))
    for layer in reversed(range(count)):
        ranks = _fill(bundles, np.concatenate([np.flatnonzero(homes == layer), np.flatnonzero(homes < 0)]), ranks)
        asking = (homes == layer) | (homes < 0)
        homes[asking] = np.where(bundles.fitting(ranks)[asking], layer, -1)
    return None if (homes < 0).any() else homes


def _fill(bundles: Bundles, waiting: Indices, ranks: list[int]) -> list[int]:
    """One layer of first fit. Only bundles with an untried turn and no refused one are looked at in Python."""
    graph = AcyclicGraph(ranks)
    edges = list(zip(bundles.tails.tolist(), bundles.heads.tolist(), strict=True))
    states = bytearray([_UNTRIED]) * len(edges)
    states[NO_TURN] = _TAKEN
    state_array = np.frombuffer(states, np.uint8)
    start, batch = 0, _FIRST_BATCH
    while start < len(waiting):
        turns = bundles.turns.take(waiting[start : start + batch], axis=1)
        undecided = turns[:, state_array.take(turns).max(axis=0) == _UNTRIED].T.tolist()
        for bundle in undecided:
            if untried := [turn for turn in bundle if states[turn]]:
                _try_turns(graph, edges, states, untried)
        start += batch
        batch = min(2 * batch, _LARGEST_BATCH) if len(undecided) < _FIRST_BATCH else max(batch // 2, _FIRST_BATCH)
    return graph.ranks


def _try_turns(graph: AcyclicGraph, edges: list[tuple[int, int]], states: bytearray, turns: list[int]) -> None:
    """Take all the turns or none."""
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


def choose_layers(layers: list[Layer], *, even: bool) -> Indices:
    """For each bundle a layer that it fits: the first, or one that evens out their sizes. No number is skipped."""
    fits = np.array([layer.fits for layer in layers])
    choices: Indices = _even_choices(fits) if even else np.argmax(fits, axis=0)
    numbers = np.cumsum(np.bincount(choices) > 0) - 1
    return numbers[choices]


def _even_choices(fits: Flags) -> Indices:
    order = np.lexsort([*np.packbits(fits, axis=0), fits.sum(axis=0)])  # those with the least choice go first
    fits = fits[:, order]
    starts = np.flatnonzero((fits[:, 1:] != fits[:, :-1]).any(axis=0)) + 1
    sizes, choices = [0] * len(fits), np.empty(len(order), np.intp)
    for start, stop in zip([0, *starts.tolist()], [*starts.tolist(), len(order)], strict=True):
        for layer, share in _top_up(sizes, np.flatnonzero(fits[:, start]).tolist(), stop - start):
            choices[order[start : start + share]] = layer
            sizes[layer] += share
            start += share
    return choices


def _top_up(sizes: list[int], allowed: list[int], count: int) -> list[tuple[int, int]]:
    """Share `count` among the allowed layers as water would: the emptiest rise to one level."""
    rising = sorted(allowed, key=sizes.__getitem__)
    while True:
        level, spare = divmod(count + sum(sizes[layer] for layer in rising), len(rising))
        if level >= sizes[rising[-1]]:
            return [(layer, level - sizes[layer] + (at < spare)) for at, layer in enumerate(rising)]
        rising.pop()
