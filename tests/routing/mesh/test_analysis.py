import itertools
import json

import pytest
from hypothesis import given, strategies as st

import emu
from emu.fabric.generators import torus
from emu.routing.shapes.mesh import find_mesh
from tests.routing.subnets import ready, relisted, tangles, trunks, wired


def assert_cables_join_neighbours(fabric, mesh):
    assert len(set(mesh.coordinates.values())) == len(fabric.switches)
    assert all(0 <= at < size for cell in mesh.coordinates.values() for at, size in zip(cell, mesh.dims, strict=True))
    strays = {frozenset(pair) for pair in mesh.stray_cables}
    for cable in trunks(fabric):
        if cable.a.guid != cable.b.guid:
            axes = zip(
                *(mesh.coordinates[end.guid] for end in (cable.a, cable.b)), mesh.dims, mesh.wrapped, strict=True
            )
            steps = sum(min(abs(a - b), size - abs(a - b)) if ring else abs(a - b) for a, b, size, ring in axes)
            assert (steps == 1) != ({cable.a.guid, cable.b.guid} in strays)


@pytest.mark.parametrize(
    ("spec", "shape", "wrapped"),
    [
        ("mesh:2", "line of 2", (False,)),
        ("mesh:9", "line of 9", (False,)),
        ("torus:3", "ring of 3", (True,)),
        ("torus:4", "ring of 4", (True,)),
        ("torus:11", "ring of 11", (True,)),
        ("torus:3x3", "3x3 torus", (True, True)),
        ("torus:4x4", "4x4 torus", (True, True)),
        ("mesh:4x4", "4x4 mesh", (False, False)),
        ("torus:2x7", "7x2 torus", (True, False)),
        ("mesh:2x2x2", "4x2 torus", (True, False)),
        ("torus:5x8x6", "8x6x5 torus", (True, True, True)),
        ("torus:3x4x2x5", "5x4x3x2 torus", (True, True, True, False)),
        ("torus:3x6x5,wrap=1x0x1", "6x5x3 partly wrapped mesh", (False, True, True)),
        ("torus:6x5,parallel=3x2", "6x5 torus", (True, True)),
        ("torus:1x6x5", "6x5 torus", (True, True)),
    ],
)
def test_whole_meshes_are_read_from_shuffled_cabling(spec, shape, wrapped):
    fabric = ready(f"{spec},shuffle=all")
    mesh = find_mesh(fabric)
    assert (mesh.shape, mesh.wrapped, mesh.is_intact) == (shape, wrapped, True)
    assert_cables_join_neighbours(fabric, mesh)


@pytest.mark.parametrize(
    ("dims", "wrap", "cut", "drop"),
    [
        ((6, 6), True, 10, 1),
        ((12, 12), True, 28, 3),
        ((4, 4), True, 3, 0),
        ((9, 3), True, 5, 1),
        ((5, 4, 3), True, 18, 2),
        ((3, 3, 3, 3), True, 20, 1),
        ((8, 7), False, 5, 1),
        ((3, 3, 3), False, 2, 0),
    ],
)
def test_damage_does_not_hide_the_shape(dims, wrap, cut, drop):
    for seed in range(6):
        fabric = torus(dims, wrap=wrap, cut=cut, drop=drop, seed=seed, shuffle="all")
        mesh = find_mesh(fabric)
        assert (mesh.dims, len(mesh.missing_cables), len(mesh.missing_switches)) == (dims, cut, drop)
        assert_cables_join_neighbours(fabric, mesh)


def without(fabric, *parts):
    """The parts are cables and switches."""
    left = fabric.copy()
    for part in parts:
        for cable in (
            [part] if isinstance(part, emu.Cable) else [(part.guid, port) for port in left.nodes[part.guid].links]
        ):
            left.disconnect(cable)
    return left.subnet(next(emu.End(host.guid, 1) for host in left.hosts if host.links))


@pytest.mark.parametrize("spec", ["mesh:3x3", "mesh:4x3", "mesh:5x3", "mesh:3x3x2", "torus:3x3", "torus:5x2"])
def test_no_single_fault_gives_a_small_mesh_another_shape(spec):
    fabric = ready(f"{spec},shuffle=all")
    for part in (*trunks(fabric), *fabric.switches):
        mesh = find_mesh(without(fabric, part))
        if mesh.shape != "ring of 8":  # which is all that 3x3 is without its middle
            assert mesh.shape == find_mesh(fabric).shape
            assert mesh.damage in ("1 missing cable", "1 missing switch")


