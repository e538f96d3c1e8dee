"""The address vector, and the two tables that it is made of, which grow in chunks on demand as libfabric's do.

A peer has a name and an internal address, which packets carry and which is numbered from 1. If the application has
inserted the peer, the peer also has an application address (libfabric's `fi_addr_t`), which is numbered from 0.
"""

import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

from emu.base.errors import UsageError
from emu.host.rxd.context import TableFullError
from emu.wire.rxd import NAME_BYTES

T = TypeVar("T")

INDEX_BITS = 20
MAX_INDEX = (1 << INDEX_BITS) - 1
_CHUNK_BITS = 10
_SLOT_MASK = (1 << _CHUNK_BITS) - 1


def canonical_name(name: bytes) -> bytes:
    """Names travel padded with zeros, so zeros at the end do not count."""
    if len(name) > NAME_BYTES:
        raise UsageError(f"an endpoint's name has at most {NAME_BYTES} bytes, not {len(name)}")
    return name.rstrip(b"\0")


class AddressVector:
    """A name keeps its internal address for good, so that removing a peer does not disturb traffic in flight."""

    __slots__ = ("_address_by_internal", "_internal_by_name", "_internal_by_slot", "_name_by_internal")

    def __init__(self) -> None:
        self._internal_by_slot: Indexer[int] = Indexer()
        """A slot is an application address plus 1, since an `Indexer` counts from 1."""
        self._name_by_internal: Indexer[bytes] = Indexer()
        self._address_by_internal: IndexMap[int] = IndexMap()
        self._internal_by_name: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._internal_by_slot)

    def insert(self, name: bytes) -> int:
        """Return the application address of a name: the one that it has, or else the lowest free one."""
        internal = self.admit(name)
        address = self._address_by_internal.get(internal)
        if address is None:
            address = self._internal_by_slot.insert(internal) - 1
            self._address_by_internal.set(internal, address)
        return address

    def remove(self, address: int) -> None:
        self._address_by_internal.pop(self.internal(address))
        self._internal_by_slot.pop(address + 1)

    def lookup(self, address: int) -> bytes:
        name = self._name_by_internal.get(self.internal(address))
        assert name is not None
        return name

    def internal(self, address: int) -> int:
        internal = self._internal_by_slot.get(address + 1)
        if internal is None:
            raise UsageError(f"address {address} is not in the address vector")
        return internal

    def admit(self, name: bytes) -> int:
        """Return the internal address of a name. A new name gets one, but no application address."""
        internal = self._internal_by_name.get(name) or self._internal_by_name.get(name := canonical_name(name))
        if internal is None:
            if len(self._name_by_internal) == MAX_INDEX:
                raise TableFullError(f"the address vector is full: an endpoint can know {MAX_INDEX:,} peers")
            internal = self._internal_by_name[name] = self._name_by_internal.insert(name)
        return internal


class IndexMap(Generic[T]):
    """A table in which the caller picks the index. A chunk is as long as it needs to be, and is freed when empty."""

    __slots__ = ("_chunks", "_counts")

    def __init__(self) -> None:
        self._chunks: dict[int, list[T | None]] = {}
        self._counts: dict[int, int] = {}

    def __len__(self) -> int:
        return sum(self._counts.values())

    def __iter__(self) -> Iterator[T]:
        """Yield the items by ascending index."""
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
        number, slot = divmod(index, 1 << _CHUNK_BITS)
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
    """A table that picks the index itself: the lowest free one, from 1."""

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
