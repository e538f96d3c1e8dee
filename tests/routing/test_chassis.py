"""Directors and other chassis: the levels that ftree reads, and the choice that auto makes by measuring."""

import collections

import pytest

from emu.fabric.generators import fat_tree, torus
from emu.routing import estimate
from emu.routing.contract import RoutingOptions
from emu.routing.engines import contest
from emu.routing.registry import route
from emu.routing.topology import Topology
from emu.verify.changes import moved_pairs
from emu.verify.permutations import permutation_bandwidth
from tests.routing.directors import Site, chained_chassis, deep_directors, edge_chassis, flat_directors
from tests.routing.subnets import changed_entries, ready, relisted, sound, trunks, without

SITES = {
    "a full spare line card": lambda: deep_directors(8, 6, 20, width=2, bundle=2, strays=[4]),
    "a few hosts in both directors": lambda: deep_directors(8, 6, 20, width=2, bundle=2, strays=[1, 2, 1], cut=4),
    "two levels of chips": lambda: flat_directors(12, 2, 16, uplinks=6, strays=[6, 2], cut=3, scattered=True),
    "siblings": lambda: flat_directors(12, 2, 16, uplinks=6, strays=[6], siblings=8),
    "inner spines": lambda: edge_chassis(8, 3, 4, 2, spines=2),
    "a row of chassis": lambda: chained_chassis(8, 3, 6, between=4),
}


@pytest.mark.parametrize("site", SITES)
def test_auto_is_as_good_as_the_best_engine(site):
    fabric = SITES[site]()
    routings = [route(fabric, engine) for engine in ("auto", "updn", "dfsssp")]
    loads = [sound(routing).max_channel_routes for routing in routings]
    bandwidths = [permutation_bandwidth(fabric, routing.tables) for routing in routings]
    assert bandwidths[0] >= 0.98 * max(bandwidths) and loads[0] <= 1.25 * min(loads)
    assert routings[0].warnings == sound(routings[0]).warnings == []
    other = relisted(fabric)
    assert route(other).tables.digest(other) == routings[0].tables.digest(fabric)


@pytest.mark.parametrize("site", list(SITES)[:4])
def test_ftree_puts_each_kind_of_chip_on_its_level(site):
    routing = route(SITES[site](), "ftree")
    expected = {"leaf": 0, "out": 1, "line": 1, "in": 2, "spine": 2, "top": 3}
    for switch in routing.fabric.switches:
        assert routing.levels[switch.guid] == expected[switch.name.split("-")[-1].rstrip("0123456789.")], switch.name


def test_a_line_chip_with_hosts_and_few_leaves_is_no_leaf():
    site = Site(16)
    lines = site.chassis("d", 6, 8)
    site.leaves(6, [lines], hosts=8, uplinks=8, bundle=4)
    site.hosts(lines[0], 8)
    assert collections.Counter(route(site.built(), "ftree").levels.values()) == {0: 6, 1: 6, 2: 8}


def test_ftree_balances_by_load_where_main_paths_end_at_inner_spines_and_heals_so():
    fabric = SITES["inner spines"]()
    first = route(fabric, "ftree")
    assert first.notes[0].endswith(" and 64 for balancing by load, so ftree chose balancing by load.")
    for cable in trunks(fabric)[::9]:
        healed = route(without(fabric, cable), "ftree", previous=first)
        crossed = sum(sound(first).channel_routes[end] for end in (cable.a, cable.b))
        assert sound(healed).max_channel_routes <= 128
        assert moved_pairs(fabric, first.tables, healed.fabric, healed.tables, 0).count <= 2 * crossed
        assert changed_entries(first, route(fabric, "ftree", previous=healed)) == 0


def test_the_note_gives_the_figures_behind_the_choice():
    routing = route(SITES["a row of chassis"]())
    assert f" and {sound(routing).max_channel_routes:,} for {routing.engine}" in routing.notes[1]
    assert "for updn" in routing.notes[1] and routing.notes[1].endswith(f"so auto chose {routing.engine}.")


