import hashlib
from pathlib import Path

import attrs
import pytest

import emu
from emu.launch.tasks import EmuLauncher
from emu.manager.configure import ports, programming
from emu.scenario.faults.draws import Targets
from emu.scenario.faults.kinds import KINDS
from emu.study.hunt.draw import Rules, draw_plan
from emu.study.hunt.script import script_text
from emu.study.hunt.trial import Bench

SMALL = "irregular:switches=6,degree=3,cut=1"
GENTLE = ["cut", "degrade", "crash", "reboot", "flap"]
STALE_ENGINE = """
import emu

def stale(fabric, options, previous):
    if previous is not None and fabric.nodes.keys() == previous.fabric.nodes.keys():
        return emu.Routing(fabric, previous.tables)
    return emu.route(fabric, "updn")
"""


@pytest.mark.parametrize("spec", ["torus:4x3", "fattree:radix=4,levels=3", SMALL])
def test_a_slice_of_seeds_heals(cli, spec, tmp_path):
    outcome = cli("hunt", spec, "--seeds", 30, "--jobs", 1, "--out", tmp_path, "--json")
    assert (outcome.status, outcome.json["runs"], outcome.json["failures"]) == (0, 30, [])
    assert outcome.json["fewest_faults_in_a_run"] >= 1
    assert outcome.json["faults_injected"] > 45


def test_two_jobs_find_what_one_does():
    assert emu.hunt(SMALL, seeds=6, jobs=2) == emu.hunt(SMALL, seeds=6, jobs=1)


def rules_for(spec, most_faults):
    fabric = emu.load_fabric(spec)
    return Rules(
        Targets(fabric, fabric.default_manager_port()), EmuLauncher.traits, tuple(KINDS), most_faults, True, {}
    )


@pytest.mark.parametrize("spec", ["torus:3x3", "fattree:radix=4,levels=2", SMALL])
def test_a_slice_of_hard_seeds_heals(spec):
    result = emu.hunt(spec, seeds=12, faults=30, jobs=1, max_shrunk=0)
    assert result.failures == []
    assert result.faults_injected > 100


def test_the_summary_lists_what_no_seed_reached(cli, tmp_path):
    outcome = cli("hunt", SMALL, "--seeds", 2, "--kinds", "cut,hang", "--faults", 1, "--jobs", 1, "--out", tmp_path)
    assert "Never reached" in outcome.out
    assert "a master hands over" in outcome.out
    result = emu.hunt("fattree:radix=4,levels=2", seeds=4, kinds=["add-host", "scribble"], jobs=1)
    assert result.kinds_not_reached == ["add-host"]  # no port is free
    assert "read-back finds a wrong port" not in result.paths_not_reached


def test_without_read_back_the_hunt_fails_and_thirty_faults_shrink_to_a_few():
    failure = emu.hunt(
        SMALL, seeds=4, faults=30, kinds=["scribble", "degrade"], read_back=False, jobs=1, max_shrunk=1, traffic=False
    ).failures[0]
    assert 1 <= len(failure.faults) <= 3


def test_every_kind_of_fault_is_drawn():
    rules = rules_for(SMALL, 6)
    plans = [draw_plan(rules, seed) for seed in range(200)]
    assert {fault.kind for plan in plans for fault in plan.faults} == set(KINDS)
    assert {name for plan in plans for name in plan.options} == {
        "priority",
        "max_smps",
        "link_training_s",
        "lmc",
        "partitions",
        "tables",
        "max_lanes",
        "discovery",
    }


def test_a_written_script_replays_its_plan_packet_for_packet(cli, tmp_path):
    rules, script = rules_for(SMALL, 20), tmp_path / "replay.py"
    for seed in range(6):
        plan = draw_plan(rules, seed)
        script.write_text(script_text(plan, f"emu.load_fabric({SMALL!r})", {}, failure='a "reason"\nof two lines'))
        trial = Bench(emu.load_fabric(SMALL), {}).run(plan)
        assert cli("scenario", script, "--json").json["trace_digest"] == trial.trace_digest


