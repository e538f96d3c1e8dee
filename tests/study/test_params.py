"""`--param` and `params=`, from every command to a user's engine."""

import shlex

import numpy as np
import pytest
from hypothesis import given, strategies as st

import emu
from emu.scenario.config.options import param_words, read_param_lists, read_params
from emu.verify.permutations import permutation_bandwidth

ENGINE = """
import emu

def route(fabric, options, previous):
    assert options.params["k"] in (1, 2.5) and options.params["tag"] == "7", options.params
    return emu.route(fabric, options.params["by"])
"""
GIVEN = ["--param", "k=1", "--param", 'tag="7"', "--param", "by=updn"]


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "mine.py").write_text(ENGINE)
    return f"{tmp_path / 'mine.py'}:route"


@pytest.mark.parametrize(
    "words",
    ["run mesh:2", "trace mesh:2 host-0 host-1", "compare mesh:2", "traffic mesh:2", "study why mesh:2 0 1"],
)
def test_it_reaches_the_engine(cli, engine, words):
    assert cli(*words.split(), "-R", engine, *GIVEN).status == 0


def test_it_stands_in_a_replay_command_and_decides_whether_a_study_resumes(cli, engine, tmp_path):
    options = {"engine": engine, "parts": ["switch"], "samples": 1, "jobs": 1, "out": tmp_path / "out"}
    params = {"k": np.int64(1), "tag": "7", "by": "updn"}
    emu.study_failures("mesh:3", params=params, **options)
    study = emu.load_study(tmp_path / "out")
    assert (
        cli(*shlex.split(study.replay(study.rows[0]))[1:], "--json").json["trace_digest"] == study.rows[0].trace_digest
    )
    with pytest.raises(emu.UsageError, match="params was"):
        emu.study_failures("mesh:3", params=params | {"k": 2.5}, **options)


def test_it_stands_in_a_hunts_script(cli, engine, tmp_path):
    params = {"k": np.int64(1), "tag": "7", "by": "minhop"}
    found = emu.hunt(
        "torus:6", engine=engine, params=params, seeds=1, faults=1, kinds=["slow"], jobs=1, out=tmp_path / "out"
    )
    assert "credit loop" in found.failures[0].reason
    again = cli("scenario", found.failures[0].scenario)
    assert "credit loop" in again.out + again.err


def test_an_order_study_sweeps_lists_and_reports_bandwidth(cli, engine, tmp_path):
    flags = ["--param", "k=1,2.5", "--param", 'tag="7"', "--param", "by=updn,lash", "--out", tmp_path / "out"]
    study = cli("study", "order", "torus:3x3", "-R", engine, "--seeds", 1, "-j", 1, *flags, "--json").json
    assert [(row["param_by"], row["param_k"]) for row in study["rows"]] == [
        ("updn", 1),
        ("updn", 2.5),
        ("lash", 1),
        ("lash", 2.5),
    ]
    row = study["settings"][-1]["worst"]
    assert cli(*shlex.split(row["replay"])[1:], "--json").json["routes_digest"] == row["routes_digest"]
    result = emu.run("torus:3x3", engine="lash")
    assert row["permutation_bandwidth"] == permutation_bandwidth(result.fabric, result.tables)
    assert "permutation_bandwidth" in (tmp_path / "out/runs.csv").read_text()
    assert emu.load_study(tmp_path / "out").to_json() == study


@given(st.recursive(st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(), st.lists, max_leaves=3))
def test_any_value_survives_a_command_line(value):
    assert repr(read_params(shlex.split(shlex.join(param_words({"a": value}))))) == repr({"a": value})


def test_lists_and_mistakes(cli):
    assert read_param_lists(['a="x,y",[1,2]', "a=z", "b=NaN,007"]) == {"a": ["x,y", [1, 2], "z"], "b": ["NaN", "007"]}
    assert "NAME=VALUE" in cli("run", "mesh:2", "--param", "k").err
    assert "twice" in cli("run", "mesh:2", "--param", "k=1", "--param", "k=2").err
    assert "only an engine of your own" in cli("study", "order", "mesh:2", "--param", "k=1,2").err
    with pytest.raises(emu.UsageError, match="parameter k"):
        emu.run("mesh:2", params={"k": object()})
