"""The files that describe a routed subnet, under the names that OpenSM and its tools use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from emu.base.files import Chunks
from emu.fabric.model import Address, End, Fabric, guid_order
from emu.fabric.tables import Tables
from emu.formats.fabrics import ibnetdiscover, subnet_list
from emu.formats.settings import guid_list
from emu.formats.tables import lane_dumps, table_dumps
from emu.formats.text import description


def dump_files(
    fabric: Fabric,
    tables: Tables,
    *,
    host_order: Sequence[int | None] = (),
    costs: table_dumps.Costs | None = None,
    hop_weights: Mapping[End, int] | None = None,
    roots: Sequence[int] = (),
    compute_nodes: Sequence[int] = (),
) -> dict[str, Callable[[], Chunks] | None]:
    """Each file's name and its writer, for `write_files`. A file that does not apply has None, so an old one goes.

    `costs` is by [row, row] of `tables`, and `hop_weights` are the weights that it was found with.
    """
    hops = table_dumps.HopCounts(fabric, tables, costs, hop_weights or {})
    service = tables.service_levels if tables.service_levels and tables.service_levels.levels.any() else None
    uses_lanes = service is not None or any(lanes[:, :, 0].any() for lanes in tables.sl_to_vl.values())
    return {
        "fabric.net": lambda: ibnetdiscover.write(_with_lids(fabric, tables)),
        "guid2lid": partial(_guid_to_lid, tables),
        "opensm-subnet.lst": partial(subnet_list.write, fabric, tables.lids),
        "opensm-lfts.dump": partial(table_dumps.lfts, fabric, tables),
        "opensm.fdbs": partial(table_dumps.fdbs, fabric, tables, hops),
        "opensm.mcfdbs": tuple,  # there is no multicast, but ibdmchk needs the file
        "opensm-lid-matrix.dump": None if costs is None else partial(table_dumps.lid_matrix, fabric, tables, hops),
        "opensm-ftree-ca-order.dump": partial(_host_order, fabric, tables, host_order) if host_order else None,
        "path-sl.dump": partial(lane_dumps.path_levels, fabric, tables, service) if service else None,
        "opensm-sl2vl.dump": partial(lane_dumps.lanes, fabric, tables) if uses_lanes else None,
        "root-guids.txt": partial(guid_list.write, roots) if roots else None,
        "compute-node-guids.txt": partial(guid_list.write, compute_nodes) if compute_nodes else None,
    }


def _with_lids(fabric: Fabric, tables: Tables) -> Fabric:
    """The fabric with the LIDs that the tables speak of."""
    numbered = fabric.copy()
    for node, port in numbered.end_ports():
        guid = node.address(port).guid
        if guid in tables.lids:
            node.addresses[port] = Address(guid, tables.lids[guid])
    return numbered


def _guid_to_lid(tables: Tables) -> Iterator[str]:
    for guid in sorted(tables.lids, key=guid_order):
        yield f"{guid:#018x} {tables.lids[guid]:#06x} {tables.lids[guid]:#06x}\n\n"


def _host_order(fabric: Fabric, tables: Tables, order: Sequence[int | None]) -> Iterator[str]:
    ends = table_dumps.destinations(fabric, tables)
    lines: dict[int | None, str] = {end.guid: f"{end.lid:#06x}\t{description(end.node.name)}\n" for end in ends}
    return (lines.get(guid, "0xFFFF\tDUMMY\n") for guid in order)
