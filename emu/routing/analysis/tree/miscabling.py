"""The cables that a tree seems to lack, and those that seem to be plugged into the wrong switch."""

import collections
from collections.abc import Container, Iterator
from typing import TypeAlias

from emu.routing.analysis.tree.tree import Tree, Uplinks

_Uplinks: TypeAlias = collections.Counter[int]
"""The cables to each parent."""
_Pairs: TypeAlias = list[tuple[int, int]]

_MOST_MOVED = 1


def miscabling(tree: Tree) -> tuple[_Pairs, _Pairs]:
    """The missing cables and the extra ones, as child and parent, once for each cable."""
    missing: _Pairs = []
    extra: _Pairs = []
    for block in tree.blocks:
        differences = _differences(tree, block)
        vacated = sum((lacks for lacks, surplus in differences.values() if surplus), _Uplinks())
        for child, (lacks, surplus) in differences.items():
            # Unless they were swapped with another switch's, many cables elsewhere are a design of their own.
            if surplus.total() <= _MOST_MOVED or (surplus <= vacated and not _is_even(tree, child)):
                missing += [(child, parent) for parent in lacks.elements()]
                extra += [(child, parent) for parent in surplus.elements()]
        missing += _of_thin_children(tree, block, differences.keys())
    return missing, extra


def short_of_uplinks(tree: Tree) -> Iterator[tuple[int, int, int]]:
    """Each switch that has a few uplinks less than most of its block, with its count and theirs.

    This shows a missing cable where its parent cannot be told, as under a director.
    """
    for block in tree.blocks:
        counts = [sum(width for _, width in tree.uplinks[child]) for child in block]
        [(usual, holders)] = collections.Counter(counts).most_common(1)
        if 3 * holders >= 2 * len(block):
            short = zip(block, counts, strict=True)
            yield from ((child, count, usual) for child, count in short if usual - max(1, usual // 4) <= count < usual)


def _is_even(tree: Tree, child: int) -> bool:
    """Whether it has wide bundles of one width to many parents, which no slip would leave."""
    widths = [width for _, width in tree.uplinks[child]]
    return len(widths) > 2 and min(widths) == max(widths) > 1


def _of_thin_children(tree: Tree, block: list[int], known: Container[int]) -> _Pairs:
    """A child with under half of the usual uplinks is so by design, unless it has as much below it as its fellows."""
    [(usual, count)] = collections.Counter(tree.uplinks[child] for child in block).most_common(1)
    if count == len(block) or count < 2 or 2 * count < len(block):
        return []
    model, switches = _Uplinks(dict(usual)), tree.topology.switches
    others = (child for child in block if tree.uplinks[child] != usual and child not in known)
    cables = sorted(len(switches[at].links) for at in block if tree.uplinks[at] == usual)
    below = cables[(count - 1) // 2] - model.total()
    missing: _Pairs = []
    for child in others:
        own = _Uplinks(dict(tree.uplinks[child]))
        if own < model and len(switches[child].links) - own.total() >= below:
            missing += [(child, parent) for parent in (model - own).elements()]
    return missing


def _differences(tree: Tree, block: list[int]) -> dict[int, tuple[_Uplinks, _Uplinks]]:
    """For each child that is not as it should be: what it lacks, and what it has too many."""
    holders = collections.Counter(tree.uplinks[child] for child in block)
    if len(holders) == 1:
        return {}
    fullest = max(sum(width for _, width in uplinks) for uplinks in holders)
    common = [(_Uplinks(dict(uplinks)), count) for uplinks, count in holders.most_common() if count > 1]
    has_pods = _has_pods([model for model, _ in common], holders)
    differences = {}
    for uplinks, child in {tree.uplinks[child]: child for child in block}.items():
        own, designed = _Uplinks(dict(uplinks)), _Uplinks(tree.designed[child])
        model = _nearest(own, [model for model, count in common if count >= 2 * holders[uplinks]])
        if model and model.total() == own.total():  # as many cables as its fellows, but elsewhere
            designed = model if has_pods else own
        elif 2 * designed.total() >= 3 * fullest:  # a stray cable has run two blocks together
            designed = model or own
        elif model and designed == own < model:
            designed = model
        differences[uplinks] = designed - own, own - designed
    return {child: found for child in block if any(found := differences[tree.uplinks[child]])}


def _has_pods(models: list[_Uplinks], holders: collections.Counter[Uplinks]) -> bool:
    """Whether most children keep to sets of parents that do not overlap. Under a director, any line chip will do."""
    sets = {frozenset(model) for model in models}
    pods = [parents for parents in sets if not any(parents < other for other in sets)]
    within = sum(count for uplinks, count in holders.items() if any(dict(uplinks).keys() <= pod for pod in pods))
    return sum(map(len, pods)) == len(frozenset().union(*pods)) and 2 * within >= holders.total()


def _nearest(own: _Uplinks, models: list[_Uplinks]) -> _Uplinks | None:
    """The model that has most in common with `own`, if that is half."""
    near = [model for model in models if 2 * (model & own).total() >= max(model.total(), own.total())]
    return max(near, key=lambda model: (model & own).total(), default=None)
