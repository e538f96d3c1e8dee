"""OpenSM's guid2lid: a port's GUID, then its lowest and highest LID."""

from collections.abc import Iterator

from emu.base.errors import InputError
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import guid_order
from emu.fabric.tables import Tables
from emu.formats.text import c_integer, excerpt, statements


def parse(text: str, source: str) -> dict[int, int]:
    """The base LID by port GUID."""
    return {guid: lids.start for guid, lids in parse_ranges(text, source).items()}


def parse_ranges(text: str, source: str) -> dict[int, range]:
    lids = {}
    for number, words in statements(text):
        guid, lid, last = map(c_integer, words) if len(words) == 3 else (None, None, None)
        if guid is None or lid is None or lid > MAX_UNICAST_LID:
            raise InputError(f"expected a GUID and two LIDs, and found: {excerpt(' '.join(words))}", source, number)
        lids[guid] = range(lid, min(last or lid, MAX_UNICAST_LID) + 1)
    return lids


def write(tables: Tables) -> Iterator[str]:
    for guid in sorted(tables.lids, key=guid_order):
        yield f"{guid:#018x} {tables.lids[guid]:#06x} {max(tables.lids_at(guid)):#06x}\n\n"
