"""The files that describe a routed subnet, under the names that OpenSM and its tools use.

Descriptions are cut to the 64 bytes of a NodeDescription, and control characters are written as escapes. In
`opensm-subnet.lst` braces become parentheses. In the comments on the port lines of `fabric.net`, `=` becomes `_`,
because ibsim would take it for a link option; the node's own record keeps it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from emu.base.files import Chunks
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables, numbered_as
from emu.formats.fabrics import ibnetdiscover, subnet_list
from emu.formats.run_folder import GROUPS_FILE
from emu.formats.settings import lists
from emu.formats.tables import far, fdbs, guid2lid, host_order as order_dump, lfts, lid_matrix, mcfdbs, path_sl, sl2vl
from emu.formats.tables.destinations import Costs, HopCounts


def dump_files(
    fabric: Fabric,
    tables: Tables,
    *,
    host_order: Sequence[int | None] = (),
    costs: Costs | None = None,
    hop_weights: Mapping[End, int] | None = None,
    roots: Sequence[int] = (),
    compute_nodes: Sequence[int] = (),
) -> dict[str, Callable[[], Chunks] | None]:
    """Each file's name and its writer, for `write_run`. A file that does not apply has None.

    `costs` is by [row, row] of `tables`, and `hop_weights` are the weights that it was found with.
    """
    hops = HopCounts(fabric, tables, costs, hop_weights or {})
    service = tables.service_levels if tables.service_levels and tables.service_levels.levels.any() else None
    uses_lanes = service is not None or any(lanes[:, :, 0].any() for lanes in tables.sl_to_vl.values())
    return {
        "fabric.net": lambda: ibnetdiscover.write(numbered_as(fabric, tables)),
        "guid2lid": partial(guid2lid.write, tables),
        "opensm-subnet.lst": partial(subnet_list.write, fabric, tables.lids, tables.inactive),
        "opensm-lfts.dump": partial(lfts.write, fabric, tables),
        "opensm.fdbs": partial(fdbs.write, fabric, tables, hops),
        "opensm.mcfdbs": partial(_multicast_dump, tables),
        "opensm-lid-matrix.dump": None if costs is None else partial(lid_matrix.write, fabric, tables, hops),
        "opensm-ftree-ca-order.dump": partial(order_dump.write, fabric, tables, host_order) if host_order else None,
        "path-sl.dump": partial(path_sl.write, fabric, tables, service) if service else None,
        "opensm-sl2vl.dump": partial(sl2vl.write, fabric, tables) if uses_lanes else None,
        GROUPS_FILE: partial(far.write, fabric, tables, tables.groups) if tables.groups else None,
        "root-guids.txt": partial(lists.write_guids, roots) if roots else None,
        "compute-node-guids.txt": partial(lists.write_guids, compute_nodes) if compute_nodes else None,
    }


def _multicast_dump(tables: Tables) -> Chunks:
    if tables.multicast is None:
        return ()  # ibdmchk needs the file all the same
    return mcfdbs.write(tables.multicast)
