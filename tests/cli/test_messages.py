import os
import sys

import pytest


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (("rnu", "torus:3"), "Did you mean 'run'?"),
        (("cluster.net",), "emu run cluster.net"),
        (("run", "torus:3", "--origin", "farthes"), "search, first, farthest or a switch"),
        (("run", "torus:3", "--cut", "sw-1"), "as in sw-1:1"),
        (("run", "torus:3", "--manager-at", "host-0:2"), "its only port is 1"),
    ],
)
def test_a_slip_is_told_what_would_work(cli, words, hint):
    outcome = cli(*words)
    assert outcome.status == 2
    assert hint in outcome.err


def test_a_closed_standard_output_is_an_error(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        outcome = cli("run", "torus:3")
    assert (outcome.status, outcome.err) == (2, "emu: standard output is closed\n")


def test_a_closed_standard_error_changes_nothing(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        outcome = cli("run", "torus:3", "--json")
    assert (outcome.status, outcome.json["sound"]) == (0, True)


def test_a_what_if_that_cuts_hosts_off_does_not_claim_that_all_are_reached(cli):
    outcome = cli("run", "torus:3x3", "--cut", "host-4")
    assert outcome.out.endswith("NOT SOUND: the loss splits the fabric, and cuts off 1 working host.\n")
    assert "no working cable leads there" in outcome.err


def test_given_tables_say_that_the_engine_waits_and_warn_once(cli, tmp_path):
    cli("run", "mesh:3", "--out", tmp_path)
    dump = tmp_path / "opensm-lfts.dump"
    dump.write_text("".join(dump.read_text().splitlines(keepends=True)[:-3]))
    summary = cli("run", "mesh:3", "--tables", tmp_path, "--engine", "updn", "--json").json
    assert "updn takes over when the fabric changes" in summary["notes"][-1]
    assert sum("damaged" in warning for warning in summary["warnings"]) == 1


@pytest.mark.parametrize("option", ["--out", "--events", "--pcap"])
def test_an_empty_name_is_not_the_present_folder(cli, tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", "torus:3", option, "")
    assert (outcome.status, outcome.err) == (2, "emu: the name to write to is empty\n")
    assert not list(tmp_path.iterdir())


def test_a_hunt_refuses_an_empty_name_too(cli):
    outcome = cli("hunt", "torus:3", "--seeds", 1, "--out", "")
    assert (outcome.status, outcome.err) == (2, "emu: the name to write to is empty\n")


@pytest.mark.parametrize(
    "words",
    [
        *(("run", "torus:3", option) for option in ("--hop-weights", "--roots", "--compute-nodes", "--tables")),
        *(("run", "torus:3", option) for option in ("--partitions", "--config", "--node-name-map", "--io-nodes")),
        ("collective", "torus:3", "bcast", "--rules"),
        ("serve", "torus:3", "--script"),
    ],
)
def test_no_output_takes_the_place_of_a_file_that_an_option_reads(cli, tmp_path, words):
    path = tmp_path / "mine"
    path.write_text("# mine\n")
    outcome = cli(*words, path, "--pcap", path)
    assert (outcome.status, outcome.err) == (2, f"emu: cannot write {path}: it is the input file\n")


@pytest.mark.parametrize("key", ["root_guid_file", "partition_config_file", "node_name_map_name", "lfts_file"])
def test_no_output_takes_the_place_of_a_file_that_an_opensm_conf_names(cli, tmp_path, key):
    path = tmp_path / "mine"
    path.write_text("# mine\n")
    (tmp_path / "opensm.conf").write_text(f"{key} /etc/opensm/mine\n")
    outcome = cli("run", "torus:3", "--config", tmp_path / "opensm.conf", "--pcap", path)
    assert (outcome.status, outcome.err) == (2, f"emu: cannot write {path}: it is the input file\n")
    assert path.read_text() == "# mine\n"


def test_two_outputs_cannot_share_a_file_but_can_share_a_device(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", "torus:3", "--events", tmp_path / "log", "--pcap", "log")
    assert (outcome.status, outcome.err) == (2, "emu: cannot write log: two options name it\n")
    assert not list(tmp_path.iterdir())
    assert cli("run", "torus:3", "--events", os.devnull, "--pcap", os.devnull).status == 0


def test_events_get_their_folder_made_and_their_file_named_when_it_fails(cli, tmp_path):
    events = tmp_path / "new" / "events"
    assert cli("run", "torus:3", "--events", events).status == 0
    assert "sweep_started" in events.read_text()
    assert f"cannot write {events / 'below'}" in cli("run", "torus:3", "--events", events / "below").err


def test_the_summary_promises_no_more_moved_pairs_than_the_json_holds(cli):
    words = ("run", "fattree:radix=8", "--fail", "spine-1")
    assert "--json lists them" in cli(*words).out
    assert "--json lists up to --max-moved-pairs" in cli(*words, "--max-moved-pairs", 20).out
