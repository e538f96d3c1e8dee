import itertools
import shlex

import pytest

import emu
from emu.base.errors import LimitError, UsageError
from emu.report.documents import page_of
from emu.study.order import study_order

TORUS = "torus:6x6,shuffle=ports"


@pytest.fixture(scope="module")
def meshes():
    return study_order(TORUS, seeds=8, engine="lash", meshes=["off", "links", "odometer"], jobs=1)


def test_mesh_analysis_takes_away_the_sway_of_the_order(meshes):
    off, links, odometer = meshes.settings.values()
    assert [runs.distinct_discovery_orders for runs in (off, links, odometer)] == [8, 8, 8]
    assert off.distinct_routings >= links.distinct_routings > odometer.distinct_routings == 1
    assert len(off.lanes) > 1 and len(odometer.lanes) == 1
    assert off.spread("lanes").mean > links.spread("lanes").mean >= odometer.spread("lanes").mean
    assert odometer.spread("entries_changed").most == odometer.spread("levels_changed").most == 0


def test_a_large_torus_needs_far_more_than_its_lanes_without_mesh_analysis():
    study = study_order("torus:5x8x6,shuffle=ports", seeds=2, engine="lash", mesh="off", refit=False, jobs=1)
    assert min(study.overall.lanes) > 12 and study.overall.distinct_routings == 2
    assert study.overall.exceeding_lanes.count == 2


def test_differences_are_from_the_first_seed(meshes):
    row = next(row for row in meshes.rows if (row.mesh, row.seed) == ("links", 3))
    first, other = (emu.run(TORUS, engine="lash", mesh="links", seed=seed) for seed in (0, 3))
    a, b = first.tables, other.tables
    hosts = [host.address(1).guid for host in first.fabric.hosts]
    assert row.entries_changed == sum(a.port(s, a.lids[g]) != b.port(s, b.lids[g]) for s in a.rows for g in a.lids)
    pairs = itertools.permutations(hosts, 2)
    assert row.levels_changed == sum(a.level(s, a.lids[d]) != b.level(s, b.lids[d]) for s, d in pairs)
    assert row.switches_moved == sum(x != y for x, y in zip(first.discovery_order, other.discovery_order, strict=True))
    assert [meshes.subject.fabric.switches[at].guid for at in row.discovery_order] == other.discovery_order


def test_the_replay_command_repeats_the_run(cli, tmp_path):
    weights = tmp_path / "my weights"
    weights.write_text(f"{emu.torus([3, 3]).switches[0].guid:#x} 2 9\n")
    options = {"hop_weights": weights, "manager_at": "host-4", "loss": 0.01, "refit": False, "max_lanes": 3}
    study = study_order("torus:3x3", seeds=2, seed=5, engine="minhop", windows=[2], jobs=1, **options)
    row = study.rows[1]
    again = cli(*shlex.split(study.replay(row))[1:], "--json").json
    assert (again["seed"], again["trace_digest"], again["routes_digest"]) == (6, row.trace_digest, row.routes_digest)


def test_a_run_past_the_lanes_records_the_routes_that_it_would_have_installed():
    options = {"seeds": 2, "engine": "lash", "mesh": "off", "refit": False, "jobs": 1}
    tight, roomy = (study_order(TORUS, max_lanes=lanes, **options) for lanes in (1, 15))
    for refused, installed in zip(tight.rows, roomy.rows, strict=True):
        assert refused.exceeds_lanes and not refused.sound and not refused.failed and installed.sound
        for figure in ("lanes", "routes_digest", "max_channel_routes", "entries_changed", "levels_changed"):
            assert getattr(refused, figure) == getattr(installed, figure)


def test_every_combination_is_run_once():
    study = study_order("mesh:3x3", seeds=3, engines=["updn", "minhop", "updn"], windows=[1, 8], jobs=1)
    assert len(study.rows) == 12
    assert [runs.distinct_discovery_orders > 1 for runs in study.settings.values()] == [False, True, False, True]


def test_a_run_that_fails_is_a_row():
    first = emu.run("torus:4x4").discovery_order

    def fussy(fabric, options, previous):
        if [switch.guid for switch in fabric.switches] == first:
            raise ZeroDivisionError("not this order")
        return emu.route(fabric, "updn")

    study = study_order("torus:4x4", seeds=3, engine=fussy, jobs=1)
    assert [row.error for row in study.rows] == ["ZeroDivisionError: not this order", None, None]
    assert study.overall.worst.seed == 0 and study.overall.best.sound
    assert study.to_json()["failed_runs"] == study.overall.unsound.count == 1


def test_the_answer_is_not_no_if_one_order_gives_no_routing():
    plain = emu.run("mesh:2x3", engine="lash").discovery_order

    def fussy(fabric, options, previous):
        if [switch.guid for switch in fabric.switches] == plain:
            raise emu.RoutingError("not this order")
        return emu.route(fabric, "lash")

    study = study_order("mesh:2x3", exhaustive=True, engine=fussy, jobs=1)
    assert page_of(study).answer[0].startswith("Some runs gave no routing.")


def test_engines_of_one_name_stay_apart():
    engines = [lambda fabric, *_, name=name: emu.route(fabric, name) for name in ("updn", "minhop")]
    study = study_order("torus:5", seeds=1, engines=engines, jobs=1)
    assert [(row.engine, row.sound) for row in study.rows] == [("<lambda>", True), ("<lambda>#2", False)]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"seeds": 0}, UsageError),
        ({"seeds": 10**12}, LimitError),
        ({"engines": "lash"}, UsageError),
        ({"engines": ["lash"], "engine": "updn"}, UsageError),
        ({"engines": ["nothing"]}, UsageError),
        ({"engine": "file"}, UsageError),
        ({"meshes": ["sideways"]}, UsageError),
        ({"windows": [0]}, UsageError),
        ({"manager": False}, UsageError),
        ({"max_lane": 4}, UsageError),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, error):
    with pytest.raises(error):
        study_order("mesh:2x2", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
