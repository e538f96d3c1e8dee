"""A user's seeded engine gives a study's row the routes that the row's own run has."""

import random
import sys

import numpy as np
import pytest

import emu

TREE = "fattree:radix=4,levels=2"
ENGINE = """
import random
import numpy as np
import emu
{seeding}

def route(fabric, options, previous):
    tables = emu.Tables.empty(fabric)
    for node, port in fabric.end_ports():
        hops = fabric.hops_from(fabric.end(node))
        for switch in fabric.switches:
            ways = [out for out, link in sorted(switch.links.items()) if hops[link.peer_guid] < hops[switch.guid]]
            ways = ways or [0]
            tables.ports[tables.rows[switch.guid], node.address(port).lid] = ways[int({draw}() * len(ways))]
    return emu.Routing(fabric, tables)
"""
WAYS = {
    "random": ("random.seed(1)", "random.random"),
    "numpy": ("np.random.seed(1)", "np.random.random"),
    "its own": ("own = random.Random(1)", "own.random"),
}


def engine_file(folder, seeding, draw):
    (folder / "seeded.py").write_text(ENGINE.format(seeding=seeding, draw=draw))
    return f"{folder / 'seeded.py'}:route"


@pytest.mark.parametrize(("way", "jobs"), [*((way, 1) for way in WAYS), ("random", 2)])
def test_a_failure_study_gives_the_rows_of_single_runs(tmp_path, way, jobs):
    engine = engine_file(tmp_path, *WAYS[way])
    for row in emu.study_failures(TREE, engine=engine, parts=["switch-cable"], samples=2, jobs=jobs).rows:
        assert row.routes_digest == emu.run(TREE, engine=engine, cut=row.ends).routes_digest


@pytest.mark.parametrize("way", WAYS)
def test_an_order_study_does_too(tmp_path, way):
    engine = engine_file(tmp_path, *WAYS[way])
    for row in emu.study_order(TREE, engine=engine, seeds=2, jobs=1).rows:
        assert row.routes_digest == emu.run(TREE, engine=engine, seed=row.seed).routes_digest


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_function_finds_the_generators_as_its_caller_seeded_them(jobs):
    names = {"__name__": "__main__"}
    exec(ENGINE.format(seeding="", draw="(lambda: (random.random() + np.random.random()) % 1)"), names)

    def seeded(job, **options):
        random.seed(1)
        np.random.seed(1)
        return job(TREE, engine=names["route"], **options)

    for row in seeded(emu.study_failures, parts=["switch-cable"], samples=2, jobs=jobs).rows:
        assert row.routes_digest == seeded(emu.run, cut=row.ends).routes_digest


def test_runs_keep_the_code_that_the_study_began_with_and_no_copies_of_it(tmp_path):
    engine = engine_file(tmp_path, *WAYS["random"])

    def edit(*_):
        (tmp_path / "seeded.py").write_text("half an edit")

    assert not any(row.failed for row in emu.study_order(TREE, engine=engine, seeds=3, jobs=1, progress=edit).rows)
    files = [vars(module).get("__file__") for name, module in sys.modules.items() if name.startswith("_emu_script")]
    assert files.count(str(tmp_path / "seeded.py")) == 1
