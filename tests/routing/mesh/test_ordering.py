import pytest

from emu.base.errors import UsageError
from emu.routing.engines.lash_plans import MeshOrder, origins
from emu.routing.shapes.mesh import find_mesh
from emu.routing.topology import Topology
from tests.routing.subnets import ready


def analysed(spec):
    fabric = ready(spec)
    topology, mesh = Topology.in_guid_order(fabric), find_mesh(fabric)
    return topology, mesh, [mesh.coordinates[switch.guid] for switch in topology.switches]


def test_the_odometer_runs_either_way_with_the_origin_in_the_middle():
    topology, mesh, cells = analysed("torus:3x5,shuffle=all")
    layout, origin = MeshOrder(topology, mesh), cells.index((2, 1))
    assert [cells[at] for at in layout.odometer(origin, True)] == [(x, y) for y in range(3) for x in range(5)]
    assert [cells[at] for at in layout.odometer(origin, False)] == sorted(cells)


def test_links_go_by_dimension_and_toward_the_origin_first():
    topology, mesh, cells = analysed("torus:5x6,shuffle=all")
    layout, origin, switch = MeshOrder(topology, mesh), cells.index((2, 2)), cells.index((4, 1))
    assert [cells[at] for at in layout.neighbours(origin, (0, 1))[switch]] == [(3, 1), (5, 1), (4, 2), (4, 0)]
    assert [cells[at] for at in layout.neighbours(origin, (1, 0))[switch]] == [(4, 2), (4, 0), (3, 1), (5, 1)]


def test_origins():
    topology, mesh, _ = analysed("torus:8x8,cut=2,shuffle=all")
    distances = [mesh.defect_distances[switch.guid] for switch in topology.switches]
    (farthest,) = origins(topology, mesh, "farthest", 5)
    assert distances[farthest] == max(distances)
    assert origins(topology, mesh, "first", 5) == [0]
    searched = origins(topology, mesh, "search", 5)
    assert len(set(searched)) == 5
    assert {0, farthest} <= set(searched)
    named = topology.switches[9]
    assert origins(topology, mesh, named.name, 5) == origins(topology, mesh, named.guid, 5) == [9]
    with pytest.raises(UsageError, match="must be a switch"):
        origins(topology, mesh, "host-0", 5)
