"""Which ranks share a node."""

from collections.abc import Hashable, Sequence

from emu.base.errors import LimitError, UsageError
from emu.collectives.names import MAX_RANKS, MAX_RANKS_PER_HOST


def require_rank_counts(ranks: int, most_on_a_host: int) -> None:
    if ranks < 1 or most_on_a_host < 1:
        raise UsageError("a communicator needs at least one host, with at least one rank")
    if most_on_a_host > MAX_RANKS_PER_HOST:
        raise LimitError(f"{most_on_a_host:,} ranks on a host are past the limit of {MAX_RANKS_PER_HOST:,}")
    if ranks > MAX_RANKS:
        raise LimitError(f"{ranks:,} ranks are past the limit of {MAX_RANKS:,}")


class Placement:
    """Built from the host of each rank. Nodes are numbered in the order of their lowest ranks."""

    def __init__(self, hosts: Sequence[Hashable]) -> None:
        numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
        self.node_of = [numbers[host] for host in hosts]
        self.nodes: list[list[int]] = [[] for _ in numbers]
        self.local_rank: list[int] = []
        for rank, node in enumerate(self.node_of):
            self.local_rank.append(len(self.nodes[node]))
            self.nodes[node].append(rank)
        self.size = len(hosts)
        self.most_per_node = max(map(len, self.nodes), default=0)
        require_rank_counts(self.size, self.most_per_node)

    @property
    def is_even(self) -> bool:
        return self.size == self.most_per_node * len(self.nodes)
