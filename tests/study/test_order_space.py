"""Every order, the search, and how much of the space a study covers."""

import itertools
import math
import shlex

import pytest
from hypothesis import given, strategies as st

import emu
from emu.base.randomness import Stream
from emu.jobs.explain import intended_routing
from emu.routing.lanes.blame import FirstFit
from emu.scenario.config.setup import resolve
from emu.scenario.orders.forcing import race_for
from emu.study.order import space
from emu.study.order.search import climbed, departures, shrunk


def replayed(cli, command):
    return cli(*shlex.split(command)[1:], "--json").json


def test_all_24_orders_of_a_small_mesh_prove_one_engine_and_refute_another(cli, tmp_path):
    done = cli("study", "order", "mesh:2x3", "--exhaustive", "-R", "lash,minhop", "-j", 1, "--out", tmp_path, "--json")
    lash, minhop = done.json["settings"]
    assert done.json["complete"] and lash["distinct_discovery_orders"] == minhop["runs"] == 24
    assert lash["distinct_routings"] == 1 < minhop["distinct_routings"]
    assert "lash: all 24 orders gave 1 routing" in cli("study", "show", tmp_path).out
    assert emu.load_study(tmp_path).to_json() == done.json
    again = emu.run("mesh:2x3", engine="minhop", discovery_order=tmp_path / "worst-order-2.txt")
    assert again.statistics.trace_digest == minhop["worst"]["trace_digest"]


def test_a_window_of_one_has_one_order_and_a_budget_leaves_a_study_incomplete(cli):
    study = emu.study_order("mesh:2x3", exhaustive=True, windows=[1, 64], seeds=5, jobs=1)
    assert [(len(runs.rows), study.is_complete(each)) for each, runs in study.settings.items()] == [
        (1, True),
        (5, False),
    ]
    assert not study.complete and not emu.study_order("mesh:2", seeds=1, jobs=1).complete
    words = cli("study", "order", "mesh:2x3", "--exhaustive", "--seeds", 2, "-j", 1).out
    assert "2 orders of the 24" in words and "not complete" in words and "proved" not in words


@pytest.mark.parametrize(("spec", "engine"), [("mesh:3x3,cut=2", "lash"), ("fattree:radix=4,levels=2", "ftree")])
def test_odometer_ordering_and_ftree_ignore_the_order(spec, engine):
    study = emu.study_order(spec, exhaustive=True, engine=engine, discovery="dfs", max_smps=2, jobs=1)
    assert study.complete and study.overall.distinct_discovery_orders > study.overall.distinct_routings == 1


@pytest.mark.parametrize(
    ("spec", "engine"),
    [("torus:4x5,cut=3,drop=1,hosts=2,shuffle=all", "lash"), ("fattree:radix=4,levels=3,cut=3,shuffle=all", "ftree")],
)
def test_they_also_ignore_the_order_of_hosts_and_cables_which_no_study_lists(spec, engine):
    fabric, stream, digests = emu.run(spec, engine=engine).fabric, Stream(0, "orders"), set()
    for _ in range(6):
        fabric = fabric.copy()
        fabric.nodes = dict(stream.shuffled(list(fabric.nodes.items())))
        for node in fabric.nodes.values():
            node.links = dict(stream.shuffled(list(node.links.items())))
        digests.add(emu.route(fabric, engine).tables.digest(fabric))
    assert len(digests) == 1


