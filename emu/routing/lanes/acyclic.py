"""A graph of channels that refuses any turn that would close a cycle."""


class AcyclicGraph:
    """Keeps a topological order as edges arrive (Pearce and Kelly), so most edges need no search at all."""

    __slots__ = ("_after", "_before", "ranks", "visits")

    def __init__(self, ranks: list[int]) -> None:
        """Start with no edge. The closer `ranks` is to the final order, the less work there is."""
        self.ranks = list(ranks)
        self.visits = 0
        """The channels searched so far, as a measure of work."""
        self._after: list[list[int]] = [[] for _ in ranks]
        self._before: list[list[int]] = [[] for _ in ranks]

    def add(self, tail: int, head: int) -> bool:
        if self.ranks[tail] > self.ranks[head] and not self._reorder(tail, head):
            return False
        self._after[tail].append(head)
        self._before[head].append(tail)
        return True

    def remove(self, tail: int, head: int) -> None:
        self._after[tail].remove(head)
        self._before[head].remove(tail)

    def _reorder(self, tail: int, head: int) -> bool:
        """Move what leads to `tail` below what follows from `head`, unless one is the other."""
        ranks, after, before = self.ranks, self._after, self._before
        low, high = ranks[head], ranks[tail]
        ahead, behind, seen = [head], [tail], {head}
        for channel in ahead:
            for other in after[channel]:
                if ranks[other] <= high and other not in seen:
                    if other == tail:
                        self.visits += len(ahead)
                        return False
                    seen.add(other)
                    ahead.append(other)
        for channel in behind:
            for other in before[channel]:
                if ranks[other] > low and other not in seen:
                    seen.add(other)
                    behind.append(other)
        rank_of = ranks.__getitem__
        moved = sorted(behind, key=rank_of) + sorted(ahead, key=rank_of)
        for channel, rank in zip(moved, sorted(map(rank_of, moved)), strict=True):
            ranks[channel] = rank
        self.visits += 2 * len(moved)
        return True
