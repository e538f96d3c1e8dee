import itertools

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from emu.base.errors import UsageError
from emu.host.rxd import addresses
from emu.host.rxd.addresses import MAX_INDEX, AddressVector, Indexer, IndexMap
from emu.host.rxd.context import TableFullError


def filled(count):
    vector = AddressVector()
    assert [vector.insert(b"%d" % number) for number in range(count)] == list(range(count))
    return vector


@pytest.mark.parametrize(
    ("count", "removed", "reused"),
    [(6, [1, 4, 2], [1, 2, 4, 6]), (1500, [5, 1200], [5, 1200, 1500]), (1023, [5, 9], [5, 9, 1023])],
)
def test_the_lowest_free_address_is_used_first(count, removed, reused):
    vector = filled(count)
    for address in removed:
        vector.remove(address)
    assert [vector.insert(b"new %d" % number) for number in range(len(reused))] == reused


def test_the_first_address_is_0_and_can_be_looked_up():
    vector = filled(1)
    assert (vector.lookup(0), vector.internal(0)) == (b"0", 1)


@pytest.mark.parametrize("address", [-2, -1, 3, MAX_INDEX + 5])
def test_an_unknown_address_is_an_error(address):
    for call in (filled(3).lookup, filled(3).remove):
        with pytest.raises(UsageError, match="not in the address vector"):
            call(address)


def test_a_name_is_at_most_64_bytes_and_padding_does_not_count():
    vector = AddressVector()
    assert vector.insert(b"a") == vector.insert(b"a".ljust(64, b"\0"))
    with pytest.raises(UsageError, match="at most 64"):
        vector.insert(b"a" * 65)


def test_a_full_table_says_so_and_stays_usable(monkeypatch):
    monkeypatch.setattr(addresses, "MAX_INDEX", 2000)
    vector = filled(2000)
    with pytest.raises(TableFullError, match="address vector is full"):
        vector.insert(b"one more")
    assert vector.insert(b"7") == 7
    table = Indexer()
    assert [table.insert(n) for n in range(2000)][-1] == 2000
    with pytest.raises(TableFullError, match="full"):
        table.insert(0)
    assert table.pop(9) == 8
    assert table.insert(0) == 9


def test_an_index_map_holds_chunks_only_while_they_are_used():
    table = IndexMap()
    for index in (MAX_INDEX, 0, 0, 1):
        table.set(index, index)
    assert (MAX_INDEX, len(table), table.chunk_count, list(table)) == (1_048_575, 3, 2, [0, 1, MAX_INDEX])
    assert [table.pop(0), table.pop(0), table.pop(1)] == [0, None, 1]
    assert table.chunk_count == 1
    with pytest.raises(TableFullError, match="1,048,575"):
        table.set(MAX_INDEX + 1, 0)


class AddressVectorModel(RuleBasedStateMachine):
    """It starts just short of a chunk's end, so that the steps cross it."""

    names = st.integers(1010, 1040).map(lambda number: b"%d" % number)

    def __init__(self):
        super().__init__()
        self.vector = filled(1020)
        self.by_address = {number: b"%d" % number for number in range(1020)}
        self.known = list(self.by_address.values())

    def internal(self, name):
        if name not in self.known:
            self.known.append(name)
        return self.known.index(name) + 1

    @rule(name=names)
    def insert(self, name):
        held = [address for address, other in self.by_address.items() if other == name]
        address = held[0] if held else next(n for n in itertools.count() if n not in self.by_address)
        self.by_address[address] = name
        assert self.vector.insert(name) == address
        assert self.vector.internal(address) == self.internal(name)

    @rule(name=names)
    def admit(self, name):
        assert self.vector.admit(name) == self.internal(name)

    @precondition(lambda self: self.by_address)
    @rule(address=st.integers(0, 3) | st.integers(1015, 1030))
    def remove(self, address):
        if self.by_address.pop(address, None):
            self.vector.remove(address)
        with pytest.raises(UsageError):
            self.vector.lookup(address)

    @invariant()
    def agrees(self):
        assert len(self.vector) == len(self.by_address)
        for address in self.by_address.keys() - range(4, 1010):
            assert self.vector.lookup(address) == self.by_address[address]


TestAddressVectorModel = AddressVectorModel.TestCase
