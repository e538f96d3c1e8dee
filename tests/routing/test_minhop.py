import networkx as nx
import pytest
from hypothesis import given, strategies as st

from emu.base.errors import UsageError
from emu.fabric.model import End
from emu.formats.settings.lists import read_hop_weights
from emu.formats.tables.load import load_tables
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import route
from emu.verify.checker import check
from tests.routing.subnets import changed_entries, exit_toward, in_guid_order, ready, tangles, trunks, wired


def weighted(fabric, weights):
    return route(fabric, "minhop", RoutingOptions(hop_weights={fabric.end(end): cost for end, cost in weights.items()}))


@pytest.mark.parametrize("name", ["irregular", "ring", "torus", "tree"])
@pytest.mark.parametrize("variant", ["plain", "weighted"])
def test_tables_equal_opensms(corpus, name, variant):
    folder = corpus / "minhop" / name
    fabric = in_guid_order(ready(folder / "fabric.net"))
    weights = read_hop_weights(folder / "hop-weights", fabric)[0] if variant == "weighted" else {}
    theirs = Routing(fabric, load_tables(folder / variant / "opensm-lfts.dump.gz", fabric))
    assert changed_entries(theirs, route(fabric, "minhop", RoutingOptions(hop_weights=weights))) == 0


def test_hosts_take_the_ports_in_turn_and_switch_lids_do_not_count():
    routing = route(wired("a b", "a b", "h1 b", "h2 b", "h3 b", "b c", "b d"), "minhop")
    assert [exit_toward(routing, "a", name) for name in ("h1", "h2", "h3", "b", "c", "d")] == [1, 2, 1, 2, 2, 2]


def test_the_fullest_switch_goes_first_and_ties_follow_the_switch_list():
    def exits(*cables):
        routing = route(wired("a b", "a b", *cables), "minhop")
        return [exit_toward(routing, "a", name) for name in ("hc", "hd")]

    assert exits("b c", "b d", "hc c", "hd d") == [1, 2]
    assert exits("b d", "b c", "hc c", "hd d") == [2, 1]
    assert exits("b c", "b d", "hc c", "h2 d", "hd d") == [1, 2]


def test_a_weight_steers_one_direction_only():
    routing = weighted(wired("a b", "a c", "c b", "ha a", "hb b"), {"a:1": 3})
    assert (exit_toward(routing, "a", "hb"), exit_toward(routing, "b", "ha")) == (2, 1)


def test_costs_above_255_are_kept():
    routing = weighted(wired("a b", "b c", "ha a", "hc c"), {"a:1": 255, "b:2": 200})
    assert routing.costs.tolist() == [[0, 255, 455], [1, 0, 200], [2, 1, 0]]
    assert check(routing.fabric, routing.tables).sound


def test_a_weight_out_of_range_is_refused_and_one_for_an_absent_switch_is_not():
    fabric = wired("a b")
    with pytest.raises(UsageError, match="from 1 to 255, not 0"):
        weighted(fabric, {"a:1": 0})
    assert route(fabric, "minhop", RoutingOptions(hop_weights={End(7, 1): 9})).costs.max() == 1


@given(tangles(), st.data())
def test_costs_agree_with_networkx_and_everything_is_reached(fabric, data):
    graph, weights = nx.MultiDiGraph(), {}
    graph.add_nodes_from(switch.guid for switch in fabric.switches)
    for cable in trunks(fabric):
        for near, far in ((cable.a, cable.b), (cable.b, cable.a)):
            weights[near] = data.draw(st.integers(1, 255))
            graph.add_edge(near.guid, far.guid, weight=weights[near])
    routing = weighted(fabric, weights)
    assert routing.costs.tolist() == nx.floyd_warshall_numpy(graph).tolist()
    verdict = check(fabric, routing.tables)
    assert verdict.unreachable_pairs == verdict.unreachable_switches == 0
