import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

from emu.base.errors import RoutingError
from emu.fabric.tables import Tables
from emu.formats.fabrics import ibnetdiscover
from emu.formats.tables.load import load_tables
from emu.routing.adoption import adopt
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.registry import route
from emu.verify.changes import moved_pairs
from emu.verify.checker import check
from tests import peers
from tests.routing.subnets import changed_entries, ready, relisted, sound, trunks, wired, without

TWO_LANES = RoutingOptions(max_lanes=2)


def host_levels(routing, fabric):
    """The SLs between the hosts of `fabric`, by [source, destination]."""
    guids = sorted(node.address(port).guid for node, port in fabric.end_ports() if not node.is_switch)
    return np.array([[routing.tables.level(a, routing.tables.lids[b]) for b in guids] for a in guids])


def without_switch(fabric, name):
    rest = fabric.copy()
    for port in list(rest.node(name).links):
        rest.disconnect(rest.cable((rest.node(name).guid, port)))
    return rest.subnet(rest.default_manager_port())


def as_held(tables):
    """What switches can tell a new manager."""
    return Tables(tables.rows, tables.ports, tables.lids, sl_to_vl=tables.sl_to_vl)


@pytest.mark.parametrize(
    ("spec", "lanes"),
    [
        ("torus:7", 2),
        ("torus:8x6,hosts=2,parallel=2,shuffle=all", 2),
        ("torus:5x6x5,shuffle=all", 2),
        ("torus:8x3x2", 2),
        ("torus:4x4x3", 1),
        ("mesh:5x6", 1),
    ],
)
def test_a_whole_torus_takes_shortest_paths_and_one_sl_for_both_directions(spec, lanes):
    fabric = ready(spec)
    routing, other = route(fabric, "dateline", TWO_LANES), relisted(fabric)
    verdict, levels = sound(routing), host_levels(routing, fabric)
    assert (routing.engine, routing.lanes, verdict.lanes, verdict.detours) == ("dateline", lanes, lanes, 0)
    assert np.array_equal(levels, levels.T)
    assert route(other, "dateline").tables.digest(other) == routing.tables.digest(fabric)


def test_a_switch_is_reached_on_the_sl_of_its_hosts():
    fabric = ready("torus:6x5")
    tables = route(fabric, "dateline").tables
    hosts = [host.address(1).lid for host in fabric.hosts]
    switches = [fabric.nodes[host.links[1].peer_guid].address(0).lid for host in fabric.hosts]
    levels = tables.service_levels.levels
    assert levels[:, switches].any() and np.array_equal(levels[:, switches], levels[:, hosts])


def test_every_lost_cable_moves_only_its_own_paths_and_no_sl():
    fabric = ready("torus:6x5,shuffle=all")
    first = route(fabric, "dateline", TWO_LANES)
    loads, levels = sound(first).channel_routes, host_levels(first, fabric)
    for cable in trunks(fabric):
        healed = route(without(fabric, cable), "dateline", TWO_LANES, first)
        assert (healed.engine, sound(healed).lanes) == ("dateline", 2)
        assert np.array_equal(host_levels(healed, fabric), levels)
        assert (
            moved_pairs(fabric, first.tables, healed.fabric, healed.tables, 0).count == loads[cable.a] + loads[cable.b]
        )
    assert changed_entries(first, route(fabric, "dateline", TWO_LANES, healed)) == 0


def test_a_lost_parallel_cable_moves_only_its_own_paths():
    fabric = ready("torus:5x5,hosts=2,parallel=3")
    first, cable = route(fabric, "dateline"), trunks(fabric)[4]
    healed, loads = route(without(fabric, cable), "dateline", previous=first), sound(first).channel_routes
    assert sound(healed).detours == 0
    assert moved_pairs(fabric, first.tables, healed.fabric, healed.tables, 0).count == loads[cable.a] + loads[cable.b]


@pytest.mark.parametrize(("spec", "step"), [("torus:6x5", 1), ("torus:5x5x6", 37)])
def test_a_lost_switch_takes_up_to_four_lanes_and_changes_no_sl(spec, step):
    fabric = ready(spec)
    first = route(fabric, "dateline")
    for switch in fabric.switches[1::step]:
        rest = without_switch(fabric, switch.name)
        healed = route(rest, "dateline", previous=first)
        assert healed.engine == "dateline" and 2 < sound(healed).lanes <= healed.lanes <= 4
        assert np.array_equal(host_levels(healed, rest), host_levels(first, rest))


def test_damage_past_the_lanes_is_left_to_nue_with_a_warning():
    routing = route(ready("torus:6x6,drop=1"), "dateline", TWO_LANES)
    assert (routing.engine, sound(routing).lanes) == ("nue", 2)
    assert "left the routing to nue" in routing.warnings[0] and "the limit is 2" in routing.warnings[0]


