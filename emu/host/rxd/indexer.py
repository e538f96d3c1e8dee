"""Tables from small numbers to items, which grow in chunks on demand."""

import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

from emu.host.rxd.context import TableFullError

T = TypeVar("T")

INDEX_BITS = 20
MAX_INDEX = (1 << INDEX_BITS) - 1
_CHUNK_BITS = 10
_SLOT_MASK = (1 << _CHUNK_BITS) - 1


class IndexMap(Generic[T]):
    """The caller picks the index. A chunk is as long as its highest slot needs, and is freed when it empties."""

    __slots__ = ("_chunks", "_counts")

    def __init__(self) -> None:
        self._chunks: dict[int, list[T | None]] = {}
        self._counts: dict[int, int] = {}

    def __len__(self) -> int:
        return sum(self._counts.values())

    def __iter__(self) -> Iterator[T]:
        """The items, by ascending index."""
        return (item for number in sorted(self._chunks) for item in self._chunks[number] if item is not None)

    @property
    def chunk_count(self) -> int:
        return len(self._chunks)

    def get(self, index: int) -> T | None:
        try:
            return self._chunks[index >> _CHUNK_BITS][index & _SLOT_MASK]
        except LookupError:
            return None

    def set(self, index: int, item: T) -> None:
        if not 0 <= index <= MAX_INDEX:
            raise TableFullError(f"index {index:,} is outside the table, which ends at {MAX_INDEX:,}")
        number, slot = index >> _CHUNK_BITS, index & _SLOT_MASK
        chunk = self._chunks.setdefault(number, [])
        if slot >= len(chunk):
            chunk.extend([None] * (slot + 1 - len(chunk)))
        if chunk[slot] is None:
            self._counts[number] = self._counts.get(number, 0) + 1
        chunk[slot] = item

    def pop(self, index: int) -> T | None:
        item = self.get(index)
        if item is not None:
            number = index >> _CHUNK_BITS
            self._chunks[number][index & _SLOT_MASK] = None
            self._counts[number] -= 1
            if not self._counts[number]:
                del self._chunks[number], self._counts[number]
        return item


class Indexer(Generic[T]):
    """Picks the index: the lowest free one, from 1."""

    __slots__ = ("_freed", "_highest", "_items")

    def __init__(self) -> None:
        self._items: IndexMap[T] = IndexMap()
        self._freed: list[int] = []
        self._highest = 0

    def __len__(self) -> int:
        return self._highest - len(self._freed)

    def get(self, index: int) -> T | None:
        return self._items.get(index)

    def insert(self, item: T) -> int:
        if self._freed:
            index = heapq.heappop(self._freed)
        elif self._highest == MAX_INDEX:
            raise TableFullError(f"the table is full: it holds {MAX_INDEX:,} entries")
        else:
            index = self._highest = self._highest + 1
        self._items.set(index, item)
        return index

    def pop(self, index: int) -> T | None:
        item = self._items.pop(index)
        if item is not None:
            heapq.heappush(self._freed, index)
        return item
