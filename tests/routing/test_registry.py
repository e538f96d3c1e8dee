import pickle

import attrs
import numpy as np
import pytest

from emu.base.enums import NodeKind
from emu.base.errors import RoutingError, UsageError
from emu.fabric.generators import torus
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import ServiceLevels
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.engines import minhop
from emu.routing.registry import ENGINES, route
from tests.routing.subnets import ready, sound, wired


def my_engine(fabric, options, previous):
    return minhop.route(fabric, options, previous)


@pytest.mark.parametrize("engine", [*ENGINES, my_engine])
def test_a_subnet_without_a_switch_needs_no_table(engine):
    lone = Fabric()
    lone.add(Node(1, NodeKind.HOST, "h", 1))
    for fabric, lids in ((wired("h1 h2"), 2), (ready(lone), 0)):
        routing = route(fabric, engine)
        assert (routing.tables.rows, len(routing.tables.lids)) == ({}, lids)
        sound(routing)


@pytest.mark.parametrize("engine", [name for name in ENGINES if name not in ("file", "dor")])
def test_one_switch_is_enough_for_any_engine(engine):
    sound(route(wired("h1 a", "h2 a", "a a"), engine))


def test_the_result_names_its_engine():
    fabric = wired("h1 a", "a b", "h2 b")
    assert [route(fabric, engine).engine for engine in ("updn", my_engine)] == ["updn", "my_engine"]


def test_an_unknown_engine_is_refused_with_the_list():
    with pytest.raises(UsageError, match="no engine 'sssp'; the engines are auto, minhop, ftree"):
        route(wired("h1 h2"), "sssp")


def test_a_fabric_without_lids_is_routed_as_a_copy_that_has_them():
    fabric = torus([3])
    assert sorted(route(fabric).tables.lids.values()) == [1, 2, 3, 4, 5, 6]
    assert fabric == torus([3])


def test_a_fabric_that_is_not_ready_is_refused():
    split = wired("a b", "b c")
    split.disconnect("c:1")
    with pytest.raises(UsageError, match="no path joins a and c"):
        route(split)
    clash = wired("a b")
    clash.node("b").addresses[0] = clash.node("b").address(0)._replace(lid=clash.node("a").address(0).lid)
    with pytest.raises(UsageError, match="a:0 and b:0 share LID 1"):
        route(clash)


def spoiled(routing, **fields):
    return attrs.evolve(routing, tables=attrs.evolve(routing.tables, **fields))


def on_level(routing, level):
    return spoiled(routing, service_levels=ServiceLevels({}, np.full_like(routing.tables.ports, level)))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda routing: None, "must return a Routing, not NoneType"),
        (lambda routing: routing.tables, "must return a Routing, not Tables"),
        (lambda routing: attrs.evolve(routing, tables={}), "a Fabric and Tables"),
        (lambda routing: attrs.evolve(routing, lanes=0), "lanes must be"),
        (lambda routing: attrs.evolve(routing, notes="hello"), "notes must be a list"),
        (lambda routing: attrs.evolve(routing, host_order=[7]), "host_order"),
        (lambda routing: attrs.evolve(routing, roots=routing.fabric.switches), "roots must be a list of GUIDs"),
        (lambda routing: attrs.evolve(routing, compute_nodes=["h1"]), "compute_nodes must be a list of GUIDs"),
        (lambda routing: attrs.evolve(routing, mesh_dims=np.array([2, 1])), "mesh_dims must be"),
        (lambda routing: attrs.evolve(routing, levels=[0, 0]), "levels must be"),
        (lambda routing: attrs.evolve(routing, missing_cables=[1, 2]), "missing_cables must be"),
        (lambda routing: attrs.evolve(routing, costs=routing.costs[:1]), r"costs must be .* \(2, 2\)"),
        (lambda routing: spoiled(routing, ports=routing.tables.ports.astype(int)), "array of uint8"),
        (lambda routing: spoiled(routing, ports=routing.tables.ports[:, :-1]), "no column for LID 4"),
        (lambda routing: spoiled(routing, ports=routing.tables.ports[:1]), "a row from 0 to 0"),
        (lambda routing: spoiled(routing, rows={}), "lacks a"),
        (lambda routing: spoiled(routing, lids={}), "the LID that it holds"),
        (lambda routing: spoiled(routing, lids={**routing.tables.lids, 7: 900}), "that is not in the fabric"),
        (lambda routing: spoiled(routing, service_levels=[1]), "ServiceLevels or None"),
        (lambda routing: spoiled(routing, sl_to_vl={1: np.zeros((2, 2, 3), np.uint8)}), "16 SLs"),
        (lambda routing: on_level(routing, 16), "from 0 to 15, not 16"),
        (lambda routing: on_level(routing, 2), "lanes must be at least 3"),
    ],
)
def test_a_malformed_result_is_named(spoil, cause):
    with pytest.raises(RoutingError, match=cause):
        route(wired("h1 a", "a b", "h2 b"), lambda *arguments: spoil(my_engine(*arguments)))


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "file"])
def test_a_users_engine_may_hand_on_the_result_of_any_other(engine):
    fabric = ready("torus:3x3" if engine in ("lash", "dor", "dateline") else "fattree:radix=4,levels=3,cut=1")
    sound(route(fabric, lambda fabric, *rest: route(fabric, engine, *rest)))


def test_too_many_lanes_is_an_error_that_carries_the_routing():
    def greedy(*arguments):
        return attrs.evolve(my_engine(*arguments), lanes=3)

    with pytest.raises(TooManyLanesError, match="greedy needs 3 lanes here, and the limit is 2") as caught:
        route(wired("h a"), greedy, RoutingOptions(max_lanes=2))
    assert pickle.loads(pickle.dumps(caught.value)).routing.lanes == 3


def test_options_that_the_engine_ignores_are_warned_of():
    fabric = wired("h1 a", "a b", "h2 b")
    guid = fabric.node("a").guid
    options = RoutingOptions(hop_weights={End(guid, 2): 3}, roots=(guid,))
    [warning] = route(fabric, "minhop", options).warnings
    assert warning == "minhop ignores the roots option, which is for ftree, updn, ar_updn and ar_ftree"
    assert route(fabric, "updn", options).warnings == ["updn ignores the hop weights option, which is for minhop"]
    assert route(fabric, "updn").warnings == route(fabric, my_engine, options).warnings == []


def test_listed_engines_are_tried_in_turn():
    first = route(ready("fattree:radix=4"), "ftree,updn")
    assert (first.engine, first.warnings) == ("ftree", [])
    assert first.notes[0] == "Of ftree, updn, the first that can route this fabric is ftree."
    second = route(ready("torus:5x5"), "ftree, lash,updn,no_fallback", RoutingOptions(max_lanes=1))
    assert second.engine == "updn" and second.notes[0].endswith("is updn.")
    assert second.warnings[0].startswith("updn routed the fabric, not ftree: ftree needs a fat-tree")
    assert "lash: the shortest paths need 2 lanes" in second.warnings[0]


def test_a_list_that_fails_gives_every_cause():
    with pytest.raises(TooManyLanesError, match=r"none of ftree, lash can .* needs a fat-tree.* need 2 lanes"):
        route(ready("torus:5x5"), "ftree,lash", RoutingOptions(max_lanes=1))


@pytest.mark.parametrize(("engine", "named"), [("updn,ftre", "'ftre'"), (",", "','"), (3, "3")])
def test_a_list_is_checked_before_any_engine_runs(engine, named):
    with pytest.raises(UsageError, match=f"there is no engine {named};"):
        route(wired("h1 a"), engine)
