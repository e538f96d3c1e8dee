import shlex

import pytest

import emu
from emu.base.errors import UsageError
from emu.report.documents import page_of
from emu.study.origin import study_origin


def test_each_switch_is_tried_with_its_distance(cli):
    study = study_origin("torus:5x5,drop=1", jobs=1)
    assert len(study.rows) == 24 and study.sound
    assert {hops: len(rows) for hops, rows in study.by_distance.items()} == {0: 4, 1: 8, 2: 8, 3: 4}
    assert len({row.routes_digest for row in study.rows}) > 1
    for row in (study.best, study.worst):
        again = cli(*shlex.split(study.replay(row))[1:], "--json").json
        assert (again["routes_digest"], again["lanes"]) == (row.routes_digest, row.lanes)


def test_the_answer_is_not_no_if_one_origin_gives_no_routing():
    refused = emu.load_fabric("mesh:2x3").switches[0].guid

    def fussy(fabric, options, previous):
        if options.origin == refused:
            raise emu.RoutingError("not this origin")
        return emu.route(fabric, "lash")

    assert page_of(study_origin("mesh:2x3", engine=fussy, jobs=1)).answer[0].startswith("Some origins gave no routing.")


def test_an_intact_mesh_has_no_distances():
    summary = study_origin("mesh:3x2", jobs=1).to_json()
    assert (summary["runs"], summary["by_distance"], summary["lanes_distance_correlation"]) == (6, [], None)


@pytest.mark.parametrize(
    ("fabric", "options", "cause"),
    [
        ("fattree:radix=8", {}, "no mesh"),
        ("mesh:3x3", {"mesh": "off"}, "no origin"),
        ("mesh:3x3", {"engine": "minhop"}, "no origin"),
        ("mesh:3x3", {"origin": "sw-0-0"}, "every origin"),
    ],
)
def test_there_must_be_an_origin_to_study(fabric, options, cause):
    with pytest.raises(UsageError, match=cause):
        study_origin(fabric, **options)
