"""The components other than han: which algorithm each uses for a call, and the code of those algorithms.

Each algorithm runs on one flat group of ranks, and knows nothing of hosts. By component and collective:

- basic, any collective: linear, in which the root talks to every rank.
- tuned, bcast and reduce: a binomial tree. With 3 or more ranks and a message of at least 16 KiB times the number of
  ranks, a chain in 16 KiB segments.
- tuned, gather and scatter: a binomial tree. With blocks of 8 KiB or more, linear.
- tuned, allreduce, allgather and barrier: recursive doubling. With 8 KiB or more per rank, a ring, unless the operation
  of an allreduce is not commutative.
- tuned, alltoall: Bruck's algorithm for blocks of up to 256 bytes, pairwise exchange for 8 KiB or more, and linear in
  between. The alltoall of every other component is linear.
- adapt, bcast and reduce: a chain in 16 KiB segments.
- sm and shared, bcast, reduce, allreduce and barrier: linear in 8 KiB segments, and only within one host. Open MPI
  leaves sm off unless its priority is raised.
- libnbc, any collective: a binomial tree. It has no blocking calls, so a rule cannot pick it. Asking for it as the
  `component` stands for a non-blocking call and a wait.
- self, any collective: only for a communicator of one rank.

Linear and chain are shapes of tree too. On a tree, allreduce and barrier are a reduce and then a bcast, and allgather
is a gather and then a bcast. A *place* is a rank's index in the group (see `ranks.Member`).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from emu.collectives.ranks import Algorithm, Array, Member, Program, Together, at_once, pipeline

_SEGMENT_BYTES = 16 << 10
_SHARED_MEMORY_SEGMENT_BYTES = 8 << 10
_SMALL_BLOCK_BYTES = 256
_LARGE_BLOCK_BYTES = 8 << 10


class Demand(NamedTuple):
    """What a component knows when it chooses. If each rank sends or gets its own block, the size is one block's."""

    collective: str
    ranks: int
    message_bytes: int
    commutative: bool


class NamedAlgorithm(NamedTuple):
    """An algorithm, and the name of its family as reports show it."""

    family: str
    algorithm: Algorithm


def algorithm_for(component: str, demand: Demand) -> NamedAlgorithm:
    if demand.collective == "alltoall":
        return _alltoall(component, demand.message_bytes)
    family = _tuned_family(demand) if component == "tuned" else _FAMILIES[component]
    if family in _TREES:
        return NamedAlgorithm(family, _over_tree(demand.collective, *_TREES[family]))
    if demand.collective == "allgather":
        return NamedAlgorithm(family, ring_allgather if family == "ring" else doubling_allgather)
    return NamedAlgorithm(family, ring_allreduce if family == "ring" else doubling_allreduce)


_FAMILIES = {
    "self": "linear",
    "basic": "linear",
    "libnbc": "binomial tree",
    "sm": "segmented linear",
    "shared": "segmented linear",
    "adapt": "segmented chain",
}


def _tuned_family(demand: Demand) -> str:
    collective, ranks, size, commutative = demand
    if collective in ("bcast", "reduce"):
        return "segmented chain" if ranks > 2 and size >= ranks * _SEGMENT_BYTES else "binomial tree"
    if collective in ("gather", "scatter"):
        return "linear" if size >= _LARGE_BLOCK_BYTES else "binomial tree"
    if collective == "allgather" and size >= _LARGE_BLOCK_BYTES:
        return "ring"
    if collective == "allreduce" and commutative and size >= ranks * _LARGE_BLOCK_BYTES:
        return "ring"
    return "recursive doubling"


def _alltoall(component: str, block_bytes: int) -> NamedAlgorithm:
    if component == "tuned" and block_bytes >= _LARGE_BLOCK_BYTES:
        return NamedAlgorithm("pairwise", pairwise_alltoall)
    if component == "tuned" and block_bytes <= _SMALL_BLOCK_BYTES:
        return NamedAlgorithm("Bruck", bruck_alltoall)
    return NamedAlgorithm("linear", linear_alltoall)


# Trees


class Branch(NamedTuple):
    """One place's part of a tree that is rooted at place 0.

    Its subtree is the consecutive places from its own up to, but not including, `end`. The children's subtrees follow
    one another in the order of `children`.
    """

    parent: int | None
    children: Sequence[int]
    end: int