def test_a_lambda_for_an_engine_is_saved_with_the_script(cli, tmp_path):
    name = "minhop"
    result = emu.hunt(
        "torus:6", seeds=1, kinds=["hang"], jobs=1, out=tmp_path, engine=lambda fabric, *_: emu.route(fabric, name)
    )
    replay = cli("scenario", result.failures[0].scenario, "--json").json
    assert replay["trace_digest"] == result.failures[0].trace_digest
    assert "credit loop" in replay["failure"]


def test_a_users_manager_is_hunted_and_its_find_replays(cli, tmp_path):
    example = Path(__file__).parents[2] / "scenarios/own_manager.py"
    arguments = ("--manager", f"{example}:manage", "--seeds", 4, "--max-shrunk", 1, "--jobs", 1, "--out", tmp_path)
    failure = cli("hunt", "mesh:2x2", *arguments, "--kinds", "hang,cut", "--json").json["failures"][0]
    assert "no manager is running" in failure["reason"]  # it ends after one sweep
    assert cli("scenario", failure["scenario"], "--json").json["trace_digest"] == failure["trace_digest"]


def trust_tables_after_a_reboot(monkeypatch):
    original = programming.Programmer.read_requests

    def read_requests(self, view, discovery):
        return iter(()) if self._lfts else original(self, view, discovery)

    monkeypatch.setattr(programming.Programmer, "read_requests", read_requests)
    monkeypatch.setattr(programming.Programmer, "forget", lambda self, guids: None)
    return "installed tables are not the intended"


def give_up_on_ports_that_are_armed(monkeypatch):
    """Only the first sweep takes ports to Active."""
    original = ports.activating_requests

    def activating_requests(nodes, discovery):
        again = any(
            port[32] & 0xF == 4
            for node in discovery.nodes.values()
            if not node.is_switch
            for port in node.port_infos.values()
        )
        return iter(()) if again else original(nodes, discovery)

    monkeypatch.setattr(ports, "activating_requests", activating_requests)
    return "not active"


def ignore_changes_of_rate(monkeypatch):
    from emu.manager.discovery import view

    monkeypatch.setattr(view, "_rate", lambda info: (4, emu.Speed.EDR))
    return "view is not the true fabric"


@pytest.mark.parametrize(
    "plant", [trust_tables_after_a_reboot, give_up_on_ports_that_are_armed, ignore_changes_of_rate]
)
def test_a_bug_planted_in_the_manager_is_found_and_shrunk(monkeypatch, plant):
    symptom = plant(monkeypatch)
    failure = emu.hunt(SMALL, seeds=30, jobs=1, max_shrunk=1, traffic=False, read_back=False, kinds=GENTLE).failures[0]
    assert symptom in failure.reason
    assert failure.shrunk
    assert 1 <= len(failure.faults) <= 3


def test_a_bug_in_a_users_router_becomes_a_scenario_that_fails_alike(cli, tmp_path):
    (tmp_path / "mine.py").write_text(STALE_ENGINE)
    fabric = emu.load_fabric(SMALL)
    for number, switch in enumerate(fabric.switches):
        switch.name = ("same", "it's #1:2")[number % 2]
    emu.run(fabric).write(tmp_path / "dump")
    engine, out = f"{tmp_path / 'mine.py'}:stale", tmp_path / "found"
    arguments = (
        "--seeds",
        20,
        "--jobs",
        1,
        "--max-shrunk",
        1,
        "--kinds",
        "cut",
        "--engine",
        engine,
        "--out",
        out,
        "--json",
    )
    outcome = cli("hunt", tmp_path / "dump/fabric.net", *arguments)
    failure = outcome.json["failures"][0]
    assert outcome.status == 1
    assert 1 <= len(failure["faults"]) <= 3
    replay = cli("scenario", failure["scenario"], "--json")
    assert (replay.status, replay.json["trace_digest"]) == (1, failure["trace_digest"])
    assert failure["reason"].split("\n")[0] in replay.json["failure"]


