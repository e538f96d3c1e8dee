"""opensm-ftree-ca-order.dump: the hosts in the order for the shift pattern."""

from collections.abc import Iterator, Sequence

from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.formats.tables.destinations import destinations
from emu.formats.text import description


def write(fabric: Fabric, tables: Tables, order: Sequence[int | None]) -> Iterator[str]:
    ends = destinations(fabric, tables)
    lines: dict[int | None, str] = {end.guid: f"{end.lid:#06x}\t{description(end.node.name)}\n" for end in ends}
    return (lines.get(guid, "0xFFFF\tDUMMY\n") for guid in order)
