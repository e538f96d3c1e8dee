"""The cables that a tree seems to lack, and those that seem to be plugged into the wrong switch."""

import collections
from typing import TypeAlias

from emu.routing.analysis.tree.tree import Tree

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
            if surplus <= vacated or surplus.total() <= _MOST_MOVED:
                missing += [(child, parent) for parent in lacks.elements()]
                extra += [(child, parent) for parent in surplus.elements()]
    return missing, extra


def _differences(tree: Tree, block: list[int]) -> dict[int, tuple[_Uplinks, _Uplinks]]:
    """For each child that is not as it should be: what it lacks, and what it has too many."""
    holders = collections.Counter(tree.uplinks[child] for child in block)
    if len(holders) == 1:
        return {}
    fullest = max(sum(width for _, width in uplinks) for uplinks in holders)
    common = [(_Uplinks(dict(uplinks)), count) for uplinks, count in holders.most_common() if count > 1]
    differences = {}
    for uplinks, child in {tree.uplinks[child]: child for child in block}.items():
        own, designed = _Uplinks(dict(uplinks)), _Uplinks(tree.designed[child])
        model = _nearest(own, [model for model, count in common if count >= 2 * holders[uplinks]])
        if model and model.total() == own.total():  # as many cables as its fellows, but elsewhere
            designed = model
        elif 2 * designed.total() >= 3 * fullest:  # a stray cable has run two blocks together
            designed = model or own
        elif model and designed == own < model:
            designed = model
        differences[uplinks] = designed - own, own - designed
    return {child: found for child in block if any(found := differences[tree.uplinks[child]])}


def _nearest(own: _Uplinks, models: list[_Uplinks]) -> _Uplinks | None:
    """The model that has most in common with `own`, if that is half."""
    near = [model for model in models if 2 * (model & own).total() >= max(model.total(), own.total())]
    return max(near, key=lambda model: (model & own).total(), default=None)
