"""The components other than han, as models: which family of algorithm each uses for a call.

- basic, for all: Linear: the root talks to every rank.
- tuned, for bcast, reduce: Binomial tree. From 16 KiB for each of 3 or more ranks, a chain in 16 KiB segments.
- tuned, for gather, scatter: Binomial tree. From blocks of 8 KiB, linear.
- tuned, for allreduce, allgather, barrier: Recursive doubling. From 8 KiB for each rank, a ring, if the operation is
  commutative.
- tuned, for alltoall: Bruck's, up to blocks of 256 bytes. Then linear, as in every other component, and from 8 KiB
  pairwise.
- adapt, for bcast, reduce: A chain in 16 KiB segments.
- sm, shared, for bcast, reduce, allreduce, barrier: Linear in 8 KiB segments, within one host. Open MPI leaves sm off
  unless its priority is raised.
- libnbc, for all: Binomial tree. It has no blocking calls, so a rule cannot pick it; naming it runs a non-blocking call
  and a wait.
- self, for all: Serves a communicator of one rank.

Over a tree, allreduce and barrier are a reduce and a bcast, and allgather is a gather and a bcast. Where a component
cannot serve a call, tuned does, and the choice says why.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from emu.collectives import algorithms
from emu.collectives.algorithms import Shape
from emu.collectives.program import Algorithm

_SEGMENT_BYTES = 16 << 10
_FRAGMENT_BYTES = 8 << 10
_SMALL_BLOCK_BYTES = 256
_LARGE_SHARE_BYTES = 8 << 10


class Model(NamedTuple):
    family: str
    algorithm: Algorithm


class Demand(NamedTuple):
    """What a component knows when it chooses. The size is one block where each rank has or gets its own."""

    collective: str
    ranks: int
    message_bytes: int
    commutative: bool


def model_of(component: str, demand: Demand) -> Model:
    return _alltoall(component, demand) if demand.collective == "alltoall" else _COMPONENTS[component](demand)


def _alltoall(component: str, demand: Demand) -> Model:
    if component == "tuned" and demand.message_bytes >= _LARGE_SHARE_BYTES:
        return Model("pairwise", algorithms.pairwise_alltoall)
    if component == "tuned" and demand.message_bytes <= _SMALL_BLOCK_BYTES:
        return Model("Bruck", algorithms.bruck_alltoall)
    return Model("linear", algorithms.linear_alltoall)


def _over_tree(family: str, shape: Shape, segment_bytes: int | None, demand: Demand) -> Model:
    rooted: dict[str, Algorithm] = {
        "bcast": partial(algorithms.tree_bcast, shape, segment_bytes),
        "reduce": partial(algorithms.tree_reduce, shape, segment_bytes),
        "gather": partial(algorithms.tree_gather, shape),
        "scatter": partial(algorithms.tree_scatter, shape),
    }
    if demand.collective in rooted:
        return Model(family, rooted[demand.collective])
    inward = rooted["gather" if demand.collective == "allgather" else "reduce"]
    return Model(family, partial(algorithms.in_turn, inward, rooted["bcast"]))


_linear = partial(_over_tree, "linear", algorithms.linear, None)
_segmented_linear = partial(_over_tree, "segmented linear", algorithms.linear, _FRAGMENT_BYTES)
_binomial = partial(_over_tree, "binomial tree", algorithms.binomial, None)
_segmented_chain = partial(_over_tree, "segmented chain", algorithms.chain, _SEGMENT_BYTES)


def _doubling(demand: Demand) -> Model:
    is_gather = demand.collective == "allgather"
    return Model("recursive doubling", algorithms.doubling_allgather if is_gather else algorithms.doubling_allreduce)


def _tuned(demand: Demand) -> Model:
    collective, ranks, size, commutative = demand
    if collective in ("bcast", "reduce"):
        fills_the_chain = ranks > 2 and size >= ranks * _SEGMENT_BYTES
        return _segmented_chain(demand) if fills_the_chain else _binomial(demand)
    if collective in ("gather", "scatter"):
        return _linear(demand) if size >= _LARGE_SHARE_BYTES else _binomial(demand)
    if collective == "allgather" and size >= _LARGE_SHARE_BYTES:
        return Model("ring", algorithms.ring_allgather)
    if collective == "allreduce" and commutative and size >= ranks * _LARGE_SHARE_BYTES:
        return Model("ring", algorithms.ring_allreduce)
    return _doubling(demand)


_COMPONENTS: dict[str, Callable[[Demand], Model]] = {
    "self": _linear,
    "basic": _linear,
    "libnbc": _binomial,
    "tuned": _tuned,
    "sm": _segmented_linear,
    "shared": _segmented_linear,
    "adapt": _segmented_chain,
}
