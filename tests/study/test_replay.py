"""Every replay command repeats its row's run, packet for packet."""

import shlex

import pytest
from hypothesis import given, settings, strategies as st

import emu

FABRIC = "mesh:2x3"
OPTIONS = st.fixed_dictionaries(
    {"seed": st.integers(-3, 1000)},
    optional={
        "loss": st.sampled_from([0.01, 0.2, 1 / 30]),
        "duplicate": st.just(0.1),
        "corrupt": st.just(0.03),
        "smp_retries": st.integers(0, 2),
        "smp_timeout_s": st.sampled_from([0.01, 1 / 3000]),
        "sweep_interval_s": st.just(0.7),
        "link_training_s": st.just(0.001),
        "manager_at": st.sampled_from(["host-4", "sw-1-1", ("host-2", 1)]),
        "priority": st.just(3),
        "read_back": st.just(False),
        "refit": st.just(False),
        "even_layers": st.just(False),
        "max_lanes": st.sampled_from([1, 15]),
        "max_smps": st.sampled_from([1, 2, 16]),
        "engine": st.sampled_from(["lash", "dor"]),
        "mesh": st.just("links"),
        "climb": st.just("port"),
        "discovery": st.sampled_from(["dfs", "random"]),
        "jitter": st.sampled_from([1e-5, 1 / 7000]),
        "switch_order": st.sampled_from(["guid", "random", ["sw-1-2"], ["sw-1-2", "sw-0-1"]]),
    },
)
STUDIES = {
    "seeds": lambda **options: emu.study_order(FABRIC, seeds=2, **options),
    "exhaustive": lambda **options: emu.study_order(FABRIC, seeds=2, exhaustive=True, **options),
    "search": lambda **options: emu.study_order(FABRIC, seeds=3, search="worst", **options),
    "origin": lambda **options: emu.study_origin(FABRIC, **options),
    "failures": lambda **options: emu.study_failures(FABRIC, samples=3, **options),
}


@pytest.mark.parametrize("kind", STUDIES)
@settings(max_examples=max(1, settings.default.max_examples // 10))
@given(options=OPTIONS)
def test_a_replay_command_gives_its_rows_trace_digest(cli, kind, options):
    study = STUDIES[kind](jobs=1, **options)
    for row in (row for row in study.rows if not row.failed):
        again = cli(*shlex.split(study.replay(row))[1:], "--json").json
        assert again["trace_digest"] == row.trace_digest, study.replay(row)
