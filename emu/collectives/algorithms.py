"""Collectives within one flat group: over a tree of some shape, by recursive doubling, or round a ring."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from emu.collectives.program import Algorithm, Array, Member, Program, Together, pipeline


class Branch(NamedTuple):
    """A place in a tree rooted at 0. Its subtree is the places up to `end`, shared out among the children in order."""

    parent: int | None
    children: Sequence[int]
    end: int


Shape: TypeAlias = Callable[[int, int], Branch]
Merge: TypeAlias = Callable[[Array, Array], Program]


def linear(place: int, size: int) -> Branch:
    return Branch(0, (), place + 1) if place else Branch(None, range(1, size), size)


def binomial(place: int, size: int) -> Branch:
    span = place & -place or size
    end = min(place + span, size)
    children = [place + (1 << bit) for bit in range((end - place - 1).bit_length())]
    return Branch(place - span if place else None, children, end)


def chain(place: int, size: int) -> Branch:
    return Branch(place - 1 if place else None, range(place + 1, min(place + 2, size)), size)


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
    """One rooted collective into the root, and another back out."""
    data = yield from first(member, data)
    return (yield from second(member, data))


def doubling_allreduce(member: Member, data: Array) -> Program:
    return _recursive_doubling(member, data, member.reduce)


def doubling_allgather(member: Member, data: Array) -> Program:
    return _recursive_doubling(member, data, _join)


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


def linear_alltoall(member: Member, data: Array) -> Program:
    """Every send and every receive at once."""
    blocks, others = (
        np.split(data, member.size),
        [(member.place + step) % member.size for step in range(1, member.size)],
    )
    receives = [member.receive(place) for place in others]
    results = yield Together([*receives, *(member.send(place, blocks[place]) for place in others)])
    for place, block in zip(others, results, strict=False):
        blocks[place] = block
    return np.concatenate(blocks)


def pairwise_alltoall(member: Member, data: Array) -> Program:
    """In step k, each rank sends to the one k places on."""
    blocks = np.split(data, member.size)
    received = list(blocks)
    for step in range(1, member.size):
        destination, source = (member.place + step) % member.size, (member.place - step) % member.size
        received[source] = yield from member.exchange(destination, blocks[destination], source)
    return np.concatenate(received)


def bruck_alltoall(member: Member, data: Array) -> Program:
    """A block that has k places to go makes one hop for each bit of k, so there are few messages, and larger ones."""
    distances = np.arange(member.size)
    blocks = data.reshape(member.size, data.size // member.size)[(member.place + distances) % member.size]
    for bit in range((member.size - 1).bit_length()):
        hop, moving = 1 << bit, (distances >> bit & 1).astype(bool)
        leaving = blocks[moving]
        arrived = yield from member.exchange(member.place + hop, leaving.ravel(), member.place - hop)
        blocks[moving] = arrived.reshape(leaving.shape)
    in_rank_order: Array = blocks[(member.place - distances) % member.size]
    return in_rank_order.ravel()


def _branch(shape: Shape, member: Member) -> Branch:
    """The member's branch, in places that count on from the root without wrapping round."""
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


def _recursive_doubling(member: Member, data: Array, merge: Merge) -> Program:
    """Ranks past a power of two are first folded into a neighbour. Operands stay in rank order throughout."""
    rounds = member.size.bit_length() - 1
    folded = member.size - (1 << rounds)
    is_paired = member.place < 2 * folded
    if is_paired and member.place % 2:
        yield from member.send(member.place - 1, data)
        return (yield from member.receive(member.place - 1))
    if is_paired:
        data = yield from merge(data, (yield from member.receive(member.place + 1)))
    seat = member.place // 2 if is_paired else member.place - folded
    for bit in range(rounds):
        other_seat = seat ^ (1 << bit)
        peer = other_seat + min(other_seat, folded)
        theirs = yield from member.exchange(peer, data, peer)
        data = yield from (merge(data, theirs) if seat < other_seat else merge(theirs, data))
    if is_paired:
        yield from member.send(member.place + 1, data)
    return data


def _circulate(member: Member, block: Array, index: int) -> Program:
    """Pass blocks to the next rank until all have all. This rank starts with block `index`."""
    blocks = [block] * member.size
    for step in range(1, member.size):
        block = yield from member.exchange(member.place + 1, block, member.place - 1)
        blocks[(index - step) % member.size] = block
    return np.concatenate(blocks)


def _join(lower: Array, higher: Array) -> Program:
    yield from ()
    return np.concatenate((lower, higher))
