import pytest

from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.contest import route_within_lanes
from emu.routing.registry import route
from emu.verify.changes import moved_pairs
from tests.routing.subnets import ready, sound, trunks, without


@pytest.mark.parametrize(
    ("spec", "lanes", "engine"),
    [
        ("torus:8x8", 2, "dateline"),
        ("torus:9x9,drop=2", 2, "nue"),
        ("torus:6x6", 1, "nue"),
        ("irregular:30,degree=4,hosts=2", 1, "nue"),
    ],
)
def test_auto_fits_the_lanes_without_falling_to_updn(spec, lanes, engine):
    routing = route(ready(spec), "auto", RoutingOptions(max_lanes=lanes))
    assert (routing.engine, sound(routing).lanes) == (engine, lanes)


@pytest.mark.parametrize(("maker", "healer"), [("dateline", "dateline"), ("nue", "nue")])
def test_someone_elses_tables_are_healed_by_the_engine_that_keeps_them(maker, healer):
    fabric, options = ready("torus:8x8"), RoutingOptions(max_lanes=2)
    made, cable = route(fabric, maker, options), trunks(fabric)[7]
    healed = route(without(fabric, cable), "auto", options, Routing(fabric, made.tables, engine="file"))
    crossed = sum(sound(made).channel_routes[end] for end in (cable.a, cable.b))
    assert (healed.engine, sound(healed).lanes) == (healer, 2)
    assert moved_pairs(fabric, made.tables, healed.fabric, healed.tables, 0).count < 1.5 * crossed


@pytest.mark.parametrize(("spec", "engine"), [("torus:5x5x5,cut=1", "dateline"), ("torus:6x6,cut=2", "nue")])
def test_datelines_stay_on_a_damaged_torus_until_the_long_ways_round_cost_bandwidth(spec, engine):
    fabric, options = ready(spec), RoutingOptions(max_lanes=2)
    assert route(fabric, "dateline", options).engine == "dateline"
    assert route_within_lanes(fabric, options).engine == engine