Shape: TypeAlias = Callable[[int, int], Branch]
"""A shape of tree: `shape(place, size)` is the branch at `place` in a group of `size` ranks."""


def linear(place: int, size: int) -> Branch:
    return Branch(0, (), place + 1) if place else Branch(None, range(1, size), size)


def binomial(place: int, size: int) -> Branch:
    span = place & -place or size  # the lowest set bit is the size of a full subtree
    end = min(place + span, size)
    children = [place + (1 << bit) for bit in range((end - place - 1).bit_length())]
    return Branch(place - span if place else None, children, end)


def chain(place: int, size: int) -> Branch:
    return Branch(place - 1 if place else None, range(place + 1, min(place + 2, size)), size)


_TREES: dict[str, tuple[Shape, int | None]] = {
    "linear": (linear, None),
    "segmented linear": (linear, _SHARED_MEMORY_SEGMENT_BYTES),
    "binomial tree": (binomial, None),
    "segmented chain": (chain, _SEGMENT_BYTES),
}
"""The shape of each family of trees, and the bytes in a segment if it pipelines."""


def _over_tree(collective: str, shape: Shape, segment_bytes: int | None) -> Algorithm:
    rooted: dict[str, Algorithm] = {
        "bcast": partial(tree_bcast, shape, segment_bytes),
        "reduce": partial(tree_reduce, shape, segment_bytes),
        "gather": partial(tree_gather, shape),
        "scatter": partial(tree_scatter, shape),
    }
    if collective in rooted:
        return rooted[collective]
    return partial(in_turn, rooted["gather" if collective == "allgather" else "reduce"], rooted["bcast"])


def tree_bcast(shape: Shape, segment_bytes: int | None, member: Member, data: Array) -> Program:
    parent, children, _ = _branch(shape, member)

    def fetch(segment: Array) -> Program:
        return segment if parent is None else (yield from member.receive(parent))

    def hand_down(segment: Array) -> Program:
        yield Together([member.send(child, segment) for child in reversed(children)])
        return segment

    return pipeline([fetch, hand_down], data, segment_bytes)


def tree_reduce(shape: Shape, segment_bytes: int | None, member: Member, data: Array) -> Program:
    if member.operation.commutative or member.root == 0:
        return (yield from _fan_in(shape, segment_bytes, member, data))
    # Only a tree rooted at the first rank keeps the operands in rank order.
    data = yield from _fan_in(shape, segment_bytes, attrs.evolve(member, root=0), data)
    if member.place == 0:
        yield from member.send(member.root, data)
    return (yield from member.receive(0)) if member.place == member.root else data


def tree_gather(shape: Shape, member: Member, data: Array) -> Program:
    parent, children, _ = _branch(shape, member)
    blocks = np.concatenate([data, *(yield Together([member.receive(child) for child in children]))])
    if parent is None:
        return np.roll(blocks, member.root * data.size)
    return (yield from member.send(parent, blocks))


