import itertools

import networkx as nx
import pytest

import emu

TORUS, OPTIONS = "torus:6x6,shuffle=ports", {"engine": "lash", "mesh": "off", "refit": False, "even_layers": False}


@pytest.fixture(scope="module")
def runs():
    """Two whose lanes differ, the one with fewer first."""
    first = emu.run(TORUS, **OPTIONS)
    others = (emu.run(TORUS, seed=seed, **OPTIONS) for seed in itertools.count(1))
    other = next(each for each in others if each.lanes_needed != first.lanes_needed)
    return sorted((first, other), key=lambda each: each.lanes_needed)


def test_the_blamed_pair_is_the_first_on_the_extra_lane_and_closes_the_cycles_shown(runs):
    few, many = runs
    why, fabric, tables = emu.explain(few, many), many.fabric, many.tables
    host_of = {link.peer_guid: host for host in fabric.hosts for link in host.links.values()}
    assert few.discovery_order[: why.parting_place - 1] == many.discovery_order[: why.parting_place - 1]
    assert why.parting_switches == tuple(each.discovery_order[why.parting_place - 1] for each in runs)
    assert why.entries_differing == 0 < why.levels_differing

    def turns(pair):
        for a, b in (pair, pair[::-1]):
            cables = emu.trace_path(fabric, tables, host_of[a], host_of[b]).cables[1:-1]
            yield from itertools.pairwise((cable.a.guid, cable.b.guid) for cable in cables)

    lanes = [nx.DiGraph() for _ in range(few.lanes_needed)]
    for pair in itertools.combinations(many.discovery_order, 2):
        level = tables.level(host_of[pair[0]].address(1).guid, host_of[pair[1]].address(1).lid)
        if level == len(lanes):
            break
        lanes[level].add_edges_from(turns(pair))
    assert why.blame.switches == pair and "\nOn lane 0 " in str(why)
    for lane, cycle in zip(lanes, why.blame.cycles, strict=True):
        needed = set(itertools.pairwise(itertools.pairwise([*cycle, *cycle[:2]])))
        assert needed - set(lane.edges) and needed <= set(lane.edges) | set(turns(pair))


def test_the_command_takes_seeds_or_orders_and_runs_past_the_lanes(cli, runs, tmp_path):
    few, many = runs
    (tmp_path / "order").write_text("".join(f"{guid:#x}\n" for guid in many.discovery_order))
    flags = ["-R", "lash", "--mesh", "off", "--no-refit", "--no-even-layers", "--max-lanes", few.lanes_needed]
    done = cli("study", "why", TORUS, few.seed, tmp_path / "order", *flags, "--json")
    assert done.status == 1 and done.json["blame"] == emu.explain(few, many).to_json()["blame"]


def test_compare_counts_the_levels_that_differ(runs):
    rows = emu.compare(TORUS, dumps={str(at): each.tables for at, each in enumerate(runs)}).to_json()["routings"]
    assert [(row["entries_differing"], row["levels_differing"]) for row in rows] == [
        (0, 0),
        (0, emu.explain(*runs).levels_differing),
    ]


def test_other_differences_and_none():
    minhop, updn, dfsssp = (emu.run("torus:5", engine=name) for name in ("minhop", "updn", "dfsssp"))
    assert "same order" in str(emu.explain(updn, updn)) and emu.explain(updn, updn).blame is None
    assert all(words in str(emu.explain(minhop, updn)) for words in ("by port", "The first run is unsound"))
    assert [len(cycle) for cycle in emu.explain(dfsssp, updn).blame.cycles] == [5]
    with pytest.raises(emu.UsageError, match="same nodes"):
        emu.explain(updn, emu.run("torus:4"))
