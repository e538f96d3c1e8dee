import itertools

import pytest

from emu.base.errors import RoutingError, UsageError
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.registry import route
from emu.verify.paths import trace_path
from tests.routing.subnets import ready, sound, trunks, wired, without


@pytest.mark.parametrize(("spec", "lanes"), [("mesh:3x4x2", 1), ("torus:4x3", 1), ("torus:5x6,parallel=2", 2)])
def test_every_path_takes_the_dimensions_in_order(spec, lanes):
    fabric = ready(f"{spec},shuffle=all")
    routing = route(fabric, "dor")
    assert (routing.engine, routing.lanes, sound(routing).detours) == ("dor", lanes, 0)
    for source, destination in itertools.permutations(fabric.hosts[::2], 2):
        cables = trace_path(fabric, routing.tables, source, destination).cables[1:-1]
        steps = [zip(*(routing.coordinates[end.guid] for end in (cable.a, cable.b)), strict=True) for cable in cables]
        axes = [axis for step in steps for axis, (a, b) in enumerate(step) if a != b]
        assert axes == sorted(axes)


def test_a_torus_on_one_lane_is_refused():
    with pytest.raises(TooManyLanesError, match="credit loops") as caught:
        route(ready("torus:6x6"), "dor", RoutingOptions(max_lanes=1))
    assert caught.value.routing.engine == "dor"


def test_it_says_what_it_lacks():
    whole = ready("torus:5x5")
    with pytest.raises(RoutingError, match=r"5x5 torus has 1 missing cable \(no cable between sw-\d-\d and sw-\d-\d\)"):
        route(without(whole, trunks(whole)[0]), "dor")
    with pytest.raises(RoutingError, match=r"1 missing switch \(no switch at \d,\d\)"):
        route(ready("torus:5x5,drop=1"), "dor")
    with pytest.raises(RoutingError, match="needs a mesh or a torus"):
        route(ready("fattree:radix=8,levels=2"), "dor")
    with pytest.raises(UsageError, match="cannot be off"):
        route(whole, "dor", RoutingOptions(mesh="off"))


def test_a_lone_switch_needs_no_mesh():
    assert sound(route(wired("h0 a", "h1 a"), "dor")).lanes == 1


def test_an_origin_that_is_lost_in_service_is_replaced():
    whole, options = ready("mesh:4"), RoutingOptions(origin="sw-3")
    shorter = whole.copy()
    for name in ("host-3", "sw-3"):
        shorter.remove(name)
    routing = route(shorter, "dor", options, route(whole, "dor", options))
    assert routing.warnings == ["the switch named as the origin is gone, so another was searched for"]
    sound(routing)
    with pytest.raises(UsageError, match="sw-3"):
        route(shorter, "dor", options)


def test_the_routes_of_another_engine_are_not_kept():
    fabric = ready("mesh:3x4,shuffle=all")
    after_minhop = route(fabric, "dor", previous=route(fabric, "minhop"))
    assert after_minhop.tables.digest(fabric) == route(fabric, "dor").tables.digest(fabric)