@pytest.mark.parametrize("way", [{"exhaustive": True}, {"search": "worst", "seeds": 7}])
def test_it_resumes_and_does_not_depend_on_the_workers(tmp_path, way):
    options = {"engine": "minhop", "discovery": "dfs", "max_smps": 2, "out": tmp_path, **way}
    whole = emu.study_order("mesh:2x3", jobs=1, **options)
    lines = (tmp_path / "rows.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "rows.jsonl").write_text("".join(lines[:7]))
    assert not emu.load_study(tmp_path).finished and not emu.load_study(tmp_path).complete
    resumed = emu.study_order("mesh:2x3", jobs=2, **options)
    assert (resumed.resumed, resumed.to_json()) == (6, whole.to_json())
    assert emu.load_study(tmp_path).to_json() == whole.to_json()


@pytest.mark.parametrize("goal", ["worst", "best"])
def test_a_search_goes_past_as_many_seeds(goal):
    options = {"engine": "minhop", "seeds": 14, "jobs": 1}
    plain, searched = (emu.study_order("mesh:3x4", **options, **more).overall for more in ({}, {"search": goal}))
    assert searched.distinct_discovery_orders >= 13
    found, usual = (getattr(runs, goal).badness() for runs in (searched, plain))
    assert found >= usual if goal == "worst" else found <= usual


@pytest.mark.parametrize("goal", ["worst", "best"])
def test_the_climb_estimates_the_lanes_that_first_fit_really_takes(goal):
    options = {"engine": "lash", "mesh": "off", "refit": False, "even_layers": False}
    plain, race = emu.run("torus:5x4,shuffle=all", **options), race_for(resolve("torus:5x4,shuffle=all", {}), 0)
    lanes = FirstFit(intended_routing(plain))
    start = [race.numbers[guid] for guid in plain.discovery_order]
    *_, order = itertools.islice(climbed(race, lanes, start, goal, Stream(0, "climb")), 4)
    guids = [race.switches[at].guid for at in order]
    before, after = (lanes.paths_by_lane(each) for each in (plain.discovery_order, guids))
    assert ((len(after), after[-1]) > (len(before), before[-1])) == (goal == "worst")
    assert emu.run("torus:5x4,shuffle=all", switch_order=guids, **options).lanes_needed == len(after)


def test_an_order_that_crashes_an_engine_is_found_and_shrunk_to_two_departures(tmp_path):
    """Two are the fewest, since sw-2-0 cannot keep its place when sw-1-0 comes late."""

    def fussy(fabric, options, previous):
        names = [switch.name for switch in fabric.switches]
        if names.index("sw-1-0") > names.index("sw-1-2"):
            raise ZeroDivisionError
        return emu.route(fabric, "updn")

    study = emu.study_order("mesh:3x3", search="worst", engine=fussy, max_smps=16, seeds=16, jobs=1, out=tmp_path)
    assert (study.overall.worst.failed, study.overall.worst.departures) == (True, 2)
    assert (tmp_path / "worst-order.txt").read_text().count("  # moved") == 2
    with pytest.raises(ZeroDivisionError):
        emu.run("mesh:3x3", engine=fussy, max_smps=16, discovery_order=tmp_path / "worst-order.txt")


@given(st.permutations(range(6)))
def test_departures_are_the_fewest_moves_and_shrinking_keeps_only_the_needed(order):
    plain = list(range(6))
    rising = (len(c) for n in range(7) for c in itertools.combinations(order, n) if list(c) == sorted(c))
    assert len(departures(plain, order)) == 6 - max(rising)
    assert shrunk(plain, list(order), lambda wish: wish) == plain


def test_the_orders_of_the_cabling_are_counted_or_estimated(monkeypatch):
    def count(spec):
        return space.orders_of_the_cabling(race_for(resolve(spec, {}), 0))

    exact = count("mesh:4x4")
    assert (count("mesh:2x3"), count("torus:9"), exact.exact) == ((24, True), (2**7, True), True)
    monkeypatch.setattr(space, "_COUNTING_WORK", 10_000)
    assert not count("mesh:4x4").exact and abs(count("mesh:4x4").log10 - math.log10(exact.value)) < 0.5


@pytest.mark.parametrize("walk", ["bfs", "dfs", "random"])
def test_a_large_fabric_fills_its_budget_of_orders_with_little_work(walk):
    orders, whole = space.listed_orders(race_for(resolve("torus:6x6", {"discovery": walk}), 0), 50, 10**6)
    assert (len(set(map(tuple, orders))), set(map(len, orders)), whole) == (50, {36}, False)


def test_seeds_report_their_coverage_for_each_of_the_new_lists(cli, tmp_path):
    (tmp_path / "a,b").write_text("sw-1-2\nsw-0-0\n")
    flags = ["--discovery", "bfs,dfs", "--jitter", "0,1e-4", "--climb", "group,port", "--max-smps", 2]
    flags += ["--switch-order", "random", "--switch-order", tmp_path / "a,b"]
    study = cli("study", "order", "mesh:2x3", "--seeds", 1, "-j", 1, *flags, "--json").json
    covered = {(each["discovery"], each["coverage"]["orders_of_timings"]) for each in study["settings"]}
    assert (study["runs"], covered) == (16, {("bfs", 18), ("dfs", 10)})
    last = study["settings"][-1]["worst"]
    assert replayed(cli, last["replay"])["trace_digest"] == last["trace_digest"]


def test_given_orders_are_settings():
    orders = [["sw-0-0", "sw-0-1", "sw-1-1", "sw-1-0"], "sw-0-0,sw-1-0,sw-1-1,sw-0-1"]
    study = emu.study_order("mesh:2x2", seeds=2, discovery_orders=orders, jobs=1)
    assert [runs.distinct_discovery_orders for runs in study.settings.values()] == [1, 1]
    assert study.overall.distinct_discovery_orders == 2


@pytest.mark.parametrize(
    "options",
    [
        {"exhaustive": True, "search": "worst"},
        {"search": "middling"},
        {"exhaustive": True, "discovery_order": ["sw-0-0"]},
        {"discovery_order": ["sw-0-0", "sw-1-1"]},
        {"jitters": ["much"]},
        {"switch_orders": ["sideways"]},
    ],
)
def test_bad_ways_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(emu.UsageError):
        emu.study_order("mesh:2x2", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
