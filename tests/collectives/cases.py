"""Random calls of collectives, and their results by direct computation."""

import attrs
import numpy as np
from hypothesis import strategies as st

from emu.collectives.names import COMPONENTS, GLOBAL, HAN_ALGORITHMS, INTER_NODE, INTRA_NODE
from emu.collectives.ranks import Operation
from emu.collectives.rules.model import CollectiveBlock, Configuration, Entry, LevelBlock, Rules

SUM = Operation(np.add)


def _compose(first, second):
    """Each element is a map x -> a * x + b, with a in its high half and b in its low half."""
    a, b, c, d = first >> 16, first & 0xFFFF, second >> 16, second & 0xFFFF
    return (a * c) << 16 | (b * c + d) & 0xFFFF


COMPOSE = Operation(_compose, commutative=False)


def rules_for(collective, algorithm=None, **components):
    """Rules that pick one component at each named level."""
    levels = (
        LevelBlock(level, (Configuration(1, (Entry(0, component, algorithm if component == "han" else None),)),))
        for level, component in components.items()
    )
    return Rules((CollectiveBlock(collective, tuple(levels)),))


@attrs.frozen
class Case:
    collective: str
    hosts: list[int]
    root: int
    count: int
    operation: Operation
    rules: Rules
    segment_bytes: int

    @property
    def data(self):
        shape = (len(self.hosts), 0 if self.collective == "barrier" else self.count)
        rows = np.random.default_rng(self.count).integers(0, 1 << 32, shape, np.uint32) | 0x10000  # no map forgets
        return rows[0] if self.collective == "bcast" else rows

    def assert_right(self, values):
        data, ranks = self.data, range(len(self.hosts))
        whole = data
        if self.collective in ("reduce", "allreduce") and self.operation is SUM:
            whole = data.sum(axis=0, dtype=np.uint32)
        elif self.collective in ("reduce", "allreduce"):
            whole = data[0]
            for row in data[1:]:
                whole = _compose(whole, row)
        holders = {"barrier": [], "reduce": [self.root], "gather": [self.root]}.get(self.collective, ranks)
        assert [rank for rank in ranks if values[rank] is not None] == list(holders)
        for rank in holders:
            wanted = data[rank] if self.collective == "scatter" else whole
            assert values[rank].dtype == wanted.dtype
            assert np.array_equal(values[rank], wanted)


@st.composite
def placements(draw, most_hosts):
    """Mostly even, as han needs, with the ranks in blocks or in any order."""
    nodes = draw(st.integers(2, most_hosts) | st.integers(1, most_hosts))
    even = st.integers(2, 3).map(lambda each: [each] * nodes)
    counts = draw(even | even.map(list) | st.lists(st.integers(1, 4), min_size=nodes, max_size=nodes))
    hosts = [node for node, count in enumerate(counts) for _ in range(count)]
    return draw(st.just(hosts) | st.permutations(hosts))


@st.composite
def cases(draw, collective, most_hosts, counts):
    hosts, count = draw(placements(most_hosts)), draw(counts)
    below = {level: draw(st.sampled_from(COMPONENTS)) for level in (INTRA_NODE, INTER_NODE)}
    return Case(
        collective,
        hosts,
        root=draw(st.integers(0, len(hosts) - 1)) if collective in ("bcast", "reduce", "gather", "scatter") else 0,
        count=count,
        operation=draw(st.sampled_from([SUM, SUM, COMPOSE])),
        rules=rules_for(collective, draw(st.sampled_from(HAN_ALGORITHMS[collective])), **below, **{GLOBAL: "han"}),
        segment_bytes=draw(st.integers(max(1, count // 2), 4 * count + 8)),
    )
