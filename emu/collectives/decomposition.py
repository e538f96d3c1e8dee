"""Turns a plan into one program for each rank."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from emu.collectives.names import GLOBAL, INTER_NODE, INTRA_NODE
from emu.collectives.placement import Placement
from emu.collectives.plan import Plan
from emu.collectives.program import Array, Member, Program, Stage, pipeline, placeholder


def programs(plan: Plan, placement: Placement, inputs: Sequence[Array]) -> list[Program]:
    """The leaders, which alone talk between nodes, are the ranks that have the root's place on their node."""
    seat = placement.local_rank[plan.call.root]
    leaders = [ranks[seat] for ranks in placement.nodes] if plan.han else []
    node_order = np.concatenate(placement.nodes)
    return [
        pipeline(list(_stages(plan, placement, leaders, node_order, rank)), data, plan.segment_bytes)
        for rank, data in enumerate(inputs)
    ]


def _stages(plan: Plan, placement: Placement, leaders: list[int], node_order: Array, rank: int) -> Iterator[Stage]:
    call, node = plan.call, placement.node_of[rank]
    for channel, (choice, model) in enumerate(plan.steps):
        ranks: Sequence[int]
        if choice.level == GLOBAL:
            ranks, place, root = range(placement.size), rank, call.root
        elif choice.level == INTRA_NODE:
            ranks, place, root = placement.nodes[node], placement.local_rank[rank], placement.local_rank[call.root]
        elif rank == leaders[node]:
            ranks, place, root = leaders, node, placement.node_of[call.root]
        else:
            yield (
                partial(_await_all_blocks, placement.size * call.count) if call.collective == "allgather" else _sit_out
            )
            continue
        stage = partial(model.algorithm, Member(ranks, place, root, call.operation, channel))
        holds_all_blocks = choice.level == INTER_NODE and (rank == call.root or choice.collective == "allgather")
        if holds_all_blocks and choice.collective == "scatter":
            yield partial(_in_node_order, node_order)
        yield stage
        if holds_all_blocks and choice.collective in ("gather", "allgather"):
            yield partial(_in_rank_order, node_order)


def _sit_out(data: Array) -> Program:
    """Keeps the rank's pipeline on the same beat as its leader's."""
    yield from ()
    return data


def _await_all_blocks(count: int, data: Array) -> Program:
    return _sit_out(placeholder(count, data.dtype))


def _in_node_order(node_order: Array, data: Array) -> Program:
    return _sit_out(data.reshape(node_order.size, data.size // node_order.size)[node_order].ravel())


def _in_rank_order(node_order: Array, data: Array) -> Program:
    return _in_node_order(np.argsort(node_order, kind="stable"), data)
