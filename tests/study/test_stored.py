import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import emu

OLD = Path(__file__).parent / "release_0_1_0"
"""Made by that release. The failure study was of a file, site.net, which is gone."""
STUDIES = {
    "order": lambda **more: emu.study_order("torus:3x3", seeds=2, engines=["lash", "minhop"], loss=0.01, **more),
    "failures": lambda **more: emu.study_failures("fattree:radix=4,levels=2", parts=["switch"], **more),
    "origin": lambda **more: emu.study_origin("torus:3x3,cut=1", manager_at="host-4", **more),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("studies")
    return root, {kind: run(out=root / kind, jobs=1) for kind, run in STUDIES.items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def stopped_copy(source, folder, rows):
    """As a kill leaves it: no summary, and half of a line at the end."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("study.json", "runs.csv"))
    lines = (folder / "rows.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "rows.jsonl").write_bytes(b"".join(lines[: 1 + rows]) + lines[1 + rows][:40])
    return folder


@pytest.mark.parametrize("kind", STUDIES)
def test_a_loaded_study_is_the_one_that_ran_in_whatever_order_its_runs_ended(made, kind, tmp_path):
    root, studies = made
    folder = shutil.copytree(root / kind, tmp_path / kind)
    header, *rows = (folder / "rows.jsonl").read_text().splitlines()
    (folder / "rows.jsonl").write_text("\r\n".join([header, *reversed(rows)]), encoding="utf-8-sig")
    before, loaded = contents(folder), emu.load_study(folder)
    assert type(loaded) is type(studies[kind]) and loaded.finished
    assert loaded.rows == studies[kind].rows and loaded.to_json() == studies[kind].to_json()
    pictures = [[path.name for path in emu.save_plots(each, tmp_path)] for each in (loaded, studies[kind])]
    assert pictures[0] == pictures[1] and contents(folder) == before


@pytest.mark.parametrize("kind", STUDIES)
@pytest.mark.parametrize("old", [False, True])
def test_an_unfinished_study_shows_what_it_has_and_says_so(made, kind, old, tmp_path, cli):
    folder = stopped_copy((OLD if old else made[0]) / kind, tmp_path / kind, rows=2)
    before, loaded = contents(folder), emu.load_study(folder)
    planned = {"order": 4, "failures": 6, "origin": None if old else 9}[kind]
    assert (len(loaded.rows), loaded.planned_runs, loaded.finished) == (2, planned, False)
    done = cli("study", "show", folder, "--out", tmp_path / "shown", "--plots", "svg", "--plot", tmp_path / "main.svg")
    assert done.status == 0 and f"unfinished: this is from 2 of {planned or 'its'} runs" in done.out
    assert "unfinished" in (tmp_path / "shown/report.html").read_text() and contents(folder) == before


@pytest.mark.parametrize("kind", ["order", "origin"])
def test_release_0_1_0_says_the_same_as_it_did(kind, cli):
    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[name]) for name, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    shown = json.loads(cli("study", "show", OLD / kind, "--json").out)
    assert within(json.loads((OLD / kind / "study.json").read_text()), shown) and shown["finished"]


def test_without_its_fabric_a_study_has_its_figures_and_commands(tmp_path):
    study, saved = emu.load_study(OLD / "failures"), json.loads((OLD / "failures/study.json").read_text())
    assert [row.name for row in study.ranking] == [row["name"] for row in saved["rows"]]
    assert (
        study.replay(study.ranking[0]) == "emu run site.net --manager-at 0x0200000100000100:1 --fail 0x0200000200000100"
    )
    assert (study.baseline.engine, study.baseline.lanes) == ("ftree", 1)
    emu.write_report(study, tmp_path / "report.html")
    assert "fabric was not found" in (tmp_path / "report.html").read_text()
    with pytest.raises(emu.UsageError, match="baseline"):
        _ = study.intact


def test_another_fabric_in_the_folder_is_not_drawn(made, tmp_path):
    folder = shutil.copytree(made[0] / "origin", tmp_path / "origin")
    shutil.copy(made[0] / "failures/studied-fabric.net", folder)
    assert not emu.load_study(folder).has_fabric


def test_loading_does_not_need_or_run_the_engines_file(tmp_path):
    script = tmp_path / "mine.py"
    script.write_text("import emu\nroute = lambda fabric, *_: emu.route(fabric, 'updn')\n")
    study = emu.study_order("mesh:2", seeds=1, engine=f"{script}:route", out=tmp_path / "out", jobs=1)
    script.write_text("raise SystemExit")
    assert emu.load_study(tmp_path / "out").to_json() == study.to_json()


def test_another_releases_study_is_not_resumed_or_touched(tmp_path, cli):
    folder = stopped_copy(OLD / "order", tmp_path / "order", rows=1)
    before = contents(folder)
    done = cli("study", "order", "torus:3", "--seeds", 2, "-R", "lash,minhop", "--loss", 0.01, "--out", folder)
    assert done.status == 2 and "emu 0.1.0 made" in done.err and f"`emu study show {folder}`" in done.err
    assert cli("study", "show", folder, "--out", folder).status == 2
    assert cli("study", "show", folder, "--report", folder / "rows.jsonl").status == 2
    assert contents(folder) == before


def test_a_folder_without_a_finished_run_is_one_clear_error(made, tmp_path):
    with pytest.raises(emu.InputError, match=r"has no rows\.jsonl"):
        emu.load_study(tmp_path)
    with pytest.raises(emu.InputError, match="before any run had finished"):
        emu.load_study(stopped_copy(made[0] / "order", tmp_path / "order", rows=0))


@given(st.data())
def test_fuzz_stored_studies(made, data):
    source = data.draw(st.sampled_from([OLD, made[0]])) / data.draw(st.sampled_from(sorted(STUDIES)))
    lines = [json.loads(line) for line in (source / "rows.jsonl").read_text().splitlines()]
    summary, header = json.loads((source / "study.json").read_text()), lines[0]
    record = data.draw(st.sampled_from([header, header["parameters"], header.get("notes", summary), lines[1], summary]))
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(scalars | st.lists(scalars, max_size=2))
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(emu.EmuError):
        folder = shutil.copytree(source, Path(name, "study"))
        (folder / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (folder / "study.json").write_text(json.dumps(summary))
        study = emu.load_study(folder)
        emu.write_report(study, folder / "report.html")
        assert 0 < len(study.rows) < len(lines)


SECOND = OLD.with_name("release_0_2_0")
AS_IN_SECOND = {
    "order": lambda **more: emu.study_order("mesh:2x2", **{"seeds": 3, "engine": "lash", "jobs": 1} | more),
    "failures": lambda **more: emu.study_failures("mesh:2x2", parts=["switch"], jobs=1, **more),
}


@pytest.mark.parametrize("release", [OLD, SECOND])
def test_an_old_failure_study_keeps_its_own_figure_and_its_name(release, tmp_path):
    study = emu.load_study(release / "failures")
    saved = [json.loads(line) for line in (release / "failures/rows.jsonl").read_text().splitlines()[1:]]
    assert {row.name: row.bandwidth_lost for row in study.rows} == {row["name"]: row["bandwidth_lost"] for row in saved}
    assert study.to_json()["bandwidth_figure"] == "sampled-permutations"
    emu.write_report(study, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "sample of random permutations" in page and "shortest paths" not in page


def test_an_old_failure_study_is_not_resumed_even_where_the_two_figures_agree(tmp_path):
    folder = stopped_copy(SECOND / "failures", tmp_path / "failures", rows=2)
    before = contents(folder)
    with pytest.raises(emu.UsageError, match=r"emu 0\.2\.0 made.*measure bandwidth in another way"):
        AS_IN_SECOND["failures"](out=folder)
    assert contents(folder) == before


def test_an_order_study_of_release_0_2_0_opens_and_resumes(tmp_path):
    def figures(study):
        return [(row.key, row.routes_digest, row.sound, row.entries_changed) for row in study.rows]

    folder = stopped_copy(SECOND / "order", tmp_path / "order", rows=2)
    resumed = AS_IN_SECOND["order"](out=folder)
    assert resumed.resumed == 2 and "emu 0.2.0 began this study; 2 of its 2 saved runs" in resumed.warnings[0]
    assert figures(resumed) == figures(emu.load_study(SECOND / "order")) == figures(emu.load_study(folder))
    assert AS_IN_SECOND["order"](out=folder).rows == resumed.rows


def test_release_0_2_0_is_refused_where_its_rows_would_differ(tmp_path):
    folder = stopped_copy(SECOND / "order", tmp_path / "order", rows=2)
    rows = folder / "rows.jsonl"
    rows.write_text(rows.read_text().replace('"max_channel_routes":2', '"max_channel_routes":3'))
    before = contents(folder)
    with pytest.raises(emu.UsageError, match=r"emu 0\.2\.0 made.*had max_channel_routes 3, and now has 2"):
        AS_IN_SECOND["order"](out=folder)
    with pytest.raises(emu.UsageError, match=r"emu 0\.2\.0 made.*io_nodes was null"):
        AS_IN_SECOND["order"](out=folder, io_nodes=["host-1"])
    assert contents(folder) == before
