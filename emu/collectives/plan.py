"""Plans one call: the component at each level, the steps into which han splits the call, and each rank's program.

*han*, the default component, is hierarchical. It splits a call into *low* steps, which run within each host (the level
`intra_node`), and *up* steps, which run between hosts (`inter_node`). Other components carry the steps out. Only one
rank of each host, its *leader*, takes part in the up steps. If the root is the third rank of its host, the leaders are
the third rank of every host. In a collective without a root they are the first.

- bcast: up bcast, low bcast.
- reduce: low reduce, up reduce.
- allreduce: low reduce, up reduce, up bcast, low bcast.
- gather: low gather, up gather, and the root puts the blocks back in rank order.
- scatter: the root sorts the blocks by host, up scatter, low scatter.
- allgather: low gather, up allgather, low bcast.
- barrier: low barrier, up barrier, low barrier.

Bcast, reduce and allreduce are pipelined: each step works on one segment while the step before works on the next. A
rule can name a *variant* of han, which the rules file calls an algorithm. `han @simple` turns the pipeline off, and
makes allreduce a low reduce, an up allreduce and a low bcast.

As in Open MPI, han *stands aside* for some calls, and leaves them whole to *tuned*, the usual flat component. It does
so if the call is an alltoall, all ranks are on one host, every host has one rank, the operation is not commutative, or
the rule says `han @reproducible`. Except for allreduce and barrier, it also does so if the hosts have unequal numbers
of ranks.

The component of a step comes from the first of two look-ups that finds a rule, and is tuned if neither does. For the
low reduce of an allreduce of 1 MiB in segments of 64 KiB, the first look-up is for (allreduce, intra_node, 1 MiB), and
the second for (reduce, intra_node, 64 KiB).
"""

import operator
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np

from emu.base.errors import LimitError, UsageError
from emu.collectives.components import Demand, algorithm_for
from emu.collectives.names import (
    COMPONENTS,
    DEFAULT_COMPONENTS,
    DEFAULT_SEGMENT_BYTES,
    EMULATED,
    FALLBACK_COMPONENT,
    GLOBAL,
    HAN_ALGORITHMS,
    INTER_NODE,
    INTRA_NODE,
    MAX_ALLTOALL_RANKS,
    MAX_CALL_BYTES,
    MAX_CALL_SEGMENTS,
    MAX_RANKS,
    MAX_RANKS_PER_HOST,
    obstacle,
    require_name,
)
from emu.collectives.ranks import (
    Algorithm,
    Array,
    Member,
    Operation,
    Program,
    Stage,
    at_once,
    pipeline,
    placeholder,
    segment_elements,
)
from emu.collectives.rules.lookup import look_up
from emu.collectives.rules.model import Rule, Rules

_LOW, _UP = INTRA_NODE, INTER_NODE
_STEPS = {
    "bcast": ((_UP, "bcast"), (_LOW, "bcast")),
    "reduce": ((_LOW, "reduce"), (_UP, "reduce")),
    "allreduce": ((_LOW, "reduce"), (_UP, "reduce"), (_UP, "bcast"), (_LOW, "bcast")),
    "gather": ((_LOW, "gather"), (_UP, "gather")),
    "scatter": ((_UP, "scatter"), (_LOW, "scatter")),
    "allgather": ((_LOW, "gather"), (_UP, "allgather"), (_LOW, "bcast")),
    "barrier": ((_LOW, "barrier"), (_UP, "barrier"), (_LOW, "barrier")),
}
_SIMPLE_ALLREDUCE = ((_LOW, "reduce"), (_UP, "allreduce"), (_LOW, "bcast"))
_PIPELINED = ("bcast", "reduce", "allreduce")
_BY_BLOCK = ("gather", "scatter", "allgather")
"""The collectives whose size is that of one rank's block, and not of the whole buffer."""
_ROOTED = ("bcast", "reduce", "gather", "scatter")
REDUCING = ("reduce", "allreduce")
ENDING_AT_ROOT = ("reduce", "gather")


class Placement:
    """Which ranks share a node, given the host of each rank. Nodes are numbered in the order of their lowest ranks."""

    def __init__(self, hosts: Sequence[Hashable]) -> None:
        numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
        self.node_of = [numbers[host] for host in hosts]
        self.nodes: list[list[int]] = [[] for _ in numbers]
        """The ranks on each node."""
        self.local_rank: list[int] = []
        """For each rank, its index among the ranks of its node."""
        for rank, node in enumerate(self.node_of):
            self.local_rank.append(len(self.nodes[node]))
            self.nodes[node].append(rank)
        self.size = len(hosts)
        self.most_per_node = max(map(len, self.nodes), default=0)
        require_rank_counts(self.size, self.most_per_node)

    @property
    def is_even(self) -> bool:
        return self.size == self.most_per_node * len(self.nodes)


@attrs.frozen
class Call:
    collective: str
    count: int
    """The elements in the whole buffer, or in one block for gather, scatter, allgather and alltoall."""
    element_bytes: int
    root: int
    operation: Operation

    @property
    def message_bytes(self) -> int:
        return self.count * self.element_bytes