@given(st.lists(st.integers(2, 6), min_size=1, max_size=3), st.integers(0, 1 << 16), st.sampled_from([2, 4]))
def test_any_losses_leave_sound_routes(dims, seed, lanes):
    assume(np.prod(dims) <= 60)
    fabric, options = ready(f"torus:{'x'.join(map(str, dims))}"), RoutingOptions(max_lanes=lanes)
    routing = route(fabric, "dateline", options)
    for loss in range(4):
        if cables := trunks(fabric):
            cable = cables[seed * (loss + 1) % len(cables)]
            dies = seed >> loss & 3 == 0 and cable.b.guid != fabric.switches[0].guid
            fabric = without_switch(fabric, cable.b.guid) if dies else without(fabric, cable)
            routing = route(fabric, "dateline", options, routing)
            assert sound(routing).lanes <= lanes


def test_what_datelines_cannot_do_is_refused():
    with pytest.raises(RoutingError, match="form neither; try nue"):
        route(wired("h1 a", "a b", "a c", "a d", "b c", "b d", "c d"), "dateline")
    with pytest.raises(TooManyLanesError, match="needs 2 lanes") as refusal:
        route(ready("torus:5x5"), "dateline", RoutingOptions(max_lanes=1))
    assert refusal.value.routing.lanes == 2


@pytest.mark.parametrize("spec", ["torus:8x6,cut=2,shuffle=all", "torus:5x5x5,cut=3", "torus:6x6,drop=1"])
def test_a_new_manager_adopts_the_maps_finds_the_same_sls_and_heals_by_datelines(spec):
    fabric = ready(spec)
    installed = route(fabric, "dateline")
    options = RoutingOptions(max_lanes=installed.lanes)
    adopted = adopt(relisted(fabric), as_held(installed.tables), options)
    assert (changed_entries(installed, adopted), sound(adopted).lanes) == (0, installed.lanes)
    assert all(
        np.array_equal(adopted.tables.sl_to_vl[guid], lanes) for guid, lanes in installed.tables.sl_to_vl.items()
    )
    assert np.array_equal(host_levels(adopted, fabric), host_levels(installed, fabric))
    healed = route(without(adopted.fabric, trunks(fabric)[0]), "dateline", options, adopted)
    assert np.array_equal(host_levels(healed, fabric), host_levels(installed, fabric))


def test_auto_heals_adopted_maps_by_datelines_though_lash_would_fit():
    fabric = ready("torus:6x6")
    installed = route(fabric, "dateline")
    adopted = adopt(fabric, as_held(installed.tables), RoutingOptions())
    healed = route(without(fabric, trunks(fabric)[0]), "auto", RoutingOptions(), adopted)
    assert (healed.engine, sound(healed).lanes, healed.warnings) == ("dateline", 2, [])
    assert np.array_equal(host_levels(healed, fabric), host_levels(installed, fabric))


def test_maps_are_adopted_when_the_switch_that_fixed_the_coordinates_is_gone():
    fabric = ready("torus:8x8,shuffle=all")
    first = route(fabric, "dateline")
    origin = next(guid for guid, cell in first.coordinates.items() if not any(cell))
    healed = route(without_switch(fabric, origin), "dateline", previous=first)
    adopted = adopt(healed.fabric, as_held(healed.tables), RoutingOptions(max_lanes=4))
    assert adopted.tables.sl_to_vl and changed_entries(healed, adopted) == 0
    sound(adopted)


@pytest.mark.parametrize("lane", [0, 5, 15])
def test_maps_that_were_tampered_with_are_not_adopted(lane):
    fabric = ready("torus:5x5x5")
    installed = route(fabric, "dateline")
    for lane_map in installed.tables.sl_to_vl.values():
        lane_map[:, 1:3] = lane
    assert lane == 5 or check(fabric, installed.tables).problems
    assert adopt(fabric, as_held(installed.tables), TWO_LANES) is None


def test_the_tables_and_maps_of_opensms_torus_2qos_are_adopted(tmp_path):
    fabric = ready("torus:6x5x5")
    guids = {name: f"{fabric.node(f'sw-{name}').guid:#x}" for name in ("0-0-0", "1-0-0", "0-1-0", "0-0-1")}
    origin, *beside = guids.values()
    seeds = "".join(f"{axis}p_link {origin} {guid}\n" for axis, guid in zip("xyz", beside, strict=True))
    (tmp_path / "torus.conf").write_text(f"torus 6 5 5\n{seeds}")
    fabric.disconnect(trunks(fabric)[200])
    (tmp_path / "fabric.net").write_text("".join(ibnetdiscover.write(fabric)))
    with peers.ibsim(tmp_path / "fabric.net", tmp_path) as environment:
        peers.opensm_once(environment, tmp_path, "-Q", "-R", "torus-2QoS", "--torus_config", tmp_path / "torus.conf")
    adopted = adopt(fabric, load_tables(tmp_path, fabric), TWO_LANES)
    assert adopted.tables.sl_to_vl and sound(adopted).lanes == 2