def test_a_fabric_that_is_unsound_from_the_start_shrinks_to_no_fault(cli, tmp_path):
    outcome = cli("hunt", "torus:6", "--engine", "minhop", "--seeds", 3, "--jobs", 1, "--out", tmp_path)
    assert outcome.status == 1
    assert "none: it fails on the intact fabric" in outcome.out


def test_given_tables_meet_the_whole_fabric_before_any_fault():
    tables = emu.run(SMALL).tables
    assert emu.hunt(SMALL, seeds=12, jobs=1, traffic=False, max_shrunk=0, tables=tables).failures == []


def test_a_find_can_be_moved_with_its_folder(cli, tmp_path):
    out = tmp_path / "finds"
    [failure] = emu.hunt(emu.torus([5]), seeds=1, seed=1, kinds=["hang"], jobs=1, engine="minhop", out=out).failures
    moved = out.rename(tmp_path / "kept")
    assert cli("scenario", moved / "seed_1.py", "--json").json["trace_digest"] == failure.trace_digest


@pytest.mark.parametrize("option", ["discovery_order", "switch_order"])
@pytest.mark.parametrize("is_file", [False, True])
def test_a_find_replays_with_an_order_of_switches(cli, tmp_path, monkeypatch, option, is_file):
    monkeypatch.chdir(tmp_path)
    fabric = emu.torus([5])
    names = [fabric.nodes[guid].name for guid in emu.run(fabric).discovery_order]
    Path("order").write_text("\n".join(names))
    keywords = {option: "order" if is_file else ",".join(names), "kinds": ["hang"], "engine": "minhop"}
    [failure] = emu.hunt(fabric, seeds=1, seed=1, jobs=1, out=tmp_path / "finds", **keywords).failures
    monkeypatch.chdir("finds")
    assert cli("scenario", failure.scenario, "--json").json["trace_digest"] == failure.trace_digest


def test_the_files_of_options_are_read_once(tmp_path):
    """A pipe can be read only once, and a cluster's workers do not have the file."""
    weights = tmp_path / "weights"
    weights.write_text(f"{emu.load_fabric(SMALL).switches[0].guid:#x} 1 5\n")
    keywords = {"seeds": 2, "jobs": 1, "engine": "updn", "hop_weights": weights}
    with_the_file = emu.hunt(SMALL, **keywords)
    assert emu.hunt(SMALL, progress=lambda *_: weights.unlink(missing_ok=True), **keywords) == with_the_file


def test_scripts_that_could_not_be_written_are_refused_before_any_run(tmp_path):
    keywords = {"jobs": 1, "progress": lambda *_: pytest.fail("the hunt began")}
    with pytest.raises(emu.UsageError, match="to write scripts"):
        emu.hunt(SMALL, out=tmp_path, tables=emu.run(SMALL).tables, **keywords)
    with pytest.raises(emu.OutputError, match="is empty"):
        emu.hunt(SMALL, out="", **keywords)


def test_a_file_that_is_named_like_a_spec_is_saved_with_the_script(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("generate", "torus:6", "-o", "torus")
    failure = emu.hunt("torus", seeds=1, kinds=["hang"], jobs=1, engine="minhop", out="found").failures[0]
    (tmp_path / "torus").unlink()
    assert cli("scenario", failure.scenario, "--json").json["trace_digest"] == failure.trace_digest


def test_a_seed_keeps_its_faults():
    """The manual and users name finds by their seeds."""
    plans = (draw_plan(rules_for(SMALL, 10), seed) for seed in range(60))
    text = repr([(plan.from_power_on, [attrs.astuple(fault) for fault in plan.faults]) for plan in plans])
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "80b3431096713d51"