@pytest.mark.parametrize(
    "fabric",
    [fat_tree(radix=8, levels=3), fat_tree(radix=12, cut=1), fat_tree(radix=8, levels=3, drop=2), torus([4, 5], cut=1)],
)
def test_a_regular_fabric_is_not_measured(fabric, monkeypatch):
    monkeypatch.delattr(estimate, "Estimate")
    assert route(ready(fabric)).engine in ("ftree", "lash")


def test_named_roots_and_a_lack_of_budget_both_keep_ftree(monkeypatch):
    fabric = SITES["inner spines"]()
    roots = tuple(switch.guid for switch in fabric.switches if switch.name.startswith("core0-spine"))
    assert route(fabric, options=RoutingOptions(roots=roots)).notes[0].endswith("so auto chose ftree.")
    monkeypatch.setattr(contest, "_MOST_WORK_FOR_A_RIVAL", 0)
    assert route(fabric).notes[0].endswith("so auto chose ftree.")


def test_the_estimate_agrees_with_the_checker():
    routing = route(SITES["two levels of chips"](), "updn")
    figures = estimate.Estimate(Topology.in_guid_order(routing.fabric), routing.tables)
    assert figures.busiest == sound(routing).max_channel_routes
    assert figures.bandwidth == pytest.approx(permutation_bandwidth(routing.fabric, routing.tables), rel=0.02)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("hosts-on-line-cards.net", 160),
        ("hosts-on-spare-line-card.net", 84),
        ("chassis-inner-spines.net", 64),
        ("dragonfly-big.net.gz", 1056),
    ],
)
def test_the_reported_fabrics(corpus, name, most):
    verdict = sound(route(ready(corpus / "reported" / name)))
    assert verdict.max_channel_routes <= most and not verdict.detours


def test_routes_are_moved_off_the_busiest_links_of_main_paths(monkeypatch):
    fabric = flat_directors(36, 6, 76, uplinks=12, strays=[9, 2, 1, 5], siblings=3, cut=40, seed=6)
    relieved = route(fabric, "ftree")
    assert relieved.notes[0].endswith("so ftree chose main paths with relief.")
    monkeypatch.setattr("emu.routing.engines.ftree.engine.suits_main_paths", lambda *_: True)
    assert sound(relieved).max_channel_routes < 0.8 * sound(route(fabric, "ftree")).max_channel_routes


def test_ftree_has_no_rival_where_it_could_take_every_shortest_path(monkeypatch):
    fabric = SITES["inner spines"]()
    monkeypatch.delattr(contest, "hold_contest")
    assert sound(route(fabric)).channel_routes == sound(route(fabric, "dfsssp")).channel_routes


@pytest.mark.parametrize(
    ("site", "is_tried"),
    [("siblings", False), ("a row of chassis", False), ("scattered", True)],
)
def test_updn_is_tried_only_in_a_close_contest(site, is_tried, monkeypatch):
    scattered = {"scattered": lambda: flat_directors(12, 2, 24, uplinks=6, strays=[3], cut=6, scattered=True, seed=4)}
    fabric = (SITES | scattered)[site]()
    with_updn = route(fabric)
    monkeypatch.setattr(contest, "_WORK_FOR_A_LONG_SHOT", 0)
    routing = route(fabric)
    assert "for updn" in with_updn.notes[1] and ("for updn" in routing.notes[1]) == is_tried
    assert changed_entries(with_updn, routing) == 0


def test_updn_is_tried_after_all_if_the_shortest_paths_lack_lanes(monkeypatch):
    monkeypatch.setattr(contest, "_WORK_FOR_A_LONG_SHOT", 0)
    routing = route(SITES["a row of chassis"](), options=RoutingOptions(max_lanes=1))
    assert any("for updn" in note for note in routing.notes) and sound(routing).lanes == 1


def test_main_paths_that_cannot_win_are_not_spread(monkeypatch):
    fabric = edge_chassis(12, 5, 4, 2, spines=2, cut=3, seed=2)
    monkeypatch.delattr("emu.routing.engines.ftree.spread._Traffic.rebalance")
    assert route(fabric, "ftree").notes[0].endswith("so ftree chose balancing by load.")