def tree_scatter(shape: Shape, member: Member, data: Array) -> Program:
    parent, children, end = _branch(shape, member)
    if parent is None:
        data = np.roll(data, -member.root * (data.size // member.size))
    else:
        data = yield from member.receive(parent)
    first = member.root + (member.place - member.root) % member.size
    block = data.size // (end - first)
    own, *shares = np.split(data, [(child - first) * block for child in children])
    yield Together([member.send(child, share) for child, share in zip(children, shares, strict=True)][::-1])
    return own.copy()  # a view would keep the whole subtree's data alive


def in_turn(first: Algorithm, second: Algorithm, member: Member, data: Array) -> Program:
    """Run one collective into the root, and then another back out."""
    data = yield from first(member, data)
    return (yield from second(member, data))


def _branch(shape: Shape, member: Member) -> Branch:
    """The member's branch of the tree. Its places run from `root` to `root + size - 1`, without wrapping round."""
    root = member.root
    parent, children, end = shape((member.place - root) % member.size, member.size)
    return Branch(None if parent is None else parent + root, [child + root for child in children], end + root)


def _fan_in(shape: Shape, segment_bytes: int | None, member: Member, data: Array) -> Program:
    parent, children, _ = _branch(shape, member)

    def collect(segment: Array) -> Program:
        for child in children:
            segment = yield from member.reduce(segment, (yield from member.receive(child)))
        return segment

    def hand_up(segment: Array) -> Program:
        return segment if parent is None else (yield from member.send(parent, segment))

    return pipeline([collect, hand_up], data, segment_bytes)


# Recursive doubling and rings


def doubling_allreduce(member: Member, data: Array) -> Program:
    return _recursive_doubling(member, data, member.reduce)


def doubling_allgather(member: Member, data: Array) -> Program:
    return _recursive_doubling(member, data, lambda lower, higher: at_once(np.concatenate((lower, higher))))


def _recursive_doubling(member: Member, data: Array, merge: Callable[[Array, Array], Program]) -> Program:
    """Exchange and merge with the rank 1, 2, 4... places away. The operands stay in rank order throughout.

    That needs a power of two of ranks. If there are `extra` more, the first 2 * `extra` ranks pair up: the odd one of
    each pair hands its data to the even one, and gets the result back at the end.
    """
    rounds = member.size.bit_length() - 1
    extra = member.size - (1 << rounds)
    is_paired = member.place < 2 * extra
    if is_paired and member.place % 2:
        yield from member.send(member.place - 1, data)
        return (yield from member.receive(member.place - 1))
    if is_paired:
        data = yield from merge(data, (yield from member.receive(member.place + 1)))
    index = member.place // 2 if is_paired else member.place - extra  # among the ranks that are left
    for bit in range(rounds):
        peer_index = index ^ (1 << bit)
        peer = peer_index + min(peer_index, extra)
        theirs = yield from member.exchange(peer, data, peer)
        data = yield from (merge(data, theirs) if index < peer_index else merge(theirs, data))
    if is_paired:
        yield from member.send(member.place + 1, data)
    return data


def ring_allgather(member: Member, data: Array) -> Program:
    return _circulate(member, data, member.place)


def ring_allreduce(member: Member, data: Array) -> Program:
    """Each rank reduces one share, and the shares then go round. The operation must be commutative."""
    shares = np.array_split(data, member.size)
    share = shares[member.place]
    for step in range(1, member.size):
        share = yield from member.exchange(member.place + 1, share, member.place - 1)
        share = yield from member.reduce(share, shares[member.place - step])
    return (yield from _circulate(member, share, member.place + 1))


def _circulate(member: Member, block: Array, index: int) -> Program:
    """Pass blocks round the ring until every rank has every block. This rank starts with block number `index`."""
    blocks = [block] * member.size
    for step in range(1, member.size):
        block = yield from member.exchange(member.place + 1, block, member.place - 1)
        blocks[(index - step) % member.size] = block
    return np.concatenate(blocks)


# Alltoall


def linear_alltoall(member: Member, data: Array) -> Program:
    """Each rank posts all its receives and all its sends at once."""
    blocks = np.split(data, member.size)
    others = [(member.place + step) % member.size for step in range(1, member.size)]
    receives = [member.receive(place) for place in others]
    results = yield Together([*receives, *(member.send(place, blocks[place]) for place in others)])
    for place, block in zip(others, results, strict=False):
        blocks[place] = block
    return np.concatenate(blocks)


def pairwise_alltoall(member: Member, data: Array) -> Program:
    """In step k, each rank sends to the rank k places after it, and receives from the rank k places before it."""
    blocks = np.split(data, member.size)
    received = list(blocks)
    for step in range(1, member.size):
        destination = (member.place + step) % member.size
        source = (member.place - step) % member.size
        received[source] = yield from member.exchange(destination, blocks[destination], source)
    return np.concatenate(received)


def bruck_alltoall(member: Member, data: Array) -> Program:
    """A block that has k places to go makes one hop for each set bit of k, so messages are fewer and larger."""
    distances = np.arange(member.size)
    blocks = data.reshape(member.size, data.size // member.size)[(member.place + distances) % member.size]
    for bit in range((member.size - 1).bit_length()):
        hop = 1 << bit
        moving = (distances & hop).astype(bool)
        leaving = blocks[moving]
        arrived = yield from member.exchange(member.place + hop, leaving.ravel(), member.place - hop)
        blocks[moving] = arrived.reshape(leaving.shape)
    in_rank_order: Array = blocks[(member.place - distances) % member.size]
    return in_rank_order.ravel()
