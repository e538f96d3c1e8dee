"""Dimension order: each path goes the whole way along the longest dimension, then along the next, and so on.

On a whole mesh these are the paths that LASH takes once the links are sorted, so it does the work. An open mesh needs
one lane. Each ring of a torus holds a cycle, which its layers break.
"""

from emu.base.errors import RoutingError, UsageError
from emu.fabric.labels import distinct_labels
from emu.fabric.model import Fabric
from emu.routing.analysis.mesh.analysis import Mesh, find_mesh
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines import lash


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    if options.mesh == "off":
        raise UsageError("dor takes its dimensions from the mesh analysis, so that cannot be off")
    if len(fabric.switches) > 1:
        mesh = find_mesh(fabric, previous)
        if mesh is None:
            raise RoutingError("dor needs a mesh or a torus, and the switches form neither; try dfsssp or updn")
        if not mesh.is_intact:
            defects = f"this {mesh.shape} has {mesh.damage} ({_first_defect(fabric, mesh)})"
            raise RoutingError(f"dor needs a whole mesh, and {defects}; lash routes around defects")
    return lash.route(fabric, options, previous, afresh=True)  # old routes need not be in dimension order


def _first_defect(fabric: Fabric, mesh: Mesh) -> str:
    if mesh.missing_switches:
        return f"no switch at {','.join(map(str, mesh.missing_switches[0]))}"
    labels = distinct_labels(fabric.switches)
    a, b = (labels[guid] for guid in (*mesh.missing_cables, *mesh.stray_cables)[0])
    return f"{'no' if mesh.missing_cables else 'a'} cable between {a} and {b}"
