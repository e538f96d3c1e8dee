import csv
import json

import pytest


def test_order_has_its_fixed_keys_and_files(cli, tmp_path):
    flags = "--seeds", 3, "-R", "lash", "--mesh", "off,links", "--mesh", "odometer", "--jobs", 1
    done = cli("study", "order", "torus:5x5,shuffle=ports", *flags, "--out", tmp_path, "--plots", "svg", "--json")
    study = done.json
    assert (done.status, study["schema"], study["runs"], study["distinct_discovery_orders"]) == (0, 1, 9, 3)
    assert sum(study["lanes"].values()) == 9
    assert study["distinct_routings"] == len({row["routes_digest"] for row in study["rows"]})
    assert [setting["mesh"] for setting in study["settings"]] == ["off", "links", "odometer"]
    assert json.loads((tmp_path / "study.json").read_text()) == study
    table = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert [list(row) for row in table] == [list(row) for row in study["rows"]]
    assert {"report.html", "routings.svg", "rows.jsonl"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("order", "torus:4x4", "--seeds", 3), 0, "No: the order of replies changed, and the routing did not."),
        (("order", "torus:4x4", "--seeds", 2, "--max-smps", 1), 0, "cannot tell"),
        (("order", "torus:6x6", "--seeds", 2, "-R", "lash", "--max-lanes", 1), 1, "exceeded the limit of 1 lane"),
        (("order", "torus:5", "--seeds", 2, "-R", "minhop"), 1, "2 of 2 runs (34.2% to 100%"),
        (("failures", "mesh:3"), 0, "Losing sw-1 hurts most: it cuts off 2 hosts"),
        (("failures", "mesh:3", "-k", 2, "--samples", 2, "--parts", "switch"), 0, "2 of the 3 possible failures"),
        (("failures", "torus:5", "-R", "minhop", "--samples", 1), None, "not sound even with nothing failed"),
        (("origin", "mesh:3x3,cut=1"), 0, "has 1 missing cable"),
    ],
)
def test_the_answer_is_in_plain_words(cli, arguments, status, words):
    done = cli("study", *arguments, "--jobs", 1)
    assert words in done.out and status in (None, done.status)


@pytest.mark.parametrize(("kind", "runs"), [("failures", 15), ("origin", 4)])
def test_the_other_studies_count_their_runs(cli, tmp_path, kind, runs):
    files = "--report", tmp_path / "a.html", "--plot", tmp_path / "a.svg"
    assert cli("study", kind, "mesh:4,hosts=2", "--jobs", 1, "--json", *files).json["runs"] == runs
    assert (tmp_path / "a.svg").read_text() in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--mesh", "off,sideways"), "sideways"),
        (("--max-smps", "4,0"), "--max-smps"),
        (("--plot", "picture.gif"), ".svg or .png"),
        (("--plots", "svg"), "needs --out"),
        (("--engine", "absent.py:route"), "absent.py"),
        (("--seeds", 10**9), "the limit is 1,000,000"),
        (("--scheduler", "nonsense://127.0.0.1"), "Dask"),
    ],
)
def test_bad_usage_gets_one_message(cli, flags, words):
    done = cli("study", "order", "mesh:2x2", *flags)
    assert (done.status, done.out) == (2, "") and words in done.err


def test_run_writes_a_report(cli, tmp_path):
    assert cli("run", "torus:3x3", "--report", tmp_path / "run.html", "--json").json["sound"]
    assert "torus:3x3: 9 switches, 9 hosts, 27 cables" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize("flag", ["--out", "--report"])
def test_an_empty_output_name_is_refused_before_any_run(cli, tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    done = cli("study", "order", "mesh:2x2", "--seeds", 1, flag, "")
    assert (done.status, done.out, list(tmp_path.iterdir())) == (2, "", [])


@pytest.mark.parametrize("words", ["study order --report", "run --report", "run --pcap", "serve -f", "serve --events"])
def test_no_output_replaces_the_fabrics_file(cli, tmp_path, words):
    (path := tmp_path / "fabric.net").write_text(text := cli("generate", "mesh:2").out)
    done = cli(*words.split(), path, path)
    assert (done.status, path.read_text()) == (2, text) and "the input file" in done.err