@attrs.frozen
class Selection:
    """The settings that choose components. `component` overrules the rules for the whole communicator."""

    rules: Rules = attrs.Factory(Rules)
    component: str | None = None
    segment_bytes: int = DEFAULT_SEGMENT_BYTES

    def __attrs_post_init__(self) -> None:
        if self.component is not None:
            require_name(self.component, COMPONENTS, "component")
        if self.segment_bytes < 1:
            raise UsageError(f"a segment holds 1 byte or more, not {self.segment_bytes}")


class Choice(NamedTuple):
    """The component that serves a whole call or one step of it, and the reason for the choice.

    `algorithm` is only a name for reports, such as `binomial tree`.
    """

    level: str
    collective: str
    ranks: int
    message_bytes: int
    component: str
    algorithm: str
    reason: str


class Step(NamedTuple):
    """One collective on one group of ranks: the choice that was made for it, and the code that each rank runs."""

    choice: Choice
    algorithm: Algorithm


@attrs.frozen
class Plan:
    call: Call
    steps: tuple[Step, ...]
    """Han's steps, or the single step of another component over the whole communicator."""
    han: Choice | None = None
    """The choice of han for the whole communicator, or None if another component serves the call."""
    segment_bytes: int | None = None
    """None if the steps are not pipelined."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return tuple(filter(None, (self.han, *(step.choice for step in self.steps))))


def require_rank_counts(ranks: int, most_on_a_host: int) -> None:
    if ranks < 1 or most_on_a_host < 1:
        raise UsageError("a communicator needs at least one host, with at least one rank")
    if most_on_a_host > MAX_RANKS_PER_HOST:
        raise LimitError(f"{most_on_a_host:,} ranks on a host are past the limit of {MAX_RANKS_PER_HOST:,}")
    if ranks > MAX_RANKS:
        raise LimitError(f"{ranks:,} ranks are past the limit of {MAX_RANKS:,}")


def require_size(collective: str, ranks: int, message_bytes: int) -> None:
    require_name(collective, EMULATED, "collective that emu runs")
    if message_bytes < 0:
        raise UsageError(f"a message holds 0 bytes or more, not {message_bytes}")
    if collective == "alltoall" and ranks > MAX_ALLTOALL_RANKS:
        raise LimitError(f"alltoall runs on at most {MAX_ALLTOALL_RANKS:,} ranks, not {ranks:,}")
    copies = ranks * (ranks if collective in ("allgather", "alltoall") else 1)
    if (held := copies * message_bytes) > MAX_CALL_BYTES and collective != "barrier":
        raise LimitError(
            f"{collective} of {message_bytes:,} bytes leaves {held:,} bytes on its {ranks:,} ranks; "
            f"the limit is {MAX_CALL_BYTES:,}, so use fewer ranks, or a size of at most {MAX_CALL_BYTES // copies:,}"
        )


def plan_call(call: Call, placement: Placement, selection: Selection) -> Plan:
    require_size(call.collective, placement.size, call.message_bytes)
    if not 0 <= operator.index(call.root) < placement.size:
        raise UsageError(f"there is no rank {call.root} to be the root: the ranks are 0 to {placement.size - 1}")
    if call.root and call.collective not in _ROOTED:
        raise UsageError(f"{call.collective} has no root")
    rule = look_up(selection.rules, call.collective, GLOBAL, placement.size, call.message_bytes).rule
    variant = rule.algorithm if rule else None
    component, reason = _global_component(call, placement, selection.component, rule)
    if component == "han" and (cause := _why_han_stands_aside(call, placement, variant)):
        component = FALLBACK_COMPONENT
        reason = f"han stands aside: {cause}"
    if component == "han":
        return _han_plan(call, placement, selection, variant == "simple", reason)
    demand = Demand(call.collective, placement.size, call.message_bytes, call.operation.commutative)
    if variant == "reproducible":  # tuned then chooses an algorithm that keeps the operands in rank order
        demand = demand._replace(commutative=False)
    return Plan(call, (_step(GLOBAL, demand, component, reason),))


def _global_component(call: Call, placement: Placement, forced: str | None, rule: Rule | None) -> tuple[str, str]:
    """The component for the whole communicator, and the reason."""
    if placement.size == 1:
        return "self", "there is one rank"
    if forced is None:
        return _ruled_component(rule, call.collective, GLOBAL)
    # A rule cannot pick libnbc, but an MPI program can, with a non-blocking call and a wait. The caller checks han.
    level = INTRA_NODE if len(placement.nodes) == 1 else GLOBAL
    if forced not in ("han", "libnbc") and (cause := obstacle(forced, call.collective, level)):
        return FALLBACK_COMPONENT, cause
    return forced, "as asked"


def _why_han_stands_aside(call: Call, placement: Placement, variant: str | None) -> str | None:
    if call.collective not in HAN_ALGORITHMS:
        return f"it has no {call.collective}"
    if len(placement.nodes) == 1:
        return "all ranks are on one node"
    if placement.most_per_node == 1:
        return "every node has one rank"
    if call.collective in REDUCING and not call.operation.commutative:
        return "the operation is not commutative"
    if call.collective not in ("allreduce", "barrier") and not placement.is_even:
        return "the nodes have unequal numbers of ranks"
    return "the rule asks for a reproducible result" if variant == "reproducible" else None


def _han_plan(call: Call, placement: Placement, selection: Selection, simple: bool, reason: str) -> Plan:
    pipelined = call.collective in _PIPELINED and not simple
    segment_length = segment_elements(call.count, call.element_bytes, selection.segment_bytes if pipelined else 0)
    segments = max(1, -(-call.count // segment_length))
    if segments * placement.size > MAX_CALL_SEGMENTS:
        raise LimitError(
            f"{segments:,} segments on each of {placement.size:,} ranks are past the limit of {MAX_CALL_SEGMENTS:,} "
            "in all; use larger segments"
        )
    outline = _SIMPLE_ALLREDUCE if simple and call.collective == "allreduce" else _STEPS[call.collective]
    block_bytes = min(segment_length, call.count) * call.element_bytes
    steps = (_han_step(call, placement, selection.rules, level, part, block_bytes) for level, part in outline)
    family = f"pipeline of {segments:,}" if pipelined else "simple"
    han = Choice(GLOBAL, call.collective, placement.size, call.message_bytes, "han", family, reason)
    return Plan(call, tuple(steps), han, selection.segment_bytes if pipelined else None)


def _han_step(call: Call, placement: Placement, rules: Rules, level: str, part: str, size: int) -> Step:
    """Plan one step, in which the collective `part` runs at `level`. `size` is the bytes of a segment or a block."""
    ranks = placement.most_per_node if level == _LOW else len(placement.nodes)
    if call.collective in _BY_BLOCK and level == _UP:  # a leader has the blocks of its whole node
        size *= placement.most_per_node
    elif call.collective == "allgather" and part == "bcast":
        size *= placement.size
    rule = look_up(rules, call.collective, level, ranks, call.message_bytes).rule
    rule = rule or look_up(rules, part, level, ranks, size).rule
    return _step(level, Demand(part, ranks, size, commutative=True), *_ruled_component(rule, part, level))


def _ruled_component(rule: Rule | None, collective: str, level: str) -> tuple[str, str]:
    """The component that serves a collective under this rule, or under none, and the reason."""
    if rule is None:
        return DEFAULT_COMPONENTS[level], "default"
    if cause := obstacle(rule.component, collective, level):
        return FALLBACK_COMPONENT, f"line {rule.line}, but {cause}"
    return rule.component, f"line {rule.line}"


def _step(level: str, demand: Demand, component: str, reason: str) -> Step:
    family, algorithm = algorithm_for(component, demand)
    choice = Choice(level, demand.collective, demand.ranks, demand.message_bytes, component, family, reason)
    return Step(choice, algorithm)


def rank_programs(plan: Plan, placement: Placement, inputs: Sequence[Array]) -> list[Program]:
    """One program for each rank, which passes its input through the steps of the plan."""
    local_root = placement.local_rank[plan.call.root]
    leaders = [ranks[local_root] for ranks in placement.nodes] if plan.han else []
    node_order = np.concatenate(placement.nodes)
    return [
        pipeline(list(_stages(plan, placement, leaders, node_order, rank)), data, plan.segment_bytes)
        for rank, data in enumerate(inputs)
    ]


def _stages(plan: Plan, placement: Placement, leaders: list[int], node_order: Array, rank: int) -> Iterator[Stage]:
    """The stages of one rank's pipeline. `node_order` lists all ranks, grouped by node."""
    call = plan.call
    node = placement.node_of[rank]
    for channel, (choice, algorithm) in enumerate(plan.steps):
        member = partial(Member, operation=call.operation, channel=channel)
        if choice.level == GLOBAL:
            yield partial(algorithm, member(range(placement.size), rank, call.root))
        elif choice.level == INTRA_NODE:
            local_rank = placement.local_rank
            yield partial(algorithm, member(placement.nodes[node], local_rank[rank], local_rank[call.root]))
        elif rank == leaders[node]:
            # Blocks travel between nodes grouped by node, which need not be rank order.
            if call.collective == "scatter" and rank == call.root:
                yield partial(_reorder_blocks, node_order)
            yield partial(algorithm, member(leaders, node, placement.node_of[call.root]))
            if call.collective == "allgather" or (call.collective == "gather" and rank == call.root):
                yield lambda data: _reorder_blocks(np.argsort(node_order), data)
        elif call.collective == "allgather":  # the bcast that follows must know the length of the whole
            yield lambda data: at_once(placeholder(placement.size * call.count, data.dtype))
        else:  # an idle stage keeps the rank's pipeline in step with its leader's
            yield at_once


def _reorder_blocks(order: Array, data: Array) -> Program:
    return at_once(data.reshape(order.size, data.size // order.size)[order].ravel())
