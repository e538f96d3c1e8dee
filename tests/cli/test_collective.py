import pytest

from emu.collectives.names import HAN_ALGORITHMS

TREE = "fattree:radix=4,levels=2"
DEFAULTS = {"global_communicator": "han", "inter_node": "tuned", "intra_node": "tuned"}


@pytest.mark.parametrize("name", HAN_ALGORITHMS)
def test_json_has_the_fixed_keys(cli, name):
    outcome = cli("collective", TREE, name, "--bytes", 99, "--ranks-per-host", 3, "--json")
    assert (outcome.status, outcome.json["correct"], outcome.json["components"]) == (0, True, DEFAULTS)
    assert (outcome.json["ranks"], outcome.json["time_ns"] > 0) == (24, True)


def test_rules_change_the_choice_and_the_time(cli, tmp_path):
    (tmp_path / "rules").write_text("1 allreduce 1 inter_node 1 1 2\n0 tuned\n4096 basic\n")
    call = ("collective", TREE, "allreduce", "--bytes", 20_000)
    plain, ruled = cli(*call, "--json").json, cli(*call, "--rules", tmp_path / "rules", "--json").json
    assert ruled["components"] == {**DEFAULTS, "inter_node": "basic"}
    assert ruled["time_ns"] != plain["time_ns"]
    rows = [" ".join(line.split()) for line in cli(*call, "--rules", tmp_path / "rules").out.splitlines()]
    assert "inter_node reduce 8 20,000 basic linear line 3" in rows


def test_a_bad_rules_file_is_an_error_unless_the_fall_back_is_asked_for(cli, tmp_path):
    (tmp_path / "rules").write_text("1 bcast 1 2 1 1 1\n0 fast\n")
    call = ("collective", TREE, "bcast", "--rules", tmp_path / "rules", "--json")
    refused, fallen = cli(*call), cli(*call, "--fall-back")
    assert (refused.status, refused.out, fallen.status, fallen.json["components"]) == (2, "", 0, DEFAULTS)
    assert all('rules:2: "fast" is no component' in each.err for each in (refused, fallen))


def test_a_sweep_compares_components_at_each_size(cli):
    call = ("collective", TREE, "reduce", "--sweep", 100, 400, "--compare", "--hosts", 3, "--root", 4)
    runs = cli(*call, "--json").json["runs"]
    assert [(run["message_bytes"], run["components"]["global_communicator"], run["correct"]) for run in runs] == [
        (size, name, True) for size in (100, 200, 400) for name in ("han", "adapt", "tuned", "basic", "libnbc")
    ]
    assert cli(*call).out.count("as asked") == 15


def test_a_seed_repeats_a_lossy_run(cli):
    call = ("collective", TREE, "allgather", "--loss", 0.05, "--json", "--seed")
    first, again, other = (cli(*call, seed).json for seed in (1, 1, 2))
    assert (first["correct"], first == again, first["trace_digest"] == other["trace_digest"]) == (True, True, False)


def test_a_fabric_that_carries_nothing_is_unsound(cli):
    call = ("collective", "mesh:2x1", "bcast", "--loss", 1)
    outcome = cli(*call, "--json")
    assert (outcome.status, outcome.json["correct"], outcome.json["time_ns"]) == (1, False, None)
    assert "bcast failed from host-0 to host-1" in cli(*call).out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--bytes", 10**15), "the limit is"),
        (("--sweep", 1, 10**15), "the limit is"),
        (("--sweep", 8, 4), "a sweep rises"),
        (("--ranks-per-host", 10**12), "past the limit"),
        (("--bytes", 10**7, "--segment-bytes", 8), "larger segments"),
        (("--hosts", 9), "has 8 hosts"),
        (("--root", 16), "no rank 16"),
        (("--op", "mean"), "no operation"),
    ],
)
def test_a_bad_call_is_refused_before_the_fabric_is_brought_up(cli, monkeypatch, flags, cause):
    monkeypatch.delattr("emu.collectives.job.Emulator")
    outcome = cli("collective", TREE, "reduce", *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_a_routing_failure_is_the_one_message(cli):
    outcome = cli("collective", "torus:5x5", "bcast", "--engine", "lash", "--max-lanes", 1)
    assert (outcome.status, outcome.out) == (1, "")
    assert "need 2 lanes" in outcome.err


def test_a_deadlock_is_named_as_the_cause_of_a_long_time(cli):
    arguments = ("--engine", "minhop", "--bytes", 60_000, "--ranks-per-host", 1)
    outcome = cli("collective", "torus:8x8", "allreduce", *arguments, "--json")
    assert outcome.json["correct"]
    assert "deadlocked" in outcome.err