@pytest.mark.parametrize(("spec", "other"), [("mesh:4x4", "sw-2-1"), ("mesh:5x4", "sw-2-2")])
def test_holes_in_an_open_mesh_are_not_explained_by_a_ring(spec, other):
    fabric = ready(spec)
    mesh = find_mesh(without(fabric, fabric.node("sw-1-1"), fabric.node(other)))
    assert (mesh.shape, mesh.damage) == (find_mesh(fabric).shape, "2 missing switches")


@pytest.mark.parametrize(
    ("spec", "cuts", "message"),
    [
        ("mesh:3x3", ["sw-0-1:1"], "this 3x3 mesh has 1 missing cable (no cable between sw-0-1 and sw-1-1)"),
        ("mesh:3x3", ["sw-0-0:1", "sw-0-1:1", "sw-1-1:1"], "this 3x3 mesh has 3 missing cables"),
        ("torus:6x2", ["sw-0-0:1", "sw-0-1:1", "sw-2-0:3"], "this 6x2 torus has 3 missing cables"),
    ],
)
def test_a_mesh_that_is_damaged_in_service_keeps_its_shape(spec, cuts, message):
    assert message in emu.run(spec, engine="dor", cut=cuts).what_if.recovery.routing_error


def test_defects_are_named_with_each_switchs_distance_from_them():
    fabric = torus((8, 8))
    cable = fabric.disconnect("sw-0-0:1")
    mesh = find_mesh(fabric)
    assert [set(pair) for pair in mesh.missing_cables] == [{cable.a.guid, cable.b.guid}]
    distances = [mesh.defect_distances[fabric.node(name).guid] for name in ("sw-0-0", "sw-1-0", "sw-2-1", "sw-4-4")]
    assert distances == [0, 0, 2, 7]
    assert mesh.damage == "1 missing cable"


def test_two_swapped_cables_are_strays():
    fabric = torus((8, 8))
    one, other = fabric.disconnect("sw-0-0:1"), fabric.disconnect("sw-4-3:1")
    fabric.connect(one.a, other.b)
    fabric.connect(other.a, one.b)
    mesh = find_mesh(fabric)
    assert (mesh.dims, mesh.damage) == ((8, 8), "2 missing cables and 2 stray cables")
    assert_cables_join_neighbours(fabric, mesh)


def test_a_cable_from_a_switch_to_itself_is_no_defect():
    mesh = find_mesh(wired("h0 a", "a b", "b b", "b c", "c a"))
    assert (mesh.shape, mesh.is_intact) == ("ring of 3", True)


@pytest.mark.parametrize("spec", ["fattree:radix=8,levels=2", "fattree:radix=4,levels=3", "irregular:switches=40"])
def test_trees_and_irregular_fabrics_are_no_meshes(spec):
    assert find_mesh(ready(spec)) is None


def test_a_lone_switch_a_star_and_a_twisted_torus_are_no_meshes():
    assert find_mesh(wired("h0 a")) is None
    assert find_mesh(wired("h0 a", "a b", "a c", "a d")) is None
    helix = [f"s{at} s{(at + step) % 37}" for at, step in itertools.product(range(37), (1, 6))]
    assert find_mesh(wired("h0 s0", *helix)) is None


@given(tangles(), st.integers(0, 99))
def test_any_answer_fits_the_cabling_and_ignores_the_order(fabric, seed):
    mesh, again = find_mesh(fabric), find_mesh(relisted(fabric, seed))
    assert (mesh and mesh.coordinates) == (again and again.coordinates)
    if mesh:
        assert_cables_join_neighbours(fabric, mesh)


def test_the_reference_tori(corpus):
    recorded = json.loads((corpus / "opensm.json").read_text())
    expected = {name: tuple(entry["dims"]) for name, entry in recorded.items() if name.startswith("tori/")}
    assert expected
    assert {name: find_mesh(ready(corpus / name)).dims for name in expected} == expected
