"""The address vector: endpoint names, application addresses from 0, and internal addresses from 1."""

from emu.base.errors import UsageError
from emu.host.rxd.context import TableFullError
from emu.host.rxd.indexer import MAX_INDEX, Indexer, IndexMap
from emu.wire.rxd import NAME_BYTES


def canonical_name(name: bytes) -> bytes:
    """Names travel padded with zeros, so zeros at the end do not count."""
    if len(name) > NAME_BYTES:
        raise UsageError(f"an endpoint's name has at most {NAME_BYTES} bytes, not {len(name)}")
    return name.rstrip(b"\0")


class AddressVector:
    """A name keeps its internal address for good, so that traffic in flight outlives a removal."""

    __slots__ = ("_address_by_internal", "_internal_by_name", "_internal_by_slot", "_name_by_internal")

    def __init__(self) -> None:
        self._internal_by_slot: Indexer[int] = Indexer()
        self._name_by_internal: Indexer[bytes] = Indexer()
        self._address_by_internal: IndexMap[int] = IndexMap()
        self._internal_by_name: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._internal_by_slot)

    def insert(self, name: bytes) -> int:
        """The application address of a name: the one that it has, or else the lowest free one."""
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
        """The internal address of a name. A stranger gets one, without an application address."""
        internal = self._internal_by_name.get(name) or self._internal_by_name.get(name := canonical_name(name))
        if internal is None:
            if len(self._name_by_internal) == MAX_INDEX:
                raise TableFullError(f"the address vector is full: an endpoint can know {MAX_INDEX:,} peers")
            internal = self._internal_by_name[name] = self._name_by_internal.insert(name)
        return internal
