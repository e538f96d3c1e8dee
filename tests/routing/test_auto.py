import pytest
from hypothesis import given, settings

from emu.base.errors import RoutingError
from emu.fabric.generators import fat_tree, irregular, mesh, torus
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines import contest
from emu.routing.registry import route
from emu.verify.changes import moved_pairs
from emu.verify.checker import check
from tests.routing.subnets import changed_entries, exit_toward, ready, relisted, sound, tangles, trunks, without

ONE_LANE = RoutingOptions(max_lanes=1)


@pytest.mark.parametrize("max_lanes", [1, 8])
@settings(max_examples=3 * settings.default.max_examples)
@given(tangles())
def test_any_connected_fabric_is_sound(max_lanes, fabric):
    routing = route(fabric, "auto", RoutingOptions(max_lanes=max_lanes))
    sound(routing)
    assert routing.lanes <= max_lanes


@given(tangles())
def test_the_result_ignores_the_order_of_discovery(fabric):
    other = relisted(fabric)
    assert route(other).tables.digest(other) == route(fabric).tables.digest(fabric)


@pytest.mark.parametrize(
    ("fabric", "engine", "dims", "reason"),
    [
        (torus([5, 6], cut=2), "lash", (6, 5), "6x5 torus"),
        (mesh([3, 4]), "lash", (4, 3), "4x3 mesh"),
        (fat_tree(radix=6, levels=3, cut=2), "ftree", None, "tree"),
        (fat_tree(down=[2, 2], up=2), "ftree", None, "tree"),
        (irregular(20), "dfsssp", None, "neither a fat-tree nor a mesh"),
    ],
)
def test_the_shape_picks_the_engine(fabric, engine, dims, reason):
    routing = route(ready(fabric))
    assert (routing.engine, routing.mesh_dims, routing.warnings) == (engine, dims, [])
    assert reason in routing.notes[0] and routing.notes[0].endswith(f"auto chose {engine}.")
    sound(routing)


def test_up_down_is_the_last_resort_and_is_warned_of(monkeypatch):
    monkeypatch.setattr("emu.routing.engines.contest._MOST_WORK_FOR_NUE", 0)
    routing = route(ready(torus([5, 5])), "auto", ONE_LANE)
    assert (routing.engine, routing.mesh_dims, sound(routing).lanes) == ("updn", (5, 5), 1)
    assert "no shortest-path engine fits" in routing.warnings[0] and "lash" in routing.warnings[0]


def test_layering_is_not_tried_past_its_bound(monkeypatch):
    monkeypatch.setattr(contest, "_MOST_PATHS_FOR_LANES", 100)
    routing = route(ready(irregular(20)))
    assert routing.engine not in ("dfsssp", "lash")
    sound(routing)


def test_a_first_choice_that_fails_is_warned_of(monkeypatch):
    def refuse(*_):
        raise RoutingError("no roots")

    monkeypatch.setattr("emu.routing.engines.ftree.engine.route", refuse)
    assert route(ready(fat_tree(radix=4))).warnings == ["auto uses dfsssp instead of its first choice: ftree: no roots"]


def test_hop_weights_are_followed_only_while_that_is_safe():
    fabric = ready(torus([7]))
    weights = {fabric.end("sw-0:1"): 3}
    layered = route(fabric, "auto", RoutingOptions(hop_weights=weights))
    assert (layered.engine, sound(layered).lanes, layered.warnings) == ("minhop", 2, [])
    assert exit_toward(layered, "sw-0", "host-3") == 2 != exit_toward(route(fabric, "minhop"), "sw-0", "host-3")
    narrow = route(fabric, "auto", RoutingOptions(hop_weights=weights, max_lanes=1))
    sound(narrow)
    assert "minhop's paths hold a credit loop" in narrow.warnings[0]
    assert "ignores the hop weights" in narrow.warnings[-1]


def test_a_loss_keeps_the_engine_and_a_gain_chooses_again():
    ring = ready(torus([6]))
    first = route(ring, "auto", ONE_LANE)
    line = without(ring, trunks(ring)[0])
    healed, afresh = route(line, "auto", ONE_LANE, first), route(line, "auto", ONE_LANE)
    assert (first.engine, healed.engine, afresh.engine) == ("nue", "nue", "lash")
    assert changed_entries(first, route(ring, "auto", ONE_LANE, afresh)) == 0


def test_foreign_tables_stay_only_if_they_can_be_made_safe():
    fabric = ready(torus([5]))
    foreign = Routing(fabric, route(fabric, "minhop").tables)
    kept = route(fabric, "auto", previous=foreign)
    assert (kept.engine, changed_entries(foreign, kept), sound(kept).lanes) == ("adopted", 0, 2)
    assert sound(route(fabric, "auto", ONE_LANE, foreign)).detours > 0


@pytest.mark.parametrize(
    ("spec", "maker", "healer"),
    [
        ("torus:6x5,shuffle=all", "lash", "lash"),
        ("torus:6x5,shuffle=all", "minhop", "lash"),
        ("torus:5x5,hosts=2,parallel=2", "lash", "lash"),
        ("torus:5x5,hosts=3,shuffle=all", "minhop", "dfsssp"),
    ],
)
def test_a_loss_on_a_mesh_moves_only_the_foreign_paths_that_crossed_it(spec, maker, healer):
    fabric = ready(spec)
    made, cable = route(fabric, maker), trunks(fabric)[7]
    crossed = sum(check(fabric, made.tables).channel_routes.get(end, 0) for end in (cable.a, cable.b))
    healed = route(without(fabric, cable), "auto", previous=Routing(fabric, made.tables, engine="file"))
    sound(healed)
    assert healed.engine == healer
    assert 0 < moved_pairs(fabric, made.tables, healed.fabric, healed.tables, 0).count == crossed
